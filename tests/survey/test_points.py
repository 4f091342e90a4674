"""Points files as users save them, and those that would bias the areas."""

import csv

import numpy as np
import pyproj
import pytest
import rasterio
import shapely
from shapely.affinity import translate

from tests.prediction.fakes import UTM
from tests.survey.sites import ROOF, WATER, labelled, save_layer, save_table
from uavseg import api
from uavseg.errors import UserError
from uavseg.survey.mask import open_mask
from uavseg.survey.points import CheckPoint, read_points


def read(site, *paths, mask=None):
    with open_mask(mask or site.mask) as opened:
        pixels, truth = read_points(list(map(str, paths)), opened)
        return {
            (row, column): opened.classes[at].name
            for (column, row), at in zip(pixels.tolist(), truth, strict=True)
        }


def in_degrees(rows):
    project = pyproj.Transformer.from_crs(UTM["crs"], "EPSG:4326", always_xy=True).transform
    return [
        row | {"geometry": shapely.Point(np.round(project(*row["geometry"].coords[0]), 7))} for row in rows
    ]


def retyped(rows):
    return [row | {"class": f" {row['class'].upper()} "} for row in rows]


SAVED = {
    "points.gpkg": save_layer,
    "sorted by class.gpkg": lambda path, rows: save_layer(path, sorted(rows, key=lambda row: row["class"])),
    "retyped.shp": lambda path, rows: save_layer(path, retyped(rows)),
    "degrees.geojson": lambda path, rows: save_layer(path, in_degrees(rows), "EPSG:4326"),
    "multi.fgb": lambda path, rows: save_layer(
        path,
        [r | {"geometry": shapely.MultiPoint([r["geometry"]])} for r in rows],
        geometry_type="MultiPoint",
    ),
    "plain.csv": save_table,
    "qgis.CSV": lambda path, rows: save_table(path, rows, header=("X", "Y", "fid", "point", "class", "code")),
    "excel.csv": lambda path, rows: save_table(
        path, retyped(rows), "sep=;\n", encoding="utf-8-sig", delimiter=";"
    ),
    "titled.txt": lambda path, rows: save_table(
        path, [{}, *rows, {}], "Check points, May\n\n", ("", "Code ", "CLASS", "Notes"), delimiter="\t"
    ),
    "mac.csv": lambda path, rows: save_table(path, rows, lineterminator="\r", quoting=csv.QUOTE_ALL),
}


@pytest.mark.parametrize("name", SAVED)
def test_every_way_of_saving_gives_the_same_labels(site, tmp_path, name):
    rows = labelled(site)
    assert read(site, SAVED[name](tmp_path / name, rows)) == {row["pixel"]: row["class"] for row in rows}


def test_files_add_up_and_no_point_counts_twice(site, tmp_path):
    rows, more = labelled(site), labelled(site, api.sample(site.mask, tmp_path / "more.gpkg", 30, 1).points)
    half = save_table(tmp_path / "half.csv", rows[:90] + [row | {"class": ""} for row in rows[90:]])
    files = half, save_layer(tmp_path / "rest.gpkg", rows[80:]), save_table(tmp_path / "more.csv", more)
    assert read(site, *files) == {row["pixel"]: row["class"] for row in rows + more}


def test_two_samples_must_agree_on_a_pixel_that_they_share(site, tmp_path):
    rows = labelled(site)
    first = save_table(tmp_path / "first.csv", rows)
    again = rows[4] | {"code": CheckPoint.parse(rows[4]["code"])._replace(seed=1, total=1, number=1).code}
    assert read(site, first, save_table(tmp_path / "same.csv", [again])) == read(site, first)
    other = save_table(tmp_path / "other.csv", [again | {"class": "other"}])
    with pytest.raises(UserError, match=r"point 5 of 150 \(seed 0\) but 'none of these' at point 1 of 1"):
        read(site, first, other)


FAULTS = {
    "outside .*ortho.tif: point 7, point 9": lambda row: {"geometry": translate(row["geometry"], 500)},
    "were moved: point 7, point 9": lambda row: {"geometry": shapely.Point(UTM["transform"] @ (200, 150))},
    "outside .*: point 7, point 9": lambda row: {"geometry": None},
    "no class in .*bad.gpkg: point 7, point 9": lambda row: {"class": None},
    "'watr' at point 7, 'watr' at point 9. Choose from: water": lambda row: {"class": "watr"},
    "without a `code`.*: feature 7, feature 9": lambda row: {"code": None},
}


@pytest.mark.parametrize("message", FAULTS)
def test_bad_points_are_refused_by_name(site, tmp_path, message):
    rows = [row | FAULTS[message](row) if row["point"] in (7, 9) else row for row in labelled(site)]
    with pytest.raises(UserError, match=message):
        read(site, save_layer(tmp_path / "bad.gpkg", rows))


def test_incomplete_and_contradictory_samples_are_refused(site, tmp_path):
    rows = labelled(site)
    twice = [*rows, rows[2] | {"class": ROOF if rows[2]["class"] == WATER else WATER}]
    (tmp_path / "points.xlsx").touch()
    for message, path in {
        "no class .*: point 1, .* and 140 more": site.drawn.points,
        "missing from .*: point 4, point 150": save_table(tmp_path / "few.csv", rows[:3] + rows[4:-1]),
        "several classes .*: point 3": save_table(tmp_path / "twice.csv", twice),
        "no points with the columns": save_table(tmp_path / "cut.csv", rows, header=("point", "class")),
        "wide.csv .* Save it as CSV UTF-8": save_table(tmp_path / "wide.csv", rows, encoding="utf-16"),
        "points.xlsx is not a GIS layer or CSV": tmp_path / "points.xlsx",
        "no file .*absent.csv": tmp_path / "absent.csv",
    }.items():
        with pytest.raises(UserError, match=message):
            read(site, path)


def test_points_belong_to_their_masks_pixels_and_not_to_its_file(site, tmp_path):
    points = save_table(tmp_path / "points.csv", labelled(site))
    rasterio.shutil.copy(site.mask, copy := tmp_path / "copy.tif", compress="lzw")
    assert read(site, points, mask=copy) == read(site, points)
    with rasterio.open(copy, "r+") as file:
        file.write(np.where(site.ids == site.ids[-1, -1], site.truth, site.ids)[::-1], 1)
    with pytest.raises(UserError, match=r"drawn for another mask than .*copy\.tif: point 1, point 2"):
        read(site, points, mask=copy)
