"""Which stretches of the data each step and each scoring pass reads.

A window is three integers: its first position, its length, and how many leading positions are only context.
A text is always one window.
"""

from math import ceil

import numpy as np

from xpe.settings import Recipe

POOL = 50  # batches whose rows are sorted by length together, as in transformers' grouping by length


def training_windows(sequences: np.ndarray, recipe: Recipe, seed: int) -> tuple[np.ndarray, int]:
    """The windows of every step, (steps, batch, 3), in batches of like length; and the steps in an epoch."""
    rng, batch, steps = np.random.default_rng(seed), recipe.batch, recipe.steps
    epochs: list[np.ndarray] = []
    planned = 0
    while planned < steps:
        windows = rng.permutation(_sample(sequences, recipe.length, rng))
        windows = np.resize(windows, (ceil(len(windows) / batch) * batch, 3))  # the last batch is filled from the first
        pools = np.arange(len(windows)) // (POOL * batch)
        epochs.append(rng.permutation(windows[np.lexsort((windows[:, 1], pools))].reshape(-1, batch, 3)))
        planned += len(epochs[-1])
    return np.concatenate(epochs)[:steps], len(epochs[0])


def scoring_windows(sequences: np.ndarray, recipe: Recipe) -> np.ndarray:
    """Windows (n, 3), longest first, that score each position once. Each repeats `context` positions of the last.

    Where a sequence follows others of its entity, its first window reads at least half a window of them.
    """
    length, context = recipe.length, recipe.context
    stride = length - context
    first, own, earlier = sequences.T
    wanted = (length - own).clip(min=max(context, length // 2))
    history = np.minimum(earlier, wanted)
    counts = np.maximum(1, np.ceil((own + history - context) / stride).astype(int))
    (start, size, history), nth = _repeat(np.stack([first - history, own + history, history], axis=1), counts)
    lengths, skipped = np.minimum(length, size - nth * stride), np.where(nth > 0, context, history)
    windows = np.stack([start + nth * stride, lengths, skipped], axis=1)
    longest_first = np.argsort(-lengths, kind="stable")
    return windows[longest_first]


def _sample(sequences: np.ndarray, length: int, rng: np.random.Generator) -> np.ndarray:
    """An epoch. A short sequence comes whole; a long one as size / length full windows, spread along it."""
    counts = np.maximum(1, (sequences[:, 1] / length + rng.random(len(sequences))).astype(int))
    (start, size), nth = _repeat(sequences[:, :2], counts)
    centre = (nth + rng.random(len(nth))) * size / np.repeat(counts, counts)
    offset = np.clip(centre.astype(int) - length // 2, 0, np.maximum(size - length, 0))
    return np.stack([start + offset, np.minimum(size, length), np.zeros_like(size)], axis=1)


def _repeat(sequences: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each sequence `counts` times, as (columns, n), and which of its copies each is."""
    return np.repeat(sequences, counts, axis=0).T, np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)
