# PIPELINE DEFINITION
# Name: select-nodes
# Description: Pass on the GPU nodes' selector and affinity, or none if the next step requests no GPU.
# Inputs:
#    affinity: dict
#    gpus: str
#    selector: dict
# Outputs:
#    node_affinity: dict
#    node_selector: dict
components:
  comp-select-nodes:
    executorLabel: exec-select-nodes
    inputDefinitions:
      parameters:
        affinity:
          parameterType: STRUCT
        gpus:
          parameterType: STRING
        selector:
          parameterType: STRUCT
    outputDefinitions:
      parameters:
        node_affinity:
          parameterType: STRUCT
        node_selector:
          parameterType: STRUCT
deploymentSpec:
  executors:
    exec-select-nodes:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - select_nodes
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef select_nodes(gpus: str, selector: dict, affinity: dict) -> NamedTuple(\
          \  # type: ignore[valid-type]\n    \"Outputs\", [(\"node_selector\", dict),\
          \ (\"node_affinity\", dict)]\n):\n    \"\"\"Pass on the GPU nodes' selector\
          \ and affinity, or none if the next step requests no GPU.\"\"\"\n    return\
          \ (selector, affinity) if gpus.strip() != \"0\" else ({}, {})\n\n"
        image: uavseg-steps:0.2.0
pipelineInfo:
  name: select-nodes
root:
  dag:
    outputs:
      parameters:
        node_affinity:
          valueFromParameter:
            outputParameterKey: node_affinity
            producerSubtask: select-nodes
        node_selector:
          valueFromParameter:
            outputParameterKey: node_selector
            producerSubtask: select-nodes
    tasks:
      select-nodes:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-select-nodes
        inputs:
          parameters:
            affinity:
              componentInputParameter: affinity
            gpus:
              componentInputParameter: gpus
            selector:
              componentInputParameter: selector
        taskInfo:
          name: select-nodes
  inputDefinitions:
    parameters:
      affinity:
        parameterType: STRUCT
      gpus:
        parameterType: STRING
      selector:
        parameterType: STRUCT
  outputDefinitions:
    parameters:
      node_affinity:
        parameterType: STRUCT
      node_selector:
        parameterType: STRUCT
schemaVersion: 2.1.0
sdkVersion: kfp-2.18.2
