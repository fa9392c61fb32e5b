"""The measures that runs record and tables show: how each is computed, and how it is read."""

from collections.abc import Callable
from dataclasses import dataclass
from math import inf
from typing import Literal

import numpy as np

Measure = Callable[[np.ndarray, np.ndarray], np.ndarray | float]  # of log-probabilities (examples, classes) and labels
RECALLS = np.arange(1, 101) / 100


@dataclass(frozen=True)
class Metric:
    label: str
    unit: str = ""  # of a difference
    higher_is_better: bool = False
    digits: int = 3
    margin: float | None = None  # differences within it are "equivalent"
    bounds: tuple[float, float] = (0, inf)
    of_example: Measure | None = None  # a mean over examples has a score for each unit, and so an interval
    of_group: Measure | None = None  # or of a whole test group, with a jackknife's. A measure of training has neither.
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


def _hits_and_alarms(log_p: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The true and the false positives above each threshold, from the highest down, starting with none."""
    doubt = log_p[:, 0] - log_p[:, 1]
    order = np.argsort(doubt, kind="stable")
    ends = np.r_[np.flatnonzero(np.diff(doubt[order])), len(order) - 1]
    hits = labels[order].cumsum()[ends]
    return np.r_[0, hits], np.r_[0, ends + 1 - hits]


def _average_precision(log_p: np.ndarray, labels: np.ndarray) -> float:
    hits, alarms = _hits_and_alarms(log_p, labels)
    return float(np.diff(hits) @ (hits[1:] / (hits + alarms)[1:]) / hits[-1])


def _roc_auc(log_p: np.ndarray, labels: np.ndarray) -> float:
    hits, alarms = _hits_and_alarms(log_p, labels)
    return float(np.trapezoid(hits, alarms) / hits[-1] / max(alarms[-1], 1))


def _recall_at_1_percent(log_p: np.ndarray, labels: np.ndarray) -> float:
    """At the lowest threshold that flags no more than 1% of the negatives."""
    hits, alarms = _hits_and_alarms(log_p, labels)
    return float(hits[alarms <= alarms[-1] / 100][-1] / hits[-1])


def precision_curve(log_p: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The precision at the highest threshold that reaches each of RECALLS."""
    hits, alarms = _hits_and_alarms(log_p, labels)
    at = np.searchsorted(hits, RECALLS * hits[-1] - 1e-9)
    return hits[at] / (hits + alarms)[at]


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
        "average precision",
        "AP",
        higher_is_better=True,
        margin=0.01,
        bounds=(0, 1),
        of_group=_average_precision,
        only="binary",
    ),
    "roc_auc": Metric("ROC-AUC", higher_is_better=True, bounds=(0, 1), of_group=_roc_auc, only="binary"),
    "recall_at_1_percent": Metric(
        "recall at 1% false positives",
        higher_is_better=True,
        bounds=(0, 1),
        of_group=_recall_at_1_percent,
        only="binary",
    ),
    "early_loss": Metric("early loss (nats)", "nats of early loss", margin=0.01, always_shown=False),
    "early_peak_gradient": Metric("early peak gradient norm", always_shown=False),
}


def rank(dev: dict[str, float] | None, metric: str) -> tuple[float, float]:
    """The order in which checkpoints, rates and runs are preferred, lowest first. Ties go to the lower loss."""
    if dev is None:
        return inf, inf
    return METRICS[metric].loss(dev[metric]), dev["nll"]
