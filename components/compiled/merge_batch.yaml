# PIPELINE DEFINITION
# Name: merge-batch
# Description: Write the outputs and count the masks. A bad input fails the step once the rest is written.
# Inputs:
#    plan: system.Artifact
#    results: system.Artifact
# Outputs:
#    masks: int
#    model: str
components:
  comp-merge-batch:
    executorLabel: exec-merge-batch
    inputDefinitions:
      artifacts:
        plan:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
        results:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
          isArtifactList: true
    outputDefinitions:
      parameters:
        masks:
          parameterType: NUMBER_INTEGER
        model:
          parameterType: STRING
deploymentSpec:
  executors:
    exec-merge-batch:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - merge_batch
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef merge_batch(plan: Input[Artifact], results: Input[list[Artifact]])\
          \ -> NamedTuple(  # type: ignore[valid-type]\n    \"Outputs\", [(\"model\"\
          , str), (\"masks\", int)]\n):\n    \"\"\"Write the outputs and count the\
          \ masks. A bad input fails the step once the rest is written.\"\"\"\n  \
          \  from pathlib import Path\n\n    from uavseg.errors import UserError\n\
          \    from uavseg.prediction.sharding import Batch, merge\n    from uavseg_components.runtime.step\
          \ import report_outputs, step\n\n    with step():\n        predictions =\
          \ merge(Path(plan.path), [Path(each.path).read_text() for each in results])\n\
          \        if predictions.failures:\n            raise UserError(\"\\n\".join(predictions.failures))\n\
          \    batch = Batch.read(Path(plan.path))\n    report_outputs(model=batch.model,\
          \ masks=len(predictions.masks), out=batch.out)\n    return batch.model,\
          \ len(predictions.masks)\n\n"
        image: uavseg-steps:0.2.0
pipelineInfo:
  name: merge-batch
root:
  dag:
    outputs:
      parameters:
        masks:
          valueFromParameter:
            outputParameterKey: masks
            producerSubtask: merge-batch
        model:
          valueFromParameter:
            outputParameterKey: model
            producerSubtask: merge-batch
    tasks:
      merge-batch:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-merge-batch
        inputs:
          artifacts:
            plan:
              componentInputArtifact: plan
            results:
              componentInputArtifact: results
        taskInfo:
          name: merge-batch
  inputDefinitions:
    artifacts:
      plan:
        artifactType:
          schemaTitle: system.Artifact
          schemaVersion: 0.0.1
      results:
        artifactType:
          schemaTitle: system.Artifact
          schemaVersion: 0.0.1
        isArtifactList: true
  outputDefinitions:
    parameters:
      masks:
        parameterType: NUMBER_INTEGER
      model:
        parameterType: STRING
schemaVersion: 2.1.0
sdkVersion: kfp-2.18.2
