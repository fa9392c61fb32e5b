"""The results folder of one profile. docs/results.md describes its files."""

import fcntl
import io
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import pandas as pd
from filelock import FileLock, Timeout

from xpe.errors import UserError, explained, one_line
from xpe.files import read_json, write, write_json
from xpe.runs.record import Record
from xpe.settings import Run

FORMAT = 2
RECORD = "run.json"
SCORES = "scores.npz"
WEIGHTS = "weights.safetensors"
PREDICTIONS = "predictions.parquet"
CHECKPOINT = "checkpoint.pt"
PROGRESS = "progress.json"
FAILURE = "failure.json"


class Failure(NamedTuple):
    cause: str
    log: str


class Progress(NamedTuple):
    """What an unfinished run last said of itself."""

    step: int
    seconds: float  # its share of its cohort's
    worker: str


class Files(NamedTuple):
    """What a run leaves beside its record. A diverged one leaves nothing."""

    scores: dict[str, np.ndarray] | None = None
    predictions: pd.DataFrame | None = None
    weights: bytes | None = None


class Store:
    def __init__(self, root: Path) -> None:
        self.root = root.expanduser().resolve()
        self._records: dict[str, Record] = {}
        self.damaged: dict[Path, str] = {}  # the files met so far that could not be read, with the cause

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        return Store, (self.root,)  # another process reads the records itself

    def prepare(self) -> None:
        """Make the folder, and prove that it takes files and locks."""
        with explained(f"cannot write to the results folder {self.root}"):
            (self.root / "runs").mkdir(parents=True, exist_ok=True)
            for folder in (self.root, self.root / "runs"):
                with tempfile.TemporaryFile(dir=folder) as probe:
                    _check_flock(probe)

    def path(self, run_id: str, name: str) -> Path:
        return self.root / "runs" / run_id / name

    def record(self, run: Run) -> Record | None:
        """A run's record, which exists only once the run has finished or diverged. A damaged one counts as none."""
        return self._record(run.id)

    def records(self) -> list[Record]:
        """Every finished run's, whichever study asked for it."""
        ids = (path.parent.name for path in sorted(self.root.glob(f"runs/*/{RECORD}")))
        return [record for run_id in ids if (record := self._record(run_id))]

    def _record(self, run_id: str) -> Record | None:
        if run_id not in self._records and (record := self.read(self.path(run_id, RECORD), _parse_record)):
            scores = self.path(run_id, SCORES)
            if not (record.diverged or zipfile.is_zipfile(scores)):
                self.damaged[scores] = "it is missing or cut short"
                return None
            self.damaged.pop(scores, None)
            self._records[run_id] = record
        return self._records.get(run_id)

    def read[T](self, path: Path, parse: Callable[[dict[str, Any]], T]) -> T | None:
        """None if there is no such file, or if it is damaged: one such file must not block all the others."""
        self.damaged.pop(path, None)
        try:
            saved = read_json(path)
            return None if saved is None else parse(checked_format(saved))
        except UserError as error:
            raise UserError(f"cannot read {path}: {error}") from error
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            self.damaged[path] = one_line(error)
            return None

    def complaints(self) -> list[str]:
        mends = {"runs": "Its run counts as missing", "studies": "Its table is left out"}
        return [
            f"{name} is damaged ({cause}). {mends[name.parts[0]]}, until its command runs again."
            for path, cause in self.damaged.items()
            if (name := path.relative_to(self.root))
        ]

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
        for pattern in (CHECKPOINT, PROGRESS, "failure.*", "*.tmp"):
            for leftover in self.path(run.id, "").glob(pattern):
                leftover.unlink()

    def fail(self, run: Run, cause: str, trace: str, log: Path | None = None) -> None:
        write(own_log := self.path(run.id, "failure.log"), trace)
        write_json(self.path(run.id, FAILURE), {"cause": cause, "log": str(log or own_log)})

    def failure(self, run: Run) -> Failure | None:
        """Of the run's last attempt, if that failed."""
        path = self.path(run.id, FAILURE)
        try:
            return Failure(**read_json(path)) if path.exists() else None
        except (ValueError, TypeError):
            return Failure("its cause was not recorded; the disk may have been full", str(path.with_suffix(".log")))

    def progress(self, run: Run) -> Progress | None:
        with suppress(ValueError, TypeError):
            return Progress(**read_json(self.path(run.id, PROGRESS)))
        return None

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

    def is_locked(self, name: str) -> bool:
        """A run's id is locked while it trains."""
        if not (self.root / "locks" / name).exists():
            return False
        try:
            with self.lock(name).acquire(blocking=False):
                return False
        except Timeout:
            return True


def _check_flock(file: IO[bytes]) -> None:
    """Without flock, filelock would use marker files, which a killed process leaves behind for ever."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        raise UserError(
            f"its file system does not support flock ({error.strerror}); name a folder on one that does with --results"
        ) from error


def _parse_record(saved: dict[str, Any]) -> Record:
    return Record(**{name: value for name, value in saved.items() if name != "format"})


def checked_format(saved: dict[str, Any]) -> dict[str, Any]:
    if saved["format"] > FORMAT:
        raise UserError(f"it has format {saved['format']}, which needs a newer xpe")
    return saved
