"""How often the 95% intervals of `uavseg assess` hold the truth, by simulation on real masks.

    python benchmarks/area_intervals.py MODEL DATASET --points 150 --draws 1000

Each held-out image of DATASET is a site, with the model's mask as its map and its labels as the truth. Points
are drawn as `uavseg sample` draws them. A case is one class that one site has. The usual intervals, of 1.96
standard errors (Wald), are counted beside those of uavseg.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from uavseg import api
from uavseg.data.dataset import Dataset
from uavseg.evaluation.protocols import PROTOCOLS
from uavseg.evaluation.scoring import score_samples
from uavseg.survey import estimator
from uavseg.survey.sampling import allocate
from uavseg_cli.options import table

RARE = 0.02
"""A class is rare on a site if it covers less than this share."""
DRAWS_FOR_ACCURACIES = 200


def holds(estimate: estimator.Estimate, truth: float) -> bool:
    return estimate.low - 1e-12 <= truth <= estimate.high + 1e-12


def coverages(pixels: np.ndarray, points: int, draws: int) -> Iterator[tuple[str, float]]:
    """Yield each kind of interval with its coverage, for a site's `pixels` by mapped and by true class."""
    rng, weights = np.random.default_rng(0), pixels.sum(1) / pixels.sum()
    sizes = allocate(pixels.sum(1), points)
    samples = np.stack(
        [rng.multivariate_hypergeometric(row, size, draws) for row, size in zip(pixels, sizes, strict=True)],
        1,
    )
    few = samples[:DRAWS_FOR_ACCURACIES]
    overall = pixels.trace() / pixels.sum()
    yield "overall accuracy", np.mean([holds(estimator.overall_accuracy(weights, c), overall) for c in few])
    for index in np.flatnonzero(pixels.sum(0)):
        truth = pixels[:, index].sum() / pixels.sum()
        kind = f"area of a {'rare' if truth < RARE else 'common'} class"
        _, first, repeats = np.unique(samples[..., index], return_index=True, return_counts=True, axis=0)
        held = [holds(estimator.area_share(weights, counts, index), truth) for counts in samples[first]]
        yield kind, np.average(held, weights=repeats)
        shares = samples[..., index] / np.maximum(1, sizes)
        errors = np.sqrt((shares * (1 - shares) / np.maximum(1, sizes - 1)) @ weights**2)
        yield f"{kind}, Wald", np.mean(abs(shares @ weights - truth) <= estimator.Z * errors + 1e-12)
        recall = pixels[index, index] / pixels[:, index].sum()
        if given := list(filter(None, (estimator.producers_accuracy(weights, c, index) for c in few))):
            misses = sum(not holds(estimate, recall) for estimate in given)
            yield "producer's accuracy", 1 - misses / len(few)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model")
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--points", type=int, default=150)
    parser.add_argument("--draws", type=int, default=1000)
    arguments = parser.parse_args()
    dataset, sites, found = Dataset.open(arguments.dataset), [], defaultdict(list)
    model = api.load_model(arguments.model)
    score_samples(model, dataset, dataset.held_out, PROTOCOLS["standard"], lambda i: sites.append(i.matrix.T))
    for pixels in sites:
        for kind, coverage in coverages(pixels, arguments.points, arguments.draws):
            found[kind].append(100 * coverage)
    rows = (
        [kind, len(each), f"{np.mean(each):.1f}", f"{min(each):.1f}", np.count_nonzero(np.less(each, 90))]
        for kind, each in sorted(found.items())
    )
    print(f"{len(sites)} sites, {arguments.points} points, {arguments.draws} draws")
    print(table(["interval", "cases", "mean coverage %", "worst %", "cases under 90%"], rows))


if __name__ == "__main__":
    main()
