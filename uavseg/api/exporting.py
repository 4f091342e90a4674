"""Exporting models."""

from typing import TYPE_CHECKING

from uavseg.model_uri import model_folder
from uavseg.storage.mirror import local_path
from uavseg.storage.paths import Location, local_output

if TYPE_CHECKING:
    from uavseg.inference.bundle import Bundle


def export(
    run: Location,
    out: Location,
    head: str = "0",
    dataset: Location | None = None,
    metres_per_pixel: float | None = None,
) -> "Bundle":
    """Export a run's `head`, a dataset's name or number. With that `dataset`, an 8-bit graph is tried.

    `metres_per_pixel` states the ground resolution of the training images. Given alone, it copies the
    finished model, so `run` may then also be a bundle or a models:/ address.
    """
    from uavseg.data.dataset import Dataset
    from uavseg.export.folder import copy_with_resolution
    from uavseg.inference.bundle import Bundle

    folder = local_output(out)
    if metres_per_pixel is not None and head == "0" and not dataset:
        return copy_with_resolution(Bundle.open(model_folder(run)), folder, metres_per_pixel)
    from uavseg.training.run.export import export

    bundle = export(local_path(run), folder, head, Dataset.open(local_path(dataset)) if dataset else None)
    return bundle if metres_per_pixel is None else copy_with_resolution(bundle, folder, metres_per_pixel)
