import json
import logging
import re
import shutil
import signal
import statistics
import sys
from pathlib import Path

import psutil
import pytest
import yaml

import uavseg
from tests.models import TINY
from tests.processes import running, wait_until
from uavseg import api
from uavseg.errors import UserError
from uavseg.registry.client import connect, experiment_id
from uavseg.studies import trial
from uavseg.studies.comparison import Comparison
from uavseg.studies.definition import BUILT_IN
from uavseg.studies.plan import make_plan
from uavseg.studies.request import Request, requested_tables

PAPER_DATASETS = ["aeroscapes", "uavid", "sdd", "potsdam"]


def test_one_request_plans_every_table_of_both_papers():
    tables = requested_tables(Request("ablation networks csn", ""), PAPER_DATASETS)
    assert [(table.dataset, len(table.rows)) for table in tables] == [
        ("aeroscapes", 8),
        ("aeroscapes", 8),
        ("uavid", 8),
        ("sdd", 6),
    ]
    ablation, _, _, csn = tables
    assert (
        len({(row.settings.attention, row.settings.fusion, row.settings.loss) for row in ablation.rows}) == 8
    )
    assert [figures.kappa for row in csn.rows for figures in row.paper.values()] == [
        0.63,
        0.83,
        0.35,
        0.38,
        0.45,
        0.72,
    ]
    for row in (ablation.rows[0], ablation.rows[-1]):
        paper = row.paper["aeroscapes"]
        assert statistics.fmean(paper.iou.values()) == pytest.approx(paper.miou, abs=1e-4)


@pytest.mark.parametrize("study", BUILT_IN)
def test_every_built_in_study_fits_other_data(study):
    (table,) = requested_tables(Request(study, "", size="small"), ["farm", "town"])
    assert table.dataset == "farm"
    assert {row.auxiliary for row in table.rows} <= {None, "town"}


@pytest.mark.parametrize(
    ("parameter", "named"),
    [
        ("variants=baselin", "Did you mean 'baseline'"),
        ("study=tables", "ablation"),
        ("settings=loss=hybrid", "'baseline' and 'loss' are the same. Leave out loss"),
        ("datasets=a=/one a=/other", "same name"),
        ("study=csn", "second dataset"),
    ],
)
@pytest.mark.slow
def test_a_mistake_is_refused_before_any_data_is_read(cli, parameter, named):
    assert (
        named in cli("run", "study", "datasets=a=/no/such/folder", "study=ablation", parameter, expect=2).err
    )


