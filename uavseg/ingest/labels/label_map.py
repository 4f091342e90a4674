"""From the values in masks, or the names on shapes, to indices of the dataset's classes."""

from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from uavseg.classes import IGNORE, LabelClass, distinct_colour, is_void_name, name_key
from uavseg.errors import UserError, format_list, unknown_name_error
from uavseg.imaging import decode
from uavseg.ingest.labels.class_rows import ClassRow
from uavseg.ingest.labels.class_table import LABELME_IGNORE, ClassTable
from uavseg.ingest.labels.encoding import (
    MAX_STRAY_SHARE,
    MaskEncoding,
    MaskHistogram,
    class_keys,
    lookup_key,
    void_keys,
)
from uavseg.ingest.labels.masks import (
    GREY,
    NODATA_FLAG,
    MaskMode,
    MaskRuns,
    MaskStats,
    code_colours,
    unpack_colour,
)
from uavseg.ingest.labels.types import MaskFile
from uavseg.ingest.settings import IngestSettings
from uavseg.settings import NONE
from uavseg.storage.documents import json_digest

BACKGROUND = "background"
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
    uncovered_index: int = IGNORE
    """The index of pixels that no shape covers."""

    @classmethod
    def for_names(cls, table: ClassTable, settings: IngestSettings) -> "LabelMap":
        """Map class names. Void classes, and those that `settings` ignores, leave the class list."""
        keys = [name_key(row.name) for row in table.rows]
        classes = _joined_classes(table, settings) if table.joins else _own_classes(table, settings)
        by_name = dict.fromkeys([name_key(LABELME_IGNORE), *keys], IGNORE)
        by_name |= {name_key(label.name): index for index, label in enumerate(classes)}
        # GIS polygons and YOLO's lines may carry a class's id in place of its name.
        by_id = {
            str(row.id): by_name[key] for row, key in zip(table.rows, keys, strict=True) if row.id is not None
        }
        return cls(table, classes, by_id | by_name)

    @classmethod
    def for_annotations(cls, table: ClassTable, settings: IngestSettings) -> "LabelMap":
        """Map the names on shapes. Uncovered pixels are `background`, unless `settings` ignores them."""
        if all(name_key(row.name) != BACKGROUND for row in table.rows):
            table = _with_background(table)
            if settings.uncovered == "ignore":
                settings = settings.model_copy(update={"ignore": (*settings.ignore, BACKGROUND)})
        label_map = cls.for_names(table, settings)
        uncovered = IGNORE if settings.uncovered == "ignore" else label_map.by_name[BACKGROUND]
        if settings.uncovered == "background" and uncovered == IGNORE:
            raise UserError("uncovered=background and ignore=background disagree. Leave one out.")
        return replace(label_map, uncovered_index=uncovered)

    @classmethod
    def for_masks(
        cls, table: ClassTable | None, histogram: MaskHistogram, settings: IngestSettings
    ) -> "LabelMap":
        """Map the values of masks. Without a table, each value becomes a class."""
        # A correction may well mark nothing but background.
        if histogram.is_drawn_in_transparency and not (table and table.joins):
            raise UserError(
                "The masks have a single value wherever they are not transparent or no-data, so no value "
                "tells the objects from the background. If the objects are the opaque parts, make each "
                "mask black and white with `gdal_translate -b mask IN OUT`."
            )
        if table:
            encodings = histogram.encodings(table)
        else:
            table, encodings = histogram.infer_table(settings.uncovered != "ignore")
        label_map = cls.for_names(table, settings)
        indices = [label_map.by_name[name_key(row.name)] for row in table.rows]
        by_key = {}
        for encoding in encodings.values():
            if encoding == "colour":
                table.require_distinct("colour", [row.colour for row in table.rows])
            void = dict.fromkeys(void_keys(table, encoding), IGNORE)
            known = zip(class_keys(table, encoding), indices, strict=True)
            by_key[encoding] = void | {key: index for key, index in known if key is not None}
        nodata_zero_index = IGNORE
        if settings.uncovered and not histogram.nodata_zeros:
            raise UserError("The setting uncovered does not apply to masks without no-data. Leave it out.")
        if histogram.nodata_zeros and not histogram.counts(encodings)[0] and settings.uncovered != "ignore":
            if not any(0 in lookup for lookup in by_key.values()):
                if settings.uncovered:
                    return cls.for_masks(_with_background(table), histogram, settings)
                if (share := histogram.nodata_zeros / histogram.pixels) > 0.5:
                    raise uncovered_error(f"The masks leave {share:.1%} of their pixels as the no-data 0")
            nodata_zero_index = min(lookup.get(0, IGNORE) for lookup in by_key.values())
        return replace(label_map, encodings=encodings, by_key=by_key, nodata_zero_index=nodata_zero_index)

    @cached_property
    def digest(self) -> str:
        """A digest that changes when the same labels would be stored differently."""
        names = {} if self.encodings else self.by_name
        fills = self.nodata_zero_index, self.uncovered_index
        return json_digest([len(self.classes), names, self.encodings, self.by_key, fills])

    @property
    def void_classes(self) -> list[str]:
        """The ignored classes that have a name such as `unlabeled` or `void`."""
        names = [row.name for row in self.table.rows if is_void_name(row.name)]
        return [name for name in names if self.by_name[name_key(name)] == IGNORE]

    def index_of_name(self, name: str, file: object) -> int:
        """Return the index of the class that a shape in `file` names."""
        if (index := self.by_name.get(name_key(name))) is None:
            raise UserError(f"{file} has the class '{name}', which {self.table.origin} lacks. Add it there.")
        return index

    def find_index(self, name: str | None) -> int:
        """Return the index of the class with this name, or IGNORE if there is none."""
        return self.by_name.get(name_key(name), IGNORE) if name else IGNORE

    def count_strays(self, stats: MaskStats) -> Counter[str]:
        """Count a mask's pixels whose values belong to no class."""
        encoding = self.encodings[stats.mode]
        strays: Counter[str] = Counter()
        for code, colour, count in stats.codes:
            if self._index(encoding, code, colour) is None:
                strays[_describe(encoding, stats.mode, code, colour)] += count
        return strays

    def read_mask(self, runs: MaskRuns, file: MaskFile) -> tuple[np.ndarray, int]:
        """Return a mask as class indices, and the number of stray pixels that were ignored."""
        parts = []
        strays: Counter[str] = Counter()
        mask = runs.mask
        encoding = self.encodings[mask.mode]
        for codes, run_codes, lengths in runs.strips:
            if len(codes) > _MAX_CODES:
                raise UserError(f"{file.name} is a photo, not a mask. Replace it.")
            colours = code_colours(codes, mask.mode, mask.palette).tolist()
            indices = np.full(len(codes), IGNORE, np.uint8)
            counts = np.bincount(run_codes, lengths)
            for number, code in enumerate(codes.tolist()):
                if (index := self._index(encoding, code, colours[number])) is None:
                    strays[_describe(encoding, mask.mode, code, colours[number])] += int(counts[number])
                else:
                    indices[number] = index
            parts.append(np.repeat(indices[run_codes], lengths).reshape(-1, mask.width))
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


