"""Packing frames for an annotation tool."""

from typing import TYPE_CHECKING

from uavseg.errors import UserError, choose
from uavseg.storage.paths import Location, local_output, storage_path

if TYPE_CHECKING:
    from uavseg.labelling.pack import Pack


def pack(
    source: Location, out: Location, count: int = 80, format: str = "cvat", remove: bool = False
) -> "Pack":
    """Pack the frames most worth labelling, with their masks as model-labelled drafts.

    Args:
        source: Where an endpoint captures frames, or an output folder of `predict`.
        out: The zip archive for CVAT, or the folder for Label Studio. It must not exist yet.
        count: The most frames to pack.
        format: `cvat` or `label-studio`.
        remove: Delete the packed frames from the capture, so that the next pack holds others.
    """
    from uavseg.labelling.pack import WRITERS, captured_candidates, write_pack
    from uavseg.labelling.store import CaptureStore
    from uavseg.prediction.photos.drafts import predicted_candidates

    choose("format", format, WRITERS)
    if count < 1:
        raise UserError(f"A pack cannot hold {count} frames. Give a count of 1 or more.")
    # Label Studio's export is saved into its pack, so an earlier pack may hold somebody's work.
    if (target := local_output(out).absolute()).exists():
        raise UserError(f"{out} exists already. Move it away, or give another --out.")
    store = CaptureStore(storage_path(source))
    if not (candidates := captured_candidates(store) or predicted_candidates(store.location)):
        raise UserError(
            f"There are no frames at {source}. Give the location that an endpoint captures to, or the output "
            "folder of `uavseg predict` on photos."
        )
    if remove and not store.entries:
        raise UserError(f"--remove is for captured frames, and {source} holds predictions. Leave it out.")
    packed = write_pack(candidates, target, count, format)
    if remove:
        store.remove(packed.frames)
    return packed
