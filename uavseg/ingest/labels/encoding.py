"""Finds out how a source's masks encode their classes: as colours, ids, palette indices, or black and white.

This is decided once for all masks, because a single mask can fit several encodings by chance.
"""

from collections import Counter, defaultdict
from typing import Literal

from uavseg.classes import IGNORE
from uavseg.errors import UserError
from uavseg.ingest.labels.class_rows import ClassRow
from uavseg.ingest.labels.class_table import ClassTable
from uavseg.ingest.labels.masks import (
    GREY,
    MID_GREYS,
    NODATA_FLAG,
    MaskMode,
    MaskStats,
    pack_colour,
    unpack_colour,
)

MaskEncoding = Literal["colour", "grey", "index", "threshold"]
"""By colour, by grey value as id, by palette index as id, or dark against bright."""

MAX_STRAY_SHARE = 0.001
MAX_UNNAMED_CLASSES = 64
WHITE = 255 * GREY


def lookup_key(encoding: MaskEncoding, code: int, colour: int) -> int:
    """Return the key by which a pixel's class is looked up, or -1 if `encoding` gives it none."""
    if encoding == "colour":
        return colour
    if encoding == "threshold":
        return int(colour >> 8 & 255 >= 128)
    if encoding == "grey" and colour >= 0:
        return colour // GREY if colour % GREY == 0 else -1
    return code % NODATA_FLAG


def class_keys(table: ClassTable, encoding: MaskEncoding) -> list[int | None]:
    """Return each class's lookup key under `encoding`."""
    if encoding == "colour":
        return [row.colour and pack_colour(row.colour) for row in table.rows]
    if encoding == "threshold":
        by_colour = table.rows[0].id is None and {*class_keys(table, "colour")} == {0, WHITE}
        return [int(bool(key)) for key in class_keys(table, "colour" if by_colour else "grey")]
    return list(table.ids)


def void_keys(table: ClassTable, encoding: MaskEncoding) -> set[int]:
    """Return the lookup keys that mean 'not labelled' under `encoding`."""
    return {*map(pack_colour, table.void_colours)} if encoding == "colour" else {IGNORE}


