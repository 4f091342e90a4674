"""The audit page of one site that is split into blocks, in a real Chromium."""

import pytest

from tests.browser import open_page, page_width
from tests.prediction.fakes import blobs, save_mosaic
from tests.survey.sites import CROP, write_boxes
from uavseg import api

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    source = tmp_path_factory.mktemp("site")
    save_mosaic(source / "ortho.tif", blobs(0, 600, 600))
    write_boxes(source / "labels.gpkg", [(CROP, (0, 0, 600, 300)), (CROP, (900, 0, 950, 50))], "class")
    return api.ingest(source, tmp_path_factory.mktemp("audit") / "dataset")


def test_the_map_and_the_annotation_counts_fit_a_phone(browser, dataset):
    open_page(browser, dataset.folder / "audit.html", 390)
    assert browser.find_element("css selector", ".map svg").is_displayed()
    assert page_width(browser) <= 390
    for frame in browser.find_elements("class name", "scroll"):
        assert frame.get_property("scrollWidth") <= frame.get_property("clientWidth")
    script = """return [...document.querySelectorAll("#annotations td + td")]
        .map((cell) => [JSON.parse(getComputedStyle(cell, ":before").content), cell.innerText])"""
    counts = {heading: int(text) for heading, text in browser.execute_script(script) if text != "0"}
    assert counts == {"total": 2, "drawn": 1, "outside": 1}


def test_a_split_of_many_small_samples_does_not_look_like_the_largest(browser, dataset):
    manifest = dataset.manifest
    assert manifest.split_sizes["val"] > manifest.split_sizes["train"]
    open_page(browser, dataset.folder / "audit.html")
    cards = browser.find_elements("class name", "card")
    for split, card in zip(manifest.split_sizes, cards, strict=False):
        share = sum(manifest.class_pixels(split)) / sum(manifest.class_pixels())
        assert f"{split} samples" in card.text
        assert f"{share:.1%} of the labelled pixels" in card.text
