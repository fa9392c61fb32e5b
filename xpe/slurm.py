"""A sweep on SLURM: a driver submits an array of workers, one for each cohort, then itself to follow them."""

import io
import logging
import os
import signal
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import redirect_stderr
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from threading import Event
from typing import Any

import submitit

from xpe.cluster import Site
from xpe.errors import UserError, one_line
from xpe.jobs import ENDED, Job, job_states, largest_array, read_ledger, write_ledger
from xpe.options import Options
from xpe.plan import Item, next_cohorts, plan
from xpe.report import write_report
from xpe.settings import Run, digest
from xpe.store import CHECKPOINT, Store
from xpe.study import Study

ATTEMPTS = 3  # jobs that a run may fail in without getting further
REQUEUES = 100  # time limits that one job may run into


def start(studies: Sequence[Study], options: Options, site: Site) -> None:
    options = replace(options, results=options.store.root.parent)
    name = "xpe-" + digest([str(options.store.root), *(study.name for study in studies)])[:6]
    Driver(name, studies, options, site).advance(first=True)


@dataclass(frozen=True)
class Driver:
    name: str  # of all the sweep's jobs
    studies: Sequence[Study]
    options: Options
    site: Site

    def __call__(self) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)  # submitit ignores it, and a cancelled driver must not submit
        self.advance(first=False)

    def advance(self, first: bool) -> None:
        """Submit what can run now and is in no queue. When there is nothing left to wait for, report."""
        store = self.options.store
        with store.lock("slurm"):
            ledger, states = read_ledger(store), _job_states()
            items = plan(self.studies, store)
            jobs = {
                item.run: ledger[item.run.id] for item in items if item.run.id in ledger and not item.finished(store)
            }
            ended = {run: job for run, job in jobs.items() if job.state(states) in ENDED}
            live = jobs.keys() - ended.keys()
            if first:  # a person asked again, so earlier failures and cancellations no longer count
                ledger = {run_id: job for run_id, job in ledger.items() if run_id not in {run.id for run in ended}}
                ended = {}
            if any(job.sweep == self.name and job.state(states) == "CANCELLED" for job in ended.values()):
                print("The sweep was cancelled. Submit it again to resume.")
                return
            attempts = {run: job.attempt for run, job in ended.items() if job.checkpoint == _saved_at(store, run)}
            crashed = {run for run in attempts if not store.failure(run)}  # its process died without a word
            for run in crashed:
                if attempts[run] >= ATTEMPTS:
                    store.fail(
                        run, f"job {ended[run].id} ended as {ended[run].state(states)}", "", Path(ended[run].log)
                    )

            due = next_cohorts(items, store, lambda run: attempts.get(run, 0) >= ATTEMPTS)
            follow = {jobs[item.run].id for cohort in due for item in cohort if item.run in live}
            cohorts: list[list[Item]] = []
            for cohort in due:
                cohort = [item for item in cohort if item.run not in live]
                # Any run of a cohort may be the one that kills its process, so each gets its last attempt alone.
                alone = any(item.run in crashed and attempts[item.run] == ATTEMPTS - 1 for item in cohort)
                cohorts += [[item] for item in cohort] if alone else [cohort] * bool(cohort)
            cohorts = cohorts[: largest_array()]  # the next driver takes the rest
            workers = [Worker(cohort, self.options) for cohort in cohorts]
            submitted = self._submit(workers, self.site.worker(gpu=self.options.device != "cpu"))
            for cohort, job in zip(cohorts, submitted, strict=True):
                follow.add(job.job_id)
                for run in (item.run for item in cohort):
                    store.forget_failure(run)
                    attempt = attempts.get(run, 0) + 1
                    ledger[run.id] = Job(job.job_id, str(job.paths.stdout), self.name, attempt, _saved_at(store, run))
            write_ledger(store, ledger)
            if follow:
                arrays = sorted({job_id.partition("_")[0] for job_id in follow})
                (driver,) = self._submit([self], self.site.driver() | {"dependency": ":".join(["afterany", *arrays])})
                print(f"Submitted {len(cohorts)} cohorts. Job {driver.job_id} goes on after {', '.join(arrays)}.")
                print(f"To stop the sweep: scancel --name={self.name}")
                return
        print(write_report(store, self.studies))

    def _submit(self, calls: Sequence[Callable[[], None]], parameters: dict[str, Any]) -> list[submitit.Job]:
        executor = submitit.SlurmExecutor(self.options.store.root / "slurm", max_num_timeout=REQUEUES)
        executor.update_parameters(job_name=self.name, **parameters)
        # A job's own SLURM_* would confuse its children's srun, but these two say where the cluster is.
        where = {name: os.environ[name] for name in ("SLURM_CONF", "SLURM_CONF_SERVER") if name in os.environ}
        try:
            with submitit.helpers.clean_env(), redirect_stderr(io.StringIO()):  # the error repeats what sbatch said
                os.environ.update(where)
                return executor.submit_array(calls) if calls else []
        except submitit.core.utils.FailedJobError as error:
            raise UserError(f"SLURM refused the job; see docs/slurm.md: {' '.join(str(error).split())}") from error


class Worker(submitit.helpers.Checkpointable):
    """Trains one cohort. Warned of its time limit or preemption, it saves after the step in hand and is requeued."""

    def __init__(self, cohort: Sequence[Item], options: Options) -> None:
        self.cohort, self.options = cohort, options

    def __call__(self) -> None:
        stop, requeue, store = Event(), Event(), self.options.store

        def note(events: Sequence[Event], *_: object) -> None:
            for event in events:
                event.set()

        # submitit's own handler would requeue at once, in the middle of a step.
        submitit_handler: Any = signal.signal(signal.SIGUSR2, partial(note, [requeue, stop]))
        signal.signal(signal.SIGTERM, partial(note, [stop]))
        from xpe import hardware
        from xpe.sweep import work
        from xpe.train import Trainer

        logging.basicConfig(format="%(asctime)s %(message)s")
        logging.getLogger("xpe").setLevel("INFO")
        log = submitit.JobEnvironment().paths.stdout
        try:
            chosen = hardware.choose(self.options.device.replace("auto", "cuda"), self.options.precision)
        except UserError as error:
            for item in self.cohort:
                store.fail(item.run, one_line(error), traceback.format_exc(), log)
            raise
        try:
            work(self.cohort, Trainer(store, chosen, self.options.checkpoint_every, stop), log=log)
        except InterruptedError:
            print("Saved a checkpoint, as asked by a signal.")
            if requeue.is_set():
                submitit_handler(signal.SIGUSR2, None)
            raise


def _saved_at(store: Store, run: Run) -> int | None:
    path = store.path(run.id, CHECKPOINT)
    return path.stat().st_mtime_ns if path.exists() else None


def _job_states() -> dict[str, str]:
    """Taking a silent controller for an empty queue would submit everything twice, so wait for an answer."""
    for pause in (0, 5, 30, 120):
        time.sleep(pause)
        if (states := job_states()) is not None:
            return states
    raise UserError("squeue does not answer; submit the sweep again when it does")
