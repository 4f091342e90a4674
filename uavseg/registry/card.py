"""The model card: a version's training data, scores, speed and limits."""

from collections.abc import Iterator, Mapping

from uavseg.evaluation.evaluate import Evaluation
from uavseg.imaging.bands import band_names
from uavseg.imaging.decode import MAX_PIXELS
from uavseg.inference.bundle import BundleInfo
from uavseg.registry.links import pipeline_run_page
from uavseg.reports.markdown import escape, link, table

CARD_FILE = "model-card.md"
SOURCE_SETTINGS = {
    "start_from": "Fine-tuned from",
    "teacher": "Taught by",
    "unlabelled": "On the unlabelled photos of",
}
"""The settings that name what a model learnt from beside its datasets, and the card's words for each."""
WEAK_IOU = 0.5
# The width of the column in MLflow's database.
MAX_DESCRIPTION = 5000


def _limits(info: BundleInfo, evaluation: Evaluation) -> Iterator[str]:
    yield "Every pixel gets one of the classes below, also where the image shows none of them."
    yield "The scores hold for imagery like the data above; other sites, seasons and cameras are untested."
    if info.metres_per_pixel:
        yield (
            f"It learnt at {100 * info.metres_per_pixel:.3g} cm per pixel. Imagery whose resolution is known "
            "is resampled to that; other photos should be taken at it."
        )
    else:
        yield (
            "The ground resolution of its data is unknown. Fly at the height at which that was taken, or "
            "state it with `uavseg export --metres-per-pixel`."
        )
    bands = ", ".join(band_names(info.bands))
    yield f"It takes the bands {bands}, and photos of up to {MAX_PIXELS // 10**6} megapixels."
    if weak := [row.name for row in evaluation.per_class if row.pixels and (row.iou or 0) < WEAK_IOU]:
        yield f"IoU is under {WEAK_IOU:.0%} for: {', '.join(weak)}."
    yield from evaluation.notes


def _sources(tags: Mapping[str, str]) -> Iterator[str]:
    for role, words in SOURCE_SETTINGS.items():
        if role in tags:
            digest = tags.get(f"{role}_digest")
            yield f"{words} {escape(tags[role])}" + (f" (digest {escape(digest[:12])})." if digest else ".")


def model_card(
    name: str, info: BundleInfo, evaluation: Evaluation, sources: Mapping[str, str], selection: str | None
) -> str:
    """Write the card as Markdown. `sources` are the version's tags for `SOURCE_SETTINGS`."""
    lineage = info.lineage
    run_page = pipeline_run_page()
    classes = [
        (label.name, label.id, f"{row.pixels:,}", *map(row.format, ("iou", "precision", "recall")))
        for label, row in zip(info.classes, evaluation.per_class, strict=True)
    ]
    parts = [
        f"# {escape(name)}",
        "It has no held-out scores." if evaluation.images_trained_on else escape(evaluation.summary),
        f"{evaluation.images:,} images were scored. Bundle digest `{info.digest}`.",
        *([link("Open the Kubeflow run that made this version", run_page)] if run_page else []),
        "## Data",
        f"Preset {escape(lineage.settings['preset'])}, after {lineage.step:,} steps on "
        f"{len(lineage.trained_on):,} images.",
        table(("dataset", "source", "digest"), [(d.name, d.source, d.digest[:12]) for d in lineage.datasets]),
        *_sources(sources),
        *([escape(selection)] if selection else []),
        "## Speed",
        f"{evaluation.megapixels_per_second:.3g} megapixels a second with {evaluation.engine}, on the "
        f"machine that scored it, in tiles of about {info.tiling.size} pixels.",
        *([escape(info.int8)] if info.int8 else []),
        "## Limits",
        "\n".join(f"- {escape(limit)}" for limit in _limits(info, evaluation)),
        "## Classes",
        table(("class", "id", "scored pixels", "IoU %", "precision %", "recall %"), classes),
    ]
    return "\n\n".join(parts) + "\n"


def description(card: str) -> str:
    """Cut the card, at a line, to the length that MLflow allows for a version's description."""
    if len(card) <= MAX_DESCRIPTION:
        return card
    rest = f"\n\nThe rest is in {CARD_FILE}, among this version's files."
    return card[: MAX_DESCRIPTION - len(rest)].rpartition("\n")[0] + rest
