site_name: uavseg
site_description: From labelled drone imagery to a served segmentation model
# The cluster guide writes its overlay into site/, which is MkDocs' default.
site_dir: build/docs
use_directory_urls: false
exclude_docs: tools/
hooks: [docs/tools/hooks.py]
extra_css: [style.css]

theme:
  name: material
  # The theme would fetch its fonts from Google.
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [., serving, pipelines, components]
          options:
            docstring_options: {warn_missing_types: false}
            docstring_section_style: list
            filters: ["!^_", "!^model_config$", "!^logger$"]
            heading_level: 3
            members_order: source
            separate_signature: true
            show_if_no_docstring: true
            show_labels: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            signature_crossrefs: true

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - Making a model:
      - guides/datasets.md
      - guides/imagery.md
      - guides/splits.md
      - guides/training.md
      - guides/evaluation.md
      - guides/studies.md
  - Surveying:
      - guides/surveying.md
      - guides/predicting.md
      - guides/counting.md
      - guides/gis.md
  - Serving a model:
      - guides/registry.md
      - guides/serving.md
      - guides/unfamiliar-imagery.md
      - guides/improving.md
  - Operating a cluster:
      - guides/cluster.md
      - guides/pipelines.md
      - guides/sharing.md
      - guides/deploying.md
      - guides/calling.md
      - guides/monitoring.md
  - Reference:
      - reference/cli.md
      - reference/settings.md
      - reference/environment.md
      - reference/python.md
      - reference/rest.md
      - reference/pipelines.md
      - reference/label-formats.md
      - reference/stored-formats.md
  - Design:
      - design/architecture.md
      - design/connections.md
      - design/networks.md
      - design/papers.md
      - design/accuracy.md
      - design/speed.md
  - Glossary: glossary.md
