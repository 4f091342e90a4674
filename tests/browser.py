"""A real Chromium for the tests of pages."""

import io
import os
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from selenium import webdriver

from tests.processes import program, wait_until

QUIET = """--disable-gpu --disable-quic --no-first-run --disable-background-networking
    --disable-component-update --disable-sync --disable-dev-shm-usage --window-size=1100,900"""


@contextmanager
def chromium(downloads, display=None):
    """Headless, unless it gets an X display."""
    options = webdriver.ChromeOptions()
    options.binary_location = program("chromium")
    for argument in QUIET.split() + ["--no-sandbox"] * (os.geteuid() == 0) + ["--headless"] * (not display):
        options.add_argument(argument)
    options.add_experimental_option("prefs", {"download.default_directory": str(downloads)})
    environment = os.environ | ({"DISPLAY": display} if display else {})
    with webdriver.Chrome(options, webdriver.ChromeService(program("chromedriver"), env=environment)) as made:
        yield made


@pytest.fixture(scope="module")
def downloads(tmp_path_factory):
    return tmp_path_factory.mktemp("downloads")


@pytest.fixture(scope="module")
def browser(downloads):
    with chromium(downloads) as made:
        yield made


def open_page(browser, page, width=1100):
    """Open a file or a URL in a window of this width."""
    metrics = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": width < 600}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
    browser.get(page.as_uri() if isinstance(page, Path) else page)


def page_width(browser):
    return browser.execute_script("return document.documentElement.scrollWidth")


def press(root, text):
    """Click the button whose text starts so."""
    next(each for each in root.find_elements("tag name", "button") if each.text.startswith(text)).click()


def picture(browser):
    """The picture in the first viewer, once it is shown."""
    found = wait_until(lambda: browser.find_element("css selector", ".viewer-map img"), 30)
    browser.execute_script("arguments[0].closest('.viewer').scrollIntoView()", found)
    return found


def place(browser):
    """The left, top, width and height of the picture in the window."""
    return browser.execute_script(
        "const { x, y, width, height } = arguments[0].getBoundingClientRect(); return [x, y, width, height]",
        picture(browser),
    )


def on_screen(browser, shape, step=10):
    """What the window shows in the middle of each block of `step` pixels, for an image of this shape."""
    left, top, width, height = place(browser)
    window = np.asarray(Image.open(io.BytesIO(browser.get_screenshot_as_png())).convert("RGB"), int)
    rows = top + np.arange(step / 2, shape[0], step) * height / shape[0]
    columns = left + np.arange(step / 2, shape[1], step) * width / shape[1]
    return window[np.ix_(rows.astype(int), columns.astype(int))]
