"""The key under which pipelines and studies find a training that is already done. It loads no torch."""

from collections.abc import Sequence
from pathlib import Path

import uavseg
from uavseg.networks.settings import HUB
from uavseg.prediction.sources import find_sources
from uavseg.settings import NONE
from uavseg.storage.documents import file_digest, json_digest
from uavseg.storage.mirror import local_path
from uavseg.training.settings import TrainSettings
from uavseg.training.source_models import Locate, SourceModels

TRAINING_CODE = ("data", "export", "imaging", "inference", "networks", "training")
"""The packages that decide a run's weights and its bundle."""


def code_version(*packages: str) -> str:
    """Return the release and a digest of the source of these packages, or of the whole library."""
    files = []
    for package in packages or ["."]:
        if not (found := sorted((Path(uavseg.__file__).parent / package).rglob("*.py"))):
            raise FileNotFoundError(f"uavseg has no package '{package}' to take the version of.")
        files += found
    return f"{uavseg.__version__}+{json_digest([file_digest(path) for path in files])[:12]}"


def training_key(
    digests: Sequence[str], settings: TrainSettings, locate: Locate = local_path, *, on_gpu: bool = False
) -> str:
    """Return a key that is the same whenever the work is. `digests` are the datasets', main first."""
    inputs = list(SourceModels.open(settings, locate).digests.values())
    if settings.weights != HUB:
        inputs.append(file_digest(local_path(settings.weights)))
    if settings.unlabelled != NONE:
        inputs += [photo.version for photo in find_sources(settings.unlabelled)[0]]
    # A GPU chooses a longer training, for which a CPU's finished one must not stand in.
    if on_gpu and set(settings.open_keys) - {"scale"}:
        inputs.append("gpu")
    return json_digest([code_version(*TRAINING_CODE), list(digests), settings.recipe(), inputs])[:20]
