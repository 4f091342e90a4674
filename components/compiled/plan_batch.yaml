# PIPELINE DEFINITION
# Name: plan-batch
# Description: Fix the model's version, list the inputs and divide them into shards. Turn its caching off.
# Inputs:
#    gpus: str [Default: '0']
#    inputs: str
#    model: str
#    out: str
#    settings: str [Default: 'none']
#    shards: int [Default: 4.0]
#    site: str [Default: '{}']
# Outputs:
#    Output: list
#    plan: system.Artifact
components:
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
deploymentSpec:
  executors:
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
pipelineInfo:
  name: plan-batch
root:
  dag:
    outputs:
      artifacts:
        plan:
          artifactSelectors:
          - outputArtifactKey: plan
            producerSubtask: plan-batch
      parameters:
        Output:
          valueFromParameter:
            outputParameterKey: Output
            producerSubtask: plan-batch
    tasks:
      plan-batch:
        cachingOptions:
          enableCache: true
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
              componentInputParameter: site
        taskInfo:
          name: plan-batch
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
schemaVersion: 2.1.0
sdkVersion: kfp-2.18.2
