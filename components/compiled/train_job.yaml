# PIPELINE DEFINITION
# Name: train-job
# Description: Train in a TrainJob if one node has too few GPUs, and otherwise leave the work to the train step.
#              Its outputs are the train step's `trained` and `gpus`.
# Inputs:
#    data: system.Dataset
#    gpus: str [Default: '0']
#    preset: str [Default: 'accurate']
#    revision: str [Default: 'none']
#    settings: dict [Default: {}]
#    site: str
# Outputs:
#    run: str
#    step_gpus: str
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
    outputDefinitions:
      parameters:
        run:
          parameterType: STRING
        step_gpus:
          parameterType: STRING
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
          \ *\n\ndef train_job(\n    data: Input[Dataset],\n    site: str,\n    preset:\
          \ str = \"accurate\",\n    settings: dict = {},  # noqa: B006\n    gpus:\
          \ str = \"0\",\n    revision: str = \"none\",\n) -> NamedTuple(\"Outputs\"\
          , [(\"run\", str), (\"step_gpus\", str)]):  # type: ignore[valid-type]\n\
          \    \"\"\"Train in a TrainJob if one node has too few GPUs, and otherwise\
          \ leave the work to the train step.\n\n    Its outputs are the train step's\
          \ `trained` and `gpus`.\n\n    Args:\n        site: The site file as JSON.\n\
          \        preset: The network and its recipe.\n        settings: Changes\
          \ to the preset, such as `{\"steps\": 5000}`.\n        gpus: GPUs on all\
          \ nodes together.\n        revision: The check step's `training_revision`,\
          \ for Kubeflow's cache key.\n    \"\"\"\n    from uavseg.settings import\
          \ NONE, parse_count\n    from uavseg_components.runtime.site import Site\n\
          \    from uavseg_components.runtime.step import step\n    from uavseg_components.runtime.training_job\
          \ import TrainingJob\n    from uavseg_components.runtime.trainjob import\
          \ run_trainjob\n\n    with step() as logger:\n        cluster, count = Site.model_validate_json(site),\
          \ parse_count(\"gpus\", gpus)\n        if not cluster.spans_nodes(count):\n\
          \            logger.info(\"One node is enough, so the train step does the\
          \ training.\")\n            return NONE, gpus\n        job = TrainingJob.plan(data.path,\
          \ preset, settings, count)\n        with job.record_failure(\"follower\"\
          ):\n            run_trainjob(job, cluster, count)\n        return job.run,\
          \ \"0\"\n\n"
        image: uavseg-steps:0.2.0
pipelineInfo:
  name: train-job
root:
  dag:
    outputs:
      parameters:
        run:
          valueFromParameter:
            outputParameterKey: run
            producerSubtask: train-job
        step_gpus:
          valueFromParameter:
            outputParameterKey: step_gpus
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
  outputDefinitions:
    parameters:
      run:
        parameterType: STRING
      step_gpus:
        parameterType: STRING
schemaVersion: 2.1.0
sdkVersion: kfp-2.18.2
