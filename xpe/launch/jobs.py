"""What SLURM says about jobs, and the ledger of which job was given which run. It never needs `sacct`."""

import os
import re
import shutil
import subprocess
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

from xpe.files import read_json, write_json
from xpe.runs.store import Store

ENDED = {
    "BOOT_FAIL",
    "CANCELLED",
    "COMPLETED",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "PREEMPTED",
    "TIMEOUT",
}


@dataclass(frozen=True)
class Job:
    """A run's latest job."""

    id: str
    log: str
    sweep: str
    attempt: int  # how many jobs in a row have started from the same checkpoint
    checkpoint: int | None  # when that checkpoint was written

    def state(self, states: dict[str, str]) -> str:
        """Its state. SLURM forgets a job minutes after it ends; then the log tells whether a person cancelled it."""
        if self.id in states:
            return states[self.id]
        log = Path(self.log)
        by_hand = rb"\*\*\* JOB \S+ ON \S+ CANCELLED AT \S+( DUE to SIGNAL \w+)? \*\*\*"
        return "CANCELLED" if not log.exists() or re.search(by_hand, log.read_bytes()) else "FAILED"


def ask(*command: str) -> str | None:
    """A command's output, or None if it is missing or fails."""
    if not shutil.which(command[0]):
        return None
    own = {name: value for name, value in os.environ.items() if not name.startswith(("SQUEUE_", "SINFO_"))}
    result = subprocess.run(command, capture_output=True, text=True, env=own)  # a user's filters would hide jobs
    return None if result.returncode else result.stdout.strip()


def available() -> bool:
    return all(map(shutil.which, ("sbatch", "srun"))) and ask("scontrol", "ping") is not None


def job_states() -> dict[str, str] | None:
    """The state of each job and array task that SLURM remembers, or None if it does not answer."""
    listing = ask("squeue", "--noheader", "--all", "--array", "--states=all", "--format=%i %T")
    return None if listing is None else dict(line.split() for line in listing.splitlines())


def queued(name: str) -> set[str]:
    """This user's jobs and array tasks of that name that have not left the queue."""
    listing = ask("squeue", "--noheader", "--all", "--array", f"--user={os.getuid()}", f"--name={name}", "--format=%i")
    return set((listing or "").split())


def largest_array() -> int:
    limits = re.findall(r"(?:MaxArraySize\s*= |max_array_tasks=)(\d+)", ask("scontrol", "show", "config") or "")
    return max(1, min(map(int, limits), default=1000))


@dataclass(frozen=True)
class Notes:
    """What the jobs of one sweep leave for each other, and for `xpe status`."""

    store: Store
    sweep: str

    def path(self, kind: Literal["driver", "started", "stopped"]) -> Path:
        """Its next driver; that a worker got as far as training; why a worker could not, before any had."""
        return self.store.root / "slurm" / f"{self.sweep}.{kind}"

    @property
    def driver(self) -> Job | None:
        saved = read_json(self.path("driver"))
        return Job(**saved) if saved else None


def read_ledger(store: Store) -> dict[str, Job]:
    return {run_id: Job(**job) for run_id, job in (read_json(store.root / "slurm" / "ledger.json") or {}).items()}


def write_ledger(store: Store, ledger: dict[str, Job]) -> None:
    write_json(store.root / "slurm" / "ledger.json", {run_id: asdict(job) for run_id, job in ledger.items()})
