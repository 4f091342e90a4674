"""What a prediction will read and write, settled before any of it starts."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

from uavseg.errors import UserError
from uavseg.prediction.settings import PredictSettings
from uavseg.prediction.sources import InputFile, Kind, find_sources
from uavseg.storage.paths import S3_SCHEME, Location
from uavseg.storage.transfer import transfer_all

TABLE_FILE, SHEET_FILE, CVAT_FILE = "photos.csv", "photos.html", "cvat.zip"

_SUFFIXES: dict[Kind, dict[str, str]] = {
    "photo": {"mask": ".png", "overlay": ".overlay.jpg", "confidence": ".confidence.png"},
    "raster": {
        "mask": ".tif",
        "areas": ".areas.csv",
        "overlay": ".overlay.jpg",
        "confidence": ".confidence.tif",
        "polygons": ".{polygons}",
        "zones": ".zones.csv",
    },
    "video": {"video": ".overlay.mp4", "frames": ".frames.csv"},
}
_SETTING_NEEDS: dict[str, tuple[Kind, ...]] = {
    "polygons": ("raster",),
    "zones": ("raster",),
    "confidence": ("photo", "raster"),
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

    def unrequested_outputs(self) -> list[str]:
        """Return the names of the outputs that other settings would give."""
        suffixes = {
            end.format(polygons=kind) for end in _SUFFIXES[self.kind].values() for kind in ("gpkg", "geojson")
        }
        return sorted({self.stem + suffix for suffix in suffixes} - {*self.outputs.values()})


@dataclass(frozen=True)
class PredictPlan:
    """All jobs of a prediction, with its settings."""

    jobs: list[PredictJob]
    settings: PredictSettings
    with_summary: bool
    """Whether the photos get a table and a contact sheet."""

    def jobs_of(self, kind: Kind) -> list[PredictJob]:
        """Return the jobs for photos, rasters or videos."""
        return [job for job in self.jobs if job.kind == kind]

    def output_names(self) -> list[str]:
        """Return the name of every file that will be written."""
        names = [name for job in self.jobs for name in job.outputs.values()]
        return names + [TABLE_FILE, SHEET_FILE] * self.with_summary + [CVAT_FILE] * bool(self.settings.cvat)

    def input_locations(self) -> list[str]:
        """Return every file that will be read."""
        return [job.source.location for job in self.jobs] + list(filter(None, [self.settings.zones]))


def _make_job(source: InputFile, kind: Kind, stem: str, settings: PredictSettings) -> PredictJob:
    values = settings.model_dump()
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


def _name_jobs(sources: list[InputFile], kinds: list[Kind], settings: PredictSettings) -> list[PredictJob]:
    """Tell equal names apart by the folders above the inputs, and then by their extensions."""
    if len({source.name.casefold() for source in sources}) < len(sources):
        paths = [PurePosixPath("/", source.location.removeprefix(S3_SCHEME)) for source in sources]
        top = os.path.commonpath([path.parent for path in paths])
        sources = [
            replace(source, name=str(path.relative_to(top)))
            for source, path in zip(sources, paths, strict=True)
        ]
    jobs = [
        _make_job(source, kind, str(PurePosixPath(source.name).with_suffix("")), settings)
        for source, kind in zip(sources, kinds, strict=True)
    ]
    alike = {job.source for job in _clashing(jobs)}
    jobs = [
        _make_job(job.source, job.kind, job.source.name, settings) if job.source in alike else job
        for job in jobs
    ]
    if clashing := _clashing(jobs):
        locations = " and ".join(job.source.location for job in clashing[:2])
        raise UserError(f"{locations} would both give files of one name. Rename one of them.")
    return jobs


def make_plan(inputs: Sequence[Location], settings: PredictSettings) -> PredictPlan:
    """List the inputs, and give each the names of its outputs."""
    if not inputs:
        raise UserError("There is no input. Give a photo, a GeoTIFF, a video or a folder of them.")
    found = [find_sources(location) for location in inputs]
    sources = list({source.location: source for listed, _ in found for source in listed}.values())
    kinds = transfer_all(InputFile.kind, sources, "Looking at the inputs")
    for key, users in _SETTING_NEEDS.items():
        if getattr(settings, key) and not set(users) & set(kinds):
            wanted = " or ".join(users).replace("raster", "georeferenced raster")
            raise UserError(f"The setting {key} needs a {wanted}, and no input is one. Leave it out.")
    photos = kinds.count("photo")
    with_summary = photos > 1 or (photos == 1 and any(is_folder for _, is_folder in found))
    return PredictPlan(_name_jobs(sources, kinds, settings), settings, with_summary)
