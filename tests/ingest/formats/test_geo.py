import json
import socket

import numpy as np
import pyogrio.raw
import pytest
import rasterio
import shapely
from rasterio import Affine, warp

from tests.ingest.fakes import LABELS, counts, photo, save_raster

CRS, TO_MAP = "EPSG:32633", Affine(0.1, 0, 500_000, 0, -0.1, 5_000_000)
CROP, WEED = shapely.box(10, 5, 30, 20), shapely.box(35, 25, 55, 35)


def save_ortho(path, height=40, width=60, alpha=255):
    bands = np.dstack([photo(path.name, height, width), np.broadcast_to(np.uint8(alpha), (height, width))])
    save_raster(path, bands.transpose(2, 0, 1), crs=CRS, transform=TO_MAP, photometric="RGB", alpha="YES")


def save_layer(path, polygons, crs=CRS, **fields):
    """`polygons` are in pixels."""

    def place(points):
        return np.transpose(warp.transform(CRS, crs, *(TO_MAP @ tuple(points.T))))

    geometry = shapely.to_wkb(shapely.transform(polygons, place))
    columns = [np.array(values, object if isinstance(values[0], str) else None) for values in fields.values()]
    pyogrio.raw.write(path, geometry, columns, list(fields), geometry_type="Polygon", crs=crs)


@pytest.mark.parametrize(
    ("file", "crs"), [("labels.geojson", "EPSG:4326"), ("labels.gpkg", "EPSG:3857"), ("labels.shp", CRS)]
)
def test_polygons_are_reprojected_onto_the_raster(source, ingested, file, crs):
    save_ortho(source / "site.tif")
    save_layer(source / file, [CROP, WEED], crs, Class=["crop", "weed"], remark=["a", "b"])
    result = ingested()
    assert result.format == "geo"
    assert result.manifest.metres_per_pixel == pytest.approx(0.1, rel=0.001)
    np.testing.assert_array_equal(result.labels("site.tif#0_0"), LABELS)


def test_holes_nesting_and_alpha(source, ingested):
    alpha = np.full_like(LABELS, 255)
    alpha[38:] = 0
    save_ortho(source / "site.tif", alpha=alpha)
    save_layer(source / "labels.gpkg", [WEED, shapely.box(-9, -9, 99, 99) - CROP], label=["weed", "soil"])
    assert ingested().pixels == counts(["soil", "background", "weed"], LABELS[:38])


def test_classes_come_from_a_named_field_ids_or_the_layer(source, ingested, refused, tmp_path):
    save_ortho(source / "site.tif")
    save_layer(source / "plants.geojson", [CROP, WEED], kind=[3, 7], owner=["a", "b"])
    assert "kind, owner" in refused()
    assert ingested(label_field="kind").pixels == counts(["background", "class 3", "class 7"], LABELS)
    (tmp_path / "table.csv").write_text("id,name\n3,crop\n7,weed")
    named = ingested("--classes", tmp_path / "table.csv", label_field="kind", ignore="background")
    assert named.pixels == {"crop": 300, "weed": 200}
    assert ingested(label_field="layer").pixels == {"background": 1900, "plants": 500}


def test_a_large_raster_is_cut_into_the_blocks_that_have_labels(source, ingested):
    save_ortho(source / "site.tif", 100, 2000)
    save_layer(source / "road.gpkg", [shapely.box(400, 10, 1200, 30)])
    result = ingested()
    assert result.splits == {"train": 2, "val": 1}
    assert result.pixels == {"road": 800 * 20, "background": 1500 * 100 - 800 * 20}
    np.testing.assert_array_equal(result.rgb("site.tif#500_0"), photo("site.tif", 100, 2000)[:, 500:1000])


def test_a_raster_past_pillows_limit_is_read_in_windows(source, ingested):
    source.mkdir()
    profile = {"crs": CRS, "transform": TO_MAP, "dtype": "uint8", "tiled": True, "sparse_ok": True}
    rasterio.open(source / "site.tif", "w", "GTiff", 30_000, 30_000, 3, **profile).close()
    save_layer(source / "crop.gpkg", [CROP])
    assert ingested().pixels == {"crop": 300, "background": 2000**2 - 300}


