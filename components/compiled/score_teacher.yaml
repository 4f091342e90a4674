# PIPELINE DEFINITION
# Name: score-teacher
# Description: Score a model's teacher on the split that `evaluate` takes, and time the two in turns on one machine.
# Inputs:
#    dataset: system.Dataset
#    gpus: str [Default: '0']
#    model: system.Model
#    protocol: str [Default: 'standard']
# Outputs:
#    megapixels_per_second: float
#    teacher_megapixels_per_second: float
#    teacher_miou: float
#    timed_with: str
components:
  comp-score-teacher:
    executorLabel: exec-score-teacher
    inputDefinitions:
      artifacts:
        dataset:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
        model:
          artifactType:
            schemaTitle: system.Model
            schemaVersion: 0.0.1
          description: A model that was trained with a teacher.
      parameters:
        gpus:
          defaultValue: '0'
          description: The GPUs requested for this step, which fails without them.
          isOptional: true
          parameterType: STRING
        protocol:
          defaultValue: standard
          description: Which pixels and classes count.
          isOptional: true
          parameterType: STRING
    outputDefinitions:
      parameters:
        megapixels_per_second:
          parameterType: NUMBER_DOUBLE
        teacher_megapixels_per_second:
          parameterType: NUMBER_DOUBLE
        teacher_miou:
          parameterType: NUMBER_DOUBLE
        timed_with:
          parameterType: STRING
deploymentSpec:
  executors:
    exec-score-teacher:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - score_teacher
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef score_teacher(\n    model: Input[Model], dataset: Input[Dataset],\
          \ protocol: str = \"standard\", gpus: str = \"0\"\n) -> NamedTuple(  # type:\
          \ ignore[valid-type]\n    \"Outputs\",\n    [\n        (\"teacher_miou\"\
          , float),\n        (\"megapixels_per_second\", float),\n        (\"teacher_megapixels_per_second\"\
          , float),\n        (\"timed_with\", str),\n    ],\n):\n    \"\"\"Score a\
          \ model's teacher on the split that `evaluate` takes, and time the two in\
          \ turns on one machine.\n\n    Args:\n        model: A model that was trained\
          \ with a teacher.\n        protocol: Which pixels and classes count.\n \
          \       gpus: The GPUs requested for this step, which fails without them.\n\
          \    \"\"\"\n    from pathlib import Path\n\n    from uavseg import api\n\
          \    from uavseg.data import dataset as stored\n    from uavseg.errors import\
          \ UserError, choose\n    from uavseg.evaluation.comparison import compare_models\n\
          \    from uavseg.evaluation.evaluate import default_split, samples_to_score\n\
          \    from uavseg.evaluation.protocols import PROTOCOLS\n    from uavseg.inference.bundle\
          \ import Bundle\n    from uavseg.retry import retry\n    from uavseg.settings\
          \ import NONE\n    from uavseg_components.runtime.step import report_outputs,\
          \ step\n\n    with step(gpus):\n        student, data = api.load_model(model.path),\
          \ stored.Dataset.open(Path(dataset.path))\n        if (address := student.info.lineage.settings[\"\
          teacher\"]) == NONE:\n            raise UserError(\"This model had no teacher.\
          \ Train it with teacher=MODEL.\")\n        teacher = retry(lambda: api.load_model(address))\n\
          \        samples, _ = samples_to_score(Bundle.open(Path(model.path)), data,\
          \ default_split(data))\n        both = compare_models([student, teacher],\
          \ data, samples, choose(\"protocol\", protocol, PROTOCOLS))\n        miou,\
          \ (own, teachers) = both.scores[1].miou, both.seconds_per_megapixel\n  \
          \  report_outputs(teacher_miou=miou)\n    return miou, 1 / own, 1 / teachers,\
          \ f\"{student.engine.name}; the teacher with {teacher.engine.name}\"\n\n"
        image: uavseg-train:0.2.0
pipelineInfo:
  name: score-teacher
root:
  dag:
    outputs:
      parameters:
        megapixels_per_second:
          valueFromParameter:
            outputParameterKey: megapixels_per_second
            producerSubtask: score-teacher
        teacher_megapixels_per_second:
          valueFromParameter:
            outputParameterKey: teacher_megapixels_per_second
            producerSubtask: score-teacher
        teacher_miou:
          valueFromParameter:
            outputParameterKey: teacher_miou
            producerSubtask: score-teacher
        timed_with:
          valueFromParameter:
            outputParameterKey: timed_with
            producerSubtask: score-teacher
    tasks:
      score-teacher:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-score-teacher
        inputs:
          artifacts:
            dataset:
              componentInputArtifact: dataset
            model:
              componentInputArtifact: model
          parameters:
            gpus:
              componentInputParameter: gpus
            protocol:
              componentInputParameter: protocol
        taskInfo:
          name: score-teacher
  inputDefinitions:
    artifacts:
      dataset:
        artifactType:
          schemaTitle: system.Dataset
          schemaVersion: 0.0.1
      model:
        artifactType:
          schemaTitle: system.Model
          schemaVersion: 0.0.1
        description: A model that was trained with a teacher.
    parameters:
      gpus:
        defaultValue: '0'
        description: The GPUs requested for this step, which fails without them.
        isOptional: true
        parameterType: STRING
      protocol:
        defaultValue: standard
        description: Which pixels and classes count.
        isOptional: true
        parameterType: STRING
  outputDefinitions:
    parameters:
      megapixels_per_second:
        parameterType: NUMBER_DOUBLE
      teacher_megapixels_per_second:
        parameterType: NUMBER_DOUBLE
      teacher_miou:
        parameterType: NUMBER_DOUBLE
      timed_with:
        parameterType: STRING
schemaVersion: 2.1.0
sdkVersion: kfp-2.18.2
