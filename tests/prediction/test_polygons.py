import json
import os
from pathlib import Path
from unittest import mock

import cv2
import numpy as np
import pyogrio
import pyproj
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from rasterio import Affine, features

from tests.ingest.fakes import files_limited_to
from tests.prediction.fakes import CLASSES, UTM, band, blobs, colour_model, outputs, rows_of, save_mosaic
from uavseg import api
from uavseg.imaging import layer_writer
from uavseg.prediction.raster import regions
from uavseg.storage.paths import storage_path

ELLIPSOID = pyproj.Geod(ellps="WGS84")


def traced(ids, block, tolerance=0, smallest=0):
    def read(box):
        return np.ascontiguousarray(ids[box[1] : box[1] + box[3], box[0] : box[0] + box[2]])

    with mock.patch.dict(os.environ), mock.patch.object(regions, "BLOCK", block):
        os.environ.pop("AWS_ACCESS_KEY_ID", None)  # With it, rasterio starts a boto3 session for each block.
        polygons, values = zip(
            *regions.trace_regions(read, *ids.shape[::-1], 2, tolerance, smallest), strict=True
        )
    return np.concatenate(polygons), np.concatenate(values)


@st.composite
def masks(draw):
    """Noise, where regions touch at corners all the time, and which 2 riddles with no-data."""
    shape, zoom = (draw(st.integers(1, 16)), draw(st.integers(1, 16))), draw(st.sampled_from([1, 1, 3]))
    chances = draw(st.sampled_from([(0.5, 0.5, 0), (0.7, 0.2, 0.1), (0.6, 0, 0.4)]))
    ids = np.random.default_rng(draw(st.integers(0, 999))).choice(3, shape, p=chances).astype(np.uint8)
    return ids.repeat(zoom, 0).repeat(zoom, 1)


@given(masks(), st.integers(4, 30))
def test_polygons_are_the_connected_regions_whatever_the_blocks(ids, block):
    polygons, values = traced(ids, block)
    assert shapely.is_valid(polygons).all()
    for value in (0, 1):
        stats = cv2.connectedComponentsWithStats(np.uint8(ids == value), connectivity=4)[2]
        assert sorted(shapely.area(polygons[values == value])) == sorted(stats[1:, cv2.CC_STAT_AREA])
    if len(polygons):
        in_one_block = traced(ids, 100)[0]
        assert shapely.get_num_coordinates(polygons).sum() == shapely.get_num_coordinates(in_one_block).sum()
        drawn = features.rasterize(zip(polygons, values, strict=True), ids.shape, fill=2)
        np.testing.assert_array_equal(drawn, ids)


@given(masks(), st.integers(6, 40), st.floats(0.5, 6))
def test_simplified_polygons_stay_valid_and_leave_no_gap_or_overlap(ids, block, tolerance):
    ids = ids % 2
    polygons, _ = traced(ids, block, tolerance)
    assert shapely.is_valid(polygons).all()
    assert len(polygons) == len(traced(ids, 100)[0])
    assert shapely.area(polygons).sum() == pytest.approx(ids.size)
    assert shapely.union_all(polygons).area == pytest.approx(ids.size)


@given(masks(), st.integers(4, 30), st.integers(2, 40))
def test_small_regions_join_a_neighbour_and_leave_no_hole(ids, block, smallest):
    def in_large_region(inside):
        _, numbers, stats, _ = cv2.connectedComponentsWithStats(np.uint8(inside), connectivity=4)
        return inside & (stats[numbers, cv2.CC_STAT_AREA] >= smallest)

    polygons, values = traced(ids, block, smallest=smallest)
    drawn = np.full_like(ids, 2)
    if len(polygons):
        features.rasterize(zip(polygons, values, strict=True), out=drawn)
    assert (shapely.area(polygons) >= smallest).all()
    np.testing.assert_array_equal(drawn != 2, in_large_region(ids != 2))
    for value in (0, 1):
        assert (drawn[in_large_region(ids == value)] == value).all()


@pytest.mark.parametrize("block", [5, 100])
def test_a_speck_between_two_regions_joins_the_larger(block):
    ids = np.zeros((5, 20), np.uint8)
    ids[:, 14:], ids[:, 13] = 1, 3
    polygons, values = traced(ids, block, smallest=6)
    assert dict(zip(values, shapely.area(polygons), strict=True)) == {0: 70, 1: 30}


