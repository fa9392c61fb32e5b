"""A run's trained weights, with all that it takes to use them: settings, classes, vocabularies, bins and scales."""

import json
from dataclasses import asdict
from pathlib import Path

import safetensors.torch
import torch

from xpe.data.fitted import Fitted
from xpe.errors import UserError, explained
from xpe.model.assembly import build_learner
from xpe.model.learners import Learner
from xpe.runs.store import FORMAT, RECORD, WEIGHTS, checked_format
from xpe.settings.stored import restore_run


def pack(learner: Learner, fitted: Fitted) -> bytes:
    about = {"format": FORMAT, "run": asdict(learner.run), "fitted": asdict(fitted), "widths": learner.widths}
    tensors = {name: x.to("cpu", copy=True) for name, x in learner.state_dict().items()}
    return safetensors.torch.save(tensors, {"xpe": json.dumps(about)})


def unpack(folder: Path) -> tuple[Learner, Fitted]:
    if not (folder / WEIGHTS).exists():
        why = "git ignores weights, and counts, trees and diverged runs have none"
        raise UserError(f"{folder} has no weights: {why if (folder / RECORD).exists() else 'it is no finished run'}")
    with explained(f"cannot read {folder / WEIGHTS}"), safetensors.safe_open(folder / WEIGHTS, "pt") as file:
        about = checked_format(json.loads(file.metadata()["xpe"]))
    fitted = Fitted(**about["fitted"])
    with torch.random.fork_rng(devices=[]):
        learner = build_learner(restore_run(about["run"]), fitted, *about["widths"])
    learner.load_state_dict(safetensors.torch.load_file(folder / WEIGHTS))
    return learner.eval(), fitted
