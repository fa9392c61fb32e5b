"""Runs that see the same batches, stacked along the batch dimension through one frozen backbone."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from xpe.backbone import Backbone
from xpe.data.encode import IGNORE, Data
from xpe.data.windows import scoring_windows, training_windows
from xpe.learner import Learner
from xpe.optim import build_optimiser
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


class Cohort:
    """A learner for each of `runs`, with the data on the device. Nothing in `step` waits for the device."""

    def __init__(self, runs: Sequence[Run], backbone: Backbone, data: Data) -> None:
        self.run = run = runs[0]  # stands for them all in what a cohort shares
        self.backbone, self.data, self.hardware = backbone, data, backbone.hardware
        self.text = run.task.kind == "text"
        recipe, device = run.recipe, self.hardware.device
        out_width = backbone.out_width if run.trunk else backbone.width
        self.learners = [Learner(each, data.fitted, backbone.width, out_width).to(device) for each in runs]
        groups = [group for learner in self.learners for group in learner.parameter_groups()]
        self.optimiser, self.schedule = build_optimiser(recipe, groups)

        train = data.sequences["train"]
        windows, self.epoch = training_windows(train, recipe, run.seed)
        self.longest = windows[:, :, 1].max(axis=1)
        self.limit = min(recipe.length, max(split[:, 1].max() for split in data.sequences.values()))
        # Batches of short histories hold fewer events; weighting steps by their events makes every event count alike.
        sizes = np.ones(recipe.steps) if self.text else windows[:, :, 1].sum(axis=1)
        self.weights = sizes / sizes.mean()
        self.windows, self.codes, self.numbers, self.labels = (
            torch.tensor(array, device=device) for array in (windows, data.codes, data.numbers, data.labels)
        )

    def step(self, step: int, learners: Sequence[Learner]) -> Tensor:
        """Train `learners` on this step's batch. Returns each one's loss and gradient norm, (learners, 2)."""
        losses = self.backward(step, learners)
        norms = [nn.utils.clip_grad_norm_(each.parameters(), self.run.recipe.clip, foreach=True) for each in learners]
        share = self.schedule(step)
        for group in self.optimiser.param_groups:
            group["lr"] = group["peak_lr"] * share
        self.optimiser.step()
        self.optimiser.zero_grad()
        return torch.stack([losses, torch.stack(norms)], dim=1)

    def backward(self, step: int, learners: Sequence[Learner]) -> Tensor:
        """Leave this step's gradients on `learners`, in as few passes as memory allows. Returns their losses."""
        batch = self.batch(self.windows[step], self.longest[step])
        rows, length = batch.codes.shape[:2]
        at_once = max(1, self.backbone.pass_tokens // (rows * (self.run.prompt + length)))
        noise = self.backbone.noise(rows, self.run.seed, step)
        losses = []
        for part in np.array_split(np.arange(len(learners)), -(-len(learners) // at_once)):
            logits = self.logits([learners[i] for i in part], batch, step, noise)
            losses.append(_losses(logits, batch.labels).sum(dim=(1, 2)) / (batch.labels != IGNORE).sum())
            (losses[-1].sum() * float(self.weights[step])).backward()
        return torch.cat(losses).detach()

    @torch.no_grad()
    def score(self, learner: Learner, split: str) -> pd.DataFrame:
        """The outcome on each example of a split. Its batches are large enough without stacking runs."""
        windows = scoring_windows(self.data.sequences[split], self.run.recipe)
        on_device, start, parts = torch.tensor(windows, device=self.hardware.device), 0, []
        while start < len(windows):
            longest = windows[start, 1]
            rows = max(1, self.backbone.pass_tokens // (self.run.prompt + longest))
            batch = self.batch(on_device[start : start + rows], longest)
            logits = self.logits([learner], batch)
            parts.append((batch.positions, batch.labels, _losses(logits, batch.labels), logits.argmax(dim=3)))
            start += rows
        positions, labels, nll, predicted = (
            torch.cat([part.flatten() for part in column]).cpu().numpy() for column in zip(*parts, strict=True)
        )
        scored = labels != IGNORE
        return outcomes(self.data, positions[scored], nll[scored], predicted[scored])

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


def _losses(logits: Tensor, labels: Tensor) -> Tensor:
    """Cross-entropy, (learners, rows, outputs); 0 where the label is IGNORE."""
    targets = labels.expand(logits.shape[:3])
    return nn.functional.cross_entropy(logits.flatten(0, 2), targets.flatten(), reduction="none").view(targets.shape)
