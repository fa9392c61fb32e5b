"""Passes through the model. Runs that see the same batch are stacked along it, through one frozen backbone."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from xpe.backbone import Backbone
from xpe.data.encode import IGNORE, Data
from xpe.data.windows import scoring_windows
from xpe.learner import Learner
from xpe.scores import outcomes
from xpe.settings import Run

BUCKET = 8  # on a GPU, lengths are rounded up to a multiple of this, so that a few graphs serve every batch
SOURCE, BACKBONE, READOUT = range(3)  # random streams


class Batch(NamedTuple):
    codes: Tensor  # (rows, length, fields)
    numbers: Tensor  # (rows, length, numeric fields)
    lengths: Tensor  # (rows,)
    positions: Tensor  # (rows, outputs): where in the data each output stands. A text has one output.
    labels: Tensor  # (rows, outputs)


class Passes:
    """Holds `data` on the device. `run` stands for all the runs of a cohort in what they share."""

    def __init__(self, run: Run, backbone: Backbone, data: Data) -> None:
        self.run, self.backbone, self.data, self.hardware = run, backbone, data, backbone.hardware
        self.text = run.task.kind == "text"
        self.limit = min(run.recipe.length, max(split[:, 1].max(initial=0) for split in data.sequences.values()))
        self.codes, self.numbers, self.labels = (
            torch.tensor(array, device=self.hardware.device) for array in (data.codes, data.numbers, data.labels)
        )

    def score(self, learner: Learner, split: str) -> pd.DataFrame:
        """The outcome on each example of a split."""
        return outcomes(self.data, *self.predict(learner, split))

    @torch.no_grad()
    def predict(self, learner: Learner, split: str) -> tuple[np.ndarray, np.ndarray]:
        """The examples' positions and log-probabilities (examples, classes). Its batches need no stacking."""
        windows = scoring_windows(self.data.sequences[split], self.run.recipe)
        on_device, start, parts = torch.tensor(windows, device=self.hardware.device), 0, []
        while start < len(windows):
            longest = windows[start, 1]
            rows = max(1, self.backbone.pass_tokens // (self.run.prompt + longest))
            batch = self.batch(on_device[start : start + rows], longest)
            parts.append((batch.positions, batch.labels, self.logits([learner], batch)[0].log_softmax(dim=2)))
            start += rows
        positions, labels, log_p = (
            torch.cat([part.flatten(0, 1) for part in column]).cpu().numpy() for column in zip(*parts, strict=True)
        )
        return positions[labels != IGNORE], log_p[labels != IGNORE]

    def batch(self, windows: Tensor, longest: int) -> Batch:
        """Gather windows (rows, 3). Padding repeats a row's last position; only the lengths tell it apart."""
        if self.hardware.gpu:
            longest = min(longest + -(self.run.prompt + longest) % BUCKET, self.limit)
        start, length, context = windows[:, :, None].unbind(1)
        offsets = torch.arange(longest, device=windows.device)
        at = start + torch.minimum(offsets, length - 1)
        labels = self.labels[at].masked_fill((offsets >= length) | (offsets < context), IGNORE)
        outputs = 1 if self.text else longest
        return Batch(self.codes[at], self.numbers[at], length[:, 0], at[:, :outputs], labels[:, :outputs])

    def logits(
        self,
        learners: Sequence[Learner],
        batch: Batch,
        step: int | None = None,
        noise: AbstractContextManager[Any] | None = None,
    ) -> Tensor:
        """One pass, giving (learners, rows, outputs, classes). With a `step` it is a training pass.

        Every random draw is seeded by the seed and the step, so no neighbour and no restart can move it.
        """
        training, n = step is not None, len(learners)
        keys = self.run.seed, step or 0
        vectors = []
        for learner in learners:
            if learner.training != training:
                learner.train(training)
            self.hardware.seed(*keys, SOURCE)
            with self.hardware.autocast():
                vectors.append(learner(batch.codes, batch.numbers).to(self.hardware.dtype))
        hidden, lengths = torch.cat(vectors), (self.run.prompt + batch.lengths).repeat(n)
        if self.text:
            hidden = torch.cat([hidden, self.backbone.embed(batch.codes[:, :, 0]).repeat(n, 1, 1)], dim=1)
        if self.run.trunk:
            self.hardware.seed(*keys, BACKBONE)
            with noise or nullcontext():
                hidden = self.backbone(hidden, lengths, training)
        logits = []
        for learner, features in zip(learners, self._read(hidden, lengths).chunk(n), strict=True):
            self.hardware.seed(*keys, READOUT)
            logits.append(learner.readout(features))
        return torch.stack(logits)

    def _read(self, hidden: Tensor, lengths: Tensor) -> Tensor:
        """The features to classify, (rows, outputs, width), in fp32. The mean is over the text, without the prompt."""
        if self.run.readout == "first":
            return hidden[:, :1].float()
        if self.run.readout == "last":
            return hidden.take_along_dim(lengths[:, None, None] - 1, dim=1).float()
        if self.run.readout == "mean":
            offsets = torch.arange(hidden.shape[1], device=hidden.device)
            text = ((offsets >= self.run.prompt) & (offsets < lengths[:, None]))[:, :, None]
            return (hidden.float() * text).sum(dim=1, keepdim=True) / text.sum(dim=1, keepdim=True)
        return hidden.float()
