"""What a prediction will read and write, settled before any of it starts."""

import os
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

from uavseg.errors import UserError
from uavseg.prediction.output_dir import OutputDir
from uavseg.prediction.settings import PredictSettings
from uavseg.prediction.sources import InputFile, Kind, find_sources
from uavseg.storage.paths import S3_SCHEME, Location
from uavseg.storage.s3 import CONNECTIONS

TABLE_FILE, SHEET_FILE, CVAT_FILE = "photos.csv", "photos.html", "cvat.zip"

_ENDINGS: dict[Kind, dict[str, str]] = {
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
_USED_BY: dict[str, tuple[Kind, ...]] = {
    "polygons": ("raster",),
    "zones": ("raster",),
    "confidence": ("photo", "raster"),
    "cvat": ("photo",),
    "frame_step": ("video",),
}


@dataclass(frozen=True)
class PredictJob:
    source: InputFile
    kind: Kind
    stem: str
    files: dict[str, str]
    """The names of its outputs, by what they hold."""

    def other_files(self) -> list[str]:
        """The names of the outputs that were not asked for."""
        endings = {
            end.format(polygons=kind) for end in _ENDINGS[self.kind].values() for kind in ("gpkg", "geojson")
        }
        return sorted({self.stem + ending for ending in endings} - {*self.files.values()})


@dataclass(frozen=True)
class PredictPlan:
    jobs: list[PredictJob]
    settings: PredictSettings
    summarised: bool
    """Whether the photos get a table and a contact sheet."""

    def of_kind(self, kind: Kind) -> list[PredictJob]:
        return [job for job in self.jobs if job.kind == kind]

    def require_room(self, outbox: OutputDir) -> None:
        names = [name for job in self.jobs for name in job.files.values()]
        names += [TABLE_FILE, SHEET_FILE] * self.summarised + [CVAT_FILE] * bool(self.settings.cvat)
        zones = [self.settings.zones] if self.settings.zones else []
        outbox.require_free(names, [job.source.location for job in self.jobs] + zones)


def _job(source: InputFile, kind: Kind, stem: str, settings: PredictSettings) -> PredictJob:
    switches = settings.model_dump()
    files = {
        content: stem + ending.format(**switches)
        for content, ending in _ENDINGS[kind].items()
        if switches.get(content, True)
    }
    return PredictJob(source, kind, stem, files)


def _clashing(jobs: list[PredictJob]) -> list[PredictJob]:
    # Outputs get copied to disks that do not tell letter cases apart.
    uses = Counter(name.casefold() for job in jobs for name in job.files.values())
    return [job for job in jobs if any(uses[name.casefold()] > 1 for name in job.files.values())]


def _distinct_jobs(
    sources: list[InputFile], kinds: list[Kind], settings: PredictSettings
) -> list[PredictJob]:
    """Equal names are told apart by the folders above the inputs, and then by their extensions."""
    if len({source.name.casefold() for source in sources}) < len(sources):
        paths = [PurePosixPath("/", source.location.removeprefix(S3_SCHEME)) for source in sources]
        top = os.path.commonpath([path.parent for path in paths])
        sources = [
            replace(source, name=str(path.relative_to(top)))
            for source, path in zip(sources, paths, strict=True)
        ]
    jobs = [
        _job(source, kind, str(PurePosixPath(source.name).with_suffix("")), settings)
        for source, kind in zip(sources, kinds, strict=True)
    ]
    alike = {job.source for job in _clashing(jobs)}
    jobs = [
        _job(job.source, job.kind, job.source.name, settings) if job.source in alike else job for job in jobs
    ]
    if clashing := _clashing(jobs):
        locations = " and ".join(job.source.location for job in clashing[:2])
        raise UserError(f"{locations} would both give files of one name. Rename one of them.")
    return jobs


def make_plan(inputs: Sequence[Location], settings: PredictSettings) -> PredictPlan:
    if not inputs:
        raise UserError("There is no input. Give a photo, a GeoTIFF, a video or a folder of them.")
    found = [find_sources(location) for location in inputs]
    sources = list({source.location: source for listed, _ in found for source in listed}.values())
    with ThreadPoolExecutor(CONNECTIONS) as pool:
        kinds = list(pool.map(InputFile.kind, sources))
    for key, users in _USED_BY.items():
        if getattr(settings, key) and not set(users) & set(kinds):
            wanted = " or ".join(users).replace("raster", "georeferenced raster")
            raise UserError(f"The setting {key} needs a {wanted}, and no input is one. Leave it out.")
    photos = kinds.count("photo")
    summarised = photos > 1 or (photos == 1 and any(is_folder for _, is_folder in found))
    return PredictPlan(_distinct_jobs(sources, kinds, settings), settings, summarised)
