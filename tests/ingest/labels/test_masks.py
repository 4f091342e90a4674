import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from rasterio import Affine, warp

from tests.ingest.fakes import COLOURS, CRS, LABELS, NAMES, TO_MAP, counts, pair, photo, save, save_raster
from uavseg.ingest.labels import masks

BY_ID = "name,id\nsoil,0\ncrop,1\nweed,2"
BY_COLOUR = "name,r,g,b\nsoil,120,70,20\ncrop,0,200,0\nweed,250,0,90"
BY_GREY = "name,id\nsoil,0\ncrop,40\nweed,255"
GREYS = np.array([0, 40, 255], np.uint8)
SHUFFLE = np.array([2, 0, 1], np.uint8)
DISC = cv2.circle(np.zeros_like(LABELS), (30, 20), 12, 255, -1)


@pytest.mark.parametrize(
    ("table", "mask", "palette", "suffix"),
    [
        (BY_ID, LABELS, None, "png"),
        (BY_ID, LABELS, None, "tif"),
        (BY_ID, LABELS.astype(np.uint16), None, "png"),
        (BY_ID, LABELS.astype(np.float32), None, "tif"),
        (BY_ID, np.dstack([LABELS] * 3), None, "png"),
        (BY_ID, LABELS, COLOURS, "png"),
        (BY_ID, LABELS, COLOURS, "tif"),
        (BY_ID, LABELS, [(0, 0, 0), (127, 127, 127), (255, 255, 255)], "png"),
        (BY_ID, SHUFFLE[LABELS], [(1, 1, 1), (2, 2, 2), (0, 0, 0)], "png"),  # as PNG optimisers save greys
        (BY_GREY, GREYS[LABELS], None, "png"),
        (BY_COLOUR, COLOURS[LABELS], None, "png"),
        (BY_COLOUR, COLOURS[LABELS], None, "tif"),
        (BY_COLOUR, COLOURS[LABELS], None, "bmp"),
        (BY_COLOUR, np.dstack([COLOURS[LABELS], LABELS * 0 + 255]), None, "png"),
        (BY_COLOUR, SHUFFLE[LABELS], COLOURS[[1, 2, 0]], "png"),
        (BY_COLOUR, LABELS, None, "png"),
    ],
)
def test_every_encoding_gives_the_same_labels(source, ingested, table, mask, palette, suffix):
    pair(source, "images/a.jpg", f"masks/a.{suffix}", mask, palette=palette)
    save(source / "classes.csv", table)
    result = ingested()
    np.testing.assert_array_equal(result.labels("images/a.jpg"), LABELS)
    assert [entry["id"] for entry in result.classes] == ([0, 40, 255] if table == BY_GREY else [0, 1, 2])


def test_palettes_that_differ_between_files_are_read_by_colour(source, ingested):
    pair(source, "images/a.jpg", "masks/a.png", LABELS, palette=COLOURS)
    pair(source, "images/b.jpg", "masks/b.png", SHUFFLE[LABELS], palette=COLOURS[[1, 2, 0]])
    assert ingested().pixels == counts(["#784614", "#00c800", "#fa005a"], LABELS, LABELS)


@pytest.mark.parametrize("table", [None, "id,name\n0,dry\n1,wet", "id,name\n0,dry\n255,wet", "dry\nwet"])
@pytest.mark.parametrize("style", ["hard", "soft", "jpeg", "one bit"])
def test_black_and_white_is_two_classes(source, ingested, table, style):
    mask = {"soft": cv2.GaussianBlur(DISC, (0, 0), 1), "one bit": DISC > 0}.get(style, DISC)
    pair(source, "images/a.jpg", "masks/a.jpg" if style == "jpeg" else "masks/a.png", mask)
    if table:
        save(source / "classes.csv", table)
    result = ingested()
    assert len(result.classes) == 2
    np.testing.assert_array_equal(result.labels("images/a.jpg"), mask >= 128 if style == "soft" else DISC > 0)


def test_255_beside_ids_is_ignored_and_beside_greys_is_a_class(source, ingested):
    pair(source, "images/a.jpg", "masks/a.png", np.array([0, 1, 255], np.uint8)[LABELS])
    assert ingested().pixels == counts(["class 0", "class 1"], LABELS)
    save(source / "masks/a.png", np.array([0, 128, 255], np.uint8)[LABELS])
    assert ingested().pixels == counts(["class 0", "class 128", "class 255"], LABELS)


