"""Versions in the MLflow registry."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from uavseg.errors import UserError, choose
from uavseg.model_uri import model_folder
from uavseg.settings import validate
from uavseg.storage.mirror import local_path
from uavseg.storage.paths import Location

if TYPE_CHECKING:
    from uavseg.registry.gate import Decision
    from uavseg.registry.history import AliasChange
    from uavseg.registry.versions import RegisteredVersion


def register(
    model: Location, name: str, evaluation: Location | None = None, *, selection: str | None = None
) -> "RegisteredVersion":
    """Add a model to the registry as the challenger version of `name`, with its held-out scores.

    `evaluation` is a folder written by `evaluate`; by default, the model's test scores in the workspace, or
    else its validation scores. `selection` says how the model was chosen among others, for its model card.
    """
    from uavseg.evaluation.evaluate import find_evaluation
    from uavseg.inference.bundle import Bundle
    from uavseg.registry.versions import register

    bundle = Bundle.open(model_folder(model))
    scored = find_evaluation(bundle, local_path(evaluation) if evaluation else None)
    return register(bundle, name, scored, selection)


def promote(
    model: str,
    dataset: Location | None = None,
    *,
    split: str | None = None,
    protocol: str = "standard",
    limits: Mapping[str, Any] | None = None,
    force: bool = False,
    device: str = "auto",
    unattended: bool = False,
) -> "Decision":
    """Make `model` (a models:/ URI, or a name for its challenger) the champion if it passes the gate.

    A refusal is a result, not an error. `limits` are the keys of `GateSettings`. `force` skips the gate, and
    takes no dataset. An `unattended` call, such as a pipeline's, never undoes a person's rollback.
    """
    from uavseg.data.dataset import Dataset
    from uavseg.evaluation.protocols import PROTOCOLS
    from uavseg.registry.gate import GateSettings
    from uavseg.registry.promotion import GateInputs, promote

    settings, rules = validate(GateSettings, limits or {}), choose("protocol", protocol, PROTOCOLS)
    has_gate_options = limits or split or protocol != "standard" or device != "auto"
    if force == (dataset is not None) or (force and has_gate_options):
        raise UserError("Give a dataset to compare on, or --force alone to promote without a comparison.")
    if dataset is None:
        return promote(model, None, unattended)
    inputs = GateInputs(Dataset.open(local_path(dataset)), split, rules, settings, device)
    return promote(model, inputs, unattended)


def rollback(name: str) -> "AliasChange":
    """Give the champion alias back to the version that had it before. Repeating it goes further back."""
    from uavseg.registry.promotion import rollback

    return rollback(name)


def history(name: str) -> list["AliasChange"]:
    """Return every move of the model's champion alias, oldest first."""
    from uavseg.registry.history import history

    return history(name)
