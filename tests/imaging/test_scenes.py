import numpy as np
import pytest
from rasterio import Affine

from tests.imaging.fakes import GRID, ground, save
from uavseg.errors import UserError
from uavseg.imaging.reader import open_imagery, read_photo
from uavseg.imaging.scenes import find_scenes
from uavseg.imaging.settings import ReadSettings

WITH_HEIGHT = ReadSettings(bands="red,green,blue,height")


@pytest.mark.parametrize(
    ("colour", "single", "expected"),
    [
        ("", "a_red a_nir b_red b_nir", {"a": "nir red", "b": "nir red"}),
        ("images/a", "nir/a", {"images/a": "image nir"}),
        (
            "odm_orthophoto/odm_orthophoto",
            "odm_dem/dsm odm_dem/dtm",
            {"odm_orthophoto/odm_orthophoto": "dsm dtm image"},
        ),
        ("", "DJI_1_MS_G DJI_1_MS_RE", {"DJI_1_MS": "green rededge"}),
        ("east west", "dsm", {"east": "dsm image", "west": "dsm image"}),
        ("red_car green_car ortho dsm", "", dict.fromkeys(["red_car", "green_car", "ortho", "dsm"], "image")),
        ("", "height_50m_1", {"height_50m_1": "image"}),
        ("", "a_1 a_2 a_r a_g", dict.fromkeys(["a_1", "a_2", "a_r", "a_g"], "image")),
    ],
)
def test_files_are_grouped_by_their_names_and_bands(tmp_path, colour, single, expected):
    counts = dict.fromkeys(colour.split(), 3) | dict.fromkeys(single.split(), 1)
    files = {f"{name}.tif": save(tmp_path / f"{name}.tif", ground(count)) for name, count in counts.items()}
    assert {scene.name[:-4]: " ".join(sorted(scene.files)) for scene in find_scenes(files)} == expected


def test_one_file_a_band_reads_as_one_file(tmp_path):
    pixels, names = ground(4, np.uint16), ("red", "green", "blue", "nir")
    files = {name: save(tmp_path / f"{name}.tif", pixels[..., at]) for at, name in enumerate(names)}
    photo = read_photo(dict(reversed(files.items())), "a", bands=None)
    assert photo.band_names == names
    np.testing.assert_array_equal(photo.pixels, pixels, strict=True)


def site(folder, altitude, with_terrain=False):
    """A slope of 96 m with a house of 8 m, whose surface model is coarser and wider than the photo."""
    rows, columns = np.mgrid[:60, :60]
    terrain = (altitude + 0.3 * columns - 0.1 * rows).astype(np.float32)
    surface = terrain.copy()
    surface[20:30, 20:32] += 8
    coarse = GRID["transform"] @ Affine.translation(-120, -120) @ Affine.scale(20)
    files = {
        "image": save(folder / "a.tif", ground(3, side=192), transform=GRID["transform"] @ Affine.scale(5)),
        "dsm": save(folder / "dsm.tif", surface, transform=coarse),
    }
    return files | ({"dtm": save(folder / "dtm.tif", terrain, transform=coarse)} if with_terrain else {})


@pytest.mark.parametrize("with_terrain", [False, True])
@pytest.mark.parametrize("altitude", [-20, 2400])
def test_height_is_above_the_local_ground(tmp_path, altitude, with_terrain):
    with open_imagery(site(tmp_path, altitude, with_terrain), "a", WITH_HEIGHT) as image:
        heights, window = image.read().pixels[..., 3], image.read((50, 41, 30, 70)).pixels[..., 3]
    np.testing.assert_allclose(window, heights[41:111, 50:80], atol=1e-3)
    np.testing.assert_allclose(heights[60:92, 60:100], 8, atol=0.15)
    heights[52:100, 52:108] = 0
    np.testing.assert_allclose(heights, 0, atol=0.15)


def test_height_is_read_only_where_it_is_asked_for(tmp_path):
    files = site(tmp_path, 0)
    assert read_photo(files, "a", bands=None).band_names == ("red", "green", "blue")
    with pytest.raises(UserError, match="Add its surface model to it as a band"):
        read_photo(files["image"], "a", WITH_HEIGHT, None)
    save(files["dsm"], ground(1, np.float32), transform=GRID["transform"] @ Affine.translation(5000, 0))
    assert read_photo(files, "a").pixels.shape == (192, 192, 3)
    with pytest.raises(UserError, match="does not lie on"):
        read_photo(files, "a", WITH_HEIGHT, None)


def test_a_chip_of_nothing_but_roof_takes_the_ground_from_its_site(tmp_path):
    on_roof = GRID["transform"] @ Affine.translation(350, 330)
    files = site(tmp_path, 500) | {"image": save(tmp_path / "chip.tif", ground(3), transform=on_roof)}
    np.testing.assert_allclose(read_photo(files, "a", WITH_HEIGHT, None).pixels[..., 3], 8, atol=0.15)
