"""The measures that tables show, and how each is read."""

from dataclasses import dataclass
from math import inf


@dataclass(frozen=True)
class Metric:
    label: str
    unit: str  # of a difference
    higher_is_better: bool = False
    digits: int = 3
    margin: float | None = None  # differences within it are "equivalent"; without one there is no verdict
    bounds: tuple[float, float] = (0, inf)


METRICS = {
    "accuracy": Metric("accuracy (%)", "points", higher_is_better=True, digits=1, margin=1.0, bounds=(0, 100)),
    "nll": Metric("NLL (nats per event)", "nats", margin=0.01),
    "average_precision": Metric("average precision", "", higher_is_better=True, bounds=(0, 1)),
    "early_loss": Metric("early loss (nats)", "nats of early loss", margin=0.01),
    "early_peak_gradient": Metric("early peak gradient norm", ""),
}
