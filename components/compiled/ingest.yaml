# PIPELINE DEFINITION
# Name: ingest
# Description: Check, split and store labelled images.
# Inputs:
#    classes: str [Default: 'none']
#    revision: str
#    settings: str [Default: 'none']
#    source: str
# Outputs:
#    audit: system.HTML
#    dataset: system.Dataset
components:
  comp-ingest:
    executorLabel: exec-ingest
    inputDefinitions:
      parameters:
        classes:
          defaultValue: none
          description: The class table, if the source has none of its own.
          isOptional: true
          parameterType: STRING
        revision:
          description: The check step's, without which Kubeflow's cache would miss
            a change in the files.
          parameterType: STRING
        settings:
          defaultValue: none
          description: Ingest settings, as KEY=VALUE words.
          isOptional: true
          parameterType: STRING
        source:
          description: A folder, an archive or an s3:// address.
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
          \    audit: Output[HTML],\n    classes: str = \"none\",\n    settings: str\
          \ = \"none\",\n) -> None:\n    \"\"\"Check, split and store labelled images.\n\
          \n    Args:\n        source: A folder, an archive or an s3:// address.\n\
          \        revision: The check step's, without which Kubeflow's cache would\
          \ miss a change in the files.\n        classes: The class table, if the\
          \ source has none of its own.\n        settings: Ingest settings, as KEY=VALUE\
          \ words.\n    \"\"\"\n    from pathlib import Path\n\n    from uavseg.ingest.shared_store\
          \ import ingest_shared\n    from uavseg_components.runtime.preflight import\
          \ Source\n    from uavseg_components.runtime.step import show_page, step\n\
          \n    with step():\n        chosen = Source(source, classes, settings).ingest_settings()\n\
          \        manifest = ingest_shared(source, Path(dataset.path), chosen).manifest\n\
          \    dataset.metadata.update(digest=manifest.digest, samples=len(manifest.samples),\
          \ revision=revision)\n    show_page(Path(dataset.path, \"audit.html\"),\
          \ audit)\n\n"
        image: uavseg-steps:0.1.0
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
            classes:
              componentInputParameter: classes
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
      classes:
        defaultValue: none
        description: The class table, if the source has none of its own.
        isOptional: true
        parameterType: STRING
      revision:
        description: The check step's, without which Kubeflow's cache would miss a
          change in the files.
        parameterType: STRING
      settings:
        defaultValue: none
        description: Ingest settings, as KEY=VALUE words.
        isOptional: true
        parameterType: STRING
      source:
        description: A folder, an archive or an s3:// address.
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
