# PIPELINE DEFINITION
# Name: uavseg-study
# Description: Train variants in parallel over several seeds, and compare them in one report.
#              It needs Kubeflow Pipelines 2.14 or later.
# Inputs:
#    classes: str [Default: 'none']
#    datasets: str
#    gpus: str [Default: '1']
#    ingest_settings: str [Default: 'none']
#    seeds: int [Default: 3.0]
#    settings: str [Default: 'none']
#    size: str [Default: 'full']
#    study: str [Default: 'ablation networks csn']
#    variants: str [Default: 'all']
# Outputs:
#    failed_trials: int
#    report: system.HTML
#    tables: system.Artifact
components:
  comp-condition-2:
    dag:
      tasks:
        fail-study:
          cachingOptions: {}
          componentRef:
            name: comp-fail-study
          inputs:
            parameters:
              failed_trials:
                componentInputParameter: pipelinechannel--report-study-Output
          taskInfo:
            name: fail-study
    inputDefinitions:
      parameters:
        pipelinechannel--report-study-Output:
          parameterType: NUMBER_INTEGER
  comp-fail-study:
    executorLabel: exec-fail-study
    inputDefinitions:
      parameters:
        failed_trials:
          parameterType: NUMBER_INTEGER
  comp-for-loop-1:
    dag:
      outputs:
        artifacts:
          pipelinechannel--run-trial-result:
            artifactSelectors:
            - outputArtifactKey: result
              producerSubtask: run-trial
      tasks:
        run-trial:
          cachingOptions: {}
          componentRef:
            name: comp-run-trial
          inputs:
            artifacts:
              plan:
                componentInputArtifact: pipelinechannel--plan-study-plan
            parameters:
              accelerator_count:
                runtimeValue:
                  constant: '{{$.inputs.parameters[''pipelinechannel--gpus'']}}'
              gpus:
                componentInputParameter: pipelinechannel--gpus
              pipelinechannel--gpus:
                componentInputParameter: pipelinechannel--gpus
              trial:
                componentInputParameter: pipelinechannel--plan-study-Output-loop-item
          retryPolicy:
            backoffDuration: 30s
            backoffFactor: 1.0
            backoffMaxDuration: 2592000s
            maxRetryCount: 20
          taskInfo:
            name: run-trial
    inputDefinitions:
      artifacts:
        pipelinechannel--plan-study-plan:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
      parameters:
        pipelinechannel--gpus:
          parameterType: STRING
        pipelinechannel--plan-study-Output:
          parameterType: LIST
        pipelinechannel--plan-study-Output-loop-item:
          parameterType: STRING
    outputDefinitions:
      artifacts:
        pipelinechannel--run-trial-result:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
          isArtifactList: true
  comp-plan-study:
    executorLabel: exec-plan-study
    inputDefinitions:
      parameters:
        classes:
          parameterType: STRING
        datasets:
          parameterType: STRING
        gpus:
          defaultValue: '0'
          isOptional: true
          parameterType: STRING
        ingest_settings:
          parameterType: STRING
        seeds:
          parameterType: NUMBER_INTEGER
        settings:
          parameterType: STRING
        site:
          defaultValue: '{}'
          isOptional: true
          parameterType: STRING
        size:
          parameterType: STRING
        study:
          parameterType: STRING
        variants:
          parameterType: STRING
    outputDefinitions:
      artifacts:
        plan:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
      parameters:
        Output:
          parameterType: LIST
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
  comp-run-trial:
    executorLabel: exec-run-trial
    inputDefinitions:
      artifacts:
        plan:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
      parameters:
        gpus:
          defaultValue: '0'
          isOptional: true
          parameterType: STRING
        trial:
          description: The trial's key. In a large study, it holds several with spaces
            between.
          parameterType: STRING
    outputDefinitions:
      artifacts:
        result:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
