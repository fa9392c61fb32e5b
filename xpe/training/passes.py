"""Passes through the model. Runs that see the same batch are stacked along it, through one frozen backbone."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from math import ceil
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from xpe.data.encode import IGNORE, Data
from xpe.data.windows import scoring_windows
from xpe.model.backbone import Backbone
from xpe.model.learners import LEARNERS, Batch, Learner
from xpe.settings import Run
from xpe.training.scores import Predictions

BUCKET = 8  # on a GPU, lengths are rounded up to a multiple of this, so that a few graphs serve every batch
CPU_PADDING, GPU_PADDING = 64, 4096  # tokens: in scoring, more padding than this costs more than another pass
SOURCE, BACKBONE, READOUT = range(3)  # random streams
Rewind = Callable[[int], object]  # starts one of them anew


class Known(NamedTuple):
    """Features that need no pass."""

    starts: Tensor  # (texts,): their positions in the data, rising
    features: Tensor  # (texts, width)


class Passes:
    """Holds `data` on the device. `run` stands for all the runs of a cohort in what they share."""

    def __init__(self, run: Run, backbone: Backbone, data: Data) -> None:
        self.run, self.backbone, self.data, self.hardware = run, backbone, data, backbone.hardware
        self.known: Known | None = None
        self.most_outputs = LEARNERS[run.task.kind].most_outputs
        self.limit = min(run.recipe.length, max(rows[:, 1:].sum(1).max(initial=0) for rows in data.sequences.values()))
        self.codes, self.numbers, self.labels = (
            torch.as_tensor(array, device=self.hardware.device) for array in (data.codes, data.numbers, data.labels)
        )

    @torch.no_grad()
    def predict(self, learner: Learner, split: str) -> Predictions:
        """For each example of a split. Its batches are full without stacking."""
        windows = scoring_windows(self.data.sequences[split], self.run.recipe)
        on_device, start, parts = torch.tensor(windows, device=self.hardware.device), 0, []
        while start < len(windows):
            longest = windows[start, 1]
            rows = self._rows_in_a_pass(windows[start:, 1])
            batch = self.batch(on_device[start : start + rows], longest)
            parts.append((batch.positions, batch.labels, self.logits([learner], batch)[0].log_softmax(dim=2)))
            start += rows
        positions, labels, log_p = (
            torch.cat([part.flatten(0, 1) for part in column]).cpu().numpy() for column in zip(*parts, strict=True)
        )
        scored = np.flatnonzero(labels != IGNORE)
        in_order = scored[positions[scored].argsort()]
        return Predictions(positions[in_order], log_p[in_order])

    def _rows_in_a_pass(self, lengths: np.ndarray) -> int:
        """Of rows that are longest first."""
        if self.known is not None:
            return 4096
        sizes = self.run.lead + lengths[: max(1, self.backbone.pass_tokens // (self.run.lead + lengths[0]))]
        padding = (sizes[0] - sizes).cumsum()
        return int(np.count_nonzero(padding <= (GPU_PADDING if self.hardware.gpu else CPU_PADDING)))

    def padded(self, longest: int) -> int:
        if not self.hardware.gpu:
            return int(longest)
        return int(min(BUCKET * ceil((self.run.lead + longest) / BUCKET) - self.run.lead, self.limit))

    def batch(self, windows: Tensor, longest: int) -> Batch:
        """Gather windows (rows, 3). Padding repeats a row's last position; only the lengths tell it apart."""
        longest = self.padded(longest)
        start, length, context = windows[:, :, None].unbind(1)
        offsets = torch.arange(longest, device=windows.device)
        at = start + torch.minimum(offsets, length - 1)
        labels = self.labels[at].masked_fill((offsets >= length) | (offsets < context), IGNORE)
        outputs = self.most_outputs or longest
        return Batch(self.codes[at].long(), self.numbers[at], length[:, 0], at[:, :outputs], labels[:, :outputs])

    def logits(
        self,
        learners: Sequence[Learner],
        batch: Batch,
        rewind: Rewind | None = None,
        noise: AbstractContextManager[Any] | None = None,
    ) -> Tensor:
        """One pass, giving (learners, rows, outputs, classes). With `rewind` it is a training pass.

        Each learner draws from the start of a stream, so no neighbour and no restart can move its draws.
        """
        training, rewind = rewind is not None, rewind or partial(self.hardware.seed, self.run.seed, 0)
        for learner in learners:
            if learner.training != training:
                learner.train(training)
        if self.known is None:
            features = self.features(learners, batch, rewind, training, noise).chunk(len(learners))
        else:
            rows = torch.searchsorted(self.known.starts, batch.positions.contiguous())
            features = (self.known.features[rows],) * len(learners)
        logits = []
        for learner, own in zip(learners, features, strict=True):
            rewind(READOUT)
            logits.append(learner.readout(own))
        return torch.stack(logits)

    def features(
        self,
        learners: Sequence[Learner],
        batch: Batch,
        rewind: Rewind = lambda stream: None,
        training: bool = False,
        noise: AbstractContextManager[Any] | None = None,
    ) -> Tensor:
        """What the readouts get, (learners × rows, outputs, width)."""
        vectors = []
        for learner in learners:
            rewind(SOURCE)
            with self.hardware.products(), self.hardware.autocast():
                vectors.append(learner(batch.codes, batch.numbers).to(self.hardware.dtype))
        hidden = learners[0].complete(torch.cat(vectors), batch, self.backbone)
        lengths = (self.run.lead + batch.lengths).repeat(len(learners))
        if self.run.arm.departure.backbone:
            rewind(BACKBONE)
            with self.hardware.products(), noise or nullcontext():
                hidden = self.backbone(hidden, lengths, training)
        return learners[0].read(hidden, lengths)

    @torch.no_grad()
    def read_texts(self, learner: Learner, windows: np.ndarray) -> np.ndarray:
        """The features of texts, (texts, width). They have one length, so that no text depends on the others."""
        length, found = windows[0, 1], []
        for rows in np.array_split(windows, min(len(windows), ceil(len(windows) * length / self.backbone.pass_tokens))):
            batch = self.batch(torch.tensor(rows, device=self.hardware.device), length)
            found.append(self.features([learner], batch)[:, 0].cpu().numpy())
        return np.concatenate(found)
