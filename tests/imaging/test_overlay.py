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
        assert (tinted[:-40][ids[:-40] == value] == colour).all()
    assert count_class_pixels(ids, CLASSES).tolist() == [(ids == 7).sum(), (ids == 0).sum()]


def test_a_tint_has_its_classes_hue_whatever_the_ground():
    ground = np.random.default_rng(0).integers(0, 256, (30, 30, 3), np.uint8)
    red, green, blue = overlay_mask(ground, np.zeros((30, 30), np.uint8), CLASSES).astype(int).T
    assert (red == green).all() and (blue - red == 150).all()


def test_the_legend_names_the_classes_that_occur_in_their_tints():
    def corner(classes):
        ids = np.full((600, 800), 255, np.uint8)
        ids[:10] = 7
        return overlay_mask(np.full((600, 800, 3), 128, np.uint8), ids, classes)[-40:]

    roof, water = ((corner(CLASSES) == tint).all(2).sum() for tint in ((201, 51, 51), (51, 51, 201)))
    assert roof > 100 and not water
    assert (corner(CLASSES) != corner([CLASSES[0].model_copy(update={"name": "shed"})])).any()
