# PIPELINE DEFINITION
# Name: uavseg-single
# Description: From one labelled dataset to a scored version in the MLflow registry.
# Inputs:
#    classes: str [Default: 'none']
#    corrections: str [Default: 'none']
#    gpus: str [Default: '1']
#    ingest_settings: str [Default: 'none']
#    model_name: str [Default: 'uavseg']
#    preset: str [Default: 'accurate']
#    protocol: str [Default: 'standard']
#    release: str [Default: 'none']
#    release_settings: str [Default: 'none']
#    settings: str [Default: 'none']
#    source: str
# Outputs:
#    dataset: system.Dataset
#    miou: float
#    model: str
#    report: system.HTML
#    run: str
#    scored_on: str
#    summary: str
components:
  comp-check:
    executorLabel: exec-check
    inputDefinitions:
      parameters:
        aux_classes:
          defaultValue: none
          isOptional: true
          parameterType: STRING
        aux_ingest_settings:
          defaultValue: none
          isOptional: true
          parameterType: STRING
        aux_source:
          defaultValue: none
          isOptional: true
          parameterType: STRING
        baseline:
          defaultValue: 'false'
          isOptional: true
          parameterType: STRING
        classes:
          defaultValue: none
          isOptional: true
          parameterType: STRING
        corrections:
          defaultValue: none
          isOptional: true
          parameterType: STRING
        gpus:
          defaultValue: '0'
          isOptional: true
          parameterType: STRING
        ingest_settings:
          defaultValue: none
          isOptional: true
          parameterType: STRING
        model_name:
          defaultValue: uavseg
          isOptional: true
          parameterType: STRING
        preset:
          defaultValue: accurate
          isOptional: true
          parameterType: STRING
        protocol:
          defaultValue: standard
          isOptional: true
          parameterType: STRING
        prune:
          defaultValue: none
          isOptional: true
          parameterType: STRING
        release:
          defaultValue: none
          isOptional: true
          parameterType: STRING
        release_settings:
          defaultValue: none
          isOptional: true
          parameterType: STRING
        required:
          defaultValue: none
          description: A training setting without which the pipeline makes no sense.
          isOptional: true
          parameterType: STRING
        settings:
          defaultValue: none
          isOptional: true
          parameterType: STRING
        site:
          defaultValue: '{}'
          isOptional: true
          parameterType: STRING
        source:
          parameterType: STRING
        teacher:
          defaultValue: none
          isOptional: true
          parameterType: STRING
        unlabelled:
          defaultValue: none
          isOptional: true
          parameterType: STRING
    outputDefinitions:
      parameters:
        aux_ingest:
          parameterType: STRUCT
        aux_revision:
          parameterType: STRING
        baseline_gpus:
          parameterType: STRING
        choosing_gpus:
          parameterType: STRING
        endpoint_settings:
          parameterType: STRUCT
        gate_settings:
          parameterType: STRUCT
        main_ingest:
          parameterType: STRUCT
        revision:
          parameterType: STRING
        scoring_gpus:
          parameterType: STRING
        training_gpus:
          parameterType: STRING
        training_revision:
          parameterType: STRING
        training_settings:
          parameterType: STRUCT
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
  comp-condition-1:
    dag:
      tasks:
        deploy:
          cachingOptions: {}
          componentRef:
            name: comp-deploy
          dependentTasks:
          - promote
          inputs:
            parameters:
              model:
                componentInputParameter: pipelinechannel--register-Output
              settings:
                componentInputParameter: pipelinechannel--check-endpoint_settings
          taskInfo:
            name: deploy
        promote:
          cachingOptions: {}
          componentRef:
            name: comp-promote
          inputs:
            artifacts:
              dataset:
                componentInputArtifact: pipelinechannel--ingest-dataset
            parameters:
              accelerator_count:
                runtimeValue:
                  constant: '{{$.inputs.parameters[''pipelinechannel--check-scoring_gpus'']}}'
              gpus:
                componentInputParameter: pipelinechannel--check-scoring_gpus
              model:
                componentInputParameter: pipelinechannel--register-Output
              pipelinechannel--check-scoring_gpus:
                componentInputParameter: pipelinechannel--check-scoring_gpus
              protocol:
                componentInputParameter: pipelinechannel--protocol
              settings:
                componentInputParameter: pipelinechannel--check-gate_settings
          taskInfo:
            name: promote
        summarise:
          cachingOptions:
            enableCache: true
          componentRef:
            name: comp-summarise
          dependentTasks:
          - deploy
          - promote
          inputs:
            parameters:
              model:
                componentInputParameter: pipelinechannel--register-Output
              notes:
                taskOutputParameter:
                  outputParameterKey: notes
                  producerTask: deploy
              scores:
                componentInputParameter: pipelinechannel--evaluate-summary
              serves:
                taskOutputParameter:
                  outputParameterKey: serves
                  producerTask: deploy
              url:
                taskOutputParameter:
                  outputParameterKey: url
                  producerTask: deploy
              verdict:
                taskOutputParameter:
                  outputParameterKey: verdict
                  producerTask: promote
          taskInfo:
            name: summarise
    inputDefinitions:
      artifacts:
        pipelinechannel--ingest-dataset:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
      parameters:
        pipelinechannel--check-endpoint_settings:
          parameterType: STRUCT
        pipelinechannel--check-gate_settings:
          parameterType: STRUCT
        pipelinechannel--check-scoring_gpus:
          parameterType: STRING
        pipelinechannel--evaluate-summary:
          parameterType: STRING
        pipelinechannel--protocol:
          parameterType: STRING
        pipelinechannel--register-Output:
          parameterType: STRING
        pipelinechannel--release:
          parameterType: STRING
  comp-condition-2:
    dag:
      tasks:
        promote-2:
          cachingOptions: {}
          componentRef:
            name: comp-promote-2
          inputs:
            artifacts:
              dataset:
                componentInputArtifact: pipelinechannel--ingest-dataset
            parameters:
              accelerator_count:
                runtimeValue:
                  constant: '{{$.inputs.parameters[''pipelinechannel--check-scoring_gpus'']}}'
              gpus:
                componentInputParameter: pipelinechannel--check-scoring_gpus
              model:
                componentInputParameter: pipelinechannel--register-Output
              pipelinechannel--check-scoring_gpus:
                componentInputParameter: pipelinechannel--check-scoring_gpus
              protocol:
                componentInputParameter: pipelinechannel--protocol
              settings:
                componentInputParameter: pipelinechannel--check-gate_settings
          taskInfo:
            name: promote-2
        summarise-2:
          cachingOptions:
            enableCache: true
          componentRef:
            name: comp-summarise-2
          dependentTasks:
          - promote-2
          inputs:
            parameters:
              model:
                componentInputParameter: pipelinechannel--register-Output
              scores:
                componentInputParameter: pipelinechannel--evaluate-summary
              verdict:
                taskOutputParameter:
                  outputParameterKey: verdict
                  producerTask: promote-2
          taskInfo:
            name: summarise-2
    inputDefinitions:
      artifacts:
        pipelinechannel--ingest-dataset:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
      parameters:
        pipelinechannel--check-gate_settings:
          parameterType: STRUCT
        pipelinechannel--check-scoring_gpus:
          parameterType: STRING
        pipelinechannel--evaluate-summary:
          parameterType: STRING
        pipelinechannel--protocol:
          parameterType: STRING
        pipelinechannel--register-Output:
          parameterType: STRING
        pipelinechannel--release:
          parameterType: STRING
  comp-condition-3:
    dag:
      tasks:
        summarise-3:
          cachingOptions:
            enableCache: true
          componentRef:
            name: comp-summarise-3
          inputs:
            parameters:
              model:
                componentInputParameter: pipelinechannel--register-Output
              scores:
                componentInputParameter: pipelinechannel--evaluate-summary
          taskInfo:
            name: summarise-3
    inputDefinitions:
      parameters:
        pipelinechannel--evaluate-summary:
          parameterType: STRING
        pipelinechannel--register-Output:
          parameterType: STRING
        pipelinechannel--release:
          parameterType: STRING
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
  comp-ingest:
    executorLabel: exec-ingest
    inputDefinitions:
      parameters:
        parameter:
          defaultValue: ingest_settings
          description: The pipeline's parameter that holds those settings, which messages
            name.
          isOptional: true
          parameterType: STRING
        revision:
          description: The check step's, without which Kubeflow's cache would miss
            a change in the files.
          parameterType: STRING
        settings:
          defaultValue: {}
          description: Ingest settings, with the class table as `classes`.
          isOptional: true
          parameterType: STRUCT
        source:
          description: A folder, an archive or an s3:// URI, or a pvc:// URI that
            the check step was given too.
          parameterType: STRING
    outputDefinitions:
      artifacts:
        audit:
          artifactType:
            schemaTitle: system.HTML
            schemaVersion: 0.0.1
        dataset:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
  comp-promote:
    executorLabel: exec-promote
    inputDefinitions:
      artifacts:
        dataset:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
      parameters:
        gpus:
          defaultValue: '0'
          description: The GPUs requested for this step, which fails without them.
          isOptional: true
          parameterType: STRING
        model:
          description: The address that the register step returned.
          parameterType: STRING
        protocol:
          defaultValue: standard
          description: Which pixels and classes count.
          isOptional: true
          parameterType: STRING
        settings:
          defaultValue: {}
          description: 'The gate''s settings, such as `{"min_gain": 0.01}`.'
          isOptional: true
          parameterType: STRUCT
    outputDefinitions:
      artifacts:
        comparison:
          artifactType:
            schemaTitle: system.Markdown
            schemaVersion: 0.0.1
      parameters:
        promoted:
          parameterType: BOOLEAN
        verdict:
          parameterType: STRING
  comp-promote-2:
    executorLabel: exec-promote-2
    inputDefinitions:
      artifacts:
        dataset:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
      parameters:
        gpus:
          defaultValue: '0'
          description: The GPUs requested for this step, which fails without them.
          isOptional: true
          parameterType: STRING
        model:
          description: The address that the register step returned.
          parameterType: STRING
        protocol:
          defaultValue: standard
          description: Which pixels and classes count.
          isOptional: true
          parameterType: STRING
        settings:
          defaultValue: {}
          description: 'The gate''s settings, such as `{"min_gain": 0.01}`.'
          isOptional: true
          parameterType: STRUCT
    outputDefinitions:
      artifacts:
        comparison:
          artifactType:
            schemaTitle: system.Markdown
            schemaVersion: 0.0.1
      parameters:
        promoted:
          parameterType: BOOLEAN
        verdict:
          parameterType: STRING
  comp-register:
    executorLabel: exec-register
    inputDefinitions:
      artifacts:
        evaluation:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
        model:
          artifactType:
            schemaTitle: system.Model
            schemaVersion: 0.0.1
      parameters:
        name:
          description: The registered model that gets a new version.
          parameterType: STRING
        selection:
          defaultValue: none
          description: How this model was chosen among others, for the version's card
            and tags.
          isOptional: true
          parameterType: STRING
    outputDefinitions:
      parameters:
        Output:
          parameterType: STRING
  comp-summarise:
    executorLabel: exec-summarise
    inputDefinitions:
      parameters:
        model:
          description: The address that the register step returned.
          parameterType: STRING
        notes:
          defaultValue: none
          isOptional: true
          parameterType: STRING
        scores:
          description: The evaluate step's `summary`.
          parameterType: STRING
        serves:
          defaultValue: none
          isOptional: true
          parameterType: STRING
        url:
          defaultValue: none
          description: The deploy step's output, if that step ran. So are `serves`
            and `notes`.
          isOptional: true
          parameterType: STRING
        verdict:
          defaultValue: none
          description: The promote step's output, if that step ran.
          isOptional: true
          parameterType: STRING
    outputDefinitions:
      artifacts:
        summary:
          artifactType:
            schemaTitle: system.Markdown
            schemaVersion: 0.0.1
  comp-summarise-2:
    executorLabel: exec-summarise-2
    inputDefinitions:
      parameters:
        model:
          description: The address that the register step returned.
          parameterType: STRING
        notes:
          defaultValue: none
          isOptional: true
          parameterType: STRING
        scores:
          description: The evaluate step's `summary`.
          parameterType: STRING
        serves:
          defaultValue: none
          isOptional: true
          parameterType: STRING
        url:
          defaultValue: none
          description: The deploy step's output, if that step ran. So are `serves`
            and `notes`.
          isOptional: true
          parameterType: STRING
        verdict:
          defaultValue: none
          description: The promote step's output, if that step ran.
          isOptional: true
          parameterType: STRING
    outputDefinitions:
      artifacts:
        summary:
          artifactType:
            schemaTitle: system.Markdown
            schemaVersion: 0.0.1
  comp-summarise-3:
    executorLabel: exec-summarise-3
    inputDefinitions:
      parameters:
        model:
          description: The address that the register step returned.
          parameterType: STRING
        notes:
          defaultValue: none
          isOptional: true
          parameterType: STRING
        scores:
          description: The evaluate step's `summary`.
          parameterType: STRING
        serves:
          defaultValue: none
          isOptional: true
          parameterType: STRING
        url:
          defaultValue: none
          description: The deploy step's output, if that step ran. So are `serves`
            and `notes`.
          isOptional: true
          parameterType: STRING
        verdict:
          defaultValue: none
          description: The promote step's output, if that step ran.
          isOptional: true
          parameterType: STRING
    outputDefinitions:
      artifacts:
        summary:
          artifactType:
            schemaTitle: system.Markdown
            schemaVersion: 0.0.1
  comp-train:
    executorLabel: exec-train
    inputDefinitions:
      artifacts:
        data:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
      parameters:
        gpus:
          defaultValue: '0'
          description: The GPUs requested for this step, which fails without them.
          isOptional: true
          parameterType: STRING
        preset:
          defaultValue: accurate
          description: The network and its recipe.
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
          description: 'Changes to the preset, such as `{"steps": 5000}`.'
          isOptional: true
          parameterType: STRUCT
        trained:
          defaultValue: none
          description: The run that a TrainJob has finished, which this step only
            passes on.
          isOptional: true
          parameterType: STRING
        wanted:
          defaultValue: 'true'
          description: '`false` trains nothing, and gives `none` as the run.'
          isOptional: true
          parameterType: STRING
    outputDefinitions:
      artifacts:
        curves:
          artifactType:
            schemaTitle: system.HTML
            schemaVersion: 0.0.1
        model:
          artifactType:
            schemaTitle: system.Model
            schemaVersion: 0.0.1
      parameters:
        run:
          parameterType: STRING
        settings_used:
          parameterType: STRUCT