def test_a_region_too_large_to_hold_is_cut_between_rows_of_blocks(monkeypatch):
    monkeypatch.setattr(regions, "MAX_POINTS", 500)
    ids = np.zeros((200, 40), np.uint8)
    ids[1::4, 1::4] = 1
    polygons, values = traced(ids, 20)
    assert shapely.is_valid(polygons).all()
    assert shapely.get_num_coordinates(polygons).max() < 1000
    assert shapely.area(polygons[values == 0]).sum() == (ids == 0).sum()
    assert shapely.union_all(polygons).area == ids.size


@pytest.mark.parametrize("kind", ["gpkg", "geojson", "shp"])
def test_a_full_disk_gives_an_error_and_never_cut_polygons(model, tmp_path, kind):
    path, out = save_mosaic(tmp_path / "a.tif", blobs(1, 200, 150, 8)), tmp_path / "wow! a;b"
    api.predict(model, [path], out, polygons=kind)
    size = (out / f"a.{kind}").stat().st_size
    (out / f"a.{kind}").unlink()
    for limit in (size // 2, size - 4096, size - 2):
        with files_limited_to(limit), pytest.raises(OSError, match="Free some disk space"):
            api.predict(model, [path], out, polygons=kind)
        assert f"a.{kind}" not in outputs(out)


def read_polygons(path):
    meta, _, shapes, (ids, names, areas) = pyogrio.raw.read(path)
    return meta["crs"], shapely.from_wkb(shapes), ids, names, areas


def test_polygon_areas_agree_with_pixel_counts_in_both_formats(
    cli, model, small_blocks, monkeypatch, tmp_path
):
    monkeypatch.setattr(layer_writer, "POINTS_PER_WRITE", 3000)
    valid, out = blobs(2, 330, 240, 60)[..., 0] > 70, tmp_path / "out"
    path = save_mosaic(tmp_path / "a.tif", blobs(1, 330, 240), valid)
    for kind in ("gpkg", "geojson"):
        cli("predict", model, path, "--out", out, "--polygons", kind)
    mask, (crs, polygons, ids, names, areas) = band(out / "a.tif"), read_polygons(out / "a.gpkg")
    assert crs == UTM["crs"]
    assert shapely.is_valid(polygons).all()
    np.testing.assert_allclose(shapely.area(polygons), areas)
    for label, row in zip(CLASSES, rows_of(out / "a.areas.csv"), strict=True):
        assert areas[ids == label.id].sum() == float(row["area_m2"]) == (mask == label.id).sum() / 4
        assert set(names[ids == label.id]) == {label.name}
    drawn = features.rasterize(zip(polygons, ids, strict=True), mask.shape, 255, transform=UTM["transform"])
    np.testing.assert_array_equal(drawn, mask)
    collection = json.loads((out / "a.geojson").read_text())
    in_degrees = [shapely.geometry.shape(feature["geometry"]) for feature in collection["features"]]
    assert shapely.is_valid(in_degrees).all()
    np.testing.assert_allclose(
        [ELLIPSOID.geometry_area_perimeter(p)[0] for p in in_degrees], areas, rtol=2e-3
    )
    assert [feature["properties"]["class"] for feature in collection["features"]] == names.tolist()


def test_a_shapefile_holds_what_the_geopackage_does_and_moves_as_a_whole(cli, monkeypatch, tmp_path):
    monkeypatch.setattr(layer_writer, "POINTS_PER_WRITE", 300)
    monkeypatch.setattr(regions, "BLOCK", 50)
    names = ["bâtiment", "樹木", "a long name " * 9 + "indeed"]
    classes = [label.model_copy(update={"name": name}) for label, name in zip(CLASSES, names, strict=True)]
    model, out = colour_model(tmp_path / "model", 0.5, classes=classes), tmp_path / "out"
    command = "predict", model, save_mosaic(tmp_path / "a.tif", blobs(1, 130, 90)), "--out", out
    cli(*command, "--polygons", "gpkg")
    files = cli(*command, "--polygons", "shp", "--json").json["files"]
    parts = {f"a.{part}" for part in ("shp", "shx", "dbf", "prj", "cpg")}
    assert parts <= outputs(out) & {Path(file).name for file in files}
    (crs, polygons, *fields), (_, expected, *same) = (
        read_polygons(out / name) for name in ("a.shp", "a.gpkg")
    )
    assert crs == UTM["crs"]
    assert shapely.equals(polygons, expected).all()
    assert [column.tolist() for column in fields] == [column.tolist() for column in same]
    assert set(fields[1]) == set(names)
    cli(*command, "--flip")
    assert not parts & outputs(out)
    cli(*command, "--polygons", "shp")
    (out / "a.dbf").write_text("edited")
    assert "a.dbf" in cli(*command, "--polygons", "shp", expect=2).err
    cli(*command, "--flip")
    assert parts <= outputs(out)


@pytest.mark.parametrize("in_s3", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_outputs_of_an_earlier_mask_do_not_stay_beside_a_new_one(model, request, tmp_path, in_s3):
    out = f"s3://{request.getfixturevalue('s3_server').bucket}/outdated" if in_s3 else tmp_path / "out"
    path, folder = save_mosaic(tmp_path / "a.tif", blobs(3, 70, 70)), storage_path(out)
    api.predict(model, [path], out, polygons="gpkg", overlay=True)
    assert not api.predict(model, [path], out, confidence=True).notes
    (folder / "a.overlay.jpg").write_text("edited")
    polygons = (folder / "a.gpkg").read_bytes()
    assert "mask: a.confidence.tif, a.gpkg" in api.predict(model, [path], out, flip=True).notes[0]
    visible = {name for name in folder.list_files() if not name.startswith(".")}
    assert visible == {"a.tif", "a.tif.aux.xml", "a.areas.csv", "a.overlay.jpg"}
    assert (folder / ".uavseg-predict/outdated/a.gpkg").read_bytes() == polygons


def test_minimum_area_and_simplification(model, small_blocks, tmp_path):
    path, found = save_mosaic(tmp_path / "a.tif", blobs(3, 330, 240)), []
    for settings in ({}, {"min_area": 30}, {"simplify": 1}):
        api.predict(model, [path], tmp_path / "out", polygons="gpkg", **settings)
        found.append(read_polygons(tmp_path / "out/a.gpkg")[1])
    exact, large, simple = found
    assert shapely.area(large).min() >= 30
    assert shapely.area(large).sum() == 330 * 240 / 4
    assert len(large) < len(exact) == len(simple)
    assert shapely.get_num_coordinates(simple).sum() < shapely.get_num_coordinates(exact).sum() / 2
    assert shapely.area(simple).sum() == pytest.approx(330 * 240 / 4)


@pytest.mark.parametrize(
    ("crs", "x", "y", "size", "tolerance"),
    [
        ("EPSG:32633", 500_000, 5_000_000, 0.5, 1e-3),
        ("EPSG:2263", 1_000_000, 200_000, 1, 1e-4),  # feet
        ("EPSG:4326", 10, 60, 1e-3, 1e-5),
        ("EPSG:4326", -70, -33, 1e-7, 1e-5),
        ("EPSG:3857", 0, 8_399_738, 1, 1e-5),  # stretched twofold at 60 degrees north
    ],
)
def test_areas_are_square_metres_in_any_reference_system(
    model, small_blocks, tmp_path, crs, x, y, size, tolerance
):
    rgb, grid = np.zeros((300, 200, 3), np.uint8), Affine(size, 0, x, 0, -size, y)
    rgb[:100, :, 0] = rgb[100:, :, 1] = 200
    path = save_mosaic(tmp_path / "a.tif", rgb, crs=crs, transform=grid)
    api.predict(model, [path], tmp_path / "out", polygons="gpkg", resample=False)
    to_degrees = pyproj.Transformer.from_crs(crs, "EPSG:4326", always_xy=True).transform
    _, _, ids, _, areas = read_polygons(tmp_path / "out/a.gpkg")
    for row, (top, bottom) in zip(
        rows_of(tmp_path / "out/a.areas.csv"), [(0, 100), (100, 300)], strict=False
    ):
        outline = shapely.get_coordinates(shapely.segmentize(shapely.box(0, top, 200, bottom), 50))
        expected = abs(ELLIPSOID.polygon_area_perimeter(*to_degrees(*grid @ outline.T))[0])
        assert float(row["area_m2"]) == pytest.approx(expected, rel=tolerance, abs=1e-4)
        assert areas[ids == int(row["class_id"])].sum() == pytest.approx(expected, rel=tolerance, abs=1e-4)


def save_zones(path, boxes, crs="EPSG:4326", field="Name"):
    """`boxes` are in the pixels of the UTM grid."""
    project = pyproj.Transformer.from_crs(UTM["crs"], crs, always_xy=True).transform
    shapes = shapely.transform(
        [shapely.box(*box) for box in boxes.values()],
        lambda p: np.column_stack(project(*UTM["transform"] @ p.T)),
    )
    names = [np.array(list(boxes), object)]
    pyogrio.raw.write(
        path,
        shapely.to_wkb(shapes),
        names,
        [field],
        driver="KML" if path.suffix == ".kml" else None,
        geometry_type="Polygon",
        crs=crs,
    )
    return path


@pytest.mark.parametrize("file", ["zones.geojson", "zones.gpkg", "zones.shp", "zones.kml"])
def test_areas_per_zone(cli, model, small_blocks, tmp_path, file):
    boxes = {"=north": (20, 10, 250, 130), "overlapping": (200, 100, 500, 500), "away": (900, 900, 950, 950)}
    path, zones = save_mosaic(tmp_path / "a.tif", blobs(4, 330, 240)), save_zones(tmp_path / file, boxes)
    cli("predict", model, path, "--out", tmp_path / "out", "--zones", zones)
    mask, rows = band(tmp_path / "out/a.tif"), rows_of(tmp_path / "out/a.zones.csv")
    assert [row["zone"] for row in rows[::3]] == ["'=north", "overlapping", "away"]
    assert rows[0]["class"] == "'=roof <b>"
    assert [float(row["zone_covered"]) for row in rows[::3]] == [1, round(130 * 140 / (300 * 400), 3), 0]
    for row in rows:
        left, top, right, bottom = boxes[row["zone"].lstrip("'")]
        count = (mask[top:bottom, left:right] == int(row["class_id"])).sum()
        assert (int(row["pixels"]), float(row["area_m2"])) == (count, count / 4)


@pytest.mark.slow
def test_zones_come_from_s3_and_are_named_by_any_attribute(model, s3_server, tmp_path):
    save_zones(tmp_path / "plots.shp", {"P7": (0, 0, 20, 10)}, "EPSG:3857", "plot")
    for file in tmp_path.iterdir():
        s3_server.client.upload_file(str(file), s3_server.bucket, f"zones/{file.name}")
    path, zones = (
        save_mosaic(tmp_path / "a.tif", blobs(4, 70, 70)),
        f"s3://{s3_server.bucket}/zones/plots.shp",
    )
    api.predict(model, [path], tmp_path / "out", zones=zones, zone_field="plot")
    assert (
        sum(int(row["pixels"]) for row in rows_of(tmp_path / "out/a.zones.csv") if row["zone"] == "P7") == 200
    )


def test_mistakes_stop_the_job_before_the_model_runs(cli, model, tiles, tmp_path):
    path, zones = (
        save_mosaic(tmp_path / "a.tif", blobs(4, 70, 70)),
        save_zones(tmp_path / "a.gpkg", {"a": (0, 0, 9, 9)}),
    )
    metres = {
        "type": "Polygon",
        "coordinates": [[[576000, 5188000], [576010, 5188000], [576000, 5187990], [576000, 5188000]]],
    }
    (tmp_path / "metres.geojson").write_text(json.dumps(metres))
    (tmp_path / "point.geojson").write_text(json.dumps({"type": "Point", "coordinates": [1, 2]}))
    for options, cause in (
        (["--zones", tmp_path / "missing.gpkg"], "no file"),
        (["--zones", tmp_path / "point.geojson"], "features with the ids 0"),
        (["--zones", tmp_path / "metres.geojson"], "do not fit"),
        (["--zones", zones, "--set", "zone_field=nme"], "Name"),
        (["--min-area", "3"], "without polygons"),
        (["--polygons", "kml"], "gpkg"),
        (["--frame-step", "3"], "needs a video"),
        (["--set", "out=elsewhere"], "Unknown setting"),
    ):
        assert cause in cli("predict", model, path, "--out", tmp_path / "out", *options, expect=2).err
    assert not tiles
    assert not outputs(tmp_path / "out")


def test_a_boundary_limits_the_mask_the_areas_and_the_work(cli, model, small_blocks, tiles, tmp_path):
    path, boxes = (
        save_mosaic(tmp_path / "a.tif", blobs(4, 900, 800)),
        {"a": (200, 230, 300, 280), "b": (850, -9, 999, 40)},
    )
    whole, all_tiles = band(api.predict(model, path, tmp_path / "out").masks[0]), len(tiles)
    boundary = save_zones(tmp_path / "site.gpkg", boxes)
    cli("predict", model, path, "--out", tmp_path / "out", "--boundary", boundary, "--polygons", "gpkg")
    inside = np.zeros(whole.shape, bool)
    inside[230:280, 200:300] = inside[:40, 850:] = True
    np.testing.assert_array_equal(band(tmp_path / "out/a.tif"), np.where(inside, whole, 255))
    assert sum(float(row["area_m2"]) for row in rows_of(tmp_path / "out/a.areas.csv")) == inside.sum() / 4
    assert read_polygons(tmp_path / "out/a.gpkg")[4].sum() == inside.sum() / 4
    assert len(tiles) - all_tiles < all_tiles / 3
    away = save_zones(tmp_path / "away.gpkg", {"a": (-99, -99, -9, -9)})
    assert (
        "none of the rasters"
        in cli("predict", model, path, "--out", tmp_path / "o", "--boundary", away, expect=2).err
    )
