"""The endpoint's web page, in a real Chromium."""

import base64
import os

import numpy as np
import pytest
from selenium import webdriver
from selenium.webdriver import Keys
from selenium.webdriver.support.expected_conditions import alert_is_present
from selenium.webdriver.support.wait import WebDriverWait

from tests.processes import program, wait_until
from tests.registry.painted import CLASSES, encode, paint, pixels
from tests.serving.endpoints import PATIENCE, serving
from uavseg_serving.server.run import load_predictor

pytestmark = pytest.mark.slow

QUIET = """--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
    --disable-component-update --disable-sync --disable-dev-shm-usage --window-size=1100,900"""
DROP = """
    const dataTransfer = new DataTransfer();
    const content = Uint8Array.from(atob(arguments[0]), (letter) => letter.charCodeAt(0));
    dataTransfer.items.add(new File([content], arguments[1]));
    document.getElementById("drop").dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
"""


@pytest.fixture(scope="module")
def downloads(tmp_path_factory):
    return tmp_path_factory.mktemp("downloads")


@pytest.fixture(scope="module")
def browser(downloads):
    options = webdriver.ChromeOptions()
    options.binary_location = program("chromium")
    for argument in QUIET.split() + ["--no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(argument)
    options.add_experimental_option("prefs", {"download.default_directory": str(downloads)})
    with webdriver.Chrome(options, webdriver.ChromeService(program("chromedriver"))) as browser:
        yield browser


@pytest.fixture
def part(browser, endpoint):
    browser.get(endpoint.base)
    wait_until(lambda: browser.find_element("id", "model").text == "fields")
    return lambda name: browser.find_element("id", name)


def test_a_dropped_photo_gets_an_overlay_a_legend_and_a_download(browser, part, downloads):
    rgb, ids = paint(0, 90, 60)
    photo = rgb // 2 + 60
    browser.execute_script(DROP, base64.b64encode(encode(photo)).decode(), "north field.png")
    wait_until(
        lambda: part("mask").get_property("naturalWidth") and part("photo").get_property("naturalWidth")
    )
    assert part("version").text == "Version 7"
    assert [row.text.split() for row in part("legend").find_elements("tag name", "li")] == [
        [label.name, f"{np.mean(ids == label.id):.1%}"] for label in CLASSES
    ]

    for key, expected in ((Keys.END, rgb), (Keys.HOME, photo)):
        part("opacity").send_keys(key)
        shown = pixels(part("view").screenshot_as_png)[..., :3]
        middles = [
            ((np.arange(n) + 0.5) * side / n).astype(int)
            for n, side in zip((6, 9), shown.shape, strict=False)
        ]
        assert np.abs(shown[np.ix_(*middles)].astype(int) - expected[5::10, 5::10]).max() <= 2

    part("download").click()
    saved = wait_until(lambda: (downloads / "north field-mask.png").read_bytes())
    assert np.array_equal(pixels(saved), ids)
    assert not browser.get_log("browser")


def test_a_chosen_file_that_is_no_photo_is_explained(part, tmp_path):
    (tmp_path / "notes.jpg").write_text("no photo")
    part("file").send_keys(str(tmp_path / "notes.jpg"))
    wait_until(lambda: "not a readable image" in part("status").text)
    assert not part("result").is_displayed()


def test_the_page_asks_for_the_token_once(browser, bundle):
    predictor = load_predictor(bundle, "fields")
    with serving(predictor, "sesame") as http:
        browser.get(str(http.base_url))
        prompt = WebDriverWait(browser, PATIENCE).until(alert_is_present())
        prompt.send_keys("sesame")
        prompt.accept()
        wait_until(lambda: browser.find_element("id", "model").text == "fields")
        browser.execute_script(DROP, base64.b64encode(encode(paint(0)[0])).decode(), "a.png")
        wait_until(lambda: browser.find_element("id", "result").is_displayed())
        browser.get("about:blank")
