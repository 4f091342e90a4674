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
from uavseg.registry.client import connect
from uavseg.registry.gate import (
    Decision,
    GateComparison,
    GateSettings,
    ModelResult,
    gate_failures,
    precondition_failures,
)
from uavseg.registry.history import (
    AliasChange,
    finish_interrupted_move,
    move_champion,
    sync_history,
    was_rolled_back,
)
from uavseg.registry.lookup import (
    champion_of,
    download,
    find_model,
    require_servable,
    resolve,
    resolve_champion,
)
from uavseg.registry.names import (
    NEW_VERSION_ALIAS,
    SERVED_ALIAS,
    ResolvedVersion,
    as_address,
    check_model_name,
    version_address,
)
from uavseg.settings import validate
from uavseg.storage.mirror import local_path

VERDICT_TAG = "gate"
MAX_TAG_LENGTH = 5000


def _compare(
    pins: Sequence[ResolvedVersion], dataset: Dataset, split: str, protocol: Protocol, device: str
) -> GateComparison:
    """`pins` are the challenger, then the champion if there is one."""
    segmenters = [Segmenter.open(download(pin.address), device) for pin in pins]
    tallies = [PerImageScores.of(segmenter, dataset, split, protocol) for segmenter in segmenters]
    largest = max(dataset.split(split), key=lambda sample: sample.width * sample.height)
    paces = seconds_per_megapixel(segmenters, dataset, largest)
    new, *old = (
        ModelResult(version=pin.version, scores=tally.scores, seconds_per_megapixel=pace)
        for pin, tally, pace in zip(pins, tallies, paces, strict=True)
    )
    return GateComparison(
        conditions=f"{dataset.manifest.name} {split}, protocol {protocol.name}",
        images=len(tallies[0].overlaps),
        challenger=new,
        champion=old[0] if old else None,
        gain=new.scores.miou - old[0].scores.miou if old else None,
        interval=gain_interval(tallies[0].overlaps, tallies[1].overlaps) if old else None,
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
) -> Decision:
    """Make `model` (an address, or a name for its challenger) the champion if it passes the gate.

    A refusal is a result, not an error. `force` skips the gate, and takes no dataset. An `unattended`
    run, which may well find the same bundle again, never undoes a person's rollback.
    """
    rules, scoring = validate(GateSettings, limits or {}), choose("protocol", protocol, PROTOCOLS)
    if force == (dataset is not None) or (force and (limits or split or protocol != "standard")):
        raise UserError("Give a dataset to compare on, or --force alone to promote without a comparison.")
    challenger = resolve(as_address(model, NEW_VERSION_ALIAS))
    finish_interrupted_move(challenger.name)
    champion = resolve_champion(challenger.name)
    previous = champion.version if champion else None
    subject: dict[str, Any] = {"name": challenger.name, "version": challenger.version, "previous": previous}
    if previous == challenger.version:
        return Decision(**subject, promoted=True)
    if unattended and was_rolled_back(challenger):
        reason = f"It was rolled back. To try it again, run `uavseg promote {challenger.address} DATASET`."
        return Decision(**subject, promoted=False, reasons=[reason])

    reasons, comparison, evidence = [], None, ""
    if dataset is not None:
        data = Dataset.open(local_path(dataset))
        split = split or default_split(data)
        pins = {NEW_VERSION_ALIAS: challenger} | ({SERVED_ALIAS: champion} if champion else {})
        models = {role: Bundle.open(download(pin.address)).info for role, pin in pins.items()}
        if not (reasons := list(precondition_failures(models, data.split(split)))):
            comparison = _compare(list(pins.values()), data, split, scoring, device)
            reasons = list(gate_failures(comparison, rules))
            evidence = f"{comparison.summary} Dataset digest {data.manifest.digest[:12]}."
    if not reasons:
        require_servable(challenger)
        if not move_champion(challenger, previous, "forced" if force else "promoted", evidence):
            reasons = ["The champion changed during the comparison. Promote it again."]

    decision = Decision(**subject, promoted=not reasons, reasons=reasons, comparison=comparison)
    note = " ".join(["Refused." if reasons else "Forced." if force else "Passed.", evidence, *reasons])
    with connect() as client:
        client.set_model_version_tag(
            challenger.name, str(challenger.version), VERDICT_TAG, note.strip()[:MAX_TAG_LENGTH]
        )
    return decision


def rollback(name: str) -> AliasChange:
    """Give the alias back to the champion before this one. Repeating it goes further back."""
    check_model_name(name)
    # Whoever repeats a rollback that seemed to fail does not mean to go back twice.
    if (interrupted := finish_interrupted_move(name)) and interrupted.action == "rolled back":
        return interrupted
    versions = sync_history(name)
    with connect() as client:
        champion = champion_of(find_model(client, name))
        kept = {int(version.version) for version in client.search_model_versions(f"name = '{name}'")}
    # If the alias itself was deleted, the last champion is the one to go back to.
    earlier = [version for version in versions if version in kept and version != champion]
    if not earlier:
        raise UserError(
            f"{name} has no earlier {SERVED_ALIAS} to go back to. Choose a version with "
            f"`uavseg promote models:/{name}/VERSION --force`."
        )
    target = resolve(version_address(name, earlier[-1]))
    require_servable(target)
    if move := move_champion(target, champion, "rolled back"):
        return move
    raise UserError(f"The {SERVED_ALIAS} of {name} changed meanwhile. See `uavseg history {name}`.")
