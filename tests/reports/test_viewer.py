"""The viewer and the reports that hold it, in a real Chromium."""

import base64
import re
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from selenium.webdriver import ActionChains, Keys

from tests.browser import box, in_view, on_screen, open_page, page_width, picture, place, press, resize
from tests.ingest.fakes import save
from tests.processes import wait_until
from tests.registry.painted import CLASSES, COLOURS, FIELD, POND, ROAD, paint, pixels, write_bundle
from uavseg import api
from uavseg.classes import IGNORE, indices_by_id
from uavseg.reports import viewer
from uavseg.reports.html import render_source
from uavseg.reports.viewer import Label, array_views, make_view

PAGE = """{% extends "page.html" %}{% from "parts.html" import viewer, viewer_assets %}
{% block head %}{{ viewer_assets() }}{% endblock %}
{% block content %}{{ viewer(views, classes, errors=true) }}
<p style="height: 2000px"></p>{% endblock %}"""
NAME = "</script><b>a\udce9"
GROUND = np.full((60, 90, 3), (150, 120, 60), np.uint8)
GREY = 122
CTRL = 2
TRUTH = indices_by_id(CLASSES)[paint(0, 90, 60)[1]]
PREDICTED = np.where(TRUTH == POND, ROAD, TRUTH).astype(np.uint8)

# The lowest contrast, by the formula of WCAG, between any text of a page and what lies behind it.
LEAST_CONTRAST = """
    const parse = (colour) => colour.match(/[\\d.]+/g).map(Number);
    const behind = (node) => {
      if (!node) return [255, 255, 255];
      const [r, g, b, alpha = 1] = parse(getComputedStyle(node).backgroundColor);
      return behind(node.parentElement).map((under, at) => alpha * [r, g, b][at] + (1 - alpha) * under);
    };
    const linear = (value) => (value <= 10 ? value / 3294 : ((value / 255 + 0.055) / 1.055) ** 2.4);
    const light = ([r, g, b]) => 0.2126 * linear(r) + 0.7152 * linear(g) + 0.0722 * linear(b) + 0.05;
    return Math.min(...[...document.querySelectorAll("p, td, th, figcaption, button, .muted")].map((node) => {
      const ratio = light(parse(getComputedStyle(node).color)) / light(behind(node));
      return Math.max(ratio, 1 / ratio);
    }));
"""


def unpack(view, layer):
    indices = zlib.decompress(base64.b64decode(view.layers[layer][1]))
    return np.frombuffer(indices, np.uint8).reshape(view.height, view.width)


@given(st.integers(1, 300), st.integers(1, 300), st.integers(400, 40_000))
def test_a_view_is_bounded_and_keeps_its_ground_size(width, height, most):
    indices = np.random.default_rng(0).choice(np.uint8([0, 2, IGNORE]), (height, width))
    rgb = np.zeros((height, width, 3), np.uint8)
    view = make_view("a", rgb, {"Map": indices}, CLASSES, metres_per_pixel=0.5, max_pixels=most)
    assert view.width * view.height <= most + max(view.width, view.height)
    assert view.width * view.metres_per_pixel == pytest.approx(width / 2)
    assert set(unpack(view, 0).flat) <= {0, 2, IGNORE}
    if width * height <= most:
        assert np.array_equal(unpack(view, 0), indices) and not view.note


def test_a_large_image_shows_its_errors_at_full_resolution():
    truth = np.zeros((1500, 4000), np.uint8)
    predicted = truth.copy()
    predicted[1300:1400, 3000:3200] = ROAD
    rgb, layers = np.zeros((1500, 4000, 3), np.uint8), {"Truth": truth, "Prediction": predicted}
    whole, detail = array_views("a", rgb, layers, CLASSES)
    assert whole.width * whole.height + detail.width * detail.height <= 1.001 * viewer.MAX_PIXELS
    assert "Reduced to 49%" in whole.note and not detail.note
    assert (unpack(detail, 1) == ROAD).sum() == pytest.approx(100 * 200, rel=0.1)
    (left, top), _, (right, bottom), _ = np.array(whole.marks[0].points) * 4000 / whole.width
    assert left < 3100 < right and top < 1350 < bottom


@pytest.fixture
def shown(browser, tmp_path):
    labels = (Label("<i>zone", (20, 9), (20, 9), (16, 4)),)
    layers = {"Truth": TRUTH, "Prediction": PREDICTED}
    views = [
        make_view(NAME, GROUND, layers, CLASSES, metres_per_pixel=2),
        make_view("second", GROUND[:40], {"Truth": TRUTH[:40]}, CLASSES).model_copy(
            update={"labels": labels}
        ),
    ]
    page = tmp_path / "page.html"
    page.write_text(render_source(PAGE, views=views, classes=CLASSES), "utf-8", "backslashreplace")
    open_page(browser, page)
    picture(browser)
    return lambda expected: np.abs(on_screen(browser, TRUTH.shape) - expected[5::10, 5::10]).max() <= 4


