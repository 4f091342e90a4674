"""The page with which a training pipeline ends. It tells what the registry and the cluster hold by then."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from uavseg.registry.links import version_page
from uavseg.registry.names import CHAMPION, parse_address
from uavseg.reports.markdown import escape, link
from uavseg.settings import NONE
from uavseg_serving import api
from uavseg_serving.deploy.results import EndpointStatus


class Summary(NamedTuple):
    """The page, with the verdict and the endpoint's URL as plain text. Either of those may be `none`."""

    markdown: str
    verdict: str
    url: str


def _describe_endpoint(endpoint: EndpointStatus) -> list[str]:
    shares = [f"{percent}% by version {version}" for version, percent in endpoint.traffic.items()]
    paragraphs = [f"Send images to `{endpoint.url}`."]
    if ".svc.cluster.local" in str(endpoint.url):
        paragraphs.append(
            'That address works inside the cluster. The guide "Calling an endpoint" shows the way through '
            "Kubeflow's gateway."
        )
    if shares:
        paragraphs.append(f"Requests are answered {' and '.join(shares)}.")
    if endpoint.follows:
        paragraphs.append(f"The endpoint follows {escape(endpoint.follows)}.")
    else:
        paragraphs.append("The endpoint is pinned, and follows no alias.")
    if endpoint.cause:
        paragraphs.append(escape(endpoint.cause))
    return paragraphs


def read_summary(address: str, scores: str, release: str, endpoint_settings: Mapping[str, Any]) -> Summary:
    """Describe the version at `address`, after a release of this kind."""
    parts = parse_address(address)
    name = parts["name"]
    version = int(parts["version"])
    paragraphs = [f"# Version {version} of {escape(name)}", escape(scores)]
    if page := version_page(name, version):
        paragraphs.append(link("Open this version in MLflow", page))

    verdict = NONE
    paragraphs.append("## Verdict")
    if release == NONE:
        paragraphs.append(
            f"This run did not ask the gate. To release the version, give it the alias `{CHAMPION}` in "
            "MLflow, or run again with `release=promote`."
        )
    else:
        # MLflow's client takes a second to load.
        from uavseg.registry.verdict import read_verdict

        verdict = read_verdict(name, version)
        paragraphs.append(escape(verdict))

    url = NONE
    paragraphs.append("## Endpoint")
    if release == "deploy":
        given = {key: value for key, value in endpoint_settings.items() if value != NONE}
        endpoint = api.status(given.get("name") or name, given.get("namespace"))
        url = endpoint.url or NONE
        paragraphs += _describe_endpoint(endpoint)
    else:
        paragraphs.append(
            "This run deployed nothing. If the model has no endpoint yet, the pipeline `uavseg-deploy` "
            f"makes one that serves its `{CHAMPION}`."
        )
    return Summary("\n\n".join(paragraphs) + "\n", verdict, url)
