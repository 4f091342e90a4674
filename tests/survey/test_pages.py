"""The labelling page and the survey report, in a real Chromium."""

import base64

import cv2
import numpy as np
import pytest
import rasterio
from selenium.webdriver import ActionChains, Keys

from tests.browser import browser, downloads, open_page, page_width  # noqa: F401
from tests.processes import wait_until
from tests.survey.sites import labelled, save_table
from uavseg import api
from uavseg.imaging.reader import open_imagery
from uavseg.survey.labelling import CLOSE_SIDE, chip
from uavseg.survey.points import CheckPoint


@pytest.mark.parametrize("pixel", [(200, 150), (398, 1), (3, 299)])
def test_a_chips_ring_lies_on_its_point(site, pixel):
    with open_imagery(site.image, "ortho") as imagery, rasterio.open(site.image) as file:
        view, colour = (
            chip(imagery, CheckPoint("", 0, 1, 1, *pixel), CLOSE_SIDE),
            file.read()[:3, *pixel[::-1]],
        )
    picture = cv2.imdecode(
        np.frombuffer(base64.b64decode(view.image.partition(",")[2]), np.uint8), cv2.IMREAD_COLOR_RGB
    )
    ((x, y),) = view.marks[0].points
    assert picture[int(y), int(x)].tolist() == pytest.approx(colour.tolist(), abs=15)


@pytest.mark.slow
def test_key_presses_become_a_file_that_assess_takes(site, browser, downloads, tmp_path):  # noqa: F811
    drawn = api.sample(site.mask, tmp_path / "few.gpkg", 6)
    rows = labelled(site, drawn.points)
    keys = [str(drawn.classes.index(row["class"]) + 1) for row in rows]

    def press(key, then):
        ActionChains(browser).send_keys(key).perform()
        shown(then)

    def shown(number):
        wait_until(lambda: browser.find_element("id", "position").text == f"Point {number} of 6")

    open_page(browser, drawn.page, width=390)
    shown(1)
    assert page_width(browser) <= 390
    press("1" if keys[0] != "1" else "2", then=2)
    press(Keys.LEFT, then=1)
    press(keys[0], then=2)
    browser.refresh()
    shown(2)
    for number in range(2, 6):
        press(keys[number - 1], then=number + 1)
    assert not browser.find_element("id", "done").is_displayed()
    browser.find_element("css selector", f'[data-key="{keys[5]}"]').click()
    wait_until(browser.find_element("id", "done").is_displayed)
    browser.find_element("id", "save").click()
    wait_until((downloads / "few.csv").exists)

    result = api.assess(site.mask, downloads / "few.csv", tmp_path / "report")
    expected = api.assess(site.mask, save_table(tmp_path / "few.csv", rows), tmp_path / "expected")
    assert result.assessment == expected.assessment
    open_page(browser, result.report, width=390)
    assert page_width(browser) <= 390
    assert not [entry for entry in browser.get_log("browser") if entry["level"] == "SEVERE"]
