"""Work through a plan in this process, so that no run's failure costs another its result."""

import logging
import sys
import traceback
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tqdm import tqdm

from xpe.cost import flop
from xpe.errors import one_line
from xpe.plan import Item, next_cohorts, plan
from xpe.settings import Run
from xpe.study import Study
from xpe.train import Trainer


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
        while cohorts := next_cohorts(items := plan(studies, store), store, lambda run: run.id in tried):
            left = [item.run for item in items if not item.finished(store) and item.run.id not in tried]
            bar.total = bar.n + sum(map(flop, left))
            # First the cohorts that no other process has, then wait for the rest.
            for wait in (False, True):
                for cohort in cohorts:
                    if cohort[0].run.id not in tried and work(cohort, trainer, wait):
                        for item in cohort:
                            tried.add(item.run.id)
                            on_progress(item.run, None)


def work(cohort: Sequence[Item], trainer: Trainer, wait: bool = True, log: Path | None = None) -> bool:
    """Train a cohort's unfinished runs, or record why not. False if another process holds them."""
    with trainer.store.claim([item.run for item in cohort], wait) as claimed:
        if claimed:
            _attempt(cohort, trainer, log)
    return claimed


def _attempt(cohort: Sequence[Item], trainer: Trainer, log: Path | None) -> None:
    """A cohort that fails, for lack of memory or through one bad run, goes on in halves from its checkpoints."""
    cohort = [item for item in cohort if not item.finished(trainer.store)]
    if not cohort:
        return
    try:
        for item in cohort:
            logging.getLogger(__name__).info("Training %s (%s, seed %d)", item.run.id, item.label, item.run.seed)
            trainer.store.forget_failure(item.run)
        if cohort[0].run.arm.control == "trees":
            tqdm.write("Fitting boosted trees on the CPU. The time left does not count them.", file=sys.stderr)
        return trainer.train([item.run for item in cohort])
    except InterruptedError:
        raise
    except Exception as error:
        cause, trace = one_line(error), traceback.format_exc()
    # Out here the exception is gone, and with it the frames that held the cohort's memory.
    if len(cohort) == 1:
        tqdm.write(f"{cohort[0].label}, seed {cohort[0].run.seed}, failed: {cause}", file=sys.stderr)
        if log:
            print(trace, file=sys.stderr)
        trainer.store.fail(cohort[0].run, cause, trace, log)
    else:
        tqdm.write(f"Splitting a cohort of {len(cohort)} after {cause}", file=sys.stderr)
        _attempt(cohort[: len(cohort) // 2], trainer, log)
        _attempt(cohort[len(cohort) // 2 :], trainer, log)
