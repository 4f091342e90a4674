"""A real Chromium for the tests of pages."""

import base64
import io
import os
import re
import zlib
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


def resize(browser, width, height=900):
    """A small window is a phone's, with a touch screen."""
    is_phone = min(width, height) < 600
    metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": is_phone}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
    browser.execute_cdp_cmd("Emulation.setTouchEmulationEnabled", {"enabled": is_phone})


def open_page(browser, page, width=1100, height=900):
    """Open a file or a URL in a window of this size."""
    resize(browser, width, height)
    browser.get(page.as_uri() if isinstance(page, Path) else page)


@contextmanager
def printing(browser):
    """Lay the page out for the width of A4 within its margins."""
    resize(browser, 673)
    browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"media": "print"})
    try:
        yield
    finally:
        browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"media": ""})


def printed_pages(browser):
    """The text of each page of the PDF that Chromium prints, without spaces."""
    a4 = {"paperWidth": 8.27, "paperHeight": 11.69}
    pdf = base64.b64decode(browser.execute_cdp_cmd("Page.printToPDF", a4)["data"]).decode("latin-1")
    objects = dict(re.findall(r"(\d+) 0 obj(.*?)endobj", pdf, re.DOTALL))

    def stream(holder, key):
        held = objects[re.search(rf"/{key} (\d+)", holder)[1]]
        return zlib.decompress(held.partition("stream\n")[2].encode("latin-1")).decode("latin-1")

    def letters(font):
        table = stream(font, "ToUnicode").partition("endcodespacerange")[2]
        found = {}
        for first, last, code in re.findall(r"^<(\w+)> (?:<(\w+)> )?<(\w{4})>$", table, re.MULTILINE):
            for step in range(int(last or first, 16) - int(first, 16) + 1):
                found[int(first, 16) + step] = chr(int(code, 16) + step)
        return found

    texts = []
    for page in (each for each in objects.values() if "/Type /Page\n" in each):
        fonts = {name: letters(objects[number]) for name, number in re.findall(r"/(F\d+) (\d+) 0 R", page)}
        text = ""
        for name, glyphs in re.findall(r"/(F\d+) \S+ Tf|<(\w+)> Tj", stream(page, "Contents")):
            if name:
                font = fonts[name]
            text += "".join(font.get(int(glyph, 16), "") for glyph in re.findall("....", glyphs))
        texts.append(text.replace(" ", ""))
    return texts


def box(browser, element):
    """The left, top, right and bottom of an element in the window."""
    script = "const { left, top, right, bottom } = arguments[0].getBoundingClientRect();"
    return browser.execute_script(f"{script} return [left, top, right, bottom]", element)


def in_view(browser, element):
    """Whether all of an element is in the window, with nothing over its middle."""
    left, top, right, bottom = box(browser, element)
    width, height = browser.execute_script("return [innerWidth, innerHeight]")
    if min(left, top, width - right, height - bottom) < -1:
        return False
    script = "return arguments[0].contains(document.elementFromPoint(arguments[1], arguments[2]))"
    return browser.execute_script(script, element, (left + right) / 2, (top + bottom) / 2)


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
