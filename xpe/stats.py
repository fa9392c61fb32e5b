"""Statistics as pure functions on arrays. docs/method.md gives the formulas."""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import brentq
from scipy.special import chdtri, ndtr, stdtrit

ALPHA, POWER = 0.05, 0.8
BLOCKS = 50  # of the jackknife


@dataclass(frozen=True)
class Difference:
    estimate: float
    low: float
    high: float
    p: float


def paired_difference(a: ArrayLike, b: ArrayLike, weights: ArrayLike | None = None) -> Difference:
    """The mean of a − b, for scores (seeds, units) paired on both axes, with Banerjee's 95% interval.

    Seeds and units are both treated as samples. `p` is the level at which the interval would touch zero.
    One seed says nothing about seed noise, so its interval is infinite. One unit gives the paired t interval.
    """
    d, w = _differences(a, b, weights)
    estimate = float(d.mean(axis=0) @ w)
    if len(d) == 1:
        return Difference(estimate, -np.inf, np.inf, 1.0)
    variances, degrees = _components(d, w)

    half_width = partial(_half_width, variances, degrees)
    smallest = 1e-30
    if estimate == 0 or half_width(smallest) <= abs(estimate):
        p = 1.0 if estimate == 0 else 0.0
    else:
        p = float(np.exp(brentq(lambda x: half_width(np.exp(x)) - abs(estimate), np.log(smallest), 0.0)))
    return Difference(estimate, estimate - half_width(ALPHA), estimate + half_width(ALPHA), p)


def seeds_to_settle(a: ArrayLike, b: ArrayLike, weights: ArrayLike | None, margin: float, family: int = 1) -> float:
    """The seeds with which a new study on this test set has an 80% chance of a verdict, if the estimates are true.

    It is infinite where the noise of the test units alone rules one out, and NaN with one seed. Of a `family` of
    comparisons, this one is taken to meet Holm's strictest level.
    """
    d, w = _differences(a, b, weights)
    if len(d) == 1:
        return np.nan
    size, (variances, degrees) = abs(d.mean(axis=0) @ w), _components(d, w)

    def enough(seeds: int) -> bool:
        spread = np.sqrt(variances[0] * len(d) / seeds) + 1e-15
        # The new study's own estimate of that spread is random too.
        seen = spread**2 * chdtri(seeds - 1, (np.arange(200) + 0.5) / 200) / (seeds - 1)

        def half_widths(alpha: float) -> np.ndarray:
            from_units = _half_width(variances[1:], degrees[1:], alpha) ** 2
            return np.sqrt(seen * stdtrit(seeds - 1, alpha / 2) ** 2 + from_units)

        def within(limit: np.ndarray) -> np.ndarray:
            return ndtr((limit - size) / spread) - ndtr((-limit - size) / spread)

        significant = half_widths(ALPHA / family)
        equivalent = (margin - half_widths(ALPHA)).clip(0, significant)
        return bool((within(equivalent) + 1 - within(significant)).mean() >= POWER)

    candidates = range(2, 10**6)
    return float(candidates[bisect_left(candidates, True, key=enough)]) if enough(candidates[-1]) else np.inf


def holm(p: ArrayLike) -> np.ndarray:
    """Holm's step-down adjustment of a family of p-values."""
    p = np.asarray(p, float)
    order = np.argsort(p)
    adjusted = np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1))
    return np.minimum(adjusted, 1)[np.argsort(order)]


def verdict(low: float, high: float, p_holm: float, margin: float, higher_is_better: bool) -> str:
    if -margin <= low and high <= margin:
        return "equivalent"
    if p_holm < ALPHA:
        return "better" if (low + high > 0) == higher_is_better else "worse"
    return "inconclusive"


def _differences(a: ArrayLike, b: ArrayLike, weights: ArrayLike | None) -> tuple[np.ndarray, np.ndarray]:
    """a − b on the units that have weight, and their weights as shares."""
    a, b = np.asarray(a, float), np.asarray(b, float)
    if a.ndim != 2 or a.shape != b.shape or not a.size:
        raise ValueError(f"a and b must have one shape (seeds, units), not {a.shape} and {b.shape}")
    if not (np.isfinite(a).all() and np.isfinite(b).all()):
        raise ValueError("a and b must be finite")
    w = np.ones(a.shape[1]) if weights is None else np.asarray(weights, float)
    if w.shape != a.shape[1:] or not np.isfinite(w).all() or (w < 0).any() or not w.any():
        raise ValueError("weights must hold a finite, non-negative number for each unit, and not only zeros")
    return (a - b)[:, w > 0], w[w > 0] / w.sum()


def _half_width(variances: np.ndarray, degrees: np.ndarray, alpha: float) -> float:
    return float(np.sqrt(variances @ stdtrit(degrees, alpha / 2) ** 2))


def _components(d: np.ndarray, w: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The variance of the weighted mean that comes from seeds and from units, and the degrees of freedom of each."""
    seeds, units = d.shape
    by_seed, by_unit = d @ w, d.mean(axis=0)
    from_seeds = by_seed.var(ddof=1) / seeds
    if units == 1:
        return np.array([from_seeds]), np.array([seeds - 1])
    residual = (d - by_seed[:, None]).var(axis=0, ddof=1) / seeds  # already counted in the spread of the seeds
    if from_seeds < 1e-20:  # accuracies come in steps, so a few seeds can tie by chance; that is no proof of no noise
        from_seeds = w**2 @ residual
    shrinkage = 1 - 2 * w + w @ w  # a heavy unit pulls the mean towards itself, and so hides its own deviation
    from_units = w**2 @ (((by_unit - by_seed.mean()) ** 2 - residual) / np.maximum(shrinkage, 1e-12))
    effective_units = (w @ w) ** 2 / (w**4).sum()
    return np.array([from_seeds, max(from_units, 0)]), np.array([seeds - 1, max(effective_units - 1, 1)])


def blocks_of(units: np.ndarray, telling: np.ndarray) -> np.ndarray:
    """A block for each example, such that a unit's examples share one and each has a unit with a `telling` example."""
    names, unit = np.unique(units, return_inverse=True)
    has_one = np.bincount(unit, telling, len(names)) > 0
    place = np.argsort(np.argsort(~has_one, kind="stable"))
    return (place % max(1, min(BLOCKS, int(has_one.sum()))))[unit]


def pseudo_values(measure: Callable[[np.ndarray], float], blocks: np.ndarray) -> np.ndarray:
    """A score for each block, for a measure that is no mean: the jackknife's, around the measure of all examples.

    `measure` takes a mask of the examples. The scores vary as the measure would over samples of units.
    """
    n, whole = blocks.max() + 1, measure(np.ones(len(blocks), bool))
    without = np.array([measure(blocks != block) for block in range(n)] if n > 1 else [whole])
    return whole + (n - 1) * (without.mean() - without)
