import numpy as np
import pytest

from tests.registry.painted import CLASSES, POND, write_bundle, write_dataset
from uavseg import api
from uavseg.classes import LabelClass
from uavseg.evaluation.comparison import compare_models
from uavseg.evaluation.protocols import PROTOCOLS


@pytest.mark.slow
def test_a_stray_pixel_of_a_class_that_the_images_lack_does_not_decide_the_gain(tmp_path):
    dataset = write_dataset(tmp_path / "data")
    worse, better = (api.load_model(write_bundle(tmp_path / name)) for name in ("worse", "better"))

    def mislabel(segmenter, rows, label):
        classes = (*CLASSES, LabelClass(name="car", id=99, colour=(0, 0, 0)))
        segmenter.info = segmenter.info.model_copy(update={"classes": classes})
        segmenter.warm_up = lambda: None
        exact = api.load_model(tmp_path / "better").class_indices

        def class_indices(pixels, **options):
            indices = exact(pixels, **options)
            indices[:rows] = np.uint8(label)
            return indices

        segmenter.class_indices = class_indices

    mislabel(worse, 5, POND)
    mislabel(better, 1, len(CLASSES))
    compared = compare_models([worse, better], dataset, dataset.split("test"), PROTOCOLS["standard"])
    assert compared.scores[0].miou > compared.scores[1].miou
    assert compared.present_class_scores[0].miou < compared.present_class_scores[1].miou
    assert compared.gain_interval[1] < 0
    assert compared.present_class_scores[0].thin_classes == ["car"]
