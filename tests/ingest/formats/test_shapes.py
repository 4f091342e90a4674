"""Every annotation is drawn, ignored, counted as without an area, or a defect, whichever tool wrote it."""

import base64
import io
import math
import re
import struct

import numpy as np
import pyogrio.raw
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image

from tests.ingest.fakes import CRS, HEIGHT, LABELS, TO_MAP, WIDTH, pair, photo, save
from tests.ingest.formats.test_geo import save_layer, save_ortho
from tests.ingest.formats.test_supervisely import annotate, outline
from tests.ingest.formats.test_tools import CROP, WEED, brush_rle, coco_file
from tests.ingest.formats.test_yolo import line
from uavseg.ingest.labels.class_rows import ClassRow
from uavseg.ingest.labels.class_table import ClassTable
from uavseg.ingest.labels.label_map import LabelMap
from uavseg.ingest.labels.rasterize import rasterize_annotation
from uavseg.ingest.labels.shapes import rectangle_points
from uavseg.ingest.labels.types import Annotation, Shape
from uavseg.ingest.settings import IngestSettings
from uavseg.ingest.source.files import RelPath

HALF = [(0, 0), (30, 0), (30, 40), (0, 40)]
CUBOID = [(35, 25), (50, 25), (50, 35), (35, 35), (40, 25), (55, 25), (55, 35), (40, 35)]
WEED_IGNORED = np.array([0, 1, 255])[LABELS]


def tally(**counts):
    zeros = dict.fromkeys(("drawn", "ignored", "without_area", "outside", "skipped"), 0)
    return {"total": sum(counts.values())} | zeros | counts


def only_labels(result):
    (name,) = result.split_of
    return result.labels(name)


def flat(corners):
    return np.ravel(corners).tolist()


def labelme(source, *shapes, name="a"):
    save(source / f"{name}.jpg", photo(name))
    entries = [dict(zip(("label", "shape_type", "points"), shape, strict=True)) for shape in shapes]
    save(source / f"{name}.json", {"shapes": entries, "imagePath": f"{name}.jpg"})


def coco(source, *annotations, **fields):
    save(source / "a.jpg", photo("a"))
    save(source / "labels.json", coco_file(annotations) | fields)


def cvat(source, body, images=("a.jpg",)):
    labels = "<label><name>crop</name></label><label><name>weed</name></label>"
    save(
        source / "a.xml",
        f"<annotations><meta><task><labels>{labels}</labels></task></meta>{body}</annotations>",
    )
    for name in images:
        save(source / "images" / name, photo(name))


def cvat_image(source, *shapes):
    cvat(source, f'<image name="a.jpg" width="60" height="40">{"".join(shapes)}</image>')


def cvat_polygon(label, corners, more=""):
    points = ";".join(f"{x},{y}" for x, y in corners)
    return f'<polygon label="{label}" points="{points}" {more}/>'


def region(kind, label=None, id=None, **value):
    names = {kind: [label]} if label else {}
    return {
        "id": id,
        "type": kind,
        "original_width": WIDTH,
        "original_height": HEIGHT,
        "value": value | names,
    }


def percent(corners):
    return [(100 * x / WIDTH, 100 * y / HEIGHT) for x, y in corners]


def label_studio(source, *results):
    save(source / "a.jpg", photo("a"))
    save(
        source / "export.json", [{"id": 1, "data": {"image": "a.jpg"}, "annotations": [{"result": results}]}]
    )


def voc_object(label, corners, is_outlined=True):
    keys = "xmin", "ymin", "xmax", "ymax"
    box = "".join(
        f"<{key}>{at}</{key}>" for key, at in zip(keys, shapely.Polygon(corners).bounds, strict=True)
    )
    points = "".join(f"<x{n}>{x}</x{n}><y{n}>{y}</y{n}>" for n, (x, y) in enumerate(corners, 1))
    polygon = f"<polygon>{points}</polygon>" if is_outlined else ""
    return f"<object><name>{label}</name><bndbox>{box}</bndbox>{polygon}</object>"


