"""The measures that runs record and tables show: how each is computed, and how it is read."""

from collections.abc import Callable
from dataclasses import dataclass
from math import inf
from typing import Literal

import numpy as np

Measure = Callable[[np.ndarray, np.ndarray], np.ndarray | float]  # of log-probabilities (examples, classes) and labels


@dataclass(frozen=True)
class Metric:
    label: str
    unit: str = ""  # of a difference
    higher_is_better: bool = False
    digits: int = 3
    margin: float | None = None  # differences within it are "equivalent"
    bounds: tuple[float, float] = (0, inf)
    of_example: Measure | None = None  # a mean over examples has a score for each unit, and so an interval
    of_group: Measure | None = None  # one number for a whole test group. A measure of training has neither.
    only: Literal["text", "binary"] | None = None  # the tasks that have it
    always_shown: bool = True  # False: only where it is the task's primary metric

    @property
    def direction(self) -> str:
        return f"{'higher' if self.higher_is_better else 'lower'} is better"

    def loss(self, value: float) -> float:
        """A score as something to minimise."""
        return -value if self.higher_is_better else value


def _accuracy(log_p: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return 100.0 * (log_p.argmax(axis=1) == labels)


def _nll(log_p: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return -log_p[np.arange(len(labels)), labels].astype(float)


def _average_precision(log_p: np.ndarray, labels: np.ndarray) -> float:
    from sklearn.metrics import average_precision_score

    return average_precision_score(labels, log_p[:, 1] - log_p[:, 0])


def _macro_f1(log_p: np.ndarray, labels: np.ndarray) -> float:
    """Over the classes that occur or are predicted."""
    classes, predicted = log_p.shape[1], log_p.argmax(axis=1)
    hits = np.bincount(labels[predicted == labels], minlength=classes)
    both = np.bincount(labels, minlength=classes) + np.bincount(predicted, minlength=classes)
    return 100 * float((2 * hits[both > 0] / both[both > 0]).mean())


METRICS = {
    "accuracy": Metric(
        "accuracy (%)", "points", higher_is_better=True, digits=1, margin=1.0, bounds=(0, 100), of_example=_accuracy
    ),
    "nll": Metric("NLL (nats)", "nats", margin=0.01, of_example=_nll, always_shown=False),
    "macro_f1": Metric(
        "macro-F1 (%)", "points", higher_is_better=True, digits=1, bounds=(0, 100), of_group=_macro_f1, only="text"
    ),
    "average_precision": Metric(
        "average precision", higher_is_better=True, bounds=(0, 1), of_group=_average_precision, only="binary"
    ),
    "early_loss": Metric("early loss (nats)", "nats of early loss", margin=0.01, always_shown=False),
    "early_peak_gradient": Metric("early peak gradient norm", always_shown=False),
}


def rank(dev: dict[str, float] | None, metric: str) -> tuple[float, float]:
    """The order in which checkpoints, rates and runs are preferred, lowest first. Ties go to the lower loss."""
    if dev is None:
        return inf, inf
    return METRICS[metric].loss(dev[metric]), dev["nll"]
