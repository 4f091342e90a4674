"""Classes, and the two ways that pixels name them.

Inside uavseg a pixel holds its class's *index* in the class list, or IGNORE. In the masks that users give
and get it holds the class's *id*, which is theirs to choose.
"""

import colorsys
import re
import unicodedata
from collections.abc import Sequence
from typing import Annotated

import numpy as np
from pydantic import Field

from uavseg.storage.documents import Record

IGNORE = 255
MAX_CLASSES = 255

Byte = Annotated[int, Field(ge=0, le=255)]
Colour = tuple[Byte, Byte, Byte]


class LabelClass(Record):
    """A class of a dataset or model: its name, its value in users' masks, and its display colour."""

    name: str
    id: Byte
    colour: Colour


def name_key(name: str) -> str:
    """Normalise a class name for comparison: 'Low_Vegetation' and 'low vegetation' are one class."""
    # macOS writes an accent as a character of its own.
    return " ".join(unicodedata.normalize("NFC", name).casefold().replace("_", " ").replace("-", " ").split())


def is_void_name(name: str) -> bool:
    """Return whether a class's name, such as `unlabeled`, says that its pixels have no class."""
    return bool(re.fullmatch(r"ignored?|void|no ?data|(un|not )labell?ed", name_key(name)))


def distinct_colour(index: int) -> Colour:
    """Return the n-th of an endless series of colours, on which digests depend."""
    # Golden-ratio hues keep neighbours apart.
    red, green, blue = colorsys.hsv_to_rgb(index * 0.618034 % 1, 0.75, (0.95, 0.7)[index // 6 % 2])
    return round(red * 255), round(green * 255), round(blue * 255)


def nodata_id(classes: Sequence[LabelClass]) -> int:
    """Return the value of pixels that have no class in an output mask: 255, unless a class has that id."""
    return max(set(range(256)) - {label.id for label in classes})


def ids_by_index(classes: Sequence[LabelClass]) -> np.ndarray:
    """Return a 256-entry table from indices to the values of an output mask."""
    table = np.full(256, nodata_id(classes), np.uint8)
    table[: len(classes)] = [label.id for label in classes]
    return table


def indices_by_id(classes: Sequence[LabelClass]) -> np.ndarray:
    """Return a 256-entry table from the values of an output mask to indices."""
    table = np.full(256, IGNORE, np.uint8)
    table[[label.id for label in classes]] = range(len(classes))
    return table


def colours_by_index(classes: Sequence[LabelClass]) -> np.ndarray:
    """Return a 256x3 table from indices to colours; IGNORE is black."""
    table = np.zeros((256, 3), np.uint8)
    table[: len(classes)] = [label.colour for label in classes]
    return table
