import json
import re
import shutil
import socket
import zipfile

import cv2
import numpy as np
import pyogrio.raw
import pytest
import rasterio
import shapely
from rasterio import Affine, warp

from tests.ingest.fakes import CRS, LABELS, TO_MAP, counts, photo, save, save_raster

CROP, WEED = shapely.box(10, 5, 30, 20), shapely.box(35, 25, 55, 35)
DRAWN = ["background", "crop", "weed"]


def save_ortho(path, height=40, width=60, alpha=255):
    bands = np.dstack([photo(path.name, height, width), np.broadcast_to(np.uint8(alpha), (height, width))])
    save_raster(path, bands.transpose(2, 0, 1), crs=CRS, transform=TO_MAP, photometric="RGB", alpha="YES")


def save_layer(path, polygons, crs=CRS, **fields):
    """`polygons` are in pixels."""

    def place(points):
        return np.transpose(warp.transform(CRS, crs, *(TO_MAP @ tuple(points.T))))

    geometry = shapely.to_wkb(shapely.transform(polygons, place))
    columns = [np.array(values, object if isinstance(values[0], str) else None) for values in fields.values()]
    driver = "OpenFileGDB" if path.suffix == ".gdb" else None
    pyogrio.raw.write(path, geometry, columns, list(fields), driver=driver, geometry_type="Polygon", crs=crs)


@pytest.mark.parametrize(
    ("file", "crs"),
    [
        ("labels.geojson", "EPSG:4326"),
        ("labels.gpkg", "EPSG:3857"),
        ("labels.shp", CRS),
        ("labels.gdb", CRS),
        ("labels.fgb", CRS),
    ],
)
def test_polygons_are_reprojected_onto_the_raster(source, ingested, file, crs):
    save_ortho(source / "site.tif")
    save_layer(source / file, [CROP, WEED], crs, Class=["crop", "weed"], remark=["a", "b"])
    result = ingested(uncovered="background")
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
    assert ingested(label_field="kind", uncovered="background").pixels == counts(
        ["background", "class 3", "class 7"], LABELS
    )
    (tmp_path / "table.csv").write_text("id,name\n3,crop\n7,weed")
    named = ingested("--classes", tmp_path / "table.csv", label_field="kind", ignore="background")
    assert named.pixels == {"crop": 300, "weed": 200}
    assert ingested(label_field="layer").pixels == {"background": 1900, "plants": 500}


def test_a_large_raster_is_cut_into_the_blocks_that_have_labels(source, ingested):
    save_ortho(source / "site.tif", 100, 2000)
    save_layer(source / "road.gpkg", [shapely.box(400, 10, 1200, 30)])
    result = ingested()
    assert result.images == 3
    assert result.pixels == {"road": 800 * 20, "background": 1500 * 100 - 800 * 20}
    np.testing.assert_array_equal(result.rgb("site.tif#500_0"), photo("site.tif", 100, 2000)[:, 500:1000])


def test_a_raster_past_pillows_limit_is_read_in_windows(source, ingested):
    source.mkdir()
    profile = {"crs": CRS, "transform": TO_MAP, "dtype": "uint8", "tiled": True, "sparse_ok": True}
    rasterio.open(source / "site.tif", "w", "GTiff", 30_000, 30_000, 3, **profile).close()
    save_layer(source / "crop.gpkg", [CROP])
    assert ingested(keep_borders=True).pixels == {"crop": 300, "background": 2000**2 - 300}


def test_reference_system_mistakes_are_named(source, refused):
    save_ortho(source / "site.tif")
    save_layer(source / "far.shp", [shapely.box(900, 900, 950, 950)])
    assert "No polygon lies on site.tif" in refused()
    (source / "far.prj").unlink()
    assert "far.shp has no reference system" in refused()
    (source / "far.shx").unlink()
    assert "Cannot read far.shp" in refused()


