import re
import shutil

import numpy as np
import pytest
import rasterio
from rasterio import warp

from tests.prediction.fakes import blobs, rows_of, save_mosaic
from tests.survey.sites import CROP, NAMES, ROOF, WATER, labelled, save_layer, save_table, write_boxes
from uavseg import api
from uavseg.inference.bundle import Bundle


def cells(page, table):
    """The texts in a table of the report, row by row."""
    rows = re.search(rf'<table id="{table}">(.*?)</table>', page, re.DOTALL)[1].partition("</thead>")[2]
    return [
        [re.sub("<.*?>", "", cell).strip() for cell in row.split("</td>")[:-1]]
        for row in rows.split("</tr>")[:-1]
    ]


@pytest.fixture
def points(site, tmp_path):
    return save_layer(tmp_path / "points.gpkg", labelled(site))


def test_check_points_correct_a_biased_map(site, cli, tmp_path):
    cli("sample", site.mask, "--out", tmp_path / "drawn.gpkg", "--count", 2500)
    points = save_table(tmp_path / "points.csv", labelled(site, tmp_path / "drawn.gpkg"))
    result = cli("assess", site.mask, points, "--out", tmp_path / "report", "--json").json
    areas = {row["name"]: row for row in result["areas"]}
    for value, name in NAMES.items():
        row, truth = areas[name], np.count_nonzero(site.truth == value) / 4
        assert row["mapped_m2"] == np.count_nonzero(site.ids == value) / 4
        assert 0.9 * truth < row["low_m2"] <= truth <= row["high_m2"] < 1.1 * truth
    assert areas[WATER]["mapped_m2"] > 1.3 * areas[WATER]["high_m2"]
    assert areas[WATER]["users_accuracy"]["high"] < 0.75 and areas[WATER]["producers_accuracy"]["value"] == 1
    assert areas[CROP]["producers_accuracy"]["high"] < 0.85 and areas[CROP]["users_accuracy"]["value"] == 1
    table = rows_of(tmp_path / "report/areas.csv")
    assert [row["class"] for row in table] == [WATER, f"'{ROOF}", CROP]
    assert float(table[0]["low_m2"]) == round(areas[WATER]["low_m2"], 2)
    page = (tmp_path / "report/report.html").read_text()
    assert re.findall("The map shows too (.*)</p>", page) == [f"much of: {WATER}.", f"little of: {CROP}."]


def test_predictions_call_their_areas_unchecked(site):
    rows = [row for end in (".areas.csv", ".zones.csv") for row in rows_of(site.mask.with_suffix(end))]
    assert {row["status"] for row in rows} == {"mapped, unchecked"}


def test_the_report_has_the_areas_the_zones_and_the_model(site, cli, points, tmp_path):
    printed = cli("assess", site.mask, points, "--out", tmp_path / "report", "--title", "<u>Farm").out
    page = (tmp_path / "report/report.html").read_text()
    name, estimated, interval, mapped = cells(page, "areas")[0][:4]
    assert re.search(rf"{name} +{mapped} +{estimated} +{interval}", printed)
    water = np.count_nonzero(site.ids[100:, 200:] == 3) / 4
    west, east, _, _ = cells(page, "zones")
    assert (west[:2], east[1:3]) == (["&lt;i&gt;west", "93.3"], ["100.0", f"{water:,.0f}"])
    assert Bundle.open(site.model).info.digest in page
    assert not any(text in page for text in ("<u>Farm", "<i>west", ROOF, str(site.folder), 'id="counts"'))


def test_the_report_says_where_the_site_lies(site, points, tmp_path):
    page = api.assess(site.mask, points, tmp_path / "report").report.read_text()
    north, west = map(float, re.search(r"([\d.]+)° N, ([\d.]+)° W", page).groups())
    with rasterio.open(site.mask) as mask:
        (x,), (y,) = warp.transform("EPSG:4326", mask.crs, [-west], [north])
        assert mask.index(x, y) == pytest.approx((mask.height / 2, mask.width / 2), abs=3)


def test_prediction_names_the_mask_and_says_what_each_table_holds(site, cli, tmp_path):
    out = tmp_path / "out"
    printed = cli(
        "predict", site.model, site.image, "--out", out, "--zones", site.zones, "--count", WATER
    ).out
    stem = out / site.image.stem
    assert f"Mask: {stem}.tif" in printed
    assert f"Areas by zone (mapped, unchecked): {stem}.zones.csv" in printed
    assert f"Counts (mapped, unchecked): {stem}.counts.csv" in printed


def test_the_report_shows_counts_only_for_the_zones_that_were_counted(site, points, tmp_path):
    zones = write_boxes(
        tmp_path / "z.gpkg", [("-", (0, 0, 200, 300)), ("far", (900, 0, 950, 9)), ("-", (200, 0, 400, 300))]
    )
    (mask,) = api.predict(site.model, site.image, tmp_path / "out", zones=zones, count=[WATER]).masks
    (whole,), (west, _, east) = (
        [r["count"] for r in rows_of(mask.with_suffix(f".{end}.csv"))] for end in ("counts", "zone-counts")
    )
    page = api.assess(mask, points, tmp_path / "report").report.read_text()
    assert cells(page, "counts") == [
        ["1 -", "93.3", west],
        ["2 far (off the map)", "0.0", "n/a"],
        ["3 -", "100.0", east],
        ["Outside the zones", "", "0"],
        ["Whole site", "", whole],
    ]
    page = api.assess(mask, points, tmp_path / "report", zones=site.zones).report.read_text()
    assert cells(page, "counts") == [["Whole site", "", whole]]