def test_a_stray_does_not_hide_black_and_white_and_a_tiny_class_does_not_fake_it(source, ingested):
    save(source / "classes.csv", "id,name\n0,dry\n1,wet")
    for value, wet in ((7, (DISC == 255).sum()), (1, 2)):
        mask = DISC.copy()
        mask[0, :2] = value
        pair(source, "images/a.jpg", "masks/a.png", mask)
        assert ingested().pixels["wet"] == wet


def test_a_table_that_would_ignore_the_only_foreground_is_refused(source, refused):
    pair(source, "images/a.jpg", "masks/a.png", DISC)
    save(source / "classes.csv", BY_ID)
    assert "only 0 and 255" in refused()


def test_strays_are_ignored_below_a_thousandth_and_refused_above(source, ingested, refused):
    save(source / "classes.csv", BY_ID)
    mask = LABELS.copy()
    mask[0, :2] = 9
    pair(source, "images/a.jpg", "masks/a.png", mask)
    pair(source, "images/b.jpg", "masks/b.png")
    result = ingested()
    assert "masks/a.png (2 px)" in result.said
    np.testing.assert_array_equal(result.labels("images/a.jpg"), np.where(mask == 9, 255, mask))
    mask[0, :3] = 9
    save(source / "masks/a.png", mask)
    assert "masks/a.png holds values that are not in classes.csv: 9 (3 px)" in refused()


def test_a_table_of_other_colours_is_refused_even_when_skipping(source, refused):
    pair(source, "images/a.jpg", "masks/a.png", COLOURS[LABELS][..., ::-1].copy())
    pair(source, "images/b.jpg", "masks/b.png", LABELS, palette=COLOURS[:, ::-1])
    save(source / "classes.csv", BY_COLOUR)
    assert "rgb(20,70,120) (3,800 px)" in refused("--skip-bad")


def test_two_classes_of_one_colour_are_refused(source, refused):
    pair(source, "images/a.jpg", "masks/a.png", COLOURS[LABELS])
    save(source / "classes.csv", BY_COLOUR + "\nmoss,0,200,0")
    assert "'crop' and 'moss' share the colour" in refused()


def test_photos_in_place_of_masks_are_refused(source, refused):
    pair(source, "images/a.jpg", "masks/a.png", photo(1))
    assert "too many or too mixed" in refused()


def test_a_transparent_background_is_the_black_class(source, ingested):
    rgba = np.array([(0, 0, 0, 0), (0, 200, 0, 255), (250, 0, 90, 255)], np.uint8)[LABELS]
    pair(source, "images/a.jpg", "masks/a.png", rgba)
    save(source / "classes.csv", BY_COLOUR.replace("120,70,20", "0,0,0"))
    assert ingested().pixels == counts(NAMES, LABELS)


@pytest.mark.parametrize(("paint", "paper", "bands"), [(0, 0, 3), (0, 255, 3), (255, 255, 3), (0, 0, 1)])
def test_objects_that_only_transparency_shows_are_refused(source, refused, paint, paper, bands):
    values = np.where(DISC, paint, paper).astype(np.uint8)
    pair(source, "images/a.jpg", "masks/a.png", np.dstack([*[values] * bands, DISC]))
    assert "gdal_translate -b mask" in refused()
    save(source / "classes.csv", "name,id\nsoil,0\ncrop,1")
    assert "gdal_translate -b mask" in refused()


def test_nodata_in_a_mask_is_ignored(source, ingested):
    save(source / "images/a.jpg", photo(1))
    save_raster(source / "masks/a.tif", np.array([-9999, 0, 1], np.int16)[LABELS][None], nodata=-9999)
    np.testing.assert_array_equal(ingested().labels("images/a.jpg"), np.array([255, 0, 1])[LABELS])


def test_masks_read_the_same_in_strips(source, ingested, monkeypatch):
    monkeypatch.setattr(masks, "STRIP_PIXELS", 400)
    pair(source, "images/a.jpg", "masks/a.png", COLOURS[LABELS])
    save(source / "classes.csv", BY_COLOUR)
    np.testing.assert_array_equal(ingested().labels("images/a.jpg"), LABELS)


@given(arrays(np.uint8, st.tuples(st.integers(1, 9), st.integers(1, 9)), elements=st.integers(0, 3)))
def test_runs_restore_the_mask(mask):
    codes, places, lengths = masks.run_length_encode(mask)
    np.testing.assert_array_equal(np.repeat(codes[places], lengths), mask.ravel())


