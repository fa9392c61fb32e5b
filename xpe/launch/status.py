"""Where the runs of a results folder stand."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from xpe.launch.jobs import ENDED, Job, Notes, job_states, read_ledger
from xpe.launch.pace import pace
from xpe.runs.plan import Item, plan
from xpe.runs.store import Failure, Store
from xpe.runs.study import Study


def summary(studies: Sequence[Study], store: Store) -> str:
    ledger = read_ledger(store)
    states = job_states() if ledger else {}
    counts = Counter({"done": 0, "running": 0, "queued": 0, "failed": 0})
    failures = defaultdict(list)
    items, running = plan(studies, store), []
    for item in items:
        job = ledger.get(item.run.id) if states is not None else None
        state, failure = _standing(item, store, job, states or {})
        counts[state] += 1
        if state == "running":
            running.append(item)
        if failure:
            failures[failure].append(item)
    lines = [", ".join(f"{n} {state}" for state, n in counts.items())]
    if not all(item.finished(store) for item in items):
        lines += [pace(items, running, store), *_stalled(store, states)]
    lines += store.complaints()
    if states is None:
        lines.append("squeue does not answer here, so queued runs count as not started.")
    for (cause, log), failed in failures.items():
        lines += ["", *(f"failed: {item.label}, seed {item.run.seed} (run {item.run.id})" for item in failed)]
        lines += [f"  cause: {cause}", f"  log: {log}"]
    return "\n".join(lines)


def _stalled(store: Store, states: dict[str, str] | None) -> Iterator[str]:
    """A sweep that ends, well or not, has its last driver remove its name."""
    for path in sorted(store.root.glob("slurm/*.stopped")):
        yield f"The sweep {path.stem} has stopped, since no worker could train: {path.read_text('utf-8')}"
    for path in sorted(store.root.glob("slurm/*.driver")):
        driver, again = Notes(store, path.stem).driver, "Submit it again to go on."
        if driver and not driver.id and not store.is_locked(f"{path.stem}-driver"):
            yield f"The sweep {path.stem} has stalled: its driver on the login node has ended. {again}"
        elif driver and driver.id and states is not None and (state := driver.state(states)) in ENDED:
            yield f"The sweep {path.stem} has stalled: its driver, job {driver.id}, ended as {state}. {again}"
            if Path(driver.log).exists():
                yield f"  log: {driver.log}"


def _standing(item: Item, store: Store, job: Job | None, states: dict[str, str]) -> tuple[str, Failure | None]:
    if not item.ready:
        return "waiting for an earlier stage", None
    if item.finished(store) and (record := store.record(item.run)):
        return record.status, None
    if failure := store.failure(item.run):
        return "failed", failure
    state = job.state(states) if job else None
    if state in ("RUNNING", "COMPLETING") or store.is_locked(item.run.id):
        return "running", None
    if job is None or state == "CANCELLED":
        return "cancelled" if job else "not started", None
    if state in ENDED:
        return "failed", Failure(f"job {job.id} ended as {state}", job.log)
    return "queued", None
