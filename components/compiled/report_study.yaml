# PIPELINE DEFINITION
# Name: report-study
# Description: Time each network on this one device, write the comparison, and return the number of failed trials.
# Inputs:
#    gpus: str [Default: '0']
#    plan: system.Artifact
#    results: system.Artifact
# Outputs:
#    Output: int
#    report: system.HTML
#    tables: system.Artifact
components:
  comp-report-study:
    executorLabel: exec-report-study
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
      parameters:
        gpus:
          defaultValue: '0'
          isOptional: true
          parameterType: STRING
    outputDefinitions:
      artifacts:
        report:
          artifactType:
            schemaTitle: system.HTML
            schemaVersion: 0.0.1
        tables:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
      parameters:
        Output:
          parameterType: NUMBER_INTEGER
deploymentSpec:
  executors:
    exec-report-study:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - report_study
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef report_study(\n    plan: Input[Artifact],\n    results: Input[list[Artifact]],\n\
          \    tables: Output[Artifact],\n    report: Output[HTML],\n    gpus: str\
          \ = \"0\",\n) -> int:\n    \"\"\"Time each network on this one device, write\
          \ the comparison, and return the number of failed trials.\"\"\"\n    from\
          \ pathlib import Path\n\n    from uavseg.evaluation.evaluate import REPORT_FILE\n\
          \    from uavseg.studies.report import write_report\n    from uavseg_components.runtime.step\
          \ import publish_page, report_outputs, step\n\n    with step(gpus):\n  \
          \      trials = [folder for result in results for folder in Path(result.path).iterdir()]\n\
          \        comparison = write_report(Path(plan.path), trials, Path(tables.path))\n\
          \    publish_page(Path(tables.path, REPORT_FILE).read_text(\"utf-8\"), report)\n\
          \    report_outputs(failed_trials=comparison.failed_trials, tables=tables.uri,\
          \ report=report.uri)\n    return comparison.failed_trials\n\n"
        image: uavseg-train:0.2.0
pipelineInfo:
  name: report-study
root:
  dag:
    outputs:
      artifacts:
        report:
          artifactSelectors:
          - outputArtifactKey: report
            producerSubtask: report-study
        tables:
          artifactSelectors:
          - outputArtifactKey: tables
            producerSubtask: report-study
      parameters:
        Output:
          valueFromParameter:
            outputParameterKey: Output
            producerSubtask: report-study
    tasks:
      report-study:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-report-study
        inputs:
          artifacts:
            plan:
              componentInputArtifact: plan
            results:
              componentInputArtifact: results
          parameters:
            gpus:
              componentInputParameter: gpus
        taskInfo:
          name: report-study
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
    parameters:
      gpus:
        defaultValue: '0'
        isOptional: true
        parameterType: STRING
  outputDefinitions:
    artifacts:
      report:
        artifactType:
          schemaTitle: system.HTML
          schemaVersion: 0.0.1
      tables:
        artifactType:
          schemaTitle: system.Artifact
          schemaVersion: 0.0.1
    parameters:
      Output:
        parameterType: NUMBER_INTEGER
schemaVersion: 2.1.0
sdkVersion: kfp-2.18.2
