"""`uavseg ingest`."""

from pathlib import Path
from typing import Annotated

import typer

from uavseg_cli.options import AsJson, Overrides, collect_settings, show, table


def ingest(
    source: Annotated[
        str,
        typer.Argument(
            metavar="SOURCE", help="The labelled imagery: a folder, a zip or tar archive, or an s3:// URI."
        ),
    ],
    out: Annotated[Path, typer.Option(metavar="DATASET", help="The folder to write.")],
    classes: Annotated[
        str | None,
        typer.Option(
            metavar="FILE",
            help="The class table: a CSV file with the columns name and either id, colour or r,g,b, or "
            "an annotation tool's class file.",
        ),
    ] = None,
    corrections: Annotated[
        str | None,
        typer.Option(metavar="EXPORTS", help="Add a corrected export, or a folder or s3:// prefix of them."),
    ] = None,
    skip_bad: Annotated[
        bool, typer.Option("--skip-bad", help="Leave out defective samples and list them.")
    ] = False,
    source_format: Annotated[
        str | None,
        typer.Option("--format", metavar="NAME", help="The label format, if several fit the source."),
    ] = None,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Check, split and store a labelled dataset."""
    from uavseg import api
    from uavseg.data.dataset import AUDIT_PAGE, shared_ground
    from uavseg.ingest.audit import describe, findings
    from uavseg.ingest.splits.history import StoredSplit

    settings = collect_settings(
        overrides, classes=classes, corrections=corrections, skip_bad=skip_bad, format=source_format
    )
    dataset = api.ingest(source, out, **settings)
    manifest = dataset.manifest
    counts = list(zip(manifest.classes, manifest.class_pixels(), strict=True))
    annotations = manifest.annotation_counts
    result = {
        "dataset": dataset.folder,
        "name": manifest.name,
        "format": manifest.source_format,
        "digest": manifest.digest,
        "samples": len(manifest.samples),
        "images": len(manifest.images),
        "classes": [{"name": label.name, "id": label.id, "pixels": pixels} for label, pixels in counts],
        "splits": manifest.split_sizes,
        "places": manifest.place_counts,
        "split_file": dataset.folder / StoredSplit.FILE,
        "shared_ground": shared_ground(manifest.samples),
        "bands": [band.name for band in manifest.bands],
        "metres_per_pixel": manifest.metres_per_pixel,
        "annotations": annotations and {"total": annotations.total, **annotations.model_dump()},
        "unread": [entry.model_dump() for entry in manifest.unread],
        "skipped": [entry.model_dump() for entry in manifest.skipped],
        "notes": manifest.notes,
        "audit": dataset.folder / AUDIT_PAGE,
    }
    show(
        result,
        as_json,
        *describe(manifest),
        table(["class", "id", "pixels"], [(label.name, label.id, f"{pixels:,}") for label, pixels in counts]),
        *findings(manifest),
        f"Audit page: {result['audit']}",
    )
