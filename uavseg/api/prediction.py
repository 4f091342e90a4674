"""Loading a model, and running it on photos, rasters and videos."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from uavseg.extras import require_extras
from uavseg.model_uri import model_folder, pin_model
from uavseg.settings import paths_as_text, validate
from uavseg.storage.paths import Location

if TYPE_CHECKING:
    from uavseg.inference.bundle import BundleInfo
    from uavseg.inference.segmenter import Segmenter
    from uavseg.inference.tta import TTAConfig
    from uavseg.prediction.plan import PredictPlan
    from uavseg.prediction.run import Predictions
    from uavseg.prediction.settings import PredictSettings
    from uavseg.prediction.sharding import Batch

Scales = str | Sequence[float | str]


def load_model(
    model: Location, device: str = "auto", flip: bool = False, scales: Scales = (1,)
) -> "Segmenter":
    """Open a run or bundle folder, an s3:// URI or a models:/ URI, ready to segment.

    `device` is "auto", "cpu" or "cuda". `flip` and `scales` choose the test-time augmentation: the logits of
    each tile are averaged with those of its mirror image, and over these scales.
    """
    from uavseg.inference.segmenter import Segmenter

    tta = _tta_config(flip, scales)
    return Segmenter.open(model_folder(model), device, tta)


def predict(
    model: Location,
    inputs: Location | Sequence[Location],
    out: Location,
    device: str = "auto",
    flip: bool = False,
    scales: Scales = (1,),
    **settings: Any,
) -> "Predictions":
    """Segment photos, rasters, videos or folders of them into the folder `out`, resuming earlier work.

    `inputs` and `out` are paths or s3:// URIs. `settings` are the fields of `PredictSettings`, and the other
    arguments those of `load_model`. An input that cannot be read raises nothing, and is in `failures`.
    """
    from uavseg.prediction.run import predict

    checked, segmenter = _settings(settings), load_model(model, device, flip, scales)
    return predict(segmenter, _make_plan(inputs, checked, segmenter.info), out)


def plan_batch(
    model: Location,
    inputs: Sequence[Location],
    out: Location,
    folder: Path,
    shards: int,
    settings: Mapping[str, Any],
) -> "Batch":
    """Divide a prediction into at most `shards` parts, and write that plan and the model into `folder`.

    This is the batch pipeline's first step. `settings` are those of `predict`, with `flip` and `scales`.
    """
    from uavseg.inference.bundle import Bundle
    from uavseg.prediction.sharding import write_batch

    rest = dict(settings)
    tta = _tta_config(rest.pop("flip", False), rest.pop("scales", (1,)))
    checked, pinned = _settings(rest), pin_model(model)
    bundle = Bundle.open(model_folder(pinned))
    return write_batch(folder, pinned, bundle, tta, _make_plan(inputs, checked, bundle.info), out, shards)


def _tta_config(flip: bool, scales: Scales) -> "TTAConfig":
    from uavseg.inference.tta import TTAConfig

    listed = str(scales).split(",") if isinstance(scales, str | float | int) else list(scales)
    return validate(TTAConfig, {"flip": flip, "scales": listed})


def _settings(values: Mapping[str, Any]) -> "PredictSettings":
    from uavseg.prediction.settings import PredictSettings

    settings = validate(PredictSettings, paths_as_text(values))
    if any((settings.polygons, settings.zones, settings.boundary, settings.count, settings.layer_format)):
        require_extras("ingest")
    return settings


def _make_plan(
    inputs: Location | Sequence[Location], settings: "PredictSettings", info: "BundleInfo"
) -> "PredictPlan":
    from uavseg.prediction.plan import make_plan

    listed = [inputs] if isinstance(inputs, Location) else inputs
    return make_plan(listed, settings, [band.name for band in info.bands], info.flags_unfamiliar)
