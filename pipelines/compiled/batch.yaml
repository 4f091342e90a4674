# PIPELINE DEFINITION
# Name: uavseg-batch
# Description: Segment a survey on several machines, with the result of `uavseg predict` on one.
#              It needs Kubeflow Pipelines 2.14 or later.
# Inputs:
#    gpus: str [Default: '1']
#    inputs: str
#    model: str [Default: 'models:/uavseg@champion']
#    out: str
#    settings: str [Default: 'none']
#    shards: int [Default: 4.0]
# Outputs:
#    masks: int
#    model: str
components:
  comp-for-loop-1:
    dag:
      outputs:
        artifacts:
          pipelinechannel--predict-shard-result:
            artifactSelectors:
            - outputArtifactKey: result
              producerSubtask: predict-shard
      tasks:
        predict-shard:
          cachingOptions: {}
          componentRef:
            name: comp-predict-shard
          inputs:
            artifacts:
              plan:
                componentInputArtifact: pipelinechannel--plan-batch-plan
            parameters:
              accelerator_count:
                runtimeValue:
                  constant: '{{$.inputs.parameters[''pipelinechannel--gpus'']}}'
              gpus:
                componentInputParameter: pipelinechannel--gpus
              pipelinechannel--gpus:
                componentInputParameter: pipelinechannel--gpus
              shard:
                componentInputParameter: pipelinechannel--plan-batch-Output-loop-item
          retryPolicy:
            backoffDuration: 30s
            backoffFactor: 1.0
            backoffMaxDuration: 2592000s
            maxRetryCount: 20
          taskInfo:
            name: predict-shard
    inputDefinitions:
      artifacts:
        pipelinechannel--plan-batch-plan:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
      parameters:
        pipelinechannel--gpus:
          parameterType: STRING
        pipelinechannel--plan-batch-Output:
          parameterType: LIST
        pipelinechannel--plan-batch-Output-loop-item:
          parameterType: STRING
    outputDefinitions:
      artifacts:
        pipelinechannel--predict-shard-result:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
          isArtifactList: true
  comp-merge-batch:
    executorLabel: exec-merge-batch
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
    outputDefinitions:
      parameters:
        masks:
          parameterType: NUMBER_INTEGER
        model:
          parameterType: STRING
  comp-plan-batch:
    executorLabel: exec-plan-batch
    inputDefinitions:
      parameters:
        gpus:
          defaultValue: '0'
          isOptional: true
          parameterType: STRING
        inputs:
          parameterType: STRING
        model:
          parameterType: STRING
        out:
          parameterType: STRING
        settings:
          defaultValue: none
          isOptional: true
          parameterType: STRING
        shards:
          defaultValue: 4.0
          isOptional: true
          parameterType: NUMBER_INTEGER
        site:
          defaultValue: '{}'
          isOptional: true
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
  comp-predict-shard:
    executorLabel: exec-predict-shard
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
        shard:
          parameterType: STRING
    outputDefinitions:
      artifacts:
        result:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
