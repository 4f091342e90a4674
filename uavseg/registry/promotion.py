"""Moving the `champion` alias: forward through the gate, and back."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from uavseg.data.dataset import Dataset
from uavseg.data.lineage import describe_untraced, find_seen, untraced_images
from uavseg.errors import UserError
from uavseg.evaluation.comparison import compare_models
from uavseg.evaluation.evaluate import default_split
from uavseg.evaluation.protocols import Protocol
from uavseg.inference.bundle import Bundle
from uavseg.inference.segmenter import Segmenter
from uavseg.registry import gate, history, lookup
from uavseg.registry.client import connect
from uavseg.registry.names import CHALLENGER, CHAMPION, ResolvedVersion, as_address, version_address
from uavseg.storage.mirror import local_path

VERDICT_TAG = "gate"
MAX_TAG_LENGTH = 5000


class GateInputs(NamedTuple):
    """The dataset, protocol and limits with which the gate judges a challenger."""

    dataset: Dataset
    split: str | None
    protocol: Protocol
    settings: gate.GateSettings
    device: str


def _untraced_failures(challenger: Bundle, datasets: Sequence[Dataset]) -> Iterator[str]:
    if untraced := untraced_images(challenger.folder, challenger.info.lineage.trained_on, datasets):
        yield (
            f"{describe_untraced(len(untraced))} Name the datasets that it, its starting model and its "
            "teacher trained on with --set trained_on=DATASET,DATASET, or accept the risk with "
            "--set allow_untraced=true."
        )


def _run_gate(
    versions: Sequence[ResolvedVersion], inputs: GateInputs
) -> tuple[gate.GateComparison | None, list[str]]:
    """Compare the challenger, which comes first, with any champion, and list the reasons to refuse it."""
    bundles = [Bundle.open(lookup.download(each.address)) for each in versions]
    if reasons := list(gate.interface_changes(bundles[0].info, bundles[-1].info)):
        return None, reasons
    # The champion in other colours can show no gain, and loses nothing.
    if len(bundles) > 1 and bundles[0].info.is_copy_of(bundles[1].info):
        return None, []
    split = inputs.split or default_split(inputs.dataset)
    held_out = inputs.dataset.split(split)
    others = [Dataset.open(local_path(location)) for location in inputs.settings.trained_on]
    seen = [find_seen(b.folder, b.info.lineage.trained_on, inputs.dataset, held_out, others) for b in bundles]
    reasons = list(gate.leak_failures(held_out, seen[0]))
    if not reasons and not inputs.settings.allow_untraced:
        reasons += _untraced_failures(bundles[0], [inputs.dataset, *others])
    if reasons:
        return None, reasons
    samples = gate.fair_samples(held_out, seen[0], seen[-1])
    segmenters = [Segmenter.open(bundle.folder, inputs.device) for bundle in bundles]
    measured = compare_models(segmenters, inputs.dataset, samples, inputs.protocol)
    new, *old = (
        gate.ModelResult(version=each.version, scores=scores, seconds_per_megapixel=seconds)
        for each, scores, seconds in zip(
            versions, measured.present_class_scores, measured.seconds_per_megapixel, strict=True
        )
    )
    comparison = gate.GateComparison(
        conditions=f"{inputs.dataset.manifest.name} {split}, protocol {inputs.protocol.name}",
        images=measured.images,
        images_left_out=len(held_out) - len(samples),
        images_seen_by_champion=sum(sample.name in seen[-1] for sample in samples),
        challenger=new,
        champion=old[0] if old else None,
        gain=new.scores.miou - old[0].scores.miou if old else None,
        interval=measured.gain_interval,
    )
    return comparison, list(gate.gate_failures(comparison, inputs.settings))


def promote(model: str, inputs: GateInputs | None, unattended: bool) -> gate.Decision:
    """Move the champion alias to `model` if it passes the gate. Without `inputs`, the move is forced."""
    challenger = lookup.resolve(as_address(model, CHALLENGER))
    history.finish_interrupted_move(challenger.name)
    champion = lookup.resolve_champion(challenger.name)
    previous = champion.version if champion else None
    subject: dict[str, Any] = {"name": challenger.name, "version": challenger.version, "previous": previous}
    if previous == challenger.version:
        return gate.Decision(**subject, promoted=True)
    if unattended and (history.was_rolled_back(challenger) or history.failed_as_canary(challenger)):
        reason = (
            "It was rolled back, or failed as a canary. To try it again, run "
            f"`uavseg promote {challenger.address} DATASET`."
        )
        return gate.Decision(**subject, promoted=False, reasons=[reason])

    comparison, reasons = _run_gate([challenger, *filter(None, [champion])], inputs) if inputs else (None, [])
    evidence = ""
    if inputs and comparison:
        evidence = f"{comparison.summary} Dataset digest {inputs.dataset.manifest.digest[:12]}."
    if not reasons:
        lookup.require_servable(challenger)
        if not history.move_champion(challenger, previous, "promoted" if inputs else "forced", evidence):
            reasons = ["The champion changed during the comparison. Promote it again."]

    decision = gate.Decision(**subject, promoted=not reasons, reasons=reasons, comparison=comparison)
    note = " ".join(["Refused." if reasons else "Passed." if inputs else "Forced.", evidence, *reasons])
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
            f"{name} has no earlier {CHAMPION} to go back to. Choose a version with "
            f"`uavseg promote models:/{name}/VERSION --force`."
        )
    target = lookup.resolve(version_address(name, earlier[-1]))
    lookup.require_servable(target)
    if move := history.move_champion(target, champion, "rolled back"):
        return move
    raise UserError(f"The {CHAMPION} of {name} changed meanwhile. See `uavseg history {name}`.")
