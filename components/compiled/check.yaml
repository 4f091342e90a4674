# PIPELINE DEFINITION
# Name: check
# Description: Check the pipeline's parameters, the sources, storage and MLflow on a CPU. Turn its caching off.
#              It returns each later step's settings as data. Its revisions change with the files behind the addresses,
#              which makes later steps run again.
# Inputs:
#    aux_classes: str [Default: 'none']
#    aux_ingest_settings: str [Default: 'none']
#    aux_source: str [Default: 'none']
#    baseline: str [Default: 'false']
#    classes: str [Default: 'none']
#    corrections: str [Default: 'none']
#    gpus: str [Default: '0']
#    ingest_settings: str [Default: 'none']
#    model_name: str [Default: 'uavseg']
#    preset: str [Default: 'accurate']
#    protocol: str [Default: 'standard']
#    prune: str [Default: 'none']
#    release: str [Default: 'none']
#    release_settings: str [Default: 'none']
#    required: str [Default: 'none']
#    settings: str [Default: 'none']
#    site: str [Default: '{}']
#    source: str
#    teacher: str [Default: 'none']
#    unlabelled: str [Default: 'none']
# Outputs:
#    aux_ingest: dict
#    aux_revision: str
#    baseline_gpus: str
#    choosing_gpus: str
#    endpoint_settings: dict
#    gate_settings: dict
#    main_ingest: dict
#    revision: str
#    scoring_gpus: str
#    training_gpus: str
#    training_revision: str
#    training_settings: dict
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
pipelineInfo:
  name: check
root:
  dag:
    outputs:
      parameters:
        aux_ingest:
          valueFromParameter:
            outputParameterKey: aux_ingest
            producerSubtask: check
        aux_revision:
          valueFromParameter:
            outputParameterKey: aux_revision
            producerSubtask: check
        baseline_gpus:
          valueFromParameter:
            outputParameterKey: baseline_gpus
            producerSubtask: check
        choosing_gpus:
          valueFromParameter:
            outputParameterKey: choosing_gpus
            producerSubtask: check
        endpoint_settings:
          valueFromParameter:
            outputParameterKey: endpoint_settings
            producerSubtask: check
        gate_settings:
          valueFromParameter:
            outputParameterKey: gate_settings
            producerSubtask: check
        main_ingest:
          valueFromParameter:
            outputParameterKey: main_ingest
            producerSubtask: check
        revision:
          valueFromParameter:
            outputParameterKey: revision
            producerSubtask: check
        scoring_gpus:
          valueFromParameter:
            outputParameterKey: scoring_gpus
            producerSubtask: check
        training_gpus:
          valueFromParameter:
            outputParameterKey: training_gpus
            producerSubtask: check
        training_revision:
          valueFromParameter:
            outputParameterKey: training_revision
            producerSubtask: check
        training_settings:
          valueFromParameter:
            outputParameterKey: training_settings
            producerSubtask: check
    tasks:
      check:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-check
        inputs:
          parameters:
            aux_classes:
              componentInputParameter: aux_classes
            aux_ingest_settings:
              componentInputParameter: aux_ingest_settings
            aux_source:
              componentInputParameter: aux_source
            baseline:
              componentInputParameter: baseline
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
            prune:
              componentInputParameter: prune
            release:
              componentInputParameter: release
            release_settings:
              componentInputParameter: release_settings
            required:
              componentInputParameter: required
            settings:
              componentInputParameter: settings
            site:
              componentInputParameter: site
            source:
              componentInputParameter: source
            teacher:
              componentInputParameter: teacher
            unlabelled:
              componentInputParameter: unlabelled
        taskInfo:
          name: check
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
schemaVersion: 2.1.0
sdkVersion: kfp-2.18.2
