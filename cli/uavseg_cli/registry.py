"""The commands of the model registry."""

from typing import Annotated

import typer

from uavseg import api
from uavseg.errors import UserError
from uavseg_cli.options import AsJson, Device, Model, Overrides, collect_settings, show, table

Name = Annotated[str, typer.Argument(help="The registered model's name.")]


def register(
    model: Model,
    name: Annotated[str, typer.Option(help="The registered model that gets a new version.")] = "uavseg",
    evaluation: Annotated[
        str | None,
        typer.Option(
            help="A folder written by `uavseg evaluate`. [default: the model's scores in the workspace]"
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Add an evaluated model to the MLflow registry, with its lineage and scores."""
    version = api.register(model, name, evaluation)
    show(version.model_dump(), as_json, f"Registered {version.address}, also models:/{name}@{version.alias}")


def promote(
    model: Annotated[
        str,
        typer.Argument(help="A registered model's name, which stands for its challenger, or models:/NAME/N."),
    ],
    dataset: Annotated[
        str | None, typer.Argument(help="The dataset on whose held-out images the two versions are compared.")
    ] = None,
    split: Annotated[
        str | None, typer.Option(help="The split to score on. [default: test if there is one, otherwise val]")
    ] = None,
    protocol: Annotated[
        str, typer.Option(help="The scoring protocol, which says what pixels and classes count.")
    ] = "standard",
    overrides: Overrides = None,
    force: Annotated[bool, typer.Option("--force", help="Promote without a comparison.")] = False,
    device: Device = "auto",
    as_json: AsJson = False,
) -> None:
    """Make a version the champion if it beats the present one, and otherwise exit with 1."""
    limits = collect_settings(overrides)
    decision = api.promote(
        model, dataset, split=split, protocol=protocol, limits=limits, force=force, device=device
    )
    result, comparison = decision.model_dump(mode="json"), decision.comparison
    if not decision.promoted and comparison is None:
        if as_json:
            show(result, as_json)
        raise UserError(decision.verdict)
    scores = [table(*comparison.table()), "", comparison.summary, *comparison.notes] if comparison else []
    show(result, as_json, *scores, decision.verdict)
    if not decision.promoted:
        raise typer.Exit(1)


def rollback(name: Name, as_json: AsJson = False) -> None:
    """Give the champion alias back to the version that had it before."""
    move = api.rollback(name)
    show(move.model_dump(mode="json"), as_json, f"models:/{name}/{move.version} is the champion again.")


def history(name: Name, as_json: AsJson = False) -> None:
    """List every move of the champion alias, and who made it."""
    moves = api.history(name)
    lines = list(map(str, moves)) or ["No promotion is recorded."]
    show([move.model_dump(mode="json") for move in moves], as_json, *lines)


COMMANDS = (register, promote, rollback, history)
