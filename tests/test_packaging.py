"""What an install outside the checkout holds, and what it says when an extra is missing."""

import ast
import re
import subprocess
import sys
import tomllib
import zipfile
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from uavseg.extras import MODULES
from uavseg_pipelines.catalog import COMPONENTS

ROOT = Path(__file__).parent.parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
PACKAGES = [ROOT / name for name in PROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]]


def absent(extras):
    """The modules that an install with only these extras may lack."""
    brought = {module for extra in extras for module in MODULES[extra]}
    brought |= {"kubernetes", "mlflow", "requests"} if "serve" in extras else set()
    # MLflow brings these too.
    brought |= (
        {"fastapi", "matplotlib", "requests", "starlette", "uvicorn"} if "registry" in extras else set()
    )
    return [module for modules in MODULES.values() for module in modules if module not in brought]


def with_only(extras, code, *arguments):
    blocked = f"import sys; sys.modules.update(dict.fromkeys({absent(extras)}))\n"
    return subprocess.run([sys.executable, "-c", blocked + code, *arguments], capture_output=True, text=True)


def test_the_wheel_holds_every_file_of_the_packages_and_the_compiled_yaml(tmp_path):
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    held = {re.sub(r".*\.data/data/share/uavseg/", "", name) for name in zipfile.ZipFile(wheel).namelist()}
    wanted = {str(path.relative_to(ROOT)) for path in ROOT.glob("*/compiled/*")}
    for package in PACKAGES:
        files = [path for path in package.rglob("*.*") if "__pycache__" not in path.parts]
        wanted |= {str(path.relative_to(package.parent)) for path in files}
    assert (
        {"uavseg/py.typed", "uavseg/reports/templates/study.html", "pipelines/compiled/single.yaml"}
        <= wanted
        <= held
    )


def test_every_library_of_an_extra_is_known_by_its_module():
    owners = packages_distributions()
    known = {
        name.lower().replace("_", "-")
        for modules in MODULES.values()
        for module in modules
        for name in owners.get(module, [])
    }
    extras = PROJECT["project"]["optional-dependencies"]
    assert extras.keys() - MODULES.keys() == {"all", "dev", "docs"}
    required = {re.match(r"[\w-]+", line)[0] for extra in MODULES for line in extras[extra]}
    assert required - known <= {"kfp-kubernetes", "protobuf", "urllib3"}


def test_every_imported_library_is_declared_with_a_lower_bound():
    extras = PROJECT["project"]["optional-dependencies"]
    lines = PROJECT["project"]["dependencies"] + [line for extra in MODULES for line in extras[extra]]
    assert all(re.search("[>=]=", line) for line in lines)
    declared, owners = {canonicalize_name(Requirement(line).name) for line in lines}, packages_distributions()
    imported = {
        name.partition(".")[0]
        for package in PACKAGES
        for path in package.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Import | ast.ImportFrom)
        for name in ([node.module] if isinstance(node, ast.ImportFrom) else [a.name for a in node.names])
    }
    libraries = imported - sys.stdlib_module_names - {package.name for package in PACKAGES}
    assert not [name for name in libraries if not declared & set(map(canonicalize_name, owners[name]))]


@pytest.mark.slow
def test_importing_changes_nothing_for_the_host_but_telemetry_switches():
    script = Path(__file__).with_name("import_everything.py")
    result = subprocess.run([sys.executable, script, *PACKAGES], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "named"),
    [
        ("demo", "train,registry,serve,pipelines"),
        ("deploy fields", "serve"),
        ("run single source=farm", "pipelines,train,registry"),
        ("compile", "pipelines"),
        ("serve model", "serve"),
        ("presets", "train"),
        ("history fields", "registry"),
        ("evaluate model s3://bucket/farm", "s3"),
    ],
)
def test_a_command_names_the_extras_that_it_lacks(command, named):
    result = with_only([], "from uavseg_cli.main import main; main()", *command.split())
    assert result.returncode == 2, result.stderr
    assert f"its `{named}` extra" in result.stderr


@pytest.mark.slow
def test_the_pipelines_extra_alone_compiles(tmp_path):
    result = with_only(
        ["pipelines"], "from uavseg_cli.main import main; main()", "compile", "--out", tmp_path
    )
    assert "single.yaml" in result.stdout, result.stderr


@pytest.mark.slow
@pytest.mark.parametrize("image", ["steps", "train"])
def test_each_image_has_the_extras_that_its_steps_import(image):
    extras = re.search(rf' {image}\) extras="(.*?)"', (ROOT / "docker" / "build").read_text())[1].split()
    # The first step checks a deployment too.
    imports = {"import uavseg_serving.deploy.run"}
    for component in COMPONENTS.values():
        container = component.component_spec.implementation.container
        if container.image.startswith(f"uavseg-{image}:"):
            imports.update(re.findall(r"from uavseg\S* import .*", container.command[-1]))
    assert len(imports) > 10
    result = with_only(extras, "\n".join(sorted(imports)))
    assert result.returncode == 0, result.stderr
