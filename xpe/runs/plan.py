"""Which runs the studies still need, in which order, and in which cohorts."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from math import ceil

from xpe.runs.rates import chosen_rates, rates_to_match
from xpe.runs.store import Store
from xpe.runs.study import Study
from xpe.settings import Run

SEARCH, SEEDS, TUNING = range(3)
LARGEST_COHORT = 16  # bounds the memory of trained weights and optimiser state; passes bound that of activations


@dataclass(frozen=True)
class Item:
    run: Run
    label: str  # the study and arm that first asked for it
    stage: int
    ready: bool = True  # False: it waits for a search, whose middle rate stands in, or for the run it starts from
    with_weights: bool = False  # another run is waiting to start from its weights

    def finished(self, store: Store) -> bool:
        return self.ready and store.finished(self.run, self.with_weights)


def plan(studies: Iterable[Study], store: Store) -> list[Item]:
    """Every run that the studies need, finished or not, once each."""
    items: dict[tuple[str, bool], Item] = {}
    for study in studies:
        for item in _needed(study, store):
            key = item.run.id, item.ready
            first = items.get(key, item)
            items[key] = replace(first, with_weights=first.with_weights or item.with_weights)
    return [item for (run_id, ready), item in items.items() if ready or (run_id, True) not in items]


def next_cohorts(
    items: Sequence[Item], wanted: Callable[[Item], bool], largest: int = LARGEST_COHORT
) -> list[list[Item]]:
    """The `wanted` runs of the earliest stage that has any.

    Cohorts are cut before the other runs are left out, so a restarted sweep stacks what an undisturbed one does.
    """
    for stage in (SEARCH, SEEDS, TUNING):
        alike = defaultdict(list)
        for item in items:
            if item.stage == stage and item.ready:
                alike[item.run.cohort].append(item)
        cohorts = []
        for group in alike.values():
            n = ceil(len(group) / largest)
            for part in (group[i::n] for i in range(n)):
                if todo := [item for item in part if wanted(item)]:
                    cohorts.append(todo)
        if cohorts:
            return cohorts
    return []


def _needed(study: Study, store: Store) -> Iterator[Item]:
    experiment, chosen = study.experiment, chosen_rates(study, store)
    for name, arm in experiment.arms.items():
        grid, rate = study.grid(arm), chosen[name]
        if len(grid) > 1:
            yield from (
                Item(run, f"{study.name}: {name}", SEARCH) for runs in study.search(arm).values() for run in runs
            )
        yield from _on_all_seeds(study, name, rate or grid[len(grid) // 2], store, ready=rate is not None)
        if experiment.stability and (common := chosen[experiment.reference(name)]):
            yield from _on_all_seeds(study, name, common, store)
    if study.cross_checked:
        for terms in [*experiment.pairs.values(), *experiment.contrasts.values()]:
            for matched in rates_to_match(study, terms, chosen):
                for name, rate in matched.items():
                    yield from _on_all_seeds(study, name, rate, store)


def _on_all_seeds(study: Study, name: str, rate: float, store: Store, ready: bool = True) -> Iterator[Item]:
    """An arm's runs at one rate, and the runs that are tuned from them."""
    label = f"{study.name}: {name}"
    for seed in range(study.seeds):
        run = study.run(study.experiment.arms[name], seed, rate)
        children = study.tuned(run)
        waiting = not all(store.finished(child) for child in children)
        yield Item(run, label, SEEDS, ready, with_weights=waiting)
        record = store.record(run) if ready else None
        if not record or not record.diverged:
            can_start = record is not None and store.finished(run, with_weights=waiting)
            yield from (Item(child, f"{label} on {child.arm.sources}", TUNING, can_start) for child in children)
