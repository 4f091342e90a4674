"""From a run's best weights to a bundle."""

from pathlib import Path

from uavseg.data.dataset import Dataset
from uavseg.errors import UserError, unknown_name_error
from uavseg.export.bundle import write_bundle
from uavseg.export.int8 import Int8Crops
from uavseg.imaging.bands import band_names
from uavseg.inference.bundle import (
    Bundle,
    BundleInfo,
    Lineage,
    Normalisation,
    Tiling,
)
from uavseg.inference.tiling import round_up
from uavseg.networks.factory import build_network
from uavseg.training.data.sampler import TrainingBatches, ValidationBatches
from uavseg.training.presets import shape_settings
from uavseg.training.run.checkpoint import Checkpoint
from uavseg.training.run.info import RunInfo
from uavseg.training.settings import TrainSettings


def _head_index(run: RunInfo, head: str) -> int:
    names = [candidate.dataset.name for candidate in run.heads]
    numbers = [str(index) for index in range(len(names))]
    if names.count(head) > 1:
        raise UserError(f"Several heads are named '{head}'. Give the head's number, where 0 is the main one.")
    if head not in names + numbers:
        raise unknown_name_error("head", head, names + numbers)
    return names.index(head) if head in names and head not in numbers else int(head)


def is_trained_on(dataset: Dataset, digest: str) -> bool:
    """Return whether a head's dataset, which has this digest, is this one, with or without its hold-out."""
    return digest in (dataset.manifest.digest, dataset.without_holdout().manifest.digest)


def export(
    run_folder: Path, out: Path, head: str = "0", dataset: Dataset | None = None, int8: bool = True
) -> Bundle:
    """Export one head, by its dataset's name or its number. Only a graph that agrees with torch is kept.

    The head's `dataset` gives the reference for unfamiliar imagery and, with `int8`, an 8-bit graph.
    """
    run = RunInfo.read(run_folder)
    index, settings, shape = _head_index(run, head), run.settings, shape_settings(run.settings)
    chosen = run.heads[index]
    if dataset and not is_trained_on(dataset, chosen.dataset.digest):
        raise UserError(
            f"{dataset.folder} is not the dataset that this head was trained on, {chosen.dataset.name}. "
            "Give that one, or none to export without quantising."
        )
    checkpoint = Checkpoint.read(run_folder)
    whole = build_network(
        shape, [len(candidate.classes) for candidate in run.heads], band_names(chosen.bands)
    )
    state = checkpoint.state
    whole.load_state_dict(checkpoint.groups["best"] or checkpoint.groups["network"])
    network = whole.only_head(index).eval()
    tile = round_up(settings.tile_size or settings.crop_size)

    info = BundleInfo(
        classes=chosen.classes,
        bands=chosen.bands,
        network=shape.model_dump(exclude={"pretrained", "weights"}),
        normalisation=Normalisation(
            mean=network.mean.flatten().tolist(),
            std=network.std.flatten().tolist(),
            white_level=chosen.white_level,
        ),
        tiling=Tiling(
            size=tile,
            overlap=round(tile * settings.tile_overlap),
            stride=network.stride,
            scale=run.head_scale(index),
        ),
        metres_per_pixel=chosen.metres_per_pixel,
        lineage=Lineage(
            datasets=(chosen.dataset, *(other.dataset for other in run.heads if other is not chosen)),
            settings=settings.model_dump(mode="json"),
            code_version=run.code_version,
            step=state.best_step or state.step,
            mlflow_run_id=run.mlflow_run_id,
            trained_on=tuple(
                sorted(set(run.inherited_images).union(*(each.trained_on for each in run.heads)))
            ),
            class_pixels=chosen.class_pixels,
        ),
        hashes={},
    )
    dataset = dataset and dataset.with_bands(chosen.bands)
    crops = int8_crops(dataset, settings, info.tiling.scale) if dataset and int8 else None
    return write_bundle(network, info, out, run_folder, dataset, crops)


def int8_crops(dataset: Dataset, settings: TrainSettings, scale: tuple[float, float]) -> Int8Crops:
    """Return the training crops that calibrate an 8-bit graph, and the crops that check it."""
    settings = settings.model_copy(update={"scale": scale})
    single = settings.model_copy(update={"batch_size": 1, "crop_size": round_up(settings.crop_size)})
    training = TrainingBatches([dataset], single)
    # The check compares two forms of one model, so any labelled crops will do.
    split = "val" if any(dataset.manifest.class_pixels("val")) else "train"
    return Int8Crops(
        lambda number: training[number][0][0], ValidationBatches(dataset, settings, scale, split)
    )
