"""Writes the settings reference from the descriptions in the code: `python docs/tools/write_settings.py`."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args, get_origin

from pydantic import BaseModel

from docs.tools.tables import code, table
from uavseg.imaging.settings import ReadSettings
from uavseg.ingest.settings import IngestSettings
from uavseg.networks.settings import NetworkSettings
from uavseg.prediction.settings import PredictSettings
from uavseg.registry.gate import GateSettings
from uavseg.training.data.settings import CropSettings
from uavseg.training.presets import DEFAULT_PRESET, resolve_settings
from uavseg.training.settings import (
    LossSettings,
    RuntimeSettings,
    ScheduleSettings,
    TrainSettings,
    TransferSettings,
)
from uavseg_components.runtime.site import Pods, Site, Toleration, TrainerSettings
from uavseg_serving.deploy.settings import DeploySettings

PAGE = Path(__file__).parent.parent / "reference" / "settings.md"
HEAD = """# Settings

<!-- Written by write_settings.py; change the descriptions in the code. -->

Give a setting as `--set KEY=VALUE`, with commas between the items of a list. Write a mapping as YAML, as in
`--set 'labels={team: survey}'`. A setting that is unknown or would have no effect is an error.
"""


class Section(NamedTuple):
    heading: str
    model: type[BaseModel]
    introduction: str = ""


_GPU_STEPS = Site().gpu_steps
SECTIONS = (
    Section("## Reading imagery", ReadSettings, "Ingest, prediction and REST requests take these."),
    Section("## Ingest", IngestSettings),
    Section("## Train", TrainSettings, f"The defaults are those of the preset `{DEFAULT_PRESET}`."),
    Section("### Network", NetworkSettings),
    Section("### Crops", CropSettings),
    Section("### Loss", LossSettings),
    Section("### Schedule", ScheduleSettings),
    Section("### Fine-tuning and distillation", TransferSettings),
    Section("### Runtime", RuntimeSettings, "Only these may change when a run resumes."),
    Section("## Predict", PredictSettings),
    Section("## Promote", GateSettings),
    Section("## Deploy", DeploySettings),
    Section("## The site file", Site),
    Section(
        "### cpu_steps and gpu_steps",
        Pods,
        f"GPU steps default to {_GPU_STEPS.cpu} cores and {_GPU_STEPS.memory} of memory. "
        f"A toleration has the keys {code(*Toleration.model_fields)}.",
    ),
    Section("### trainer", TrainerSettings),
)


def shown(value: Any) -> str:
    """Return a value as a user would type it, or nothing for an empty one."""
    if value is None or value in ((), {}) or isinstance(value, BaseModel):
        return ""
    text = "x".join(map(str, value)) if isinstance(value, tuple) else str(value)
    return code(text.lower() if isinstance(value, bool) else text)


def _choices(annotation: Any) -> Iterator[str]:
    if get_origin(annotation) is Literal:
        yield from get_args(annotation)
    else:
        # Of a mapping's choices, only those of its keys are of use.
        for inner in get_args(annotation)[: 1 if get_origin(annotation) is dict else None]:
            yield from _choices(inner)


def _rows(model: type[BaseModel], defaults: Mapping[str, Any]) -> Iterator[tuple[str, str, str]]:
    bases = [section.model for section in SECTIONS if section.model in model.__mro__[1:]]
    for name, field in model.model_fields.items():
        if name in model.__annotations__ or not any(name in base.model_fields for base in bases):
            meaning, choices = str(field.description), list(_choices(field.annotation))
            if not all(code(choice) in meaning for choice in choices):
                meaning += f" The choices are {code(*choices)}."
            yield code(name), shown(defaults.get(name, field.default)), meaning


def page() -> str:
    training, parts = dict(resolve_settings(None, {})), [HEAD]
    for heading, model, introduction in SECTIONS:
        rows = _rows(model, training if issubclass(TrainSettings, model) else {})
        parts += [f"{line}\n" for line in (heading, introduction) if line]
        parts.append(table(("Key", "Default", "Meaning"), rows))
    return "\n".join([*parts, "<!-- generated: presets -->\n"])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
