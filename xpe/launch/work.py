"""Train one cohort, so that no run's failure costs another its result. Local sweeps and SLURM workers both do."""

import logging
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path
from threading import RLock

from tqdm import tqdm

from xpe.errors import is_full_disk, one_line
from xpe.runs.plan import Item
from xpe.training.journal import Journal
from xpe.training.loop import Trainer

tqdm.set_lock(RLock())  # its own is a semaphore, which starts a further process and leaks on a kill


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
        journal = Journal(trainer.store, {item.run.id: item.label for item in cohort})
        return trainer.train([item.run for item in cohort], journal)
    except Exception as error:
        if isinstance(error, InterruptedError) or is_full_disk(error):  # no fault of these runs
            raise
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
