"""Everything that determines a run's result, as frozen dataclasses, and the id hashed from it."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass, field, fields, is_dataclass
from functools import cached_property
from typing import Any, TypeVar

from xpe.errors import UserError, check_choice, check_count, check_positive, check_share, check_type

T = TypeVar("T")
METHOD = 1  # Raise it when a change to the code, or to a default below, changes what a run computes.
READOUTS = ("first", "last", "mean")
HEADS = ("mlp", "wide_mlp", "lstm", "attention")
BRIDGES = ("projector", *HEADS)
CONTROLS = {
    "text": ("no_prompt", "frozen_prompt"),
    "transactions": ("random_backbone", "no_backbone", "lstm_backbone", "counts", "trees"),
}
# The controls that are fitted in one go, each with the grid that it searches in place of learning rates.
CLASSICAL = {"counts": (1.0, 3.0, 9.0), "trees": (0.02, 0.05, 0.12)}


def differences(settings: Any) -> dict[str, Any]:
    """The fields that identify a dataclass and are not at their default. So a new field moves no existing id."""
    return {f.name: v for f in fields(settings) if f.compare and (v := getattr(settings, f.name)) != f.default}


def digest(value: Any) -> str:
    def plain(item: Any) -> Any:
        if is_dataclass(item):
            return {name: plain(v) for name, v in differences(item).items()}
        if isinstance(item, list | tuple):
            return [plain(v) for v in item]
        return float(item) if isinstance(item, int) else item  # 2 and 2.0 are one setting

    return hashlib.sha256(json.dumps(plain(value), sort_keys=True).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Arm:
    """One thing to compare. The defaults are the baseline; docs/experiments.md describes each field."""

    bridge: str | Callable[..., Any] = "projector"  # or a function or class of the user's: (d_in, d_out) → module
    layernorm: bool = True
    depth: int = 2
    activation: str = "gelu"
    hidden_ratio: float = 2.0
    dropout: float = 0.1  # in the heads; the projector has none
    input_width: int | None = 256  # None: the backbone's width
    lr_scale: float = 1.0
    control: str | None = None
    scale: float = 1.0  # transactions: multiplies the encoder's output
    ratio: float = 1.0  # text: the share of the prompt that goes through the bridge
    table_lr_scale: float = 1.0  # text: multiplies the rate of the bridge's input table
    sources: str | None = None  # text: a source group or one language, in place of the task's default
    script: str | None = field(default=None, compare=False)  # set on loading: where the user's bridge is defined

    def __post_init__(self) -> None:
        if not (callable(self.bridge) or self.script):
            check_choice("bridge", self.bridge, BRIDGES)
        check_choice("layernorm", self.layernorm, (True, False))
        check_choice("depth", self.depth, (1, 2))
        check_choice("activation", self.activation, ("gelu", "silu", "none"))
        check_choice("control", self.control, (None, *CONTROLS["text"], *CONTROLS["transactions"]))
        check_share(dropout=self.dropout, ratio=self.ratio)
        if self.input_width is not None:
            check_count(input_width=self.input_width)
            if self.bridge == "attention" and self.input_width % 8:
                raise UserError("input_width must be a multiple of the attention head's 8 heads")
        check_positive(hidden_ratio=self.hidden_ratio, scale=self.scale)
        check_positive(lr_scale=self.lr_scale, table_lr_scale=self.table_lr_scale)
        if idle := sorted(differences(self).keys() - self._fields_in_use()):
            raise UserError(f"{', '.join(idle)} would have no effect in the arm {differences(self)}")

    def _fields_in_use(self) -> set[str]:
        used = {"control", "lr_scale", "sources"}
        if self.control in (*CONTROLS["text"], *CLASSICAL):
            return used
        if self.ratio == 0:
            return used | {"ratio"}
        used |= {"bridge", "input_width", "scale", "ratio", "table_lr_scale"}
        if self.bridge != "projector":
            return used | ({"dropout"} if self.bridge in HEADS else set())
        return used | {"layernorm", "depth"} | ({"activation", "hidden_ratio"} if self.depth == 2 else set())

    def suits(self, kind: str) -> bool:
        """Whether the arm means anything on this testbed."""
        foreign = {"scale"} if kind == "text" else {"ratio", "table_lr_scale", "sources"}
        return self.control in (None, *CONTROLS[kind]) and not foreign & differences(self).keys()


BASELINE = Arm()
PAPER_METHODS = {
    "SPT": Arm(ratio=0),
    "DUAL-30": Arm(bridge="mlp", input_width=None, ratio=0.3),
    "DUAL-70": Arm(bridge="mlp", input_width=None, ratio=0.7),
    "XPE": Arm(bridge="mlp", input_width=None),
}


@dataclass(frozen=True)
class Task:
    name: str
    kind: str  # "text" or "transactions"
    content: str  # a hash of the data
    languages: tuple[str, ...] = ()  # the target languages to score; empty for all of them
    path: str | None = field(default=None, compare=False)  # of its task file
    left_out: str = field(default="", compare=False)  # the rows of its file that could not be used

    @property
    def metric(self) -> str:
        return "accuracy" if self.kind == "text" else "nll"


@dataclass(frozen=True)
class Pretrained:
    """A backbone, identified by its Hub commit or by a hash of its folder's files, never by where it lies."""

    name: str = field(compare=False)
    revision: str
    layers: int


