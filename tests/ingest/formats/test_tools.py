"""Annotation tools' exports. Each draws the two rectangles of LABELS in its own way."""

import base64
import math
import time
from itertools import groupby

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from pycocotools import mask as coco

from tests.ingest.fakes import COLOURS, HEIGHT, LABELS, NAMES, WIDTH, counts, pair, photo, save
from uavseg.ingest.formats import label_studio
from uavseg.ingest.labels.rasterize import RASTERIZERS
from uavseg.ingest.settings import IngestSettings
from uavseg.ingest.source.files import SourceFiles

CROP = [(10, 5), (30, 5), (30, 20), (10, 20)]
WEED = [(35, 25), (55, 25), (55, 35), (35, 35)]
DRAWN = ["background", "crop", "weed"]
SMALL_MASKS = arrays(bool, st.tuples(st.integers(1, 40), st.integers(1, 40)))


def run_lengths(flat):
    return [0] * int(flat[0]) + [len(list(run)) for _, run in groupby(flat)]


def coco_rle(mask):
    rle = coco.encode(np.asfortranarray(mask.astype(np.uint8)))
    return {"size": rle["size"], "counts": rle["counts"].decode()}


def brush_rle(mask):
    """Label Studio's bit stream, with short runs written out word by word."""
    values = np.repeat(mask.ravel() * 255, 4)
    bits = f"{len(values):032b}{7:05b}" + "".join(f"{size - 1:04b}" for size in (3, 4, 8, 16))
    for value, run in groupby(values):
        length = len(list(run))
        word = f"{value:08b}"
        bits += f"000{length - 1:03b}" + word * length if length <= 8 else f"111{length - 1:016b}{word}"
    return [int(bits[start : start + 8].ljust(8, "0"), 2) for start in range(0, len(bits), 8)]


def painted(kind, data, shape):
    left, top, covered = RASTERIZERS[kind](data, shape[1], shape[0])
    canvas = np.zeros(shape, bool)
    canvas[top : top + covered.shape[0], left : left + covered.shape[1]] = covered
    return canvas


@given(SMALL_MASKS)
def test_run_length_masks_are_decoded_exactly(mask):
    np.testing.assert_array_equal(painted("coco", coco_rle(mask), mask.shape), mask)
    np.testing.assert_array_equal(painted("brush", bytes(brush_rle(mask)).hex(), mask.shape), mask)


@given(st.lists(st.tuples(st.floats(-9, 30), st.floats(-9, 30)), min_size=3, max_size=3))
def test_a_polygon_covers_the_pixels_whose_centres_it_contains(corners):
    import shapely

    triangle, (ys, xs) = shapely.Polygon(corners), np.mgrid[:20, :20] + 0.5
    clear = shapely.distance(triangle.boundary, shapely.points(xs, ys)) > 1e-6
    inside = shapely.contains_xy(triangle, xs, ys)
    np.testing.assert_array_equal(painted("polygon", [corners], (20, 20))[clear], inside[clear])


def coco_file(annotations, name="a.jpg"):
    return {
        "images": [{"id": 7, "file_name": name, "width": WIDTH, "height": HEIGHT}],
        "categories": [{"id": 1, "name": "crop"}, {"id": 4, "name": "weed"}],
        "annotations": [{"image_id": 7, **annotation} for annotation in annotations],
    }


@pytest.mark.parametrize(
    ("labels", "image"),
    [("annotations/instances_{}2017.json", "{}2017/a.jpg"), ("{}/_annotations.coco.json", "{}/a.jpg")],
)
def test_coco(source, ingested, labels, image):
    plain = {"size": [HEIGHT, WIDTH], "counts": run_lengths((LABELS == 2).T.ravel())}
    for split, weed in (("train", coco_rle(LABELS == 2)), ("val", plain)):
        crop = {"category_id": 1, "segmentation": [np.ravel(CROP).tolist()]}
        save(source / labels.format(split), coco_file([crop, {"category_id": 4, "segmentation": weed}]))
        save(source / image.format(split), photo(split))
    result = ingested()
    assert (result.format, [entry["id"] for entry in result.classes]) == ("coco", [0, 1, 4])
    for split in ("train", "val"):
        assert result.split_of[image.format(split)] == split
        np.testing.assert_array_equal(result.labels(image.format(split)), LABELS)


