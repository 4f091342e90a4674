import numpy as np
import shapely

from uavseg.data.dataset import Block, Sample
from uavseg.data.parts import cut_part
from uavseg.ingest.splits.blocks import trained_shape

IMAGE = Sample(
    name="a", file="", image_digest="a", width=40, height=40, split="train", group="", class_pixels=(1600, 0)
)


def read(image, box):
    return np.zeros((box[3], box[2]), np.uint8)


def test_a_shape_whose_edges_cross_is_repaired_before_it_is_cut():
    crossed = shapely.Polygon([(0, 0), (60, 60), (60, 0), (0, 60)])
    part = cut_part(IMAGE, crossed, read)
    assert part.shape.is_valid
    assert part.shape.area == 700 + 100  # What the image holds of the two triangles.


def test_a_gap_of_under_a_pixel_between_blocks_leaves_no_sliver_to_train_on():
    outlines = [shapely.box(0, 0, 10.1, 20), shapely.box(10.2, 0, 40, 20)]
    blocks = tuple(Block(name="block", split="test", outline=each.wkt, margin=0) for each in outlines)
    assert trained_shape(IMAGE.model_copy(update={"blocks": blocks})).equals(shapely.box(0, 20, 40, 40))
