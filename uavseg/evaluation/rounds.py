"""Whether a round of corrections helped: two models' scores on ground that neither has trained on."""

from collections.abc import Sequence

from uavseg.classes import name_key
from uavseg.data.dataset import MIN_PLACES, Dataset
from uavseg.errors import UserError
from uavseg.evaluation.comparison import compare_models
from uavseg.evaluation.evaluate import default_split, samples_to_score
from uavseg.evaluation.metrics import Interval, Scores
from uavseg.evaluation.protocols import PROTOCOLS
from uavseg.inference.bundle import Bundle
from uavseg.inference.segmenter import Segmenter
from uavseg.storage.documents import Record


class RoundComparison(Record):
    """Two models' scores on the same held-out images."""

    split: str
    images: int
    images_left_out: int
    """How many of the split's images were not scored, because one of the models has seen their ground."""
    model: Scores
    earlier: Scores
    gain: float
    """The model's mIoU minus the earlier one's."""
    interval: Interval | None
    """The 95% confidence interval of the gain, if there are enough places for one."""

    def table(self) -> tuple[list[str], list[list[str]]]:
        """Return a header, and a row with both models' IoU for each class."""
        before = {name_key(row.name): row.format("iou") for row in self.earlier.per_class}
        rows = [
            [row.name, before.get(name_key(row.name), "n/a"), row.format("iou")]
            for row in self.model.per_class
        ]
        means = ["mean", self.earlier.format("miou"), self.model.format("miou")]
        return ["IoU %", "earlier", "model"], [*rows, means]

    @property
    def summary(self) -> str:
        """The gain, and whether it can be told from chance."""
        gain = f"mIoU changes by {100 * self.gain:+.1f} points on {self.images:,} {self.split} images"
        if not self.interval:
            return f"{gain}. With under {MIN_PLACES} independent places, that may be chance."
        low, high = self.interval
        verdict = "a real gain" if low > 0 else "a real loss" if high < 0 else "within chance"
        scope = "" if self.model.place_kind == "site" else " on this site"
        interval = f"{100 * low:+.1f} to {100 * high:+.1f}"
        return f"{gain}, with a 95% interval of {interval}. That is {verdict}{scope}."


def compare_rounds(
    bundles: Sequence[Bundle], dataset: Dataset, split: str | None, device: str
) -> RoundComparison:
    """Score a model and an earlier one on those images of a split that neither has seen."""
    samples = whole = dataset.split(split := split or default_split(dataset))
    for bundle in bundles:
        _, seen = samples_to_score(bundle, dataset, split)
        if not (samples := [sample for sample in samples if sample.name not in seen]):
            raise UserError(
                f"No {split} image of {dataset.folder} is new to both models, since {bundle.folder} trained "
                "on their ground. Compare runs that hold it out, or use `uavseg assess --compare`."
            )
    segmenters = [Segmenter.open(bundle.folder, device) for bundle in bundles]
    result = compare_models(segmenters, dataset, samples, PROTOCOLS["standard"])
    model, earlier = result.present_class_scores
    return RoundComparison(
        split=split,
        images=result.images,
        images_left_out=len(whole) - len(samples),
        model=model,
        earlier=earlier,
        gain=model.miou - earlier.miou,
        interval=result.gain_interval,
    )