def test_coco_keeps_small_objects_on_top_and_bare_boxes_out_of_the_background(source, ingested):
    save(source / "a.jpg", photo(1))
    annotations = [
        {"category_id": 4, "area": 300, "segmentation": coco_rle(LABELS == 1)},
        {"category_id": 1, "area": 1200, "segmentation": [[0, 0, 30, 0, 30, 40, 0, 40]]},
        {"category_id": 1, "segmentation": [], "bbox": [35, 25, 20, 10]},
    ]
    save(source / "labels.json", coco_file(annotations))
    assert ingested().pixels == {"background": 1000, "crop": 900, "weed": 300}


def test_coco_defects_and_rivals_are_named(source, refused, ingested):
    good = [{"category_id": 1, "segmentation": coco_rle(LABELS == 1)}]
    save(source / "labels.json", coco_file(good))
    assert "'a.jpg', which is missing" in refused()
    save(source / "images/a.jpg", photo(1, 20, 30))
    assert "30x20" in refused()
    pair(source, "images/a.jpg", "masks/a.png")
    assert "fits several formats: folders, coco" in refused()
    assert ingested("--format", "coco").pixels == {"background": 2100, "crop": 300}
    save(source / "val.json", "")
    assert "val.json is empty" in refused("--format", "coco")
    short = {"size": [HEIGHT, WIDTH], "counts": coco_rle(LABELS[:9] == 1)["counts"]}
    save(source / "labels.json", coco_file([{"category_id": 1, "segmentation": short}]))
    assert "540 pixels in place of 2,400" in refused("--format", "coco")
    save(source / "labels.json", (source / "labels.json").read_text()[:-9])
    assert "labels.json holds malformed labels" in refused("--format", "coco")


def test_coco_panoptic(source, ingested):
    segments = [{"id": 5 + 256 * 2 + 65536, "category_id": 1}, {"id": 9, "category_id": 4}]
    ids = np.array([(0, 0, 0), (5, 2, 1), (9, 0, 0)], np.uint8)[LABELS]
    pair(source, "images/train/a.jpg", "annotations/panoptic_train/a.png", ids)
    save(
        source / "annotations/panoptic_train.json",
        coco_file([{"file_name": "a.png", "segments_info": segments}]),
    )
    np.testing.assert_array_equal(ingested().labels("images/train/a.jpg"), np.array([255, 0, 1])[LABELS])


def test_cvat_masks(source, ingested):
    lines = [f"{name}:{r},{g},{b}::" for name, (r, g, b) in zip(NAMES, COLOURS, strict=True)]
    save(source / "labelmap.txt", "\n".join(["# label:color_rgb:parts:actions", *reversed(lines)]))
    save(source / "ImageSets/Segmentation/default.txt", "day 1/a\n")
    pair(source, "JPEGImages/day 1/a.png", "SegmentationClass/day 1/a.png", COLOURS[LABELS])
    save(source / "SegmentationObject/day 1/a.png", LABELS)
    result = ingested()
    assert (result.format, result.pixels) == ("cvat-masks", counts(NAMES, LABELS))


