# PIPELINE DEFINITION
# Name: summarise
# Description: Say what became of a new version: its scores, the gate's verdict, and the address that serves it.
# Inputs:
#    endpoint_settings: dict [Default: {}]
#    model: str
#    release: str [Default: 'none']
#    scores: str
# Outputs:
#    summary: system.Markdown
#    url: str
#    verdict: str
components:
  comp-summarise:
    executorLabel: exec-summarise
    inputDefinitions:
      parameters:
        endpoint_settings:
          defaultValue: {}
          description: The settings that the deploy step got.
          isOptional: true
          parameterType: STRUCT
        model:
          description: The address that the register step returned.
          parameterType: STRING
        release:
          defaultValue: none
          description: 'What the run was to do after registering: `none`, `promote`
            or `deploy`.'
          isOptional: true
          parameterType: STRING
        scores:
          description: The evaluate step's `summary`.
          parameterType: STRING
    outputDefinitions:
      artifacts:
        summary:
          artifactType:
            schemaTitle: system.Markdown
            schemaVersion: 0.0.1
      parameters:
        url:
          parameterType: STRING
        verdict:
          parameterType: STRING
deploymentSpec:
  executors:
    exec-summarise:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - summarise
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef summarise(\n    model: str,\n    scores: str,\n    summary: Output[Markdown],\n\
          \    release: str = \"none\",\n    endpoint_settings: dict = {},  # noqa:\
          \ B006\n) -> NamedTuple(\"Outputs\", [(\"verdict\", str), (\"url\", str)]):\
          \  # type: ignore[valid-type]\n    \"\"\"Say what became of a new version:\
          \ its scores, the gate's verdict, and the address that serves it.\n\n  \
          \  Args:\n        model: The address that the register step returned.\n\
          \        scores: The evaluate step's `summary`.\n        release: What the\
          \ run was to do after registering: `none`, `promote` or `deploy`.\n    \
          \    endpoint_settings: The settings that the deploy step got.\n    \"\"\
          \"\n    from pathlib import Path\n\n    from uavseg.retry import retry\n\
          \    from uavseg_components.runtime.step import step\n    from uavseg_components.runtime.summary\
          \ import read_summary\n\n    with step():\n        found = retry(lambda:\
          \ read_summary(model, scores, release, endpoint_settings))\n    Path(summary.path).write_text(found.markdown,\
          \ encoding=\"utf-8\")\n    return found.verdict, found.url\n\n"
        image: uavseg-steps:0.2.0
pipelineInfo:
  name: summarise
root:
  dag:
    outputs:
      artifacts:
        summary:
          artifactSelectors:
          - outputArtifactKey: summary
            producerSubtask: summarise
      parameters:
        url:
          valueFromParameter:
            outputParameterKey: url
            producerSubtask: summarise
        verdict:
          valueFromParameter:
            outputParameterKey: verdict
            producerSubtask: summarise
    tasks:
      summarise:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-summarise
        inputs:
          parameters:
            endpoint_settings:
              componentInputParameter: endpoint_settings
            model:
              componentInputParameter: model
            release:
              componentInputParameter: release
            scores:
              componentInputParameter: scores
        taskInfo:
          name: summarise
  inputDefinitions:
    parameters:
      endpoint_settings:
        defaultValue: {}
        description: The settings that the deploy step got.
        isOptional: true
        parameterType: STRUCT
      model:
        description: The address that the register step returned.
        parameterType: STRING
      release:
        defaultValue: none
        description: 'What the run was to do after registering: `none`, `promote`
          or `deploy`.'
        isOptional: true
        parameterType: STRING
      scores:
        description: The evaluate step's `summary`.
        parameterType: STRING
  outputDefinitions:
    artifacts:
      summary:
        artifactType:
          schemaTitle: system.Markdown
          schemaVersion: 0.0.1
    parameters:
      url:
        parameterType: STRING
      verdict:
        parameterType: STRING
schemaVersion: 2.1.0
sdkVersion: kfp-2.18.2
