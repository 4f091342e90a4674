import numpy as np

from uavseg.classes import LabelClass
from uavseg.imaging.overlay import count_class_pixels, overlay_mask

CLASSES = [
    LabelClass(name="roof", id=7, colour=(250, 0, 0)),
    LabelClass(name="water", id=0, colour=(0, 0, 250)),
]


def test_a_mask_of_several_strips_is_tinted_and_counted_by_id():
    ids = np.random.default_rng(0).choice(np.uint8([0, 7, 255]), (1500, 1000))
    tinted = overlay_mask(np.full((*ids.shape, 3), 100, np.uint8), ids, CLASSES)
    for value, colour in {7: (190, 40, 40), 0: (40, 40, 190), 255: (100, 100, 100)}.items():
        assert (tinted[ids == value] == colour).all()
    assert count_class_pixels(ids, CLASSES).tolist() == [(ids == 7).sum(), (ids == 0).sum()]
