"""From the values in masks, or the names on shapes, to indices of the dataset's classes."""

from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from uavseg.classes import IGNORE, LabelClass, distinct_colour, name_key
from uavseg.errors import UserError, format_list, unknown_name_error
from uavseg.imaging import decode
from uavseg.imaging.rasters import Box
from uavseg.ingest.labels.class_rows import Row
from uavseg.ingest.labels.class_table import VOID_NAME, ClassTable
from uavseg.ingest.labels.encoding import STRAY_SHARE, MaskHistogram, Reading, key_of, keys_of
from uavseg.ingest.labels.masks import (
    GREY,
    HIDDEN,
    MaskStats,
    Storage,
    colours_of,
    open_mask,
    pack,
    runs,
    unpack,
)
from uavseg.ingest.source.listing import MaskFile
from uavseg.storage.documents import json_digest

BACKGROUND = "background"
_VOID_NAMES = (VOID_NAME, "ignored", "void", "nodata", "no data", "unlabeled", "unlabelled")
_MOST_CODES = 100_000


@dataclass(frozen=True)
class LabelMap:
    table: ClassTable
    classes: tuple[LabelClass, ...]
    by_name: dict[str, int]
    """Class index, or IGNORE, by `name_key`."""
    readings: dict[Storage, Reading] = field(default_factory=dict)
    by_key: dict[Reading, dict[int, int]] = field(default_factory=dict)
    hidden_black: int = IGNORE
    """The index of transparent black, which some tools leave as the background."""

    @classmethod
    def for_names(cls, table: ClassTable, ignore: tuple[str, ...]) -> "LabelMap":
        keys = [name_key(row.name) for row in table.rows]
        for name in ignore:
            if name_key(name) not in keys:
                raise unknown_name_error("class to ignore", name, [row.name for row in table.rows])
        ignored = {name_key(name) for name in ignore}
        ids = table.ids if max(table.ids) <= 255 else range(len(keys))
        classes: list[LabelClass] = []
        by_name = {VOID_NAME: IGNORE}
        for number, (row, key, own_id) in enumerate(zip(table.rows, keys, ids, strict=True)):
            if key in ignored or (own_id == IGNORE and key in _VOID_NAMES and len(keys) > 2):
                by_name[key] = IGNORE
            else:
                by_name[key] = len(classes)
                classes.append(
                    LabelClass(name=row.name, id=own_id, colour=row.colour or distinct_colour(number))
                )
        # GIS polygons may carry a class's id in place of its name.
        by_id = {
            str(row.id): by_name[key] for row, key in zip(table.rows, keys, strict=True) if row.id is not None
        }
        return cls(table, tuple(classes), by_id | by_name)

    @classmethod
    def for_drawings(cls, table: ClassTable, ignore: tuple[str, ...]) -> "LabelMap":
        """What no shape covers is the background, which is added if the table lacks it."""
        if all(name_key(row.name) != BACKGROUND for row in table.rows):
            free = None if table.rows[0].id is None else min({*range(len(table.rows) + 1)} - {*table.ids})
            table = replace(table, rows=(Row(BACKGROUND, free, (0, 0, 0)), *table.rows))
        return cls.for_names(table, ignore)

    @classmethod
    def for_masks(
        cls, table: ClassTable | None, census: MaskHistogram, ignore: tuple[str, ...]
    ) -> "LabelMap":
        table, readings = (table, census.readings(table)) if table else census.infer_table()
        legend = cls.for_names(table, ignore)
        indices = [legend.by_name[name_key(row.name)] for row in table.rows]
        by_key = {}
        for reading in readings.values():
            if reading == "colour":
                table.require_distinct("colour", [row.colour for row in table.rows])
            void = map(pack, table.void_colours) if reading == "colour" else [IGNORE]
            known = zip(keys_of(table, reading), indices, strict=True)
            by_key[reading] = dict.fromkeys(void, IGNORE) | {key: at for key, at in known if key is not None}
        hidden_black = IGNORE
        if census.has_hidden and not census.counts(readings)[0]:
            hidden_black = min(lookup.get(0, IGNORE) for lookup in by_key.values())
        return replace(legend, readings=readings, by_key=by_key, hidden_black=hidden_black)

    @cached_property
    def digest(self) -> str:
        """Changes when the same labels would be stored differently."""
        names = {} if self.readings else self.by_name
        return json_digest([len(self.classes), names, self.readings, self.by_key, self.hidden_black])

    def index_of_name(self, name: str, file: object) -> int:
        if (index := self.by_name.get(name_key(name))) is None:
            raise UserError(f"{file} has the class '{name}', which {self.table.origin} lacks. Add it there.")
        return index

    def unexplained(self, survey: MaskStats) -> Counter[str]:
        """Pixel counts of a mask's values that are no class."""
        reading = self.readings[survey.storage]
        strays: Counter[str] = Counter()
        for code, colour, count in survey.codes:
            if self._index(reading, code, colour) is None:
                strays[_describe(reading, survey.storage, code, colour)] += count
        return strays

    def read_mask(self, path: Path, file: MaskFile, box: Box | None) -> tuple[np.ndarray, int]:
        """Class indices, and how many stray pixels were ignored."""
        parts = []
        strays: Counter[str] = Counter()
        with open_mask(path, file, box) as mask:
            reading = self.readings[mask.storage]
            for strip in mask.strips:
                codes, places, lengths = runs(strip)
                if len(codes) > _MOST_CODES:
                    raise UserError(f"{file.name} has the colours of a photo, not of a mask. Replace it.")
                colours = colours_of(codes, mask.storage, mask.palette).tolist()
                indices = np.full(len(codes), IGNORE, np.uint8)
                for place, (code, count) in enumerate(
                    zip(codes.tolist(), np.bincount(places, lengths), strict=True)
                ):
                    if (index := self._index(reading, code, colours[place])) is None:
                        strays[_describe(reading, mask.storage, code, colours[place])] += int(count)
                    else:
                        indices[place] = index
                parts.append(np.repeat(indices[places], lengths).reshape(strip.shape))
        if strays.total() >= STRAY_SHARE * mask.width * mask.height:
            blur = " JPEG blurs masks: save them as PNG." if mask.lossy else ""
            raise UserError(
                f"{file.name} holds values that are not in {self.table.origin}: {list_values(strays)}. "
                f"Add them to the class table, or correct the mask.{blur}"
            )
        return decode.turn_upright(np.concatenate(parts), mask.orientation), strays.total()

    def _index(self, reading: Reading, code: int, colour: int) -> int | None:
        if code >= HIDDEN:
            return self.hidden_black if code == HIDDEN else IGNORE
        return self.by_key[reading].get(key_of(reading, code, colour))


def list_values(pixels: Counter[str]) -> str:
    return format_list([f"{value} ({count:,} px)" for value, count in pixels.most_common()], limit=12)


def _describe(reading: Reading, storage: Storage, code: int, colour: int) -> str:
    if reading == "index" or storage == "grey" or colour < 0:
        return str(code)
    if reading == "grey" and colour % GREY == 0:
        return str(colour // GREY)
    return "rgb({},{},{})".format(*unpack(colour))