deploymentSpec:
  executors:
    exec-check:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - check
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef check(\n    source: str,\n    classes: str = \"none\",\n    ingest_settings:\
          \ str = \"none\",\n    aux_source: str = \"none\",\n    aux_classes: str\
          \ = \"none\",\n    aux_ingest_settings: str = \"none\",\n    model_name:\
          \ str = \"uavseg\",\n    preset: str = \"accurate\",\n    settings: str\
          \ = \"none\",\n    protocol: str = \"standard\",\n    gpus: str = \"0\"\
          ,\n    release: str = \"none\",\n    release_settings: str = \"none\",\n\
          \    site: str = \"{}\",\n    baseline: str = \"false\",\n    teacher: str\
          \ = \"none\",\n    unlabelled: str = \"none\",\n    prune: str = \"none\"\
          ,\n    required: str = \"none\",\n    corrections: str = \"none\",\n) ->\
          \ NamedTuple(  # type: ignore[valid-type]\n    \"Outputs\",\n    [\n   \
          \     (\"revision\", str),\n        (\"main_ingest\", dict),\n        (\"\
          aux_revision\", str),\n        (\"aux_ingest\", dict),\n        (\"training_revision\"\
          , str),\n        (\"training_settings\", dict),\n        (\"training_gpus\"\
          , str),\n        (\"scoring_gpus\", str),\n        (\"baseline_gpus\", str),\n\
          \        (\"choosing_gpus\", str),\n        (\"gate_settings\", dict),\n\
          \        (\"endpoint_settings\", dict),\n    ],\n):\n    \"\"\"Check the\
          \ pipeline's parameters, the sources, storage and MLflow on a CPU. Turn\
          \ its caching off.\n\n    It returns each later step's settings as data.\
          \ Its revisions change with the files behind the addresses,\n    which makes\
          \ later steps run again.\n\n    Args:\n        required: A training setting\
          \ without which the pipeline makes no sense.\n    \"\"\"\n    from uavseg.errors\
          \ import choose\n    from uavseg.evaluation.protocols import PROTOCOLS\n\
          \    from uavseg.model_uri import model_folder\n    from uavseg.resources\
          \ import in_pod\n    from uavseg.settings import parse_count\n    from uavseg.training.cache_key\
          \ import training_key\n    from uavseg_components.runtime import preflight\n\
          \    from uavseg_components.runtime.baseline import parse_baseline\n   \
          \ from uavseg_components.runtime.service_checks import check_services, retry_in_pod\n\
          \    from uavseg_components.runtime.site import Site\n    from uavseg_components.runtime.step\
          \ import step\n    from uavseg_components.runtime.volumes import copied,\
          \ copy_volumes\n\n    with step():\n        cluster, count = Site.model_validate_json(site),\
          \ parse_count(\"gpus\", gpus)\n        choose(\"protocol\", protocol, PROTOCOLS)\n\
          \        for_baseline = count if parse_baseline(baseline) else 0\n     \
          \   paths = source, classes, corrections, aux_source, aux_classes, teacher,\
          \ unlabelled\n        lines = settings, ingest_settings, aux_ingest_settings\n\
          \        copy_volumes(cluster, paths, lines)\n        source, classes, corrections,\
          \ aux_source, aux_classes, teacher, unlabelled = map(copied, paths)\n  \
          \      settings, ingest_settings, aux_ingest_settings = map(copied, lines)\n\
          \n        fields = {\"teacher\": teacher, \"unlabelled\": unlabelled, \"\
          prune\": prune}\n        resolved, overrides = retry_in_pod(\n         \
          \   lambda: preflight.check_training(preset, settings, fields, required)\n\
          \        )\n        preflight.check_gpu_count(count, resolved, cluster)\n\
          \        release_outputs = preflight.check_release(release, release_settings,\
          \ model_name, cluster)\n        main = preflight.check_source(source, ingest_settings,\
          \ classes=classes, corrections=corrections)\n        auxiliary = preflight.check_source(aux_source,\
          \ aux_ingest_settings, classes=aux_classes)\n        retry_in_pod(check_services)\n\
          \        # It covers the starting weights, and whatever else a setting points\
          \ at.\n        training_revision = retry_in_pod(\n            lambda: training_key([main[0],\
          \ auxiliary[0]], resolved, model_folder, on_gpu=count > 0)\n        )\n\
          \        # Outside a cluster, training itself finds a fault in the network\
          \ moments later.\n        if in_pod():\n            retry_in_pod(lambda:\
          \ preflight.check_network(resolved))\n    counts = count, min(count, 1),\
          \ for_baseline, min(for_baseline, 1)\n    return *main, *auxiliary, training_revision,\
          \ overrides, *map(str, counts), *release_outputs\n\n"
        image: uavseg-train:0.2.0
        resources:
          cpuLimit: 2.0
          cpuRequest: 2.0
          memoryLimit: 8.589934592
          memoryRequest: 8.589934592
          resourceCpuLimit: '2'
          resourceCpuRequest: '2'
          resourceMemoryLimit: 8Gi
          resourceMemoryRequest: 8Gi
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
        resources:
          cpuLimit: 2.0
          cpuRequest: 2.0
          memoryLimit: 8.589934592
          memoryRequest: 8.589934592
          resourceCpuLimit: '2'
          resourceCpuRequest: '2'
          resourceMemoryLimit: 8Gi
          resourceMemoryRequest: 8Gi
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
        resources:
          accelerator:
            resourceCount: '{{$.inputs.parameters[''pipelinechannel--check-scoring_gpus'']}}'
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
    exec-ingest:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - ingest
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef ingest(\n    source: str,\n    revision: str,\n    dataset: Output[Dataset],\n\
          \    audit: Output[HTML],\n    settings: dict = {},  # noqa: B006\n    parameter:\
          \ str = \"ingest_settings\",\n) -> None:\n    \"\"\"Check, split and store\
          \ labelled images.\n\n    Args:\n        source: A folder, an archive or\
          \ an s3:// URI, or a pvc:// URI that the check step was given too.\n   \
          \     revision: The check step's, without which Kubeflow's cache would miss\
          \ a change in the files.\n        settings: Ingest settings, with the class\
          \ table as `classes`.\n        parameter: The pipeline's parameter that\
          \ holds those settings, which messages name.\n    \"\"\"\n    from pathlib\
          \ import Path\n\n    from uavseg.data.dataset import AUDIT_PAGE\n    from\
          \ uavseg.data.synthetic import write_scenes\n    from uavseg.ingest.audit\
          \ import describe, findings\n    from uavseg.ingest.settings import IngestSettings\n\
          \    from uavseg.ingest.shared_store import ingest_shared\n    from uavseg.settings\
          \ import validate\n    from uavseg.storage.workspace import workspace\n\
          \    from uavseg_components.runtime.step import DEMO_SOURCE, publish_page,\
          \ restore_integers, reword_page, step\n    from uavseg_components.runtime.volumes\
          \ import copied\n\n    with step(parameter=parameter) as logger:\n     \
          \   if source == DEMO_SOURCE:\n            write_scenes(scenes := workspace()\
          \ / \"demo\" / \"scenes\", count=30)\n            source = str(scenes)\n\
          \        chosen = validate(IngestSettings, restore_integers(settings))\n\
          \        manifest = ingest_shared(copied(source), Path(dataset.path), chosen).manifest\n\
          \    dataset.metadata.update(digest=manifest.digest, samples=len(manifest.samples),\
          \ revision=revision)\n    page = Path(dataset.path, AUDIT_PAGE)\n    reword_page(page,\
          \ [*manifest.notes, *(entry.reason for entry in manifest.skipped)], parameter)\n\
          \    publish_page(page.read_text(\"utf-8\"), audit)\n    for line in [*describe(manifest),\
          \ *findings(manifest), f\"Audit page: {audit.uri}\"]:\n        logger.info(line)\n\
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
    exec-promote:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - promote
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef promote(\n    model: str,\n    dataset: Input[Dataset],\n   \
          \ comparison: Output[Markdown],\n    protocol: str = \"standard\",\n   \
          \ settings: dict = {},  # noqa: B006\n    gpus: str = \"0\",\n) -> NamedTuple(\"\
          Outputs\", [(\"promoted\", bool), (\"verdict\", str)]):  # type: ignore[valid-type]\n\
          \    \"\"\"Make a version the champion if it beats the present one. A refusal\
          \ does not fail the step.\n\n    Args:\n        model: The address that\
          \ the register step returned.\n        protocol: Which pixels and classes\
          \ count.\n        settings: The gate's settings, such as `{\"min_gain\"\
          : 0.01}`.\n        gpus: The GPUs requested for this step, which fails without\
          \ them.\n    \"\"\"\n    from pathlib import Path\n\n    from uavseg import\
          \ api\n    from uavseg.retry import retry\n    from uavseg_components.runtime.step\
          \ import report_outputs, restore_integers, step\n\n    with step(gpus, \"\
          release_settings\") as logger:\n        limits = restore_integers(settings)\n\
          \        decision = retry(\n            lambda: api.promote(model, dataset.path,\
          \ protocol=protocol, limits=limits, unattended=True)\n        )\n    logger.info(decision.verdict)\n\
          \    Path(comparison.path).write_text(decision.markdown(), encoding=\"utf-8\"\
          )\n    report_outputs(promoted=decision.promoted, verdict=decision.verdict)\n\
          \    return decision.promoted, decision.verdict\n\n"
        image: uavseg-train:0.2.0
        resources:
          accelerator:
            resourceCount: '{{$.inputs.parameters[''pipelinechannel--check-scoring_gpus'']}}'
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
    exec-promote-2:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - promote
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef promote(\n    model: str,\n    dataset: Input[Dataset],\n   \
          \ comparison: Output[Markdown],\n    protocol: str = \"standard\",\n   \
          \ settings: dict = {},  # noqa: B006\n    gpus: str = \"0\",\n) -> NamedTuple(\"\
          Outputs\", [(\"promoted\", bool), (\"verdict\", str)]):  # type: ignore[valid-type]\n\
          \    \"\"\"Make a version the champion if it beats the present one. A refusal\
          \ does not fail the step.\n\n    Args:\n        model: The address that\
          \ the register step returned.\n        protocol: Which pixels and classes\
          \ count.\n        settings: The gate's settings, such as `{\"min_gain\"\
          : 0.01}`.\n        gpus: The GPUs requested for this step, which fails without\
          \ them.\n    \"\"\"\n    from pathlib import Path\n\n    from uavseg import\
          \ api\n    from uavseg.retry import retry\n    from uavseg_components.runtime.step\
          \ import report_outputs, restore_integers, step\n\n    with step(gpus, \"\
          release_settings\") as logger:\n        limits = restore_integers(settings)\n\
          \        decision = retry(\n            lambda: api.promote(model, dataset.path,\
          \ protocol=protocol, limits=limits, unattended=True)\n        )\n    logger.info(decision.verdict)\n\
          \    Path(comparison.path).write_text(decision.markdown(), encoding=\"utf-8\"\
          )\n    report_outputs(promoted=decision.promoted, verdict=decision.verdict)\n\
          \    return decision.promoted, decision.verdict\n\n"
        image: uavseg-train:0.2.0
        resources:
          accelerator:
            resourceCount: '{{$.inputs.parameters[''pipelinechannel--check-scoring_gpus'']}}'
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
    exec-register:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - register
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef register(model: Input[Model], evaluation: Input[Artifact], name:\
          \ str, selection: str = \"none\") -> str:\n    \"\"\"Add the model to the\
          \ MLflow registry with its lineage and scores, and return its address.\n\
          \n    Args:\n        name: The registered model that gets a new version.\n\
          \        selection: How this model was chosen among others, for the version's\
          \ card and tags.\n    \"\"\"\n    from pathlib import Path\n\n    from uavseg\
          \ import api\n    from uavseg.evaluation.evaluate import Evaluation\n  \
          \  from uavseg.retry import retry\n    from uavseg.settings import NONE\n\
          \    from uavseg_components.runtime.step import report_outputs, step\n\n\
          \    with step():\n        chosen = None if selection == NONE else selection\n\
          \        address = retry(lambda: api.register(model.path, name, evaluation.path,\
          \ selection=chosen)).address\n        scores = Evaluation.read(Path(evaluation.path))\n\
          \    # The steps before this one may have come from the cache, and then\
          \ have no pod.\n    report_outputs(model=address, miou=scores.miou, scored_on=scores.conditions,\
          \ summary=scores.summary)\n    return address\n\n"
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
    exec-summarise:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - summarise
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef summarise(\n    model: str,\n    scores: str,\n    summary: Output[Markdown],\n\
          \    verdict: str = \"none\",\n    url: str = \"none\",\n    serves: str\
          \ = \"none\",\n    notes: str = \"none\",\n) -> None:\n    \"\"\"Say what\
          \ became of a new version: its scores, the gate's verdict, and the endpoint's\
          \ address.\n\n    Args:\n        model: The address that the register step\
          \ returned.\n        scores: The evaluate step's `summary`.\n        verdict:\
          \ The promote step's output, if that step ran.\n        url: The deploy\
          \ step's output, if that step ran. So are `serves` and `notes`.\n    \"\"\
          \"\n    from pathlib import Path\n\n    from uavseg_components.runtime.summary\
          \ import describe_endpoint, describe_verdict, describe_version\n\n    paragraphs\
          \ = [\n        *describe_version(model, scores),\n        *describe_verdict(verdict),\n\
          \        *describe_endpoint(url, serves, notes),\n    ]\n    Path(summary.path).write_text(\"\
          \\n\\n\".join(paragraphs) + \"\\n\", encoding=\"utf-8\")\n\n"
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
    exec-summarise-2:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - summarise
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef summarise(\n    model: str,\n    scores: str,\n    summary: Output[Markdown],\n\
          \    verdict: str = \"none\",\n    url: str = \"none\",\n    serves: str\
          \ = \"none\",\n    notes: str = \"none\",\n) -> None:\n    \"\"\"Say what\
          \ became of a new version: its scores, the gate's verdict, and the endpoint's\
          \ address.\n\n    Args:\n        model: The address that the register step\
          \ returned.\n        scores: The evaluate step's `summary`.\n        verdict:\
          \ The promote step's output, if that step ran.\n        url: The deploy\
          \ step's output, if that step ran. So are `serves` and `notes`.\n    \"\"\
          \"\n    from pathlib import Path\n\n    from uavseg_components.runtime.summary\
          \ import describe_endpoint, describe_verdict, describe_version\n\n    paragraphs\
          \ = [\n        *describe_version(model, scores),\n        *describe_verdict(verdict),\n\
          \        *describe_endpoint(url, serves, notes),\n    ]\n    Path(summary.path).write_text(\"\
          \\n\\n\".join(paragraphs) + \"\\n\", encoding=\"utf-8\")\n\n"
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
    exec-summarise-3:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - summarise
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef summarise(\n    model: str,\n    scores: str,\n    summary: Output[Markdown],\n\
          \    verdict: str = \"none\",\n    url: str = \"none\",\n    serves: str\
          \ = \"none\",\n    notes: str = \"none\",\n) -> None:\n    \"\"\"Say what\
          \ became of a new version: its scores, the gate's verdict, and the endpoint's\
          \ address.\n\n    Args:\n        model: The address that the register step\
          \ returned.\n        scores: The evaluate step's `summary`.\n        verdict:\
          \ The promote step's output, if that step ran.\n        url: The deploy\
          \ step's output, if that step ran. So are `serves` and `notes`.\n    \"\"\
          \"\n    from pathlib import Path\n\n    from uavseg_components.runtime.summary\
          \ import describe_endpoint, describe_verdict, describe_version\n\n    paragraphs\
          \ = [\n        *describe_version(model, scores),\n        *describe_verdict(verdict),\n\
          \        *describe_endpoint(url, serves, notes),\n    ]\n    Path(summary.path).write_text(\"\
          \\n\\n\".join(paragraphs) + \"\\n\", encoding=\"utf-8\")\n\n"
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
    exec-train:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - train
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef train(\n    data: Input[Dataset],\n    model: Output[Model],\n\
          \    curves: Output[HTML],\n    preset: str = \"accurate\",\n    settings:\
          \ dict = {},  # noqa: B006\n    gpus: str = \"0\",\n    revision: str =\
          \ \"none\",\n    wanted: str = \"true\",\n    trained: str = \"none\",\n\
          ) -> NamedTuple(\"Outputs\", [(\"run\", str), (\"settings_used\", dict)]):\
          \  # type: ignore[valid-type]\n    \"\"\"Train on a dataset or a pairing,\
          \ or resume that training, and export the best weights.\n\n    Args:\n \
          \       preset: The network and its recipe.\n        settings: Changes to\
          \ the preset, such as `{\"steps\": 5000}`.\n        gpus: The GPUs requested\
          \ for this step, which fails without them.\n        revision: The check\
          \ step's `training_revision`, for Kubeflow's cache key.\n        wanted:\
          \ `false` trains nothing, and gives `none` as the run.\n        trained:\
          \ The run that a TrainJob has finished, which this step only passes on.\n\
          \    \"\"\"\n    from uavseg.settings import NONE, parse_count\n    from\
          \ uavseg_components.runtime.baseline import parse_baseline\n    from uavseg_components.runtime.step\
          \ import restore_integers, step\n    from uavseg_components.runtime.training_job\
          \ import TrainingJob, publish_training, skip_training\n\n    with step(gpus):\n\
          \        if not parse_baseline(wanted):\n            return skip_training(model,\
          \ curves)\n        if trained == NONE:\n            job = TrainingJob.plan(data.path,\
          \ preset, settings, count := parse_count(\"gpus\", gpus))\n            if\
          \ count > 1:\n                job.launch_torchrun(count, count)\n      \
          \      else:\n                job.train()\n            trained = job.run\n\
          \        model.metadata[\"revision\"] = revision\n        return publish_training(trained,\
          \ restore_integers(settings), model, curves)\n\n"
        image: uavseg-train:0.2.0
        resources:
          accelerator:
            resourceCount: '{{$.inputs.parameters[''pipelinechannel--check-training_gpus'']}}'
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
  description: From one labelled dataset to a scored version in the MLflow registry.
  name: uavseg-single
root:
  dag:
    outputs:
      artifacts:
        dataset:
          artifactSelectors:
          - outputArtifactKey: dataset
            producerSubtask: ingest
        report:
          artifactSelectors:
          - outputArtifactKey: report
            producerSubtask: evaluate
      parameters:
        miou:
          valueFromParameter:
            outputParameterKey: miou
            producerSubtask: evaluate
        model:
          valueFromParameter:
            outputParameterKey: Output
            producerSubtask: register
        run:
          valueFromParameter:
            outputParameterKey: run
            producerSubtask: train
        scored_on:
          valueFromParameter:
            outputParameterKey: scored_on
            producerSubtask: evaluate
        summary:
          valueFromParameter:
            outputParameterKey: summary
            producerSubtask: evaluate
    tasks:
      check:
        cachingOptions: {}
        componentRef:
          name: comp-check
        inputs:
          parameters:
            classes:
              componentInputParameter: classes
            corrections:
              componentInputParameter: corrections
            gpus:
              componentInputParameter: gpus
            ingest_settings:
              componentInputParameter: ingest_settings
            model_name:
              componentInputParameter: model_name
            preset:
              componentInputParameter: preset
            protocol:
              componentInputParameter: protocol
            release:
              componentInputParameter: release
            release_settings:
              componentInputParameter: release_settings
            settings:
              componentInputParameter: settings
            site:
              runtimeValue:
                constant: '{}'
            source:
              componentInputParameter: source
        taskInfo:
          name: check
      check-dataset:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-check-dataset
        dependentTasks:
        - check
        - ingest
        inputs:
          artifacts:
            dataset:
              taskOutputArtifact:
                outputArtifactKey: dataset
                producerTask: ingest
          parameters:
            preset:
              componentInputParameter: preset
            protocol:
              componentInputParameter: protocol
            revision:
              taskOutputParameter:
                outputParameterKey: training_revision
                producerTask: check
            settings:
              taskOutputParameter:
                outputParameterKey: training_settings
                producerTask: check
        taskInfo:
          name: check-dataset
      condition-1:
        componentRef:
          name: comp-condition-1
        dependentTasks:
        - check
        - evaluate
        - ingest
        - register
        inputs:
          artifacts:
            pipelinechannel--ingest-dataset:
              taskOutputArtifact:
                outputArtifactKey: dataset
                producerTask: ingest
          parameters:
            pipelinechannel--check-endpoint_settings:
              taskOutputParameter:
                outputParameterKey: endpoint_settings
                producerTask: check
            pipelinechannel--check-gate_settings:
              taskOutputParameter:
                outputParameterKey: gate_settings
                producerTask: check
            pipelinechannel--check-scoring_gpus:
              taskOutputParameter:
                outputParameterKey: scoring_gpus
                producerTask: check
            pipelinechannel--evaluate-summary:
              taskOutputParameter:
                outputParameterKey: summary
                producerTask: evaluate
            pipelinechannel--protocol:
              componentInputParameter: protocol
            pipelinechannel--register-Output:
              taskOutputParameter:
                outputParameterKey: Output
                producerTask: register
            pipelinechannel--release:
              componentInputParameter: release
        taskInfo:
          name: condition-1
        triggerPolicy:
          condition: inputs.parameter_values['pipelinechannel--release'] == 'deploy'
      condition-2:
        componentRef:
          name: comp-condition-2
        dependentTasks:
        - check
        - evaluate
        - ingest
        - register
        inputs:
          artifacts:
            pipelinechannel--ingest-dataset:
              taskOutputArtifact:
                outputArtifactKey: dataset
                producerTask: ingest
          parameters:
            pipelinechannel--check-gate_settings:
              taskOutputParameter:
                outputParameterKey: gate_settings
                producerTask: check
            pipelinechannel--check-scoring_gpus:
              taskOutputParameter:
                outputParameterKey: scoring_gpus
                producerTask: check
            pipelinechannel--evaluate-summary:
              taskOutputParameter:
                outputParameterKey: summary
                producerTask: evaluate
            pipelinechannel--protocol:
              componentInputParameter: protocol
            pipelinechannel--register-Output:
              taskOutputParameter:
                outputParameterKey: Output
                producerTask: register
            pipelinechannel--release:
              componentInputParameter: release
        taskInfo:
          name: condition-2
        triggerPolicy:
          condition: inputs.parameter_values['pipelinechannel--release'] == 'promote'
      condition-3:
        componentRef:
          name: comp-condition-3
        dependentTasks:
        - evaluate
        - register
        inputs:
          parameters:
            pipelinechannel--evaluate-summary:
              taskOutputParameter:
                outputParameterKey: summary
                producerTask: evaluate
            pipelinechannel--register-Output:
              taskOutputParameter:
                outputParameterKey: Output
                producerTask: register
            pipelinechannel--release:
              componentInputParameter: release
        taskInfo:
          name: condition-3
        triggerPolicy:
          condition: inputs.parameter_values['pipelinechannel--release'] == 'none'
      evaluate:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-evaluate
        dependentTasks:
        - check
        - ingest
        - train
        inputs:
          artifacts:
            dataset:
              taskOutputArtifact:
                outputArtifactKey: dataset
                producerTask: ingest
            model:
              taskOutputArtifact:
                outputArtifactKey: model
                producerTask: train
          parameters:
            accelerator_count:
              runtimeValue:
                constant: '{{$.inputs.parameters[''pipelinechannel--check-scoring_gpus'']}}'
            gpus:
              taskOutputParameter:
                outputParameterKey: scoring_gpus
                producerTask: check
            pipelinechannel--check-scoring_gpus:
              taskOutputParameter:
                outputParameterKey: scoring_gpus
                producerTask: check
            protocol:
              componentInputParameter: protocol
        retryPolicy:
          backoffDuration: 30s
          backoffFactor: 1.0
          backoffMaxDuration: 2592000s
          maxRetryCount: 2
        taskInfo:
          name: evaluate
      ingest:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-ingest
        dependentTasks:
        - check
        inputs:
          parameters:
            parameter:
              runtimeValue:
                constant: ingest_settings
            revision:
              taskOutputParameter:
                outputParameterKey: revision
                producerTask: check
            settings:
              taskOutputParameter:
                outputParameterKey: main_ingest
                producerTask: check
            source:
              componentInputParameter: source
        taskInfo:
          name: ingest
      register:
        cachingOptions: {}
        componentRef:
          name: comp-register
        dependentTasks:
        - evaluate
        - train
        inputs:
          artifacts:
            evaluation:
              taskOutputArtifact:
                outputArtifactKey: evaluation
                producerTask: evaluate
            model:
              taskOutputArtifact:
                outputArtifactKey: model
                producerTask: train
          parameters:
            name:
              componentInputParameter: model_name
            selection:
              runtimeValue:
                constant: none
        taskInfo:
          name: register
      train:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-train
        dependentTasks:
        - check
        - check-dataset
        - ingest
        inputs:
          artifacts:
            data:
              taskOutputArtifact:
                outputArtifactKey: dataset
                producerTask: ingest
          parameters:
            accelerator_count:
              runtimeValue:
                constant: '{{$.inputs.parameters[''pipelinechannel--check-training_gpus'']}}'
            gpus:
              taskOutputParameter:
                outputParameterKey: training_gpus
                producerTask: check
            pipelinechannel--check-training_gpus:
              taskOutputParameter:
                outputParameterKey: training_gpus
                producerTask: check
            preset:
              componentInputParameter: preset
            revision:
              taskOutputParameter:
                outputParameterKey: training_revision
                producerTask: check
            settings:
              taskOutputParameter:
                outputParameterKey: training_settings
                producerTask: check
            wanted:
              runtimeValue:
                constant: 'true'
        retryPolicy:
          backoffDuration: 30s
          backoffFactor: 1.0
          backoffMaxDuration: 2592000s
          maxRetryCount: 20
        taskInfo:
          name: train
  inputDefinitions:
    parameters:
      classes:
        defaultValue: none
        description: The class table, if the source has none of its own.
        isOptional: true
        parameterType: STRING
      corrections:
        defaultValue: none
        description: A folder or s3:// prefix of an annotation tool's exports, which
          join the dataset.
        isOptional: true
        parameterType: STRING
      gpus:
        defaultValue: '1'
        description: GPUs that share the training; 0 uses the CPU.
        isOptional: true
        parameterType: STRING
      ingest_settings:
        defaultValue: none
        description: Such as `skip_bad=true val_fraction=0.1`.
        isOptional: true
        parameterType: STRING
      model_name:
        defaultValue: uavseg
        description: The registered model that gets a new version.
        isOptional: true
        parameterType: STRING
      preset:
        defaultValue: accurate
        description: The network and its recipe.
        isOptional: true
        parameterType: STRING
      protocol:
        defaultValue: standard
        description: Which pixels and classes count in the score.
        isOptional: true
        parameterType: STRING
      release:
        defaultValue: none
        description: '`promote` makes the version the champion if it beats the last;
          `deploy` also serves

          the champion; `none` only registers.'
        isOptional: true
        parameterType: STRING
      release_settings:
        defaultValue: none
        description: For the gate and the endpoint, such as `min_gain=0.01 max_replicas=5`.
        isOptional: true
        parameterType: STRING
      settings:
        defaultValue: none
        description: 'Changes to the preset, such as `steps=5000 backbone=resnet50`,
          or `start_from=MODEL`

          to fine-tune a model of that preset.'
        isOptional: true
        parameterType: STRING
      source:
        description: 'The labelled images: a folder, an archive, an s3:// or pvc://
          URI, or demo://scenes.'
        parameterType: STRING
  outputDefinitions:
    artifacts:
      dataset:
        artifactType:
          schemaTitle: system.Dataset
          schemaVersion: 0.0.1
      report:
        artifactType:
          schemaTitle: system.HTML
          schemaVersion: 0.0.1
    parameters:
      miou:
        parameterType: NUMBER_DOUBLE
      model:
        parameterType: STRING
      run:
        parameterType: STRING
      scored_on:
        parameterType: STRING
      summary:
        parameterType: STRING
schemaVersion: 2.1.0
sdkVersion: kfp-2.18.2
---
platforms:
  kubernetes:
    deploymentSpec:
      executors:
        exec-check:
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
        exec-check-dataset:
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
        exec-evaluate:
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
        exec-ingest:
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
        exec-promote:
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
        exec-promote-2:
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
        exec-register:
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
        exec-summarise:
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
        exec-summarise-2:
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
        exec-summarise-3:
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
        exec-train:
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
