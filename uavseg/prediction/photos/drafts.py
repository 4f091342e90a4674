"""Predicted photos as drafts for labelling, at once with `--cvat` or later with `uavseg pack`."""

import json
from dataclasses import replace
from typing import Literal

import numpy as np

from uavseg.errors import UserError, format_list
from uavseg.imaging.decode import open_image
from uavseg.imaging.reader import IMAGE, read_photo
from uavseg.inference.bundle import BundleInfo
from uavseg.labelling.drafts import Draft
from uavseg.labelling.pack import Candidates, write_pack
from uavseg.labelling.selection import Frame, frame_features
from uavseg.prediction.context import PredictContext
from uavseg.prediction.output_dir import STATE
from uavseg.prediction.photos.summary import Ranking
from uavseg.prediction.plan import CVAT_FILE
from uavseg.prediction.settings import InputSettings
from uavseg.storage.documents import Record
from uavseg.storage.paths import StoragePath, storage_path

INDEX_FILE = f"{STATE}/photos.json"


class _Photo(Record):
    frame: Frame
    files: dict[str, str]
    mask: str


class _Index(Record):
    """The photos of a folder's last prediction, and how they were read."""

    format_version: Literal[1] = 1
    model: BundleInfo
    settings: InputSettings
    photos: list[_Photo]

    def candidates(self, folder: StoragePath) -> Candidates:
        frames = [photo.frame for photo in self.photos]
        return Candidates(frames, lambda at: self._draft(self.photos[at], folder), self.model.classes)

    def _draft(self, entry: _Photo, folder: StoragePath) -> Draft:
        name, paths = entry.frame.name, {role: storage_path(file) for role, file in entry.files.items()}
        photo = read_photo(paths, name, self.settings, self.model.bands)
        resolution = self.settings.resolution(self.model, name, photo.metres_per_pixel)
        with open_image(folder / entry.mask, entry.mask) as mask:
            ids = np.asarray(mask)
        if ids.shape != photo.pixels.shape[:2]:
            raise UserError(f"{folder / entry.mask} no longer fits its photo. Run `uavseg predict` again.")
        file = paths[IMAGE].read_bytes() if IMAGE in paths else None
        return Draft.of(entry.frame, self.model, file, replace(photo, metres_per_pixel=resolution), ids)


def _printable(name: str) -> str:
    return name.encode(errors="backslashreplace").decode()


def write_drafts(context: PredictContext, ranking: Ranking) -> None:
    """Record the photos for `uavseg pack`, and write cvat.zip if the settings ask for it."""
    info, output = context.segmenter.info, context.output
    digest = info.digest
    photos = [
        _Photo(
            frame=Frame(
                name=_printable(job.stem),
                model_digest=digest,
                model_version=digest[:12],
                uncertainty=result.uncertainty,
                unfamiliarity=result.unfamiliarity,
                features=frame_features(result.features, result.class_pixels),
            ),
            files=job.source.files,
            mask=job.outputs["mask"],
        )
        for job, result in ranking
    ]
    settings = InputSettings(**context.settings.model_dump(include=set(InputSettings.model_fields)))
    index = _Index(model=info, settings=settings, photos=photos)
    # Unlike pydantic, the json module can write file names that are not UTF-8.
    output.write(INDEX_FILE, json.dumps(index.model_dump()).encode())
    if count := context.settings.cvat:
        with output.writing(CVAT_FILE) as scratch:
            packed = write_pack(index.candidates(storage_path(output.folder)), scratch, count, "cvat")
        if packed.skipped:
            context.note(
                f"Left out of {CVAT_FILE} as blank, copies or unusable: {format_list([*packed.skipped])}."
            )


def predicted_candidates(folder: StoragePath) -> Candidates | None:
    """Return the photos that were last predicted into `folder`, or None if there are none."""
    if not (text := (folder / INDEX_FILE).read_text()):
        return None
    try:
        return _Index.model_validate(json.loads(text)).candidates(folder)
    except ValueError as error:
        raise UserError(f"{folder / INDEX_FILE} is damaged. Run `uavseg predict` again.") from error
