# PIPELINE DEFINITION
# Name: ingest
# Description: Check, split and store labelled images.
# Inputs:
#    parameter: str [Default: 'ingest_settings']
#    revision: str
#    settings: dict [Default: {}]
#    source: str
# Outputs:
#    audit: system.HTML
#    dataset: system.Dataset
components:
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
deploymentSpec:
  executors:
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
pipelineInfo:
  name: ingest
root:
  dag:
    outputs:
      artifacts:
        audit:
          artifactSelectors:
          - outputArtifactKey: audit
            producerSubtask: ingest
        dataset:
          artifactSelectors:
          - outputArtifactKey: dataset
            producerSubtask: ingest
    tasks:
      ingest:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-ingest
        inputs:
          parameters:
            parameter:
              componentInputParameter: parameter
            revision:
              componentInputParameter: revision
            settings:
              componentInputParameter: settings
            source:
              componentInputParameter: source
        taskInfo:
          name: ingest
  inputDefinitions:
    parameters:
      parameter:
        defaultValue: ingest_settings
        description: The pipeline's parameter that holds those settings, which messages
          name.
        isOptional: true
        parameterType: STRING
      revision:
        description: The check step's, without which Kubeflow's cache would miss a
          change in the files.
        parameterType: STRING
      settings:
        defaultValue: {}
        description: Ingest settings, with the class table as `classes`.
        isOptional: true
        parameterType: STRUCT
      source:
        description: A folder, an archive or an s3:// URI, or a pvc:// URI that the
          check step was given too.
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
schemaVersion: 2.1.0
sdkVersion: kfp-2.18.2
