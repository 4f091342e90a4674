import base64
import io
import zlib

import numpy as np
from PIL import Image

from tests.ingest.fakes import HEIGHT, LABELS, WIDTH, photo, save

META = {"classes": [{"title": "crop", "color": "#00C800"}, {"title": "weed", "color": "#FA005A"}]}


def outline(label, kind, exterior, *interior):
    return {"classTitle": label, "geometryType": kind, "points": {"exterior": exterior, "interior": interior}}


def bitmap(label, mask, origin):
    """A one-bit palette PNG whose 0 is transparent, zipped and in base 64."""
    image, png = Image.fromarray(mask.astype(np.uint8)), io.BytesIO()
    image.putpalette([0, 0, 0, 255, 255, 255])
    image.save(png, "PNG", transparency=0)
    data = base64.b64encode(zlib.compress(png.getvalue())).decode()
    return {"classTitle": label, "geometryType": "bitmap", "bitmap": {"data": data, "origin": origin}}


def annotate(source, dataset, *objects):
    save(source / "project/meta.json", META)
    save(source / f"project/{dataset}/img/a.jpg", photo(dataset))
    content = {"size": {"height": HEIGHT, "width": WIDTH}, "objects": objects}
    save(source / f"project/{dataset}/ann/a.jpg.json", content)


def test_shapes_cover_their_last_pixels(source, ingested):
    crop, hole = [(10, 5), (29, 5), (29, 19), (10, 19)], [(12, 7), (14, 7), (14, 8), (12, 8)]
    weed = outline("weed", "rectangle", [(35, 25), (54, 34)])
    annotate(
        source, "train", outline("crop", "polygon", crop, hole), weed, outline("weed", "point", [(1, 1)])
    )
    parts = {"classTitle": "crop", "geometryType": "multipolygon", "parts": [{"exterior": crop}]}
    annotate(source, "val", parts, bitmap("weed", LABELS[20:, 30:] == 2, [30, 20]))
    save(source / "project/train/masks_machine/a.png", LABELS)
    result, with_hole = ingested(), LABELS.copy()
    with_hole[7:9, 12:15] = 0
    assert (result.format, result.splits) == ("supervisely", {"train": 1, "val": 1})
    assert [label.colour for label in result.manifest.classes] == [(0, 0, 0), (0, 200, 0), (250, 0, 90)]
    assert "1 point" in result.said
    np.testing.assert_array_equal(result.labels("project/train/img/a.jpg"), with_hole)
    np.testing.assert_array_equal(result.labels("project/val/img/a.jpg"), LABELS)


def test_a_shape_that_cannot_be_read_is_no_background(source, refused):
    annotate(source, "a", outline("crop", "spline", [(1, 1), (9, 9)]))
    annotate(
        source, "b", bitmap("weed", LABELS == 2, [0, 0]) | {"bitmap": {"data": "AAAA", "origin": [0, 0]}}
    )
    message = refused()
    assert "a/ann/a.jpg.json holds a shape of the unknown type 'spline'" in message
    assert "b/ann/a.jpg.json holds malformed labels (a bitmap is damaged)" in message
