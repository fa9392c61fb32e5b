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

import xpe
from xpe import settings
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
CODE_CHANGED = "xpe's code has changed since it was submitted; submit it again to go on with the code as it is now"


def code_version() -> str:
    """A queued job runs whatever code it finds, under the ids that the earlier code planned."""
    package = Path(xpe.__file__).parent
    files = sorted(path for path in package.rglob("*.py") if "experiments" not in path.relative_to(package).parts)
    return digest([settings.METHOD, *(path.read_text("utf-8") for path in files)])


def start(studies: Sequence[Study], options: Options, site: Site) -> None:
    options = replace(options, results=options.store.root.parent)
    name = "xpe-" + digest([str(options.store.root), *(study.name for study in studies)])[:6]
    Driver(name, studies, options, site, code_version()).advance(first=True)


@dataclass(frozen=True)
class Driver:
    name: str  # of all the sweep's jobs
    studies: Sequence[Study]
    options: Options
    site: Site
    code: str  # the version of xpe's code that planned the sweep

    def __call__(self) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)  # submitit ignores it, and a cancelled driver must not submit
        if self.code == code_version():
            self.advance(first=False)
        else:
            print(f"The sweep stops: {CODE_CHANGED}.")

    def advance(self, first: bool) -> None:
        """Submit what can run now and is in no queue. When there is nothing left to wait for, report."""
        store = self.options.store
        with store.lock("slurm"):
            ledger, states = read_ledger(store), _job_states()
            items = plan(self.studies, store)
            sent = [item.run for item in items if item.run.id in ledger and not item.finished(store)]
            ended = {run: state for run in sent if (state := ledger[run.id].state(states)) in ENDED}
            if first:  # a person has asked again, so earlier failures and cancellations no longer count
                for run in sent:
                    if run in ended or states[ledger[run.id].id] == "COMPLETING":
                        ledger[run.id] = replace(ledger[run.id], sweep="", attempt=0)
            if any(ledger[run.id].sweep == self.name and state == "CANCELLED" for run, state in ended.items()):
                print("The sweep was cancelled. Submit it again to resume.")
                return
            attempts, suspects = _failures(ended, ledger, store)
            due = next_cohorts(items, store, lambda run: attempts.get(run, 0) >= ATTEMPTS)
            live = set(sent) - ended.keys()
            follow = {ledger[item.run.id].id for cohort in due for item in cohort if item.run in live}
            cohorts = _to_submit(due, live, suspects)[: largest_array()]  # the next driver takes the rest
            workers = [Worker(cohort, self.options, self.code) for cohort in cohorts]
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

    def __init__(self, cohort: Sequence[Item], options: Options, code: str) -> None:
        self.cohort, self.options, self.code = cohort, options, code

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
            if self.code != code_version():
                raise UserError(CODE_CHANGED)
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


def _failures(ended: dict[Run, str], ledger: dict[str, Job], store: Store) -> tuple[dict[Run, int], set[Run]]:
    """How often each run has failed without getting further, and which get their last attempt alone.

    When a process dies without a word, any run of its cohort may be the one that kills it.
    """
    attempts = {run: ledger[run.id].attempt for run in ended if ledger[run.id].checkpoint == _saved_at(store, run)}
    silent = [run for run in attempts if not store.failure(run)]
    for run in silent:
        if attempts[run] >= ATTEMPTS:
            job = ledger[run.id]
            store.fail(run, f"job {job.id} ended as {ended[run]}", "", Path(job.log))
    return attempts, {run for run in silent if attempts[run] == ATTEMPTS - 1}


def _to_submit(due: list[list[Item]], live: set[Run], alone: set[Run]) -> list[list[Item]]:
    singles = [[item] for cohort in due for item in cohort if item.run in alone]
    rest = [[item for item in cohort if item.run not in live and item.run not in alone] for cohort in due]
    return singles + [cohort for cohort in rest if cohort]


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