@pytest.mark.parametrize("layer_format", ["gpkg", "geojson"])
def test_the_rest_of_the_site_is_right_when_zones_overlap(site, points, tmp_path, layer_format):
    boxes = [("a", (0, 0, 200, 300)), ("b", (100, 0, 300, 300))]
    zones = write_boxes(tmp_path / "z.gpkg", boxes)
    settings = {"count": [WATER], "layer_format": layer_format}
    (mask,) = api.predict(site.model, site.image, tmp_path / "out", zones=zones, **settings).masks
    rest = write_boxes(tmp_path / "rest.gpkg", [("rest", (300, 0, 400, 300))])
    (other,) = api.predict(site.model, site.image, tmp_path / "other", zones=rest, **settings).masks
    (expected,) = rows_of(other.with_suffix(".zone-counts.csv"))
    page = api.assess(mask, points, tmp_path / "report").report.read_text()
    assert cells(page, "counts")[2] == ["Outside the zones", "", expected["count"]] and int(expected["count"])
    assert cells(page, "zones")[2][2] == f"{np.count_nonzero(site.ids[:, 300:] == 3) / 4:,.0f}"
    assert "Some zones overlap" in page


@pytest.mark.parametrize(("count", "labels"), [(41, 41), (250, 0)])
def test_any_number_of_zones_can_be_found(site, points, tmp_path, count, labels):
    corners = [(150 + 9 * (number % 25), 100 + 9 * (number // 25)) for number in range(count)]
    boxes = [(f"Parcel {x} {y}", (x, y, x + 9, y + 9)) for x, y in corners]
    zones = write_boxes(tmp_path / "zones.gpkg", boxes)
    page = api.assess(site.mask, points, tmp_path / "report", zones=zones).report.read_text()
    names = [row[0] for row in cells(page, "zones")[:-2]]
    assert len(names) == count and page.count('<g class="label"') == labels
    assert names[40] == "41 Parcel 285 109" if labels else all("° N" in name for name in names)


def test_ground_of_no_class_gets_an_area_and_an_interval_of_its_own(site, cli, tmp_path):
    rows = labelled(site, api.sample(site.mask, tmp_path / "drawn.gpkg", 2500).points)
    for row in rows:
        if row["pixel"][1] >= 360:
            row["class"] = ("None of these", "other")[row["point"] % 2]
    points = save_table(tmp_path / "points.csv", rows)
    command = "assess", site.mask, points, "--out", tmp_path / "report", "--compare", site.mask, "--json"
    result = cli(*command).json
    none = result["areas"][-1]
    assert (none["name"], none["mapped_m2"]) == ("none of these", 0)
    assert 2400 < none["low_m2"] < 40 * 300 / 4 < none["high_m2"] < 3600
    assert sum(row["estimated_m2"] for row in result["areas"]) == pytest.approx(result["total_m2"])
    assert result["comparison"]["gain"]["value"] == 0
    page = (tmp_path / "report/report.html").read_text()
    assert cells(page, "areas")[-1][:2] == ["none of these", f"{none['estimated_m2']:,.0f}"]
    assert not re.search("too little of.*none of these", page)


def test_a_mask_alone_still_gets_a_report(site, cli, points, tmp_path):
    mask = shutil.copy(site.mask, tmp_path)
    assert "--image" in cli("assess", mask, points, "--out", tmp_path / "report").err
    assert "Not recorded with this map" in (tmp_path / "report/report.html").read_text()
    assert "already holds other files" in cli("assess", mask, points, "--out", tmp_path, expect=2).err


def test_another_mask_is_judged_at_the_same_points(site, cli, points, tmp_path):
    rasterio.shutil.copy(site.mask, perfect := tmp_path / "perfect.tif")
    with rasterio.open(perfect, "r+") as file:
        file.write(site.truth, 1)
    command = "assess", site.mask, points, "--out", tmp_path / "report", "--compare"
    result = cli(*command, perfect, "--json").json
    assert result["comparison"]["overall_accuracy"] == pytest.approx(1)
    assert result["comparison"]["gain"]["high"] < 0
    assert "so it is worse" in (tmp_path / "report/report.html").read_text()
    assert "not shown to differ" in cli(*command, site.mask).out
    (small,) = api.predict(
        site.model, save_mosaic(tmp_path / "small.tif", blobs(0, 64, 64)), tmp_path / "o"
    ).masks
    assert "small.tif does not have the pixel grid" in cli(*command, small, expect=2).err


def test_a_prediction_in_s3_is_assessed_with_its_imagery_and_zones(site, points, s3_server, tmp_path):
    (mask,) = api.predict(site.model, site.image, f"s3://{s3_server.bucket}/survey", zones=site.zones).masks
    page = api.assess(mask, points, tmp_path / "report").report.read_text()
    assert page == api.assess(site.mask, points, tmp_path / "local").report.read_text()
