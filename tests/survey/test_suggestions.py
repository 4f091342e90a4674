import numpy as np
import pytest
import shapely
from rasterio import Affine, warp

from tests.browser import box, browser, downloads, in_view, open_page, picture, place, press  # noqa: F401
from tests.prediction.fakes import UTM, blobs, colour_model, save_mosaic
from tests.survey.sites import CROP, features, write_boxes
from uavseg import api
from uavseg.survey.suggestions import choose_cells


def test_the_chosen_cells_do_not_touch():
    scores = np.array([[9, 8, 0, 0], [7, 0, 0, 5], [0, 0, 0, 6]])
    assert choose_cells(scores, 5) == [(0, 0), (2, 3)]


@pytest.mark.slow
def test_the_least_sure_ground_that_training_can_use_comes_first(cli, browser, tmp_path):  # noqa: F811
    (source := tmp_path / "site").mkdir()
    # Plain green is easy for the model. It cannot decide on the two greyish squares.
    rgb = blobs(0, 1100, 1100, 8) // 8 + np.uint8([0, 200, 0])
    squares = {(256, 384): (99, 100, 99), (896, 768): (70, 110, 70)}
    for (left, top), colour in squares.items():
        rgb[top : top + 128, left : left + 128] = colour
    image = save_mosaic(source / "ortho.tif", rgb)
    write_boxes(source / "labels.gpkg", [(CROP, (0, 0, 1100, 1100))], "class")
    dataset = api.ingest(source, tmp_path / "dataset")
    model, out = colour_model(tmp_path / "model", 0.5, context=0), tmp_path / "next.gpkg"
    (mask,) = api.predict(model, image, tmp_path / "out").masks
    assert "predict --confidence" in cli("suggest", mask, dataset.folder, "--out", out, expect=2).err
    api.predict(model, image, tmp_path / "out", confidence=True)

    def suggested(name, split_at):
        """The squares' middles, when only the block under this pixel is held out."""
        spot = shapely.Point(
            np.ravel(warp.transform(UTM["crs"], "EPSG:4326", *np.transpose([UTM["transform"] @ split_at])))
        )
        samples = [
            each.model_copy(
                update={"split": "val" if shapely.Polygon(each.footprint.corners).contains(spot) else "train"}
            )
            for each in dataset.manifest.samples
        ]
        dataset.manifest.model_copy(update={"samples": tuple(samples)}).write(dataset.folder)
        result = cli("suggest", mask, dataset.folder, "--out", tmp_path / name, "--count", 2, "--json").json
        assert result["places"][0]["mapped_as"] == CROP
        return [row["pixel"][::-1] for row in features(result["layer"])]

    assert suggested("all.gpkg", (-50, -50)) == [(320, 448), (960, 832)]
    first, second = suggested("rest.gpkg", (320, 448))
    assert first == (960, 832) and second != (320, 448)

    open_page(browser, tmp_path / "rest.html", 1280, 800)
    picture(browser)
    left, top, width, _ = place(browser)
    blocks = [
        shapely.box(*box(browser, each)) for each in browser.find_elements("css selector", ".viewer .shaded")
    ]
    for pixel, is_held_out in (((320, 448), True), (first, False)):
        spot = shapely.Point(np.add((left, top), np.multiply(pixel, width / 1100)))
        assert shapely.contains(blocks, spot).any() == is_held_out
    (longitude,), (latitude,) = warp.transform(
        UTM["crs"], "EPSG:4326", *np.transpose([UTM["transform"] @ first])
    )
    row = browser.find_element("css selector", "[data-bounds]")
    assert row.text.startswith(f"Square 1 {latitude:.6f} {longitude:.6f}")
    press(row, "Square 1")
    frame = browser.find_element("class name", "viewer-map")
    assert in_view(browser, frame)
    left, top, zoomed, _ = place(browser)
    middle = np.reshape(box(browser, frame), (2, 2)).mean(0)
    assert zoomed > 4 * width
    assert (middle - (left, top)) * 1100 / zoomed == pytest.approx(first, abs=3)

    # Held-out ground lowers a square's rank, but not its expected error. Unplaced photos hold none out.
    def expected_errors(name, manifest):
        manifest.write(dataset.folder)
        places = api.suggest(mask, dataset.folder, tmp_path / name, 1000).places
        return {(each.x, each.y): each.uncertainty for each in places}

    unplaced = tuple(each.model_copy(update={"footprint": None}) for each in dataset.manifest.samples)
    whole = expected_errors("photos.gpkg", dataset.manifest.model_copy(update={"samples": unplaced}))
    partly_held = expected_errors("blocks.gpkg", dataset.manifest)
    assert next(iter(whole)) == UTM["transform"] @ (320, 448)
    shared = whole.keys() & partly_held.keys()
    assert len(shared) > 2
    assert all(whole[middle] == partly_held[middle] for middle in shared)

    # The next field, and one on the other side of the Earth.
    for number, grid in enumerate(
        [{"transform": UTM["transform"] @ Affine.translation(1090, 0)}, {"crs": "EPSG:32630"}]
    ):
        other = save_mosaic(tmp_path / f"other{number}.tif", rgb[:256, :256], **grid)
        (mask,) = api.predict(model, other, tmp_path / "others", confidence=True).masks
        refusal = cli("suggest", mask, dataset.folder, "--out", tmp_path / "other.gpkg", expect=2).err
        assert "is known to lie on" in refusal
