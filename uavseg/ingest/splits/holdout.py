"""Holds out the val and test splits, keeps earlier sides, and sets aside the buffer between them."""

from collections.abc import Sequence

import numpy as np

from uavseg.data.dataset import Sample, Split
from uavseg.errors import UserError, unknown_name_error
from uavseg.ingest.settings import IngestSettings
from uavseg.ingest.splits.choice import Chooser
from uavseg.ingest.splits.graph import OverlapGraph

TEST_FRACTION = 0.15
MIN_IMAGES_FOR_TEST, MIN_PLACES_FOR_TEST = 20, 5
PLACES_FOR_AN_INTERVAL = 3
MIN_TRAIN_SHARE = 0.4


def apply_val_groups(samples: Sequence[Sample], names: Sequence[str]) -> list[Sample]:
    """Return the samples with exactly the named groups as the val split. A test split stays."""
    groups = {sample.group.casefold(): sample.group for sample in samples if sample.split != "test"}
    for name in names:
        if name.casefold() not in groups:
            raise unknown_name_error("group", name, groups.values())
    held = {name.casefold() for name in names}
    if held == groups.keys():
        raise UserError("val_groups names every group, which leaves nothing to train on. Name fewer.")
    return [
        sample
        if sample.split == "test"
        else sample.model_copy(update={"split": "val" if sample.group.casefold() in held else "train"})
        for sample in samples
    ]


def fractions_to_hold_out(samples: Sequence[Sample], settings: IngestSettings) -> dict[Split, float]:
    """Return the splits that ingest is to take from the training images, with the share of each."""
    supplied = {sample.split for sample in samples}
    val = 0 if "val" in supplied else settings.val_fraction
    if settings.test_fraction and "test" in supplied:
        raise UserError("test_fraction cannot apply, since the source has a test split. Leave it out.")
    by_default = TEST_FRACTION if val and "test" not in supplied else 0
    test = by_default if settings.test_fraction is None else settings.test_fraction
    if settings.test_fraction and val + test >= 1:
        raise UserError("val_fraction and test_fraction leave nothing to train on. Give smaller ones.")
    fractions: dict[Split, float] = {"val": val, "test": test}
    return {split: share for split, share in fractions.items() if share and "train" in supplied}


def hold_out(
    samples: Sequence[Sample], graph: OverlapGraph, settings: IngestSettings, earlier: Sequence[Split | None]
) -> list[Split]:
    """Return each sample's split. Only training samples move.

    One with an `earlier` split keeps it, except that a held-out image joins the buffer if it turns out to
    overlap an earlier training image.
    """
    fractions = fractions_to_hold_out(samples, settings)
    splits = _Splitter(samples, graph, settings, earlier).run(fractions)
    is_poor = "val" not in splits or splits.count("train") < splits.count("buffer") / 2
    if is_poor and "val" in fractions and graph.has_edges:
        # A site too small for a buffer may still have images that do not overlap.
        closer = _Splitter(samples, graph.unbuffered(), settings, earlier).run(fractions)
        return max(splits, closer, key=lambda each: ("val" in each, each.count("train")))
    return splits


