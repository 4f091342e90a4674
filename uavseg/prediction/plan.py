"""What a prediction will read and write, settled before any of it starts."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Any, get_args

from uavseg.errors import UserError
from uavseg.imaging.bands import COLOURS
from uavseg.imaging.shapefile import with_parts
from uavseg.prediction.settings import LayerFormat, PredictSettings
from uavseg.prediction.sources import InputFile, Kind, find_sources
from uavseg.storage.paths import S3_SCHEME, Location
from uavseg.storage.transfer import transfer_all

if TYPE_CHECKING:
    from uavseg.prediction.zones import ZoneFile

TABLE_FILE, SHEET_FILE, CVAT_FILE = "photos.csv", "photos.html", "cvat.zip"
COUNTS_FILE, _POSITIONS_FILE = "counts.csv", "photos.{}"

_SUFFIXES: dict[Kind, dict[str, str]] = {
    "photo": {
        "mask": ".png",
        "overlay": ".overlay.jpg",
        "confidence": ".confidence.png",
        "objects": ".objects.geojson",
    },
    "raster": {
        "mask": ".tif",
        "areas": ".areas.csv",
        "unfamiliar": ".unfamiliar.tif",
        "overlay": ".overlay.jpg",
        "confidence": ".confidence.tif",
        "polygons": ".{polygons}",
        "zones": ".zones.csv",
        "objects": ".objects.{layers}",
        "points": ".points.{layers}",
        "counts": ".counts.csv",
        "zone_counts": ".zone-counts.csv",
    },
    "video": {"video": ".overlay.mp4", "frames": ".frames.csv"},
}
_SETTING_NEEDS: dict[str, tuple[Kind, ...]] = {
    "polygons": ("raster",),
    "zones": ("raster",),
    "boundary": ("raster",),
    "confidence": ("photo", "raster"),
    "count": ("photo", "raster"),
    "dsm": ("raster",),
    "cvat": ("photo",),
    "frame_step": ("video",),
}


@dataclass(frozen=True)
class PredictJob:
    """One input, and the files that it will give."""

    source: InputFile
    kind: Kind
    stem: str
    outputs: dict[str, str]
    """The names of its outputs, by what they hold."""


@dataclass(frozen=True)
class PredictPlan:
    """All jobs of a prediction, with its settings."""

    jobs: list[PredictJob]
    settings: PredictSettings
    with_summary: bool
    """Whether the photos get a table and a contact sheet."""
    skipped: dict[str, str]
    """Why each file that looks like imagery is not read, by its location."""

    @cached_property
    def zones(self) -> "ZoneFile | None":
        return _read_polygons(self.settings.zones, self.settings.zone_field)

    @cached_property
    def boundary(self) -> "ZoneFile | None":
        return _read_polygons(self.settings.boundary)

    @property
    def positions_file(self) -> str:
        """The layer that the photos with GPS tags get beside their table."""
        return _POSITIONS_FILE.format(self.settings.layer_format or self.settings.polygons or "geojson")

    def jobs_of(self, kind: Kind) -> list[PredictJob]:
        """Return the jobs for photos, rasters or videos."""
        return [job for job in self.jobs if job.kind == kind]

    def output_names(self) -> list[str]:
        """Return the name of every file that will be written."""
        names = [name for job in self.jobs for name in with_parts(*job.outputs.values())]
        names += with_parts(TABLE_FILE, SHEET_FILE, self.positions_file) * self.with_summary
        names += [COUNTS_FILE] * bool(self.settings.count and self.jobs_of("photo"))
        return names + [CVAT_FILE] * bool(self.settings.cvat)

    def unrequested_outputs(self) -> dict[str, list[str]]:
        """Return, by mask, the names of the outputs that other settings would give."""
        requested, formats = set(self.output_names()), get_args(LayerFormat)

        def names(job: PredictJob) -> set[str]:
            suffixes = _SUFFIXES[job.kind].values()
            own = {
                job.stem + each.format(polygons=kind, layers=kind) for each in suffixes for kind in formats
            }
            return own | {COUNTS_FILE, *map(_POSITIONS_FILE.format, formats)} if job.kind == "photo" else own

        return {
            job.outputs["mask"]: sorted(names(job) - requested) for job in self.jobs if "mask" in job.outputs
        }

    def input_locations(self) -> list[str]:
        """Return every file that will be read."""
        files = [file for job in self.jobs for file in job.source.files.values()]
        others = self.settings.zones, self.settings.boundary, self.settings.dsm, self.settings.dtm
        return files + [file for file in others if file]


def _read_polygons(location: str | None, name_field: str | None = None) -> "ZoneFile | None":
    if not location:
        return None
    from uavseg.prediction.zones import ZoneFile  # It needs the GIS libraries, which are optional.

    return ZoneFile.read(location, name_field)


def _make_job(source: InputFile, kind: Kind, stem: str, values: dict[str, Any]) -> PredictJob:
    """An output is left out if its entry in `values` is false."""
    outputs = {
        content: stem + suffix.format(**values)
        for content, suffix in _SUFFIXES[kind].items()
        if values.get(content, True)
    }
    return PredictJob(source, kind, stem, outputs)


def _clashing(jobs: list[PredictJob]) -> list[PredictJob]:
    # Outputs get copied to disks that do not tell letter cases apart.
    uses = Counter(name.casefold() for job in jobs for name in job.outputs.values())
    return [job for job in jobs if any(uses[name.casefold()] > 1 for name in job.outputs.values())]


def _name_jobs(sources: list[InputFile], kinds: list[Kind], values: dict[str, Any]) -> list[PredictJob]:
    """Tell equal names apart by the folders above the inputs, and then by their extensions."""
    if len({source.name.casefold() for source in sources}) < len(sources):
        paths = [PurePosixPath("/", source.location.removeprefix(S3_SCHEME)) for source in sources]
        top = os.path.commonpath([path.parent for path in paths])
        sources = [
            replace(source, name=str(path.relative_to(top)))
            for source, path in zip(sources, paths, strict=True)
        ]
    jobs = [
        _make_job(source, kind, str(PurePosixPath(source.name).with_suffix("")), values)
        for source, kind in zip(sources, kinds, strict=True)
    ]
    alike = {job.source.location for job in _clashing(jobs)}
    jobs = [
        _make_job(job.source, job.kind, job.source.name, values) if job.source.location in alike else job
        for job in jobs
    ]
    if clashing := _clashing(jobs):
        locations = " and ".join(job.source.location for job in clashing[:2])
        raise UserError(f"{locations} would give outputs of the same name. Rename one of them.")
    return jobs


def make_plan(
    inputs: Sequence[Location],
    settings: PredictSettings,
    bands: Sequence[str] = COLOURS,
    flags_unfamiliar: bool = False,
) -> PredictPlan:
    """List the inputs for a model with these `bands`, and give each the names of its outputs."""
    if not inputs:
        raise UserError("There is no input. Give a photo, a GeoTIFF, a video or a folder of them.")
    sources, skipped, has_folder = find_sources(*inputs, bands=(*bands, *settings.bands))
    kinds = transfer_all(InputFile.kind, sources, "Looking at the inputs")
    for key, users in _SETTING_NEEDS.items():
        if getattr(settings, key) and not set(users) & set(kinds):
            wanted = " or ".join(users).replace("raster", "georeferenced raster")
            raise UserError(f"The setting {key} needs a {wanted}, and the inputs have none. Leave it out.")
    photos = kinds.count("photo")
    with_summary = photos > 1 or (photos == 1 and has_folder)
    if settings.layer_format and not (with_summary or (settings.count and "raster" in kinds)):
        raise UserError(
            "The setting layer_format needs a raster's counts or a folder of photos. Leave it out."
        )
    values = settings.model_dump() | dict.fromkeys(("objects", "points", "counts"), settings.count)
    values |= {
        "unfamiliar": flags_unfamiliar,
        "zone_counts": settings.count and settings.zones,
        "layers": settings.layer_format or settings.polygons or "gpkg",
    }
    return PredictPlan(_name_jobs(sources, kinds, values), settings, with_summary, skipped)
