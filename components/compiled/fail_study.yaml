# PIPELINE DEFINITION
# Name: fail-study
# Description: Fail a cluster's run once its report is stored, as Kubeflow keeps no output of a step that fails.
#              On one machine the caller gets `failed_trials` instead.
# Inputs:
#    failed_trials: int
components:
  comp-fail-study:
    executorLabel: exec-fail-study
    inputDefinitions:
      parameters:
        failed_trials:
          parameterType: NUMBER_INTEGER
deploymentSpec:
  executors:
    exec-fail-study:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - fail_study
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef fail_study(failed_trials: int) -> None:\n    \"\"\"Fail a cluster's\
          \ run once its report is stored, as Kubeflow keeps no output of a step that\
          \ fails.\n\n    On one machine the caller gets `failed_trials` instead.\n\
          \    \"\"\"\n    from uavseg.errors import UserError\n    from uavseg.resources\
          \ import in_pod\n    from uavseg_components.runtime.step import step\n\n\
          \    with step():\n        if in_pod():\n            raise UserError(f\"\
          Failed trials: {failed_trials:g}. The report says why; a new run retries\
          \ them.\")\n\n"
        image: uavseg-steps:0.2.0
pipelineInfo:
  name: fail-study
root:
  dag:
    tasks:
      fail-study:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-fail-study
        inputs:
          parameters:
            failed_trials:
              componentInputParameter: failed_trials
        taskInfo:
          name: fail-study
  inputDefinitions:
    parameters:
      failed_trials:
        parameterType: NUMBER_INTEGER
schemaVersion: 2.1.0
sdkVersion: kfp-2.18.2
