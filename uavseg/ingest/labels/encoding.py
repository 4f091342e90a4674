"""What all masks of a source hold together, and from that, how their values name classes.

The choice is made once per source, because a single mask can fit several readings by chance.
"""

from collections import Counter, defaultdict
from typing import Literal

from uavseg.classes import IGNORE
from uavseg.errors import UserError
from uavseg.ingest.labels.class_rows import Row
from uavseg.ingest.labels.class_table import ClassTable
from uavseg.ingest.labels.masks import GREY, HIDDEN, MID_GREYS, MaskStats, Storage, pack, unpack

Reading = Literal["colour", "grey", "index", "threshold"]
"""By colour, by grey value as id, by palette index as id, or dark against bright."""

STRAY_SHARE = 0.001
MOST_UNNAMED_CLASSES = 64
WHITE = 255 * GREY


def key_of(reading: Reading, code: int, colour: int) -> int:
    """What a pixel is looked up by; -1 if this reading cannot make sense of it."""
    if reading == "colour":
        return colour
    if reading == "threshold":
        return int(colour >> 8 & 255 >= 128)
    if reading == "grey" and colour >= 0:
        return colour // GREY if colour % GREY == 0 else -1
    return code % HIDDEN


def keys_of(table: ClassTable, reading: Reading) -> list[int | None]:
    """Each row's key under `reading`."""
    if reading == "colour":
        return [row.colour and pack(row.colour) for row in table.rows]
    if reading == "threshold":
        by_colour = table.rows[0].id is None and {*keys_of(table, "colour")} == {0, WHITE}
        return [int(bool(key)) for key in keys_of(table, "colour" if by_colour else "grey")]
    return list(table.ids)


class MaskHistogram:
    def __init__(self) -> None:
        self._pixels: dict[Storage, Counter[tuple[int, int]]] = defaultdict(Counter)
        self._prominent: set[tuple[Storage, int, int]] = set()
        self._grey_palettes, self._lossy, self._slope_pixels = True, False, 0
        self.has_hidden = False

    def add(self, survey: MaskStats) -> None:
        for code, colour, count in survey.codes:
            if code >= HIDDEN:
                self.has_hidden = True
                continue
            self._pixels[survey.storage][code, colour] += count
            if count >= STRAY_SHARE * survey.size[0] * survey.size[1]:
                self._prominent.add((survey.storage, code, colour))
        self._pixels.setdefault(survey.storage, Counter())
        self._grey_palettes &= survey.grey_palette
        self._lossy |= survey.lossy
        self._slope_pixels += survey.slope_pixels

    def counts(self, readings: dict[Storage, Reading]) -> Counter[int]:
        """Visible pixels by key."""
        counts: Counter[int] = Counter()
        for storage, reading in readings.items():
            for (code, colour), count in self._pixels[storage].items():
                counts[key_of(reading, code, colour)] += count
        return counts

    def readings(self, table: ClassTable) -> dict[Storage, Reading]:
        """For each kind of file, the reading under which the table explains most pixels."""
        two_tone = {*table.ids} in ({0, 1}, {0, 255}) or {*keys_of(table, "colour")} == {0, WHITE}
        if len(table.rows) == 2 and two_tone and self._is_black_and_white():
            return self._all("threshold")
        has_ids, has_colours = table.rows[0].id is not None, any(row.colour for row in table.rows)
        if has_colours and not has_ids and self._is_colourful():
            return self._all("colour")
        options: dict[Storage, list[Reading]] = {
            "grey": ["grey", "colour"] if has_ids else ["colour", "grey"],
            "colour": ["colour", "grey"],
            "palette": ["colour", "grey", "index"] if self._grey_palettes else ["colour", "index"],
        }

        def explained(storage: Storage, reading: Reading) -> tuple[int, int]:
            if reading == "colour" and not has_colours:
                return -1, 0
            counts, keys = self.counts({storage: reading}), {*keys_of(table, reading)}
            void = {*map(pack, table.void_colours)} if reading == "colour" else {IGNORE}
            # Among equals, a class is a better explanation than 'ignored'.
            return sum(counts[key] for key in counts.keys() & (keys | void)), len(keys & counts.keys())

        return {
            storage: max(options[storage], key=lambda reading: explained(storage, reading))
            for storage in self._pixels
        }

    def infer_table(self) -> tuple[ClassTable, dict[Storage, Reading]]:
        """Unnamed classes for masks that come without a table."""
        origin = "the values found in the masks"
        if self._is_black_and_white():
            return ClassTable((Row("background", 0), Row("foreground", 255)), origin), self._all("threshold")
        readings = self._natural_readings()
        found = self.counts(readings)
        keys = {key_of(readings[storage], code, colour) for storage, code, colour in self._prominent}
        by_colour = "colour" in readings.values()
        if not by_colour:
            # A rare value that continues the run of ids is a small class, not a slip of the brush.
            keys |= {key for key in found if 0 <= key <= len(found)}
            if max(keys - {IGNORE}, default=0) < MOST_UNNAMED_CLASSES:
                keys.discard(IGNORE)
        if self.has_hidden and len(keys) == 1:
            keys.add(0)
        if self._lossy or len(found) > MOST_UNNAMED_CLASSES or not keys:
            cause = "JPEG compression has blurred them; save them as PNG" if self._lossy else "Give --classes"
            raise UserError(f"The masks' values are too many or too mixed to be taken for classes. {cause}.")
        if by_colour:
            rows = [Row("#" + bytes(colour).hex(), None, colour) for colour in sorted(map(unpack, keys))]
        else:
            shown = dict(self._pixels["palette"].keys()) if readings.get("palette") == "index" else {}
            rows = [
                Row(f"class {key}", key, unpack(shown[key]) if shown.get(key, -1) >= 0 else None)
                for key in sorted(keys)
            ]
        return ClassTable(tuple(rows), origin), readings

    def _all(self, reading: Reading) -> dict[Storage, Reading]:
        return dict.fromkeys(self._pixels, reading)

    def _natural_readings(self) -> dict[Storage, Reading]:
        if not self._is_colourful() and self._grey_palettes:
            return self._all("grey")
        entries = self._pixels.get("palette", Counter())
        one_palette = len({index for index, _ in entries}) == len(entries)
        if "colour" in self._pixels or not one_palette:
            return self._all("colour")
        return {storage: "index" if storage == "palette" else "grey" for storage in self._pixels}

    def _is_colourful(self) -> bool:
        return any(colour >= 0 and colour % GREY for _, _, colour in self._prominent)

    def _is_black_and_white(self) -> bool:
        """0 and 255 alone, or with the greys of soft edges; not ids beside an ignored 255."""
        greys = self.counts(self._all("grey"))
        if not greys[255] or self._is_colourful() or max(greys) > 255:
            return False
        middle = sum(greys[value] for value in MID_GREYS)
        flat = middle - self._slope_pixels
        if self._lossy:  # JPEG rings on both sides of every edge
            return flat <= 0.05 * sum(greys[value] for value in range(MID_GREYS.stop, 256))
        # Strays do not count against it, but a few pixels of 1 are a small class.
        prominent = {colour // GREY for _, _, colour in self._prominent} | {1}
        dark = sum(greys[value] for value in prominent if 0 < value < MID_GREYS.start)
        return dark <= 4 * middle and (flat <= 0.1 * middle or prominent.isdisjoint(MID_GREYS))
