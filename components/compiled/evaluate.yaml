# PIPELINE DEFINITION
# Name: evaluate
# Description: Score a model on the dataset's test split, or else its validation split.
# Inputs:
#    dataset: system.Dataset
#    gpus: str [Default: '0']
#    model: system.Model
#    protocol: str [Default: 'standard']
# Outputs:
#    confusion_matrix: system.ClassificationMetrics
#    evaluation: system.Artifact
#    metrics: system.Metrics
#    miou: float
#    report: system.HTML
#    scored_on: str
#    summary: str
components:
  comp-evaluate:
    executorLabel: exec-evaluate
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
      artifacts:
        confusion_matrix:
          artifactType:
            schemaTitle: system.ClassificationMetrics
            schemaVersion: 0.0.1
        evaluation:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
        metrics:
          artifactType:
            schemaTitle: system.Metrics
            schemaVersion: 0.0.1
        report:
          artifactType:
            schemaTitle: system.HTML
            schemaVersion: 0.0.1
      parameters:
        miou:
          parameterType: NUMBER_DOUBLE
        scored_on:
          parameterType: STRING
        summary:
          parameterType: STRING
deploymentSpec:
  executors:
    exec-evaluate:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - evaluate
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef evaluate(\n    model: Input[Model],\n    dataset: Input[Dataset],\n\
          \    evaluation: Output[Artifact],\n    metrics: Output[Metrics],\n    confusion_matrix:\
          \ Output[ClassificationMetrics],\n    report: Output[HTML],\n    protocol:\
          \ str = \"standard\",\n    gpus: str = \"0\",\n) -> NamedTuple(\"Outputs\"\
          , [(\"miou\", float), (\"scored_on\", str), (\"summary\", str)]):  # type:\
          \ ignore[valid-type]\n    \"\"\"Score a model on the dataset's test split,\
          \ or else its validation split.\n\n    Args:\n        protocol: Which pixels\
          \ and classes count.\n        gpus: The GPUs requested for this step, which\
          \ fails without them.\n    \"\"\"\n    import json\n    from pathlib import\
          \ Path\n\n    from uavseg import api\n    from uavseg_components.runtime.step\
          \ import publish_page, report_outputs, step\n\n    with step(gpus):\n  \
          \      scored = api.evaluate(model.path, dataset.path, protocol=protocol,\
          \ out=evaluation.path)\n    result = scored.evaluation\n    per_class =\
          \ {f\"iou {row.name}\": row.iou for row in result.per_class if row.iou is\
          \ not None}\n    interval = dict(zip((\"miou_low\", \"miou_high\"), result.intervals[\"\
          miou\"] or (), strict=False))\n    for name, value in (result.headline |\
          \ interval | per_class).items():\n        metrics.log_metric(name, value)\n\
          \    names = [row.name for row in result.per_class]\n    confusion_matrix.log_confusion_matrix(names,\
          \ [list(row) for row in result.confusion_matrix])\n    for output in (metrics,\
          \ confusion_matrix):\n        # kfp.local takes a step from its cache only\
          \ if each output is a file.\n        Path(output.path).write_text(json.dumps(output.metadata))\n\
          \    publish_page(scored.report.read_text(\"utf-8\"), report)\n    report_outputs(report=report.uri)\n\
          \    return result.miou, result.conditions, result.summary\n\n"
        image: uavseg-train:0.2.0
pipelineInfo:
  name: evaluate
root:
  dag:
    outputs:
      artifacts:
        confusion_matrix:
          artifactSelectors:
          - outputArtifactKey: confusion_matrix
            producerSubtask: evaluate
        evaluation:
          artifactSelectors:
          - outputArtifactKey: evaluation
            producerSubtask: evaluate
        metrics:
          artifactSelectors:
          - outputArtifactKey: metrics
            producerSubtask: evaluate
        report:
          artifactSelectors:
          - outputArtifactKey: report
            producerSubtask: evaluate
      parameters:
        miou:
          valueFromParameter:
            outputParameterKey: miou
            producerSubtask: evaluate
        scored_on:
          valueFromParameter:
            outputParameterKey: scored_on
            producerSubtask: evaluate
        summary:
          valueFromParameter:
            outputParameterKey: summary
            producerSubtask: evaluate
    tasks:
      evaluate:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-evaluate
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
          name: evaluate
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
    artifacts:
      confusion_matrix:
        artifactType:
          schemaTitle: system.ClassificationMetrics
          schemaVersion: 0.0.1
      evaluation:
        artifactType:
          schemaTitle: system.Artifact
          schemaVersion: 0.0.1
      metrics:
        artifactType:
          schemaTitle: system.Metrics
          schemaVersion: 0.0.1
      report:
        artifactType:
          schemaTitle: system.HTML
          schemaVersion: 0.0.1
    parameters:
      miou:
        parameterType: NUMBER_DOUBLE
      scored_on:
        parameterType: STRING
      summary:
        parameterType: STRING
schemaVersion: 2.1.0
sdkVersion: kfp-2.18.2
