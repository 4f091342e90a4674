"""The report of a study of eight networks, in a real Chromium."""

import pytest

from tests.browser import box, open_page, picture, place, press
from tests.registry.painted import CLASSES, POND, ROAD, paint
from uavseg.classes import indices_by_id
from uavseg.reports.viewer import make_view
from uavseg.studies.comparison import Comparison, MeanStd, NetworkCost, ResultRow, ScoredTable
from uavseg.studies.report import study_page
from uavseg.studies.request import Request, requested_tables

pytestmark = pytest.mark.slow

RGB, IDS = paint(0, 90, 60)
TRUTH = indices_by_id(CLASSES)[IDS]


def result_row(row):
    score = MeanStd.of([0.4, 0.6])
    return ResultRow(
        name=row.name,
        settings=row.settings.recipe(),
        trained_with={"steps": [12_000], "crop_size": [256], "batch_size": [8], "scale": [1 / 3]},
        seeds=2,
        errors=(),
        scores=dict.fromkeys(("miou", "mpa", "kappa"), score),
        miou_interval=(0.3, 0.7),
        iou=[score] * len(CLASSES),
        f1=[score] * len(CLASSES),
        cost=NetworkCost(parameters=12_345_678, gflops=123.4, images_per_second=56.7),
        paper=row.paper,
        bundles=(),
    )


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    (planned,) = requested_tables(Request("networks", ""), ["farm"])
    table = ScoredTable(
        title=planned.title,
        dataset="farm",
        dataset_digest="",
        split="test",
        protocol=planned.protocols[0],
        classes=CLASSES,
        lines=[result_row(row) for row in planned.rows],
    )
    layers = {"Truth": TRUTH} | {row.name: TRUTH for row in planned.rows}
    layers["unet"] = TRUTH * 0 + ROAD
    comparison = Comparison(timed_on="1 CPU core", failed_trials=1, tables=[table])
    page = tmp_path_factory.mktemp("study") / "report.html"
    page.write_text(study_page(comparison, [[make_view("a", RGB, layers, CLASSES)]]), "utf-8")
    return page


def test_every_figure_of_the_comparison_is_in_view(browser, report):
    open_page(browser, report)
    frame = browser.find_element("class name", "scroll")
    assert frame.get_property("scrollWidth") <= frame.get_property("clientWidth")
    cells = [cell.text for cell in frame.find_elements("css selector", "tr:nth-child(2) td")]
    assert cells[2:8] == ["12,000", "256", "8", "0.333", "2", "50.0 ± 14.1\n(30.0 to 70.0)"]
    assert cells[-3:] == ["12.35", "123.4", "56.7"]
    assert "1 trial failed." in browser.find_element("class name", "warning").text


def test_the_legend_stays_beside_the_picture_of_many_variants(browser, report):
    open_page(browser, report, 1280, 600)
    picture(browser)
    legend, frame = (browser.find_element("class name", f"viewer-{name}") for name in ("legend", "map"))
    assert box(browser, legend)[3] <= box(browser, frame)[3]

    left, top, width, height = place(browser)
    rows, columns = (TRUTH == POND).nonzero()
    spot = {"x": left + (columns[55] + 0.5) * width / 90, "y": top + (rows[55] + 0.5) * height / 60}
    browser.execute_cdp_cmd("Input.dispatchMouseEvent", {"type": "mouseMoved", **spot})
    press(browser, "unet")
    assert browser.find_element("class name", "viewer-pointer").text == "Truth: <b>pond</b>\nunet: road"