@pytest.mark.slow
def test_layers_modes_and_one_class_alone(browser, shown):
    assert shown(0.4 * GREY + 0.6 * COLOURS[PREDICTED])
    press(browser, "Truth")
    tinted = 0.4 * GREY + 0.6 * COLOURS[TRUTH]
    for expected in (GROUND, tinted):
        ActionChains(browser).send_keys("p").perform()
        assert shown(expected)
    press(browser, "field")
    assert shown(np.where((TRUTH == FIELD)[..., None], 0.4 * GROUND + 0.6 * COLOURS[FIELD], GROUND))
    press(browser, "field")
    press(browser, "Errors")
    assert shown(np.where((TRUTH == POND)[..., None], (237, 51, 51), GREY))
    # Whatever is chosen shows, whichever mode hid it.
    press(browser, "Prediction")
    assert shown(0.4 * GREY + 0.6 * COLOURS[PREDICTED])
    for mode in ("Errors", "Photo"):
        press(browser, mode)
        press(browser, "Truth")
        assert shown(tinted)
    press(browser, "Photo")
    press(browser, "road")
    assert shown(np.where((TRUTH == ROAD)[..., None], 0.4 * GROUND + 0.6 * COLOURS[ROAD], GROUND))
    assert not browser.get_log("browser")


