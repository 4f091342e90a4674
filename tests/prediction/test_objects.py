import json

import cv2
import numpy as np
import pyogrio
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import ExifTags, Image
from rasterio import Affine, features

from tests.ingest.fakes import save_raster
from tests.prediction.fakes import CLASSES, UTM, colour_model, outputs, rows_of, save_mosaic
from tests.prediction.test_polygons import save_zones
from uavseg import api
from uavseg.prediction.objects import split
from uavseg.prediction.objects.find import ObjectFinder, Size, inner_points, usual_size
from uavseg.prediction.raster import regions

ROOF, CROP, WATER = CLASSES


def discs(shape, centres, radius):
    ids = np.zeros(shape, np.uint8)
    for centre in centres:
        cv2.circle(ids, centre, radius, 1, -1)
    return ids


def objects_in(ids, known=None, block=1024, **options):
    finder = ObjectFinder(
        lambda b: ids[b[1] : b[1] + b[3], b[0] : b[0] + b[2]], *ids.shape[::-1], 255, **options
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(regions, "BLOCK", block)
        patch.delenv("AWS_ACCESS_KEY_ID", False)  # With it, rasterio starts a boto3 session for each call.
        size = Size(known, True) if known else usual_size(finder.area_histograms([1])[0])
        return np.concatenate([outlines for outlines, _ in finder.objects({1: size})])


@pytest.mark.slow
@settings(max_examples=15)
@given(st.integers(0, 999), st.integers(9, 40), st.sampled_from([None, 30]))
def test_objects_are_whole_disjoint_and_the_same_in_any_blocks(seed, block, known):
    noise = np.random.default_rng(seed).random((9, 12))
    ids = np.uint8(cv2.resize(noise, (48, 36), interpolation=cv2.INTER_CUBIC) > 0.55)
    found, in_one_block = objects_in(ids, known, block), objects_in(ids, known)
    assert shapely.is_valid(found).all()
    assert shapely.contains_xy(found, *inner_points(found).T).all()
    assert len(found) == len(in_one_block)
    assert shapely.equals(found[:, None], in_one_block).any(axis=1).all()
    cover = sum(features.rasterize([each], ids.shape) for each in found)
    _, numbers = cv2.connectedComponents(ids, connectivity=4)
    np.testing.assert_array_equal(cover, np.isin(numbers, numbers[cover > 0]) & (ids > 0))


@pytest.mark.parametrize("max_cells", [split.MAX_CELLS, 15_000])
def test_a_stand_of_touching_crowns_gives_each_its_own_point(monkeypatch, max_cells):
    monkeypatch.setattr(split, "MAX_CELLS", max_cells)
    centres = [(25 + 37 * column, 25 + 37 * row) for column in range(6) for row in range(5)]
    ids = discs((200, 240), centres, 20)
    # A coarse grid breaks this thread into crumbs, which are no objects.
    ids[195, 10:230] = ids[190:196, 25] = ids[196, 10:230:7] = 1
    assert cv2.connectedComponents(ids)[0] == 2
    points = shapely.points(inner_points(objects_in(ids, block=64)))
    assert len(points) == len(centres)
    del centres[4]  # The thread hangs on this one.
    assert shapely.distance(shapely.points(centres)[:, None], points).min(axis=1).max() < 3


@pytest.mark.parametrize("angle", [0, 17, 45, 90])
def test_a_row_without_necks_is_divided_by_a_known_area_alone(angle):
    row = shapely.affinity.rotate(shapely.box(20, 68, 160, 112), angle)
    ids = features.rasterize([row], (180, 180), dtype="uint8")
    assert len(objects_in(ids)) == 1
    found = shapely.points(inner_points(objects_in(ids, known=21 * 44)))
    cars = shapely.affinity.rotate(shapely.multipoints([(30 + 20 * n, 90) for n in range(7)]), angle)
    assert len(found) == 7
    assert shapely.distance(shapely.get_parts(cars)[:, None], found).min(axis=1).max() < 2


def test_knobs_and_holes_add_no_object_and_a_known_area_rules_out_specks():
    ids = discs((100, 300), [(40, 50), (140, 50), (240, 50)], 25)
    ids |= discs(ids.shape, [(169, 50), *((10 + 20 * n, 8) for n in range(14))], 4)
    ids[46:54, 236:244] = 0
    assert len(objects_in(ids)) == 3 + 14
    assert len(objects_in(ids, known=1960)) == 3
    assert not len(objects_in(discs((20, 20), [(9, 9)], 1)))


@pytest.mark.parametrize("known", [None, 2 * 1257])
def test_crowns_in_oblong_pixels_are_divided_as_on_the_ground(known):
    centres = [(25, 25 + 37 * row) for row in range(4)]
    ids = discs((160, 50), centres, 20).repeat(2, axis=1)
    points = inner_points(objects_in(ids, known, pixel_aspect=0.5))
    np.testing.assert_allclose(points[points[:, 1].argsort()] / (2, 1), centres, atol=2)


@pytest.mark.parametrize(("large", "small", "count"), [((80, 120), (16, 20), 3), ((140, 240), (8, 8), 10)])
def test_small_objects_beside_a_large_one_count_and_the_advice_comes_once(
    model, tmp_path, large, small, count
):
    rgb = np.full((200, 300, 3), CROP.colour, np.uint8)
    rgb[8 : 8 + large[0], 8 : 8 + large[1]] = ROOF.colour
    for left in range(8, 8 + 28 * count, 28):
        rgb[168 : 168 + small[0], left : left + small[1]] = ROOF.colour
    rgb[:, -12:] = 0
    for number in range(3):
        save_mosaic(tmp_path / f"in/{number}.tif", rgb)
    result = api.predict(model, tmp_path / "in", tmp_path / "out", count=ROOF.name)
    assert result.counts == {ROOF.name: 3 * (count + 1)}
    border, advice = result.notes
    assert "0.tif, 1.tif" in border
    assert f"{3 * count} are under a tenth" in advice
    stated = api.predict(model, tmp_path / "in", tmp_path / "out", count=f"{ROOF.name}={np.prod(large) / 4}")
    assert stated.counts == {ROOF.name: 3}
    assert stated.notes[-1].endswith(f"a tenth of a given area: {3 * count}.")


@pytest.mark.parametrize("finer", [1, 4])
def test_specks_are_no_objects_in_imagery_finer_than_the_models(tmp_path, finer):
    rgb = np.full((64, 96, 3), CROP.colour, np.uint8)
    rgb[8:28, 8:28] = ROOF.colour
    for left in (16, 48, 80):
        rgb[48:51, left : left + 3] = ROOF.colour
    rgb = rgb.repeat(finer, axis=0).repeat(finer, axis=1)
    save_mosaic(tmp_path / "in/a.tif", rgb, transform=UTM["transform"] @ Affine.scale(1 / finer))
    Image.fromarray(rgb).save(tmp_path / "in/b.png")
    model = colour_model(tmp_path / "model", 0.5)
    result = api.predict(
        model, tmp_path / "in", tmp_path / "out", count=ROOF.name, metres_per_pixel=0.5 / finer
    )
    assert result.counts == {ROOF.name: 2}
    assert result.notes[-1].endswith(": 6.")


CENTRES = [(40, 40), (76, 40), (100, 110), (200, 100)]


def scene():
    """Four roofs in green, of which the first two touch, and a pond."""
    rgb = np.full((160, 260, 3), CROP.colour, np.uint8)
    rgb[discs(rgb.shape[:2], CENTRES, 20) > 0] = ROOF.colour
    rgb[12:32, 180:220] = WATER.colour
    return rgb


def read_layer(path):
    meta, _, shapes, columns = pyogrio.raw.read(path)
    return meta["crs"], shapely.from_wkb(shapes), dict(zip(meta["fields"], columns, strict=True))


def by_centre(points, values):
    centres = shapely.points(np.column_stack(UTM["transform"] @ np.transpose(CENTRES)))
    distances = shapely.distance(centres[:, None], points)
    assert distances.min(axis=1).max() < 1.5
    return values[distances.argmin(axis=1)].tolist()


@pytest.mark.parametrize("kind", ["gpkg", "shp", "geojson"])
def test_a_raster_gives_points_outlines_and_counts_by_zone(cli, model, small_blocks, tmp_path, kind):
    path, out = save_mosaic(tmp_path / "a.tif", scene()), tmp_path / "out"
    boxes = {"west": (0, 0, 100.5, 160), "east": (100.5, 0, 260, 160), "=north": (0, 0, 260, 60)}
    options = ["--zones", save_zones(tmp_path / "zones.gpkg", boxes, UTM["crs"])]
    options += ["--set", f"layer_format={kind}"] * (kind != "gpkg")
    result = cli(
        "predict", model, path, "--out", out, "--count", f"{ROOF.name},Water", *options, "--json"
    ).json
    assert result["counts"] == {ROOF.name: 4, "water": 1}
    assert {str(out / name) for name in outputs(out)} == set(result["files"])
    assert [tuple(row.values()) for row in rows_of(out / "a.counts.csv")] == [
        ("10", f"'{ROOF.name}", "4"),
        ("3", "water", "1"),
    ]
    zones = {(row["zone"], row["class_id"]): int(row["count"]) for row in rows_of(out / "a.zone-counts.csv")}
    assert zones["west", "10"] + zones["east", "10"] == 4
    assert [zones[key] for key in (("'=north", "10"), ("west", "3"), ("east", "3"))] == [2, 0, 1]
    (crs, points, fields), (_, outlines, same) = (
        read_layer(out / f"a.{x}.{kind}") for x in ("points", "objects")
    )
    assert shapely.contains(outlines, points).all()
    assert {key: list(column) for key, column in fields.items()} == {k: list(c) for k, c in same.items()}
    assert fields["object"].tolist() == [1, 2, 3, 4, 5]
    mapped = {row["class_id"]: float(row["area_m2"]) for row in rows_of(out / "a.areas.csv")}
    assert fields["area_m2"].sum() == mapped["10"] + mapped["3"]
    assert crs == ("EPSG:4326" if kind == "geojson" else UTM["crs"])
    if kind != "geojson":
        assert by_centre(points, fields["class"]) == [ROOF.name] * 4


def test_counts_follow_their_settings_without_running_the_model_again(model, tiles, tmp_path):
    rgb = scene()
    rgb[120:140, 12:52] = rgb[72:92, 12:52] = rgb[136:156, 128:248] = WATER.colour
    path, out = save_mosaic(tmp_path / "a.tif", rgb), tmp_path / "out"
    first, ran = api.predict(model, path, out, count="water"), len(tiles)
    written = (out / "a.points.gpkg").stat().st_mtime_ns
    again = api.predict(model, path, out, count="water")
    assert (again.counts, again.notes) == (first.counts, first.notes)
    assert (out / "a.points.gpkg").stat().st_mtime_ns == written
    assert first.counts == {"water": 4}
    assert "and 1 are over twice" in first.notes[0]
    assert api.predict(model, path, out, count=["water=200", CROP.name]).counts["water"] == 6
    assert len(tiles) == ran
    api.predict(model, path, out, flip=True)
    assert not {name for name in outputs(out) if "counts" in name or name.endswith(".gpkg")}


@pytest.mark.parametrize("kind", ["gpkg", "shp", "geojson"])
def test_a_class_that_is_absent_gives_empty_layers(model, tmp_path, kind):
    path = save_mosaic(tmp_path / "a.tif", scene()[40:])
    zones = save_zones(tmp_path / "zones.gpkg", {"all": (0, 0, 260, 160)})
    result = api.predict(model, path, tmp_path / "out", count="water", zones=zones, layer_format=kind)
    assert result.counts == {"water": 0}
    assert pyogrio.read_info(tmp_path / f"out/a.points.{kind}")["features"] == 0


@pytest.mark.parametrize("case", ["estimated", "terrain", "feet", "vertical feet"])
def test_heights_are_metres_above_a_sloping_ground(cli, model, tmp_path, case):
    """The surface model has half the resolution, a spike on one roof, and no data on another."""
    rows, columns = np.mgrid[:80, :130]
    ground = np.float32(400 + 0.1 * rows + 0.05 * columns)
    tops = zip(CENTRES, (3, 12, 7, 5), strict=True)
    surface = ground + np.max([top * discs(ground.shape, [(x // 2, y // 2)], 9) for (x, y), top in tops], 0)
    surface[55, 50] += 30
    unit = 0.3048 if "feet" in case else 1
    surface = np.where(columns > 85, np.float32(-9999), surface / unit)
    grid = {"crs": UTM["crs"], "transform": UTM["transform"] @ Affine.scale(2)}
    if case == "feet":
        grid = {
            "crs": "+proj=utm +zone=15 +datum=WGS84 +units=ft",
            "transform": Affine.scale(1 / unit) @ grid["transform"],
        }
    if case == "vertical feet":
        grid["crs"] = "EPSG:32615+6360"
    options = ["--dsm", save_raster(tmp_path / "surface.tif", surface[None], nodata=-9999, **grid)]
    if case == "terrain":
        options += ["--set", f"dtm={save_raster(tmp_path / 'bare.tif', ground[None] - 2, **grid)}"]
    path = save_mosaic(tmp_path / "a.tif", scene())
    cli("predict", model, path, "--out", tmp_path / "out", "--count", ROOF.name, *options)
    _, points, fields = read_layer(tmp_path / "out/a.points.gpkg")
    expected = np.array([3, 12, 7, np.nan]) + 2 * (case == "terrain")
    np.testing.assert_allclose(by_centre(points, fields["height_m"]), expected, atol=0.1)


def test_mistakes_in_counting_stop_the_job_before_the_model_runs(cli, model, tiles, tmp_path):
    path, flat = save_mosaic(tmp_path / "a.tif", scene()), np.ones((1, 9, 9), np.float32)
    away = save_raster(tmp_path / "away.tif", flat, **UTM | {"transform": Affine(1, 0, 1e5, 0, -1, 1e6)})
    for options, cause in (
        (["--count", "watre"], "Did you mean 'water'"),
        (["--count", "water=8,5"], "'8,5' is not an area"),
        (["--count", "water=0"], "'0' is not an area"),
        (["--dsm", away], "without count"),
        (["--count", "water", "--dsm", away], "does not lie on"),
        (["--count", "water", "--dsm", path], "has several"),
        (["--count", "water", "--dsm", tmp_path / "none.tif"], "no file"),
        (["--set", "layer_format=shp"], "layer_format needs"),
    ):
        assert cause in cli("predict", model, path, "--out", tmp_path / "out", *options, expect=2).err
    assert not tiles


def save_photo(path, rgb, latitude=None):
    tags, gps = Image.Exif(), ExifTags.GPS
    if latitude:
        place = {gps.GPSLatitudeRef: "S", gps.GPSLatitude: (latitude, 30, 0)}
        tags[ExifTags.IFD.GPSInfo] = place | {gps.GPSLongitudeRef: "E", gps.GPSLongitude: (151, 15, 0)}
    path.parent.mkdir(exist_ok=True)
    Image.fromarray(rgb).save(path, exif=tags, quality=95)


@pytest.mark.parametrize("kind", ["geojson", "gpkg", "shp"])
def test_photos_give_counts_and_those_with_gps_a_point_layer(tmp_path, kind):
    model, specks = colour_model(tmp_path / "model"), np.full_like(scene(), CROP.colour)
    specks[40:48, 40:48] = ROOF.colour
    for name, rgb, latitude in (("a", scene(), 33), ("b", specks, 34), ("c", scene()[:, 160:], None)):
        save_photo(tmp_path / f"flight/{name}.jpg", rgb, latitude)
    out, options = tmp_path / "out", {} if kind == "geojson" else {"layer_format": kind}
    result = api.predict(model, tmp_path / "flight", out, count=[ROOF.name], **options)
    assert result.counts == {ROOF.name: 6}
    assert {out / name for name in outputs(out)} == set(result.files)
    assert [(row["photo"], row["count"]) for row in rows_of(out / "counts.csv")] == [
        ("a.jpg", "4"),
        ("b.jpg", "1"),
        ("c.jpg", "1"),
    ]
    (roof,) = json.loads((out / "c.objects.geojson").read_text())["features"]
    assert (roof["properties"]["x"], roof["properties"]["y"]) == pytest.approx((40, 100), abs=2)
    assert shapely.geometry.shape(roof["geometry"]).area == roof["properties"]["pixels"]
    crs, points, fields = read_layer(out / f"photos.{kind}")
    photo, _, *shares, counts = (column.tolist() for column in fields.values())
    assert (crs, photo, counts) == ("EPSG:4326", ["a.jpg", "b.jpg"], [4, 1])
    assert shapely.get_coordinates(points).tolist() == [[151.25, -33.5], [151.25, -34.5]]
    assert shares[2] == [float(row["share_water"]) for row in rows_of(out / "photos.csv")[:2]]


def test_an_area_needs_the_photos_resolution(model, tmp_path):
    save_photo(photo := tmp_path / "a.jpg", scene())
    assert "no ground resolution" in api.predict(model, photo, tmp_path / "out", count="water=50").failures[0]
    result = api.predict(model, photo, tmp_path / "out", count="water=50", metres_per_pixel=0.5)
    assert result.counts == {"water": 4}