def test_polygons_of_several_classes_that_leave_most_ground_uncovered_raise_the_question(
    source, ingested, refused
):
    save_ortho(source / "site.tif")
    save_layer(source / "labels.gpkg", [CROP, WEED], label=["crop", "weed"])
    assert re.search("79.2% .* uncovered=background .* uncovered=ignore", refused("--skip-bad"))
    assert ingested(uncovered="background").pixels == counts(DRAWN, LABELS)
    examples = ingested(uncovered="ignore")
    assert [entry["name"] for entry in examples.classes] == ["crop", "weed"]
    assert examples.digest == ingested(ignore="background").digest
    assert "disagree" in refused(ignore="background", uncovered="background")


def test_examples_of_the_background_stay_a_class(source, ingested, refused):
    save_ortho(source / "site.tif")
    save_layer(source / "labels.gpkg", [CROP, WEED], label=["crop", "background"])
    assert "uncovered=ignore" in refused()
    assert ingested(uncovered="ignore").pixels == {"crop": 300, "background": 200}


def test_no_data_is_not_uncovered_ground(source, ingested):
    save_ortho(source / "site.tif", alpha=255 * (LABELS > 0))
    save_layer(source / "labels.gpkg", [CROP, WEED], label=["crop", "weed"])
    assert ingested().pixels == {"crop": 300, "weed": 200}


def test_heights_and_earlier_predictions_in_the_folder_are_not_learnt_from(source, ingested):
    save_ortho(source / "site.tif")
    save_layer(source / "labels.gpkg", [CROP, WEED], label=["crop", "weed"])
    save_raster(source / "dsm.tif", LABELS[None].astype(np.int16), crs=CRS, transform=TO_MAP)
    save_raster(source / "out/site.tif", LABELS[None], crs=CRS, transform=TO_MAP)
    save_layer(source / "out/site.gpkg", [CROP], **{"class": ["weed"]})
    result = ingested(uncovered="background")
    assert result.pixels == counts(DRAWN, LABELS)
    assert {entry["file"] for entry in result.unread} == {"dsm.tif", "out/site.tif", "out/site.gpkg"}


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


def placemark(polygon, name=""):
    points = np.transpose(warp.transform(CRS, "EPSG:4326", *(TO_MAP @ shapely.get_coordinates(polygon).T)))
    ring = " ".join(f"{x},{y},0" for x, y in points)
    outline = f"<outerBoundaryIs><LinearRing><coordinates>{ring}</coordinates></LinearRing></outerBoundaryIs>"
    return f"<Placemark><name>{name}</name><Polygon>{outline}</Polygon></Placemark>"


def kml(*parts):
    return f'<kml xmlns="http://www.opengis.net/kml/2.2"><Document>{"".join(parts)}</Document></kml>'


def test_kml_and_kmz_are_read_beside_other_polygons(source, ingested):
    save_ortho(source / "site.tif")
    save_layer(source / "crop.gpkg", [CROP], label=["crop"])
    save(source / "weed.kml", kml(placemark(WEED, "weed")))
    assert ingested(uncovered="background").pixels == counts(DRAWN, LABELS)
    with zipfile.ZipFile(source / "places.kmz", "w") as kmz:
        kmz.writestr(
            "doc.kml", kml(f"<Folder><name>weed</name>{placemark(WEED, 'Untitled Polygon')}</Folder>")
        )
    (source / "weed.kml").unlink()
    assert ingested(uncovered="background").pixels == counts(DRAWN, LABELS)


def test_placemarks_names_are_classes_only_if_they_repeat(source, ingested, refused):
    save_ortho(source / "site.tif")
    save(source / "plants.kml", kml(*[placemark(CROP, "crop"), placemark(WEED, "weed")] * 2))
    assert ingested(uncovered="background").pixels == counts(DRAWN, LABELS)
    save(source / "plants.kml", kml(placemark(CROP, "Plot 1"), placemark(WEED, "Plot 2")))
    assert "label_field=NAME" in refused()
    assert ingested(label_field="layer").pixels == {"background": 1900, "plants": 500}
    save_layer(source / "more.gpkg", [shapely.box(0, 0, 2, 2)], kind=["rock"])
    assert list(ingested(label_field="kind,name", uncovered="ignore").pixels) == ["Plot 1", "Plot 2", "rock"]


