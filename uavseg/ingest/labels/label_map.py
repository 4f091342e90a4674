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
from uavseg.ingest.labels.class_rows import ClassRow
from uavseg.ingest.labels.class_table import VOID_NAME, ClassTable
from uavseg.ingest.labels.encoding import MAX_STRAY_SHARE, MaskEncoding, MaskHistogram, class_keys, lookup_key
from uavseg.ingest.labels.masks import (
    GREY,
    NODATA_FLAG,
    MaskMode,
    MaskStats,
    code_colours,
    open_mask,
    pack_colour,
    run_length_encode,
    unpack_colour,
)
from uavseg.ingest.labels.types import MaskFile
from uavseg.storage.documents import json_digest

BACKGROUND = "background"
_VOID_NAMES = (VOID_NAME, "ignored", "void", "nodata", "no data", "unlabeled", "unlabelled")
_MAX_CODES = 100_000


@dataclass(frozen=True)
class LabelMap:
    """The dataset's classes, and the index that each mask value or shape name gets."""

    table: ClassTable
    classes: tuple[LabelClass, ...]
    by_name: dict[str, int]
    """Class index, or IGNORE, by `name_key`."""
    encodings: dict[MaskMode, MaskEncoding] = field(default_factory=dict)
    by_key: dict[MaskEncoding, dict[int, int]] = field(default_factory=dict)
    nodata_zero_index: int = IGNORE
    """The index of transparent black, which some tools leave as the background."""

    @classmethod
    def for_names(cls, table: ClassTable, ignore: tuple[str, ...]) -> "LabelMap":
        """Map class names. The classes in `ignore` leave the class list."""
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
    def for_annotations(cls, table: ClassTable, ignore: tuple[str, ...]) -> "LabelMap":
        """Map the names on shapes. The class `background` is added if the table lacks it."""
        if all(name_key(row.name) != BACKGROUND for row in table.rows):
            free = None if table.rows[0].id is None else min({*range(len(table.rows) + 1)} - {*table.ids})
            table = replace(table, rows=(ClassRow(BACKGROUND, free, (0, 0, 0)), *table.rows))
        return cls.for_names(table, ignore)

    @classmethod
    def for_masks(
        cls, table: ClassTable | None, histogram: MaskHistogram, ignore: tuple[str, ...]
    ) -> "LabelMap":
        """Map the values of masks. Without a table, each value becomes a class."""
        table, encodings = (table, histogram.encodings(table)) if table else histogram.infer_table()
        label_map = cls.for_names(table, ignore)
        indices = [label_map.by_name[name_key(row.name)] for row in table.rows]
        by_key = {}
        for encoding in encodings.values():
            if encoding == "colour":
                table.require_distinct("colour", [row.colour for row in table.rows])
            void = map(pack_colour, table.void_colours) if encoding == "colour" else [IGNORE]
            known = zip(class_keys(table, encoding), indices, strict=True)
            by_key[encoding] = dict.fromkeys(void, IGNORE) | {key: at for key, at in known if key is not None}
        nodata_zero_index = IGNORE
        if histogram.has_nodata and not histogram.counts(encodings)[0]:
            nodata_zero_index = min(lookup.get(0, IGNORE) for lookup in by_key.values())
        return replace(label_map, encodings=encodings, by_key=by_key, nodata_zero_index=nodata_zero_index)

    @cached_property
    def digest(self) -> str:
        """A digest that changes when the same labels would be stored differently."""
        names = {} if self.encodings else self.by_name
        return json_digest([len(self.classes), names, self.encodings, self.by_key, self.nodata_zero_index])

    def index_of_name(self, name: str, file: object) -> int:
        """Return the index of the class that a shape in `file` names."""
        if (index := self.by_name.get(name_key(name))) is None:
            raise UserError(f"{file} has the class '{name}', which {self.table.origin} lacks. Add it there.")
        return index

    def count_strays(self, stats: MaskStats) -> Counter[str]:
        """Count a mask's pixels whose values belong to no class."""
        encoding = self.encodings[stats.mode]
        strays: Counter[str] = Counter()
        for code, colour, count in stats.codes:
            if self._index(encoding, code, colour) is None:
                strays[_describe(encoding, stats.mode, code, colour)] += count
        return strays

    def read_mask(self, path: Path, file: MaskFile, box: Box | None) -> tuple[np.ndarray, int]:
        """Return a mask as class indices, and the number of stray pixels that were ignored."""
        parts = []
        strays: Counter[str] = Counter()
        with open_mask(path, file, box) as mask:
            encoding = self.encodings[mask.mode]
            for strip in mask.strips:
                codes, places, lengths = run_length_encode(strip)
                if len(codes) > _MAX_CODES:
                    raise UserError(f"{file.name} is a photo, not a mask. Replace it.")
                colours = code_colours(codes, mask.mode, mask.palette).tolist()
                indices = np.full(len(codes), IGNORE, np.uint8)
                for place, (code, count) in enumerate(
                    zip(codes.tolist(), np.bincount(places, lengths), strict=True)
                ):
                    if (index := self._index(encoding, code, colours[place])) is None:
                        strays[_describe(encoding, mask.mode, code, colours[place])] += int(count)
                    else:
                        indices[place] = index
                parts.append(np.repeat(indices[places], lengths).reshape(strip.shape))
        if strays.total() >= MAX_STRAY_SHARE * mask.width * mask.height:
            blur = " JPEG blurs masks: save them as PNG." if mask.lossy else ""
            raise UserError(
                f"{file.name} holds values that are not in {self.table.origin}: "
                f"{format_pixel_counts(strays)}. Add them to the class table, or correct the mask.{blur}"
            )
        return decode.turn_upright(np.concatenate(parts), mask.orientation), strays.total()

    def _index(self, encoding: MaskEncoding, code: int, colour: int) -> int | None:
        if code >= NODATA_FLAG:
            return self.nodata_zero_index if code == NODATA_FLAG else IGNORE
        return self.by_key[encoding].get(lookup_key(encoding, code, colour))


def format_pixel_counts(pixels: Counter[str]) -> str:
    """List the commonest values with their pixel counts, for a message."""
    return format_list([f"{value} ({count:,} px)" for value, count in pixels.most_common()], limit=12)


def _describe(encoding: MaskEncoding, mode: MaskMode, code: int, colour: int) -> str:
    if encoding == "index" or mode == "grey" or colour < 0:
        return str(code)
    if encoding == "grey" and colour % GREY == 0:
        return str(colour // GREY)
    return "rgb({},{},{})".format(*unpack_colour(colour))
