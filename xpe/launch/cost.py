"""What a run costs, in the matmul FLOP of its backbone. The sizes behind it are worked out once and kept."""

from dataclasses import replace
from functools import cache
from typing import NamedTuple

from xpe.data.cache import remembered
from xpe.data.order import SPLITS
from xpe.data.tables import Texts
from xpe.data.tasks import table_of
from xpe.data.windows import scoring_windows
from xpe.settings import Arm, Pretrained, Run

SAMPLE = 1000  # texts of each split that are tokenised to estimate the rest


class Cost(NamedTuple):
    training: float  # without an early stop, and with its scorings of dev
    test: float


class Size(NamedTuple):
    """Of a split."""

    rows: float
    tokens: float  # without the prompt


def flop(run: Run, share: float | None = None) -> float:
    """A `share` of its training, or else all of it and the test. A control counts as its share of an ordinary run."""
    cost = _cost(replace(run, arm=Arm(sources=run.arm.sources), seed=0, lr=0.0, parent=None))
    return run.arm.departure.cost * (cost.training + cost.test if share is None else share * cost.training)


@cache
def _cost(run: Run) -> Cost:
    recipe = run.recipe
    key = ["splits", run.task, run.arm.sources, run.backbone.revision, recipe.length, recipe.context, recipe.prompt]
    sizes = {split: Size(*size) for split, size in remembered(key, lambda: _sizes(run)).items()}
    per_token = 2.0 * remembered(["weights", run.backbone], lambda: _weights(run.backbone))
    forward = {split: per_token * (size.tokens + size.rows * run.lead) for split, size in sizes.items()}
    epochs = recipe.steps * recipe.batch / sizes["train"].rows
    evaluations = min(recipe.evaluations or max(epochs, 1), recipe.steps)
    # With frozen weights, the backward pass costs what the forward pass does.
    return Cost(2 * epochs * forward["train"] + evaluations * forward["dev"], forward["test"])


def _weights(spec: Pretrained) -> int:
    from xpe.model.backbone import layer_parameters
    from xpe.model.loading import skeleton

    return layer_parameters(skeleton(spec))


def _sizes(run: Run) -> dict[str, Size]:
    from xpe.model.loading import load_tokenizer
    from xpe.training.inputs import data_for, room

    table = table_of(run.task)
    if not isinstance(table, Texts):
        windows = {split: scoring_windows(rows, run.recipe) for split, rows in data_for(run).sequences.items()}
        return {split: Size(len(rows), float(rows[:, 1].sum())) for split, rows in windows.items()}
    frame, sizes = table.rows_in_use(table.groups(run.arm.sources, run.task.languages)), {}
    for split in SPLITS:
        texts = frame.loc[frame["split"] == split, "text"]
        sample = texts.sample(min(SAMPLE, len(texts)), random_state=0).str.slice(0, 100 * room(run)).tolist()
        ids = load_tokenizer(run.backbone)(sample, truncation=True, max_length=room(run))["input_ids"] if sample else []
        sizes[split] = Size(len(texts), len(texts) * sum(map(len, ids)) / max(1, len(ids)))
    return sizes
