"""A recipe: how every arm of a table is trained."""

from dataclasses import dataclass, fields

from xpe.errors import UserError, check_choice, check_count, check_positive, check_share, check_type

READ_AT = ("first", "last", "mean")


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
        check_share(warmup=self.warmup, weight_decay=self.weight_decay)
        check_positive(clip=self.clip, readout_lr_scale=self.readout_lr_scale)
        check_positive(soft_lr_scale=self.soft_lr_scale, embedding_lr_scale=self.embedding_lr_scale)
        check_type(bool, **{each.name: getattr(self, each.name) for each in fields(self) if each.type is bool})
