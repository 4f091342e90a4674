import json
import os
import shutil
import subprocess
import sys

import pytest

from uavseg.errors import UserError
from uavseg.settings import read_yaml, validate
from uavseg.storage.documents import Record


class Inner(Record):
    retries: int = 0


class Settings(Record):
    steps: int = 0
    rate: float = 0
    pretrained: bool = False
    name: str = ""
    inner: Inner = Inner()


def read(tmp_path, text):
    (tmp_path / "settings.yaml").write_text(text)
    return validate(Settings, read_yaml(tmp_path / "settings.yaml"))


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("steps: 1\nrate: 1\nsteps: 2", "steps is repeated on line 3"),
        ("inner: {retries: 1, retries: 2}", "retries is repeated"),
        ("steps: 0500", "0500 on line 1"),
        ("steps: 1:30", "1:30 on line 1"),
        ("steps: 5.000", "5 or 5000"),
        ("steps: yes", "steps: it takes a number"),
        ("rate: no", "rate: it takes a number"),
        ("inner: {retries: on}", "retries: it takes a number"),
    ],
)
def test_what_yaml_would_misread_is_refused(tmp_path, text, named):
    with pytest.raises(UserError, match=named):
        read(tmp_path, text)


def test_ordinary_yaml_is_read_as_typed(tmp_path):
    text = "steps: 5_000\nrate: 1.000\npretrained: yes\nname: '007'\ninner: {<<: {retries: 1}, retries: 0}"
    assert read(tmp_path, text) == Settings(steps=5000, rate=1, pretrained=True, name="007")


def test_a_flag_and_a_setting_that_disagree_are_refused(cli, scenes, tmp_path):
    options = "--out", tmp_path / "out", "--skip-bad", "--set", "skip_bad=false"
    assert "--skip-bad and --set skip_bad=false disagree" in cli("ingest", scenes, *options, expect=2).err


@pytest.mark.slow
def test_any_name_works_in_an_ascii_locale_and_on_a_latin_1_terminal(scenes, tmp_path):
    source = shutil.copytree(scenes, tmp_path / "Flüge")
    table = source / "classes.csv"
    table.write_text(table.read_text().replace("road", "道路"), encoding="utf-8")
    command = sys.executable, "-m", "uavseg_cli", "ingest", source, "--out", tmp_path / "größer"
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONIOENCODING": "latin-1"}
    printed = subprocess.check_output(command, env=os.environ | locale).decode("latin-1")
    assert "Flüge" in printed and "\\u9053\\u8def" in printed
    manifest = json.loads((tmp_path / "größer" / "dataset.json").read_bytes())
    assert "道路" in [label["name"] for label in manifest["classes"]]