deploymentSpec:
  executors:
    exec-merge-batch:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - merge_batch
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef merge_batch(plan: Input[Artifact], results: Input[list[Artifact]])\
          \ -> NamedTuple(  # type: ignore[valid-type]\n    \"Outputs\", [(\"model\"\
          , str), (\"masks\", int)]\n):\n    \"\"\"Write the outputs and count the\
          \ masks. A bad input fails the step once the rest is written.\"\"\"\n  \
          \  from pathlib import Path\n\n    from uavseg.errors import UserError\n\
          \    from uavseg.prediction.sharding import Batch, merge\n    from uavseg_components.runtime.step\
          \ import report_outputs, step\n\n    with step():\n        predictions =\
          \ merge(Path(plan.path), [Path(each.path).read_text() for each in results])\n\
          \        if predictions.failures:\n            raise UserError(\"\\n\".join(predictions.failures))\n\
          \    batch = Batch.read(Path(plan.path))\n    report_outputs(model=batch.model,\
          \ masks=len(predictions.masks), out=batch.out)\n    return batch.model,\
          \ len(predictions.masks)\n\n"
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
    exec-plan-batch:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - plan_batch
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef plan_batch(\n    model: str,\n    inputs: str,\n    out: str,\n\
          \    plan: Output[Artifact],\n    settings: str = \"none\",\n    shards:\
          \ int = 4,\n    gpus: str = \"0\",\n    site: str = \"{}\",\n) -> list[str]:\n\
          \    \"\"\"Fix the model's version, list the inputs and divide them into\
          \ shards. Turn its caching off.\"\"\"\n    from pathlib import Path\n\n\
          \    from uavseg.api.prediction import plan_batch\n    from uavseg.errors\
          \ import UserError\n    from uavseg.resources import in_pod\n    from uavseg.settings\
          \ import parse_count, parse_pairs, split_words\n    from uavseg.storage.paths\
          \ import is_s3_uri\n    from uavseg_components.runtime.service_checks import\
          \ retry_in_pod\n    from uavseg_components.runtime.site import Site\n  \
          \  from uavseg_components.runtime.step import MAX_LOOP_STEPS, require_at_most_one_gpu,\
          \ step\n    from uavseg_components.runtime.volumes import copied, copy_volumes\n\
          \n    with step():\n        require_at_most_one_gpu(gpus, \"shard\")\n \
          \       if in_pod() and not is_s3_uri(out):\n            raise UserError(f\"\
          {out} would be lost with its pod. Give an s3:// URI as `out`.\")\n     \
          \   count = min(parse_count(\"shards\", shards), MAX_LOOP_STEPS)\n     \
          \   copy_volumes(Site.model_validate_json(site), [model], [inputs, settings])\n\
          \        files, values = split_words(copied(inputs)), parse_pairs(copied(settings))\n\
          \        batch = retry_in_pod(lambda: plan_batch(copied(model), files, out,\
          \ Path(plan.path), count, values))\n    # kfp.local loops only over a step's\
          \ unnamed output.\n    return [str(number) for number in range(len(batch.shards))]\n\
          \n"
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
    exec-predict-shard:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - predict_shard
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef predict_shard(plan: Input[Artifact], shard: str, result: Output[Artifact],\
          \ gpus: str = \"0\") -> None:\n    \"\"\"Segment one shard's photos, videos\
          \ and raster blocks.\"\"\"\n    from pathlib import Path\n\n    from uavseg.prediction.sharding\
          \ import run_shard\n    from uavseg_components.runtime.step import step\n\
          \n    with step(gpus):\n        # Kubeflow's own store is small and shared,\
          \ so it gets only the address.\n        Path(result.path).write_text(run_shard(Path(plan.path),\
          \ int(shard)))\n\n"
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
  description: 'Segment a survey on several machines, with the result of `uavseg predict`
    on one.

    It needs Kubeflow Pipelines 2.14 or later.'
  name: uavseg-batch
root:
  dag:
    outputs:
      parameters:
        masks:
          valueFromParameter:
            outputParameterKey: masks
            producerSubtask: merge-batch
        model:
          valueFromParameter:
            outputParameterKey: model
            producerSubtask: merge-batch
    tasks:
      for-loop-1:
        componentRef:
          name: comp-for-loop-1
        dependentTasks:
        - plan-batch
        inputs:
          artifacts:
            pipelinechannel--plan-batch-plan:
              taskOutputArtifact:
                outputArtifactKey: plan
                producerTask: plan-batch
          parameters:
            pipelinechannel--gpus:
              componentInputParameter: gpus
            pipelinechannel--plan-batch-Output:
              taskOutputParameter:
                outputParameterKey: Output
                producerTask: plan-batch
        iteratorPolicy:
          parallelismLimit: 16
        parameterIterator:
          itemInput: pipelinechannel--plan-batch-Output-loop-item
          items:
            inputParameter: pipelinechannel--plan-batch-Output
        taskInfo:
          name: for-loop-1
      merge-batch:
        cachingOptions: {}
        componentRef:
          name: comp-merge-batch
        dependentTasks:
        - for-loop-1
        - plan-batch
        inputs:
          artifacts:
            plan:
              taskOutputArtifact:
                outputArtifactKey: plan
                producerTask: plan-batch
            results:
              taskOutputArtifact:
                outputArtifactKey: pipelinechannel--predict-shard-result
                producerTask: for-loop-1
        retryPolicy:
          backoffDuration: 30s
          backoffFactor: 1.0
          backoffMaxDuration: 2592000s
          maxRetryCount: 2
        taskInfo:
          name: merge-batch
      plan-batch:
        cachingOptions: {}
        componentRef:
          name: comp-plan-batch
        inputs:
          parameters:
            gpus:
              componentInputParameter: gpus
            inputs:
              componentInputParameter: inputs
            model:
              componentInputParameter: model
            out:
              componentInputParameter: out
            settings:
              componentInputParameter: settings
            shards:
              componentInputParameter: shards
            site:
              runtimeValue:
                constant: '{}'
        taskInfo:
          name: plan-batch
  inputDefinitions:
    parameters:
      gpus:
        defaultValue: '1'
        description: 'GPUs requested for each shard: 1, or 0 for none.'
        isOptional: true
        parameterType: STRING
      inputs:
        description: Photos, GeoTIFFs, videos or folders of them, as s3:// or pvc://
          URIs with spaces between.
        parameterType: STRING
      model:
        defaultValue: models:/uavseg@champion
        description: A registered model or a bundle's address. An alias is looked
          up once, at the start.
        isOptional: true
        parameterType: STRING
      out:
        description: The s3:// folder that gets the outputs.
        parameterType: STRING
      settings:
        defaultValue: none
        description: Such as `polygons=gpkg min_area=2 overlay=true`.
        isOptional: true
        parameterType: STRING
      shards:
        defaultValue: 4.0
        description: The most parts into which the work is divided. There are never
          more than 100.
        isOptional: true
        parameterType: NUMBER_INTEGER
  outputDefinitions:
    parameters:
      masks:
        parameterType: NUMBER_INTEGER
      model:
        parameterType: STRING
schemaVersion: 2.1.0
sdkVersion: kfp-2.18.2
---
platforms:
  kubernetes:
    deploymentSpec:
      executors:
        exec-merge-batch:
          emptyDirMounts:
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
        exec-plan-batch:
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
        exec-predict-shard:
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
