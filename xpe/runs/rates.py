"""How an arm's rate is chosen, and at which rates a comparison is checked. docs/method.md gives the reasons."""

from collections.abc import Collection

from xpe.runs.metrics import rank
from xpe.runs.store import Store
from xpe.runs.study import Study
from xpe.settings import Arm


def chosen_rates(study: Study, store: Store) -> dict[str, float | None]:
    return {name: chosen_rate(study, arm, store) for name, arm in study.experiment.arms.items()}


def chosen_rate(study: Study, arm: Arm, store: Store) -> float | None:
    """The best rate on dev over the search seeds, or None until the search is complete. If all diverged, the lowest."""
    if len(grid := study.grid(arm)) == 1:
        return grid[0]
    ranks = {}
    for rate, runs in study.search(arm).items():
        records = [record for run in runs if (record := store.record(run))]
        if len(records) < len(runs):
            return None
        each = [rank(record.dev, study.rate_metric) for record in records]
        ranks[rate] = [sum(column) for column in zip(*each, strict=True)]
    return min(ranks, key=ranks.__getitem__)


def rates_to_match(study: Study, names: Collection[str], chosen: dict[str, float | None]) -> list[dict[str, float]]:
    """If a comparison's arms chose different rates: for each of those rates, all the arms at it. Otherwise nothing.

    Counts and trees have grids of their own, and keep what they chose.
    """
    own = {name: rate for name in names if (rate := chosen[name]) is not None}
    if own.keys() != set(names):
        return []
    sharing = [name for name in own if not study.experiment.arms[name].departure.grid]
    rates = sorted({own[name] for name in sharing})
    return [own | dict.fromkeys(sharing, rate) for rate in rates] if len(rates) > 1 else []
