"""Self-contained HTML pages: no script, no outside file, and all text escaped."""

import base64
from typing import Any

import cv2
import jinja2
import numpy as np


def percent(value: float | None) -> str:
    return "n/a" if value is None else f"{100 * value:.1f}"


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("uavseg.reports"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters["percent"] = percent
_templates.filters["count"] = lambda value: f"{value:,}"


def render(template: str, **values: Any) -> str:
    return _templates.get_template(template).render(**values)


def data_uri(rgb: np.ndarray) -> str:
    _, jpeg = cv2.imencode(".jpg", cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, 82])
    return "data:image/jpeg;base64," + base64.b64encode(jpeg.tobytes()).decode()
