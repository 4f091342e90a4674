from kfp.dsl import Dataset, Input

from uavseg_components.runtime.images import cpu_component


@cpu_component
def check_dataset(
    dataset: Input[Dataset],
    protocol: str = "standard",
    preset: str = "accurate",
    settings: dict = {},  # noqa: B006
    baseline: str = "false",
    revision: str = "none",
) -> None:
    """Find out before the training that a dataset or pairing can be scored, and fits the settings.

    Args:
        protocol: Which pixels and classes count.
        preset: The training's preset.
        settings: The training's changes to it.
        baseline: `true` if two trainings are to be compared, which takes a validation split.
        revision: The check step's `training_revision`, for Kubeflow's cache key.
    """
    from pathlib import Path

    from uavseg.data.pairing import open_training_data
    from uavseg.errors import UserError, choose
    from uavseg.evaluation.evaluate import default_split
    from uavseg.evaluation.protocols import PROTOCOLS
    from uavseg.model_uri import model_folder
    from uavseg.training.presets import resolve_settings, unused_setting_error
    from uavseg.training.source_models import SourceModels
    from uavseg_components.runtime.baseline import CHOOSING_SPLIT, parse_baseline
    from uavseg_components.runtime.step import restore_integers, step

    with step():
        data, *paired = open_training_data(Path(dataset.path))
        data.split("train")
        data.split(default_split(data))
        choose("protocol", protocol, PROTOCOLS).check(data.manifest.classes)
        if parse_baseline(baseline) and CHOOSING_SPLIT not in data.manifest.split_sizes:
            raise UserError(
                "The main dataset has no validation split, on which the paired and the unpaired training "
                "are compared. Give it one, or set baseline=false."
            )
        resolved = resolve_settings(preset, restore_integers(settings), model_folder)
        if unused := unused_setting_error(resolved, [data, *paired]):
            raise unused
        sources = SourceModels.open(resolved, model_folder)
        sources.check(sources.choose_bands([data, *paired], resolved)[0], resolved)
        for bundle in sources.given.values():
            bundle.verify(bundle.info.digest)