def voc_xml(path, *objects):
    save(
        path, f"<annotation><size><width>60</width><height>40</height></size>{''.join(objects)}</annotation>"
    )


def labelme_xml(source, *objects):
    body = ""
    for label, corners, more in objects:
        points = "".join(f"<pt><x>{x}</x><y>{y}</y></pt>" for x, y in corners)
        body += f"<object><name>{label}</name><polygon>{points}</polygon>{more}</object>"
    save(source / "a.jpg", photo("a"))
    save(
        source / "a.xml", f"<annotation><filename>a.jpg</filename><imagesize></imagesize>{body}</annotation>"
    )


def write_polygons(source, tool, polygons):
    """Write rectangles, each with the class crop or weed, in a tool's format."""
    is_weed = [int(label == "weed") for label, _ in polygons]
    outlines = [corners for _, corners in polygons]
    if tool == "labelme":
        labelme(source, *[(label, "polygon", corners) for label, corners in polygons])
    elif tool == "labelme-xml":
        labelme_xml(source, *[(label, corners, "") for label, corners in polygons])
    elif tool == "coco":
        pairs = zip(is_weed, outlines, strict=True)
        coco(source, *[{"category_id": 1 + 3 * n, "segmentation": [flat(each)]} for n, each in pairs])
    elif tool == "cvat-xml":
        cvat_image(source, *[cvat_polygon(*each, 'z_order="0"') for each in polygons])
    elif tool == "label-studio":
        label_studio(source, *[region("polygonlabels", label, points=percent(at)) for label, at in polygons])
    elif tool == "supervisely":
        ends = [(label, [at[0], np.subtract(at[2], 1).tolist()]) for label, at in polygons]
        annotate(source, "a", *[outline(label, "rectangle", at) for label, at in ends])
    elif tool == "geo":
        save_ortho(source / "site.tif")
        save_layer(source / "a.gpkg", list(map(shapely.Polygon, outlines)), label=[p[0] for p in polygons])
    elif tool == "yolo":
        save(source / "a.jpg", photo("a"))
        save(source / "a.txt", "".join(map(line, is_weed, outlines)))
        save(source / "classes.txt", "crop\nweed")
    else:
        save(source / "a.jpg", photo("a"))
        voc_xml(source / "a.xml", *[voc_object(*each) for each in polygons])


TOOLS = ["labelme", "labelme-xml", "coco", "cvat-xml", "label-studio", "supervisely", "yolo", "voc-xml"]


@pytest.mark.parametrize("tool", [*TOOLS, "geo"])
def test_a_later_and_larger_shape_erases_no_small_one(source, ingested, tool):
    write_polygons(source, tool, [("crop", CROP), ("weed", HALF)])
    result = ingested()
    assert (result.format, result.annotations) == (tool, tally(drawn=2))
    assert result.pixels == {"background": 1200, "crop": 300, "weed": 900}


@pytest.mark.parametrize("tool", TOOLS)
def test_a_shape_outside_its_image_is_a_defect(source, refused, tool):
    write_polygons(source, tool, [("crop", CROP), ("weed", rectangle_points(65, 5, 80, 20))])
    assert re.search(r"a\.\w+.* holds a shape that lies outside its image", refused())


BOXES = st.tuples(
    *[st.integers(0, 5)] * 2, *[st.integers(1, 6)] * 2, st.integers(-1, 1), st.sampled_from("ab")
)


