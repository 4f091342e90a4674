"""The endpoint's web page, in a real Chromium."""

import asyncio
import os
import subprocess
from types import SimpleNamespace

import numpy as np
import pytest
import rasterio
from fastapi.responses import HTMLResponse, RedirectResponse
from PIL import ExifTags, Image
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.expected_conditions import alert_is_present
from selenium.webdriver.support.wait import WebDriverWait

from tests.browser import chromium, in_view, on_screen, open_page, page_width, picture, place, press, resize
from tests.processes import program, running, wait_until
from tests.registry.painted import CLASSES, encode, geotiff, paint, pixels, write_bundle
from tests.serving.endpoints import PATIENCE, serving
from uavseg_serving.server.run import load_predictor

pytestmark = pytest.mark.slow

RGB, IDS = paint(0, 90, 60)
PHOTO = RGB // 2 + 60
JPEG_ERROR = 30


class Page:
    def __init__(self, window, url, folder, width=1100):
        self.window, self.folder = window, folder
        open_page(window, url, width)

    def __getitem__(self, name):
        return self.window.find_element("id", name)

    def wait_for(self, text):
        wait_until(lambda: text in self.window.find_element("tag name", "body").text, 30)

    def drop(self, files):
        """Drop files, given by name and content, as from a file manager. None stands for a folder."""
        for name, content in files.items():
            (self.folder / name).mkdir() if content is None else (self.folder / name).write_bytes(content)
        data = {"items": [], "files": [str(self.folder / name) for name in files], "dragOperationsMask": 1}
        for kind in ("dragEnter", "dragOver", "drop"):
            self.window.execute_cdp_cmd(
                "Input.dispatchDragEvent", {"type": kind, "x": 99, "y": 99, "data": data}
            )

    def segment(self, name, content):
        self.drop({name: content})
        wait_until(lambda: picture(self.window).get_attribute("alt") == name, 30)

    def shows(self, rgb, key=None):
        if key:
            ActionChains(self.window).send_keys(key).perform()
        return np.abs(on_screen(self.window, rgb.shape) - rgb[5::10, 5::10]).max() <= JPEG_ERROR

    def legend(self):
        return [each.text for each in self.window.find_elements("css selector", ".viewer-legend > *")]


@pytest.fixture(scope="module")
def predictor(tmp_path_factory):
    bundle = write_bundle(tmp_path_factory.mktemp("page") / "m", metres_per_pixel=0.5, flag=True)
    return load_predictor(bundle, "fields", version=7)


@pytest.fixture(scope="module")
def gateway(predictor):
    """The predictor behind a gateway, which gives the next requests its own `answers`. None is no answer."""
    answers = []

    async def intercept(request, forward):
        if not (answers and request.url.path.startswith("/v1/")):
            return await forward(request)
        await request.body()
        answer = answers.pop(0)
        return answer or await asyncio.sleep(8, HTMLResponse("", 504))

    with serving(predictor, gateway=intercept) as http:
        yield SimpleNamespace(url=str(http.base_url), answers=answers)


@pytest.fixture
def page(browser, gateway, tmp_path):
    browser.get_log("browser")
    page = Page(browser, gateway.url, tmp_path)
    page.wait_for("Version 7")
    return page


def test_a_dropped_photo_gets_an_overlay_a_legend_and_a_download(page, downloads):
    page.wait_for("drone photo or orthomosaic: field, road, <b>pond</b>")
    page.wait_for("GeoTIFF, each up to 200 MB")
    page.segment("north field.png", encode(PHOTO))
    assert page.legend() == [f"{label.name} {np.mean(label.id == IDS):.1%}" for label in CLASSES]
    page.window.find_element("css selector", "[type=range]").send_keys(Keys.END)
    assert page.shows(RGB) and page.shows(PHOTO, "p")

    page["download"].click()
    assert np.array_equal(pixels(wait_until(lambda: (downloads / "north field-mask.png").read_bytes())), IDS)
    assert not page.window.get_log("browser")


def test_a_geotiff_is_shown_with_its_gaps_and_comes_back_as_one(page, downloads):
    photo = PHOTO.copy()
    photo[:, 60:] = 0
    (path := page.folder / "marked.tif").write_bytes(geotiff(photo, 0.5))
    with rasterio.open(path, "r+") as sent:
        sent.nodata, grid = 0, (sent.crs, sent.transform)
    page.segment("site.tif", path.read_bytes())
    assert page.legend()[-1] == "no data or label"
    assert page.window.find_element("class name", "scale-bar").text == "5 m"
    ActionChains(page.window).send_keys("p").perform()
    assert np.abs(on_screen(page.window, photo.shape) - photo[5::10, 5::10])[:, :6].max() <= JPEG_ERROR

    page["download"].click()
    wait_until((downloads / "site-mask.tif").exists)
    with rasterio.open(downloads / "site-mask.tif") as mask:
        assert (mask.crs, mask.transform) == grid
        assert np.array_equal(mask.read(1), np.where(np.arange(90) < 60, IDS, 255))


