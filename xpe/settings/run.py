"""A run, and the setting that the runs of a table share."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from xpe.errors import UserError, check_count, check_positive
from xpe.settings.arm import Arm
from xpe.settings.ids import digest
from xpe.settings.recipe import Recipe

METHOD = 1  # Raise it when a change to the code, or to a default of these settings, changes what a run computes.
PRECISIONS = ("fp32", "bf16")  # no part of a run's id
PRECISION_CHOICES = ("auto", *PRECISIONS)
PRIMARY_METRICS = {"text": "accuracy", "transactions": "nll"}


@dataclass(frozen=True)
class Task:
    name: str
    kind: str  # the testbed: "text" or "transactions"
    content: str  # a hash of the data
    languages: tuple[str, ...] = ()  # the target languages to score; empty for all of them
    path: str | None = field(default=None, compare=False)  # of its task file
    left_out: str = field(default="", compare=False)  # the rows of its file that could not be used

    @property
    def metric(self) -> str:
        return PRIMARY_METRICS[self.kind]


@dataclass(frozen=True)
class Pretrained:
    """A backbone, identified by its Hub commit or by a hash of its folder's files, never by where it lies."""

    name: str = field(compare=False)
    revision: str
    layers: int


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
        return 0 if self.arm.departure.prompt == "none" else self.recipe.prompt

    @property
    def lead(self) -> int:
        """The positions that the backbone reads before a row's own."""
        return self.prompt + bool(self.recipe.start_token and self.arm.departure.backbone)

    @property
    def read_at(self) -> str | None:
        return self.arm.departure.read_at or self.recipe.readout

    @property
    def relative_cost(self) -> float:
        """Roughly, against an ordinary arm in the same setting."""
        departure = self.arm.departure
        return departure.cost if departure.backbone else departure.like_layers / self.backbone.layers

    @property
    def cohort(self) -> tuple[Any, ...]:
        """Runs that agree on this see the same batches and can share a pass through the backbone."""
        departure = self.arm.departure
        if departure.fit:
            return (self.id,)
        batches = self.task, self.arm.sources, self.recipe, self.seed
        return *batches, self.backbone, departure.backbone, self.prompt, self.read_at