@given(st.lists(BOXES, min_size=1, max_size=6))
def test_each_pixel_has_the_class_of_the_highest_then_smallest_then_latest_shape(boxes):
    table = ClassTable((ClassRow("a"), ClassRow("b")), "the table")
    label_map = LabelMap.for_annotations(table, IngestSettings())
    shapes = [
        Shape(label, "polygon", [rectangle_points(x, y, x + width, y + height)], z_order)
        for x, y, width, height, z_order, label in boxes
    ]
    drawing = rasterize_annotation(Annotation(RelPath("a"), shapes), 12, 12, label_map)
    expected = np.zeros((12, 12))
    for x, y, width, height, _, label in sorted(boxes, key=lambda box: (box[4], -box[2] * box[3])):
        expected[y : y + height, x : x + width] = " ab".index(label)
    np.testing.assert_array_equal(drawing.indices, expected)
    assert drawing.shape_pixels == tuple(box[2] * box[3] for box in boxes)


def test_the_counts_add_up_in_the_summary_and_the_audit(source, ingested, refused, cli, tmp_path):
    sliver = ("weed", "polygon", [(1, 1), (9, 9)])
    marks = [("well", "point", [(1, 1)]), ("well", "point", [(2, 2)]), ("path", "linestrip", CROP), sliver]
    labelme(source, ("crop", "quadrilateral", CROP), ("weed", "cuboid", CUBOID), *marks)
    labelme(
        source, ("crop", "polygon", CROP), ("weed", "spline", WEED), ("weed", "point", [(1, 1)]), name="b"
    )
    labelme(source, ("crop", "point", [(20, 10)]), name="c")
    assert "b.json holds a shape of the unknown type 'spline'. Redraw it" in refused()
    result = ingested("--skip-bad")
    assert result.annotations == tally(drawn=1, ignored=1, without_area=5, skipped=3)
    assert "1 empty shape, 3 points, 1 polyline" in result.said
    # An image in which objects are only pointed at has no known background.
    assert [entry["file"] for entry in result.unread] == ["b.jpg", "c.jpg"]
    np.testing.assert_array_equal(only_labels(result), WEED_IGNORED)
    table = re.search('id="annotations".*?</table>', (tmp_path / "out/audit.html").read_text(), re.DOTALL)[0]
    assert re.findall(r"<td>(\d+)</td>", table) == ["10", "1", "1", "5", "0", "3"]
    summary = cli("ingest", source, "--out", tmp_path / "out", "--skip-bad").out
    assert "Annotations: 10 (1 drawn, 1 ignored, 5 without area, 3 skipped)" in summary


def test_a_corrected_export_is_counted_once(source, ingested, tmp_path):
    write_polygons(source, "labelme", [("crop", CROP), ("weed", WEED)])
    labelme(tmp_path / "more", ("weed", "polygon", WEED), name="b")
    assert ingested(corrections=tmp_path / "more").annotations == tally(drawn=3)
    assert ingested().annotations == tally(drawn=3)


def test_points_alone_are_refused(source, refused):
    labelme(source, ("crop", "point", [(20, 10)]))
    assert "hold only points. Export polygons" in refused()


def test_anylabelings_rotated_box(source, ingested, refused):
    labelme(source, ("crop", "rotation", [(30, 4.5), (45.5, 20), (30, 35.5), (14.5, 20)]))
    ys, xs = np.mgrid[:HEIGHT, :WIDTH] + 0.5
    np.testing.assert_array_equal(only_labels(ingested()), abs(xs - 30) + abs(ys - 20) < 15.5)
    labelme(source, ("crop", "rotation", CROP[::2]))
    assert "'rotation' with 2 corners" in refused()


def bitmask(mask):
    png = io.BytesIO()
    Image.fromarray(np.uint8(mask[..., None] * [0, 0, 0, 255])).save(png, "PNG")
    return f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"


def vertices(corners):
    return [
        {"id": f"p{n}", "prevPointId": f"p{n - 1}" if n else None, "x": x, "y": y}
        for n, (x, y) in enumerate(percent(corners))
    ]


WAND = {"id": "w", "format": "rle", "rle": brush_rle(LABELS == 2)}
OUTLINE = {"id": "w", "points": percent(WEED)}


