"""Moving the `champion` alias: forward through the gate, and back."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from uavseg.data.dataset import Dataset
from uavseg.errors import UserError, choose
from uavseg.evaluation.comparison import PerImageScores, gain_interval, seconds_per_megapixel
from uavseg.evaluation.evaluate import default_split
from uavseg.evaluation.protocols import PROTOCOLS, Protocol
from uavseg.inference.bundle import Bundle
from uavseg.inference.segmenter import Segmenter
from uavseg.registry import gate, history, lookup
from uavseg.registry.client import connect
from uavseg.registry.names import CHALLENGER, SERVED_ALIAS, ResolvedVersion, as_address, version_address
from uavseg.settings import validate
from uavseg.storage.mirror import local_path

VERDICT_TAG = "gate"
MAX_TAG_LENGTH = 5000


def _compare(
    contenders: Sequence[ResolvedVersion], dataset: Dataset, split: str, protocol: Protocol, device: str
) -> gate.GateComparison:
    """Score and time the challenger, which comes first, and the champion if there is one."""
    segmenters = [Segmenter.open(lookup.download(resolved.address), device) for resolved in contenders]
    results = [PerImageScores.of(segmenter, dataset, split, protocol) for segmenter in segmenters]
    largest = max(dataset.split(split), key=lambda sample: sample.width * sample.height)
    timings = seconds_per_megapixel(segmenters, dataset, largest)
    new, *old = (
        gate.ModelResult(version=resolved.version, scores=result.scores, seconds_per_megapixel=seconds)
        for resolved, result, seconds in zip(contenders, results, timings, strict=True)
    )
    return gate.GateComparison(
        conditions=f"{dataset.manifest.name} {split}, protocol {protocol.name}",
        images=len(results[0].overlaps),
        challenger=new,
        champion=old[0] if old else None,
        gain=new.scores.miou - old[0].scores.miou if old else None,
        interval=gain_interval(results[0].overlaps, results[1].overlaps) if old else None,
    )


def promote(
    model: str,
    dataset: str | Path | None = None,
    split: str | None = None,
    protocol: str = "standard",
    limits: Mapping[str, Any] | None = None,
    force: bool = False,
    device: str = "auto",
    unattended: bool = False,
) -> gate.Decision:
    """Move the champion alias to `model` if it passes the gate. `uavseg.api.promote` has the details."""
    rules, scoring = validate(gate.GateSettings, limits or {}), choose("protocol", protocol, PROTOCOLS)
    if force == (dataset is not None) or (force and (limits or split or protocol != "standard")):
        raise UserError("Give a dataset to compare on, or --force alone to promote without a comparison.")
    challenger = lookup.resolve(as_address(model, CHALLENGER))
    history.finish_interrupted_move(challenger.name)
    champion = lookup.resolve_champion(challenger.name)
    previous = champion.version if champion else None
    subject: dict[str, Any] = {"name": challenger.name, "version": challenger.version, "previous": previous}
    if previous == challenger.version:
        return gate.Decision(**subject, promoted=True)
    if unattended and history.was_rolled_back(challenger):
        reason = f"It was rolled back. To try it again, run `uavseg promote {challenger.address} DATASET`."
        return gate.Decision(**subject, promoted=False, reasons=[reason])

    reasons, comparison, evidence = [], None, ""
    if dataset is not None:
        data = Dataset.open(local_path(dataset))
        split = split or default_split(data)
        contenders = {CHALLENGER: challenger} | ({SERVED_ALIAS: champion} if champion else {})
        models = {
            role: Bundle.open(lookup.download(resolved.address)).info for role, resolved in contenders.items()
        }
        if not (reasons := list(gate.precondition_failures(models, data.split(split)))):
            comparison = _compare(list(contenders.values()), data, split, scoring, device)
            reasons = list(gate.gate_failures(comparison, rules))
            evidence = f"{comparison.summary} Dataset digest {data.manifest.digest[:12]}."
    if not reasons:
        lookup.require_servable(challenger)
        if not history.move_champion(challenger, previous, "forced" if force else "promoted", evidence):
            reasons = ["The champion changed during the comparison. Promote it again."]

    decision = gate.Decision(**subject, promoted=not reasons, reasons=reasons, comparison=comparison)
    note = " ".join(["Refused." if reasons else "Forced." if force else "Passed.", evidence, *reasons])
    with connect() as client:
        client.set_model_version_tag(
            challenger.name, str(challenger.version), VERDICT_TAG, note.strip()[:MAX_TAG_LENGTH]
        )
    return decision


def rollback(name: str) -> history.AliasChange:
    """Give the alias back to the champion before this one. Repeating it goes further back."""
    # Whoever repeats a rollback that seemed to fail does not mean to go back twice.
    if (interrupted := history.finish_interrupted_move(name)) and interrupted.action == "rolled back":
        return interrupted
    versions = history.sync_history(name)
    with connect() as client:
        champion = lookup.champion_of(lookup.find_model(client, name))
        kept = {int(version.version) for version in client.search_model_versions(f"name = '{name}'")}
    # If the alias itself was deleted, the last champion is the one to go back to.
    earlier = [version for version in versions if version in kept and version != champion]
    if not earlier:
        raise UserError(
            f"{name} has no earlier {SERVED_ALIAS} to go back to. Choose a version with "
            f"`uavseg promote models:/{name}/VERSION --force`."
        )
    target = lookup.resolve(version_address(name, earlier[-1]))
    lookup.require_servable(target)
    if move := history.move_champion(target, champion, "rolled back"):
        return move
    raise UserError(f"The {SERVED_ALIAS} of {name} changed meanwhile. See `uavseg history {name}`.")
