# PIPELINE DEFINITION
# Name: predict-shard
# Description: Segment one shard's photos, videos and raster blocks.
# Inputs:
#    gpus: str [Default: '0']
#    plan: system.Artifact
#    shard: str
# Outputs:
#    result: system.Artifact
components:
  comp-predict-shard:
    executorLabel: exec-predict-shard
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
        shard:
          parameterType: STRING
    outputDefinitions:
      artifacts:
        result:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
deploymentSpec:
  executors:
    exec-predict-shard:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - predict_shard
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef predict_shard(plan: Input[Artifact], shard: str, result: Output[Artifact],\
          \ gpus: str = \"0\") -> None:\n    \"\"\"Segment one shard's photos, videos\
          \ and raster blocks.\"\"\"\n    from pathlib import Path\n\n    from uavseg.prediction.sharding\
          \ import run_shard\n    from uavseg_components.runtime.step import step\n\
          \n    with step(gpus):\n        # Kubeflow's own store is small and shared,\
          \ so it gets only the address.\n        Path(result.path).write_text(run_shard(Path(plan.path),\
          \ int(shard)))\n\n"
        image: uavseg-train:0.2.0
pipelineInfo:
  name: predict-shard
root:
  dag:
    outputs:
      artifacts:
        result:
          artifactSelectors:
          - outputArtifactKey: result
            producerSubtask: predict-shard
    tasks:
      predict-shard:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-predict-shard
        inputs:
          artifacts:
            plan:
              componentInputArtifact: plan
          parameters:
            gpus:
              componentInputParameter: gpus
            shard:
              componentInputParameter: shard
        taskInfo:
          name: predict-shard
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
      shard:
        parameterType: STRING
  outputDefinitions:
    artifacts:
      result:
        artifactType:
          schemaTitle: system.Artifact
          schemaVersion: 0.0.1
schemaVersion: 2.1.0
sdkVersion: kfp-2.18.2