@pytest.mark.parametrize(
    "weed",
    [
        [region("bitmasklabels", "weed", imageDataURL=bitmask(LABELS == 2))],
        [region("magicwand", **WAND), region("brushlabels", "weed", **WAND)],
        [region("vectorlabels", "weed", closed=True, vertices=[vertices(WEED)[n] for n in (0, 2, 3, 1)])],
        [region("polygon", **OUTLINE), region("labels", "weed", "w"), region("choices", "tall", **OUTLINE)],
        [region("labels", "weed", **OUTLINE)],
    ],
)
def test_label_studios_regions(source, ingested, weed):
    marks = [
        region("keypointlabels", "weed", x=5, y=5, width=1),
        region("vectorlabels", "path", closed=False, vertices=vertices(HALF)),
        region("choices", "sunny"),
        {"type": "relation", "from_id": "c", "to_id": "w"},
    ]
    label_studio(source, region("polygonlabels", "crop", "c", points=percent(CROP)), *weed, *marks)
    result = ingested()
    assert result.annotations == tally(drawn=2, without_area=4)
    np.testing.assert_array_equal(only_labels(result), LABELS)


def test_label_studios_curves_and_unknown_regions(source, ingested, refused):
    # Four Bezier curves with these handles are a circle, to within 0.03% of its radius.
    turns = np.array([1, 1j, -1, -1j])
    ring = vertices([(at.real, at.imag) for at in 30 + 20j + 15 * turns])
    for key, handle in (("controlPoint1", 1 - 0.5523j), ("controlPoint2", 1 + 0.5523j)):
        controls = vertices([(at.real, at.imag) for at in 30 + 20j + 15 * turns * handle])
        for vertex, control in zip(ring, controls, strict=True):
            vertex |= {"isBezier": True, key: control}
    label_studio(source, region("vectorlabels", "crop", closed=True, vertices=ring))
    ys, xs = np.mgrid[:HEIGHT, :WIDTH] + 0.5
    distance = np.hypot(xs - 30, ys - 20)
    clear = abs(distance - 15) > 0.05
    np.testing.assert_array_equal(only_labels(ingested())[clear], distance[clear] < 15)
    label_studio(source, region("videorectangle", sequence=[]))
    assert "export.json (task 1) holds a shape of the unknown type 'videorectangle'" in refused()


@pytest.mark.parametrize("segmentation", [flat(WEED), WEED, [WEED], [[], flat(WEED)]])
def test_cocos_outlines_however_they_are_nested(source, ingested, segmentation):
    crop = {"category_id": 1, "segmentation": [flat(CROP)]}
    coco(source, crop, {"category_id": 4, "segmentation": segmentation})
    np.testing.assert_array_equal(only_labels(ingested()), LABELS)


@pytest.mark.parametrize(
    "box",
    [
        {"segmentation": [], "bbox": [40, 20, 10, 20], "attributes": {"rotation": 90.0}},
        {"segmentation": [[35, 25, 55, 35]], "bbox": [35, 25, 20, 10]},
    ],
)
def test_the_ground_of_a_coco_box_is_ignored_where_it_lies(source, ingested, box):
    coco(source, {"category_id": 1, "segmentation": [flat(CROP)]}, {"category_id": 4, **box})
    result = ingested()
    assert result.annotations == tally(drawn=1, ignored=1)
    np.testing.assert_array_equal(only_labels(result), WEED_IGNORED)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"bbox": [45, 30, 10, 20, 1.57]}, "a rotated box"),
        ({"segmentation": []}, "an annotation with neither"),
    ],
)
def test_a_coco_annotation_that_cannot_be_placed_is_a_defect(source, refused, fields, cause):
    coco(source, {"category_id": 1, "segmentation": [flat(CROP)]}, {"category_id": 4, **fields})
    assert f"labels.json (a.jpg) holds {cause}" in refused()