@pytest.mark.slow
def test_the_page_scrolls_over_a_fitted_picture_which_has_its_legend_beside_it(browser, shown):
    resize(browser, 1280, 800)
    picture(browser)
    frame = box(browser, browser.find_element("class name", "viewer-map"))
    for name in ("viewer-legend", "viewer-pointer"):
        part = browser.find_element("class name", name)
        left, top, _, bottom = box(browser, part)
        assert in_view(browser, part) and left >= frame[2] and frame[1] <= top < bottom <= frame[3]

    def scrolled():
        return browser.execute_script("return scrollY")

    def swipe():
        left, top, width, height = place(browser)
        before = scrolled()
        for kind, up in (("touchStart", 0), ("touchMove", 30), ("touchMove", 60), ("touchMove", 90)):
            finger = {"x": left + width / 2, "y": top + height / 2 - up}
            browser.execute_cdp_cmd("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [finger]})
        browser.execute_cdp_cmd("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
        return before

    start = scrolled()
    wheel = {"type": "mouseWheel", "x": 400, "y": 300, "deltaX": 0, "deltaY": 120}
    browser.execute_cdp_cmd("Input.dispatchMouseEvent", wheel)
    wait_until(lambda: scrolled() == start + 120, 30)

    resize(browser, 390, 800)
    wait_until(lambda: place(browser)[2] < 390, 30)
    assert in_view(browser, browser.find_element("class name", "viewer-legend"))
    start = swipe()
    wait_until(lambda: scrolled() > start + 30, 30)


@pytest.mark.slow
def test_the_pointer_names_the_class_at_any_zoom(browser, shown):
    row, column = np.argwhere(TRUTH == POND)[55] + 0.5
    for _ in range(2):
        left, top, width, height = place(browser)
        spot = {"x": left + column * width / 90, "y": top + row * height / 60}
        browser.execute_cdp_cmd("Input.dispatchMouseEvent", {"type": "mouseMoved", **spot})
        readout = browser.find_element("class name", "viewer-pointer")
        assert readout.text == "Truth: <b>pond</b>\nPrediction: road"
        wheel = {"type": "mouseWheel", "deltaX": 0, "deltaY": -120, "modifiers": CTRL}
        browser.execute_cdp_cmd("Input.dispatchMouseEvent", wheel | spot)
        wait_until(lambda before=width: place(browser)[2] > before, 30)
    bar = browser.find_element("class name", "viewer-map").find_element("class name", "scale-bar")
    assert bar.size["width"] / place(browser)[2] == pytest.approx(float(bar.text[:-2]) / 180, rel=0.02)


@pytest.mark.slow
def test_thumbnails_choose_the_picture_and_are_what_is_printed(browser, shown):
    first, second = browser.find_elements("class name", "still")
    second.send_keys(Keys.SPACE)
    wait_until(lambda: browser.find_element("css selector", ".viewer .mark-label").text == "<i>zone", 30)
    browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"media": "print"})
    try:
        assert not browser.find_element("class name", "viewer").is_displayed()
        assert first.text.startswith("20 m\n</script><b>a") and second.text == "<i>zone\nsecond"
        assert browser.find_element("class name", "legend").text == "field road <b>pond</b>"
    finally:
        browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"media": ""})


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    """The labels lie 5 pixels to the right of what they outline."""
    folder = tmp_path_factory.mktemp("reports")
    for number in range(8):
        rgb, ids = paint(100 + number, 400, 300)
        name = f"{'DJI_20240101120000_0001_' * 3}{number}.png"
        save(folder / "source/images" / name, rgb)
        save(folder / "source/masks" / name, np.roll(ids, 5, axis=1))
    rows = [",".join(map(str, (label.id, label.name, *label.colour))) for label in CLASSES]
    save(folder / "source/classes.csv", "\n".join(["id,name,r,g,b", *rows]))
    dataset, model = (
        api.ingest(folder / "source", folder / "dataset", val_fraction=0.5),
        write_bundle(folder / "m", flag=True),
    )
    save(folder / "flight/fog #1.png", np.full((300, 400, 3), COLOURS[POND]))
    save(folder / "flight/usual.tif", paint(0, 400, 300)[0] // 10 * 9)
    api.predict(model, [folder / "flight"], folder / "mixed")
    api.predict(model, [folder / "source/images"], folder / "predicted")
    return {
        "audit": dataset.folder / "audit.html",
        "evaluation": api.evaluate(model, dataset.folder).report,
        "mixed": folder / "mixed/photos.html",
        "photos": folder / "predicted/photos.html",
    }


@pytest.mark.slow
def test_the_audit_draws_shifted_labels_beside_the_edges(browser, reports):
    open_page(browser, reports["audit"])
    name = picture(browser).get_attribute("alt")
    photo = paint(100 + int(re.search(r"(\d)\.png", name)[1]), 400, 300)[0]
    assert place(browser)[2] > 800
    press(browser, "1:1")
    # Down the middle of the blocks, only an outline that is out of place differs from the photo.
    wrong = np.abs(on_screen(browser, photo.shape, 1) - photo).max(2) > 100
    assert wrong[5::10, 4::10].mean() > 0.3 and wrong[5::10, 2::10].mean() < 0.01


@pytest.mark.slow
def test_the_evaluations_captions_are_whole_and_no_class_is_marked_unexplained(browser, reports):
    open_page(browser, reports["evaluation"])
    captions = browser.find_elements("css selector", ".still figcaption")
    assert len({each.text for each in captions}) == len(captions) > 1
    for caption in captions:
        assert caption.get_property("scrollWidth") <= caption.get_property("clientWidth")
        assert caption.get_property("scrollHeight") <= caption.get_property("clientHeight")
    text = browser.find_element("tag name", "body").text
    assert "No interval can be given: that takes 3 independent places" in text
    assert "too thin" not in text and "too rare" not in text


@pytest.mark.slow
def test_the_sheet_states_its_order_and_a_card_opens_the_photo_with_its_classes(browser, reports):
    open_page(browser, reports["mixed"])
    assert (
        "Photos, the unfamiliar first, then the most uncertain"
        in browser.find_element("tag name", "body").text
    )
    fog, usual = browser.find_elements("css selector", ".pictures a")
    dialog = browser.find_element("tag name", "dialog")

    def middle():
        shot = pixels(browser.find_element("id", "layers").screenshot_as_png)
        return shot[len(shot) // 2, shot.shape[1] // 2, :3].tolist()

    fog.click()
    wait_until(lambda: len(dialog.find_elements("tag name", "img")) == 2, 30)
    assert "fog #1.png" in dialog.text and "small copy" not in dialog.text
    grey = COLOURS[POND] @ (0.2126, 0.7152, 0.0722)
    assert middle() == pytest.approx(0.4 * grey + 0.6 * COLOURS[POND], abs=3)
    press(dialog, "Classes")
    assert middle() == pytest.approx(COLOURS[POND], abs=3)
    press(dialog, "Close")
    # A browser cannot show a TIFF, so its tinted thumbnail stands in.
    usual.click()
    wait_until(lambda: "small copy" in dialog.text, 30)
    sources = [each.find_element("tag name", "img").get_attribute("src") for each in (dialog, usual)]
    assert sources[0] == sources[1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "explained"),
    [("audit", "outlines follow"), ("evaluation", "red marks"), ("photos", "Uncertainty is")],
)
def test_a_report_fits_a_phone_is_legible_and_needs_no_network(browser, reports, name, explained):
    open_page(browser, reports[name], 390)
    picture(browser)
    assert page_width(browser) <= 390
    assert all(table.size["width"] <= 390 for table in browser.find_elements("tag name", "table"))
    assert all(cell.get_property("textContent") for cell in browser.find_elements("tag name", "th"))
    assert explained in browser.find_element("tag name", "body").text
    assert browser.execute_script(LEAST_CONTRAST) >= 4.5
    assert not browser.execute_script("return performance.getEntriesByType('resource')")
    assert not browser.get_log("browser")
