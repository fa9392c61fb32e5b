"""The control that predicts from a card's own recent counts."""

import numpy as np

from xpe.data.encode import Data
from xpe.settings import Run
from xpe.training.scores import Fit, Predictions


def fit(run: Run, data: Data) -> Fit:
    """The card's own classes over a window's length, plus `run.lr` pseudo-events from the training prior.

    A label is never an input, so for a label this is the prior.
    """
    prior = np.bincount(data.labels[data.positions("train")], minlength=len(data.fitted.classes)) + 1.0
    seen = recent_counts(data, run.recipe.length) if data.fitted.next else np.zeros((len(data.labels), 1))

    def predict(split: str) -> Predictions:
        positions = data.positions(split)
        counts = seen[positions] + run.lr * prior / prior.sum()
        return Predictions(positions, np.log(counts / counts.sum(1, keepdims=True)))

    return Fit(predict("dev"), predict("test"), len(prior))


def recent_counts(data: Data, window: int) -> np.ndarray:
    """How often each class occurs in the entity's last `window` events up to and including each, (events, classes)."""
    here = np.arange(len(data.labels))
    totals = np.zeros((len(here) + 1, len(data.fitted.classes)), np.int32)
    totals[here + 1, data.classes] = 1
    totals.cumsum(axis=0, out=totals)
    oldest = np.maximum(here + 1 - window, data.first)
    return totals[1:] - totals[oldest]
