import numpy as np
import pytest
from PIL import Image

from uavseg import api
from uavseg.data.synthetic import draw_scene
from uavseg.training.presets import resolve_settings


@pytest.mark.parametrize("missing", ["imagery", "labels"])
def test_labels_are_sparse_by_the_ground_that_they_leave_out_and_not_by_no_data(tmp_path, missing):
    for folder in ("images", "masks"):
        (tmp_path / "source" / folder).mkdir(parents=True)
    for number in range(3):
        rgb, labels = draw_scene(number, 100, 64)
        alpha = np.full_like(labels, 255)
        if missing == "imagery":
            alpha[:, 15:] = 0
        else:
            labels[:, 42:] = 255
        Image.fromarray(np.dstack([rgb, alpha])).save(tmp_path / "source" / "images" / f"{number}.png")
        Image.fromarray(labels).save(tmp_path / "source" / "masks" / f"{number}.png")
    dataset = api.ingest(tmp_path / "source", tmp_path / "dataset")
    assert resolve_settings("fast", {}).is_sparse(dataset) == (missing == "labels")
