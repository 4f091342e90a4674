"""Everything needed to resume exactly, in one safetensors file.

It holds no random state: crops and dropout are functions of the seed and the step.
"""

import hashlib
import json
import logging
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from uavseg.errors import UserError, write_error
from uavseg.storage.atomic import atomic_write

logger = logging.getLogger(__name__)

FINAL_FILE = "checkpoint.safetensors"
FORMAT_VERSION = 2
# The file's names for two fields of TrainState.
STORED_NAMES = {"best_metric": "best_merit", "history": "curves"}


@dataclass
class TrainState:
    """How far a run has come, and its best validation so far."""

    step: int = 0
    best_step: int = 0
    best_metric: float | None = None
    """The best validation's mIoU or negated loss, as `select_by` says."""
    best_miou: float | None = None
    validations_since_best: int = 0
    averaged: int = 0
    """How many steps' weights have been averaged since the last validation."""
    levelled_off_at: int = 0
    """The step at which an open-ended run began to decay its learning rate, if its limit did not make it."""
    finished: bool = False
    scaler: dict[str, Any] = field(default_factory=dict)
    history: list[tuple[int, dict[str, float]]] = field(default_factory=list, repr=False)
    """Every step's metrics so far, from which a resumed run makes up what MLflow missed."""
    unlogged_losses: list[float] = field(default_factory=list, repr=False)
    """The losses since the last entry of `history`, which the next one averages."""

    def scores(self, name: str) -> dict[int, float]:
        """Return the logged values of a metric, by step."""
        return {step: metrics[name] for step, metrics in self.history if name in metrics}


def checkpoints_among(names: Iterable[str]) -> list[str]:
    """Return the checkpoint files among `names`, oldest first. The final one sorts last."""
    return sorted(name for name in names if re.fullmatch(r"checkpoint(-\d{9})?\.safetensors", name))


def save_tensors(tensors: dict[str, Tensor], path: Path, metadata: dict[str, str] | None = None) -> None:
    try:
        # The library makes a file that only its owner can read.
        path.touch()
        mode = path.stat().st_mode
        save_file(tensors, path, metadata)
        path.chmod(mode)
    except SafetensorError as error:
        raise write_error(path.parent) from error


def _digest(state: str, tensors: dict[str, Tensor], version: int) -> str:
    digest = hashlib.sha256(state.encode())
    if version > 1:
        digest.update(str(version).encode())
    for name in sorted(tensors):
        digest.update(name.encode())
        digest.update(tensors[name].reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


@dataclass
class Checkpoint:
    """A run's state and tensors at one step."""

    state: TrainState
    groups: dict[str, dict[str, Tensor]]
    """Tensors of `network`, `optimiser`, `average`, `best` and `relations`; at the end, the last two."""

    @property
    def file_name(self) -> str:
        return FINAL_FILE if self.state.finished else f"checkpoint-{self.state.step:09}.safetensors"

    def write(self, run: Path) -> None:
        """Write the checkpoint into the run folder, atomically."""
        tensors = {
            f"{group}/{name}": tensor.detach().cpu().contiguous()
            for group, members in self.groups.items()
            for name, tensor in members.items()
        }
        state = json.dumps({STORED_NAMES.get(key, key): value for key, value in asdict(self.state).items()})
        metadata = {"format_version": str(FORMAT_VERSION), "position": state}
        with atomic_write(run / self.file_name) as scratch:
            save_tensors(tensors, scratch, metadata | {"digest": _digest(state, tensors, FORMAT_VERSION)})

    @classmethod
    def read(cls, run: Path) -> Self:
        """Read the newest checkpoint in the folder that is not damaged."""
        for name in reversed(checkpoints_among(path.name for path in run.iterdir())):
            try:
                return cls._read_file(run / name)
            except (SafetensorError, KeyError, TypeError, ValueError) as error:
                logger.warning(f"{name} is damaged ({error}), and is skipped.")
        raise UserError(
            f"{run} has no checkpoint that can be read. Delete the run, or train into a new folder."
        )

    @classmethod
    def _read_file(cls, path: Path) -> Self:
        with safe_open(path, "pt") as file:
            metadata = file.metadata()
            tensors = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
        version = int(metadata["format_version"])
        matches = metadata["digest"] == _digest(metadata["position"], tensors, min(version, FORMAT_VERSION))
        # A higher version with this version's digest is a damaged byte.
        if version > FORMAT_VERSION and not matches:
            raise UserError(f"{path} was written by a newer uavseg. Upgrade uavseg.")
        if version > FORMAT_VERSION or not matches:
            raise ValueError("its content does not match its digest")
        groups: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for key, tensor in tensors.items():
            group, _, name = key.partition("/")
            groups[group][name] = tensor
        stored = json.loads(metadata["position"])
        renamed = {name: stored.pop(key) for name, key in STORED_NAMES.items()}
        return cls(TrainState(**stored, **renamed), groups)
