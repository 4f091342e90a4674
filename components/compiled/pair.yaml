# PIPELINE DEFINITION
# Name: pair
# Description: Pair a main dataset with one whose classes, sizes and resolution may all differ.
# Inputs:
#    auxiliary: system.Dataset
#    main: system.Dataset
# Outputs:
#    pairing: system.Dataset
#    report: system.HTML
components:
  comp-pair:
    executorLabel: exec-pair
    inputDefinitions:
      artifacts:
        auxiliary:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
        main:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
    outputDefinitions:
      artifacts:
        pairing:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
        report:
          artifactType:
            schemaTitle: system.HTML
            schemaVersion: 0.0.1
deploymentSpec:
  executors:
    exec-pair:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - pair
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef pair(\n    main: Input[Dataset], auxiliary: Input[Dataset], pairing:\
          \ Output[Dataset], report: Output[HTML]\n) -> None:\n    \"\"\"Pair a main\
          \ dataset with one whose classes, sizes and resolution may all differ.\"\
          \"\"\n    from pathlib import Path\n\n    from uavseg import api\n    from\
          \ uavseg.data.pairing import PAIRING_PAGE\n    from uavseg_components.runtime.step\
          \ import publish_page, step\n\n    with step():\n        pairing.metadata[\"\
          members\"] = api.pair(main.path, [auxiliary.path], pairing.path).summary()\n\
          \    publish_page(Path(pairing.path, PAIRING_PAGE).read_text(\"utf-8\"),\
          \ report)\n\n"
        image: uavseg-steps:0.2.0
pipelineInfo:
  name: pair
root:
  dag:
    outputs:
      artifacts:
        pairing:
          artifactSelectors:
          - outputArtifactKey: pairing
            producerSubtask: pair
        report:
          artifactSelectors:
          - outputArtifactKey: report
            producerSubtask: pair
    tasks:
      pair:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-pair
        inputs:
          artifacts:
            auxiliary:
              componentInputArtifact: auxiliary
            main:
              componentInputArtifact: main
        taskInfo:
          name: pair
  inputDefinitions:
    artifacts:
      auxiliary:
        artifactType:
          schemaTitle: system.Dataset
          schemaVersion: 0.0.1
      main:
        artifactType:
          schemaTitle: system.Dataset
          schemaVersion: 0.0.1
  outputDefinitions:
    artifacts:
      pairing:
        artifactType:
          schemaTitle: system.Dataset
          schemaVersion: 0.0.1
      report:
        artifactType:
          schemaTitle: system.HTML
          schemaVersion: 0.0.1
schemaVersion: 2.1.0
sdkVersion: kfp-2.18.2