@pytest.mark.parametrize("root", ["plants", "crop"])
def test_roboflows_root_category_is_no_class(source, ingested, root):
    categories = [
        {"id": 0, "name": root, "supercategory": "none"},
        {"id": 1, "name": "crop", "supercategory": root},
        {"id": 2, "name": "weed", "supercategory": root},
    ]
    coco(source, {"category_id": 1, "segmentation": [flat(CROP)]}, categories=categories)
    assert [(c["name"], c["id"]) for c in ingested().classes] == [("background", 0), ("crop", 1), ("weed", 2)]


def test_cvats_z_order_cuboids_and_unknown_shapes(source, ingested, refused):
    names = ["tl1", "tr1", "br1", "bl1", "tl2", "tr2", "br2", "bl2"]
    corners = " ".join(f'x{name}="{x}" y{name}="{y}"' for name, (x, y) in zip(names, CUBOID, strict=True))
    cvat_image(
        source,
        cvat_polygon("weed", HALF, 'z_order="1"'),
        cvat_polygon("crop", CROP, 'z_order="0"'),
        f'<cuboid label="weed" {corners}/><tag label="sunny"/>',
        '<skeleton label="cow"><points label="1" points="3,4"/></skeleton>',
    )
    result = ingested()
    assert result.pixels == {"background": 1000, "weed": 1200}
    assert result.annotations == tally(drawn=2, ignored=1, without_area=2)
    cvat_image(source, '<spline label="weed"/>')
    assert "a.xml (a.jpg) holds a shape of the unknown type 'spline'" in refused()


def track(label, corners, *frames):
    shapes = [cvat_polygon("", corners, f'frame="{frame}" outside="{gone}"') for frame, gone in frames]
    return f'<track id="7" label="{label}">{"".join(shapes)}</track>'


def test_cvats_tracks(source, ingested, refused):
    frames = [f"frame_{number:06}.PNG" for number in (0, 5, 10)]
    crop = track("crop", CROP, (0, 0), (5, 0), (10, 1))
    cvat(source, crop, ())
    assert "frame_000000.PNG, are missing" in refused()
    cvat(source, crop + track("weed", WEED, (0, 0), (5, 1)), frames)
    result = ingested(val_fraction=0)
    assert result.annotations == tally(drawn=3)
    np.testing.assert_array_equal(result.labels(f"images/{frames[0]}"), LABELS)
    np.testing.assert_array_equal(result.labels(f"images/{frames[1]}"), LABELS == 1)
    assert [entry["file"] for entry in result.unread] == [f"images/{frames[2]}"]
    cvat(source, crop + track("weed", WEED, (0, 0), (10, 0)), frames)
    assert "no shape in frame 5" in refused()


def test_a_box_that_cvat_rotated_in_labelmes_xml(source, ingested):
    rotated = "<type>bounding_box</type><attributes>kind=tall, rotation=90.0</attributes>"
    labelme_xml(source, ("crop", CROP, ""), ("weed", rectangle_points(40, 20, 50, 40), rotated))
    np.testing.assert_array_equal(only_labels(ingested()), LABELS)


def test_superviselys_oriented_boxes_and_cuboids(source, ingested):
    box = {"classTitle": "crop", "geometryType": "oriented_bbox", "points": [(15, 5), (25, 25)]}
    corners = {str(number): {"loc": corner} for number, corner in enumerate(CUBOID)}
    cuboid = {"classTitle": "weed", "geometryType": "cuboid_2d", "vertices": corners}
    annotate(source, "a", box | {"angle": math.pi / 2}, cuboid)
    expected = np.where(LABELS == 2, 255, 0)
    expected[10:21, 10:31] = 1
    np.testing.assert_array_equal(only_labels(ingested()), expected)


def test_a_box_in_vocs_xml_is_no_background(source, ingested):
    save(source / "JPEGImages/a.png", photo("a"))
    voc_xml(source / "Annotations/a.xml", voc_object("crop", CROP), voc_object("weed", WEED, False))
    np.testing.assert_array_equal(only_labels(ingested()), WEED_IGNORED)
    # With masks, the box around the crop says nothing new.
    pair(source, "JPEGImages/a.png", "SegmentationClass/a.png", LABELS % 2)
    save(source / "labelmap.txt", "background:0,0,0::\ncrop:1,1,1::\nweed:2,2,2::")
    voc_xml(source / "Annotations/a.xml", voc_object("crop", HALF, False), voc_object("weed", WEED, False))
    result = ingested()
    assert (result.format, result.annotations, result.unread) == ("cvat-masks", None, [])
    assert "Masks that lack an object which has a bounding box" in result.said
    np.testing.assert_array_equal(only_labels(result), WEED_IGNORED)


