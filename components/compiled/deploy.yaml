# PIPELINE DEFINITION
# Name: deploy
# Description: Serve the model's champion, whichever version the gate left there, and make a test call.
#              Both outputs are `none` while the model has no champion. An endpoint that exists keeps whatever
#              `settings` do not name.
# Inputs:
#    model: str
#    settings: dict [Default: {}]
# Outputs:
#    serves: str
#    url: str
components:
  comp-deploy:
    executorLabel: exec-deploy
    inputDefinitions:
      parameters:
        model:
          description: The address that the register step returned.
          parameterType: STRING
        settings:
          defaultValue: {}
          description: 'The endpoint''s settings, such as `{"max_replicas": 5, "gpus":
            1}`.'
          isOptional: true
          parameterType: STRUCT
    outputDefinitions:
      parameters:
        serves:
          parameterType: STRING
        url:
          parameterType: STRING
deploymentSpec:
  executors:
    exec-deploy:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - deploy
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef deploy(\n    model: str,\n    settings: dict = {},  # noqa: B006\n\
          ) -> NamedTuple(\"Outputs\", [(\"url\", str), (\"serves\", str)]):  # type:\
          \ ignore[valid-type]\n    \"\"\"Serve the model's champion, whichever version\
          \ the gate left there, and make a test call.\n\n    Both outputs are `none`\
          \ while the model has no champion. An endpoint that exists keeps whatever\n\
          \    `settings` do not name.\n\n    Args:\n        model: The address that\
          \ the register step returned.\n        settings: The endpoint's settings,\
          \ such as `{\"max_replicas\": 5, \"gpus\": 1}`.\n    \"\"\"\n    from uavseg.registry.lookup\
          \ import resolve_champion\n    from uavseg.registry.names import parse_address\n\
          \    from uavseg.retry import retry\n    from uavseg.settings import NONE\n\
          \    from uavseg_components.runtime.step import report_outputs, restore_integers,\
          \ step\n    from uavseg_serving import api\n\n    with step(parameter=\"\
          release_settings\") as logger:\n        name = parse_address(model)[\"name\"\
          ]\n        if not retry(lambda: resolve_champion(name)):\n            logger.info(f\"\
          {name} has no champion yet, so nothing is deployed.\")\n            return\
          \ NONE, NONE\n        deployed = retry(lambda: api.deploy(name, restore_integers(settings)))\n\
          \    report_outputs(url=deployed.url, serves=deployed.serves)\n    return\
          \ deployed.url or NONE, deployed.serves\n\n"
        image: uavseg-steps:0.2.0
pipelineInfo:
  name: deploy
root:
  dag:
    outputs:
      parameters:
        serves:
          valueFromParameter:
            outputParameterKey: serves
            producerSubtask: deploy
        url:
          valueFromParameter:
            outputParameterKey: url
            producerSubtask: deploy
    tasks:
      deploy:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-deploy
        inputs:
          parameters:
            model:
              componentInputParameter: model
            settings:
              componentInputParameter: settings
        taskInfo:
          name: deploy
  inputDefinitions:
    parameters:
      model:
        description: The address that the register step returned.
        parameterType: STRING
      settings:
        defaultValue: {}
        description: 'The endpoint''s settings, such as `{"max_replicas": 5, "gpus":
          1}`.'
        isOptional: true
        parameterType: STRUCT
  outputDefinitions:
    parameters:
      serves:
        parameterType: STRING
      url:
        parameterType: STRING
schemaVersion: 2.1.0
sdkVersion: kfp-2.18.2
