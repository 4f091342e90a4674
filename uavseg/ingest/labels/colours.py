"""Colours for classes that came without one: they suit the names, and differ from each other."""

import re
from collections.abc import Collection, Sequence
from itertools import product

import cv2
import numpy as np

from uavseg.classes import Colour, LabelClass, name_key

MIN_DIFFERENCE = 30
"""In CIELAB units, of which about 2 are just noticeable."""

_BLUE, _GREEN = (30, 110, 230), (70, 180, 60)
_WORDS: dict[Colour, str] = {
    _BLUE: "water waterbody river lake pond sea ocean canal stream reservoir flood floodwater",
    (60, 210, 230): "pool puddle wetland marsh",
    _GREEN: "vegetation plant crop cropland field farmland agriculture vine vineyard",
    (20, 105, 45): "tree forest wood woodland canopy orchard mangrove",
    (165, 220, 90): "grass grassland lawn meadow pasture rangeland",
    (125, 140, 30): "shrub bush scrub hedge weed",
    (165, 115, 65): "soil dirt earth ground land bare barren mud",
    (235, 210, 140): "sand beach desert gravel",
    (145, 135, 125): "rock stone rubble",
    (220, 50, 45): "building house roof rooftop",
    (95, 95, 125): "road street asphalt highway track",
    (170, 165, 195): "paving paved pavement sidewalk concrete impervious parking path",
    (255, 215, 0): "car vehicle truck bus",
    (240, 60, 200): "person people human pedestrian",
    (255, 130, 20): "fire flame obstacle",
    (150, 205, 255): "sky snow ice",
    (215, 215, 205): "background other clutter",
}
_BY_WORD = {word: colour for colour, words in _WORDS.items() for word in words.split()}


def _lab(colours: Sequence[Colour]) -> np.ndarray:
    return cv2.cvtColor(np.array([colours], np.float32) / 255, cv2.COLOR_RGB2Lab)[0]


def _suited(name: str) -> Colour | None:
    """The last known word decides, so that a `water plant` is green."""
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    forms = (form for word in words[::-1] for form in (word, word.removesuffix("s"), word.removesuffix("es")))
    return next((_BY_WORD[form] for form in forms if form in _BY_WORD), None)


def choose_colours(
    classes: Sequence[LabelClass], unchosen: Collection[str], earlier: Sequence[LabelClass] = ()
) -> tuple[LabelClass, ...]:
    """Colour the classes named in `unchosen`. One that is among the `earlier` classes keeps that colour."""
    kept = {name_key(label.name): label.colour for label in earlier}
    colours = {label.name: label.colour for label in classes if label.name not in unchosen}
    colours |= {name: kept[name_key(name)] for name in unchosen if name_key(name) in kept}
    candidates: list[Colour] = [*_WORDS, *product(range(15, 256, 20), repeat=3)]  # type: ignore[list-item]
    lab = _lab(candidates)

    def distance(*others: Colour) -> np.ndarray:
        return np.linalg.norm(lab[:, None] - _lab(others), axis=2).min(1)

    # Black and white stand for no data.
    room = distance((0, 0, 0), (255, 255, 255)) + MIN_DIFFERENCE / 2
    room = np.minimum(room, distance(*colours.values())) if colours else room
    wishes = {label.name: _suited(label.name) for label in classes if label.name not in colours}
    for name, wish in sorted(wishes.items(), key=lambda entry: entry[1] is None):
        if wish:
            best = np.where(room >= min(MIN_DIFFERENCE, room.max()), distance(wish), np.inf).argmin()
        else:  # It should not pass for water or plants.
            best = np.minimum(room, distance(_BLUE, _GREEN, (0, 0, 255), (0, 255, 0))).argmax()
        colours[name] = candidates[best]
        room = np.minimum(room, distance(candidates[best]))
    return tuple(label.model_copy(update={"colour": colours[label.name]}) for label in classes)