def test_cvat_xml(source, ingested):
    notch = np.ones((10, 20), bool)
    notch[0, :3] = False
    rle = ", ".join(map(str, run_lengths(notch.ravel())))
    frames = {
        "Train": f"""<mask label="weed" rle="{rle}" left="35" top="25" width="20" height="10" z_order="0"/>
            <polygon label="crop" points="10,5;30,5;30,20;10,20" z_order="2"/>
            <box label="weed" xtl="12" ytl="7" xbr="20" ybr="9" z_order="1"/>
            <polyline label="weed" points="0,0;9,9"/>""",
        "Validation": """<box label="weed" xtl="40" ytl="20" xbr="50" ybr="40" rotation="90"/>
            <ellipse label="crop" cx="15" cy="15" rx="12" ry="8"/>""",
    }
    images = "".join(
        f'<image name="a.jpg" subset="{subset}" width="60" height="40">{shapes}</image>'
        for subset, shapes in frames.items()
    )
    labels = "<label><name>crop</name><color>#00c800</color></label><label><name>weed</name></label>"
    meta = f"<meta><project><labels>{labels}</labels></project></meta>"
    save(source / "annotations.xml", f"<annotations>{meta}{images}</annotations>")
    for subset in frames:
        save(source / f"images/{subset}/a.jpg", photo(subset))
    result, expected = ingested(), LABELS.copy()
    expected[25, 35:38] = 0
    assert (result.format, result.splits) == ("cvat-xml", {"train": 1, "val": 1})
    assert "1 polyline" in result.said
    np.testing.assert_array_equal(result.labels("images/Train/a.jpg"), expected)
    turned = result.labels("images/Validation/a.jpg")
    np.testing.assert_array_equal(turned == 2, LABELS == 2)
    assert (turned == 1).sum() == pytest.approx(math.pi * 12 * 8, rel=0.03)


def test_labelme(source, ingested, refused, tmp_path):
    def embedded(pixels):
        return base64.b64encode(save(tmp_path / "embedded.png", pixels).read_bytes()).decode()

    def labelme(name, shapes, data=None):
        shapes = [
            dict(zip(("label", "shape_type", "points", "mask"), shape, strict=False)) for shape in shapes
        ]
        content = {"shapes": shapes, "imagePath": f"..\\photos\\{name}.jpg", "imageData": data}
        save(source / f"json/{name}.json", content | {"imageHeight": HEIGHT, "imageWidth": WIDTH})

    save(source / "photos/a.jpg", photo(1))
    labelme(
        "a", [("crop", "polygon", CROP), ("Weed", "rectangle", [WEED[2], WEED[0]]), ("x", "point", [(1, 1)])]
    )
    brush = ("weed", "mask", [(35, 25), (54, 34)], embedded(np.ones((10, 20), np.uint8)))
    labelme("b", [("__ignore__", "circle", [(15, 15), (15, 25)]), brush], embedded(photo(2)))
    result = ingested()
    assert (result.format, len(result.classes)) == ("labelme", 3)
    np.testing.assert_array_equal(result.labels("photos/a.jpg"), LABELS)
    np.testing.assert_array_equal(result.rgb("json/b.jpg"), photo(2))
    np.testing.assert_array_equal(result.labels("json/b.jpg") == 2, LABELS == 2)
    assert (result.labels("json/b.jpg") == 255).sum() == pytest.approx(math.pi * 100, rel=0.03)

    save(source / "labels.txt", "__ignore__\n_background_\nweed\ncrop\n")
    np.testing.assert_array_equal(ingested().labels("photos/a.jpg"), np.array([0, 2, 1])[LABELS])
    save(source / "labels.txt", "__ignore__\n_background_\nweed\n")
    assert "json/a.json has the class 'crop', which labels.txt lacks" in refused()


def test_labelme_xml(source, ingested):
    points = "".join(f"<pt><x>{x}</x><y>{y}</y></pt>" for x, y in CROP)
    objects = f"""<object><name>crop</name><deleted>0</deleted><polygon>{points}</polygon></object>
        <object><name>old</name><deleted>1</deleted><polygon>{points}</polygon></object>
        <object><name>weed</name><segm><mask>a_mask_0.png</mask></segm></object>"""
    size = "<imagesize><nrows>40</nrows><ncols>60</ncols></imagesize>"
    save(source / "a.xml", f"<annotation><filename>a.jpg</filename>{size}{objects}</annotation>")
    pair(source, "a.jpg", "Masks/a_mask_0.png", LABELS == 2)
    result = ingested()
    assert (result.format, result.pixels) == ("labelme-xml", counts(DRAWN, LABELS))


