"""A raster's objects as outlines and points, and their counts in all and by zone."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import asdict
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import shapely
from rasterio.io import DatasetReader
from rasterio.windows import Window

from uavseg.classes import LabelClass, nodata_id
from uavseg.imaging.grid import ground_resolution
from uavseg.imaging.layer_writer import Features, write_layer
from uavseg.imaging.rasters import open_raster
from uavseg.imaging.vectors import move_to_map
from uavseg.prediction.context import PredictContext
from uavseg.prediction.objects.find import ObjectFinder, Size, Tally, inner_points, usual_size
from uavseg.prediction.objects.heights import Heights, open_heights
from uavseg.prediction.plan import PredictJob
from uavseg.prediction.raster.polygons import describe_regions, in_pixel_counts
from uavseg.prediction.zones import Zones
from uavseg.reports.tables import write_table
from uavseg.storage.documents import file_digest

HEADER = ("class_id", "class", "count")
_OUTPUTS = ("objects", "points", "counts", "zone_counts")
_PLACE = "place"
"""The column of each object's x and y, in pixels."""


def count_raster(context: PredictContext, job: PredictJob) -> dict[str, Tally]:
    """Write the objects in a raster's mask unless they are there, and return their tallies by class."""
    output, counted = context.output, context.settings.counted_classes(context.segmenter.info)
    names = [name for kind, name in job.outputs.items() if kind in _OUTPUTS]
    mask_file = output.folder / job.outputs["mask"]
    with open_raster(mask_file, job.outputs["mask"]) as mask, open_heights(job, context.settings) as heights:
        zones = context.plan.zones.project_onto(mask) if context.plan.zones else None
        key = context.cache_key(
            job,
            file_digest(mask_file),
            names,
            [(label.name, area) for label, area in counted.items()],
            zones and zones.digest,
            heights and [file.info() for file in heights.above_ground.files],
        )
        if not (found := output.lookup(key)):
            found = _Counter(context, job, mask, counted).write(heights, zones)
            output.record(key, names, found)
    return {name: Tally(**tally) for name, tally in found.items()}


class _Counter:
    """Goes through one mask. Of each object, only a row of a few numbers stays in memory."""

    def __init__(
        self,
        context: PredictContext,
        job: PredictJob,
        mask: DatasetReader,
        counted: Mapping[LabelClass, float | None],
    ) -> None:
        self._context, self._job, self._mask, self._classes = context, job, mask, list(counted)
        resolution = ground_resolution(mask)
        self._finder = ObjectFinder(
            lambda box: mask.read(1, window=Window(*box)),
            *(mask.width, mask.height, nodata_id(context.classes), "Objects"),
            pixel_aspect=resolution.pixel_aspect,
            pixels_per_model_pixel=context.pixels_per_model_pixel(job, resolution.metres_per_pixel),
        )
        self._sizes = {
            label.id: Size(in_pixel_counts(area, mask), True) for label, area in counted.items() if area
        }
        unknown = [label.id for label, area in counted.items() if not area]
        self._sizes |= zip(unknown, map(usual_size, self._finder.area_histograms(unknown)), strict=True)

    def write(self, heights: Heights | None, zones: Zones | None) -> dict[str, Any]:
        """Write all outputs, and return the fields of each class's Tally."""
        rows: list[dict[str, np.ndarray]] = []
        self._write_layer("objects", "MultiPolygon", self._outlines(heights, rows))
        self._write_layer("points", "Point", map(self._points, rows))
        fields = {name: np.concatenate([each[name] for each in rows]) for name in ("class_id", _PLACE)}
        members = {label: fields["class_id"] == label.id for label in self._classes}
        counts = {label: int(member.sum()) for label, member in members.items()}
        with self._writing("counts") as path:
            write_table(path, HEADER, ((label.id, label.name, count) for label, count in counts.items()))
        if zones:
            by_class = {
                label: zones.count_points(fields[_PLACE][member]) for label, member in members.items()
            }
            table = (
                (name, label.id, label.name, in_zones[zone])
                for zone, name in enumerate(zones.names)
                for label, in_zones in by_class.items()
            )
            with self._writing("zone_counts") as path:
                write_table(path, ("zone", *HEADER), table)
        return {label.name: asdict(self._finder.tallies[label.id]) for label in self._classes}

    def _outlines(self, heights: Heights | None, rows: list[dict[str, np.ndarray]]) -> Iterator[Features]:
        """Yield the objects' outlines on the map, and add their fields and places to `rows`."""
        count = 0
        for outlines, ids in self._finder.objects(self._sizes):
            fields = {"object": np.arange(1, len(ids) + 1, dtype=np.int32) + count}
            fields |= describe_regions((outlines, ids), self._context, self._mask)
            if heights:
                fields["height_m"] = np.array(list(map(heights.of, outlines)), float)
            count += len(ids)
            rows.append(fields | {_PLACE: inner_points(outlines)})
            yield move_to_map(outlines, self._mask.transform), fields

    def _points(self, rows: Mapping[str, np.ndarray]) -> Features:
        fields = dict(rows)
        return move_to_map(shapely.points(fields.pop(_PLACE)), self._mask.transform), fields

    def _writing(self, kind: str) -> AbstractContextManager[Path]:
        return self._context.output.writing(self._job.outputs[kind])

    def _write_layer(self, kind: str, geometry_type: str, batches: Iterable[Features]) -> None:
        with self._writing(kind) as path:
            layer = f"{kind}_{PurePosixPath(self._job.stem).name}"
            write_layer(path, layer, self._mask.crs.to_wkt(), geometry_type, batches)
