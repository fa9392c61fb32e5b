"""Work through a plan in this process."""

import sys
from collections.abc import Sequence
from dataclasses import replace

from tqdm import tqdm

from xpe.launch.cost import flop
from xpe.launch.work import work
from xpe.runs.plan import Item, next_cohorts, plan
from xpe.runs.study import Study
from xpe.settings import Run
from xpe.training.loop import Trainer


def sweep(studies: Sequence[Study], trainer: Trainer) -> None:
    """Train all that the studies lack. Other processes may be at work in the same folder."""
    store = trainer.store
    tried: set[str] = set()
    spent: dict[str, float] = {}
    layout = "{percentage:3.0f}%|{bar}| {elapsed} spent, {remaining} left"
    with tqdm(bar_format=layout, smoothing=0, miniters=0, mininterval=0.5 if sys.stderr.isatty() else 20) as bar:

        def on_progress(run: Run, share: float | None) -> None:
            before, spent[run.id] = spent.get(run.id, 0.0), flop(run, share)
            bar.update(min(spent[run.id] - before, bar.total - bar.n))

        trainer = replace(trainer, on_progress=on_progress)

        def wanted(item: Item) -> bool:
            return not item.finished(store) and item.run.id not in tried

        while cohorts := next_cohorts(items := plan(studies, store), wanted):
            left = [item.run for item in items if wanted(item)]
            bar.total = bar.n + sum(map(flop, left))
            # First the cohorts that no other process has, then wait for the rest.
            for wait in (False, True):
                for cohort in cohorts:
                    if cohort[0].run.id not in tried and work(cohort, trainer, wait):
                        for item in cohort:
                            tried.add(item.run.id)
                            on_progress(item.run, None)