def test_gis_features_count_once_and_keep_their_rank_on_every_chip(source, ingested):
    save_ortho(source / "site.tif", 40, 1000)
    # Of the large polygon, the second chip shows less than of the small one.
    large = shapely.box(0, 0, 510, 40)
    small = shapely.box(490, 0, 600, 40)
    far = shapely.box(0, 500, 9, 509)
    save_layer(source / "a.geojson", [small, large, far], label=["weed", "crop", "crop"])
    save_layer(source / "b.geojson", [shapely.Point(5, 5), shapely.LineString(CROP)], label=["weed", "path"])
    result = ingested()
    assert result.pixels == {"crop": 490 * 40, "weed": 110 * 40, "background": 400 * 40}
    assert result.annotations == tally(drawn=2, without_area=2, outside=1)


def test_coco_images_that_share_an_id_are_defects(source, refused):
    save(source / "b.jpg", photo("b"))
    images = [{"id": 7, "file_name": name} for name in ("a.jpg", "b.jpg")]
    coco(source, {"category_id": 1, "segmentation": [flat(CROP)]}, images=images)
    assert "a.jpg, b.jpg share the image id 7" in refused("--skip-bad")


def test_a_coco_outline_inside_another_is_a_hole(source, ingested):
    island = rectangle_points(12, 7, 16, 9)
    overlapping = rectangle_points(25, 30, 40, 35)
    outlines = [CROP, HALF, HALF, island, overlapping]
    coco(source, {"category_id": 1, "segmentation": list(map(flat, outlines))})
    expected = np.zeros_like(LABELS)
    expected[:, :30] = LABELS[:, :30] == 0
    expected[7:9, 12:16] = 1
    expected[30:35, 25:40] = 1
    np.testing.assert_array_equal(only_labels(ingested()), expected)


def test_label_studios_coco_of_a_photo_that_exif_turns(source, ingested):
    squeezed = np.multiply(CROP, (HEIGHT / WIDTH, WIDTH / HEIGHT))
    coco(
        source,
        {"category_id": 1, "segmentation": [flat(squeezed)]},
        {"category_id": 4, "segmentation": [], "bbox": [35, 25, 20, 10]},
        images=[{"id": 7, "file_name": "a.jpg", "width": HEIGHT, "height": WIDTH}],
        info={"contributor": "Label Studio"},
    )
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    save(source / "a.jpg", np.rot90(photo("a")).copy(), exif=exif)
    np.testing.assert_array_equal(only_labels(ingested()), WEED_IGNORED)


def test_label_studio_tasks_with_several_images(source, ingested, refused):
    def export(data, first, second):
        crop = region("polygonlabels", "crop", points=percent(CROP)) | first
        weed = region("polygonlabels", "weed", points=percent(WEED)) | second
        results = [weed, crop, region("choices", "sunny")]
        save(source / "export.json", [{"id": 1, "data": data, "annotations": [{"result": results}]}])

    for name in "ab":
        save(source / f"{name}.jpg", photo(name))
    sides = {"to_name": "left"}, {"to_name": "right"}
    for task in (
        ({"images": ["a.jpg", "b.jpg"]}, {"item_index": 0}, {"item_index": 1}),
        ({"left": "a.jpg", "right": "b.jpg"}, *sides),
    ):
        export(*task)
        result = ingested(val_fraction=0)
        assert result.annotations == tally(drawn=2, without_area=1)
        np.testing.assert_array_equal(result.labels("a.jpg"), LABELS == 1)
        np.testing.assert_array_equal(result.labels("b.jpg"), 2 * (LABELS == 2))
    export({"image1": "a.jpg", "image2": "b.jpg"}, *sides)
    assert "rename that image's key to 'right'" in refused()


