import json
import logging
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from kfp import components
from PIL import Image

from tests.models import TINY, as_options
from uavseg import api
from uavseg.data.synthetic import draw_scene
from uavseg.errors import UserError
from uavseg.inference.bundle import Bundle
from uavseg.registry.client import connect
from uavseg.training.run.info import RunInfo
from uavseg_components.runtime.site import Site
from uavseg_pipelines import local_runner
from uavseg_pipelines.local import run_locally

pytestmark = pytest.mark.slow
REPOSITORY = Path(__file__).parents[2]


def test_committed_yaml_is_fresh_and_loads(cli, tmp_path):
    fresh = {
        Path(file).relative_to(tmp_path) for file in cli("compile", "--out", tmp_path, "--json").json["files"]
    }
    assert fresh == {path.relative_to(REPOSITORY) for path in REPOSITORY.glob("*/compiled/*")}
    for file in fresh:
        assert (tmp_path / file).read_text() == (REPOSITORY / file).read_text(), "Run `uavseg compile`."
        assert components.load_component_from_file(str(REPOSITORY / file)).name


def test_a_local_run_leaves_the_calling_program_as_it_was():
    before = dict(os.environ), print, list(logging.root.handlers)
    with pytest.raises(UserError, match="Did you mean 'single'"):
        run_locally("singel", {})
    assert (dict(os.environ), print, logging.root.handlers) == before


@pytest.mark.usefixtures("steps_in_process")
def test_the_remedy_for_defective_data_works_and_the_run_says_what_it_skipped(cli, scenes, tmp_path):
    source = shutil.copytree(scenes, tmp_path / "source")
    broken = min(source.glob("images/*"))
    broken.write_bytes(broken.read_bytes()[:200])
    (source / "classes.csv").unlink()
    command = ["run", "single", f"source={source}", "preset=csn-2", *as_options(TINY | {"steps": 2})]
    refusal = cli(*command, expect=2).err
    value, parameter = re.search(r"(skip_bad=\w+) in (\w+)", refusal).groups()
    said = cli(*command, f"{parameter}={value}").err
    assert re.search(f"Skipped: .*{broken.name}", said)
    audit = Path(re.search(r"Audit page: (.*)", said)[1]).read_text()
    assert broken.name in audit
    for shown in (said, audit):
        assert "Name them with the parameter classes." in shown


@pytest.mark.usefixtures("steps_in_process")
@pytest.mark.filterwarnings("ignore:::kfp")
def test_one_node_needs_no_trainer_even_where_the_site_has_it(scenes, tmp_path):
    form = {"source": scenes, "preset": "csn-2", "settings": TINY | {"steps": 2}, "gpus": 0}
    result = local_runner.execute("single", form, Site(retries=0, trainer={}), tmp_path)
    assert Bundle.open(Path(result["run"], "bundle")).info.lineage.settings["steps"] == 2


def test_the_demo_goes_from_scenes_to_a_mask_over_rest(cli):
    result = cli("demo", "--json").json
    assert result["miou"] > 0.7
    assert result["model"] == "models:/demo/1"
    assert " test," in result["scored_on"]
    assert f"mIoU {100 * result['miou']:.1f}" in result["summary"]
    assert "Confusion matrix" in Path(result["report"]).read_text()
    assert (np.asarray(Image.open(result["mask"])) == draw_scene(1000, 640, 480)[1]).mean() > 0.9


@pytest.mark.usefixtures("steps_in_process")
def test_the_csn_pipeline_registers_the_better_of_paired_and_unpaired(cli, scenes, towns, tmp_path):
    main = shutil.copytree(scenes, tmp_path / "my scenes")
    parameters = f"source={main}", f"aux_source={towns}", "model_name=paired", "preset=csn-2"
    ran = cli("run", "csn", *parameters, *as_options(TINY | {"steps": 20, "crop_size": 0}), "--json")
    result, runs = ran.json, {}
    for folder in Path(result["run"]).parent.iterdir():
        names = tuple(head.dataset.name for head in RunInfo.read(folder).heads)
        runs[names] = folder
    runs = {"paired": runs["my scenes", "towns"], "unpaired": runs[("my scenes",)]}
    scores = {name: api.evaluate(run, result["dataset"], "val")[0].miou for name, run in runs.items()}
    assert scores[result["winner"]] == max(scores.values()) > min(scores.values())
    assert result["run"] == str(runs[result["winner"]])
    assert all(f"{100 * score:.1f}% {name}" in result["selection"] for name, score in scores.items())
    with connect() as client:
        version = client.get_model_version_by_alias("paired", "challenger")
    assert version.tags["selection"] == result["selection"]
    assert all(result["selection"] in text for text in (ran.err, version.description))
    # Only the paired training chooses, and the baseline follows it.
    assert ran.err.count("crop_size=128") == 1
    assert {RunInfo.read(run).settings.crop_size for run in runs.values()} == {128}
    assert "Classes that towns shares" in Path(result["pairing_report"]).read_text()
    assert (
        cli("evaluate", "models:/paired@challenger", result["dataset"], "--json").json["miou"]
        == result["miou"]
    )
    assert not list(Path(result["dataset"]).rglob("*.tif"))

    shown = json.loads(Path(result["report"]).with_name("executor_output.json").read_text())["artifacts"]
    metadata = {name: output["artifacts"][0]["metadata"] for name, output in shown.items()}
    assert metadata["metrics"]["miou"] == result["miou"]
    assert len(metadata["confusion_matrix"]["confusionMatrix"]["rows"]) == 5


@pytest.mark.usefixtures("steps_in_process")
def test_compress_registers_a_pruned_student_beside_its_teacher(cli, run, scenes, dataset, tmp_path):
    taught = api.evaluate(run, dataset.folder)[0]
    teacher = api.register(run, "large")
    (tmp_path / "photos").mkdir()
    Image.fromarray(draw_scene(500, 96, 96)[0]).save(tmp_path / "photos" / "new.png")
    form = "teacher=models:/large@challenger", f"source={scenes}", f"unlabelled={tmp_path / 'photos'}"
    settings = TINY | {"pretrained": False, "backbone": "test_resnet", "steps": 10, "int8": True}
    # Under its teacher's name, the student takes the alias that the form gave.
    result = cli(
        "run", "compress", *form, "prune=0.5", "model_name=large", *as_options(settings), "--json"
    ).json

    student = Bundle.open(api.model_folder(result["model"])).info
    assert (student.lineage.settings["preset"], student.network["prune"]) == ("fast", 0.5)
    assert student.int8
    assert result["teacher_miou"] == taught.miou != result["miou"]
    assert min(result["megapixels_per_second"], result["teacher_megapixels_per_second"]) > 0
    with connect() as client:
        version = client.get_model_version_by_alias("large", "challenger")
    assert (version.tags["teacher"], version.tags["teacher_digest"]) == (
        teacher.address,
        taught.bundle_digest,
    )
    assert f"Taught by {teacher.address} (digest {taught.bundle_digest[:12]})" in version.description
    assert version.tags["unlabelled"] == str(tmp_path / "photos")


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["single"], "source="),
        (["single", "source=x", "--set", "stepz=1"], "stepz"),
    ],
)
def test_a_mistake_exits_2_without_a_traceback(cli, arguments, named):
    error = cli("run", *arguments, expect=2).err
    assert named in error
    assert "Traceback" not in error