def test_zero_marked_as_nodata_is_the_background_where_it_is_most_of_the_mask(source, ingested):
    save(source / "images/a.jpg", photo(1))
    save_raster(source / "masks/a.tif", LABELS[None].astype(np.float32), nodata=0)
    assert ingested().pixels == counts(["class 0", "class 1", "class 2"], LABELS)
    save_raster(source / "masks/a.tif", np.array([1, 2, 0], np.uint8)[LABELS][None], nodata=0)
    result = ingested()
    assert result.pixels == counts(["class 1", "class 2"], LABELS)
    assert "no data for 8.3% of the pixels" in result.said


@pytest.mark.parametrize(
    ("mask", "pixels_to_image"),
    [
        (np.pad(LABELS, 7, constant_values=1), Affine.translation(-7, -7)),
        (LABELS[::-1], Affine(1, 0, 0, 0, -1, 40)),
        (LABELS.T, Affine(0, 1, 0, 1, 0, 0)),
        (LABELS[::5, ::5], Affine.scale(5)),
        (LABELS.repeat(3, 0).repeat(3, 1), Affine.scale(1 / 3)),
    ],
    ids=["larger", "south up", "transposed", "coarser", "finer"],
)
def test_a_georeferenced_mask_is_put_on_its_images_grid(source, ingested, monkeypatch, mask, pixels_to_image):
    monkeypatch.setattr(masks, "_TILE_WIDTH", 16)
    save_raster(source / "images/a.tif", photo(1).transpose(2, 0, 1), crs=CRS, transform=TO_MAP)
    save_raster(source / "masks/a.tif", mask[None], crs=CRS, transform=TO_MAP @ pixels_to_image)
    np.testing.assert_array_equal(ingested().labels("images/a.tif"), LABELS)


def test_a_mask_in_another_reference_system(source, ingested):
    save_raster(source / "images/a.tif", photo(1).transpose(2, 0, 1), crs=CRS, transform=TO_MAP)
    bounds = *(TO_MAP @ (0, 40)), *(TO_MAP @ (60, 0))
    transform, width, height = warp.calculate_default_transform(CRS, "EPSG:32632", 480, 320, *bounds)
    mask = np.zeros((1, height, width), np.uint8)
    warp.reproject(LABELS[None], mask, TO_MAP, src_crs=CRS, dst_transform=transform, dst_crs="EPSG:32632")
    save_raster(source / "masks/a.tif", mask, crs="EPSG:32632", transform=transform)
    np.testing.assert_array_equal(ingested().labels("images/a.tif"), LABELS)


@pytest.mark.parametrize("driver", ["GTiff", "PNG"])
def test_what_a_shifted_mask_does_not_reach_is_ignored(source, ingested, refused, driver):
    save_raster(source / "images/a.tif", photo(1).transpose(2, 0, 1), crs=CRS, transform=TO_MAP)
    path, colours = (
        source / f"masks/a.{'png' if driver == 'PNG' else 'tif'}",
        COLOURS[LABELS].transpose(2, 0, 1),
    )
    save(source / "classes.csv", BY_COLOUR)
    save_raster(path, colours, driver, crs=CRS, transform=TO_MAP @ Affine.translation(4, 0))
    expected = np.pad(LABELS[:, :-4], [(0, 0), (4, 0)], constant_values=255)
    np.testing.assert_array_equal(ingested().labels("images/a.tif"), expected)
    save_raster(path, colours, driver, crs=CRS, transform=TO_MAP @ Affine.translation(400, 0))
    assert "does not lie on images/a.tif" in refused()


@pytest.mark.parametrize("table", ["id,name\n1,crop\n2,weed", BY_COLOUR.replace("soil,120,70,20\n", "")])
def test_a_table_without_the_nodata_zero_raises_the_question(source, ingested, refused, table):
    save(source / "images/a.jpg", photo(1))
    mask = LABELS[None] if "id" in table else (COLOURS[LABELS] * (LABELS[..., None] > 0)).transpose(2, 0, 1)
    save_raster(source / "masks/a.tif", mask, nodata=0)
    save(source / "classes.csv", table)
    assert "79.2% of their pixels as the no-data 0" in refused()
    assert ingested(uncovered="background").pixels == counts(["background", "crop", "weed"], LABELS)
    assert ingested(uncovered="ignore").pixels == {"crop": 300, "weed": 200}
