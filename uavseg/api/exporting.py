"""Exporting models."""

from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from uavseg.errors import UserError, unknown_name_error
from uavseg.model_uri import model_folder
from uavseg.storage.atomic import require_own_folder
from uavseg.storage.mirror import local_path
from uavseg.storage.paths import Location, local_output

if TYPE_CHECKING:
    from uavseg.classes import Colour
    from uavseg.export.deepness import DeepnessModel
    from uavseg.inference.bundle import Bundle

FORMATS = ("bundle", "deepness")


def export(
    run: Location,
    out: Location,
    head: str = "0",
    dataset: Location | None = None,
    metres_per_pixel: float | None = None,
    format: str = "bundle",
    rename: Mapping[str, str] | None = None,
    colours: "Mapping[str, str | Colour] | None" = None,
) -> "Bundle | DeepnessModel":
    """Export a run's `head`, which is a dataset's name or number, or copy a finished model with changes.

    With the head's `dataset`, an 8-bit graph is tried and the flag for unfamiliar imagery is fitted.
    `metres_per_pixel` states the ground resolution of the training images. `rename` gives classes new names,
    and `colours` gives them new colours by those names. The format `deepness` writes one ONNX file for QGIS
    and WebODM. Without `head` and `dataset`, `run` may also be a bundle or a models:/ URI, which is copied.
    What is exported holds no thumbnails or positions of the training images.
    """
    from uavseg.export.changes import with_colours, with_names, with_resolution
    from uavseg.export.folder import copy_bundle
    from uavseg.inference.bundle import Bundle, BundleInfo

    if format not in FORMATS:
        raise unknown_name_error("format", format, FORMATS)
    if format == "deepness" and colours:
        raise UserError("Deepness and GeoDeep read no colours from a model. Leave out --colour.")
    target = local_output(out)
    if format == "bundle":
        require_own_folder(target, BundleInfo.FILE)
    has_changes = format != "bundle" or metres_per_pixel is not None or rename or colours
    with TemporaryDirectory(prefix="uavseg-") as scratch:
        if head == "0" and not dataset and (has_changes or not _is_run(run)):
            bundle = Bundle.open(model_folder(run))
        else:
            bundle = _export_head(run, Path(scratch), head, dataset)
        info = with_resolution(bundle.info, metres_per_pixel)
        info = with_colours(with_names(info, rename or {}), colours or {})
        if format == "bundle":
            return copy_bundle(bundle, info, target)
        from uavseg.export.deepness import write_deepness

        return write_deepness(bundle, info, target)


def _is_run(location: Location) -> bool:
    return (model_folder(location) / "run.json").is_file()


def _export_head(run: Location, out: Path, head: str, dataset: Location | None) -> "Bundle":
    from uavseg.data.dataset import Dataset
    from uavseg.training.run.export import export

    return export(local_path(run), out, head, Dataset.open(local_path(dataset)) if dataset else None)
