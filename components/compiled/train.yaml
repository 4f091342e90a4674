# PIPELINE DEFINITION
# Name: train
# Description: Train on a dataset or a pairing, or resume that training, and export the best weights.
# Inputs:
#    data: system.Dataset
#    gpus: str [Default: '0']
#    preset: str [Default: 'accurate']
#    revision: str [Default: 'none']
#    settings: dict [Default: {}]
#    trained: str [Default: 'none']
#    wanted: str [Default: 'true']
# Outputs:
#    curves: system.HTML
#    model: system.Model
#    run: str
#    settings_used: dict
components:
  comp-train:
    executorLabel: exec-train
    inputDefinitions:
      artifacts:
        data:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
      parameters:
        gpus:
          defaultValue: '0'
          description: The GPUs requested for this step, which fails without them.
          isOptional: true
          parameterType: STRING
        preset:
          defaultValue: accurate
          description: The network and its recipe.
          isOptional: true
          parameterType: STRING
        revision:
          defaultValue: none
          description: The check step's `training_revision`, for Kubeflow's cache
            key.
          isOptional: true
          parameterType: STRING
        settings:
          defaultValue: {}
          description: 'Changes to the preset, such as `{"steps": 5000}`.'
          isOptional: true
          parameterType: STRUCT
        trained:
          defaultValue: none
          description: The run that a TrainJob has finished, which this step only
            passes on.
          isOptional: true
          parameterType: STRING
        wanted:
          defaultValue: 'true'
          description: '`false` trains nothing, and gives `none` as the run.'
          isOptional: true
          parameterType: STRING
    outputDefinitions:
      artifacts:
        curves:
          artifactType:
            schemaTitle: system.HTML
            schemaVersion: 0.0.1
        model:
          artifactType:
            schemaTitle: system.Model
            schemaVersion: 0.0.1
      parameters:
        run:
          parameterType: STRING
        settings_used:
          parameterType: STRUCT
deploymentSpec:
  executors:
    exec-train:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - train
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef train(\n    data: Input[Dataset],\n    model: Output[Model],\n\
          \    curves: Output[HTML],\n    preset: str = \"accurate\",\n    settings:\
          \ dict = {},  # noqa: B006\n    gpus: str = \"0\",\n    revision: str =\
          \ \"none\",\n    wanted: str = \"true\",\n    trained: str = \"none\",\n\
          ) -> NamedTuple(\"Outputs\", [(\"run\", str), (\"settings_used\", dict)]):\
          \  # type: ignore[valid-type]\n    \"\"\"Train on a dataset or a pairing,\
          \ or resume that training, and export the best weights.\n\n    Args:\n \
          \       preset: The network and its recipe.\n        settings: Changes to\
          \ the preset, such as `{\"steps\": 5000}`.\n        gpus: The GPUs requested\
          \ for this step, which fails without them.\n        revision: The check\
          \ step's `training_revision`, for Kubeflow's cache key.\n        wanted:\
          \ `false` trains nothing, and gives `none` as the run.\n        trained:\
          \ The run that a TrainJob has finished, which this step only passes on.\n\
          \    \"\"\"\n    from uavseg.settings import NONE, parse_count\n    from\
          \ uavseg_components.runtime.baseline import parse_baseline\n    from uavseg_components.runtime.step\
          \ import restore_integers, step\n    from uavseg_components.runtime.training_job\
          \ import TrainingJob, publish_training, skip_training\n\n    with step(gpus):\n\
          \        if not parse_baseline(wanted):\n            return skip_training(model,\
          \ curves)\n        if trained == NONE:\n            job = TrainingJob.plan(data.path,\
          \ preset, settings, count := parse_count(\"gpus\", gpus))\n            if\
          \ count > 1:\n                job.launch_torchrun(count, count)\n      \
          \      else:\n                job.train()\n            trained = job.run\n\
          \        model.metadata[\"revision\"] = revision\n        return publish_training(trained,\
          \ restore_integers(settings), model, curves)\n\n"
        image: uavseg-train:0.2.0
pipelineInfo:
  name: train
root:
  dag:
    outputs:
      artifacts:
        curves:
          artifactSelectors:
          - outputArtifactKey: curves
            producerSubtask: train
        model:
          artifactSelectors:
          - outputArtifactKey: model
            producerSubtask: train
      parameters:
        run:
          valueFromParameter:
            outputParameterKey: run
            producerSubtask: train
        settings_used:
          valueFromParameter:
            outputParameterKey: settings_used
            producerSubtask: train
    tasks:
      train:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-train
        inputs:
          artifacts:
            data:
              componentInputArtifact: data
          parameters:
            gpus:
              componentInputParameter: gpus
            preset:
              componentInputParameter: preset
            revision:
              componentInputParameter: revision
            settings:
              componentInputParameter: settings
            trained:
              componentInputParameter: trained
            wanted:
              componentInputParameter: wanted
        taskInfo:
          name: train
  inputDefinitions:
    artifacts:
      data:
        artifactType:
          schemaTitle: system.Dataset
          schemaVersion: 0.0.1
    parameters:
      gpus:
        defaultValue: '0'
        description: The GPUs requested for this step, which fails without them.
        isOptional: true
        parameterType: STRING
      preset:
        defaultValue: accurate
        description: The network and its recipe.
        isOptional: true
        parameterType: STRING
      revision:
        defaultValue: none
        description: The check step's `training_revision`, for Kubeflow's cache key.
        isOptional: true
        parameterType: STRING
      settings:
        defaultValue: {}
        description: 'Changes to the preset, such as `{"steps": 5000}`.'
        isOptional: true
        parameterType: STRUCT
      trained:
        defaultValue: none
        description: The run that a TrainJob has finished, which this step only passes
          on.
        isOptional: true
        parameterType: STRING
      wanted:
        defaultValue: 'true'
        description: '`false` trains nothing, and gives `none` as the run.'
        isOptional: true
        parameterType: STRING
  outputDefinitions:
    artifacts:
      curves:
        artifactType:
          schemaTitle: system.HTML
          schemaVersion: 0.0.1
      model:
        artifactType:
          schemaTitle: system.Model
          schemaVersion: 0.0.1
    parameters:
      run:
        parameterType: STRING
      settings_used:
        parameterType: STRUCT
schemaVersion: 2.1.0
sdkVersion: kfp-2.18.2
