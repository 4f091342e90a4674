import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import distance_transform_edt
from sklearn.metrics import jaccard_score

from tests.models import TINY
from uavseg import api
from uavseg.classes import IGNORE
from uavseg.data.synthetic import draw_scene
from uavseg.evaluation.protocols import erode_borders


def near_another_class(labels):
    return sum(distance_transform_edt(labels == value) for value in np.unique(labels)) <= 3


def test_erosion_is_a_disc_and_is_not_applied_twice():
    _, labels = draw_scene(1, 200, 150)
    eroded = erode_borders(labels, 3)
    assert np.array_equal(eroded, np.where(near_another_class(labels), IGNORE, labels))
    assert np.array_equal(erode_borders(eroded, 3), eroded)


AEROSCAPES = "background person bike car drone boat animal obstacle construction vegetation road sky".split()  # noqa: SIM905
POTSDAM = ["clutter", "impervious surface", "building", "low vegetation", "tree", "car"]
UAVID = ["clutter", "building", "road", "static car", "tree", "low vegetation", "human", "moving car"]
SDD = ["unlabeled", "paved-area", "dirt", "grass", "ar-marker"]


@pytest.mark.parametrize(
    ("names", "protocols"),
    [
        (AEROSCAPES, {"aeroscapes": "", "aeroscapes-no-background": "unscored"}),
        (UAVID, {"uavid": ""}),
        (SDD, {"sdd": "unscored skipped"}),
        (
            POTSDAM,
            {
                "potsdam": "",
                "potsdam-no-clutter": "unscored",
                "potsdam-eroded": "eroded",
                "potsdam-eroded-no-clutter": "unscored eroded",
            },
        ),
    ],
)
@pytest.mark.slow
def test_each_protocol_matches_an_independent_count(scenes, tmp_path, names, protocols):
    """`unscored` and `skipped` apply to the first class."""
    (tmp_path / "classes.csv").write_text("id,name\n" + "".join(f"{i},{n}\n" for i, n in enumerate(names)))
    dataset = api.ingest(scenes, tmp_path / "data", classes=str(tmp_path / "classes.csv"))
    model = api.train(dataset.folder, tmp_path / "run", "csn-2", **TINY, steps=25).bundle.folder
    photos = [scenes / sample.name for sample in dataset.split("val")]
    guess = np.stack([Image.open(mask) for mask in api.predict(model, photos, tmp_path / "masks").masks])
    truth = np.stack([Image.open(scenes / "masks" / f"{photo.stem}.png") for photo in photos])

    for protocol, rules in protocols.items():
        counted = np.ones(truth.shape, bool) if "skipped" not in rules else truth != 0
        if "eroded" in rules:
            counted &= ~np.stack([near_another_class(each) for each in truth])
        scored = sorted({*truth[counted], *guess[counted]} - ({0} if "unscored" in rules else set()))
        expected = jaccard_score(truth[counted], guess[counted], labels=scored, average="macro")
        result, _ = api.evaluate(model, dataset.folder, protocol=protocol)
        assert result.miou == pytest.approx(expected), protocol
        assert protocol in result.conditions


def test_another_datasets_protocol_is_refused(cli, run, dataset):
    assert "12 classes" in cli("evaluate", run, dataset.folder, "--protocol", "aeroscapes", expect=2).err
    assert "'potsdam'" in cli("evaluate", run, dataset.folder, "--protocol", "potsdm", expect=2).err
