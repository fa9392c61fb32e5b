"""A finished run's trained modules, for use in other code."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from torch import nn

from xpe.errors import UserError
from xpe.model.learners import Learner
from xpe.model.weights import unpack


def load_learner(folder: Path | str) -> tuple[Learner, dict[str, Any]]:
    """The weights that dev chose, and what was fitted on the training split: classes, vocabularies, bins and scales."""
    learner, fitted = unpack(Path(folder).expanduser())
    return learner, asdict(fitted)


def load_bridge(folder: Path | str) -> nn.Module:
    """The trained bridge alone, on the CPU and in evaluation mode: (batch, tokens, in) to (batch, tokens, out)."""
    learner = load_learner(folder)[0]
    bridge = getattr(learner, "bridge", getattr(learner.source, "bridge", None))
    if bridge is None:
        raise UserError(f"the run in {folder} has no bridge")
    return bridge
