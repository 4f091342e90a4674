"""Loading, scoring and running models."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from uavseg.api.data import several
from uavseg.errors import choose
from uavseg.s3 import Location, local_output, local_path
from uavseg.settings import paths_as_text, validate

if TYPE_CHECKING:
    from uavseg.evaluation.evaluate import Evaluation
    from uavseg.inference.segmenter import Segmenter
    from uavseg.surveys.predict import Predictions
    from uavseg.surveys.settings import PredictSettings
    from uavseg.surveys.shards import Batch


def model_folder(model: Location) -> Path:
    """The local folder of a run, a bundle, an `s3://` address or a `models:/` address."""
    if str(model).startswith("models:"):
        from uavseg.registry.versions import download

        return download(str(model))
    return local_path(model)


def load_model(
    model: Location, device: str = "auto", flip: bool = False, scales: Sequence[float | str] = (1,)
) -> "Segmenter":
    from uavseg.inference.segmenter import Segmenter, Views

    views = validate(Views, {"flip": flip, "scales": list(scales)})
    return Segmenter.open(model_folder(model), device, views)


def evaluate(
    model: Location,
    dataset: Location,
    split: str | None = None,
    protocol: str = "standard",
    out: Location | None = None,
    **model_options: Any,
) -> tuple["Evaluation", Path]:
    """The scores, and the folder that holds them with the report. `model_options` go to `load_model`."""
    from uavseg.data.dataset import Dataset
    from uavseg.evaluation.evaluate import evaluate
    from uavseg.evaluation.protocols import PROTOCOLS

    rules, data = choose("protocol", protocol, PROTOCOLS), Dataset.open(local_path(dataset))
    folder = local_output(out) if out else None
    return evaluate(load_model(model, **model_options), data, rules, split, folder)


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
    from uavseg.surveys.plan import make_plan
    from uavseg.surveys.predict import predict

    plan = make_plan(several(inputs), predict_settings(settings))
    return predict(load_model(model, device, flip, scales), plan, out)


def predict_settings(values: Mapping[str, Any]) -> "PredictSettings":
    from uavseg.surveys.settings import PredictSettings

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
    from uavseg.inference.segmenter import Views
    from uavseg.surveys.plan import make_plan
    from uavseg.surveys.shards import write_batch

    rest = dict(settings)
    views = validate(Views, {"flip": rest.pop("flip", False), "scales": rest.pop("scales", "1").split(",")})
    plan = make_plan(inputs, predict_settings(rest))
    if str(model).startswith("models:"):
        from uavseg.registry.lookup import resolve

        model = resolve(str(model)).address
    return write_batch(folder, str(model), Bundle.open(model_folder(model)), views, plan, out, shards)
