"""A sweep on SLURM: a driver submits an array of workers, one for each cohort, then itself to follow them."""

import io
import os
import signal
import time
from collections.abc import Callable, Sequence
from contextlib import redirect_stderr
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import submitit

from xpe.errors import UserError
from xpe.launch.jobs import Job, job_states, largest_array, read_ledger, write_ledger
from xpe.launch.options import Options
from xpe.launch.policy import Sent, decide, forgiven
from xpe.launch.site import Site
from xpe.launch.worker import CODE_CHANGED, Worker, code_version
from xpe.report.page import write_report
from xpe.runs.plan import Item, plan
from xpe.runs.store import CHECKPOINT, Store
from xpe.runs.study import Study
from xpe.settings import Run, digest

REQUEUES = 100  # time limits that one job may run into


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
        """Do what the policy decides. When there is nothing left to wait for, report."""
        store = self.options.store
        with store.lock("slurm"):
            ledger, states, items = read_ledger(store), _job_states(), plan(self.studies, store)
            unfinished = {item.run for item in items if not item.finished(store)}
            sent = {run: _standing(run, ledger[run.id], states, store) for run in unfinished if run.id in ledger}
            if first:
                sent = {run: forgiven(each) for run, each in sent.items()}
            decision = decide(self.name, items, unfinished, sent, largest_array())
            if decision.cancelled:
                print("The sweep was cancelled. Submit it again to resume.")
                return
            for run in decision.give_up:
                store.fail(run, f"job {sent[run].job.id} ended as {sent[run].state}", "", Path(sent[run].job.log))
            submitted = self._submit_workers(decision.submit, sent)
            write_ledger(store, ledger | {run.id: each.job for run, each in sent.items()} | submitted)
            if follow := decision.follow | {job.id for job in submitted.values()}:
                self._submit_successor(follow, len(decision.submit))
                return
        print(write_report(store, self.studies))

    def _submit_workers(self, cohorts: list[list[Item]], sent: dict[Run, Sent]) -> dict[str, Job]:
        """Returns the ledger's new entries."""
        store, entries = self.options.store, {}
        workers = [Worker(cohort, self.options, self.code) for cohort in cohorts]
        jobs = self._submit(workers, self.site.worker(gpu=self.options.device != "cpu"))
        for cohort, job in zip(cohorts, jobs, strict=True):
            for run in (item.run for item in cohort):
                store.forget_failure(run)
                attempt = sent[run].failures + 1 if run in sent else 1
                entries[run.id] = Job(job.job_id, str(job.paths.stdout), self.name, attempt, _saved_at(store, run))
        return entries

    def _submit_successor(self, follow: set[str], cohorts: int) -> None:
        arrays = sorted({job_id.partition("_")[0] for job_id in follow})
        (driver,) = self._submit([self], self.site.driver() | {"dependency": ":".join(["afterany", *arrays])})
        print(f"Submitted {cohorts} cohorts. Job {driver.job_id} goes on after {', '.join(arrays)}.")
        print(f"To stop the sweep: scancel --name={self.name}")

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


def _standing(run: Run, job: Job, states: dict[str, str], store: Store) -> Sent:
    got_further = job.checkpoint != _saved_at(store, run)
    return Sent(job, job.state(states), got_further, gave_cause=store.failure(run) is not None)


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
