"""A finished run's trained modules, for use in other code."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from xpe.model.learners import Learner
from xpe.model.weights import unpack


def load_learner(folder: Path | str) -> tuple[Learner, dict[str, Any]]:
    """The weights that dev chose, and what was fitted on the training split: classes, vocabularies, bins and scales."""
    learner, fitted = unpack(Path(folder))
    return learner, asdict(fitted)
