"""What goes into a run's record beside its scores: its curves, its start, and where the code came from."""

import subprocess
from dataclasses import asdict
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from xpe import __version__
from xpe.data.encode import Data
from xpe.runs.record import Record
from xpe.settings import Run

CURVE_POINTS = 100


def record_of(run: Run, data: Data, **facts: Any) -> Record:
    return Record(
        id=run.id,
        settings=asdict(run),
        groups=data.groups,
        truncated=data.truncated,
        versions={"xpe": __version__} | {name: version(name) for name in ("torch", "transformers", "numpy", "pandas")},
        backbone_revision=run.backbone.revision,
        git_commit=_commit(),
        **facts,
    )


def training_curve(trace: np.ndarray, weights: np.ndarray) -> list[dict[str, float]]:
    """The mean loss over each of at most CURVE_POINTS stretches of `trace` (steps, 2), while it is finite."""
    stretches = np.array_split(np.arange(len(trace)), min(len(trace), CURVE_POINTS))
    points = [(int(at[-1]) + 1, float(np.average(trace[at, 0], weights=weights[at]))) for at in stretches]
    return [{"step": step, "loss": round(loss, 5)} for step, loss in points if np.isfinite(loss)]


def stability(trace: np.ndarray, weights: np.ndarray) -> dict[str, float]:
    """The mean loss and the largest gradient norm, before clipping, in the first tenth of the planned steps."""
    n = max(1, len(weights) // 10)
    loss, norm = np.average(trace[:n, 0], weights=weights[:n]), (trace[:n, 1] / weights[:n]).max()
    return {"early_loss": float(loss), "early_peak_gradient": float(norm)}


@cache
def _commit() -> str | None:
    """The commit of the clone that xpe runs from, ending in "-dirty" if it has uncommitted changes."""
    clone = Path(__file__).parents[2]
    if not (clone / ".git").exists():
        return None
    command = "git describe --always --dirty --abbrev=40 --exclude='*'"  # a shell, since a node may have no git
    return subprocess.run(command, shell=True, cwd=clone, capture_output=True, text=True).stdout.strip() or None