def _with_background(table: ClassTable) -> ClassTable:
    free = None if table.rows[0].id is None else min({*range(len(table.rows) + 1)} - {*table.ids})
    return replace(table, rows=(ClassRow(BACKGROUND, free, (0, 0, 0)), *table.rows))


def _own_classes(table: ClassTable, settings: IngestSettings) -> tuple[LabelClass, ...]:
    ignored = _ignored_keys(table, settings)
    ids = table.ids if max(table.ids) <= 255 else range(len(table.rows))
    return tuple(
        LabelClass(name=row.name, id=own_id, colour=row.colour or distinct_colour(number))
        for number, (row, own_id) in enumerate(zip(table.rows, ids, strict=True))
        if name_key(row.name) not in ignored
    )


def _joined_classes(table: ClassTable, settings: IngestSettings) -> tuple[LabelClass, ...]:
    """Tools call what nobody painted `background`. It is ignored where the dataset has no such class."""
    names = [label.name for label in table.joins]
    known = {*map(name_key, [*names, *settings.ignore]), BACKGROUND}
    for row in table.rows:
        if name_key(row.name) not in known and not is_void_name(row.name):
            raise UserError(
                f"'{row.name}' is not among the dataset's classes ({format_list(names, 12)}). Rename it in "
                "the annotation tool, or add it to the source's class table."
            )
    return table.joins


def _ignored_keys(table: ClassTable, settings: IngestSettings) -> set[str]:
    names = {name_key(row.name): row.name for row in table.rows}
    void = {key for key in names if is_void_name(key)}
    ignore, keep = ({*map(name_key, given)} for given in (settings.ignore, settings.keep))
    for name in settings.ignore:
        # `none` is the word for an empty list, unless a class has that name.
        if name_key(name) not in (*names, NONE):
            raise unknown_name_error("class to ignore", name, names.values())
    if extra := sorted(keep - (void - ignore)):
        raise UserError(
            f"keep={extra[0]} does nothing: it is for a class of {table.origin} that is ignored for its name "
            "alone, such as unlabeled or void. Leave it out."
        )
    return ignore | (void - keep)


def uncovered_error(finding: str) -> UserError:
    """Return the error that asks what the ground without labels is."""
    return UserError(
        f"{finding}. If the labels outline every object of their classes, give --set uncovered=background to "
        "learn the rest as the class background. If they are only examples, give --set uncovered=ignore."
    )


def format_pixel_counts(pixels: Counter[str]) -> str:
    """List the commonest values with their pixel counts, for a message."""
    return format_list([f"{value} ({count:,} px)" for value, count in pixels.most_common()], limit=12)


def _describe(encoding: MaskEncoding, mode: MaskMode, code: int, colour: int) -> str:
    if encoding == "index" or mode == "grey" or colour < 0:
        return str(code)
    if encoding == "grey" and colour % GREY == 0:
        return str(colour // GREY)
    return "rgb({},{},{})".format(*unpack_colour(colour))
