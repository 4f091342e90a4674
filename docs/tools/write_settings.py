"""Writes settings.md from the settings' own descriptions: `python docs/tools/write_settings.py`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel

from uavseg.ingest.settings import IngestSettings
from uavseg.networks.settings import NetworkSettings
from uavseg.prediction.settings import PredictSettings
from uavseg.registry.gate import GateSettings
from uavseg.training.data.settings import CropSettings
from uavseg.training.settings import LossSettings, RuntimeSettings, ScheduleSettings, TransferSettings
from uavseg_pipelines.site import Site
from uavseg_serving.deploy.settings import DeploySettings

PAGE = Path(__file__).parent.parent / "reference" / "settings.md"
HEAD = """# Settings

<!-- Written by write_settings.py; change the descriptions in the code. -->

Commands take settings as `--set KEY=VALUE`, and pipelines as `KEY=VALUE` words in a field of the form. An
unknown key is an error. [Presets](../guides/training.md#presets) change some of the training defaults.
"""
SECTIONS: dict[str, type[BaseModel]] = {
    "Ingest": IngestSettings,
    "Training: the network": NetworkSettings,
    "Training: crops": CropSettings,
    "Training: the loss": LossSettings,
    "Training: the schedule": ScheduleSettings,
    "Training: fine-tuning and distillation": TransferSettings,
    "Training: what may change on resuming": RuntimeSettings,
    "Predict": PredictSettings,
    "Promote": GateSettings,
    "Deploy": DeploySettings,
    "The site file": Site,
}


def _parts(annotation: Any) -> Iterator[Any]:
    yield annotation
    for inner in get_args(annotation):
        yield from _parts(inner)


def _shown(value: Any) -> str:
    if value is None or value in ((), {}) or isinstance(value, BaseModel):
        return ""
    text = "x".join(map(str, value)) if isinstance(value, tuple) else str(value)
    return f"`{text.lower() if isinstance(value, bool) else text}`"


def _rows(model: type[BaseModel], prefix: str = "") -> Iterator[str]:
    for name, field in model.model_fields.items():
        parts, meaning = list(_parts(field.annotation)), str(field.description)
        choices = [str(each) for part in parts if get_origin(part) is Literal for each in get_args(part)]
        if not all(f"`{choice}`" in meaning for choice in choices):
            meaning += f" Takes {', '.join(map(_shown, choices))}."
        yield f"| `{prefix}{name}` | {_shown(field.default)} | {meaning} |\n"
        for part in parts:
            if isinstance(part, type) and issubclass(part, BaseModel):
                yield from _rows(part, f"{prefix}{name}.")


def page() -> str:
    return HEAD + "".join(
        f"\n## {title}\n\n| Key | Default | Meaning |\n|---|---|---|\n{''.join(_rows(model))}"
        for title, model in SECTIONS.items()
    )


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
