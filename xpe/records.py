"""What a finished run leaves behind, and how to load its weights again."""

import json
import subprocess
from dataclasses import asdict
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch

from xpe import __version__
from xpe.data.encode import Data
from xpe.errors import UserError, explained
from xpe.learner import Learner
from xpe.settings import Arm, Run, read_shared
from xpe.store import FORMAT, RECORD, WEIGHTS, checked_format

CURVE_POINTS = 100


def describe(run: Run, data: Data, **facts: Any) -> dict[str, Any]:
    """A run.json: `facts`, with the settings and where the code came from."""
    versions = {"xpe": __version__} | {name: version(name) for name in ("torch", "transformers", "numpy", "pandas")}
    origin = {"versions": versions, "backbone_revision": run.backbone.revision, "git_commit": _commit()}
    return {"settings": asdict(run)} | facts | {"groups": data.groups, "truncated": data.truncated} | origin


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


def pack(learner: Learner, data: Data) -> bytes:
    """The trained weights, with all that it takes to use them: settings, classes, vocabularies, bins and scales."""
    about = {"format": FORMAT, "run": asdict(learner.run), "fitted": data.fitted, "widths": learner.widths}
    tensors = {name: x.to("cpu", copy=True) for name, x in learner.state_dict().items()}
    return safetensors.torch.save(tensors, {"xpe": json.dumps(about)})


def load_learner(folder: Path) -> tuple[Learner, dict[str, Any]]:
    """A finished run's trained modules, and what was fitted on its training split."""
    if not (folder / WEIGHTS).exists():
        why = "git ignores weights, and counts, trees and diverged runs have none"
        raise UserError(f"{folder} has no weights: {why if (folder / RECORD).exists() else 'it is no finished run'}")
    with explained(f"cannot read {folder / WEIGHTS}"), safetensors.safe_open(folder / WEIGHTS, "pt") as file:
        about = checked_format(json.loads(file.metadata()["xpe"]))
    run = Run(**read_shared(about["run"], arm=Arm(**about["run"]["arm"])))
    with torch.random.fork_rng(devices=[]):
        learner = Learner(run, about["fitted"], *about["widths"])
    learner.load_state_dict(safetensors.torch.load_file(folder / WEIGHTS))
    return learner.eval(), about["fitted"]


@cache
def _commit() -> str | None:
    """The commit of the clone that xpe runs from, ending in "-dirty" if it has uncommitted changes."""
    clone = Path(__file__).parents[1]
    if not (clone / ".git").exists():
        return None
    command = "git describe --always --dirty --abbrev=40 --exclude='*'"  # a shell, since a node may have no git
    return subprocess.run(command, shell=True, cwd=clone, capture_output=True, text=True).stdout.strip() or None
