"""The labelling page and the survey report, in a real Chromium."""

# ruff: noqa: F811

import base64
import itertools
import time

import cv2
import numpy as np
import pyogrio
import pytest
import rasterio
import shapely
from selenium.webdriver import ActionChains, Keys

from tests.browser import (  # noqa: F401
    box,
    browser,
    downloads,
    in_view,
    open_page,
    page_width,
    picture,
    press,
    printed_pages,
    printing,
    resize,
)
from tests.prediction.fakes import UTM, rows_of
from tests.processes import wait_until
from tests.survey.sites import WATER, labelled, save_table
from uavseg import api
from uavseg.imaging.reader import open_imagery
from uavseg.imaging.vectors import move_to_map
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
def test_key_presses_become_a_file_that_assess_takes(site, browser, downloads, tmp_path):
    drawn = api.sample(site.mask, tmp_path / "few.gpkg", 6)
    rows = labelled(site, drawn.points)
    keys = [str(drawn.classes.index(row["class"]) + 1) for row in rows]

    def type_key(key, then):
        ActionChains(browser).send_keys(key).perform()
        shown(then)

    def shown(number):
        wait_until(lambda: browser.find_element("id", "position").text == f"Point {number} of 6")

    open_page(browser, drawn.page, width=390)
    shown(1)
    assert page_width(browser) <= 390
    type_key("1" if keys[0] != "1" else "2", then=2)
    type_key(Keys.LEFT, then=1)
    type_key(keys[0], then=2)
    browser.refresh()
    shown(2)
    for number in range(2, 6):
        type_key(keys[number - 1], then=number + 1)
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


class Points:
    """The page of six points of its own, whose answers no other test has stored."""

    seeds = itertools.count(100)

    def __init__(self, window, site, folder, *size):
        self.window = window
        seed = next(self.seeds)
        self.drawn = api.sample(site.mask, folder / f"points{seed}.gpkg", 6, seed)
        open_page(window, self.drawn.page, *size)
        self.wait_for(1)

    def __getitem__(self, name):
        return self.window.find_element("id", name)

    def wait_for(self, number):
        wait_until(lambda: self["position"].text == f"Point {number} of 6", 30)

    def type(self, key, then):
        ActionChains(self.window).send_keys(key).perform()
        self.wait_for(then)

    def save(self, downloads):
        path = downloads / self.drawn.points.with_suffix(".csv").name
        path.unlink(missing_ok=True)
        self["save"].click()
        wait_until(lambda: len(rows_of(path)) == 6, 30)
        return path, [row["class"] for row in rows_of(path)]


@pytest.mark.slow
def test_two_tabs_lose_no_answer_and_a_saved_file_is_loaded_elsewhere(site, browser, downloads, tmp_path):
    page = Points(browser, site, tmp_path)
    page.type("1", then=2)
    first = browser.current_window_handle
    browser.switch_to.new_window("tab")
    open_page(browser, page.drawn.page)
    page.wait_for(2)
    page.type("3", then=3)
    page.type("2", then=4)
    browser.close()
    browser.switch_to.window(first)
    page.wait_for(4)
    page.type("x", then=5)
    saved, labels = page.save(downloads)
    assert labels == [WATER, "crop, green", "'=roof <b>", "none of these", "", ""]
    assert "Saved without a class for points 5, 6" in page["notice"].text and in_view(browser, page["notice"])

    rows = rows_of(saved)
    resaved = [row | {"class": row["class"].upper()} for row in rows[:4]] + [rows[4] | {"class": "lake"}]
    excel = save_table(tmp_path / "excel.csv", resaved, "sep=;\n", ("Code", "class"), delimiter=";")
    for file in (saved, excel):
        browser.execute_script("localStorage.clear()")
        browser.refresh()
        page.wait_for(1)
        page.type("2", then=2)
        page["file"].send_keys(str(file))
        page.wait_for(5)
        assert f"from {file.name}: 3. It differs at point 1," in page["notice"].text
    assert "a class that the map lacks at point 5" in page["notice"].text
    assert page.save(downloads)[1] == ["'=roof <b>", *labels[1:]]
    page["file"].send_keys(str(save_table(tmp_path / "other.csv", labelled(site))))
    wait_until(lambda: "other.csv has none of these points" in page["notice"].text, 30)


@pytest.mark.slow
def test_a_double_click_is_one_answer_and_back_returns_to_it(site, browser, tmp_path):
    page = Points(browser, site, tmp_path)
    left, top, right, bottom = box(browser, page["classes"].find_element("tag name", "button"))
    for number, gap in ((1, 0.06), (2, 0.25)):
        # The events carry their own times, so a busy machine cannot stretch the gap.
        start = time.time()
        for at, kind in itertools.product((start, start + gap), ("mousePressed", "mouseReleased")):
            time.sleep(max(0, at - time.time()))
            click = {"type": kind, "button": "left", "clickCount": 1, "timestamp": at}
            spot = {"x": (left + right) / 2, "y": (top + bottom) / 2}
            browser.execute_cdp_cmd("Input.dispatchMouseEvent", click | spot)
        page.wait_for(number + 1)
        ActionChains(browser).send_keys(Keys.SPACE, Keys.ENTER).perform()
        assert (page["left"].text, page["last"].text) == (f"{6 - number} left", f"Point {number} is {WATER}")

    for key, then in ((Keys.RIGHT, 4), ("1", 5), (Keys.RIGHT, 6), ("1", 3), ("2", 5), (Keys.LEFT, 3)):
        page.type(key, then)
    assert page["classes"].find_element("css selector", "[aria-pressed=true]").text.endswith("roof <b>")