def test_an_export_whose_images_are_mostly_empty_may_be_unfinished(source, ingested, refused):
    frames = [f'<image name="a.jpg">{cvat_polygon("crop", CROP)}</image>', '<image name="b.jpg"/>']
    cvat(source, "".join(frames), ("a.jpg", "b.jpg", "c.jpg"))
    assert ingested().pixels == {"background": 4500, "crop": 300}
    cvat(source, "".join([*frames, '<image name="c.jpg"/>']))
    assert "2 of 3 images have no annotation" in refused()
    assert ingested(empty_images="background").pixels == {"background": 6900, "crop": 300}
    finished = ingested(empty_images="skip")
    assert finished.pixels == {"background": 2100, "crop": 300}
    assert [entry["file"] for entry in finished.unread] == ["images/b.jpg", "images/c.jpg"]


def test_a_gis_polygon_with_arcs_is_drawn(source, ingested):
    save_ortho(source / "site.tif")
    corners = [TO_MAP @ corner for corner in ((15, 20), (45, 20), (15, 20))]
    # Well-known binary: a CurvePolygon whose one ring is a CircularString.
    circle = struct.pack("<BIIBII6d", 1, 10, 1, 1, 8, 3, *flat(corners))
    pyogrio.raw.write(
        source / "ponds.gpkg", np.array([circle], object), [], [], geometry_type="Unknown", crs=CRS
    )
    assert ingested().pixels["ponds"] == pytest.approx(math.pi * 15**2, rel=0.02)


@pytest.mark.parametrize(
    "weed",
    [
        [region("polygonlabels", **OUTLINE, polygonlabels=["weed", "crop"])],
        [region("polygon", **OUTLINE), region("labels", "weed", "w"), region("labels", "crop", "w")],
        [region("polygonlabels", "weed", **OUTLINE), region("polygonlabels", "crop", **OUTLINE)],
    ],
)
def test_a_label_studio_region_of_several_classes_is_a_defect(source, refused, weed):
    label_studio(source, *weed)
    assert "(task 1) holds a region with several classes (crop, weed). " in refused()


def test_a_label_studio_region_has_the_class_of_the_control_that_drew_it(source, ingested, refused):
    crop = region("polygonlabels", "crop", "w", points=percent(CROP))
    label_studio(
        source, crop, region("labels", "tall", **OUTLINE), region("polygonlabels", "weed", **OUTLINE)
    )
    np.testing.assert_array_equal(only_labels(ingested()), LABELS)
    label_studio(source, crop, region("polygon", **OUTLINE))
    assert "a region without a class" in refused()


def test_a_closed_line_of_a_class_is_a_defect(source, ingested, refused):
    loop = [*WEED, (35.5, 26)]
    labelme(source, ("crop", "polygon", CROP), ("fence", "linestrip", loop), ("crop", "linestrip", WEED))
    assert ingested().annotations == tally(drawn=1, without_area=2)
    labelme(source, ("crop", "polygon", CROP), ("Crop", "linestrip", loop))
    assert "a.json holds a closed line of the class 'Crop'. Redraw it as a polygon" in refused()
    labelme(source, ("crop", "polygon", CROP), ("fence", "linestrip", loop))
    save(source / "labels.txt", "crop\nfence\n")
    assert "a closed line of the class 'fence'" in refused()
    assert ingested(ignore="fence").pixels == {"background": 2100, "crop": 300}


