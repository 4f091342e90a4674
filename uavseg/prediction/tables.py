"""The columns that the tables of photos and of videos share."""

from collections.abc import Sequence

from uavseg.inference.unfamiliar import is_unfamiliar

UNFAMILIAR_COLUMNS = ("unfamiliar", "unfamiliarity")


def unfamiliar_cells(score: float | None) -> tuple[str, float | None]:
    """Return the cells of the `UNFAMILIAR_COLUMNS`, which are empty for an image that was not judged."""
    return "" if score is None else str(is_unfamiliar(score)).lower(), score


def shares(pixels: Sequence[int]) -> list[float]:
    """Return each pixel count as a fraction of their sum."""
    total = max(1, sum(pixels))
    return [round(count / total, 6) for count in pixels]
