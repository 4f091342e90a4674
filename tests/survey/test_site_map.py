import itertools

import numpy as np
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st

from uavseg.survey.site_map import place_labels

RECTANGLES = st.tuples(st.integers(0, 700), st.integers(0, 500), st.integers(1, 300), st.integers(1, 300))


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.lists(RECTANGLES, min_size=1, max_size=20))
def test_labels_stay_on_the_map_hide_no_other_and_point_into_their_polygons(rectangles):
    polygons = np.array([shapely.box(x, y, x + width, y + height) for x, y, width, height in rectangles])
    labels = place_labels(polygons, list(map(str, range(len(polygons)))), 1000, 800)
    boxes = []
    for polygon, label in zip(polygons, labels, strict=True):
        half = np.divide(label.size, 2)
        boxes.append(shapely.box(*(label.centre - half), *(label.centre + half)))
        assert polygon.contains(boxes[-1] if label.centre == label.anchor else shapely.Point(label.anchor))
    assert shapely.contains(shapely.box(0, 0, 1000, 800), boxes).all()
    assert not any(one.intersects(other) for one, other in itertools.combinations(boxes, 2))


def test_a_map_without_room_for_all_labels_gets_none():
    assert place_labels(np.array([shapely.box(0, 0, 5, 5)]), ["A long name"], 20, 2000) == []
