# PIPELINE DEFINITION
# Name: deploy
# Description: Serve a registered model, and fail unless its endpoint answers a prediction.
#              The output `notes` says what an unattended deploy left as it was, or is `none`.
# Inputs:
#    model: str
#    overrides: str [Default: 'none']
#    settings: dict [Default: {}]
#    site: str [Default: 'none']
#    unattended: bool [Default: True]
# Outputs:
#    notes: str
#    serves: str
#    url: str
components:
  comp-deploy:
    executorLabel: exec-deploy
    inputDefinitions:
      parameters:
        model:
          description: A registered model's name, which stands for its champion, or
            a models:/ URI.
          parameterType: STRING
        overrides:
          defaultValue: none
          description: Settings as a person types them, such as `max_replicas=5 gpus=1`.
            They win over `settings`.
          isOptional: true
          parameterType: STRING
        settings:
          defaultValue: {}
          description: 'The endpoint''s settings, such as `{"max_replicas": 5, "gpus":
            1}`.'
          isOptional: true
          parameterType: STRUCT
        site:
          defaultValue: none
          description: The site file as JSON, which supplies the settings that are
            left out.
          isOptional: true
          parameterType: STRING
        unattended:
          defaultValue: true
          description: 'Serve the champion, whichever version `model` names, and leave
            an existing endpoint''s

            canary, pin and settings alone. Otherwise the step does what `uavseg deploy`
            does.'
          isOptional: true
          parameterType: BOOLEAN
    outputDefinitions:
      parameters:
        notes:
          parameterType: STRING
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
          \    unattended: bool = True,\n    overrides: str = \"none\",\n    site:\
          \ str = \"none\",\n) -> NamedTuple(\"Outputs\", [(\"url\", str), (\"serves\"\
          , str), (\"notes\", str)]):  # type: ignore[valid-type]\n    \"\"\"Serve\
          \ a registered model, and fail unless its endpoint answers a prediction.\n\
          \n    The output `notes` says what an unattended deploy left as it was,\
          \ or is `none`.\n\n    Args:\n        model: A registered model's name,\
          \ which stands for its champion, or a models:/ URI.\n        settings: The\
          \ endpoint's settings, such as `{\"max_replicas\": 5, \"gpus\": 1}`.\n \
          \       unattended: Serve the champion, whichever version `model` names,\
          \ and leave an existing endpoint's\n            canary, pin and settings\
          \ alone. Otherwise the step does what `uavseg deploy` does.\n        overrides:\
          \ Settings as a person types them, such as `max_replicas=5 gpus=1`. They\
          \ win over `settings`.\n        site: The site file as JSON, which supplies\
          \ the settings that are left out.\n    \"\"\"\n    from uavseg.registry.names\
          \ import CHAMPION, as_address, parse_address\n    from uavseg.retry import\
          \ retry\n    from uavseg.settings import NONE, parse_pairs, validate\n \
          \   from uavseg_components.runtime.site import Site\n    from uavseg_components.runtime.step\
          \ import OF_AN_ENDPOINT, report_outputs, restore_integers, step\n    from\
          \ uavseg_serving import api\n    from uavseg_serving.deploy.settings import\
          \ DeploySettings\n\n    with step(parameter=\"release_settings\" if unattended\
          \ else OF_AN_ENDPOINT):\n        values = restore_integers(settings) | parse_pairs(overrides)\n\
          \        if site != NONE:\n            values = Site.model_validate_json(site).endpoint_settings(values)\n\
          \        validate(DeploySettings, values).require_test_call()\n        address\
          \ = as_address(model.strip(), CHAMPION)\n        if unattended:\n      \
          \      deployed = retry(lambda: api.deploy_unattended(parse_address(address)[\"\
          name\"], values))\n        else:\n            deployed = retry(lambda: api.deploy(address,\
          \ values))\n    url, notes = deployed.url or NONE, \" \".join(deployed.notes)\
          \ or NONE\n    report_outputs(url=url, serves=deployed.serves, notes=notes)\n\
          \    return url, deployed.serves, notes\n\n"
        image: uavseg-steps:0.2.0
pipelineInfo:
  name: deploy
root:
  dag:
    outputs:
      parameters:
        notes:
          valueFromParameter:
            outputParameterKey: notes
            producerSubtask: deploy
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
            overrides:
              componentInputParameter: overrides
            settings:
              componentInputParameter: settings
            site:
              componentInputParameter: site
            unattended:
              componentInputParameter: unattended
        taskInfo:
          name: deploy
  inputDefinitions:
    parameters:
      model:
        description: A registered model's name, which stands for its champion, or
          a models:/ URI.
        parameterType: STRING
      overrides:
        defaultValue: none
        description: Settings as a person types them, such as `max_replicas=5 gpus=1`.
          They win over `settings`.
        isOptional: true
        parameterType: STRING
      settings:
        defaultValue: {}
        description: 'The endpoint''s settings, such as `{"max_replicas": 5, "gpus":
          1}`.'
        isOptional: true
        parameterType: STRUCT
      site:
        defaultValue: none
        description: The site file as JSON, which supplies the settings that are left
          out.
        isOptional: true
        parameterType: STRING
      unattended:
        defaultValue: true
        description: 'Serve the champion, whichever version `model` names, and leave
          an existing endpoint''s

          canary, pin and settings alone. Otherwise the step does what `uavseg deploy`
          does.'
        isOptional: true
        parameterType: BOOLEAN
  outputDefinitions:
    parameters:
      notes:
        parameterType: STRING
      serves:
        parameterType: STRING
      url:
        parameterType: STRING
schemaVersion: 2.1.0
sdkVersion: kfp-2.18.2
