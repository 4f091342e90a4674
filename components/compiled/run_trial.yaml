# PIPELINE DEFINITION
# Name: run-trial
# Description: Train and score one variant with one seed, unless MLflow has the result. A failure is a result too.
# Inputs:
#    gpus: str [Default: '0']
#    plan: system.Artifact
#    trial: str
# Outputs:
#    result: system.Artifact
components:
  comp-run-trial:
    executorLabel: exec-run-trial
    inputDefinitions:
      artifacts:
        plan:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
      parameters:
        gpus:
          defaultValue: '0'
          isOptional: true
          parameterType: STRING
        trial:
          description: The trial's key. In a large study, it holds several with spaces
            between.
          parameterType: STRING
    outputDefinitions:
      artifacts:
        result:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
deploymentSpec:
  executors:
    exec-run-trial:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - run_trial
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef run_trial(plan: Input[Artifact], trial: str, result: Output[Artifact],\
          \ gpus: str = \"0\") -> None:\n    \"\"\"Train and score one variant with\
          \ one seed, unless MLflow has the result. A failure is a result too.\n\n\
          \    Args:\n        trial: The trial's key. In a large study, it holds several\
          \ with spaces between.\n    \"\"\"\n    from pathlib import Path\n\n   \
          \ from uavseg.studies.trial import run_isolated\n    from uavseg_components.runtime.step\
          \ import step\n\n    with step(gpus):\n        for key in trial.split():\n\
          \            run_isolated(Path(plan.path), key).write(Path(result.path,\
          \ key))\n\n"
        image: uavseg-train:0.2.0
pipelineInfo:
  name: run-trial
root:
  dag:
    outputs:
      artifacts:
        result:
          artifactSelectors:
          - outputArtifactKey: result
            producerSubtask: run-trial
    tasks:
      run-trial:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-run-trial
        inputs:
          artifacts:
            plan:
              componentInputArtifact: plan
          parameters:
            gpus:
              componentInputParameter: gpus
            trial:
              componentInputParameter: trial
        taskInfo:
          name: run-trial
  inputDefinitions:
    artifacts:
      plan:
        artifactType:
          schemaTitle: system.Artifact
          schemaVersion: 0.0.1
    parameters:
      gpus:
        defaultValue: '0'
        isOptional: true
        parameterType: STRING
      trial:
        description: The trial's key. In a large study, it holds several with spaces
          between.
        parameterType: STRING
  outputDefinitions:
    artifacts:
      result:
        artifactType:
          schemaTitle: system.Artifact
          schemaVersion: 0.0.1
schemaVersion: 2.1.0
sdkVersion: kfp-2.18.2
