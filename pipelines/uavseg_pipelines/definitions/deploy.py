from typing import Any, NamedTuple

from kfp import dsl

from uavseg.settings import NONE
from uavseg_components.deploy import deploy as deploy_step
from uavseg_components.runtime.site import Site
from uavseg_pipelines.placement import light


class Outputs(NamedTuple):
    url: str
    serves: str


def build(site: Site) -> Any:
    """Return the `deploy` pipeline."""
    # A run sets these two itself. Without a site file, an endpoint must keep its own image.
    has_site_file = site.model_fields_set - {"retries", "backend"}
    site_text = site.as_parameter() if has_site_file else NONE

    @dsl.pipeline(name="uavseg-deploy")
    def deploy(model: str, settings: str = "none") -> Outputs:
        """Serve a registered model, or change the settings of its endpoint.

        Give the model's name as `model`. Its endpoint then follows the alias `champion`, so a later release
        needs only that alias moved in MLflow. The run succeeds once the endpoint has answered a prediction.

        Args:
            model: A registered model's name, or a URI such as models:/farm/3 to pin one version.
            settings: Such as `max_replicas=5 gpus=1`. An endpoint keeps those that you leave out.
        """
        task = deploy_step(model=model, overrides=settings, unattended=False, site=site_text)
        outputs = light(site, task).set_caching_options(False).outputs
        return Outputs(outputs["url"], outputs["serves"])

    return deploy
