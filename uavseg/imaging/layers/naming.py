"""What each band of a file holds, from its tags and descriptions or from the user's `bands`."""

import difflib
import re
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from uavseg.imaging.bands import COLOURS, GREY, HEIGHT

ALPHA, SKIP = "alpha", "skip"
DSM, DTM, CHM = "dsm", "dtm", "chm"

_SYNONYMS = {
    "red": "r",
    "green": "g gre",
    "blue": "b blu",
    "nir": "nearinfrared nearir infrared ir",
    "rededge": "re reg",
    "thermal": "lwir tir thermalinfrared thermalir temperature",
    GREY: "gray",
    DSM: "dem elevation height",
    DTM: "terrain",
    CHM: "ndsm canopyheight",
    ALPHA: "transparency",
    SKIP: "",
}
_STANDARD = {word: name for name, words in _SYNONYMS.items() for word in (name, *words.split())}
_ORDER = (*COLOURS, "nir", "rededge", "thermal")
_NANOMETRES = {
    "blue": (450, 510),
    "green": (520, 590),
    "red": (630, 690),
    "rededge": (700, 750),
    "nir": (760, 1000),
}
_TAGS_WITH_A_MEANING = {*COLOURS, ALPHA, "nir", "rededge", "lwir", "tir", "pan", "coastal", "swir", "mwir"}


def standard_name(text: str) -> str:
    """Return one spelling for a band: 'Red edge' is rededge, and 'Near-Infrared' is nir."""
    word = re.sub(r"[\W_]", "", text.casefold())
    return _STANDARD.get(word, word)


def parse_names(value: str | Sequence[object] | None) -> tuple[str, ...]:
    """Return the standard names in a `bands` setting, which is a list or the text that a user typed."""
    if isinstance(value, str):
        one_list = re.search("[,;]", value) or standard_name(value) in _SYNONYMS
        value = re.split("[,;]", value) if one_list else value.split()
    words = [word for each in value or () if (word := standard_name(str(each))) not in ("", "none")]
    words = [name for word in words for name in (COLOURS if word == "rgb" else [word])]
    names = tuple(HEIGHT if word == DSM else word for word in words)
    for name in names:
        if name.isdecimal():
            raise ValueError(
                "Bands go by name. Give one for each band of the file, such as blue,green,red,skip"
            )
        if names.count(name) > 1 and name != SKIP:
            raise ValueError(f"The band {name} is named twice. Give each band a name of its own")
        close = difflib.get_close_matches(name, (*_ORDER, HEIGHT), n=1, cutoff=0.8)
        if close and close != [name] and name.isalpha():
            raise ValueError(f"'{name}' looks like a misspelling. Write {close[0]}, or choose another name")
    if names and set(names) <= {ALPHA, SKIP}:
        raise ValueError("No band is left to read. Name at least one")
    return names


def model_name(name: str) -> str:
    """Return what a model calls a band. Surface and canopy models both become its `height`."""
    return HEIGHT if name in (DSM, CHM) else name


def standard_order(names: Sequence[str]) -> tuple[str, ...]:
    """Put colours first and height last. Other bands keep their order."""
    return tuple(
        sorted(
            names, key=lambda name: _ORDER.index(name) if name in _ORDER else len(_ORDER) + (name == HEIGHT)
        )
    )


def is_transparency(values: np.ndarray, tagged: bool) -> bool:
    """Return whether sampled values are those of an alpha band. Exporters tag infrared as alpha too."""
    shown = values[values > 0]
    if not shown.size:
        return tagged
    top = shown.max()
    share = np.mean(shown == top)
    if tagged:  # It may be feathered, or half transparent throughout.
        return bool(share == 1 or (top in (255, 65535) and share >= 0.5))
    return bool(top in (1, 255, 65535) and share >= 0.99)


def name_bands(
    tags: Sequence[str],
    descriptions: Sequence[str | None],
    integers: Callable[[], bool],
    last_band: Callable[[], np.ndarray],
) -> list[str]:
    """Name each band from GDAL's colour interpretation (`tags`) and the bands' descriptions.

    `integers` tells whether the values are whole numbers, and `last_band` samples that band's values. Both
    cost a read, and are called only where the tags leave a doubt.
    """
    described = [_described(text or "") for text in descriptions]
    # Some programs describe every band by the file's name.
    described = [name if described.count(name) == 1 else None for name in described]
    tagged = [standard_name(tag) if tag in _TAGS_WITH_A_MEANING else None for tag in tags]
    # GDAL tags the first three bands of an 8-bit file as RGB whatever they hold, so descriptions come first.
    names = [
        own if _names_a_band(own) or tag in (None, ALPHA) or tag in described else tag
        for own, tag in zip(described, tagged, strict=True)
    ]
    names[:-1] = [
        ALPHA if tag == ALPHA and not name else name for name, tag in zip(names[:-1], tagged, strict=False)
    ]
    may_be_alpha = tagged[-1] == ALPHA or len(names) not in (1, 3)
    if names[-1] is None and may_be_alpha and is_transparency(last_band(), tagged[-1] == ALPHA):
        names[-1] = ALPHA
    data = [name for name in names if name != ALPHA]
    if data == [None] or (len(data) == 1 and data[0] not in _SYNONYMS):
        data = [GREY]
    elif data == [None] * 3 and integers():
        data = list(COLOURS)
    elif len(data) == 4 and set(data[:3]) == set(COLOURS) and data[3] is None:
        data[3] = "nir"
    rest = iter(data)
    found = [name if name == ALPHA else next(rest) or f"band{at}" for at, name in enumerate(names, 1)]
    counts = Counter(found)
    return [name if counts[name] == 1 or name == ALPHA else f"band{at}" for at, name in enumerate(found, 1)]


def _described(text: str) -> str | None:
    """A description as a name. 'Band 3' says nothing, and both 'Band 3: Red' and '668 nm' say red."""
    name = standard_name(re.sub(r"\(.*?\)|^\s*band[\s_]*\d+", "", text, flags=re.IGNORECASE))[:32]
    if name and not re.fullmatch(r"(band|layer|channel)?\d*(nm)?", name):
        return name
    found = re.search(r"(\d+(?:\.\d+)?)\s*(?:nm|nanomet)", text, re.IGNORECASE)
    bands = (band for band, (low, high) in _NANOMETRES.items() if found and low <= float(found[1]) < high)
    return next(bands, None)


def _names_a_band(name: str | None) -> bool:
    """Ten-band cameras tell bands of one colour apart by wavelength, as in blue444."""
    return re.sub(r"\d+(nm)?$", "", name or "") in _SYNONYMS


def apply_names(own: Sequence[str], given: Sequence[str]) -> list[str]:
    """Return the user's names in place of a file's `own`, if each band but transparency has one."""
    data = [name for name in own if name != ALPHA]
    # The same names in another order correct only what GDAL tags by default.
    if sorted(given) == sorted(data) and tuple(data[:3]) != COLOURS and data[0] != "band1":
        return list(own)
    if len(given) == len(own) and all(
        new in (ALPHA, SKIP) for old, new in zip(own, given, strict=True) if old == ALPHA
    ):
        names = list(given)
    elif len(given) == len(data):
        rest = iter(given)
        names = [name if name == ALPHA else next(rest) for name in own]
    else:
        return list(own)
    # Both are the model's `height`, and only the file knows that its own is above the ground already.
    return [old if (old, new) == (CHM, DSM) else new for old, new in zip(own, names, strict=True)]
