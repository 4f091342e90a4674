import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import rasterio
import rasterio.shutil
from PIL import Image
from rasterio import Affine
from rasterio.crs import CRS

from tests.imaging.fakes import GRID, ground, save
from tests.ingest.fakes import save_raster
from uavseg.errors import UserError
from uavseg.imaging.grid import metres_per_pixel
from uavseg.imaging.rasters import open_raster
from uavseg.imaging.reader import open_imagery, read_photo
from uavseg.imaging.scenes import find_scenes
from uavseg.storage.paths import storage_path

RGB = ground(3)


@pytest.mark.parametrize(
    ("crs", "x", "y", "size", "metres"),
    [
        ("EPSG:32633", 500_000, 5_000_000, 0.05, 0.05),
        ("EPSG:2263", 1_000_000, 200_000, 1, 0.3048),  # feet
        ("EPSG:4326", 10, 0, 1e-6, 0.111),
        ("EPSG:3857", 0, 8_399_738, 1, 0.5),  # stretched twofold at 60 degrees north
    ],
)
def test_ground_resolution_is_in_true_metres(tmp_path, crs, x, y, size, metres):
    transform = Affine(size, 0, x, 0, -size, y)
    path = save_raster(tmp_path / "a.tif", np.ones((3, 4, 4), np.uint8), crs=crs, transform=transform)
    with open_raster(path, "a") as raster:
        assert metres_per_pixel(raster) == pytest.approx(metres, rel=0.005)


@pytest.mark.parametrize(("suffix", "world"), [(".tif", ".tfw"), (".png", ".pgw"), (".jpg", ".JGW")])
def test_a_world_file_and_its_prj_place_an_image(tmp_path, suffix, world):
    Image.fromarray(RGB).save(path := tmp_path / f"a{suffix}", subsampling=0)
    path.with_suffix(world).write_text("0.1\n0\n0\n-0.1\n500000.05\n4999999.95\n")
    path.with_suffix(".prj").write_text(CRS.from_epsg(32633).to_wkt(version="WKT1_ESRI"))
    with open_imagery(path, "a") as image:
        assert (image.crs.to_epsg(), image.metres_per_pixel, len(image.files)) == (32633, 0.1, 3)
        assert image.transform.almost_equals(GRID["transform"])
        np.testing.assert_allclose(image.read().pixels, Image.open(path), atol=0 if suffix != ".jpg" else 4)


def test_jpeg_2000_is_read_from_a_file_and_from_bytes(tmp_path):
    path = save(tmp_path / "a.jp2", RGB, driver="JP2OpenJPEG", reversible=True, quality=100)
    for source in (path, path.read_bytes()):
        photo = read_photo(source, "a")
        np.testing.assert_array_equal(photo.pixels, RGB)
        assert photo.metres_per_pixel == 0.1


@pytest.fixture
def vrt(tmp_path):
    save(tmp_path / "outside.tif", RGB)
    path = tmp_path / "site" / "mosaic.vrt"
    rasterio.shutil.copy(save(tmp_path / "site" / "sheets" / "a.tif", RGB), path, driver="VRT")
    return path


def test_a_vrt_stands_for_its_sheets(vrt):
    np.testing.assert_array_equal(read_photo(vrt, "a").pixels, RGB)
    files = {"mosaic.vrt": vrt, "sheets/a.tif": vrt.parent / "sheets/a.tif"}
    assert [scene.name for scene in find_scenes(files)] == ["mosaic.vrt"]
    with pytest.raises(UserError, match="is a VRT"):
        read_photo(vrt.read_bytes(), "a")


@pytest.mark.parametrize(
    "source", ["../outside.tif", "{root}/outside.tif", "link.tif", "/vsimem/a.tif", "mosaic.vrt"]
)
def test_a_vrt_is_followed_only_to_images_beside_or_below_it(vrt, tmp_path, source):
    (vrt.parent / "link.tif").symlink_to(tmp_path / "outside.tif")
    vrt.write_text(vrt.read_text().replace("sheets/a.tif", source.format(root=tmp_path)))
    with pytest.raises(UserError, match="refers to"):
        read_photo(vrt, "a")


@pytest.mark.parametrize("kind", ["VRTRawRasterBand", "VRTDerivedRasterBand"])
def test_a_vrt_that_computes_is_refused(vrt, kind):
    vrt.write_text(re.sub("<VRTRasterBand", f'<VRTRasterBand subClass="{kind}"', vrt.read_text()))
    with pytest.raises(UserError, match="more than a mosaic"):
        read_photo(vrt, "a")


def test_side_files_and_tags_lead_to_no_other_file(vrt, tmp_path):
    sheet = vrt.parent / "sheets" / "a.tif"
    sheet.with_suffix(".tif.ovr").write_text(vrt.read_text())
    with pytest.raises(UserError, match="refers to further files"):
        read_photo(sheet, "a")
    with rasterio.open(tmp_path / "outside.tif", "r+") as raster:
        raster.update_tags(ns="OVERVIEWS", OVERVIEW_FILE=str(sheet))
    with pytest.raises(UserError, match="another file for its overviews"):
        read_photo((tmp_path / "outside.tif").read_bytes(), "a")


def test_a_vrt_in_s3_is_read_from_any_thread(vrt, s3_server):
    folder = storage_path(f"s3://{s3_server.bucket}/vrt-site")
    for name in ("mosaic.vrt", "sheets/a.tif"):
        (folder / name).upload(vrt.parent / name)
    with open_imagery(folder / "mosaic.vrt", "a") as image, ThreadPoolExecutor(1) as pool:
        np.testing.assert_array_equal(
            pool.submit(image.read, (8, 4, 20, 30)).result().pixels, RGB[4:34, 8:28]
        )
        assert [file.name for file in image.files] == ["mosaic.vrt", "a.tif"]