@dataclass(frozen=True)
class Recipe:
    steps: int
    batch: int
    length: int  # the most text tokens in a row, or events in a window
    evaluations: int | None  # how often dev is scored; None: after each epoch
    prompt: int = 0  # text: virtual tokens
    readout: str | None = None  # text: one of READOUTS. Transactions are read at every position.
    context: int = 0  # transactions: events of history that scoring windows repeat from the one before
    head: str = "linear"  # or "dense": Linear, tanh, Linear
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
        check_choice("readout", self.readout, (None, *READOUTS))
        check_choice("head", self.head, ("linear", "dense"))
        check_choice("optimiser", self.optimiser, ("adamw", "adafactor"))
        check_share(warmup=self.warmup, weight_decay=self.weight_decay)
        check_positive(clip=self.clip, readout_lr_scale=self.readout_lr_scale)
        check_positive(soft_lr_scale=self.soft_lr_scale, embedding_lr_scale=self.embedding_lr_scale)
        check_type(bool, **{each.name: getattr(self, each.name) for each in fields(self) if each.type is bool})


@dataclass(frozen=True)
class Setting:
    """What the runs of one table have in common."""

    task: Task
    backbone: Pretrained
    recipe: Recipe
    rates: tuple[float, ...]
    search_seeds: int = 1
    method: int = field(default_factory=lambda: METHOD)

    def __post_init__(self) -> None:
        check_count(search_seeds=self.search_seeds, **{"the number of rates": len(self.rates)})
        for rate in self.rates:
            check_positive(**{"a rate": rate})
        if list(self.rates) != sorted(set(self.rates)):
            raise UserError(f"the rates must rise, not {self.rates}")


@dataclass(frozen=True)
class Run:
    arm: Arm
    task: Task
    backbone: Pretrained
    recipe: Recipe
    seed: int
    lr: float
    parent: str | None = None  # the id of the run whose weights it starts from
    method: int = field(default_factory=lambda: METHOD)

    @cached_property
    def id(self) -> str:
        return digest(self)

    @property
    def prompt(self) -> int:
        return 0 if self.arm.control == "no_prompt" else self.recipe.prompt

    @property
    def readout(self) -> str | None:
        return "mean" if self.arm.control == "no_prompt" else self.recipe.readout

    @property
    def trunk(self) -> str | None:
        """The frozen model between bridge and readout: "pretrained", "random" or None."""
        if self.arm.control in ("no_backbone", "lstm_backbone", *CLASSICAL):
            return None
        return "random" if self.arm.control == "random_backbone" else "pretrained"

    @property
    def cohort(self) -> tuple[Any, ...]:
        """Runs that agree on this see the same batches and can share a pass through the backbone."""
        alone = self.id if self.arm.control in CLASSICAL else None
        return self.task, self.arm.sources, self.backbone, self.recipe, self.seed, self.prompt, self.trunk, alone


def unchecked(kind: type[T], saved: dict[str, Any]) -> T:
    """A stored dataclass as it was written, so that a check which came later cannot lock it away."""
    restored = object.__new__(kind)
    vars(restored).update(saved)  # a field that came later keeps the class's default
    return restored


def read_shared(saved: dict[str, Any], **rebuilt: Any) -> dict[str, Any]:
    """Rebuild the task, backbone and recipe inside a `Run` or a `Setting` that was saved as JSON."""
    task = Task(**saved["task"] | {"languages": tuple(saved["task"]["languages"])})
    rebuilt |= {"task": task, "backbone": Pretrained(**saved["backbone"]), "recipe": unchecked(Recipe, saved["recipe"])}
    return saved | rebuilt
