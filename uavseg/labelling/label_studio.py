"""Drafts as Label Studio's tasks, whose predictions hold a brush region for each class."""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any
from urllib.parse import quote
from xml.etree import ElementTree

import numpy as np

from uavseg.classes import LabelClass
from uavseg.labelling.drafts import Draft

IMAGE_TAG, BRUSH_TAG = "image", "label"

_LENGTH_BITS = 16
_LONGEST_RUN = 2**_LENGTH_BITS // 4
"""In pixels, each of which is four values."""


def _bits(values: Any, width: int) -> np.ndarray:
    return np.unpackbits(np.array(values, ">u4", ndmin=1)[:, None].view(np.uint8), axis=1)[:, -width:]


def brush_rle(covered: np.ndarray) -> list[int]:
    """Return a boolean mask as Label Studio's bit stream of the runs of its RGBA values."""
    flat = covered.ravel()
    starts = np.union1d(np.flatnonzero(flat[1:] != flat[:-1]) + 1, np.arange(0, flat.size, _LONGEST_RUN))
    # The count of values, and then the bits of a value and of each of four kinds of run length, less one.
    header = [_bits(4 * flat.size, 32), _bits(7, 5), _bits([_LENGTH_BITS - 1] * 4, 4)]
    runs = [
        _bits([0b100] * len(starts), 3),  # One value repeats, and its length is of the first kind.
        _bits(4 * np.diff(starts, append=flat.size) - 1, _LENGTH_BITS),
        _bits(255 * flat[starts], 8),
    ]
    return list(np.packbits(np.concatenate([*header, np.hstack(runs)], axis=None)).tobytes())


def _task(draft: Draft, folder: str) -> dict[str, Any]:
    regions = [
        {
            "id": f"class{label.id}",
            "type": "brushlabels",
            "from_name": BRUSH_TAG,
            "to_name": IMAGE_TAG,
            "original_width": draft.ids.shape[1],
            "original_height": draft.ids.shape[0],
            "image_rotation": 0,
            "value": {"format": "rle", "rle": brush_rle(covered), "brushlabels": [label.name]},
        }
        for label in draft.classes
        if (covered := draft.ids == label.id).any()
    ]
    frame = draft.frame
    return {
        "data": {IMAGE_TAG: f"/data/local-files/?d={quote(f'{folder}/images/{draft.file_name}')}"},
        "predictions": [
            {"model_version": frame.model_version, "score": 1 - frame.uncertainty, "result": regions}
        ],
    }


def _interface(classes: Sequence[LabelClass]) -> bytes:
    view = ElementTree.Element("View")
    ElementTree.SubElement(view, "Image", name=IMAGE_TAG, value=f"${IMAGE_TAG}", zoom="true")
    brush = ElementTree.SubElement(view, "BrushLabels", name=BRUSH_TAG, toName=IMAGE_TAG)
    for label in classes:
        ElementTree.SubElement(brush, "Label", value=label.name, background=f"#{bytes(label.colour).hex()}")
    ElementTree.indent(view)
    return ElementTree.tostring(view, "unicode").encode()


def label_studio_files(
    drafts: Iterable[Draft], classes: Sequence[LabelClass], folder: str
) -> Iterator[tuple[str, bytes]]:
    """Yield the name and content of each file of the `folder`, which belongs in the tool's document root."""
    tasks = []
    for draft in drafts:
        yield f"images/{draft.file_name}", draft.picture
        tasks.append(json.dumps(_task(draft, folder), separators=(",", ":")))
    yield "tasks.json", f"[{','.join(tasks)}]".encode()
    yield "interface.xml", _interface(classes)
