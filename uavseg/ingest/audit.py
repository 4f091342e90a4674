"""The audit page: what a dataset holds, and what a person should check before training on it."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from uavseg.data.dataset import Manifest, Sample, shared_ground
from uavseg.data.pixels import read_overview
from uavseg.imaging.bands import band_names, convert_bands, to_rgb
from uavseg.imaging.overlay import THUMBNAIL_SIDE, overlay, thumbnail
from uavseg.reports import html

OVERLAYS = 12
ROTATED_OVERLAYS = 4
DUPLICATE_PICTURES = 4
MOST_ROWS = 500


def audit_page(manifest: Manifest, locate: Callable[[str], Path]) -> str:
    """Render the page as HTML. `locate` finds a sample's pixel file."""

    def picture(sample: Sample, tinted: bool = True) -> tuple[str, str]:
        pixels, labels = read_overview(locate(sample.file), THUMBNAIL_SIDE * 2)
        rgb = to_rgb(convert_bands(pixels, manifest.bands, manifest.bands), band_names(manifest.bands))
        rgb, labels = thumbnail(rgb), thumbnail(labels)
        shown = overlay(rgb, labels, manifest.classes) if tinted else rgb
        return html.data_uri(shown), f"{sample.name} ({sample.split})"

    samples = manifest.samples
    by_name = {sample.name: sample for sample in samples}
    groups: dict[str, Counter[str]] = defaultdict(Counter)
    for sample in samples:
        groups[sample.group][sample.split] += 1
    pixels = {split: manifest.class_pixels(split) for split in manifest.split_sizes}
    totals = manifest.class_pixels()
    return html.render(
        "audit.html",
        manifest=manifest,
        totals=totals,
        images=[sum(bool(sample.class_pixels[index]) for sample in samples) for index in range(len(totals))],
        shares={split: [count / sum(counts) for count in counts] for split, counts in pixels.items()},
        ignored=1 - sum(totals) / sum(sample.width * sample.height for sample in samples),
        sizes=Counter((sample.width, sample.height) for sample in samples).most_common(),
        places=Counter(split for split, _ in {(sample.split, sample.place) for sample in samples}),
        shared=shared_ground(samples),
        groups=list(groups.items()),
        overlays=[picture(sample) for sample in _examples(samples, totals)],
        rotated=[picture(sample) for sample in [s for s in samples if s.exif_rotated][:ROTATED_OVERLAYS]],
        duplicates=[
            picture(by_name[name], tinted=False)
            for names in manifest.duplicates[:DUPLICATE_PICTURES]
            for name in names[:2]
        ],
        most_rows=MOST_ROWS,
    )


def _examples(samples: Sequence[Sample], totals: list[int]) -> list[Sample]:
    """The best example of each of the rarest classes, then samples from all over the dataset."""
    rarest = sorted((index for index, total in enumerate(totals) if total), key=totals.__getitem__)
    best = [max(samples, key=lambda sample: sample.class_pixels[index]) for index in rarest[: OVERLAYS // 2]]
    spread = [samples[step * len(samples) // OVERLAYS] for step in range(OVERLAYS)]
    return list(dict.fromkeys([*best, *spread[::2], *spread[1::2]]))[:OVERLAYS]
