"""What a run costs, in its backbone's matmul FLOP and in disk. The sizes behind it are worked out once and kept."""

from collections.abc import Hashable, Iterable
from dataclasses import replace
from functools import cache, lru_cache
from typing import NamedTuple

from xpe.data.cache import remembered
from xpe.data.encode import text_sides
from xpe.data.fitted import Fitted, fit_events, fit_texts
from xpe.data.order import SPLITS
from xpe.data.tables import Events, Texts
from xpe.data.tasks import table_of
from xpe.data.windows import scoring_windows
from xpe.errors import explained
from xpe.settings import Arm, Pretrained, Run
from xpe.training.features import reads_bare_texts

SAMPLE = 1000  # texts of each split that are tokenised to estimate the rest


class Cost(NamedTuple):
    training: float  # without an early stop, and with its scorings of dev
    test: float
    reading: float  # one pass over every split


class Size(NamedTuple):
    """Of a split."""

    rows: float
    tokens: float  # without the prompt


def flop(run: Run, share: float | None = None) -> float:
    """A `share` of its training, or else all of it and the test. A control counts as its share of an ordinary run."""
    bare = reads_bare_texts(run)
    arm = Arm(sources=run.arm.sources, control=run.arm.control if bare else None)
    cost = _cost(replace(run, arm=arm, seed=0, lr=0.0, parent=None))
    if bare:
        return cost.reading * (1 if share is None else share)
    return run.relative_cost * (cost.training + cost.test if share is None else share * cost.training)


def account(run: Run) -> Hashable:
    """What its FLOP are charged to. Runs that read the same bare texts share one."""
    return (run.task, run.arm.sources, run.backbone) if reads_bare_texts(run) else run.id


def payers(runs: Iterable[Run]) -> list[Run]:
    """The first run of each account."""
    first: dict[Hashable, Run] = {}
    for run in runs:
        first.setdefault(account(run), run)
    return list(first.values())


def disk(run: Run) -> float:
    """The bytes of its weights and predictions. A checkpoint is up to four times the weights, until the run ends."""
    return _disk(replace(run, seed=0, lr=0.0, parent=None))


@cache
def _disk(run: Run) -> float:
    shapes = [replace(run.arm, sources=None), run.task.content, run.backbone.revision, run.prompt, run.recipe.head]
    weights, classes = remembered(["trained", *shapes], lambda: _trained(run))
    test = _known_sizes(run)["test"]
    examples = test.rows if run.read_at else test.tokens * (1 - run.recipe.context / run.recipe.length)
    return 4 * weights + 5 * classes * examples


def _trained(run: Run) -> tuple[int, int]:
    """Its weights, and its classes."""
    from xpe.model.assembly import build_learner
    from xpe.model.loading import skeleton

    table, width = table_of(run.task), skeleton(run.backbone).get_input_embeddings().weight.shape[1]
    fitted = _fitted(table)
    if run.arm.departure.fit:
        return 0, len(fitted.classes)
    with explained(f"cannot use the bridge {run.arm.bridge}"):
        return sum(p.numel() for p in build_learner(run, fitted, width, width).parameters()), len(fitted.classes)


@lru_cache(maxsize=1)
def _fitted(table: Texts | Events) -> Fitted:
    return fit_texts(table) if isinstance(table, Texts) else fit_events(table)


def _known_sizes(run: Run) -> dict[str, Size]:
    recipe = run.recipe
    key = ["splits", run.task, run.arm.sources, run.backbone.revision, recipe.length, recipe.context, recipe.prompt]
    return {split: Size(*size) for split, size in remembered(key, lambda: _sizes(run)).items()}


@cache
def _cost(run: Run) -> Cost:
    recipe, sizes = run.recipe, _known_sizes(run)
    per_token = 2.0 * remembered(["weights", run.backbone], lambda: _weights(run.backbone))
    forward = {split: per_token * (size.tokens + size.rows * run.lead) for split, size in sizes.items()}
    epochs = recipe.steps * recipe.batch / sizes["train"].rows
    evaluations = min(recipe.evaluations or max(epochs, 1), recipe.steps)
    # With frozen weights, the backward pass costs what the forward pass does.
    return Cost(2 * epochs * forward["train"] + evaluations * forward["dev"], forward["test"], sum(forward.values()))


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
        ids = []
        if len(texts):
            sample = text_sides(table, texts.sample(min(SAMPLE, len(texts)), random_state=0), room(run))
            ids = load_tokenizer(run.backbone)(*sample, truncation=True, max_length=room(run))["input_ids"]
        sizes[split] = Size(len(texts), len(texts) * sum(map(len, ids)) / max(1, len(ids)))
    return sizes