def test_label_studio(source, ingested):
    def region(kind, label, **value):
        return {
            "type": kind,
            "original_width": WIDTH,
            "original_height": HEIGHT,
            "value": {kind: [label], **value},
        }

    crop = region("polygonlabels", "crop", points=[(100 * x / WIDTH, 100 * y / HEIGHT) for x, y in CROP])
    weed = region("brushlabels", "weed", format="rle", rle=brush_rle(LABELS == 2))
    box = region(
        "rectanglelabels", "weed", x=5500 / WIDTH, y=62.5, width=1000 / WIDTH, height=50, rotation=90
    )
    tasks = [
        ("/data/upload/1/8a2f3c1d-a.jpg", [{"result": [crop]}, {"result": [crop, weed]}]),
        (
            "/data/local-files/?d=photos/b%20c.jpg",
            [{"result": [crop, box]}, {"result": [], "was_cancelled": True}],
        ),
        ("/data/upload/1/00000000-unfinished.jpg", []),
    ]
    save(source / "export.json", [{"data": {"image": path}, "annotations": done} for path, done in tasks])
    for name in ("a", "b c"):
        save(source / f"photos/{name}.jpg", photo(name))
    result = ingested()
    assert result.format == "label-studio"
    for name in ("a", "b c"):
        np.testing.assert_array_equal(result.labels(f"photos/{name}.jpg"), LABELS)


def test_a_label_studio_task_that_is_exported_twice_is_read_once(source, ingested, refused):
    value = {"polygonlabels": ["crop"], "points": [(0, 0), (50, 0), (50, 100), (0, 100)]}
    half = {"type": "polygonlabels", "original_width": WIDTH, "original_height": HEIGHT, "value": value}
    task = {"id": 1, "data": {"image": "a.jpg"}, "annotations": [{"result": []}, {"result": [half]}]}
    save(source / "a.jpg", photo("a"))
    save(source / "export.json", [task, task])
    assert ingested().pixels == {"background": WIDTH * HEIGHT // 2, "crop": WIDTH * HEIGHT // 2}
    save(source / "export.json", [task, task | {"id": 2, "annotations": [{"result": []}]}])
    assert "a.jpg is labelled twice in export.json. Keep one of its entries" in refused()


def test_label_studio_tasks_may_hold_long_texts(source, tmp_path):
    data = {"thumbnail": "A" * 100_000, "image": "/data/local-files/?d=a.jpg"}
    save(source / "export.json", [{"data": data, "annotations": [{"result": []}]}])
    save(source / "a.jpg", photo("a"))
    started = time.process_time()
    listing = label_studio.FORMAT.read(SourceFiles(source, tmp_path / "scratch"), IngestSettings())
    assert time.process_time() - started < 1
    assert [item.name for item in listing.items] == ["a.jpg"]


def test_roboflow(source, ingested):
    for split, frame, mark in (
        ("train", 0, "a"),
        ("train", 0, "b"),
        ("train", 5, "c"),
        ("valid", 1, "d"),
        ("test", 5, "e"),
    ):
        stem = f"{split}/frame_{frame:04}_jpg.rf.{mark * 32}"
        pair(source, f"{stem}.jpg", f"{stem}_mask.png")
        save(source / split / "_classes.csv", "Pixel Value, Class\n0, background\n1, crop\n2, weed")
    result = ingested()
    assert (result.format, result.splits) == ("roboflow", {"train": 3, "val": 1, "test": 1})
    assert result.pixels == counts(DRAWN, *[LABELS] * 5)
    assert "Possible leak: 1 of 2" in result.said
    assert "copies lie in more than one split: frame_0005." in result.said
