"""Loading, scoring and running models."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from uavseg.api.datasets import several
from uavseg.settings import paths_as_text, validate
from uavseg.storage.mirror import local_path
from uavseg.storage.paths import Location

if TYPE_CHECKING:
    from uavseg.inference.segmenter import Segmenter
    from uavseg.prediction.run import Predictions
    from uavseg.prediction.settings import PredictSettings
    from uavseg.prediction.sharding import Batch


def model_folder(model: Location) -> Path:
    """The local folder of a run, a bundle, an `s3://` address or a `models:/` address."""
    if str(model).startswith("models:"):
        from uavseg.registry.lookup import download

        return download(str(model))
    return local_path(model)


def load_model(
    model: Location, device: str = "auto", flip: bool = False, scales: Sequence[float | str] = (1,)
) -> "Segmenter":
    from uavseg.inference.segmenter import Segmenter
    from uavseg.inference.tta import TTAConfig

    views = validate(TTAConfig, {"flip": flip, "scales": list(scales)})
    return Segmenter.open(model_folder(model), device, views)


def predict(
    model: Location,
    inputs: Location | Sequence[Location],
    out: Location,
    device: str = "auto",
    flip: bool = False,
    scales: Sequence[float | str] = (1,),
    **settings: Any,
) -> "Predictions":
    """Segment photos, rasters and videos. `settings` are those of `PredictSettings`.

    Inputs that cannot be read raise nothing; they are in the result's `failures`.
    """
    from uavseg.prediction.plan import make_plan
    from uavseg.prediction.run import predict

    plan = make_plan(several(inputs), predict_settings(settings))
    return predict(load_model(model, device, flip, scales), plan, out)


def predict_settings(values: Mapping[str, Any]) -> "PredictSettings":
    from uavseg.prediction.settings import PredictSettings

    return validate(PredictSettings, paths_as_text(values))


def plan_batch(
    model: Location,
    inputs: Sequence[Location],
    out: Location,
    folder: Path,
    shards: int,
    settings: Mapping[str, str],
) -> "Batch":
    """The batch pipeline's first step. `settings` are those of `predict`, with `flip` and `scales`."""
    from uavseg.inference.bundle import Bundle
    from uavseg.inference.tta import TTAConfig
    from uavseg.prediction.plan import make_plan
    from uavseg.prediction.sharding import write_batch

    rest = dict(settings)
    views = validate(
        TTAConfig, {"flip": rest.pop("flip", False), "scales": rest.pop("scales", "1").split(",")}
    )
    plan = make_plan(inputs, predict_settings(rest))
    if str(model).startswith("models:"):
        from uavseg.registry.lookup import resolve

        model = resolve(str(model)).address
    return write_batch(folder, str(model), Bundle.open(model_folder(model)), views, plan, out, shards)
