"""The MkDocs hook that fills each `<!-- generated: NAME -->` of the reference from the code."""

import functools
import inspect
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import griffe
import typer.main

from docs.tools.tables import code, table
from docs.tools.write_settings import shown
from uavseg.evaluation.protocols import PROTOCOLS
from uavseg.ingest.formats import FORMATS
from uavseg.training.presets import PRESETS, resolve_settings
from uavseg_cli.main import app
from uavseg_components.runtime.site import Site
from uavseg_pipelines.catalog import build_supported

ROOT = Path(__file__).parents[2]
PACKAGE_FOLDERS = ("serving", "pipelines", "components")
API_MODULES = ("uavseg.api", "uavseg_serving.api", "uavseg_pipelines.api")
OTHER_PUBLIC_NAMES = (
    "uavseg.errors.UserError",
    "uavseg.logging.configure_logging",
    "uavseg.studies.comparison.Comparison",
    "uavseg_serving.client.Client",
    "uavseg_pipelines.local.run_locally",
    "uavseg_pipelines.placement.on_cpu",
    "uavseg_pipelines.placement.on_gpus",
    "uavseg_pipelines.placement.retried",
)
DOCUMENTS = {
    "dataset.json": "uavseg.data.dataset.Manifest",
    "pairing.json": "uavseg.data.pairing.Pairing",
    "run.json": "uavseg.training.run.info.RunInfo",
    "bundle.json": "uavseg.inference.bundle.BundleInfo",
    "evaluation.json": "uavseg.evaluation.evaluate.Evaluation",
    "assessment.json": "uavseg.survey.assessment.Assessment",
}


def commands() -> Iterator[str]:
    for name, command in typer.main.get_command(app).commands.items():
        context = command.context_class(command, info_name=f"uavseg {name}", terminal_width=80)
        yield f"## {name}\n\n```text\n{command.get_help(context)}\n```"


def pipelines() -> Iterator[str]:
    for name, pipeline in build_supported(Site()).items():
        spec = pipeline.component_spec
        rows = (
            (
                code(key),
                code(each.default) if each.optional else "Required",
                each.description,
            )
            for key, each in spec.inputs.items()
        )
        yield f"## {name}\n\n{spec.description}"
        yield table(("Parameter", "Default", "Meaning"), rows)
        yield f"Its outputs are {code(*spec.outputs)}."


def presets() -> Iterator[str]:
    default = dict(resolve_settings(None, {}))
    rows = []
    for name in PRESETS:
        changes = {key: value for key, value in resolve_settings(name, {}) if value != default[key]}
        if changes.pop("preset", None):
            rows.append((code(name), ", ".join(f"{key}={shown(value)}" for key, value in changes.items())))
    yield f"## Presets\n\n{table(('Preset', 'How it differs from the defaults of training'), rows)}"


def protocols() -> Iterator[str]:
    yield table(("Protocol", "What counts"), ((code(name), p.description) for name, p in PROTOCOLS.items()))


def layouts() -> Iterator[str]:
    names: dict[Any, list[str]] = {}
    for name, reader in FORMATS.items():
        names.setdefault(inspect.getmodule(reader.read), []).append(name)
    for module, formats in names.items():
        yield f"### {code(*formats)}\n\n{module.__doc__}"


@functools.cache
def _source() -> griffe.ModulesCollection:
    """Return the packages as griffe reads them, which includes the types imported only for annotations."""
    loader = griffe.GriffeLoader(search_paths=[ROOT, *(ROOT / name for name in PACKAGE_FOLDERS)])
    for package in ("uavseg", *(f"uavseg_{name}" for name in PACKAGE_FOLDERS)):
        loader.load(package)
    return loader.modules_collection


def _classes_in(annotation: griffe.Expr | str | None) -> Iterator[str]:
    """Yield the path of each of uavseg's classes that an annotation names, directly or by a type alias."""
    for part in annotation.iterate() if isinstance(annotation, griffe.Expr) else ():
        if isinstance(part, griffe.ExprName) and part.canonical_path.startswith("uavseg"):
            found = _source()[part.canonical_path]
            if found.is_class:
                yield found.canonical_path
            elif found.is_attribute:
                yield from _classes_in(found.value)


def _fields(path: str) -> dict[str, griffe.Attribute]:
    return {
        name: field
        for name, field in _source()[path].attributes.items()
        if name[0].islower() and field.annotation and "property" not in field.labels
    }


def _with_field_types(classes: Iterable[str]) -> list[str]:
    """Return the classes, and the classes of their fields to any depth."""
    found = list(dict.fromkeys(classes))
    for path in found:  # The loop also visits what it appends.
        for field in _fields(path).values():
            found += [each for each in dict.fromkeys(_classes_in(field.annotation)) if each not in found]
    return found


def documents() -> Iterator[str]:
    yield table(("File", "Holds"), ((code(file), f"[`{path}`][]") for file, path in DOCUMENTS.items()))
    for path in _with_field_types(DOCUMENTS.values()):
        yield f"::: {path}\n    options:\n      members: {list(_fields(path))}"


def python() -> Iterator[str]:
    results: list[str] = []
    for name in API_MODULES:
        yield f"## {name}"
        module = _source()[name]
        for function in module.members.values():
            if function.is_public and function.is_function:
                yield f"::: {name}.{function.name}"
                results += _classes_in(function.returns)
    yield "## Other public names"
    yield from (f"::: {name}" for name in OTHER_PUBLIC_NAMES)
    yield "## Results"
    described = {*OTHER_PUBLIC_NAMES, *_with_field_types(DOCUMENTS.values())}
    yield from (f"::: {path}" for path in _with_field_types(results) if path not in described)


SECTIONS: dict[str, Callable[[], Iterator[str]]] = {
    section.__name__: section
    for section in (commands, pipelines, presets, protocols, layouts, documents, python)
}


def on_page_markdown(markdown: str, **_: Any) -> str:
    """Replace each marker by its section."""
    return re.sub(r"<!-- generated: (\w+) -->", lambda marker: "\n\n".join(SECTIONS[marker[1]]()), markdown)
