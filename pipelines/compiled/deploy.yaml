# PIPELINE DEFINITION
# Name: uavseg-deploy
# Description: Serve a registered model, or change the settings of its endpoint.
#              Give the model's name as `model`. Its endpoint then follows the alias `champion`, so a later release
#              needs only that alias moved in MLflow. The run succeeds once the endpoint has answered a prediction.
# Inputs:
#    model: str
#    settings: str [Default: 'none']
# Outputs:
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
        resources:
          cpuLimit: 1.0
          cpuRequest: 0.1
          memoryLimit: 3.221225472
          memoryRequest: 0.268435456
          resourceCpuLimit: '1'
          resourceCpuRequest: 100m
          resourceMemoryLimit: 3Gi
          resourceMemoryRequest: 256Mi
pipelineInfo:
  description: 'Serve a registered model, or change the settings of its endpoint.

    Give the model''s name as `model`. Its endpoint then follows the alias `champion`,
    so a later release

    needs only that alias moved in MLflow. The run succeeds once the endpoint has
    answered a prediction.'
  name: uavseg-deploy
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
        cachingOptions: {}
        componentRef:
          name: comp-deploy
        inputs:
          parameters:
            model:
              componentInputParameter: model
            overrides:
              componentInputParameter: settings
            site:
              runtimeValue:
                constant: none
            unattended:
              runtimeValue:
                constant: false
        taskInfo:
          name: deploy
  inputDefinitions:
    parameters:
      model:
        description: A registered model's name, or a URI such as models:/farm/3 to
          pin one version.
        parameterType: STRING
      settings:
        defaultValue: none
        description: Such as `max_replicas=5 gpus=1`. An endpoint keeps those that
          you leave out.
        isOptional: true
        parameterType: STRING
  outputDefinitions:
    parameters:
      serves:
        parameterType: STRING
      url:
        parameterType: STRING
schemaVersion: 2.1.0
sdkVersion: kfp-2.18.2
---
platforms:
  kubernetes:
    deploymentSpec:
      executors:
        exec-deploy:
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