def test_a_closed_gis_line_of_a_class_is_refused(source, ingested, refused):
    write_polygons(source, "geo", [("crop", CROP)])
    lines = [shapely.LineString([*WEED, WEED[0]]), shapely.LineString(WEED)]
    save_layer(source / "b.geojson", lines, label=["fence", "crop"])
    assert ingested().annotations == tally(drawn=1, without_area=2)
    save_layer(source / "c.geojson", lines, label=["Crop", "fence"])
    assert "c.geojson holds closed lines of the class 'Crop'" in refused("--skip-bad")


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize("tool", ["coco", "yolo", "voc-xml"])
def test_a_box_hides_other_classes_but_no_outline_of_its_own(source, ingested, tool, step):
    save(source / "a.jpg", photo("a"))
    if tool == "coco":
        outline = {"category_id": 1, "segmentation": [flat(CROP)]}
        boxes = [{"category_id": 1, "bbox": [10, 5, 20, 15]}, {"category_id": 4, "bbox": [12, 8, 6, 4]}]
        coco(source, *[outline, *boxes][::step])
    elif tool == "yolo":
        lines = [line(0, CROP), f"0 {1 / 3} 0.3125 {1 / 3} 0.375\n", "1 0.25 0.25 0.1 0.1\n"]
        save(source / "a.txt", "".join(lines[::step]))
    else:
        boxes = [voc_object("crop", CROP, False), voc_object("weed", rectangle_points(12, 8, 18, 12), False)]
        voc_xml(source / "a.xml", *[voc_object("crop", CROP), *boxes][::step])
    expected = LABELS % 2
    expected[8:12, 12:18] = 255
    np.testing.assert_array_equal(only_labels(ingested()), expected)


def test_boxes_alone_are_refused_beside_a_skipped_defect(source, refused):
    images = [{"id": 7, "file_name": "a.jpg"}, {"id": 8, "file_name": "gone.jpg"}]
    coco(source, {"category_id": 1, "bbox": [10, 5, 20, 15]}, images=images)
    assert re.search("gone.jpg.*hold only bounding boxes", refused("--skip-bad"), re.DOTALL)


def test_cvats_tracks_over_photos_are_refused(source, refused):
    """Their frames are positions in the task, and FFmpeg numbers its files from 1."""
    cvat(source, track("crop", CROP, (1, 0), (2, 1)), ["frame_000001.jpg", "frame_000002.jpg"])
    save(source / "a.xml", (source / "a.xml").read_text().replace("<task>", "<task><mode>annotation</mode>"))
    assert "Export it as 'CVAT for images 1.1'" in refused()


def test_an_image_with_only_a_tag_is_empty(source, ingested, refused):
    frames = [f'<image name="{name}.jpg"><tag label="sunny"/></image>' for name in "bc"]
    frames.append(f'<image name="a.jpg">{cvat_polygon("crop", CROP)}</image>')
    cvat(source, "".join(frames), ("a.jpg", "b.jpg", "c.jpg"))
    assert "2 of 3 images have no annotation" in refused()
    finished = ingested(empty_images="skip")
    assert finished.pixels == {"background": 2100, "crop": 300}
    assert finished.annotations == tally(drawn=1, without_area=2)


def test_cvat_writes_labelmes_xml_for_unfinished_images_too(source, ingested, refused):
    barely_turned = "<type>bounding_box</type><attributes>rotation=5.68e-14</attributes>"
    labelme_xml(source, ("crop", CROP, barely_turned))
    for name in "bc":
        save(source / f"{name}.jpg", photo(name))
        save(
            source / f"{name}.xml",
            f"<annotation><filename>{name}.jpg</filename><imagesize></imagesize></annotation>",
        )
    assert "2 of 3 images have no annotation" in refused()
    np.testing.assert_array_equal(only_labels(ingested(empty_images="skip")), LABELS == 1)


def test_an_object_in_vocs_xml_has_all_its_polygons(source, ingested):
    second = re.search("<polygon>.*", voc_object("crop", WEED))[0]
    save(source / "a.jpg", photo("a"))
    voc_xml(source / "a.xml", voc_object("crop", CROP).replace("</object>", second))
    np.testing.assert_array_equal(only_labels(ingested()), LABELS > 0)