class MaskHistogram:
    """The pixel counts of all masks of a source."""

    def __init__(self) -> None:
        self._pixels: dict[MaskMode, Counter[tuple[int, int]]] = defaultdict(Counter)
        self._prominent: set[tuple[MaskMode, int, int]] = set()
        """The values that cover more than a stray share of at least one mask."""
        self._grey_palettes, self._lossy, self._soft_edge_pixels = True, False, 0
        self.pixels = self.nodata_pixels = 0
        self.nodata_zeros = 0
        """The no-data pixels that are 0 or black, as QGIS and paint programs leave the background."""
        self._nodata_codes: set[int] = set()

    def add(self, stats: MaskStats) -> None:
        """Add the counts of one mask."""
        self.pixels += stats.size[0] * stats.size[1]
        for code, colour, count in stats.codes:
            if code >= NODATA_FLAG:
                self.nodata_pixels += count
                self.nodata_zeros += count * (code == NODATA_FLAG)
                self._nodata_codes.add(code - NODATA_FLAG)
                continue
            self._pixels[stats.mode][code, colour] += count
            if count >= MAX_STRAY_SHARE * stats.size[0] * stats.size[1]:
                self._prominent.add((stats.mode, code, colour))
        self._pixels.setdefault(stats.mode, Counter())
        self._grey_palettes &= stats.grey_palette
        self._lossy |= stats.lossy
        self._soft_edge_pixels += stats.soft_edge_pixels

    @property
    def is_drawn_in_transparency(self) -> bool:
        """Whether the masks are black paint on nothing, or one colour of which only the opacity varies."""
        opaque = {code for pixels in self._pixels.values() for code, _ in pixels}
        return bool(self._nodata_codes) and len(opaque) == 1 and opaque in ({0}, self._nodata_codes)

    def counts(self, encodings: dict[MaskMode, MaskEncoding]) -> Counter[int]:
        """Count the pixels that hold data, by lookup key."""
        counts: Counter[int] = Counter()
        for mode, encoding in encodings.items():
            for (code, colour), count in self._pixels[mode].items():
                counts[lookup_key(encoding, code, colour)] += count
        return counts

    def encodings(self, table: ClassTable) -> dict[MaskMode, MaskEncoding]:
        """Choose, for each mask mode, the encoding under which the table explains most pixels."""
        two_tone = {*table.ids} in ({0, 1}, {0, 255}) or {*class_keys(table, "colour")} == {0, WHITE}
        if len(table.rows) == 2 and two_tone and self._is_black_and_white():
            return self._all("threshold")
        has_ids, has_colours = table.rows[0].id is not None, any(row.colour for row in table.rows)
        if has_colours and not has_ids and self._is_colourful():
            return self._all("colour")
        options: dict[MaskMode, list[MaskEncoding]] = {
            "grey": ["grey", "colour"] if has_ids else ["colour", "grey"],
            "colour": ["colour", "grey"],
            "palette": ["colour", "grey", "index"] if self._grey_palettes else ["colour", "index"],
        }

        def explained(mode: MaskMode, encoding: MaskEncoding) -> tuple[int, int]:
            if encoding == "colour" and not has_colours:
                return -1, 0
            counts, keys = self.counts({mode: encoding}), {*class_keys(table, encoding)}
            known = counts.keys() & (keys | void_keys(table, encoding))
            # Among equals, a class is a better explanation than 'ignored'.
            return sum(counts[key] for key in known), len(keys & counts.keys())

        return {
            mode: max(options[mode], key=lambda encoding: explained(mode, encoding)) for mode in self._pixels
        }

    def infer_table(self, nodata_may_be_class: bool) -> tuple[ClassTable, dict[MaskMode, MaskEncoding]]:
        """Make up a class table, and choose encodings, for masks that come without one."""
        origin = "the values found in the masks"
        if self._is_black_and_white():
            table = ClassTable((ClassRow("background", 0), ClassRow("foreground", 255)), origin)
            return table, self._all("threshold")
        encodings = self._default_encodings()
        found = self.counts(encodings)
        keys = {lookup_key(encodings[mode], code, colour) for mode, code, colour in self._prominent}
        by_colour = "colour" in encodings.values()
        if not by_colour:
            # A rare value that continues the run of ids is a small class, not a slip of the brush.
            keys |= {key for key in found if 0 <= key <= len(found)}
            if max(keys - {IGNORE}, default=0) < MAX_UNNAMED_CLASSES:
                keys.discard(IGNORE)
        needs_background = len(keys) == 1 or self.nodata_zeros > self.pixels / 2
        if nodata_may_be_class and self.nodata_zeros and needs_background:
            keys.add(0)
        if self._lossy or len(found) > MAX_UNNAMED_CLASSES or not keys:
            cause = "JPEG compression has blurred them; save them as PNG" if self._lossy else "Give --classes"
            raise UserError(f"The masks' values are too many or too mixed to be taken for classes. {cause}.")
        if by_colour:
            rows = [
                ClassRow("#" + bytes(colour).hex(), None, colour)
                for colour in sorted(map(unpack_colour, keys))
            ]
        else:
            shown = dict(self._pixels["palette"].keys()) if encodings.get("palette") == "index" else {}
            rows = [
                ClassRow(f"class {key}", key, unpack_colour(shown[key]) if shown.get(key, -1) >= 0 else None)
                for key in sorted(keys)
            ]
        return ClassTable(tuple(rows), origin), encodings

    def _all(self, encoding: MaskEncoding) -> dict[MaskMode, MaskEncoding]:
        return dict.fromkeys(self._pixels, encoding)

    def _default_encodings(self) -> dict[MaskMode, MaskEncoding]:
        if not self._is_colourful() and self._grey_palettes:
            return self._all("grey")
        entries = self._pixels.get("palette", Counter())
        one_palette = len({index for index, _ in entries}) == len(entries)
        if "colour" in self._pixels or not one_palette:
            return self._all("colour")
        return {mode: "index" if mode == "palette" else "grey" for mode in self._pixels}

    def _is_colourful(self) -> bool:
        return any(colour >= 0 and colour % GREY for _, _, colour in self._prominent)

    def _is_black_and_white(self) -> bool:
        """Whether the masks are 0 and 255, perhaps with soft edges, rather than ids with an ignored 255."""
        greys = self.counts(self._all("grey"))
        if not greys[255] or self._is_colourful() or max(greys) > 255:
            return False
        middle = sum(greys[value] for value in MID_GREYS)
        flat = middle - self._soft_edge_pixels
        if self._lossy:  # JPEG rings on both sides of every edge
            return flat <= 0.05 * sum(greys[value] for value in range(MID_GREYS.stop, 256))
        # Strays do not count against it, but a few pixels of 1 are a small class.
        prominent = {colour // GREY for _, _, colour in self._prominent} | {1}
        dark = sum(greys[value] for value in prominent if 0 < value < MID_GREYS.start)
        return dark <= 4 * middle and (flat <= 0.1 * middle or prominent.isdisjoint(MID_GREYS))
