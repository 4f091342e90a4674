"""Moving the `champion` alias: forward through the gate, and back."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from uavseg.data.dataset import Dataset, Sample
from uavseg.data.lineage import find_seen, untraced_images
from uavseg.errors import UserError
from uavseg.evaluation.comparison import compare_models
from uavseg.evaluation.evaluate import default_split
from uavseg.evaluation.protocols import Protocol
from uavseg.inference.bundle import Bundle
from uavseg.inference.segmenter import Segmenter
from uavseg.registry import gate, history, lookup
from uavseg.registry.client import connect
from uavseg.registry.names import CHALLENGER, SERVED_ALIAS, ResolvedVersion, as_address, version_address
from uavseg.storage.mirror import local_path

VERDICT_TAG = "gate"
MAX_TAG_LENGTH = 5000


class GateTest(NamedTuple):
    """The images on which, and the rules by which, a challenger is judged."""

    dataset: Dataset
    split: str | None
    protocol: Protocol
    settings: gate.GateSettings
    device: str


def _unseen_samples(bundles: Sequence[Bundle], split: str, test: GateTest) -> tuple[list[Sample], list[str]]:
    """Return the split's samples that no model has seen, and any reasons not to compare on them."""
    samples, challenger = test.dataset.split(split), bundles[0]
    others = [Dataset.open(local_path(location)) for location in test.settings.trained_on]
    seen = [
        find_seen(each.folder, each.info.lineage.trained_on, test.dataset, samples, others)
        for each in bundles
    ]
    untraced = untraced_images(challenger.folder, challenger.info.lineage.trained_on, [test.dataset, *others])
    unseen = [sample for sample in samples if not any(sample.name in names for names in seen)]
    reasons = list(gate.leak_failures(samples, seen))
    if untraced and not reasons and not test.settings.allow_untraced:
        reasons.append(
            f"{len(untraced):,} of the images that it learnt from have no fingerprints, as in models of "
            "uavseg 0.1.0, and may be copies of the held-out ones. Name the datasets that it, its starting "
            "model and its teacher trained on with --set trained_on=DATASET,DATASET, or accept the risk "
            "with --set allow_untraced=true."
        )
    return unseen, reasons


def _run_gate(
    contenders: Sequence[ResolvedVersion], test: GateTest
) -> tuple[gate.GateComparison | None, list[str]]:
    """Compare the challenger, which comes first, with any champion, and list the reasons to refuse it."""
    bundles = [Bundle.open(lookup.download(each.address)) for each in contenders]
    if reasons := list(gate.interface_changes(bundles[0].info, bundles[-1].info)):
        return None, reasons
    split = test.split or default_split(test.dataset)
    samples, reasons = _unseen_samples(bundles, split, test)
    if reasons:
        return None, reasons
    segmenters = [Segmenter.open(bundle.folder, test.device) for bundle in bundles]
    measured = compare_models(segmenters, test.dataset, samples, test.protocol)
    new, *old = (
        gate.ModelResult(version=each.version, scores=scores, seconds_per_megapixel=seconds)
        for each, scores, seconds in zip(
            contenders, measured.shown_class_scores, measured.seconds_per_megapixel, strict=True
        )
    )
    comparison = gate.GateComparison(
        conditions=f"{test.dataset.manifest.name} {split}, protocol {test.protocol.name}",
        images=measured.images,
        images_left_out=len(test.dataset.split(split)) - len(samples),
        challenger=new,
        champion=old[0] if old else None,
        gain=new.scores.miou - old[0].scores.miou if old else None,
        interval=measured.gain_interval,
    )
    return comparison, list(gate.gate_failures(comparison, test.settings))


def promote(model: str, test: GateTest | None, unattended: bool) -> gate.Decision:
    """Move the champion alias to `model` if it passes `test`. Without a test, the move is forced."""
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

    comparison, reasons = _run_gate([challenger, *filter(None, [champion])], test) if test else (None, [])
    evidence = ""
    if test and comparison:
        evidence = f"{comparison.summary} Dataset digest {test.dataset.manifest.digest[:12]}."
    if not reasons:
        lookup.require_servable(challenger)
        if not history.move_champion(challenger, previous, "promoted" if test else "forced", evidence):
            reasons = ["The champion changed during the comparison. Promote it again."]

    decision = gate.Decision(**subject, promoted=not reasons, reasons=reasons, comparison=comparison)
    note = " ".join(["Refused." if reasons else "Passed." if test else "Forced.", evidence, *reasons])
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
