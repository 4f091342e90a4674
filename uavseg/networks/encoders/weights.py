"""Pretrained weights. Whatever goes wrong with them stops the build: nothing falls back to random weights."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from huggingface_hub import file_exists, try_to_load_from_cache
from huggingface_hub.errors import OfflineModeIsEnabled
from safetensors.torch import load_file
from torch import Tensor

from uavseg.errors import UserError, short_error
from uavseg.networks.settings import HUB, NetworkSettings
from uavseg.retry import UnavailableError, is_retryable

# Some repositories have no safetensors file. Only tensors are read from these; no code in them runs.
TORCH_SUFFIXES = (".bin", ".pt", ".pth")
HUB_FILES = ("model.safetensors", "pytorch_model.bin")
OR_RANDOM = "or ask for random weights with --set pretrained=false."


def read_weights_file(path: str) -> dict[str, Tensor]:
    """Read the tensors of a safetensors or torch file."""
    if not Path(path).is_file():
        raise UserError(f"The weights file {path} does not exist. Correct `weights`.")
    try:
        if Path(path).suffix in TORCH_SUFFIXES:
            tensors = torch.load(path, map_location="cpu", weights_only=True)
        else:
            tensors = load_file(path)
    except Exception as error:
        raise UserError(
            f"{path} is not a readable weights file ({short_error(error)}). Correct `weights`."
        ) from error
    # timm would take an empty table for no file at all, and turn to the hub.
    if not isinstance(tensors, dict) or not tensors:
        raise UserError(f"{path} holds no weights. Correct `weights`.")
    return tensors


def _reach_hub(repository: str) -> None:
    """One request that fails at once without a network. A download would retry for most of a minute."""
    if not any(isinstance(try_to_load_from_cache(repository, name), str) for name in HUB_FILES):
        file_exists(repository, HUB_FILES[0])


@contextmanager
def loading_weights(settings: NetworkSettings, repository: str | None) -> Iterator[None]:
    """Turn a failure to fetch or fit the backbone's weights into advice."""
    try:
        if settings.weights == HUB and repository:
            _reach_hub(repository)
        yield
    except UserError:
        raise
    except Exception as error:
        name = settings.backbone
        source = f"the weights from https://huggingface.co/{repository}" if repository else "its weights"
        if settings.weights == HUB:
            raise (UnavailableError if _is_outage(error) else UserError)(
                f"Pretrained weights for '{name}' could not be downloaded ({short_error(error)}). "
                f"Fetch {source} on a connected machine and pass --set weights=FILE, "
                f"choose another backbone, {OR_RANDOM}"
            ) from error
        raise UserError(
            f"{settings.weights} does not fit the backbone '{name}' ({short_error(error)}). "
            f"Set `backbone` to the model that the file is for, or pass {source}."
        ) from error


def _is_outage(error: BaseException | None) -> bool:
    """The hub's client wraps the errors of its HTTP library, which differs between its releases."""
    if error is None or isinstance(error, OfflineModeIsEnabled):
        return False
    if status := getattr(getattr(error, "response", None), "status_code", None):
        return is_retryable(status)
    kinds = {kind.__name__ for kind in type(error).__mro__}
    return bool(kinds & {"TransportError", "ConnectionError", "Timeout", "TimeoutError"}) or _is_outage(
        error.__cause__
    )


def no_weights_error(backbone: str) -> UserError:
    """Return the error for a backbone whose weights nobody has published."""
    return UserError(
        f"The hub has no pretrained weights for '{backbone}'. Pass your own with "
        f"--set weights=FILE, choose another backbone, {OR_RANDOM}"
    )