class _Splitter:
    """The splits while they are made. The pool is what the source gave to train, which alone may move."""

    def __init__(
        self,
        samples: Sequence[Sample],
        graph: OverlapGraph,
        settings: IngestSettings,
        earlier: Sequence[Split | None],
    ) -> None:
        self._samples, self._graph, self._settings = samples, graph, settings
        self._classes = np.array([sample.class_pixels for sample in samples]) > 0
        self._splits = np.array([sample.split for sample in samples], "<U6")
        self._pool = self._splits == "train"
        self._fixed = self._pool & np.array([split is not None for split in earlier])
        # A buffer image was never used, so it is free again once its neighbours are gone.
        self._fixed &= ~(graph.is_alone & np.array([split == "buffer" for split in earlier]))
        self._splits[self._fixed] = np.array(earlier)[self._fixed]
        self._trained_before = self._fixed & (self._splits == "train")
        self._is_trained_ground = graph.surroundings(self._trained_before)

    def run(self, fractions: dict[Split, float]) -> list[Split]:
        for split in fractions:
            self._extend(split)
        for split, fraction in fractions.items():
            before = self._splits.copy()
            self._splits[self._choose(split, fraction)] = split
            self._separate(split, self._splits != before)
            if not self._is_affordable(split, before):
                self._splits = before
        return list(self._splits.tolist())

    def _in(self, split: str) -> np.ndarray:
        return np.asarray(self._pool & (self._splits == split))

    def _free(self) -> np.ndarray:
        return np.asarray(self._in("train") & ~self._is_trained_ground)

    def _extend(self, split: Split) -> None:
        """New images of a held-out scene or of held-out ground are held out too."""
        if (held := self._in(split)).any():
            units = self._graph.units
            own_units = np.setdiff1d(units[held], units[self._fixed & ~held])
            self._splits[self._free() & (np.isin(units, own_units) | self._graph.surroundings(held))] = split
            self._separate(split, self._in(split))

    def _separate(self, split: Split, held: np.ndarray) -> None:
        """Move new training images near `held` to the buffer. To older images, `held` gives way itself."""
        graph, older = self._graph, self._fixed & ~self._in(split) & ~self._in("buffer")
        gives_way = held & (graph.with_copies(self._trained_before) | ~self._fixed & graph.with_copies(older))
        for image in np.flatnonzero(held if older.any() else []).tolist():
            others, _, overlapping = graph.neighbours(
                image, self._trained_before if self._fixed[image] else older
            )
            gives_way[image] |= overlapping.any() if self._fixed[image] else len(others) > 0
        self._splits[gives_way] = "buffer"
        held, movable = held & ~gives_way, self._in("train") & ~self._fixed
        near = graph.surroundings(held) & movable
        # In a crowd the graph holds only some of the edges.
        for image in np.flatnonzero(held).tolist():
            near[graph.neighbours(image, movable & ~near)[0]] = True
        self._splits[graph.with_copies(near) & movable] = "buffer"

    def _is_affordable(self, split: Split, before: np.ndarray) -> bool:
        """Whether the data allows what was just held out."""
        train, held = self._in("train"), self._in(split)
        if split == "val" or self._settings.test_fraction or (before[self._pool] == split).any():
            return bool(train.any())
        places, val_places, train_places = (
            self._graph.count_places(flags, divide=True) for flags in (held, self._in("val"), train)
        )
        trained_classes = self._classes[self._pool & (before == "train")].any(axis=0)
        return bool(
            self._pool.sum() >= MIN_IMAGES_FOR_TEST
            and places + val_places + train_places >= MIN_PLACES_FOR_TEST
            and not places < PLACES_FOR_AN_INTERVAL <= val_places
            and train.sum() >= max(held.sum() + self._in("val").sum(), MIN_TRAIN_SHARE * self._pool.sum())
            and (self._classes[train].any(axis=0) == trained_classes).all()
        )

    def _choose(self, split: Split, fraction: float) -> np.ndarray:
        train = self._in("train")
        # The test split gets three places where a site can be cut, or where they are under a third of all.
        is_rich = self._graph.count_places(self._pool) > 3 * PLACES_FOR_AN_INTERVAL
        wants_places = split == "test" and (is_rich or bool(self._graph.is_divisible[self._pool].all()))
        return Chooser(
            self._samples,
            self._graph,
            self._classes,
            train=train,
            free=self._free(),
            held=self._in(split),
            total=int((self._pool & ~self._in("buffer")).sum()),
            fraction=fraction,
            min_places=PLACES_FOR_AN_INTERVAL * wants_places,
            min_train=max(train.sum() / 2, MIN_TRAIN_SHARE * self._pool.sum()),
            seed=self._settings.seed,
        ).choose()
