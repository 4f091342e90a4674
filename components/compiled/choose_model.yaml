# PIPELINE DEFINITION
# Name: choose-model
# Description: Score a paired training and its unpaired baseline on the validation split, and pass on the better.
# Inputs:
#    dataset: system.Dataset
#    gpus: str [Default: '0']
#    paired: str
#    protocol: str [Default: 'standard']
#    unpaired: str
# Outputs:
#    model: system.Model
#    run: str
#    selection: str
#    winner: str
components:
  comp-choose-model:
    executorLabel: exec-choose-model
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
        paired:
          description: The `run` of the training on the pairing.
          parameterType: STRING
        protocol:
          defaultValue: standard
          description: Which pixels and classes count.
          isOptional: true
          parameterType: STRING
        unpaired:
          description: The `run` of the training on the main dataset alone, or `none`.
          parameterType: STRING
    outputDefinitions:
      artifacts:
        model:
          artifactType:
            schemaTitle: system.Model
            schemaVersion: 0.0.1
      parameters:
        run:
          parameterType: STRING
        selection:
          parameterType: STRING
        winner:
          parameterType: STRING
deploymentSpec:
  executors:
    exec-choose-model:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - choose_model
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef choose_model(\n    paired: str,\n    unpaired: str,\n    dataset:\
          \ Input[Dataset],\n    model: Output[Model],\n    protocol: str = \"standard\"\
          ,\n    gpus: str = \"0\",\n) -> NamedTuple(\"Outputs\", [(\"run\", str),\
          \ (\"winner\", str), (\"selection\", str)]):  # type: ignore[valid-type]\n\
          \    \"\"\"Score a paired training and its unpaired baseline on the validation\
          \ split, and pass on the better.\n\n    Args:\n        paired: The `run`\
          \ of the training on the pairing.\n        unpaired: The `run` of the training\
          \ on the main dataset alone, or `none`.\n        protocol: Which pixels\
          \ and classes count.\n        gpus: The GPUs requested for this step, which\
          \ fails without them.\n    \"\"\"\n    from uavseg_components.runtime.baseline\
          \ import choose_training\n    from uavseg_components.runtime.step import\
          \ report_outputs, step\n    from uavseg_components.runtime.training_job\
          \ import publish_model\n\n    with step(gpus) as logger:\n        choice\
          \ = choose_training(paired, unpaired, dataset.path, protocol)\n        logger.info(choice.selection)\n\
          \        publish_model(choice.run, model)\n    report_outputs(winner=choice.winner,\
          \ selection=choice.selection)\n    return choice.run, choice.winner, choice.selection\n\
          \n"
        image: uavseg-train:0.2.0
pipelineInfo:
  name: choose-model
root:
  dag:
    outputs:
      artifacts:
        model:
          artifactSelectors:
          - outputArtifactKey: model
            producerSubtask: choose-model
      parameters:
        run:
          valueFromParameter:
            outputParameterKey: run
            producerSubtask: choose-model
        selection:
          valueFromParameter:
            outputParameterKey: selection
            producerSubtask: choose-model
        winner:
          valueFromParameter:
            outputParameterKey: winner
            producerSubtask: choose-model
    tasks:
      choose-model:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-choose-model
        inputs:
          artifacts:
            dataset:
              componentInputArtifact: dataset
          parameters:
            gpus:
              componentInputParameter: gpus
            paired:
              componentInputParameter: paired
            protocol:
              componentInputParameter: protocol
            unpaired:
              componentInputParameter: unpaired
        taskInfo:
          name: choose-model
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
      paired:
        description: The `run` of the training on the pairing.
        parameterType: STRING
      protocol:
        defaultValue: standard
        description: Which pixels and classes count.
        isOptional: true
        parameterType: STRING
      unpaired:
        description: The `run` of the training on the main dataset alone, or `none`.
        parameterType: STRING
  outputDefinitions:
    artifacts:
      model:
        artifactType:
          schemaTitle: system.Model
          schemaVersion: 0.0.1
    parameters:
      run:
        parameterType: STRING
      selection:
        parameterType: STRING
      winner:
        parameterType: STRING
schemaVersion: 2.1.0
sdkVersion: kfp-2.18.2
