# PIPELINE DEFINITION
# Name: promote
# Description: Make a version the champion if it beats the present one. A refusal does not fail the step.
# Inputs:
#    dataset: system.Dataset
#    gpus: str [Default: '0']
#    model: str
#    protocol: str [Default: 'standard']
#    settings: dict [Default: {}]
# Outputs:
#    comparison: system.Markdown
#    promoted: bool
#    verdict: str
components:
  comp-promote:
    executorLabel: exec-promote
    inputDefinitions:
      artifacts:
        dataset:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
      parameters:
        gpus:
          defaultValue: '0'
          description: The GPUs requested for this step, which fails without them.
          isOptional: true
          parameterType: STRING
        model:
          description: The address that the register step returned.
          parameterType: STRING
        protocol:
          defaultValue: standard
          description: Which pixels and classes count.
          isOptional: true
          parameterType: STRING
        settings:
          defaultValue: {}
          description: 'The gate''s settings, such as `{"min_gain": 0.01}`.'
          isOptional: true
          parameterType: STRUCT
    outputDefinitions:
      artifacts:
        comparison:
          artifactType:
            schemaTitle: system.Markdown
            schemaVersion: 0.0.1
      parameters:
        promoted:
          parameterType: BOOLEAN
        verdict:
          parameterType: STRING
deploymentSpec:
  executors:
    exec-promote:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - promote
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef promote(\n    model: str,\n    dataset: Input[Dataset],\n   \
          \ comparison: Output[Markdown],\n    protocol: str = \"standard\",\n   \
          \ settings: dict = {},  # noqa: B006\n    gpus: str = \"0\",\n) -> NamedTuple(\"\
          Outputs\", [(\"promoted\", bool), (\"verdict\", str)]):  # type: ignore[valid-type]\n\
          \    \"\"\"Make a version the champion if it beats the present one. A refusal\
          \ does not fail the step.\n\n    Args:\n        model: The address that\
          \ the register step returned.\n        protocol: Which pixels and classes\
          \ count.\n        settings: The gate's settings, such as `{\"min_gain\"\
          : 0.01}`.\n        gpus: The GPUs requested for this step, which fails without\
          \ them.\n    \"\"\"\n    from pathlib import Path\n\n    from uavseg import\
          \ api\n    from uavseg.retry import retry\n    from uavseg_components.runtime.step\
          \ import report_outputs, restore_integers, step\n\n    with step(gpus, \"\
          release_settings\") as logger:\n        limits = restore_integers(settings)\n\
          \        decision = retry(\n            lambda: api.promote(model, dataset.path,\
          \ protocol=protocol, limits=limits, unattended=True)\n        )\n    logger.info(decision.verdict)\n\
          \    Path(comparison.path).write_text(decision.markdown(), encoding=\"utf-8\"\
          )\n    report_outputs(promoted=decision.promoted, verdict=decision.verdict)\n\
          \    return decision.promoted, decision.verdict\n\n"
        image: uavseg-train:0.2.0
pipelineInfo:
  name: promote
root:
  dag:
    outputs:
      artifacts:
        comparison:
          artifactSelectors:
          - outputArtifactKey: comparison
            producerSubtask: promote
      parameters:
        promoted:
          valueFromParameter:
            outputParameterKey: promoted
            producerSubtask: promote
        verdict:
          valueFromParameter:
            outputParameterKey: verdict
            producerSubtask: promote
    tasks:
      promote:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-promote
        inputs:
          artifacts:
            dataset:
              componentInputArtifact: dataset
          parameters:
            gpus:
              componentInputParameter: gpus
            model:
              componentInputParameter: model
            protocol:
              componentInputParameter: protocol
            settings:
              componentInputParameter: settings
        taskInfo:
          name: promote
  inputDefinitions:
    artifacts:
      dataset:
        artifactType:
          schemaTitle: system.Dataset
          schemaVersion: 0.0.1
    parameters:
      gpus:
        defaultValue: '0'
        description: The GPUs requested for this step, which fails without them.
        isOptional: true
        parameterType: STRING
      model:
        description: The address that the register step returned.
        parameterType: STRING
      protocol:
        defaultValue: standard
        description: Which pixels and classes count.
        isOptional: true
        parameterType: STRING
      settings:
        defaultValue: {}
        description: 'The gate''s settings, such as `{"min_gain": 0.01}`.'
        isOptional: true
        parameterType: STRUCT
  outputDefinitions:
    artifacts:
      comparison:
        artifactType:
          schemaTitle: system.Markdown
          schemaVersion: 0.0.1
    parameters:
      promoted:
        parameterType: BOOLEAN
      verdict:
        parameterType: STRING
schemaVersion: 2.1.0
sdkVersion: kfp-2.18.2
