"""Nobody can try every device and backbone, so the first step checks the shortcuts against the plain model."""

import sys
from dataclasses import replace

import torch
from torch import Tensor

from xpe.errors import one_line
from xpe.model.learners import Learner
from xpe.settings import Arm
from xpe.training.cohort import Cohort

# Of the loss and of the gradient, relative to their size. docs/performance.md has what rounding alone gives.
TOLERANCES = {"fp32": (1e-3, 1e-2), "bf16": (3e-2, 0.3)}
BATCHES = {"fp32": 1, "bf16": 8}  # in bf16, one touchy row can turn a batch's gradient on either path


def verify_shortcuts(cohort: Cohort, step: int) -> None:
    """On a mismatch, the backbone goes on without them. It leaves the cohort as it was.

    The bridge is the baseline whatever the cohort trains: behind some others, rounding alone turns the gradient.
    """
    backbone, hardware = cohort.backbone, cohort.hardware
    if backbone.verified or not cohort.shortcuts or not cohort.run.arm.departure.backbone or cohort.passes.known:
        return
    baseline = replace(cohort.run, arm=Arm(control=cohort.run.arm.control))
    learners = [cohort.learner_for(replace(baseline, seed=seed)) for seed in range(2 if hardware.gpu else 1)]
    names, (most_loss, most_gradient) = ", ".join(cohort.shortcuts), TOLERANCES[hardware.precision]
    fault = None
    with backbone.without_dropout():  # the two paths draw it differently
        for batch in range(step, cohort.run.recipe.steps)[: BATCHES[hardware.precision]]:
            plain = _plain_outcome(cohort, batch, learners)
            if not all(x.isfinite().all() for x in plain):
                return  # these runs have diverged, which shows nothing
            try:
                loss, gradient = map(gap, _outcome(cohort, batch, learners), plain)
            except torch.OutOfMemoryError:
                raise
            except Exception as error:
                fault = one_line(error)
                break
            agree = loss <= most_loss and gradient <= most_gradient
            fault = None if agree else f"its loss is off by {loss:.1%} and its gradient by {gradient:.1%}"
            if agree or not loss <= most_loss:
                break
    backbone.verified = True
    if fault:
        backbone.use_shortcuts(False)
        print(f"The fast path ({names}) fails its check: {fault}. Training goes on without it.", file=sys.stderr)


def gap(found: Tensor, expected: Tensor) -> float:
    return float((found - expected).norm() / expected.norm().clamp(min=1e-12))


def _plain_outcome(cohort: Cohort, step: int, learners: list[Learner]) -> tuple[Tensor, Tensor]:
    cohort.backbone.use_shortcuts(False)
    try:
        return _outcome(cohort, step, learners)
    finally:
        cohort.backbone.use_shortcuts(True)


def _outcome(cohort: Cohort, step: int, learners: list[Learner]) -> tuple[Tensor, Tensor]:
    """The losses, and the gradients that came back through the backbone, or else the readouts'."""
    for learner in learners:
        learner.zero_grad()
    losses, norms = cohort.backward(step, learners).unbind(1)
    named = [
        (name, p.grad * norm.clamp(min=cohort.run.recipe.clip))  # as before clipping, which would hide a wrong size
        for learner, norm in zip(learners, norms, strict=True)
        for name, p in learner.named_parameters()
        if p.grad is not None
    ]
    through = [grad for name, grad in named if not name.startswith("readout.")]
    return losses, torch.cat([grad.flatten() for grad in through or [grad for _, grad in named]])
