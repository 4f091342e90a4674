"""A bundle as an `mlflow.pyfunc` model. One YAML file names this module; nothing is pickled."""

import platform
from pathlib import Path

import numpy as np
import yaml
from mlflow.models import Model, ModelSignature
from mlflow.types import Schema, TensorSpec

import uavseg
from uavseg.errors import UserError
from uavseg.imaging.bands import band_names, source_dtype
from uavseg.imaging.model_input import photo_from_array
from uavseg.inference.bundle import BundleInfo
from uavseg.inference.segmenter import Segmenter
from uavseg.storage.atomic import write_text

_REQUIREMENTS = f"""\
# PyPI is not asked, since a package of this name there would be another's. Install uavseg and give MLflow
# --env-manager local, or set PIP_FIND_LINKS to the wheels that `pip wheel '.[registry]'` makes of its source.
--no-index
uavseg[registry]>={uavseg.__version__}
"""


def write_flavor(folder: Path, run_id: str, info: BundleInfo) -> None:
    """Write the MLmodel file, and the environment files that MLflow's tools expect beside it."""
    signature = ModelSignature(
        Schema([TensorSpec(source_dtype(info.bands), (-1, -1, -1, len(info.bands)))]),
        Schema([TensorSpec(np.dtype(np.uint8), (-1, -1, -1))]),
    )
    python, pip = platform.python_version(), ["-r requirements.txt"]
    environments = {
        "conda.yaml": {
            "channels": ["conda-forge"],
            "dependencies": [f"python={python}", "pip", {"pip": pip}],
        },
        "python_env.yaml": {"python": python, "build_dependencies": ["pip"], "dependencies": pip},
    }
    for name, environment in environments.items():
        write_text(folder / name, yaml.safe_dump(environment))
    write_text(folder / "requirements.txt", _REQUIREMENTS)
    model = Model(run_id=run_id, signature=signature)
    env = {"conda": "conda.yaml", "virtualenv": "python_env.yaml"}
    model.add_flavor("python_function", loader_module=__name__, python_version=python, env=env)
    model.save(str(folder / "MLmodel"))


class _MaskModel:
    def __init__(self, segmenter: Segmenter) -> None:
        self._segmenter = segmenter

    def predict(self, images: np.ndarray) -> np.ndarray:
        """Return class ids (N x H x W) for images (N x H x W x bands) that hold their files' own values."""
        if not images.size:
            raise UserError(f"An array of shape {images.shape} has no pixels. Give at least one image.")
        bands = self._segmenter.info.bands
        photos = (photo_from_array(image, bands, band_names(bands)) for image in images)
        return np.stack([self._segmenter.mask(photo) for photo in photos])


def _load_pyfunc(path: str) -> _MaskModel:
    """Load the bundle. MLflow calls this function by its name."""
    return _MaskModel(Segmenter.open(Path(path)))
