from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms

from tests.ingest.fakes import pair, save
from uavseg.classes import LabelClass, distinct_colour
from uavseg.ingest.labels.colours import choose_colours
from uavseg.ingest.manifest import content_digest

NAMES = """water river pool grass trees forest weed crop vegetation road roof building car truck people soil
    background clutter fence dog solar class_7"""


def coloured(names, **chosen):
    classes = [
        LabelClass(name=name, id=id, colour=chosen.get(name, (0, 0, 0))) for id, name in enumerate(names)
    ]
    return {label.name: label.colour for label in choose_colours(classes, set(names) - set(chosen))}


def least_difference(colours):
    """In CIELAB, by LittleCMS."""
    to_lab = ImageCms.buildTransform(
        ImageCms.createProfile("sRGB"), ImageCms.createProfile("LAB"), "RGB", "LAB"
    )
    lab = np.asarray(to_lab.apply(Image.fromarray(np.uint8([list(colours)]))))[0]
    lab = np.c_[lab[:, 0] / 2.55, lab[:, 1:].view(np.int8)]
    return min(np.linalg.norm(one - other) for one, other in combinations(lab, 2))


@pytest.mark.parametrize(
    ("name", "strongest"),
    [("Water", 2), ("open_water", 2), ("LowVegetation", 1), ("bushes", 1), ("water plants", 1), ("roofs", 0)],
)
def test_a_colour_suits_its_name(name, strongest):
    assert np.argmax(coloured(["thing", "other thing", name])[name]) == strongest


@given(st.lists(st.sampled_from(NAMES.split()), min_size=2, unique=True))
def test_classes_can_be_told_apart(names):
    assert least_difference(coloured(names).values()) > 20


def test_a_chosen_colour_stays_and_is_kept_clear_of():
    colours = coloured(["water", "tarp"], tarp=(30, 110, 230))
    assert colours["tarp"] == (30, 110, 230) and np.argmax(colours["water"]) == 2
    assert least_difference(colours.values()) > 20


def test_the_most_classes_all_differ():
    assert len(set(coloured([f"{'tree' * (n % 2)} {n}" for n in range(255)]).values())) == 255


def test_ingest_keeps_stored_colours_and_its_digest_does_not_depend_on_them(source, ingested, tmp_path):
    for number in range(3):
        pair(source, f"images/{number}.png", f"masks/{number}.png")
    save(source / "classes.csv", "id,name\n0,soil\n1,crop\n2,water\n")
    new = ingested().manifest
    assert [np.argmax(label.colour) for label in new.classes] == [0, 1, 2]

    numbered = tuple(label.model_copy(update={"colour": distinct_colour(label.id)}) for label in new.classes)
    assert new.digest == content_digest(numbered, new.bands, new.samples)
    new.model_copy(update={"classes": numbered}).write(tmp_path / "out")
    again = ingested().manifest
    assert (again.classes, again.digest) == (numbered, new.digest)
