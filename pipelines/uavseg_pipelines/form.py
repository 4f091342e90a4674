"""Help in Kubeflow's run form.

The form lists the parameters alphabetically, and shows none of their descriptions. It does show a pipeline's
and a version's description, as Markdown, and from backend 2.17 on a menu for a parameter that has `literals`.
"""

from typing import Any

from uavseg.evaluation.protocols import PROTOCOLS
from uavseg.studies.request import SIZES
from uavseg.training.presets import PRESETS
from uavseg_components.runtime.preflight import RELEASES
from uavseg_components.runtime.site import Site

MENU_BACKEND = (2, 17)
CHOICES = {"preset": [*PRESETS], "protocol": [*PROTOCOLS], "release": [*RELEASES], "size": [*SIZES]}
USUAL = ("model_name", "model", "classes", "preset", "gpus", "release")
"""The optional parameters that people often change."""


def add_menus(pipeline: Any, site: Site) -> None:
    """Give each parameter that has a fixed set of values its menu, if the backend has menus."""
    if site.backend_is_from(*MENU_BACKEND):
        for name, parameter in pipeline.pipeline_spec.root.input_definitions.parameters.items():
            for value in CHOICES.get(name, ()):
                parameter.literals.add(string_value=value)


def _describe_parameter(name: str, spec: Any) -> str:
    line = f"- **`{name}`**: {' '.join(spec.description.split())}"
    if not spec.optional:
        line += " It is required."
    if name in CHOICES:
        line += f" Choose from {', '.join(CHOICES[name])}."
    return line


def describe_pipeline(pipeline: Any) -> str:
    """Return what a pipeline does, for the list of pipelines. No later upload can change it."""
    purpose = pipeline.component_spec.description.partition("\n")[0]
    return f"{purpose} The description of each version explains its parameters."


def describe_version(pipeline: Any) -> str:
    """Return what a pipeline does and what its parameters mean, with the required and usual ones first."""
    required = []
    usual = []
    others = []
    for name, spec in pipeline.component_spec.inputs.items():
        line = _describe_parameter(name, spec)
        if not spec.optional:
            required.append(line)
        elif name in USUAL:
            usual.append(line)
        else:
            others.append(line)
    paragraphs = [
        pipeline.component_spec.description,
        "Most runs need only these parameters. Leave `none` in a field that you do not use.",
        "\n".join(required + usual),
        "The others can keep their defaults.",
        "\n".join(others),
    ]
    return "\n\n".join(paragraphs)
