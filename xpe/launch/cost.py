"""What a run costs, in the matmul FLOP of its backbone."""

from dataclasses import replace
from functools import cache

from xpe.data.windows import scoring_windows
from xpe.model.backbone import layer_parameters
from xpe.model.loading import skeleton
from xpe.settings import Arm, Run
from xpe.training.inputs import data_for


def flop(run: Run, share: float | None = None) -> float:
    """A `share` of its training, or else all of it, without an early stop, and the test.

    A run without a backbone counts as a fifth of one with.
    """
    training, test = _flop(replace(run, arm=Arm(sources=run.arm.sources), seed=0, lr=0.0, parent=None))
    return (training + test if share is None else share * training) * (1 if run.arm.departure.backbone else 0.2)


@cache
def _flop(run: Run) -> tuple[float, float]:
    recipe, per_token = run.recipe, 2.0 * layer_parameters(skeleton(run.backbone))
    windows = {split: scoring_windows(rows, recipe) for split, rows in data_for(run).sequences.items()}
    forward = {split: per_token * (rows[:, 1] + run.prompt).sum() for split, rows in windows.items()}
    epochs = recipe.steps * recipe.batch / len(windows["train"])
    evaluations = min(recipe.evaluations or max(epochs, 1), recipe.steps)
    # With frozen weights, the backward pass costs what the forward pass does.
    return 2 * epochs * forward["train"] + evaluations * forward["dev"], forward["test"]