def test_a_flight_plan_does_not_become_a_class(source, refused):
    save_ortho(source / "site.tif")
    save_layer(source / "labels.gpkg", [CROP, WEED], label=["crop", "weed"])
    save(source / "mission.kml", kml(placemark(shapely.box(0, 0, 60, 40), "mission")))
    assert "mission.kml and surrounds all other polygons" in refused()


def test_arcgis_class_values_are_the_ids(source, ingested, refused):
    save_ortho(source / "site.tif")
    save_layer(source / "samples.shp", [CROP, WEED], Classname=["crop", "weed"], Classvalue=[20, 10])
    classes = ingested(uncovered="background").classes
    assert [(c["name"], c["id"], c["pixels"]) for c in classes] == [
        ("background", 0, 1900),
        ("weed", 10, 200),
        ("crop", 20, 300),
    ]
    save_layer(source / "more.shp", [CROP], Classname=["crop"], Classvalue=[7])
    assert "'crop' has the Classvalue 20" in refused()


def test_a_label_file_in_the_wrong_zone_is_refused_by_name(source, refused):
    save_ortho(source / "site.tif")
    save_layer(source / "crop.shp", [CROP])
    save_layer(source / "weed.shp", [WEED])
    save(source / "weed.prj", rasterio.CRS.from_epsg(32632).to_wkt())
    assert "No polygon in the layer 'weed' of weed.shp lies on a raster" in refused("--skip-bad")


def test_polygons_that_would_be_passed_over_are_refused(source, refused, tmp_path):
    save_ortho(source / "site.tif")
    save_layer(source / "crop.gpkg", [CROP])
    save_layer(source / "water.gml", [WEED])
    (tmp_path / "packed").mkdir()
    save_layer(tmp_path / "packed/weed.shp", [WEED])
    shutil.make_archive(source / "weed", "zip", tmp_path / "packed")
    assert "The polygons in water.gml, weed.zip cannot be read" in refused()


@pytest.mark.parametrize("name", ["site_dsm.tif", "export2.tif"])
def test_a_coloured_surface_model_is_no_photo_and_another_date_is_one(source, ingested, name):
    save_ortho(source / "may.tif")
    save_ortho(source / "june.tif")
    ramp = cv2.applyColorMap(photo("heights")[..., 0], cv2.COLORMAP_JET)
    save_raster(source / name, ramp.transpose(2, 0, 1), crs=CRS, transform=TO_MAP)
    save_layer(source / "crop.gpkg", [CROP])
    result = ingested()
    assert (list(result.split_of), [entry["file"] for entry in result.unread]) == (
        ["june.tif#0_0", "may.tif#0_0"],
        [name],
    )


@pytest.mark.parametrize("suffix", ["tif", "png"])
def test_a_world_file_and_its_prj_place_a_raster(source, ingested, suffix):
    save(source / f"site.{suffix}", photo(1))
    save(source / f"site.{'tfw' if suffix == 'tif' else 'pgw'}", "0.1\n0\n0\n-0.1\n500000.05\n4999999.95\n")
    save(source / "site.prj", rasterio.CRS.from_string(CRS).to_wkt())
    save_layer(source / "crop.gpkg", [CROP], "EPSG:4326")
    np.testing.assert_array_equal(ingested().labels(f"site.{suffix}#0_0"), LABELS == 1)


def test_one_class_raster_labels_the_sheets_that_it_spans(source, ingested):
    for name, left in (("west", 0), ("east", 30)):
        place = TO_MAP @ Affine.translation(left, 0)
        save_raster(source / f"{name}.tif", photo(name, 40, 30).transpose(2, 0, 1), crs=CRS, transform=place)
    save_raster(source / "landcover.tif", LABELS[None, ::5, ::5], crs=CRS, transform=TO_MAP @ Affine.scale(5))
    result = ingested(val_fraction=0)
    assert result.format == "geo-mask"
    np.testing.assert_array_equal(
        np.hstack([result.labels(f"{name}.tif#0_0") for name in ("west", "east")]), LABELS
    )
