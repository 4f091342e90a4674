import numpy as np
import pytest
import shapely
from rasterio import warp

from tests.prediction.fakes import UTM, blobs, colour_model, save_mosaic
from tests.survey.sites import CROP, features, write_boxes
from uavseg import api
from uavseg.survey.suggestions import choose_cells


def test_the_chosen_cells_do_not_touch():
    scores = np.array([[9, 8, 0, 0], [7, 0, 0, 5], [0, 0, 0, 6]])
    assert choose_cells(scores, 5) == [(0, 0), (2, 3)]


@pytest.mark.slow
def test_the_least_sure_ground_that_training_can_use_comes_first(cli, tmp_path):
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
        place = shapely.Point(
            np.ravel(warp.transform(UTM["crs"], "EPSG:4326", *np.transpose([UTM["transform"] @ split_at])))
        )
        samples = [
            each.model_copy(
                update={
                    "split": "val" if shapely.Polygon(each.footprint.corners).contains(place) else "train"
                }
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
