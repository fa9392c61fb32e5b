"""The results folder of one profile. docs/results.md describes its files."""

import io
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from filelock import FileLock, Timeout

from xpe.errors import UserError, explained
from xpe.files import read_json, write, write_json
from xpe.runs.record import Record
from xpe.settings import Run

FORMAT = 2
RECORD = "run.json"
SCORES = "scores.npz"
WEIGHTS = "weights.safetensors"
PREDICTIONS = "predictions.parquet"
CHECKPOINT = "checkpoint.pt"
FAILURE = "failure.json"


class Failure(NamedTuple):
    cause: str
    log: str


class Files(NamedTuple):
    """What a run leaves beside its record. A diverged one leaves nothing."""

    scores: dict[str, np.ndarray] | None = None
    predictions: pd.DataFrame | None = None
    weights: bytes | None = None


class Store:
    def __init__(self, root: Path) -> None:
        self.root = root.expanduser().resolve()
        self._records: dict[str, Record] = {}

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        return Store, (self.root,)  # another process reads the records itself

    def prepare(self) -> None:
        """Make the folder, and prove that it takes files and locks."""
        with explained(f"cannot write to the results folder {self.root}"), self.lock("studies"):
            (self.root / "runs").mkdir(exist_ok=True)
            for folder in (self.root, self.root / "runs"):
                tempfile.TemporaryFile(dir=folder).close()

    def path(self, run_id: str, name: str) -> Path:
        return self.root / "runs" / run_id / name

    def record(self, run: Run) -> Record | None:
        """A run's record, which exists only once the run has finished or diverged."""
        if run.id not in self._records and (saved := read_versioned(self.path(run.id, RECORD))):
            del saved["format"]
            self._records[run.id] = Record(**saved)
        return self._records.get(run.id)

    def scores(self, run: Run) -> dict[str, np.ndarray]:
        path = self.path(run.id, SCORES)
        with explained(f"cannot read {path}; delete its folder to train the run again"), np.load(path) as arrays:
            return dict(arrays)

    def finished(self, run: Run, with_weights: bool = False) -> bool:
        record = self.record(run)
        if record is None:
            return False
        return not with_weights or record.diverged or self.path(run.id, WEIGHTS).exists()

    def finish(self, run: Run, record: Record, files: Files) -> None:
        """Write a run's files, with the record last."""
        if files.scores:
            np.savez_compressed(buffer := io.BytesIO(), **files.scores)  # type: ignore[arg-type]
            write(self.path(run.id, SCORES), buffer.getvalue())
        if files.predictions is not None:
            write(self.path(run.id, PREDICTIONS), files.predictions.to_parquet(index=False))
        if files.weights:
            write(self.path(run.id, WEIGHTS), files.weights)
        write_json(self.path(run.id, RECORD), {"format": FORMAT} | vars(record))
        self._records.pop(run.id, None)
        for pattern in (CHECKPOINT, "failure.*", "*.tmp"):
            for leftover in self.path(run.id, "").glob(pattern):
                leftover.unlink()

    def fail(self, run: Run, cause: str, trace: str, log: Path | None = None) -> None:
        write(own_log := self.path(run.id, "failure.log"), trace)
        write_json(self.path(run.id, FAILURE), {"cause": cause, "log": str(log or own_log)})

    def failure(self, run: Run) -> Failure | None:
        """Of the run's last attempt, if that failed."""
        saved = read_json(self.path(run.id, FAILURE))
        return Failure(**saved) if saved else None

    def forget_failure(self, run: Run) -> None:
        self.path(run.id, FAILURE).unlink(missing_ok=True)

    def lock(self, name: str) -> FileLock:
        """A lock that the system frees when its holder dies."""
        return FileLock(self.root / "locks" / name)

    @contextmanager
    def claim(self, runs: Iterable[Run], wait: bool) -> Iterator[bool]:
        """Hold the sole right to train `runs`. Unless it is to `wait`, yields False when another process has one."""
        with ExitStack() as held:
            try:
                for run_id in sorted(run.id for run in runs):  # one order for all, so that no two wait for each other
                    held.enter_context(self.lock(run_id).acquire(blocking=wait))
                claimed = True
            except Timeout:
                claimed = False
            yield claimed

    def is_training(self, run: Run) -> bool:
        if not (self.root / "locks" / run.id).exists():
            return False
        with self.claim([run], wait=False) as free:
            return not free


def read_versioned(path: Path) -> dict[str, Any] | None:
    with explained(f"cannot read {path}"):
        saved = read_json(path)
        return None if saved is None else checked_format(saved)


def checked_format(saved: dict[str, Any]) -> dict[str, Any]:
    if saved["format"] > FORMAT:
        raise UserError(f"it has format {saved['format']}, which needs a newer xpe")
    return saved
