"""Everything that is written for one raster."""

from pathlib import Path
from typing import TYPE_CHECKING

from rasterio.io import DatasetReader

from uavseg.imaging import rasters
from uavseg.imaging.encode import encode_jpeg
from uavseg.prediction.context import PredictContext
from uavseg.prediction.plan import PredictJob
from uavseg.prediction.raster.areas import write_areas, write_zone_areas
from uavseg.prediction.raster.mosaic import Mosaic, open_checked

if TYPE_CHECKING:
    from uavseg.prediction.raster.zones import ZoneFile

OVERLAY_SIDE = 4096


def _write_overlay(
    path: Path, work: PredictContext, raster: DatasetReader, name: str, mask: DatasetReader
) -> None:
    shrink = max(1, max(mask.shape) / OVERLAY_SIDE)
    shape = max(1, round(mask.height / shrink)), max(1, round(mask.width / shrink))
    white_level = work.segmenter.info.normalisation.white_level
    photo = rasters.read_window(raster, name, white_level=white_level, out_shape=shape)
    tinted = work.tinted(photo.rgb, mask.read(1, out_shape=shape))
    if photo.valid is not None:
        tinted[~photo.valid] = 255
    path.write_bytes(encode_jpeg(tinted))


def predict_raster(work: PredictContext, job: PredictJob, zone_file: "ZoneFile | None") -> None:
    """Each output is made only if it is missing, so asking for one more does not run the model again."""
    settings, once, files, name = work.settings, work.outbox.once, job.files, job.source.location
    with open_checked(job, work.segmenter.info, settings) as raster:
        zones = zone_file.on(raster) if zone_file else None
        if zones and not zones.touch(raster.width, raster.height):
            work.note(f"No zone of {settings.zones} lies on {job.source.name}.")
        mosaic = Mosaic(work, job, raster)
        mosaic.write()
        with rasters.open_raster(work.outbox.folder / files["mask"], files["mask"]) as mask:
            once(mosaic.key, files["areas"], lambda path: write_areas(path, work, mask))
            if zones:
                key: object = [mosaic.key, zones.digest]
                once(key, files["zones"], lambda path: write_zone_areas(path, work, mask, zones))
            if settings.overlay:
                once(
                    mosaic.key, files["overlay"], lambda path: _write_overlay(path, work, raster, name, mask)
                )
            if settings.polygons:
                from uavseg.prediction.raster.polygons import write_polygons

                key = [mosaic.key, settings.min_area, settings.simplify]
                once(key, files["polygons"], lambda path: write_polygons(path, job.stem, work, mask))
