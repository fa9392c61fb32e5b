"""Where the runs of a results folder stand."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from xpe.launch.jobs import ENDED, Job, job_states, read_ledger
from xpe.runs.plan import Item, plan
from xpe.runs.store import Failure, Store
from xpe.runs.study import Study


def summary(studies: Sequence[Study], store: Store) -> str:
    ledger = read_ledger(store)
    states = job_states() if ledger else {}
    counts = Counter({"done": 0, "running": 0, "queued": 0, "failed": 0})
    failures = defaultdict(list)
    for item in plan(studies, store):
        job = ledger.get(item.run.id) if states is not None else None
        state, failure = _standing(item, store, job, states or {})
        counts[state] += 1
        if failure:
            failures[failure].append(item)
    lines = [", ".join(f"{n} {state}" for state, n in counts.items())]
    if states is None:
        lines.append("squeue does not answer here, so queued runs count as not started.")
    for (cause, log), items in failures.items():
        lines += ["", *(f"failed: {item.label}, seed {item.run.seed} (run {item.run.id})" for item in items)]
        lines += [f"  cause: {cause}", f"  log: {log}"]
    return "\n".join(lines)


def _standing(item: Item, store: Store, job: Job | None, states: dict[str, str]) -> tuple[str, Failure | None]:
    if not item.ready:
        return "waiting for an earlier stage", None
    if item.finished(store) and (record := store.record(item.run)):
        return record.status, None
    if failure := store.failure(item.run):
        return "failed", failure
    state = job.state(states) if job else None
    if state in ("RUNNING", "COMPLETING") or store.is_training(item.run):
        return "running", None
    if job is None or state == "CANCELLED":
        return "cancelled" if job else "not started", None
    if state in ENDED:
        return "failed", Failure(f"job {job.id} ended as {state}", job.log)
    return "queued", None
