"""`uavseg sample`, `assess` and `suggest`."""

from dataclasses import asdict
from typing import Annotated

import typer

from uavseg import api
from uavseg_cli.options import AsJson, show, table

Mask = Annotated[
    str, typer.Argument(metavar="MASK", help="The NAME.tif that `uavseg predict` wrote for an orthomosaic.")
]
Layer = Annotated[
    str, typer.Option(metavar="FILE.gpkg", help="The GeoPackage to write. An HTML page is written beside it.")
]
Image = Annotated[
    str | None, typer.Option(metavar="FILE", help="The orthomosaic, if it has moved since the prediction.")
]


def sample(
    mask: Mask,
    out: Layer,
    count: Annotated[int, typer.Option(metavar="N", help="The number of points.")] = 150,
    seed: Annotated[int, typer.Option(metavar="N", help="Another seed draws other points.")] = 0,
    image: Image = None,
    as_json: AsJson = False,
) -> None:
    """Draw random check points over a predicted raster, for you to name the class at each."""
    result = api.sample(mask, out, count, seed, image=image)
    lines = [f"Fill in the attribute `class` of the {result.count:,} points in {result.points}."]
    lines += [f"Or label them with a key press each, on this page: {result.page}"] if result.page else []
    lines += [f"Classes: {', '.join(result.classes)}. For any other ground, write `none of these`."]
    show(asdict(result), as_json, *lines)


def assess(
    mask: Mask,
    points: Annotated[
        list[str],
        typer.Argument(metavar="POINTS", help="The labelled points, as one or more GIS layers or CSV files."),
    ],
    out: Annotated[str, typer.Option(metavar="FOLDER", help="Where the report and the table of areas go.")],
    title: Annotated[str | None, typer.Option(help="The report's heading.")] = None,
    compare: Annotated[
        str | None,
        typer.Option(metavar="MASK", help="Judge another mask of the same imagery at the same points."),
    ] = None,
    image: Image = None,
    zones: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="The polygons to report areas for. [default: the prediction's]"),
    ] = None,
    zone_field: Annotated[
        str | None, typer.Option(metavar="NAME", help="The attribute that names a zone. [default: name]")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Correct a predicted raster's areas by its check points, and write the survey report."""
    result, report = api.assess(
        mask, points, out, title=title, compare=compare, image=image, zones=zones, zone_field=zone_field
    )
    lines = [table(*result.table()), "", result.summary]
    lines += [result.comparison.summary] if result.comparison else []
    show(result.model_dump(mode="json") | {"report": report}, as_json, *lines, f"Report: {report}")


def suggest(
    mask: Mask,
    dataset: Annotated[
        str, typer.Argument(metavar="DATASET", help="The site's dataset. Its held-out blocks are left out.")
    ],
    out: Layer,
    count: Annotated[int, typer.Option(metavar="N", help="The number of squares.")] = 12,
    image: Image = None,
    as_json: AsJson = False,
) -> None:
    """Show where on a site more training labels would help most. Predict with --confidence first."""
    result = api.suggest(mask, dataset, out, count, image=image)
    show(
        asdict(result),
        as_json,
        f"Squares to label: {len(result.places)}, in {result.layer}",
        f"Map: {result.page}",
    )


COMMANDS = (sample, assess, suggest)
