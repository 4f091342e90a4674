import numpy as np
import pytest
from rasterio import Affine

from tests.ingest.fakes import photo, save_raster
from uavseg.imaging.rasters import metres_per_pixel, open_raster, read_window


def test_a_window_is_invalid_only_where_every_band_is_nodata(tmp_path):
    rgb = photo("window").clip(1)
    rgb[10:12], rgb[12] = 0, (255, 0, 0)
    with open_raster(save_raster(tmp_path / "a.tif", rgb.transpose(2, 0, 1), nodata=0), "a") as raster:
        window = read_window(raster, "a", (5, 8, 20, 10))
        assert read_window(raster, "a", (0, 20, 20, 10)).valid is None
        halved = read_window(raster, "a", (0, 20, 20, 10), out_shape=(5, 10))
    np.testing.assert_array_equal(window.rgb, rgb[8:18, 5:25])
    np.testing.assert_array_equal(window.valid, rgb[8:18, 5:25].any(axis=2))
    np.testing.assert_allclose(halved.rgb, rgb[20:30, :20].reshape(5, 2, 10, 2, 3).mean(axis=(1, 3)), atol=1)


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
