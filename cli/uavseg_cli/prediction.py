"""`uavseg predict`."""

from dataclasses import asdict
from typing import Annotated

import typer

from uavseg.errors import UserError, format_list, without_repeated_advice
from uavseg_cli.options import AsJson, Device, Flip, Model, Overrides, Scales, collect_settings, show

TABLES = {
    ".areas.csv": "Areas",
    ".zones.csv": "Areas by zone",
    ".counts.csv": "Counts",
    ".zone-counts.csv": "Counts by zone",
}
TABLES_NAMED = 4


def predict(
    model: Model,
    inputs: Annotated[
        list[str],
        typer.Argument(metavar="INPUT", help="Photos, rasters, videos or folders, as paths or s3:// URIs."),
    ],
    out: Annotated[
        str, typer.Option(metavar="FOLDER", help="The folder or s3:// URI that gets the outputs.")
    ],
    overlay: Annotated[
        bool, typer.Option("--overlay", help="Also write each image tinted by class.")
    ] = False,
    confidence: Annotated[
        bool, typer.Option("--confidence", help="Also write the probability of each pixel's class.")
    ] = False,
    polygons: Annotated[
        str | None,
        typer.Option(metavar="gpkg|geojson|shp", help="Also write each raster's regions as polygons."),
    ] = None,
    min_area: Annotated[
        float | None, typer.Option(metavar="M2", help="Merge smaller polygons into a neighbour.")
    ] = None,
    simplify: Annotated[
        float | None, typer.Option(metavar="METRES", help="Straighten polygon detail up to about this size.")
    ] = None,
    zones: Annotated[
        str | None, typer.Option(metavar="FILE", help="Also add up areas within each polygon of this file.")
    ] = None,
    boundary: Annotated[
        str | None, typer.Option(metavar="FILE", help="Segment and measure only within this file's polygons.")
    ] = None,
    count: Annotated[
        list[str] | None,
        typer.Option(
            metavar="CLASS[=M2]",
            help="Also outline and count this class's objects. M2 is one object's area in square metres, by "
            "which merged ones are divided. You can give this several times.",
        ),
    ] = None,
    dsm: Annotated[
        str | None, typer.Option(metavar="FILE", help="Give each object its height in this surface model.")
    ] = None,
    frame_step: Annotated[
        int | None, typer.Option(metavar="N", help="Segment every Nth video frame. [default: one a second]")
    ] = None,
    cvat: Annotated[
        int | None, typer.Option(metavar="N", help="Pack the N photos most worth labelling for CVAT.")
    ] = None,
    overrides: Overrides = None,
    flip: Flip = False,
    scales: Scales = "1",
    device: Device = "auto",
    as_json: AsJson = False,
) -> None:
    """Write NAME.png for each photo, NAME.tif for each georeferenced raster and an overlay for each video.

    Run the same command again to resume it.
    """
    from uavseg import api

    settings = collect_settings(
        overrides,
        overlay=overlay,
        confidence=confidence,
        polygons=polygons,
        min_area=min_area,
        simplify=simplify,
        zones=zones,
        boundary=boundary,
        count=count or None,
        dsm=dsm,
        frame_step=frame_step,
        cvat=cvat,
    )
    if taken := sorted(settings.keys() & {"model", "inputs", "out", "device", "flip", "scales"}):
        raise UserError(f"Unknown setting '{taken[0]}'. It is an argument or option of the command itself.")
    result = api.predict(model, inputs, out, device, flip, scales, **settings)
    lines = [f"Files in {out}: {len(result.files)}. Masks among them: {len(result.masks)}"]
    lines += [f"Mask: {result.masks[0]}"] if len(result.masks) == 1 else []
    tables = [(TABLES[end], file) for file in result.files for end in TABLES if str(file).endswith(end)]
    lines += [f"{title} (mapped, unchecked): {file}" for title, file in tables[:TABLES_NAMED]]
    lines += ["Check the areas with `uavseg sample` and `uavseg assess`."] if tables else []
    shares = sorted(result.unfamiliar_shares.items(), key=lambda entry: -entry[1])
    lines += [f"Unfamiliar share of {file}: {share:.0%}" for file, share in shares[:TABLES_NAMED]]
    if result.unfamiliar:
        lines.append(
            f"Unlike the training imagery, so their masks may be wrong: {format_list(result.unfamiliar)}"
        )
    lines += [f"Objects of {name}: {number:,}" for name, number in result.counts.items()]
    lines += [f"Contact sheet: {result.contact_sheet}"] if result.contact_sheet else []
    show(asdict(result), as_json, *lines)
    if result.failures:
        raise UserError("\n".join(without_repeated_advice(result.failures)))


COMMANDS = (predict,)
