"""What happened in production: each move of the `champion` alias, and each failed canary, kept as tags."""

import getpass
import os
import socket
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Literal

from mlflow import MlflowClient
from mlflow.entities.model_registry import RegisteredModel
from pydantic import ValidationError

from uavseg.errors import UserError
from uavseg.registry.client import connect
from uavseg.registry.lookup import champion_of, find_model
from uavseg.registry.names import CHAMPION, PIPELINE_RUN_VARIABLE, ResolvedVersion
from uavseg.storage.documents import Record, json_digest

TAG_PREFIX = "promotion."
# MLflow cannot move an alias and set a tag in one step, so a move is announced here until it is recorded.
PENDING_TAG = "promotion_in_progress"
CANARY_TAG = "canary_failure"

Action = Literal["promoted", "forced", "rolled back", "moved in MLflow"]


class AliasChange(Record):
    """One move of the champion alias, from the version `previous` to `version`."""

    action: Action
    version: int
    previous: int | None
    time: datetime
    """When it was made, or for a move in MLflow, when it was noticed."""
    evidence: str = ""
    by: str | None = None
    """Who made it. MLflow does not say who moves an alias on its own page."""

    def __str__(self) -> str:
        action = f"{self.action} by {self.by}" if self.by else self.action
        time = f"{self.time:%Y-%m-%d %H:%M} UTC"
        if self.action == "moved in MLflow":
            time = f"noticed at {time}"
        return f"{time}  v{self.version}  {action}  {self.evidence}".rstrip()


def _read(model: RegisteredModel, key: str) -> AliasChange:
    try:
        return AliasChange.model_validate_json(model.tags[key])
    except ValidationError as error:
        raise UserError(f"The tag '{key}' of {model.name} was edited. Delete it in MLflow.") from error


def _recorded_changes(model: RegisteredModel) -> list[AliasChange]:
    return [_read(model, key) for key in sorted(model.tags) if key.startswith(TAG_PREFIX)]


def _all_changes(model: RegisteredModel) -> list[AliasChange]:
    """Return the recorded moves, and the one to the alias's present version if that is not recorded yet."""
    moves, champion = _recorded_changes(model), champion_of(model)
    last = moves[-1].version if moves else None
    if champion is None or champion == last:
        return moves
    found = AliasChange(action="moved in MLflow", version=champion, previous=last, time=datetime.now(UTC))
    return [*moves, _interrupted_change(model) or found]


def champion_history(moves: Sequence[AliasChange]) -> list[int]:
    """Return the champions that were not withdrawn, oldest first.

    A move in MLflow to an older version or an earlier champion withdraws the later ones, as a rollback does.
    """
    versions: list[int] = []
    for move in moves:
        goes_back = move.version in versions or move.version < (move.previous or 0)
        withdraws = goes_back and move.action in ("rolled back", "moved in MLflow")
        if withdraws and versions[-1:] == [move.previous]:
            versions.pop()
            while move.version in versions and versions[-1] != move.version:
                versions.pop()
        if versions[-1:] != [move.version]:
            versions.append(move.version)
    return versions


def _caller() -> str:
    """Return the MLflow login or else the local user and host, with the pipeline run if this is its step."""
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        user = f"uid {os.getuid()}"
    who = os.environ.get("MLFLOW_TRACKING_USERNAME") or f"{user}@{socket.gethostname()}"
    return f"{who} in pipeline run {run}" if (run := os.environ.get(PIPELINE_RUN_VARIABLE)) else who


def _record(client: MlflowClient, name: str, move: AliasChange) -> None:
    if move not in (moves := _recorded_changes(find_model(client, name))):
        # A count orders the moves whatever the writers' clocks say; the suffix keeps simultaneous ones apart.
        text = move.model_dump_json()
        client.set_registered_model_tag(name, f"{TAG_PREFIX}{len(moves):05}.{json_digest(text)[:6]}", text)


def _interrupted_change(model: RegisteredModel) -> AliasChange | None:
    """Return the move that took effect but whose command did not finish, if there is one."""
    move = _read(model, PENDING_TAG) if model.tags.get(PENDING_TAG) else None
    if move is None or move in _recorded_changes(model)[:-1]:
        return None
    return move if move.version == champion_of(model) else None


def _finish(client: MlflowClient, name: str, move: AliasChange) -> AliasChange:
    _record(client, name, move)
    client.delete_registered_model_tag(name, PENDING_TAG)
    return move


def move_champion(
    resolved: ResolvedVersion, previous: int | None, action: Action, evidence: str = ""
) -> AliasChange | None:
    """Move the champion alias to the version. Return None if `previous` is no longer the champion."""
    sync_history(resolved.name)
    move = AliasChange(
        action=action,
        version=resolved.version,
        previous=previous,
        time=datetime.now(UTC),
        evidence=evidence,
        by=_caller(),
    )
    with connect() as client:
        if champion_of(find_model(client, resolved.name)) != previous:
            return None
        client.set_registered_model_tag(resolved.name, PENDING_TAG, move.model_dump_json())
        client.set_registered_model_alias(resolved.name, CHAMPION, str(resolved.version))
        return _finish(client, resolved.name, move)


def finish_interrupted_move(name: str) -> AliasChange | None:
    """Complete and return the move of a command that was killed, if there is one."""
    with connect() as client:
        move = _interrupted_change(find_model(client, name))
        return move and _finish(client, name, move)


def sync_history(name: str) -> list[int]:
    """Record a move that was interrupted or made in MLflow itself, and return `champion_history`."""
    with connect() as client:
        model = find_model(client, name)
        moves = _all_changes(model)
        for move in moves[len(_recorded_changes(model)) :]:
            _record(client, name, move)
    return champion_history(moves)


def history(name: str) -> list[AliasChange]:
    """Return the moves of the model's champion alias, oldest first."""
    with connect() as client:
        return _all_changes(find_model(client, name))


def was_rolled_back(resolved: ResolvedVersion) -> bool:
    """Return whether the version lost the alias to an older one, by `rollback` or in MLflow."""
    losses = [move for move in history(resolved.name) if move.previous == resolved.version]
    return bool(losses) and (losses[-1].action == "rolled back" or losses[-1].version < resolved.version)


def record_failed_canary(name: str, version: int, cause: str) -> None:
    """Tag a version with the time at which its canary was ended, and the cause."""
    with connect() as client:
        note = f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC. {cause}"
        client.set_model_version_tag(name, str(version), CANARY_TAG, note)


def failed_as_canary(resolved: ResolvedVersion) -> bool:
    """Return whether the reconciler has ended a canary of this version."""
    with connect() as client:
        return CANARY_TAG in client.get_model_version(resolved.name, str(resolved.version)).tags
