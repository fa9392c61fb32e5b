"""What a run costs, in the matmul FLOP of its backbone."""

from xpe.backbone import layer_parameters, skeleton
from xpe.data.windows import scoring_windows
from xpe.prepare import data_for
from xpe.settings import Run


def flop(run: Run) -> float:
    """Training without an early stop, and scoring. A run without a backbone counts as a twentieth of one with."""
    key = run.task, run.arm.sources, run.backbone, run.recipe, run.prompt
    if key not in _known:
        recipe, sequences = run.recipe, data_for(run).sequences
        windows = {split: scoring_windows(rows, recipe) for split, rows in sequences.items()}
        tokens = {split: (rows[:, 1] + run.prompt).sum() for split, rows in windows.items()}
        epochs = recipe.steps * recipe.batch / len(windows["train"])
        evaluations = min(recipe.evaluations or max(epochs, 1), recipe.steps)
        forward = 2 * epochs * tokens["train"] + evaluations * tokens["dev"] + tokens["test"]  # backward counts once
        _known[key] = 2.0 * layer_parameters(skeleton(run.backbone)) * forward
    return _known[key] * (1 if run.trunk else 0.05)


_known: dict[tuple, float] = {}
