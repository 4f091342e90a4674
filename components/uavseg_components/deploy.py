from typing import NamedTuple

from uavseg_components.runtime.images import cpu_component


@cpu_component
def deploy(
    model: str,
    settings: dict = {},  # noqa: B006
) -> NamedTuple("Outputs", [("url", str), ("serves", str)]):  # type: ignore[valid-type]
    """Serve the model's champion, whichever version the gate left there, and make a test call.

    Both outputs are `none` while the model has no champion. An endpoint that exists keeps whatever
    `settings` do not name.

    Args:
        model: The address that the register step returned.
        settings: The endpoint's settings, such as `{"max_replicas": 5, "gpus": 1}`.
    """
    from uavseg.registry.lookup import resolve_champion
    from uavseg.registry.names import parse_address
    from uavseg.retry import retry
    from uavseg.settings import NONE
    from uavseg_components.runtime.step import report_outputs, restore_integers, step
    from uavseg_serving import api

    with step(parameter="release_settings") as logger:
        name = parse_address(model)["name"]
        if not retry(lambda: resolve_champion(name)):
            logger.info(f"{name} has no champion yet, so nothing is deployed.")
            return NONE, NONE
        deployed = retry(lambda: api.deploy(name, restore_integers(settings)))
    report_outputs(url=deployed.url, serves=deployed.serves)
    return deployed.url or NONE, deployed.serves
