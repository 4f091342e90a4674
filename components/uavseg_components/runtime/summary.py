"""The paragraphs of the Markdown page with which a training pipeline ends."""

from uavseg.registry.links import version_page
from uavseg.registry.names import CHAMPION, parse_address
from uavseg.reports.markdown import escape, link
from uavseg.settings import NONE


def describe_version(address: str, scores: str) -> list[str]:
    """Return the title, the scores and the link to MLflow."""
    parts = parse_address(address)
    paragraphs = [f"# Version {parts['version']} of {escape(parts['name'])}", escape(scores)]
    if page := version_page(parts["name"], int(parts["version"])):
        paragraphs.append(link("Open this version in MLflow", page))
    return paragraphs


def describe_verdict(verdict: str) -> list[str]:
    """Return the gate's verdict, or how to release the version without one."""
    if verdict != NONE:
        return ["## Verdict", escape(verdict)]
    return [
        "## Verdict",
        f"This run did not ask the gate. To release the version, give it the alias `{CHAMPION}` in MLflow, "
        "or run again with `release=promote`.",
    ]


def describe_endpoint(url: str, serves: str, notes: str) -> list[str]:
    """Return where to send images, or how to get an endpoint."""
    if serves == NONE:
        return [
            "## Endpoint",
            "This run deployed nothing. If the model has no endpoint yet, the pipeline `uavseg-deploy` "
            f"makes one that serves its `{CHAMPION}`.",
        ]
    paragraphs = ["## Endpoint", f"The endpoint serves {escape(serves)}. Send images to `{url}`."]
    if ".svc.cluster.local" in url:
        paragraphs.append(
            'That address works inside the cluster. The guide "Calling an endpoint" shows the way through '
            "Kubeflow's gateway."
        )
    if notes != NONE:
        paragraphs.append(escape(notes))
    return paragraphs
