import io

import cv2
import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from uavseg.classes import LabelClass
from uavseg.imaging.encode import MAKER, MAKER_TAG, encode_png, palette

CLASSES = [LabelClass(name=str(id), id=id, colour=(id, 255 - id, 7)) for id in (0, 3, 254)]


@given(st.integers(1, 1500), st.integers(1, 1500), st.integers(1, 40))
def test_two_other_decoders_read_the_png(width, height, grain):
    coarse = np.random.default_rng(width).choice(np.uint8([0, 3, 254, 255]), (height, width // grain + 2))
    ids = coarse.repeat(grain, axis=1)[:, 1 : width + 1]
    file = encode_png(ids, CLASSES)
    with Image.open(io.BytesIO(file)) as image:
        assert np.array_equal(image, ids)
        assert image.info[MAKER_TAG] == MAKER
    colours = cv2.imdecode(np.frombuffer(file, np.uint8), cv2.IMREAD_COLOR)
    assert np.array_equal(colours[..., ::-1], palette(CLASSES)[ids])
