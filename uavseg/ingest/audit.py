"""The audit page and the summary: what a dataset holds, and what to check before training on it."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from itertools import groupby
from pathlib import Path

import numpy as np
import shapely

from uavseg.data.dataset import Manifest, Sample, shared_ground
from uavseg.data.pixels import read_overview, read_pixels
from uavseg.imaging.bands import band_names, convert_bands, to_rgb
from uavseg.imaging.overlay import THUMBNAIL_SIDE, thumbnail
from uavseg.imaging.types import Box
from uavseg.ingest.source.names import natural_order
from uavseg.reports import html
from uavseg.reports.viewer import View, image_views

OVERLAYS = 12
ROTATED_OVERLAYS = 4
DUPLICATE_PICTURES = 4
MOST_ROWS = 500
OVERVIEW_SIDE = 1500


def describe(manifest: Manifest) -> list[str]:
    """Return the lines of ingest's summary that say what a dataset holds."""
    splits = ", ".join(f"{size:,} {split}" for split, size in manifest.split_sizes.items())
    resolution = f"{manifest.metres_per_pixel:.3g} m a pixel" if manifest.metres_per_pixel else "unknown"
    return [
        f"{manifest.name} ({manifest.source_format}): {splits}",
        *(f"Held out for {split}: {places}" for split, places in manifest.place_names.items()),
        f"Bands: {', '.join(map(str, manifest.bands))}",
        f"Ground resolution: {resolution}",
    ]


def findings(manifest: Manifest) -> list[str]:
    """Return the lines of ingest's summary that say what it left out, and what to check."""
    lines = [f"Annotations: {manifest.annotation_counts}"] if manifest.annotation_counts else []
    lines += [f"Skipped: {entry.reason}" for entry in manifest.skipped]
    return lines + [f"Note: {note}" for note in manifest.notes]


def audit_page(manifest: Manifest, locate: Callable[[str], Path]) -> str:
    """Render the page as HTML. `locate` finds a sample's pixel file."""

    def rgb_of(pixels: np.ndarray) -> np.ndarray:
        return to_rgb(convert_bands(pixels, manifest.bands, manifest.bands), band_names(manifest.bands))

    def picture(sample: Sample) -> tuple[str, str]:
        pixels, _ = read_overview(locate(sample.file), THUMBNAIL_SIDE * 2)
        return html.data_uri(thumbnail(rgb_of(pixels))), _caption(sample)

    def views(sample: Sample) -> list[View]:
        file, size = locate(sample.file), (sample.width, sample.height)

        def read(box: Box | None) -> tuple[np.ndarray, dict[str, np.ndarray]]:
            pixels, labels = read_pixels(file, box) if box else read_overview(file, OVERVIEW_SIDE)
            return rgb_of(pixels), {"Label": labels}

        return image_views(_caption(sample), size, read, manifest.classes, sample.metres_per_pixel)

    samples = manifest.images
    by_name = {sample.name: sample for sample in samples}
    groups: dict[str, Counter[str]] = defaultdict(Counter)
    for sample in manifest.samples:
        groups[sample.group][sample.split] += 1
    pixels = {split: manifest.class_pixels(split) for split in manifest.split_sizes}
    totals = manifest.class_pixels()
    rotated = [sample for sample in samples if sample.exif_rotated]
    return html.render(
        "audit.html",
        manifest=manifest,
        totals=totals,
        images=[sum(bool(sample.class_pixels[index]) for sample in samples) for index in range(len(totals))],
        shares={split: [count / sum(counts) for count in counts] for split, counts in pixels.items()},
        split_shares={split: sum(counts) / sum(totals) for split, counts in pixels.items()},
        ignored=1 - sum(totals) / sum(sample.width * sample.height for sample in samples),
        sizes=Counter((sample.width, sample.height) for sample in samples).most_common(),
        shared=shared_ground(manifest.samples),
        maps=_maps(manifest),
        sequence=_sequence(manifest),
        groups=list(groups.items()),
        overlays=[view for sample in _examples(samples, totals) for view in views(sample)],
        rotated=[view for sample in rotated[:ROTATED_OVERLAYS] for view in views(sample)],
        duplicates=[
            picture(by_name[name]) for names in manifest.duplicates[:DUPLICATE_PICTURES] for name in names[:2]
        ],
        most_rows=MOST_ROWS,
    )


def _caption(sample: Sample) -> str:
    return sample.name if sample.blocks else f"{sample.name} ({sample.split})"


def _maps(manifest: Manifest) -> dict[str, list[tuple[str, str, tuple[float, ...]]]]:
    """Return, for each site, every split with the SVG path and the bounds of its ground."""
    maps = defaultdict(list)
    for area in manifest.split_map:
        shape = shapely.from_wkt(area.outline)
        rings = map(shapely.get_coordinates, shapely.get_rings(shapely.get_parts(shape)))
        path = "".join("M" + " ".join(f"{x:g},{y:g}" for x, y in ring) + "Z" for ring in rings)
        maps[area.site].append((str(area.split), path, shape.bounds))
    return maps


def _sequence(manifest: Manifest) -> list[tuple[str, list[str]]]:
    """Return the images in the order of their names, as runs of one split, unless blocks say it all."""
    images = [image for image in manifest.images if not image.blocks]
    if len(images) < len(manifest.images) and not any(image.is_held_out for image in images):
        return []
    images.sort(key=lambda image: natural_order(image.name))
    return [(split, [image.name for image in run]) for split, run in groupby(images, lambda i: i.split)]


def _examples(samples: Sequence[Sample], totals: list[int]) -> list[Sample]:
    """The best example of each of the rarest classes, then samples from all over the dataset."""
    rarest = sorted((index for index, total in enumerate(totals) if total), key=totals.__getitem__)
    best = [max(samples, key=lambda sample: sample.class_pixels[index]) for index in rarest[: OVERLAYS // 2]]
    spread = [samples[step * len(samples) // OVERLAYS] for step in range(OVERLAYS)]
    return list(dict.fromkeys([*best, *spread[::2], *spread[1::2]]))[:OVERLAYS]
