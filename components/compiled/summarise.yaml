# PIPELINE DEFINITION
# Name: summarise
# Description: Say what became of a new version: its scores, the gate's verdict, and the endpoint's address.
# Inputs:
#    model: str
#    notes: str [Default: 'none']
#    scores: str
#    serves: str [Default: 'none']
#    url: str [Default: 'none']
#    verdict: str [Default: 'none']
# Outputs:
#    summary: system.Markdown
components:
  comp-summarise:
    executorLabel: exec-summarise
    inputDefinitions:
      parameters:
        model:
          description: The address that the register step returned.
          parameterType: STRING
        notes:
          defaultValue: none
          isOptional: true
          parameterType: STRING
        scores:
          description: The evaluate step's `summary`.
          parameterType: STRING
        serves:
          defaultValue: none
          isOptional: true
          parameterType: STRING
        url:
          defaultValue: none
          description: The deploy step's output, if that step ran. So are `serves`
            and `notes`.
          isOptional: true
          parameterType: STRING
        verdict:
          defaultValue: none
          description: The promote step's output, if that step ran.
          isOptional: true
          parameterType: STRING
    outputDefinitions:
      artifacts:
        summary:
          artifactType:
            schemaTitle: system.Markdown
            schemaVersion: 0.0.1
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
          \    verdict: str = \"none\",\n    url: str = \"none\",\n    serves: str\
          \ = \"none\",\n    notes: str = \"none\",\n) -> None:\n    \"\"\"Say what\
          \ became of a new version: its scores, the gate's verdict, and the endpoint's\
          \ address.\n\n    Args:\n        model: The address that the register step\
          \ returned.\n        scores: The evaluate step's `summary`.\n        verdict:\
          \ The promote step's output, if that step ran.\n        url: The deploy\
          \ step's output, if that step ran. So are `serves` and `notes`.\n    \"\"\
          \"\n    from pathlib import Path\n\n    from uavseg_components.runtime.summary\
          \ import describe_endpoint, describe_verdict, describe_version\n\n    paragraphs\
          \ = [\n        *describe_version(model, scores),\n        *describe_verdict(verdict),\n\
          \        *describe_endpoint(url, serves, notes),\n    ]\n    Path(summary.path).write_text(\"\
          \\n\\n\".join(paragraphs) + \"\\n\", encoding=\"utf-8\")\n\n"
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
    tasks:
      summarise:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-summarise
        inputs:
          parameters:
            model:
              componentInputParameter: model
            notes:
              componentInputParameter: notes
            scores:
              componentInputParameter: scores
            serves:
              componentInputParameter: serves
            url:
              componentInputParameter: url
            verdict:
              componentInputParameter: verdict
        taskInfo:
          name: summarise
  inputDefinitions:
    parameters:
      model:
        description: The address that the register step returned.
        parameterType: STRING
      notes:
        defaultValue: none
        isOptional: true
        parameterType: STRING
      scores:
        description: The evaluate step's `summary`.
        parameterType: STRING
      serves:
        defaultValue: none
        isOptional: true
        parameterType: STRING
      url:
        defaultValue: none
        description: The deploy step's output, if that step ran. So are `serves` and
          `notes`.
        isOptional: true
        parameterType: STRING
      verdict:
        defaultValue: none
        description: The promote step's output, if that step ran.
        isOptional: true
        parameterType: STRING
  outputDefinitions:
    artifacts:
      summary:
        artifactType:
          schemaTitle: system.Markdown
          schemaVersion: 0.0.1
schemaVersion: 2.1.0
sdkVersion: kfp-2.18.2
