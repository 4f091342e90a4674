# PIPELINE DEFINITION
# Name: plan-study
# Description: Check the studies and every variant's settings, ingest the datasets, and list the trials.
# Inputs:
#    classes: str
#    datasets: str
#    gpus: str [Default: '0']
#    ingest_settings: str
#    seeds: int
#    settings: str
#    site: str [Default: '{}']
#    size: str
#    study: str
#    variants: str
# Outputs:
#    Output: list
#    plan: system.Artifact
components:
  comp-plan-study:
    executorLabel: exec-plan-study
    inputDefinitions:
      parameters:
        classes:
          parameterType: STRING
        datasets:
          parameterType: STRING
        gpus:
          defaultValue: '0'
          isOptional: true
          parameterType: STRING
        ingest_settings:
          parameterType: STRING
        seeds:
          parameterType: NUMBER_INTEGER
        settings:
          parameterType: STRING
        site:
          defaultValue: '{}'
          isOptional: true
          parameterType: STRING
        size:
          parameterType: STRING
        study:
          parameterType: STRING
        variants:
          parameterType: STRING
    outputDefinitions:
      artifacts:
        plan:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
      parameters:
        Output:
          parameterType: LIST
deploymentSpec:
  executors:
    exec-plan-study:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - plan_study
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef plan_study(\n    study: str,\n    datasets: str,\n    classes:\
          \ str,\n    ingest_settings: str,\n    variants: str,\n    seeds: int,\n\
          \    size: str,\n    settings: str,\n    plan: Output[Artifact],\n    gpus:\
          \ str = \"0\",\n    site: str = \"{}\",\n) -> list[str]:\n    \"\"\"Check\
          \ the studies and every variant's settings, ingest the datasets, and list\
          \ the trials.\"\"\"\n    from pathlib import Path\n\n    from uavseg.studies.plan\
          \ import make_plan\n    from uavseg.studies.request import Request\n   \
          \ from uavseg_components.runtime.service_checks import check_services, retry_in_pod\n\
          \    from uavseg_components.runtime.site import Site\n    from uavseg_components.runtime.step\
          \ import MAX_LOOP_STEPS, OF_A_STUDY, require_at_most_one_gpu, step\n   \
          \ from uavseg_components.runtime.volumes import copied, copy_volumes\n\n\
          \    with step(parameter=OF_A_STUDY):\n        require_at_most_one_gpu(gpus,\
          \ \"trial\")\n        retry_in_pod(check_services)\n        lines = study,\
          \ datasets, classes, ingest_settings, settings\n        copy_volumes(Site.model_validate_json(site),\
          \ lines=lines)\n        study, datasets, classes, ingest_settings, settings\
          \ = map(copied, lines)\n        request = Request(study, datasets, classes,\
          \ ingest_settings, variants, int(seeds), size, settings)\n        keys =\
          \ list(retry_in_pod(lambda: make_plan(request, Path(plan.path))).trials)\n\
          \    return [\" \".join(keys[first::MAX_LOOP_STEPS]) for first in range(min(len(keys),\
          \ MAX_LOOP_STEPS))]\n\n"
        image: uavseg-steps:0.2.0
pipelineInfo:
  name: plan-study
root:
  dag:
    outputs:
      artifacts:
        plan:
          artifactSelectors:
          - outputArtifactKey: plan
            producerSubtask: plan-study
      parameters:
        Output:
          valueFromParameter:
            outputParameterKey: Output
            producerSubtask: plan-study
    tasks:
      plan-study:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-plan-study
        inputs:
          parameters:
            classes:
              componentInputParameter: classes
            datasets:
              componentInputParameter: datasets
            gpus:
              componentInputParameter: gpus
            ingest_settings:
              componentInputParameter: ingest_settings
            seeds:
              componentInputParameter: seeds
            settings:
              componentInputParameter: settings
            site:
              componentInputParameter: site
            size:
              componentInputParameter: size
            study:
              componentInputParameter: study
            variants:
              componentInputParameter: variants
        taskInfo:
          name: plan-study
  inputDefinitions:
    parameters:
      classes:
        parameterType: STRING
      datasets:
        parameterType: STRING
      gpus:
        defaultValue: '0'
        isOptional: true
        parameterType: STRING
      ingest_settings:
        parameterType: STRING
      seeds:
        parameterType: NUMBER_INTEGER
      settings:
        parameterType: STRING
      site:
        defaultValue: '{}'
        isOptional: true
        parameterType: STRING
      size:
        parameterType: STRING
      study:
        parameterType: STRING
      variants:
        parameterType: STRING
  outputDefinitions:
    artifacts:
      plan:
        artifactType:
          schemaTitle: system.Artifact
          schemaVersion: 0.0.1
    parameters:
      Output:
        parameterType: LIST
schemaVersion: 2.1.0
sdkVersion: kfp-2.18.2