def test_reference_system_mistakes_are_named(source, refused):
    save_ortho(source / "site.tif")
    save_layer(source / "far.shp", [shapely.box(900, 900, 950, 950)])
    assert "No polygon lies on site.tif" in refused()
    (source / "far.prj").unlink()
    assert "far.shp has no reference system" in refused()
    (source / "far.shx").unlink()
    assert "Cannot read far.shp" in refused()


def test_the_share_that_no_polygon_covers_is_stated_unless_it_is_ignored(source, ingested):
    save_ortho(source / "site.tif")
    save_layer(source / "labels.gpkg", [CROP, WEED], label=["crop", "weed"])
    assert f"background: {1900 / 2400:.1%}" in ingested().said
    assert "background" not in ingested(ignore="background").said


def test_heights_and_earlier_predictions_in_the_folder_are_not_learnt_from(source, ingested):
    save_ortho(source / "site.tif")
    save_layer(source / "labels.gpkg", [CROP, WEED], label=["crop", "weed"])
    save_raster(source / "dsm.tif", LABELS[None].astype(np.int16), crs=CRS, transform=TO_MAP)
    save_raster(source / "out/site.tif", LABELS[None], crs=CRS, transform=TO_MAP)
    save_layer(source / "out/site.gpkg", [CROP], **{"class": ["weed"]})
    result = ingested()
    assert result.pixels == counts(["background", "crop", "weed"], LABELS)
    assert "dsm.tif, out/site.tif" in result.said


def test_a_boundary_beside_the_labels_does_not_become_a_class(source, refused):
    save_ortho(source / "site.tif")
    save_layer(source / "labels.gpkg", [CROP, WEED], label=["crop", "weed"])
    save_layer(source / "bounds.gpkg", [shapely.box(0, 0, 60, 40)])
    for message in (refused(), refused(label_field="label")):
        assert "bounds.gpkg" in message
        assert "move it out of the source" in message


@pytest.mark.parametrize(("ending", "kept"), [(".shp", -20), (".dbf", 40), (".dbf", None)])
def test_a_shapefile_that_lacks_a_part_is_refused(source, refused, ending, kept):
    save_ortho(source / "site.tif")
    save_layer(source / "labels.shp", [CROP, WEED], label=["crop", "weed"])
    part = source / f"labels{ending}"
    part.write_bytes(part.read_bytes()[:kept]) if kept else part.unlink()
    assert "Cannot read labels.shp" in refused()


@pytest.mark.parametrize("ending", [".shp", ".gpkg", ".geojson"])
def test_a_label_files_name_is_no_address(source, ingested, ending):
    save_ortho(source / "site.tif")
    save_layer(source / f"a{ending}", [CROP])
    for file in source.glob("a.*"):
        file.rename(file.with_stem("wow! 日本;?#"))
    assert ingested().pixels == {"background": 2100, "a" if ending == ".gpkg" else "wow! 日本;?#": 300}


@pytest.mark.parametrize("ending", [".gpkg", ".geojson"])
def test_a_label_file_leads_to_no_other_file(source, refused, tmp_path, ending):
    save_ortho(source / "site.tif")
    save_layer(tmp_path / "other.gpkg", [CROP])
    layer = f"<OGRVRTLayer name='other'><SrcDataSource>{tmp_path}/other.gpkg</SrcDataSource></OGRVRTLayer>"
    (source / f"labels{ending}").write_text(f"<OGRVRTDataSource>{layer}</OGRVRTDataSource>")
    assert f"Cannot read labels{ending}" in refused()


def test_a_linked_reference_system_is_not_fetched(source, refused):
    save_ortho(source / "site.tif")
    with socket.create_server(("127.0.0.1", 0)) as server:
        link = {"properties": {"href": f"http://127.0.0.1:{server.getsockname()[1]}/"}, "type": "link"}
        (source / "a.geojson").write_text(
            json.dumps({"type": "FeatureCollection", "crs": link, "features": []})
        )
        assert "as a link" in refused()
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_coordinates_beyond_any_map_are_refused(source, refused):
    save_ortho(source / "site.tif")
    save_layer(source / "labels.gpkg", [shapely.box(0, 0, 1e15, 9)])
    assert "do not fit" in refused()
