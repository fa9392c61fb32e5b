"""A sweep on SLURM: a driver submits an array of workers, one for each cohort, then itself to follow them."""

import os
import signal
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import submitit

from xpe.errors import UserError, one_line
from xpe.files import write_json
from xpe.launch.jobs import ENDED, Job, Notes, ask, job_states, largest_array, queued, read_ledger, write_ledger
from xpe.launch.options import Options
from xpe.launch.policy import Decision, Sent, decide, forgiven
from xpe.launch.site import DRIVER_MINUTES, Site
from xpe.launch.submit import QueueFull, Submitter
from xpe.launch.worker import CODE_CHANGED, Worker, code_version
from xpe.report.page import write_report
from xpe.runs.plan import Item, plan
from xpe.runs.store import CHECKPOINT, Store
from xpe.runs.study import Study
from xpe.settings import Run, digest

LONGEST_PAUSE = 30  # seconds between two questions to SLURM


def start(studies: Sequence[Study], options: Options, site: Site) -> bool:
    """Whether the sweep has ended by the time that this returns."""
    options = replace(options, results=options.store.root.parent)
    name = "xpe-" + digest([str(options.store.root), *(study.name for study in studies)])[:6]
    driver = Driver(name, studies, options, site, code_version())
    driver.notes.path("stopped").unlink(missing_ok=True)
    if not queued(name):
        driver.notes.path("started").unlink(missing_ok=True)
    if site.driver == "login":
        driver.watch()
        return True
    return not driver.advance(first=True, patience=0 if "SLURM_JOB_ID" not in os.environ else None)


@dataclass(frozen=True)
class Driver:
    name: str  # of all the sweep's jobs
    studies: Sequence[Study]
    options: Options
    site: Site
    code: str  # the version of xpe's code that planned the sweep

    @property
    def notes(self) -> Notes:
        return Notes(self.options.store, self.name)

    def __call__(self) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)  # submitit ignores it, and a cancelled driver must not submit
        try:
            self.advance(first=False)
        except (UserError, OSError) as error:
            raise SystemExit(f"xpe: {one_line(error)}") from error

    def watch(self) -> None:
        """Be every driver in turn, where jobs may not submit jobs. The lock tells `xpe status` that it is alive."""
        with self.options.store.lock(f"{self.name}-driver"):
            self._name_driver(Job("", "", self.name, 0, None))
            follow = self.advance(first=True, patience=float("inf"))
            while follow:
                pause = 1.0
                while any(state not in ENDED for job, state in _job_states().items() if job in follow):
                    time.sleep(pause := min(1.2 * pause, LONGEST_PAUSE))
                follow = self.advance(first=False, patience=float("inf"))

    def advance(self, first: bool, patience: float | None = None) -> set[str]:
        """Returns the jobs to wait for. While other jobs fill the user's queue, it waits for `patience` seconds."""
        deadline, pause = time.monotonic() + (50 * DRIVER_MINUTES if patience is None else patience), 1.0
        while True:
            try:
                with self.options.store.lock("slurm"):
                    follow = self._act(first)
                break
            except QueueFull:
                if time.monotonic() >= deadline:
                    raise
                time.sleep(pause := min(2 * pause, LONGEST_PAUSE))
        if not follow:
            self.notes.path("driver").unlink(missing_ok=True)
            print(write_report(self.options.store, self.studies))
        return follow

    def _act(self, first: bool) -> set[str]:
        """Do what the policy decides."""
        if self.code != code_version():
            raise UserError(f"the sweep stops: {CODE_CHANGED}")
        store = self.options.store
        ledger, states, items = read_ledger(store), _job_states(), plan(self.studies, store)
        unfinished = {item.run for item in items if not item.finished(store)}
        sent = {run: _standing(run, ledger[run.id], states, store) for run in unfinished if run.id in ledger}
        if first:
            sent = {run: forgiven(each) for run, each in sent.items()}
        decision = decide(self.name, items, unfinished, sent, self.notes.path("started").exists())
        for run in decision.give_up:
            store.fail(run, f"job {sent[run].job.id} ended as {sent[run].state}", "", Path(sent[run].job.log))
        if decision.unfit or self.notes.path("stopped").exists():
            print("The sweep stops, since no worker could train. `xpe status` gives the cause.")
            return set()
        if decision.cancelled:
            print("The sweep was cancelled. Submit it again to resume.")
            return set()
        ledger |= {run.id: each.job for run, each in sent.items()}
        return self._submit(decision, sent, ledger)

    def _submit(self, decision: Decision, sent: dict[Run, Sent], ledger: dict[str, Job]) -> set[str]:
        store, site = self.options.store, self.site
        submitter = Submitter(store.root / "slurm", self.name, site.python)
        workers = [Worker(cohort, self.options, self.code, self.name) for cohort in decision.submit[: self._room()]]
        if decision.submit and not workers and not decision.follow:
            raise QueueFull(f"max_submitted = {site.max_submitted} leaves no room beside this sweep's other jobs")
        try:
            jobs = submitter.submit_some(workers, site.worker_parameters(gpu=self.options.devices != ["cpu"]))
        except QueueFull:
            if not decision.follow:
                raise
            jobs = []
        while True:
            write_ledger(store, ledger | self._entries(decision.submit, jobs, sent))
            follow = decision.follow | {job.job_id for job in jobs}
            try:
                self._hand_over(submitter, follow, len(jobs))
                return follow
            except QueueFull:
                if jobs:
                    _withdraw(jobs.pop(), self.name)  # the next driver needs its place
                if not jobs:
                    write_ledger(store, ledger)
                    raise

    def _hand_over(self, submitter: Submitter, follow: set[str], submitted: int) -> None:
        """Queue the next driver behind the jobs to `follow`, unless this command stays, and say so."""
        arrays, who = sorted({job_id.partition("_")[0] for job_id in follow}), "This command"
        if not arrays:
            return
        if self.site.driver != "login":
            (successor,) = submitter.submit([self], self.site.driver_parameters(arrays))
            self._name_driver(Job(successor.job_id, str(successor.paths.stdout), self.name, 0, None))
            who = f"Job {successor.job_id}"
        print(f"Submitted {submitted} cohorts. {who} goes on after {', '.join(arrays)}.")
        print(f"To stop the sweep: scancel --name={self.name}", flush=True)

    def _room(self) -> int:
        """For workers, beside the sweep's jobs in the queue, this driver and the next."""
        if self.site.max_submitted is None:
            return largest_array()
        present = queued(self.name) | set(filter(None, [os.environ.get("SLURM_JOB_ID")]))
        return max(0, min(largest_array(), self.site.max_submitted - len(present) - (self.site.driver == "job")))

    def _entries(self, cohorts: list[list[Item]], jobs: list[submitit.Job], sent: dict[Run, Sent]) -> dict[str, Job]:
        """The ledger's, for the cohorts that have a job."""
        store, entries = self.options.store, {}
        for cohort, job in zip(cohorts, jobs, strict=False):
            for run in (item.run for item in cohort):
                store.forget_failure(run)
                attempt = sent[run].failures + 1 if run in sent else 1
                entries[run.id] = Job(job.job_id, str(job.paths.stdout), self.name, attempt, _saved_at(store, run))
        return entries

    def _name_driver(self, job: Job) -> None:
        write_json(self.notes.path("driver"), asdict(job))


def _withdraw(job: submitit.Job, name: str) -> None:
    ask("scancel", job.job_id)
    for _ in range(120):
        if job.job_id not in queued(name):
            return
        time.sleep(1)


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
