"""What a frozen backbone makes of bare texts. Without prompt or dropout that never changes, so each text is read once.

The results folder keeps the features in pieces, which every seed, rate and process of a sweep adds to and reads.
"""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
import safetensors.numpy
from filelock import Timeout

from xpe.files import write
from xpe.runs.store import Store
from xpe.settings import Run, digest

Read = Callable[[np.ndarray], np.ndarray]  # windows of one length (texts, 3) to their features (texts, width)


def reads_bare_texts(run: Run) -> bool:
    return run.read_at is not None and run.prompt == 0 and not run.recipe.backbone_dropout


def features(run: Run, precision: str, windows: np.ndarray, read: Read, store: Store) -> np.ndarray:
    """A row for each of `windows` (texts, 3), which are distinct and rising. `read` makes those that no run has yet."""
    room = run.recipe.length, run.recipe.prompt
    name = digest([run.task, run.arm.sources, run.backbone, room, run.read_at, precision, run.method])
    lengths = windows[:, 1]
    found: dict[int, np.ndarray] = {}
    for wait in (False, True):  # first the lengths that no other process is reading
        for length in sorted(set(lengths.tolist()) - found.keys()):
            with suppress(Timeout), store.lock(f"features-{name}-{length}").acquire(blocking=wait):
                found[length] = _kept(store.root / "features" / name / str(length), windows[lengths == length], read)
    return np.concatenate([found[length] for length in sorted(found)])[lengths.argsort(stable=True).argsort()]


def _kept(folder: Path, windows: np.ndarray, read: Read) -> np.ndarray:
    starts, missing = windows[:, 0], np.ones(len(windows), bool)
    found: list[tuple[np.ndarray, np.ndarray]] = []
    for path in sorted(folder.glob("*.safetensors")):
        piece = safetensors.numpy.load_file(path)
        wanted = np.isin(piece["starts"], starts[missing])
        found.append((piece["starts"][wanted], piece["features"][wanted]))
        missing &= ~np.isin(starts, piece["starts"])
    if missing.any():
        piece = {"starts": starts[missing], "features": read(windows[missing])}
        write(folder / f"{digest(piece['starts'].tolist())}.safetensors", safetensors.numpy.save(piece))
        found.append((piece["starts"], piece["features"]))
    at, rows = map(np.concatenate, zip(*found, strict=True))
    return rows[at.argsort()]