deploymentSpec:
  executors:
    exec-fail-study:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - fail_study
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef fail_study(failed_trials: int) -> None:\n    \"\"\"Fail a cluster's\
          \ run once its report is stored, as Kubeflow keeps no output of a step that\
          \ fails.\n\n    On one machine the caller gets `failed_trials` instead.\n\
          \    \"\"\"\n    from uavseg.errors import UserError\n    from uavseg.resources\
          \ import in_pod\n    from uavseg_components.runtime.step import step\n\n\
          \    with step():\n        if in_pod():\n            raise UserError(f\"\
          Failed trials: {failed_trials:g}. The report says why; a new run retries\
          \ them.\")\n\n"
        image: uavseg-steps:0.2.0
        resources:
          cpuLimit: 1.0
          cpuRequest: 0.1
          memoryLimit: 3.221225472
          memoryRequest: 0.268435456
          resourceCpuLimit: '1'
          resourceCpuRequest: 100m
          resourceMemoryLimit: 3Gi
          resourceMemoryRequest: 256Mi
    exec-plan-study:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - plan_study
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef plan_study(\n    study: str,\n    datasets: str,\n    classes:\
          \ str,\n    ingest_settings: str,\n    variants: str,\n    seeds: int,\n\
          \    size: str,\n    settings: str,\n    plan: Output[Artifact],\n    gpus:\
          \ str = \"0\",\n    site: str = \"{}\",\n) -> list[str]:\n    \"\"\"Check\
          \ the studies and every variant's settings, ingest the datasets, and list\
          \ the trials.\"\"\"\n    from pathlib import Path\n\n    from uavseg.studies.plan\
          \ import make_plan\n    from uavseg.studies.request import Request\n   \
          \ from uavseg_components.runtime.service_checks import check_services, retry_in_pod\n\
          \    from uavseg_components.runtime.site import Site\n    from uavseg_components.runtime.step\
          \ import MAX_LOOP_STEPS, OF_A_STUDY, require_at_most_one_gpu, step\n   \
          \ from uavseg_components.runtime.volumes import copied, copy_volumes\n\n\
          \    with step(parameter=OF_A_STUDY):\n        require_at_most_one_gpu(gpus,\
          \ \"trial\")\n        retry_in_pod(check_services)\n        lines = study,\
          \ datasets, classes, ingest_settings, settings\n        copy_volumes(Site.model_validate_json(site),\
          \ lines=lines)\n        study, datasets, classes, ingest_settings, settings\
          \ = map(copied, lines)\n        request = Request(study, datasets, classes,\
          \ ingest_settings, variants, int(seeds), size, settings)\n        keys =\
          \ list(retry_in_pod(lambda: make_plan(request, Path(plan.path))).trials)\n\
          \    return [\" \".join(keys[first::MAX_LOOP_STEPS]) for first in range(min(len(keys),\
          \ MAX_LOOP_STEPS))]\n\n"
        image: uavseg-steps:0.2.0
        resources:
          cpuLimit: 2.0
          cpuRequest: 2.0
          memoryLimit: 8.589934592
          memoryRequest: 8.589934592
          resourceCpuLimit: '2'
          resourceCpuRequest: '2'
          resourceMemoryLimit: 8Gi
          resourceMemoryRequest: 8Gi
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
        resources:
          accelerator:
            resourceCount: '{{$.inputs.parameters[''pipelinechannel--gpus'']}}'
            resourceType: nvidia.com/gpu
            type: nvidia.com/gpu
          cpuLimit: 6.0
          cpuRequest: 6.0
          memoryLimit: 25.769803776
          memoryRequest: 25.769803776
          resourceCpuLimit: '6'
          resourceCpuRequest: '6'
          resourceMemoryLimit: 24Gi
          resourceMemoryRequest: 24Gi
    exec-run-trial:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - run_trial
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef run_trial(plan: Input[Artifact], trial: str, result: Output[Artifact],\
          \ gpus: str = \"0\") -> None:\n    \"\"\"Train and score one variant with\
          \ one seed, unless MLflow has the result. A failure is a result too.\n\n\
          \    Args:\n        trial: The trial's key. In a large study, it holds several\
          \ with spaces between.\n    \"\"\"\n    from pathlib import Path\n\n   \
          \ from uavseg.studies.trial import run_isolated\n    from uavseg_components.runtime.step\
          \ import step\n\n    with step(gpus):\n        for key in trial.split():\n\
          \            run_isolated(Path(plan.path), key).write(Path(result.path,\
          \ key))\n\n"
        image: uavseg-train:0.2.0
        resources:
          accelerator:
            resourceCount: '{{$.inputs.parameters[''pipelinechannel--gpus'']}}'
            resourceType: nvidia.com/gpu
            type: nvidia.com/gpu
          cpuLimit: 6.0
          cpuRequest: 6.0
          memoryLimit: 25.769803776
          memoryRequest: 25.769803776
          resourceCpuLimit: '6'
          resourceCpuRequest: '6'
          resourceMemoryLimit: 24Gi
          resourceMemoryRequest: 24Gi
pipelineInfo:
  description: 'Train variants in parallel over several seeds, and compare them in
    one report.

    It needs Kubeflow Pipelines 2.14 or later.'
  name: uavseg-study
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
        failed_trials:
          valueFromParameter:
            outputParameterKey: Output
            producerSubtask: report-study
    tasks:
      condition-2:
        componentRef:
          name: comp-condition-2
        dependentTasks:
        - report-study
        inputs:
          parameters:
            pipelinechannel--report-study-Output:
              taskOutputParameter:
                outputParameterKey: Output
                producerTask: report-study
        taskInfo:
          name: condition-2
        triggerPolicy:
          condition: int(inputs.parameter_values['pipelinechannel--report-study-Output'])
            > 0
      for-loop-1:
        componentRef:
          name: comp-for-loop-1
        dependentTasks:
        - plan-study
        inputs:
          artifacts:
            pipelinechannel--plan-study-plan:
              taskOutputArtifact:
                outputArtifactKey: plan
                producerTask: plan-study
          parameters:
            pipelinechannel--gpus:
              componentInputParameter: gpus
            pipelinechannel--plan-study-Output:
              taskOutputParameter:
                outputParameterKey: Output
                producerTask: plan-study
        iteratorPolicy:
          parallelismLimit: 8
        parameterIterator:
          itemInput: pipelinechannel--plan-study-Output-loop-item
          items:
            inputParameter: pipelinechannel--plan-study-Output
        taskInfo:
          name: for-loop-1
      plan-study:
        cachingOptions: {}
        componentRef:
          name: comp-plan-study
        inputs:
          parameters:
            classes:
              componentInputParameter: classes
            datasets:
              componentInputParameter: datasets
            gpus:
              componentInputParameter: gpus
            ingest_settings:
              componentInputParameter: ingest_settings
            seeds:
              componentInputParameter: seeds
            settings:
              componentInputParameter: settings
            site:
              runtimeValue:
                constant: '{}'
            size:
              componentInputParameter: size
            study:
              componentInputParameter: study
            variants:
              componentInputParameter: variants
        taskInfo:
          name: plan-study
      report-study:
        cachingOptions: {}
        componentRef:
          name: comp-report-study
        dependentTasks:
        - for-loop-1
        - plan-study
        inputs:
          artifacts:
            plan:
              taskOutputArtifact:
                outputArtifactKey: plan
                producerTask: plan-study
            results:
              taskOutputArtifact:
                outputArtifactKey: pipelinechannel--run-trial-result
                producerTask: for-loop-1
          parameters:
            accelerator_count:
              runtimeValue:
                constant: '{{$.inputs.parameters[''pipelinechannel--gpus'']}}'
            gpus:
              componentInputParameter: gpus
            pipelinechannel--gpus:
              componentInputParameter: gpus
        taskInfo:
          name: report-study
  inputDefinitions:
    parameters:
      classes:
        defaultValue: none
        description: NAME=FILE words, for sources that have no class table of their
          own.
        isOptional: true
        parameterType: STRING
      datasets:
        description: 'NAME=SOURCE words. The names aeroscapes, uavid, sdd and potsdam
          take their parts in the

          papers. Otherwise the first is the main dataset and the others are auxiliary.'
        parameterType: STRING
      gpus:
        defaultValue: '1'
        description: 'GPUs requested for each trial: 1, or 0 for none.'
        isOptional: true
        parameterType: STRING
      ingest_settings:
        defaultValue: none
        description: NAME.KEY=VALUE words, such as `farm.skip_bad=true`.
        isOptional: true
        parameterType: STRING
      seeds:
        defaultValue: 3.0
        description: Runs per variant.
        isOptional: true
        parameterType: NUMBER_INTEGER
      settings:
        defaultValue: none
        description: Changes to every variant, as KEY=VALUE words.
        isOptional: true
        parameterType: STRING
      size:
        defaultValue: full
        description: '`full` as published, or `small` for a CPU.'
        isOptional: true
        parameterType: STRING
      study:
        defaultValue: ablation networks csn
        description: Built-in studies (ablation, networks, csn, reconstruction) or
          study files.
        isOptional: true
        parameterType: STRING
      variants:
        defaultValue: all
        description: The variants to run, or `all`.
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
      failed_trials:
        parameterType: NUMBER_INTEGER
schemaVersion: 2.1.0
sdkVersion: kfp-2.18.2
---
platforms:
  kubernetes:
    deploymentSpec:
      executors:
        exec-fail-study:
          emptyDirMounts:
          - mountPath: /tmp
            volumeName: scratch
          fieldPathAsEnv:
          - fieldPath: metadata.labels['pipeline/runid']
            name: UAVSEG_PIPELINE_RUN
          - fieldPath: spec.serviceAccountName
            name: UAVSEG_SERVICE_ACCOUNT
          podMetadata:
            annotations:
              cluster-autoscaler.kubernetes.io/safe-to-evict: 'false'
              karpenter.sh/do-not-disrupt: 'true'
          secretAsEnv:
          - keyToEnv:
            - envVar: UAVSEG_SITE_AWS_ACCESS_KEY_ID
              secretKey: AWS_ACCESS_KEY_ID
            - envVar: UAVSEG_SITE_AWS_SECRET_ACCESS_KEY
              secretKey: AWS_SECRET_ACCESS_KEY
            - envVar: UAVSEG_STORAGE
              secretKey: UAVSEG_STORAGE
            - envVar: MLFLOW_TRACKING_URI
              secretKey: MLFLOW_TRACKING_URI
            - envVar: UAVSEG_SITE_AWS_ENDPOINT_URL
              secretKey: AWS_ENDPOINT_URL
            secretName: uavseg
          - keyToEnv:
            - envVar: UAVSEG_SITE_MLFLOW_TRACKING_URI
              secretKey: MLFLOW_TRACKING_URI
            secretName: uavseg
        exec-plan-study:
          emptyDirMounts:
          - mountPath: /tmp
            volumeName: scratch
          fieldPathAsEnv:
          - fieldPath: metadata.labels['pipeline/runid']
            name: UAVSEG_PIPELINE_RUN
          - fieldPath: spec.serviceAccountName
            name: UAVSEG_SERVICE_ACCOUNT
          podMetadata:
            annotations:
              cluster-autoscaler.kubernetes.io/safe-to-evict: 'false'
              karpenter.sh/do-not-disrupt: 'true'
          secretAsEnv:
          - keyToEnv:
            - envVar: UAVSEG_SITE_AWS_ACCESS_KEY_ID
              secretKey: AWS_ACCESS_KEY_ID
            - envVar: UAVSEG_SITE_AWS_SECRET_ACCESS_KEY
              secretKey: AWS_SECRET_ACCESS_KEY
            - envVar: UAVSEG_STORAGE
              secretKey: UAVSEG_STORAGE
            - envVar: MLFLOW_TRACKING_URI
              secretKey: MLFLOW_TRACKING_URI
            - envVar: UAVSEG_SITE_AWS_ENDPOINT_URL
              secretKey: AWS_ENDPOINT_URL
            secretName: uavseg
          - keyToEnv:
            - envVar: UAVSEG_SITE_MLFLOW_TRACKING_URI
              secretKey: MLFLOW_TRACKING_URI
            secretName: uavseg
        exec-report-study:
          emptyDirMounts:
          - medium: Memory
            mountPath: /dev/shm
            volumeName: shared-memory
          - mountPath: /tmp
            volumeName: scratch
          fieldPathAsEnv:
          - fieldPath: metadata.labels['pipeline/runid']
            name: UAVSEG_PIPELINE_RUN
          - fieldPath: spec.serviceAccountName
            name: UAVSEG_SERVICE_ACCOUNT
          podMetadata:
            annotations:
              cluster-autoscaler.kubernetes.io/safe-to-evict: 'false'
              karpenter.sh/do-not-disrupt: 'true'
          secretAsEnv:
          - keyToEnv:
            - envVar: UAVSEG_SITE_AWS_ACCESS_KEY_ID
              secretKey: AWS_ACCESS_KEY_ID
            - envVar: UAVSEG_SITE_AWS_SECRET_ACCESS_KEY
              secretKey: AWS_SECRET_ACCESS_KEY
            - envVar: UAVSEG_STORAGE
              secretKey: UAVSEG_STORAGE
            - envVar: MLFLOW_TRACKING_URI
              secretKey: MLFLOW_TRACKING_URI
            - envVar: UAVSEG_SITE_AWS_ENDPOINT_URL
              secretKey: AWS_ENDPOINT_URL
            secretName: uavseg
          - keyToEnv:
            - envVar: UAVSEG_SITE_MLFLOW_TRACKING_URI
              secretKey: MLFLOW_TRACKING_URI
            secretName: uavseg
        exec-run-trial:
          emptyDirMounts:
          - medium: Memory
            mountPath: /dev/shm
            volumeName: shared-memory
          - mountPath: /tmp
            volumeName: scratch
          fieldPathAsEnv:
          - fieldPath: metadata.labels['pipeline/runid']
            name: UAVSEG_PIPELINE_RUN
          - fieldPath: spec.serviceAccountName
            name: UAVSEG_SERVICE_ACCOUNT
          - fieldPath: metadata.labels['workflows.argoproj.io/workflow']
            name: UAVSEG_WORKFLOW
          podMetadata:
            annotations:
              cluster-autoscaler.kubernetes.io/safe-to-evict: 'false'
              karpenter.sh/do-not-disrupt: 'true'
          secretAsEnv:
          - keyToEnv:
            - envVar: UAVSEG_SITE_AWS_ACCESS_KEY_ID
              secretKey: AWS_ACCESS_KEY_ID
            - envVar: UAVSEG_SITE_AWS_SECRET_ACCESS_KEY
              secretKey: AWS_SECRET_ACCESS_KEY
            - envVar: UAVSEG_STORAGE
              secretKey: UAVSEG_STORAGE
            - envVar: MLFLOW_TRACKING_URI
              secretKey: MLFLOW_TRACKING_URI
            - envVar: UAVSEG_SITE_AWS_ENDPOINT_URL
              secretKey: AWS_ENDPOINT_URL
            secretName: uavseg
          - keyToEnv:
            - envVar: UAVSEG_SITE_MLFLOW_TRACKING_URI
              secretKey: MLFLOW_TRACKING_URI
            secretName: uavseg
