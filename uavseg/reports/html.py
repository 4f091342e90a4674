"""Self-contained HTML pages: no script, no outside file, and all text escaped."""

import base64
from typing import Any

import jinja2
import numpy as np

from uavseg.imaging.encode import encode_jpeg


def percent(value: float | None) -> str:
    """Format a fraction as a percentage without the sign."""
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
    """Fill in one of the templates."""
    return _templates.get_template(template).render(**values)


def data_uri(rgb: np.ndarray) -> str:
    """Return a picture as the `src` of an <img>."""
    return "data:image/jpeg;base64," + base64.b64encode(encode_jpeg(rgb, quality=82)).decode()