def test_unfamiliar_imagery_is_named(page):
    page.segment("usual.png", encode(RGB))
    assert not page["unfamiliar"].is_displayed()
    page.segment("fog.png", encode(np.full_like(RGB, 200)))
    assert "its mask may be wrong" in page["unfamiliar"].text
    assert page["uploads"].text.count("Unfamiliar") == 1
    assert "could not be judged" not in page.window.find_element("tag name", "body").text
    alpha = np.zeros(IDS.shape, np.uint8)
    alpha[:, :20] = 255
    page.segment("strip.png", encode(np.dstack([RGB, alpha])))
    assert "could not be judged" in page["unjudged"].text and not page["unfamiliar"].is_displayed()
    assert page["uploads"].text.count("could not be judged") == 1


def test_a_border_that_was_left_out_is_named_and_can_be_kept(page):
    photo = PHOTO.copy()
    photo[:, :20] = 0
    page.segment("framed.png", encode(photo))
    assert "set keep_borders to true under Settings" in page["border"].text
    assert "Its border was left out." in page["uploads"].text
    assert page.legend()[-1] == "no data or label"

    page.window.find_element("tag name", "summary").click()
    page.window.find_element("name", "keep_borders").send_keys("true")
    page.segment("kept.png", encode(photo))
    assert not page["border"].is_displayed()
    assert page["uploads"].text.count("border") == 1
    assert "no data or label" not in page.legend()


def test_progress_and_failures_are_in_view_and_no_earlier_result_stays_on_offer(page, gateway):
    resize(page.window, 1280, 800)
    page.segment("first.png", encode(PHOTO))
    press(page.window, "Photo")
    page.window.execute_script("scrollTo(0, 9999)")
    page.drop({"broken.png": b"text"})
    page.wait_for("broken.png: The upload is not a readable image")
    assert in_view(page.window, page["uploads"].find_element("tag name", "li"))
    assert not page["download"].is_displayed()

    page.drop({f"{number}.png": encode(PHOTO) if number < 8 else b"text" for number in range(10)})
    page.wait_for("2 of 10 files failed.")
    rows = page["uploads"].find_elements("tag name", "li")[:2]
    assert [row.text[:6] for row in rows] == ["8.png:", "9.png:"]
    for each in (*rows, page["download"], page["failures"]):
        assert in_view(page.window, each), each.text
    assert page["download"].text == "Download the mask of 0.png as a PNG"
    assert page.window.find_element("css selector", "[name=mode][aria-pressed=true]").text == "Fill"

    gateway.answers.append(None)
    press(rows[0], "Try again")
    page.window.execute_script("scrollTo(0, 9999)")
    wait_until(lambda: not gateway.answers, 30)
    assert in_view(page.window, page["busy"])
    page["cancel"].click()


def test_a_refusal_gives_advice_that_can_be_followed_on_the_page(page):
    grid = rasterio.Affine(1, 0, 5e5, 0, -1, 5e6)
    files = {}
    for name, side, bands in (("huge.tif", 12_000, 3), ("two.tif", 64, 2)):
        with rasterio.MemoryFile() as file:
            file.open("GTiff", side, side, bands, "EPSG:32633", grid, "uint8", sparse_ok=True).close()
            files[name] = file.read()
    page.drop(files | {"bad.png": b"text"})
    page.wait_for("3 of 3 files failed.")
    huge, two, bad = (
        row.get_property("textContent") for row in page["uploads"].find_elements("tag name", "li")
    )
    assert "Cut it into smaller parts" in huge and "Save it" not in huge
    assert "Export it as one file with all those bands" in two
    assert all("`uavseg predict` and the `batch` pipeline" in text for text in (huge, two))
    assert "Give an intact image in its place" in bad


def test_a_turned_webp_lies_under_its_mask(page):
    (tags := Image.Exif())[ExifTags.Base.Orientation] = 6
    page.segment("turned.webp", encode(PHOTO, "WEBP", lossless=True, exif=tags))
    page.window.find_element("css selector", "[type=range]").send_keys(Keys.END)
    assert page.shows(np.rot90(RGB, -1)) and page.shows(np.rot90(PHOTO, -1), "p")


def test_a_large_photo_zooms_to_full_resolution_on_a_phone(browser, gateway, tmp_path):
    page = Page(browser, gateway.url, tmp_path, 390)
    page.segment(f"{'long' * 30}.png", encode(paint(1, 4000, 130)[0]))
    assert page_width(browser) <= 390 and place(browser)[2] < 390
    press(browser, "1:1")
    assert place(browser)[2] == picture(browser).get_property("naturalWidth") == 4000


