# PIPELINE DEFINITION
# Name: check-dataset
# Description: Find out before the training that a dataset or pairing can be scored, and fits the settings.
# Inputs:
#    baseline: str [Default: 'false']
#    dataset: system.Dataset
#    preset: str [Default: 'accurate']
#    protocol: str [Default: 'standard']
#    revision: str [Default: 'none']
#    settings: dict [Default: {}]
components:
  comp-check-dataset:
    executorLabel: exec-check-dataset
    inputDefinitions:
      artifacts:
        dataset:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
      parameters:
        baseline:
          defaultValue: 'false'
          description: '`true` if two trainings are to be compared, which takes a
            validation split.'
          isOptional: true
          parameterType: STRING
        preset:
          defaultValue: accurate
          description: The training's preset.
          isOptional: true
          parameterType: STRING
        protocol:
          defaultValue: standard
          description: Which pixels and classes count.
          isOptional: true
          parameterType: STRING
        revision:
          defaultValue: none
          description: The check step's `training_revision`, for Kubeflow's cache
            key.
          isOptional: true
          parameterType: STRING
        settings:
          defaultValue: {}
          description: The training's changes to it.
          isOptional: true
          parameterType: STRUCT
deploymentSpec:
  executors:
    exec-check-dataset:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - check_dataset
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef check_dataset(\n    dataset: Input[Dataset],\n    protocol: str\
          \ = \"standard\",\n    preset: str = \"accurate\",\n    settings: dict =\
          \ {},  # noqa: B006\n    baseline: str = \"false\",\n    revision: str =\
          \ \"none\",\n) -> None:\n    \"\"\"Find out before the training that a dataset\
          \ or pairing can be scored, and fits the settings.\n\n    Args:\n      \
          \  protocol: Which pixels and classes count.\n        preset: The training's\
          \ preset.\n        settings: The training's changes to it.\n        baseline:\
          \ `true` if two trainings are to be compared, which takes a validation split.\n\
          \        revision: The check step's `training_revision`, for Kubeflow's\
          \ cache key.\n    \"\"\"\n    from pathlib import Path\n\n    from uavseg.data.pairing\
          \ import open_training_data\n    from uavseg.errors import UserError, choose\n\
          \    from uavseg.evaluation.evaluate import default_split\n    from uavseg.evaluation.protocols\
          \ import PROTOCOLS\n    from uavseg.model_uri import model_folder\n    from\
          \ uavseg.training.presets import resolve_settings, unused_setting_error\n\
          \    from uavseg.training.source_models import SourceModels\n    from uavseg_components.runtime.baseline\
          \ import CHOOSING_SPLIT, parse_baseline\n    from uavseg_components.runtime.step\
          \ import restore_integers, step\n\n    with step():\n        data, *paired\
          \ = open_training_data(Path(dataset.path))\n        data.split(\"train\"\
          )\n        data.split(default_split(data))\n        choose(\"protocol\"\
          , protocol, PROTOCOLS).check(data.manifest.classes)\n        if parse_baseline(baseline)\
          \ and CHOOSING_SPLIT not in data.manifest.split_sizes:\n            raise\
          \ UserError(\n                \"The main dataset has no validation split,\
          \ on which the paired and the unpaired training \"\n                \"are\
          \ compared. Give it one, or set baseline=false.\"\n            )\n     \
          \   resolved = resolve_settings(preset, restore_integers(settings), model_folder)\n\
          \        if unused := unused_setting_error(resolved, [data, *paired]):\n\
          \            raise unused\n        sources = SourceModels.open(resolved,\
          \ model_folder)\n        sources.check(sources.choose_bands([data, *paired],\
          \ resolved)[0], resolved)\n        for bundle in sources.given.values():\n\
          \            bundle.verify(bundle.info.digest)\n\n"
        image: uavseg-steps:0.2.0
pipelineInfo:
  name: check-dataset
root:
  dag:
    tasks:
      check-dataset:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-check-dataset
        inputs:
          artifacts:
            dataset:
              componentInputArtifact: dataset
          parameters:
            baseline:
              componentInputParameter: baseline
            preset:
              componentInputParameter: preset
            protocol:
              componentInputParameter: protocol
            revision:
              componentInputParameter: revision
            settings:
              componentInputParameter: settings
        taskInfo:
          name: check-dataset
  inputDefinitions:
    artifacts:
      dataset:
        artifactType:
          schemaTitle: system.Dataset
          schemaVersion: 0.0.1
    parameters:
      baseline:
        defaultValue: 'false'
        description: '`true` if two trainings are to be compared, which takes a validation
          split.'
        isOptional: true
        parameterType: STRING
      preset:
        defaultValue: accurate
        description: The training's preset.
        isOptional: true
        parameterType: STRING
      protocol:
        defaultValue: standard
        description: Which pixels and classes count.
        isOptional: true
        parameterType: STRING
      revision:
        defaultValue: none
        description: The check step's `training_revision`, for Kubeflow's cache key.
        isOptional: true
        parameterType: STRING
      settings:
        defaultValue: {}
        description: The training's changes to it.
        isOptional: true
        parameterType: STRUCT
schemaVersion: 2.1.0
sdkVersion: kfp-2.18.2