@pytest.mark.slow
def test_a_failed_variant_loses_no_other_and_a_rerun_skips_them(cli, scenes, towns, tmp_path):
    variants = [
        {"name": "<b>paired</b>", "paired": True, "paper": {"elsewhere": {"miou": 0.1234}}},
        {"name": "diverging", "settings": {"learning_rate": 1e30}},
    ]
    study = {
        "title": "Tiny",
        "datasets": {"elsewhere": {"protocols": ["standard"]}},
        "settings": TINY | {"preset": "csn-2", "steps": 10, "crop_size": 0},
        "variants": variants,
    }
    (tmp_path / "my study.yaml").write_text(yaml.safe_dump(study))
    command = (
        "run",
        "study",
        f"study={tmp_path / 'my study.yaml'}",
        f"datasets=a={scenes} b={towns}",
        "seeds=2",
        "--json",
    )

    untouched = print, list(logging.root.handlers)
    first = cli(*command, expect=1).json
    assert (print, logging.root.handlers) == untouched
    (table,) = json.loads(Path(first["tables"], "comparison.json").read_text())["tables"]
    paired, diverging = table["lines"]
    assert (first["failed_trials"], paired["seeds"], diverging["seeds"]) == (2, 2, 0)
    dataset = api.ingest(scenes, tmp_path / "dataset")
    scores = [api.evaluate(bundle, dataset.folder)[0].miou for bundle in paired["bundles"]]
    assert scores[0] != scores[1]
    assert paired["scores"]["miou"]["mean"] == pytest.approx(statistics.fmean(scores), abs=1e-3)
    assert paired["scores"]["miou"]["deviation"] == pytest.approx(statistics.stdev(scores), abs=1e-3)
    assert min(paired["cost"].values()) > 0
    assert paired["trained_with"] == {"steps": [10], "crop_size": [128], "batch_size": [4], "scale": [1]}
    page = Path(first["report"]).read_text()
    assert all(text in page for text in ("&lt;b&gt;paired", "diverged", "the paper's, on elsewhere", "12.34"))
    assert re.findall(r'<td class="wide">(\d+)</td>', page)[:3] == ["10", "128", "4"]
    (scored,) = Comparison.read(Path(first["tables"])).tables
    other = scored.lines[0].model_copy(
        update={"trained_with": {"steps": [5], "crop_size": [64], "batch_size": [4], "scale": [1]}}
    )
    assert scored.unequal_auto_settings == []
    assert scored.model_copy(update={"lines": (scored.lines[0], other)}).unequal_auto_settings == [
        "crop_size"
    ]

    second = cli(*command, "variants=<b>paired</b>")
    assert second.err.count("finished earlier") == 2
    with connect() as client:
        experiment = [experiment_id(client)]
        (parent,) = client.search_runs(experiment, "run_name = 'Tiny: a'")
        nested = client.search_runs(experiment, f"tags.mlflow.parentRunId = '{parent.info.run_id}'")
    assert sorted(run.info.status for run in nested) == ["FAILED", "FAILED", "FINISHED", "FINISHED"]


@pytest.mark.slow
def test_a_stored_trial_is_not_reused_on_another_device_or_after_a_change_to_scoring(
    scenes, tmp_path, monkeypatch
):
    library = shutil.copytree(Path(uavseg.__file__).parent, tmp_path / "uavseg")
    monkeypatch.setattr(uavseg, "__file__", str(library / "__init__.py"))
    asked = []

    def look_up(key):
        asked.append(key)
        raise UserError("No need to train.")

    def looked_up(device):
        request = Request("csn", f"a={scenes}", variants="plain-unet", seeds=1, size="small")
        (key,) = make_plan(request, tmp_path / "plan").trials
        monkeypatch.setattr(trial, "resolve_device", lambda _: device)
        assert trial.run_isolated(tmp_path / "plan", key).error == "No need to train."
        return asked[-1]

    monkeypatch.setattr(trial, "stored_result", look_up)
    assert looked_up("cpu") == looked_up("cpu") != looked_up("cuda")
    for file in ("evaluation/metrics.py", "inference/tiling.py"):
        (library / file).write_text("# changed")
        assert looked_up("cpu") not in asked[:-1]


@pytest.mark.slow
def test_an_interrupted_study_stops_its_trials_and_starts_no_other(scenes, tmp_path):
    # Tests that run in a shell's background ignore Ctrl-C, which the command would inherit.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    form = f"datasets=a={scenes}", "study=csn", "variants=plain-unet", "seeds=20", "settings=steps=1000000"
    with running([sys.executable, "-m", "uavseg_cli", "run", "study", *form], tmp_path) as study:
        (log,) = tmp_path.glob("*.log")
        wait_until(lambda: log.read_text().count(": starting") == 2)
        wait_until(lambda: sum("spawn_main" in str(each.cmdline()) for each in descendants(study)) == 2)
        steps = descendants(study)
        # As a notebook or a scheduler may do it: the steps get no signal.
        study.send_signal(signal.SIGINT)
        assert study.wait(60) == 130
        wait_until(lambda: not any(each.is_running() and each.status() != "zombie" for each in steps), 30)
    assert log.read_text().count(": starting") == 2


def descendants(process):
    return psutil.Process(process.pid).children(recursive=True)
