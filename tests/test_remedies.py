"""Every option, setting and command that a message names exists in the interface that prints it."""

import ast
import re
import shutil
from pathlib import Path

import pytest
import typer
from kfp.dsl import Artifact

from uavseg.ingest.settings import IngestSettings
from uavseg.prediction.settings import InputSettings, PredictSettings
from uavseg.registry.gate import GateSettings
from uavseg.training.settings import TrainSettings
from uavseg_cli.main import app
from uavseg_components.plan_study import plan_study
from uavseg_components.runtime.step import OF_A_STUDY, OF_AN_ENDPOINT, in_pipeline_terms
from uavseg_serving.deploy.settings import DeploySettings
from uavseg_serving.server.errors import in_request_terms

ROOT = Path(__file__).parents[1]
COMMANDS = {
    name: {option for parameter in command.params for option in parameter.opts} | {"--help"}
    for name, command in typer.main.get_command(app).commands.items()
}
# For each package, the commands that print its messages, and the settings that those take.
PRINTED_BY = {
    "uavseg/ingest": (["ingest"], [IngestSettings]),
    "uavseg/imaging": (["ingest", "predict"], [IngestSettings, PredictSettings]),
    "uavseg/networks": (["train"], [TrainSettings]),
    "uavseg/training": (["train"], [TrainSettings, IngestSettings]),
    "uavseg/export": (["export"], []),
    "uavseg/evaluation": (["evaluate", "compare", "register", "ingest"], [IngestSettings]),
    "uavseg/prediction": (["predict"], [PredictSettings]),
    "uavseg/survey": (["sample", "assess", "suggest"], []),
    "uavseg/labelling": (["pack"], []),
    "uavseg/registry": (["register", "promote", "rollback"], [GateSettings]),
    "serving/uavseg_serving/server": (["serve"], []),
    "serving/uavseg_serving/deploy": (["deploy"], [DeploySettings]),
    "pipelines/uavseg_pipelines": (["demo", "run", "upload", "compile", "doctor"], []),
}
IN_PIPELINES = ("ingest", "imaging", "networks", "training", "prediction", "registry")
OF_OTHER_PROGRAMS = {"--nproc-per-node", "--allowed-hosts", "--env-manager", "--type", "--patch-file"}
OPTION = re.compile(r"(?<=[ (])--[a-z][-a-z0-9]*")
COMMAND = re.compile(r"`uavseg ([a-z]+)([^`]*)`")


def messages(package):
    """Yield the texts of a package but for its docstrings, with an X for each value that is filled in."""
    for path in sorted((ROOT / package).rglob("*.py")):
        tree = ast.parse(path.read_text("utf-8"))
        inner = {id(node.value) for node in ast.walk(tree) if isinstance(node, ast.Expr)}
        for node in ast.walk(tree):
            if isinstance(node, ast.JoinedStr):
                inner |= set(map(id, node.values))
                yield "".join(part.value if isinstance(part, ast.Constant) else "X" for part in node.values)
            elif isinstance(node, ast.Constant) and isinstance(node.value, str) and id(node) not in inner:
                yield node.value


def without_commands(text):
    return re.sub(r"`[^`]*(`|$)", "", text)


@pytest.mark.parametrize("package", ["uavseg", "cli", "components", "pipelines", "serving"])
def test_every_quoted_command_exists_with_its_options(package):
    for text in messages(package):
        for name, arguments in COMMAND.findall(text):
            assert set(OPTION.findall(arguments)) <= COMMANDS[name], text


@pytest.mark.parametrize("package", PRINTED_BY)
def test_the_command_line_has_every_option_and_setting_that_it_names(package):
    commands, models = PRINTED_BY[package]
    options = OF_OTHER_PROGRAMS.union(*(COMMANDS[name] for name in commands))
    keys = set().union(*(model.model_fields for model in models))
    for text in map(without_commands, messages(package)):
        assert set(OPTION.findall(text)) <= options, text
        assert set(re.findall(r"--set ([a-z_]+)=", text)) <= keys, text


@pytest.mark.parametrize("package", IN_PIPELINES)
def test_a_pipeline_names_no_option_of_the_command_line(package):
    for text in messages(f"uavseg/{package}"):
        reworded = without_commands(in_pipeline_terms(text, "settings"))
        assert set(OPTION.findall(reworded)) <= OF_OTHER_PROGRAMS, reworded


def test_rest_has_every_parameter_that_the_reader_names():
    for text in messages("uavseg/imaging"):
        reworded = without_commands(in_request_terms(text))
        assert not OPTION.findall(reworded), reworded
        assert set(re.findall(r"the parameter (\w+)=", reworded)) <= set(InputSettings.model_fields), reworded


@pytest.mark.parametrize(
    ("said", "in_a_pipeline"),
    [
        ("Leave them out with --skip-bad.", "Leave them out with skip_bad=true in aux_ingest_settings."),
        ("Add --set keep='no data', or not.", "Add keep='no data' in aux_ingest_settings, or not."),
        ("Try --set bands=red,nir", "Try bands=red,nir in aux_ingest_settings"),
        ("Add --set split_from=DATASET.", "Add split_from=DATASET in aux_ingest_settings."),
        ("Name them with --classes.", "Name them with the parameter aux_classes."),
        ("a--out.png and b --outer.png are cut.", "a--out.png and b --outer.png are cut."),
        ("Run `uavseg ingest --skip-bad`.", "Run `uavseg ingest --skip-bad`."),
    ],
)
def test_a_remedy_names_the_pipelines_parameter(said, in_a_pipeline):
    assert in_pipeline_terms(said, "aux_ingest_settings") == in_a_pipeline


@pytest.mark.parametrize(
    ("parameter", "said", "in_a_pipeline"),
    [
        ("settings", "--set name=NAME", "name=NAME in release_settings"),
        ("release_settings", "--set ignore=NAME", "ignore=NAME in ingest_settings"),
        (OF_AN_ENDPOINT, "--set name=NAME", "name=NAME in settings"),
        (OF_A_STUDY, "--set pretrained=false", "pretrained=false in settings"),
    ],
)
def test_a_setting_of_another_step_names_its_own_parameter(parameter, said, in_a_pipeline):
    assert in_pipeline_terms(said, parameter) == in_a_pipeline


@pytest.mark.slow
def test_the_remedy_for_a_studys_defective_data_works(scenes, tmp_path, capsys):
    source = shutil.copytree(scenes, tmp_path / "source")
    broken = min(source.glob("images/*"))
    broken.write_bytes(broken.read_bytes()[:200])

    def plan(ingest_settings):
        out = Artifact(uri=str(tmp_path / "plan"))
        arguments = "ablation", f"farm={source}", "none", ingest_settings, "all", 1, "small", "none"
        return plan_study.python_func(*arguments, out)

    with pytest.raises(SystemExit):
        plan("none")
    remedy = re.search(r"with (\S+) in ingest_settings", capsys.readouterr().err)[1]
    assert plan(remedy.replace("NAME", "farm"))
