"""From labelled drone imagery to a served segmentation model. `uavseg.api` has one function per command."""

import os

__version__ = "0.2.0"

# These libraries read their switches on import, so they are set before any of them loads.
for _name, _value in {
    "NO_ALBUMENTATIONS_UPDATE": "1",
    "ORT_DISABLE_TELEMETRY": "1",
    "OPENVINO_TELEMETRY_OPTOUT": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}.items():
    os.environ.setdefault(_name, _value)
