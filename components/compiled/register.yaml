# PIPELINE DEFINITION
# Name: register
# Description: Add the model to the MLflow registry with its lineage and scores, and return its address.
# Inputs:
#    evaluation: system.Artifact
#    model: system.Model
#    name: str
#    selection: str [Default: 'none']
# Outputs:
#    Output: str
components:
  comp-register:
    executorLabel: exec-register
    inputDefinitions:
      artifacts:
        evaluation:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
        model:
          artifactType:
            schemaTitle: system.Model
            schemaVersion: 0.0.1
      parameters:
        name:
          description: The registered model that gets a new version.
          parameterType: STRING
        selection:
          defaultValue: none
          description: How this model was chosen among others, for the version's card
            and tags.
          isOptional: true
          parameterType: STRING
    outputDefinitions:
      parameters:
        Output:
          parameterType: STRING
deploymentSpec:
  executors:
    exec-register:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - register
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef register(model: Input[Model], evaluation: Input[Artifact], name:\
          \ str, selection: str = \"none\") -> str:\n    \"\"\"Add the model to the\
          \ MLflow registry with its lineage and scores, and return its address.\n\
          \n    Args:\n        name: The registered model that gets a new version.\n\
          \        selection: How this model was chosen among others, for the version's\
          \ card and tags.\n    \"\"\"\n    from pathlib import Path\n\n    from uavseg\
          \ import api\n    from uavseg.evaluation.evaluate import Evaluation\n  \
          \  from uavseg.retry import retry\n    from uavseg.settings import NONE\n\
          \    from uavseg_components.runtime.step import report_outputs, step\n\n\
          \    with step():\n        chosen = None if selection == NONE else selection\n\
          \        address = retry(lambda: api.register(model.path, name, evaluation.path,\
          \ selection=chosen)).address\n        scores = Evaluation.read(Path(evaluation.path))\n\
          \    # The steps before this one may have come from the cache, and then\
          \ have no pod.\n    report_outputs(model=address, miou=scores.miou, scored_on=scores.conditions,\
          \ summary=scores.summary)\n    return address\n\n"
        image: uavseg-steps:0.2.0
pipelineInfo:
  name: register
root:
  dag:
    outputs:
      parameters:
        Output:
          valueFromParameter:
            outputParameterKey: Output
            producerSubtask: register
    tasks:
      register:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-register
        inputs:
          artifacts:
            evaluation:
              componentInputArtifact: evaluation
            model:
              componentInputArtifact: model
          parameters:
            name:
              componentInputParameter: name
            selection:
              componentInputParameter: selection
        taskInfo:
          name: register
  inputDefinitions:
    artifacts:
      evaluation:
        artifactType:
          schemaTitle: system.Artifact
          schemaVersion: 0.0.1
      model:
        artifactType:
          schemaTitle: system.Model
          schemaVersion: 0.0.1
    parameters:
      name:
        description: The registered model that gets a new version.
        parameterType: STRING
      selection:
        defaultValue: none
        description: How this model was chosen among others, for the version's card
          and tags.
        isOptional: true
        parameterType: STRING
  outputDefinitions:
    parameters:
      Output:
        parameterType: STRING
schemaVersion: 2.1.0
sdkVersion: kfp-2.18.2