def test_every_dropped_file_gets_a_result_or_its_cause(page):
    files = {"notes.txt": b"text", "a.png": encode(PHOTO), "empty.jpg": b"", "b.png": encode(RGB[::-1])}
    page.drop(files | {"list.json": b'{"a": 1}', "flight": None, "c.png": encode(RGB[:, ::-1])})
    page.wait_for("c.png: Done")
    rows = page["uploads"].find_elements("tag name", "li")
    names = ["notes.txt", "empty.jpg", "list.json", "flight", "a.png", "b.png", "c.png"]
    causes = ["not a readable image", "is empty", "not a readable image", "a folder", "Done", "Done", "Done"]
    for row, name, cause in zip(rows, names, causes, strict=True):
        assert row.text.startswith(f"{name}: ") and cause in row.text
    assert page.shows(PHOTO, "p")
    press(rows[5], "Show")
    wait_until(lambda: picture(page.window).get_attribute("alt") == "b.png", 30)
    assert page.shows(RGB[::-1], "p")


def test_a_gateways_refusal_is_explained_and_keeps_the_result(page, gateway):
    page.segment("good.png", encode(PHOTO))
    for number, (answer, cause) in enumerate(
        [
            (HTMLResponse("<h1>nginx</h1>", 413), "The file is larger than the gateway"),
            (HTMLResponse("", 502), "The predictor is not running"),
            (HTMLResponse("no healthy upstream", 503), "The predictor is not running"),
            (HTMLResponse("", 504), "The gateway stopped waiting"),
            (RedirectResponse("/login", 302), "The gateway wants you to sign in"),
        ]
    ):
        gateway.answers.append(answer)
        page.drop({f"{number}.png": encode(RGB)})
        page.wait_for(f"{number}.png: {cause}")
    press(page.window, "Show")
    wait_until(page["result"].is_displayed, 30)
    assert page.shows(PHOTO, "p")
    press(page.window, "Try again")
    wait_until(lambda: picture(page.window).get_attribute("alt") == "4.png", 30)
    assert page.shows(RGB, "p")


def test_a_slow_request_shows_its_time_and_can_be_cancelled(page, gateway):
    gateway.answers.append(None)
    page.drop({"slow.png": encode(RGB), "next.png": encode(RGB)})
    wait_until(lambda: page["progress"].text.startswith("Segmenting slow.png: ") and not gateway.answers, 30)
    wait_until(lambda: not page["progress"].text.endswith(" 0 s"), 30)
    page["cancel"].click()
    page.wait_for("next.png: Cancelled.")
    page.wait_for("slow.png: Cancelled.")
    page.segment("after.png", encode(RGB))


def test_the_page_recovers_from_a_failure_while_it_loads(browser, gateway, tmp_path):
    gateway.answers.append(HTMLResponse("", 503))
    page = Page(browser, gateway.url, tmp_path)
    page.wait_for("Version 7")
    assert not gateway.answers and not page["status"].text


def test_a_setting_is_sent_with_a_chosen_file(page):
    page.window.find_element("tag name", "summary").click()
    page.window.find_element("name", "bands").send_keys("blue,green,red")
    (path := page.folder / "reversed.png").write_bytes(encode(RGB[..., ::-1]))
    page["file"].send_keys(str(path))
    picture(page.window)
    press(page.window, "Photo")
    assert page.shows(RGB)


def test_the_token_is_asked_for_once_and_a_stopped_predictor_is_named(browser, predictor, tmp_path):
    with serving(predictor, "sesame") as http:
        page = Page(browser, str(http.base_url), tmp_path)
        prompt = WebDriverWait(browser, PATIENCE).until(alert_is_present())
        prompt.send_keys("sesame")
        prompt.accept()
        page.segment("a.png", encode(PHOTO))
    page.drop({"b.png": encode(RGB)})
    page.wait_for("b.png: The predictor cannot be reached")
    press(browser, "Show")
    wait_until(page["result"].is_displayed, 30)
    assert page.shows(PHOTO, "p")


def test_a_real_mouse_pans_the_picture(gateway, tmp_path):
    """Only events from the X server start the browser's own drag and drop."""
    xdotool, (reader, writer) = program("xdotool"), os.pipe()
    screen = [program("Xvfb"), "-displayfd", writer, "-nolisten", "tcp", "-screen", 0, "1200x1000x24"]
    with running(screen, tmp_path, pass_fds=[writer]), os.fdopen(reader) as told:
        os.close(writer)
        display = f":{told.readline().strip()}"
        with chromium(tmp_path, display) as window:
            page = Page(window, gateway.url, tmp_path)
            page.segment("a.png", encode(paint(0, 400, 300)[0]))
            window.find_element("class name", "leaflet-control-zoom-in").click()
            before = place(window)[0]
            moves = "mousemove 500 600 mousedown 1" + " sleep 0.1 mousemove_relative 15 0" * 3
            command = [xdotool, *moves.split(), "sleep", "0.5", "mouseup", "1"]
            subprocess.run(command, env=os.environ | {"DISPLAY": display}, check=True)
            wait_until(lambda: place(window)[0] - before >= 45, 30)
            assert len(page["uploads"].find_elements("tag name", "li")) == 1
