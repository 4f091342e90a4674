from typing import NamedTuple

from uavseg_components.runtime.images import cpu_component


@cpu_component
def deploy(
    model: str,
    settings: dict = {},  # noqa: B006
    unattended: bool = True,
    overrides: str = "none",
    site: str = "none",
) -> NamedTuple("Outputs", [("url", str), ("serves", str), ("notes", str)]):  # type: ignore[valid-type]
    """Serve a registered model, and fail unless its endpoint answers a prediction.

    The output `notes` says what an unattended deploy left as it was, or is `none`.

    Args:
        model: A registered model's name, which stands for its champion, or a models:/ URI.
        settings: The endpoint's settings, such as `{"max_replicas": 5, "gpus": 1}`.
        unattended: Serve the champion, whichever version `model` names, and leave an existing endpoint's
            canary, pin and settings alone. Otherwise the step does what `uavseg deploy` does.
        overrides: Settings as a person types them, such as `max_replicas=5 gpus=1`. They win over `settings`.
        site: The site file as JSON, which supplies the settings that are left out.
    """
    from uavseg.registry.names import CHAMPION, as_address, parse_address
    from uavseg.retry import retry
    from uavseg.settings import NONE, parse_pairs, validate
    from uavseg_components.runtime.site import Site
    from uavseg_components.runtime.step import OF_AN_ENDPOINT, report_outputs, restore_integers, step
    from uavseg_serving import api
    from uavseg_serving.deploy.settings import DeploySettings

    with step(parameter="release_settings" if unattended else OF_AN_ENDPOINT):
        values = restore_integers(settings) | parse_pairs(overrides)
        if site != NONE:
            values = Site.model_validate_json(site).endpoint_settings(values)
        validate(DeploySettings, values).require_test_call()
        address = as_address(model.strip(), CHAMPION)
        if unattended:
            deployed = retry(lambda: api.deploy_unattended(parse_address(address)["name"], values))
        else:
            deployed = retry(lambda: api.deploy(address, values))
    url, notes = deployed.url or NONE, " ".join(deployed.notes) or NONE
    report_outputs(url=url, serves=deployed.serves, notes=notes)
    return url, deployed.serves, notes
