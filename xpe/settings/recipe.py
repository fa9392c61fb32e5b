"""A recipe: how every arm of a table is trained."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

from xpe.errors import UserError, check_choice, check_count, check_positive, check_share, check_type

READ_AT = ("first", "last", "mean")
TESTBED_FIELDS = {
    "text": ("prompt", "readout", "soft_lr_scale", "soft_rules_in_dual"),
    "transactions": ("context", "embedding_lr_scale", "id_dropout", "start_token"),
}


@dataclass(frozen=True)
class Recipe:
    steps: int
    batch: int
    length: int  # the most text tokens in a row, or events in a window
    evaluations: int | None  # how often dev is scored; None: after each epoch
    prompt: int = 0  # text: virtual tokens
    readout: str | None = None  # text: one of READ_AT. Transactions are read at every position.
    context: int = 0  # transactions: events of history that scoring windows repeat from the one before
    head: str = "linear"  # the readout's layers; or "dense": Linear, tanh, Linear
    optimiser: str = "adamw"  # or "adafactor"
    weight_decay: float = 0.01
    warmup: float = 0.1
    cycles: int = 1  # of the cosine, with hard restarts
    clip: float = 1.0
    readout_lr_scale: float = 1.0
    soft_lr_scale: float = 1.0
    embedding_lr_scale: float = 1.0  # transactions: of the fields' embeddings
    id_dropout: float = 0.0  # transactions: how often training hides a field with many values, such as the merchant
    start_token: bool = False  # transactions: whether the backbone's own start token goes before the events
    patience: int | None = None  # evaluations in the second half without a better dev loss
    backbone_dropout: bool = False
    forget_first_half: bool = False  # patience counts from the second half's best dev loss, not from the whole run's
    decay_biases: bool = True  # whether weight decay reaches biases and the norms' gains
    soft_rules_in_dual: bool = True  # whether DUAL's plain tokens take a soft prompt's rate and freedom from decay

    def __post_init__(self) -> None:
        check_count(steps=self.steps, batch=self.batch, length=self.length, cycles=self.cycles)
        check_count(0, prompt=self.prompt, context=self.context)
        check_count(**{name: n for name in ("evaluations", "patience") if (n := getattr(self, name)) is not None})
        if self.context >= self.length:
            raise UserError(f"context ({self.context}) must be shorter than length ({self.length})")
        check_choice("readout", self.readout, (None, *READ_AT))
        check_choice("head", self.head, ("linear", "dense"))
        check_choice("optimiser", self.optimiser, ("adamw", "adafactor"))
        check_share(warmup=self.warmup, weight_decay=self.weight_decay, id_dropout=self.id_dropout)
        check_positive(clip=self.clip, readout_lr_scale=self.readout_lr_scale)
        check_positive(soft_lr_scale=self.soft_lr_scale, embedding_lr_scale=self.embedding_lr_scale)
        check_type(bool, **{each.name: getattr(self, each.name) for each in fields(self) if each.type is bool})

    def changed(self, changes: Mapping[str, Any]) -> "Recipe":
        """Scoring windows keep their overlap's share of a new length, unless `changes` name the context too."""
        check_recipe_fields(changes)
        changes = dict(changes)
        if "length" in changes and "context" not in changes:
            check_count(length=changes["length"])
            changes["context"] = self.context * changes["length"] // self.length
        for name in sorted(foreign_fields("text" if self.readout else "transactions") & changes.keys()):
            if changes[name] != getattr(self, name):
                raise UserError(f"{name} belongs to the other testbed's recipe")
        if self.readout:
            check_choice("readout", changes.get("readout", self.readout), READ_AT)
            check_count(prompt=changes.get("prompt", self.prompt))
        return replace(self, **changes)


def check_recipe_fields(names: Iterable[str]) -> None:
    for name in names:
        check_choice("a field of a recipe", name, [each.name for each in fields(Recipe)])


def foreign_fields(testbed: str) -> set[str]:
    return {name for other, names in TESTBED_FIELDS.items() if other != testbed for name in names}
