"""Makes the manual's pictures from a folder in which the tutorial has been followed.

    python docs/tools/screenshots.py FOLDER

The imagery and its labels are Humans in the Loop's "Semantic segmentation of aerial imagery" (CC0).
"""

import argparse
import io
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import requests
from PIL import Image
from selenium.webdriver import Chrome
from selenium.webdriver.common.by import By

from tests.browser import chromium, open_page
from tests.processes import free_port, running, wait_until
from uavseg import api
from uavseg.data.dataset import Dataset

IMAGES = Path(__file__).parents[1] / "images"
WIDTH = 1100
PATIENCE_SECONDS = 300
# The masks' own colours, with orange for water, would puzzle a reader of the README.
COLOURS = {
    "building": "#e6194b",
    "land": "#d8b98a",
    "road": "#ffe119",
    "vegetation": "#3cb44b",
    "water": "#2868e6",
}


def save(picture: Image.Image, name: str) -> None:
    picture.thumbnail((WIDTH, 2 * WIDTH), Image.Resampling.LANCZOS)
    picture.convert("RGB").save(IMAGES / name, quality=72, optimize=True)


def capture(browser: Chrome, name: str, text: str, height: int, top: str = "body") -> None:
    """Save the page from the element that `top` selects downwards, once it shows `text`."""
    metrics = {"width": WIDTH, "height": height, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
    wait_until(lambda: text in browser.find_element(By.TAG_NAME, "body").text, PATIENCE_SECONDS)
    browser.execute_script("document.querySelector(arguments[0]).scrollIntoView()", top)
    time.sleep(2)  # The viewer draws its layers in later frames.
    save(Image.open(io.BytesIO(browser.get_screenshot_as_png())), name)


@contextmanager
def server(scratch: Path, *arguments: object) -> Iterator[str]:
    """Run a Python module that takes --port, and yield its URL once it answers."""
    port = free_port()
    with running([sys.executable, "-m", *arguments, "--port", port], scratch):
        wait_until(lambda: requests.get(f"http://127.0.0.1:{port}", timeout=10).ok, PATIENCE_SECONDS)
        yield f"http://127.0.0.1:{port}"


def draw_prediction(folder: Path, scratch: Path) -> Path:
    """Save a test image beside its overlay, and return a file of that image."""
    dataset = Dataset.open(folder / "datasets" / "dubai")
    sample = max(dataset.split("test"), key=lambda each: min(each.class_pixels))
    rgb, _ = dataset.read(sample)
    Image.fromarray(rgb).save(photo := scratch / "dubai.png")
    api.export(folder / "runs" / "dubai", scratch / "model", colours=COLOURS)
    api.predict(scratch / "model", photo, scratch / "masks", overlay=True)
    overlay = np.asarray(Image.open(scratch / "masks" / "dubai.overlay.jpg"))
    save(Image.fromarray(np.hstack([rgb, overlay])), "dubai.jpg")
    return photo


def capture_registry(browser: Chrome, folder: Path, scratch: Path) -> None:
    store = f"sqlite:///{folder / '.uavseg' / 'mlflow.db'}"
    with server(scratch, "mlflow", "ui", "--backend-store-uri", store, "--workers", 1) as url:
        open_page(browser, f"{url}/#/models/dubai/versions/1")
        close_assistant = "[data-component-id='mlflow.assistant.chat_panel.close']"
        wait_until(lambda: browser.find_element(By.CSS_SELECTOR, close_assistant), PATIENCE_SECONDS).click()
        capture(browser, "registry.jpg", "champion", 420)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder.resolve()
    os.environ |= {
        "UAVSEG_HOME": str(folder / ".uavseg"),
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }

    with tempfile.TemporaryDirectory() as name, chromium(scratch := Path(name)) as browser:
        browser.execute_cdp_cmd("Emulation.setScrollbarsHidden", {"hidden": True})
        photo = draw_prediction(folder, scratch)
        open_page(browser, folder / "datasets" / "dubai" / "audit.html")
        capture(browser, "audit.jpg", "Outlines", 1100, top="h2:nth-of-type(2)")
        open_page(browser, folder / "runs" / "dubai-report" / "report.html")
        capture(browser, "report.jpg", "Confusion matrix", 960)

        with server(scratch, "uavseg_cli", "serve", "models:/dubai@champion") as url:
            open_page(browser, url)
            browser.find_element(By.CSS_SELECTOR, "input[type=file]").send_keys(str(photo))
            capture(browser, "predictor.jpg", "Outlines", 900)

        capture_registry(browser, folder, scratch)


if __name__ == "__main__":
    main()
