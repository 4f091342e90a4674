"""Comparing rounds of training, and the final fit that follows them."""

import pytest

from tests.models import TINY
from uavseg import api

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def final(dataset, tmp_path_factory):
    return api.train(
        dataset.folder, tmp_path_factory.mktemp("final"), "csn-2", **TINY, steps=2, final_fit=True
    )


def test_a_final_fit_learns_from_all_labels_and_gets_no_held_out_score(final, dataset, cli):
    lineage = final.bundle.info.lineage
    assert set(lineage.trained_on) == {sample.image_digest for sample in dataset.manifest.samples}
    assert list(lineage.class_pixels) == dataset.manifest.class_pixels()
    assert "is a final fit" in cli("evaluate", final.run, dataset.folder, expect=2).err
    assert "overstate" in cli("evaluate", final.run, dataset.folder, "--include-seen").out


def test_rounds_are_compared_on_ground_that_neither_has_seen(run, final, dataset, cli, tmp_path):
    earlier = api.train(dataset.folder, tmp_path / "earlier", "csn-2", **TINY, steps=2).run
    result = cli("compare", run, earlier, dataset.folder, "--json").json
    new, old = (api.evaluate(each, dataset.folder).evaluation for each in (run, earlier))
    assert result["images"] == new.images
    assert result["gain"] == pytest.approx(new.miou - old.miou) and result["gain"] > 0.1
    assert (
        f"mIoU changes by {-100 * result['gain']:+.1f} points"
        in cli("compare", earlier, run, dataset.folder).out
    )
    assert f"{final.bundle.folder} trained on" in cli("compare", final.run, run, dataset.folder, expect=2).err
