"""A bundle as an `mlflow.pyfunc` model. One YAML file names this module; nothing is pickled."""

import platform
from pathlib import Path

import numpy as np
from mlflow.models import Model, ModelSignature
from mlflow.types import Schema, TensorSpec

from uavseg.errors import UserError
from uavseg.imaging.types import Photo
from uavseg.inference.segmenter import Segmenter


def write_flavor(folder: Path, run_id: str) -> None:
    """Write MLmodel, and no requirements: MLflow would ask PyPI for a `uavseg` that is not this one."""
    signature = ModelSignature(
        Schema([TensorSpec(np.dtype(np.uint8), (-1, -1, -1, 3))]),
        Schema([TensorSpec(np.dtype(np.uint8), (-1, -1, -1))]),
    )
    model = Model(run_id=run_id, signature=signature)
    model.add_flavor("python_function", loader_module=__name__, python_version=platform.python_version())
    model.save(str(folder / "MLmodel"))


class _MaskModel:
    def __init__(self, segmenter: Segmenter) -> None:
        self._segmenter = segmenter

    def predict(self, images: np.ndarray) -> np.ndarray:
        """RGB images (N x H x W x 3) to class ids (N x H x W)."""
        if not images.size:
            raise UserError(f"An array of shape {images.shape} has no pixels. Give at least one image.")
        return np.stack([self._segmenter.mask(Photo(np.ascontiguousarray(rgb))) for rgb in images])


def _load_pyfunc(path: str) -> _MaskModel:
    """Load the bundle. MLflow calls this function by its name."""
    return _MaskModel(Segmenter.open(Path(path)))