@pytest.mark.slow
def test_on_a_phone_every_button_is_in_view_and_none_looks_chosen(site, browser, tmp_path):
    page = Points(browser, site, tmp_path, 390, 664)
    buttons = page["classes"].find_elements("tag name", "button")
    left, top, right, bottom = box(browser, buttons[0])
    for kind, fingers in (
        ("touchStart", [{"x": (left + right) / 2, "y": (top + bottom) / 2}]),
        ("touchEnd", []),
    ):
        browser.execute_cdp_cmd("Input.dispatchTouchEvent", {"type": kind, "touchPoints": fingers})
    page.wait_for(2)
    assert len({button.value_of_css_property("background-color") for button in buttons}) == 1
    chips = browser.find_elements("class name", "viewer-map")
    for size in ((390, 664), (844, 340), (568, 320)):
        resize(browser, *size)
        assert all(in_view(browser, each) for each in (*chips, *buttons, page["back"], page["last"]))


@pytest.fixture(scope="module")
def zoned(site, tmp_path_factory):
    """A report with 37 small adjoining lots, an L around a yard, and zones with little or no data."""
    folder = tmp_path_factory.mktemp("zoned")
    zones = {}
    for number in range(37):
        left = 250 + 8 * (number % 10)
        top = 200 + 8 * (number // 10)
        zones[f"Lot number {number}"] = shapely.box(left, top, left + 8, top + 8)
    zones["Yard"] = shapely.box(50, 100, 160, 220)
    zones["The L"] = shapely.box(10, 100, 160, 260) - zones["Yard"]
    zones["Edge"] = shapely.box(357, 20, 457, 90)
    zones["Gap"] = shapely.box(10, 5, 90, 35)
    zones["Far"] = shapely.box(900, 0, 950, 50)
    shapes = shapely.to_wkb(move_to_map(np.array(list(zones.values())), UTM["transform"]))
    names = np.array(list(zones), object)
    file = folder / "zones.gpkg"
    pyogrio.raw.write(file, shapes, [names], ["name"], geometry_type="Polygon", crs=UTM["crs"])
    (mask,) = api.predict(site.model, site.image, folder / "out", zones=file, count=[WATER]).masks
    points = save_table(folder / "points.csv", labelled(site))
    return api.assess(mask, points, folder / "report", title='River "side" </style>').report, zones


@pytest.mark.slow
def test_in_print_every_zone_is_on_the_map_and_every_page_stands_alone(browser, zoned):
    report, zones = zoned
    open_page(browser, report)
    with printing(browser):
        labels, ends, frame = browser.execute_script("""
            const all = (name) => [...document.querySelectorAll(`.still ${name}`)];
            const sides = ["left", "top", "right", "bottom"];
            const edges = (node) => sides.map((at) => node.getBoundingClientRect()[at]);
            const ends = (line) => ["x1", "y1", "x2", "y2"].map((at) => line[at].baseVal.value);
            const labels = all("text").map((text) => [text.textContent, edges(text)]);
            return [labels, all("line").map(ends), edges(all("img")[0])];
        """)
        halo, line = browser.find_elements("css selector", ".still polygon")[:2]
        styles = [[each.value_of_css_property(key) for key in ("stroke", "filter")] for each in (halo, line)]
    assert styles == [["rgb(0, 0, 0)", "none"], ["rgb(255, 255, 255)", "none"]]
    scale = 400 / (frame[2] - frame[0])
    boxes = {int(text): shapely.box(*(np.subtract(edges, frame[:2] * 2) * scale)) for text, edges in labels}
    assert sorted(boxes) == list(range(1, 42))
    assert not any(one.intersects(other) for one, other in itertools.combinations(boxes.values(), 2))
    for shape, label in zip(zones.values(), (boxes[number] for number in range(1, 42)), strict=False):
        leads = any(
            shapely.contains_xy(shape, *end[:2]) and shapely.contains_xy(label, *end[2:]) for end in ends
        )
        assert shape.contains(label) or leads
    assert zones["The L"].contains(boxes[39])

    pages = printed_pages(browser)
    assert sum("Lotnumber" in text for text in pages) > 2
    for number, text in enumerate(pages, 1):
        assert f"Page{number}of{len(pages)}" in text and 'River"side"</style>' in text
        assert "Lotnumber" not in text or ("mappedandunchecked" in text and "Sharemapped" in text)


@pytest.mark.slow
def test_every_zone_has_a_row_and_no_figure_is_lost_on_a_phone(browser, zoned):
    open_page(browser, zoned[0], 390)
    picture(browser)
    rows = """return [...document.querySelectorAll(`#${arguments[0]} tbody tr`)]
        .map((row) => [...row.cells].map((cell) => cell.innerText))"""
    for table, rounding in (("zones", 21), ("counts", 0)):
        *parts, whole = browser.execute_script(rows, table)
        assert [row[:2] for row in parts[-4:]] == [
            ["40 Edge", "43.0"],
            ["41 Gap (no data)", "0.0"],
            ["42 Far (off the map)", "0.0"],
            ["Outside the zones", ""],
        ]
        figures = [int(row[2].replace(",", "")) for row in [*parts, whole] if row[2] != "n/a"]
        assert sum(figures[:-1]) == pytest.approx(figures[-1], abs=rounding)
    share = browser.find_element("css selector", "#zones tbody tr:nth-child(40) td:nth-child(2)")
    assert share.is_displayed()
    assert "Share mapped" in browser.execute_script(
        "return getComputedStyle(arguments[0], ':before').content", share
    )
    for width in (320, 390, 620, 900, 1060):
        resize(browser, width)
        for frame in browser.find_elements("class name", "scroll"):
            assert frame.get_property("scrollWidth") <= frame.get_property("clientWidth")
