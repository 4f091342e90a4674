# PIPELINE DEFINITION
# Name: train-job
# Description: Train on several nodes: submit a TrainJob, follow it, and restart it if a node is lost.
# Inputs:
#    data: system.Dataset
#    gpus: str [Default: '0']
#    preset: str [Default: 'accurate']
#    revision: str [Default: 'none']
#    settings: dict [Default: {}]
#    site: str
#    wanted: str [Default: 'true']
# Outputs:
#    model: system.Model
#    run: str
#    settings_used: dict
components:
  comp-train-job:
    executorLabel: exec-train-job
    inputDefinitions:
      artifacts:
        data:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
      parameters:
        gpus:
          defaultValue: '0'
          description: GPUs on all nodes together.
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
        site:
          description: The site file as JSON.
          parameterType: STRING
        wanted:
          defaultValue: 'true'
          description: '`false` trains nothing, and gives `none` as the run.'
          isOptional: true
          parameterType: STRING
    outputDefinitions:
      artifacts:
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
    exec-train-job:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - train_job
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef train_job(\n    data: Input[Dataset],\n    model: Output[Model],\n\
          \    site: str,\n    preset: str = \"accurate\",\n    settings: dict = {},\
          \  # noqa: B006\n    gpus: str = \"0\",\n    revision: str = \"none\",\n\
          \    wanted: str = \"true\",\n) -> NamedTuple(\"Outputs\", [(\"run\", str),\
          \ (\"settings_used\", dict)]):  # type: ignore[valid-type]\n    \"\"\"Train\
          \ on several nodes: submit a TrainJob, follow it, and restart it if a node\
          \ is lost.\n\n    Args:\n        site: The site file as JSON.\n        preset:\
          \ The network and its recipe.\n        settings: Changes to the preset,\
          \ such as `{\"steps\": 5000}`.\n        gpus: GPUs on all nodes together.\n\
          \        revision: The check step's `training_revision`, for Kubeflow's\
          \ cache key.\n        wanted: `false` trains nothing, and gives `none` as\
          \ the run.\n    \"\"\"\n    from uavseg.settings import parse_count\n  \
          \  from uavseg_components.runtime.baseline import parse_baseline\n    from\
          \ uavseg_components.runtime.site import Site\n    from uavseg_components.runtime.step\
          \ import step\n    from uavseg_components.runtime.training_job import TrainingJob,\
          \ skip_training\n    from uavseg_components.runtime.trainjob import run_trainjob\n\
          \n    with step():\n        if not parse_baseline(wanted):\n           \
          \ return skip_training(model)\n        job = TrainingJob.plan(data.path,\
          \ preset, settings, count := parse_count(\"gpus\", gpus))\n        with\
          \ job.record_failure(\"follower\"):\n            run_trainjob(job, Site.model_validate_json(site),\
          \ count)\n        return job.publish(model, revision)\n\n"
        image: uavseg-steps:0.2.0
pipelineInfo:
  name: train-job
root:
  dag:
    outputs:
      artifacts:
        model:
          artifactSelectors:
          - outputArtifactKey: model
            producerSubtask: train-job
      parameters:
        run:
          valueFromParameter:
            outputParameterKey: run
            producerSubtask: train-job
        settings_used:
          valueFromParameter:
            outputParameterKey: settings_used
            producerSubtask: train-job
    tasks:
      train-job:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-train-job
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
            site:
              componentInputParameter: site
            wanted:
              componentInputParameter: wanted
        taskInfo:
          name: train-job
  inputDefinitions:
    artifacts:
      data:
        artifactType:
          schemaTitle: system.Dataset
          schemaVersion: 0.0.1
    parameters:
      gpus:
        defaultValue: '0'
        description: GPUs on all nodes together.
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
      site:
        description: The site file as JSON.
        parameterType: STRING
      wanted:
        defaultValue: 'true'
        description: '`false` trains nothing, and gives `none` as the run.'
        isOptional: true
        parameterType: STRING
  outputDefinitions:
    artifacts:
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
