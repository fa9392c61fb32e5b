"""What a plot shows, as plain values. plots.py gathers them, and figures.py draws them."""

from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class Interval:
    label: str
    colour: str
    verdict: str
    estimate: float
    low: float
    high: float
    points: list[float]  # each seed's difference


@dataclass(frozen=True)
class Differences:
    question: str
    setting: str
    x: str
    margin: float
    higher_is_better: bool
    series: list[Interval]


@dataclass(frozen=True)
class Series:
    label: str
    colour: str
    x: list[float]
    y: list[float]
    low: list[float] = field(default_factory=list)
    high: list[float] = field(default_factory=list)


@dataclass(frozen=True)
class ByArm:
    kind: Literal["curves", "rates", "sizes", "trend"]
    question: str
    setting: str
    x: str
    y: str
    series: list[Series]
    margin: tuple[float, float] | None = None  # the scores that are equivalent to the reference's
    note: str = ""


Panel = Differences | ByArm
