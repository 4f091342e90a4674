import json

import numpy as np
import pyogrio.raw
import pytest
import shapely

from uavseg.errors import UserError
from uavseg.imaging.vectors import read_layers, texts

SHAPES = [
    shapely.box(0, 0, 9, 9) - shapely.box(2, 2, 3, 3),
    shapely.box(10, 0, 11, 1) | shapely.box(12, 0, 13, 1),
]
SQUARE = {"type": "Polygon", "coordinates": [[[0, 0], [1, 0], [1, 1], [0, 0]]]}
FEATURE = {"type": "Feature", "properties": {}, "geometry": SQUARE}


def write(path, names=("bâtiment", "水体"), **options):
    columns = [np.array(names, object)]
    pyogrio.raw.write(
        path,
        shapely.to_wkb(SHAPES),
        columns,
        ["class"],
        geometry_type="MultiPolygon",
        crs="EPSG:4326",
        promote_to_multi=True,
        driver={".gdb": "OpenFileGDB", ".kml": "KML"}.get(path.suffix),
        **options,
    )
    return path


@pytest.mark.parametrize("suffix", [".kml", ".shp", ".gdb", ".geojson"])
def test_what_gdal_writes_is_read_back(tmp_path, suffix):
    path = write(tmp_path / f"a{suffix}")
    path.with_suffix(".cpg").unlink(missing_ok=True)
    (layer,) = read_layers(path, path.name)
    assert texts(layer.fields["class"]) == ["bâtiment", "水体"]
    assert (shapely.area(shapely.symmetric_difference(layer.shapes, SHAPES)) < 1e-6).all()


def test_a_shapefile_in_another_encoding_needs_its_cpg(tmp_path):
    path = write(tmp_path / "a.shp", ("bâtiment", "eau"), encoding="cp1252")
    assert texts(read_layers(path, "a.shp")[0].fields["class"]) == ["bâtiment", "eau"]
    path.with_suffix(".cpg").unlink()
    with pytest.raises(UserError, match=r"not UTF-8.*a\.cpg"):
        read_layers(path, "a.shp")


@pytest.mark.parametrize(
    "feature",
    [
        None,
        {"properties": {}, "geometry": SQUARE},
        FEATURE | {"geometry": SQUARE | {"coordinates": SQUARE["coordinates"][0]}},
        FEATURE | {"geometry": SQUARE | {"coordinates": [[[0, 0], [1, "0"], [1, 1], [0, 0]]]}},
        FEATURE | {"geometry": SQUARE | {"type": "Polygone"}},
    ],
)
def test_a_malformed_feature_is_named_and_not_dropped(tmp_path, feature):
    (path := tmp_path / "a.geojson").write_text(
        json.dumps({"type": "FeatureCollection", "features": [FEATURE, feature]})
    )
    with pytest.raises(UserError, match=r"a\.geojson \(feature 2 is malformed"):
        read_layers(path, "a.geojson")


def test_a_malformed_placemark_is_named(tmp_path):
    path = write(tmp_path / "a.kml")
    path.write_text(path.read_text().replace("13,1", "13;1"))
    with pytest.raises(UserError, match="feature 2 is malformed"):
        read_layers(path, "a.kml")
