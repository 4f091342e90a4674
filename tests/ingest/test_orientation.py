import numpy as np
import pytest
from PIL import Image

from tests.ingest.fakes import COLOURS, LABELS, photo, save

TURNS = {"quarter": (6, -1), "half": (3, 2)}
# No rotation or flip maps its edges onto each other.
FIELD = np.kron(LABELS, np.ones((3, 3), np.uint8))


def rotated_pair(source, name, turn, drawn_on, pixels, labels):
    orientation, quarters = TURNS[turn]
    exif = Image.Exif()
    exif[274] = orientation
    save(source / f"images/{name}.png", pixels, exif=exif)
    save(source / f"masks/{name}.png", labels if drawn_on == "stored" else np.rot90(labels, quarters))


def showing(labels, seed):
    return COLOURS[labels] // 2 + photo(seed, *labels.shape) // 4


@pytest.mark.parametrize("drawn_on", ["upright", "stored"])
def test_labels_follow_those_whose_size_tells(source, ingested, drawn_on):
    for name in TURNS:
        rotated_pair(source, name, name, drawn_on, photo(name), LABELS)
    result = ingested()
    for name, (_, quarters) in TURNS.items():
        np.testing.assert_array_equal(result.rgb(f"images/{name}.png"), np.rot90(photo(name), quarters))
        np.testing.assert_array_equal(result.labels(f"images/{name}.png"), np.rot90(LABELS, quarters))
    forced = ingested("--skip-bad", labels_drawn_on="stored" if drawn_on == "upright" else "upright")
    assert [entry["file"] for entry in forced.skipped] == ["images/quarter.png"]


@pytest.mark.parametrize("drawn_on", ["upright", "stored"])
@pytest.mark.parametrize(("turn", "labels"), [("half", FIELD), ("quarter", FIELD[:, :120])])
def test_edges_decide_where_the_size_is_the_same_either_way(source, ingested, drawn_on, turn, labels):
    rotated_pair(source, "a", turn, drawn_on, showing(labels, 1), labels)
    np.testing.assert_array_equal(ingested().labels("images/a.png"), np.rot90(labels, TURNS[turn][1]))


def test_labels_that_fit_neither_way_or_both_ways_are_refused(source, refused, ingested):
    rotated_pair(source, "a", "half", "stored", photo(1, *FIELD.shape), FIELD)
    assert "images/a.png rotate them" in refused()
    np.testing.assert_array_equal(
        ingested(labels_drawn_on="stored").labels("images/a.png"), FIELD[::-1, ::-1]
    )
    for name, drawn_on in (("a", "stored"), ("b", "upright")):
        rotated_pair(source, name, "half", drawn_on, showing(FIELD, name), FIELD)
    assert "labels_drawn_on=stored" in refused()
