"""A real Chromium for the tests of pages."""

import os
from contextlib import contextmanager
from pathlib import Path

import pytest
from selenium import webdriver

from tests.processes import program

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
