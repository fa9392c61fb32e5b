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
    title: str
    x: str
    margin: float
    series: list[Interval]


@dataclass(frozen=True)
class Series:
    label: str
    colour: str
    variant: int  # of line and marker: one for each set of source languages
    x: list[float]
    y: list[float]
    spread: list[float] = field(default_factory=list)


@dataclass(frozen=True)
class ByArm:
    kind: Literal["curves", "rates", "sizes"]
    title: str
    x: str
    y: str
    series: list[Series]


Panel = Differences | ByArm
