"""Self-contained HTML pages: no outside file, and all text escaped."""

import base64
import io
import re
from collections.abc import Sequence
from importlib.resources import files
from typing import Any

import jinja2
import numpy as np
from markupsafe import Markup

from uavseg.imaging.encode import encode_jpeg


def percent(value: float | None) -> str:
    """Format a fraction as a percentage without the sign."""
    return "n/a" if value is None else f"{100 * value:.1f}"


def css_string(text: str) -> Markup:
    """Quote a text for a style sheet. Nothing in it can end the string or the sheet."""
    escaped = re.sub(r"[^A-Za-z0-9]", lambda match: f"\\{ord(match[0]):06x}", text)
    return Markup(f'"{escaped}"')


def table_ems(headings: Sequence[str], figure: str, upright: bool) -> float:
    """Estimate the width of a table with a column of names, and figures under these `headings`.

    `figure` is the longest one. An `upright` heading is turned, and so takes no width.
    """
    ems = 9.0
    for heading in headings:
        word = 0 if upright else max(map(len, heading.split()), default=0)
        padding = 0.7 if upright else 1.7
        ems += 0.7 * max(word, len(figure)) + padding
    return round(ems, 1)


def asset(name: str) -> Markup:
    """Return a script or style sheet from `assets`, to put into a page as it is."""
    return Markup((files(__package__) / "assets" / name).read_text("utf-8"))


def viewer_asset(suffix: str) -> Markup:
    """Return the viewer's script (`js`) or style sheet (`css`), after that of Leaflet, which zooms for it."""
    leaflet = (files("xstatic.pkg.leaflet") / "data" / f"leaflet.{suffix}").read_text("utf-8")
    return Markup(f"{leaflet}\n") + asset(f"viewer.{suffix}")


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("uavseg.reports"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters["percent"] = percent
_templates.filters["count"] = lambda value: f"{value:,}"
_templates.filters["css_string"] = css_string
_templates.globals |= {"asset": asset, "viewer_asset": viewer_asset, "table_ems": table_ems}


def render(template: str, **values: Any) -> str:
    """Fill in one of the templates."""
    return _templates.get_template(template).render(**values)


def render_source(source: str, **values: Any) -> str:
    """Fill in a template that another package holds. It may extend the ones here."""
    return _templates.from_string(source).render(**values)


def data_uri(rgb: np.ndarray) -> str:
    """Return a picture as the `src` of an <img>."""
    return "data:image/jpeg;base64," + base64.b64encode(encode_jpeg(rgb, quality=82)).decode()


def figure_uri(figure: Any) -> str:
    """Return a matplotlib figure as the `src` of an <img>."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg")
    return "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()
