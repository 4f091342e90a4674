"""Photos with their model-labelled masks, in CVAT's "Segmentation mask 1.1" format."""

import csv
import io
import zipfile
from collections.abc import Sequence
from itertools import count
from pathlib import PurePosixPath

import cv2
import numpy as np

from uavseg.classes import Colour, LabelClass, distinct_colour, nodata_id
from uavseg.errors import UserError
from uavseg.imaging.encode import palette
from uavseg.imaging.reader import IMAGE, open_imagery
from uavseg.imaging.types import Photo
from uavseg.prediction.context import PredictContext
from uavseg.prediction.photos.predict import decode, stored_mask
from uavseg.prediction.plan import CVAT_FILE, PredictJob
from uavseg.progress import track

NO_DATA_LABEL = "__ignore__"
_JPEG_AND_PNG_SIGNATURES = (b"\xff\xd8", b"\x89PNG")


def check_class_names(classes: Sequence[LabelClass]) -> None:
    """Refuse class names that CVAT's label map cannot hold."""
    for label in classes:
        if ":" in label.name or label.name.startswith("#"):
            raise UserError(
                f"CVAT's label map cannot hold the class '{label.name}'. Leave out cvat, or train with a "
                "name that has no colon and no leading #."
            )


def _labels(classes: Sequence[LabelClass]) -> list[LabelClass]:
    """Return the classes and then no-data, each in a colour of its own, as masks are read by colour."""
    labels: list[LabelClass] = []
    taken: set[Colour] = set()
    spare = (distinct_colour(index) for index in count())
    for label in (*classes, LabelClass(name=NO_DATA_LABEL, id=nodata_id(classes), colour=(224, 224, 192))):
        colour = label.colour
        while colour in taken:
            colour = next(spare)
        taken.add(colour)
        labels.append(label.model_copy(update={"colour": colour}))
    return labels


def _png(rgb: np.ndarray) -> bytes:
    return cv2.imencode(".png", cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR))[1].tobytes()


def _image(job: PredictJob, photo: Photo) -> tuple[str, bytes]:
    """Return a suffix and a file. Tools disagree on rotated and 16-bit images, so those become PNGs."""
    path = job.source.paths.get(IMAGE)
    if path and (file := path.read_bytes()).startswith(_JPEG_AND_PNG_SIGNATURES):
        suffix = PurePosixPath(job.source.name).suffix.lower()
        with open_imagery(file, job.source.location) as image:
            if image.orientation == 1 and set(image.dtypes) == {"uint8"}:
                return suffix if suffix == ".jpeg" else ".png" if file.startswith(b"\x89") else ".jpg", file
    return ".png", _png(photo.rgb)


def write_cvat(context: PredictContext, jobs: list[PredictJob]) -> None:
    """Write cvat.zip with these photos and their masks."""
    labels, has_nodata = _labels(context.classes), False
    colours = palette(labels)
    stems = [job.stem.encode(errors="backslashreplace").decode() for job in jobs]
    with context.output.writing(CVAT_FILE) as scratch, zipfile.ZipFile(scratch, "w") as archive:

        def add(name: str, content: bytes | str) -> None:
            # A fixed date gives the same archive for the same predictions.
            entry = zipfile.ZipInfo(name)
            entry.external_attr = 0o644 << 16
            archive.writestr(entry, content)

        for job, stem in track(zip(jobs, stems, strict=True), "Packing for CVAT", len(jobs)):
            photo = decode(context, job)
            suffix, image = _image(job, photo)
            add(f"JPEGImages/{stem}{suffix}", image)
            add(f"SegmentationClass/{stem}.png", _png(colours[stored_mask(context, job)]))
            has_nodata |= photo.valid is not None
        add("ImageSets/Segmentation/default.txt", "".join(f"{stem}\n" for stem in stems))
        lines = [
            f"{c.name}:{','.join(map(str, c.colour))}::\n" for c in (labels if has_nodata else labels[:-1])
        ]
        add("labelmap.txt", "".join(["# label:color_rgb:parts:actions\n", *lines]))
        # The label map has no ids.
        table = io.StringIO()
        csv.writer(table).writerows(
            [("id", "name", *"rgb"), *((c.id, c.name, *c.colour) for c in labels[:-1])]
        )
        add("classes.csv", table.getvalue())
