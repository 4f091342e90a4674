import re
import shlex
from pathlib import Path

import pytest
import typer.main

from docs.tools import write_settings
from uavseg_cli.main import app

ROOT = Path(__file__).parent.parent
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
COMMANDS = typer.main.get_command(app).commands
SETTINGS = {key for section in write_settings.SECTIONS for key in section.model.model_fields}


def test_the_settings_page_is_current():
    remedy = "Run `python docs/tools/write_settings.py`."
    assert write_settings.PAGE.read_text() == write_settings.page(), remedy


def test_the_settings_page_has_every_setting():
    assert set(re.findall(r"^`(\w+)` \|", write_settings.page(), re.MULTILINE)) == SETTINGS


@each_page
def test_links_lead_to_a_file_and_its_heading(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.+)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]


@each_page
def test_example_commands_use_only_options_and_settings_that_exist(page):
    for line in re.findall(r"^ *uavseg (\w.*)", page.read_text().replace("\\\n", ""), re.MULTILINE):
        name, _, arguments = line.partition(" ")
        if name not in COMMANDS:  # A sentence can begin with the product's name too.
            assert " --" not in line
            continue
        options = {option for parameter in COMMANDS[name].params for option in parameter.opts}
        assert {word for word in shlex.split(arguments, comments=True) if word.startswith("--")} <= options
        assert set(re.findall(r"--set '?(\w+)=", line)) <= SETTINGS


@pytest.mark.parametrize("name", COMMANDS)
def test_each_option_has_a_help_text(name):
    assert [parameter.name for parameter in COMMANDS[name].params if not parameter.help] == []
