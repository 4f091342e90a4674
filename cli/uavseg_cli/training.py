"""`uavseg pair`, `train` and `presets`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from uavseg_cli.options import AsJson, Overrides, collect_settings, show, table


def pair(
    main: Annotated[str, typer.Argument(help="The dataset whose classes the model is to predict.")],
    auxiliaries: Annotated[
        list[str],
        typer.Argument(
            metavar="AUX...", help="The auxiliary datasets, which are trained on together with it."
        ),
    ],
    out: Annotated[Path, typer.Option(metavar="PAIRING", help="The folder to write.")],
    as_json: AsJson = False,
) -> None:
    """Pair datasets that have different classes, sizes and resolutions."""
    from uavseg import api
    from uavseg.data.pairing import PAIRING_PAGE

    pairing = api.pair(main, auxiliaries, out)
    members, advice = pairing.summary(), pairing.advice()
    result = {"pairing": out.absolute(), "report": out.absolute() / PAIRING_PAGE, "members": members}
    ending = f"Pairing: {out}\nReport: {out / PAIRING_PAGE}"
    show(result, as_json, "\n\n".join([*_pairing_tables(members), *([advice] if advice else []), ending]))


def _pairing_tables(members: list[dict[str, Any]]) -> Iterator[str]:
    def figure(value: float | None, factor: int = 1) -> str:
        return f"{value * factor:.3g}" if value else "unknown"

    main, *others = members
    for other in others:
        if other["held_out_ground_removed"]:
            count = len(other["held_out_ground_removed"])
            yield f"Ground that {main['name']} holds out is left out of {count:,} images of {other['name']}."
    yield table(
        ("dataset", "role", "training images", "classes", "cm a pixel", "matching scale"),
        [
            (
                *(m["name"], m["role"], m["training_samples"], len(m["classes"])),
                *(figure(m["metres_per_pixel"], 100), figure(m["matching_scale"])),
            )
            for m in members
        ],
    )
    for other in others:
        header = "shared class", f"% of {main['name']}", f"% of {other['name']}"
        rows = [
            (c["name"], f"{100 * c['main_share']:.1f}", f"{100 * c['share']:.1f}")
            for c in other["shared_with_main"]
        ]
        yield table(header, rows) if rows else f"{other['name']} shares no class name with {main['name']}."


def train(
    data: Annotated[
        str, typer.Argument(metavar="DATASET_OR_PAIRING", help="What `uavseg ingest` or `uavseg pair` wrote.")
    ],
    out: Annotated[
        str,
        typer.Option(
            metavar="RUN", help="The folder or s3:// URI of the run. An unfinished run in it resumes."
        ),
    ],
    preset: Annotated[
        str | None,
        typer.Option(help="The network and its recipe, which `uavseg presets` lists. [default: accurate]"),
    ] = None,
    config: Annotated[
        Path | None, typer.Option(help="A YAML file of settings, which --set overrides.")
    ] = None,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Train a model, or resume its training, and export the best weights as a bundle."""
    from uavseg import api
    from uavseg.resources import rank

    trained = api.train(data, out, preset, **collect_settings(overrides, config))
    if rank():
        return
    state, bundle = trained.state, trained.bundle
    result = {
        "bundle": trained.bundle_address,
        "digest": bundle.info.digest,
        "steps": state.step,
        "scale": bundle.info.tiling.scale,
        "best_step": state.best_step,
        "validation_miou": state.best_miou,
        "mlflow_run_id": bundle.info.lineage.mlflow_run_id,
    }
    score = "" if state.best_miou is None else f", mIoU {state.best_miou:.3f} on validation crops"
    show(
        result,
        as_json,
        f"Kept step {state.best_step} of {state.step}{score}.",
        f"Bundle: {trained.bundle_address}",
    )


def presets(as_json: AsJson = False) -> None:
    """List the presets, with their numbers of parameters for 12 classes."""
    from uavseg import api

    found = api.presets()
    rows = [(each.name, each.backbone, f"{each.parameters / 1e6:.2f} M") for each in found]
    show([each._asdict() for each in found], as_json, table(("preset", "backbone", "parameters"), rows))


COMMANDS = (pair, train, presets)
