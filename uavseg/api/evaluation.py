"""Scoring models."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from uavseg.api.prediction import load_model
from uavseg.errors import choose
from uavseg.model_uri import model_folder
from uavseg.storage.mirror import local_path
from uavseg.storage.paths import Location, local_output

if TYPE_CHECKING:
    from uavseg.evaluation.evaluate import EvaluationResult
    from uavseg.evaluation.rounds import RoundComparison


def evaluate(
    model: Location,
    dataset: Location,
    split: str | None = None,
    protocol: str = "standard",
    out: Location | None = None,
    *,
    device: str = "auto",
    flip: bool = False,
    scales: Sequence[float | str] = (1,),
    include_seen: bool = False,
) -> "EvaluationResult":
    """Score a model at full resolution, and write the scores and an HTML report to `out` or the workspace.

    `split` defaults to test, or else val. `flip` and `scales` turn on test-time augmentation. Images
    that copy or overlap those that the model trained on are left out, unless `include_seen`.
    """
    from uavseg.data.dataset import Dataset
    from uavseg.evaluation.evaluate import evaluate
    from uavseg.evaluation.protocols import PROTOCOLS
    from uavseg.inference.bundle import Bundle

    rules, data = choose("protocol", protocol, PROTOCOLS), Dataset.open(local_path(dataset))
    folder = local_output(out) if out else None
    bundle = Bundle.open(model_folder(model))
    segmenter = load_model(bundle.folder, device=device, flip=flip, scales=scales)
    return evaluate(segmenter, bundle, data, rules, split, folder, include_seen)


def compare(
    model: Location, earlier: Location, dataset: Location, split: str | None = None, *, device: str = "auto"
) -> "RoundComparison":
    """Score a model and an `earlier` one on the same held-out images, and give the gain with its interval.

    `split` defaults to test, or else val. Images whose ground either model trained on are left out.
    """
    from uavseg.data.dataset import Dataset
    from uavseg.evaluation.rounds import compare_rounds
    from uavseg.inference.bundle import Bundle

    bundles = [Bundle.open(model_folder(each)) for each in (model, earlier)]
    return compare_rounds(bundles, Dataset.open(local_path(dataset)), split, device)
