"""Refuse what cannot work before anything trains. Backbones are tried on the CPU, all that a login node has."""

from collections.abc import Iterable
from typing import Any

import torch

from xpe.errors import UserError, explained
from xpe.model.assembly import build_bridge
from xpe.model.backbone import Backbone
from xpe.model.hardware import choose
from xpe.model.learners import LEARNERS
from xpe.model.loading import load_backbone, load_tokenizer, positions, vocabulary
from xpe.settings import Arm, Run


def check(runs: Iterable[Run], precision: str = "auto") -> None:
    """It downloads the backbones, too."""
    runs = list(runs)
    for run in {(run.backbone, run.task, run.recipe): run for run in runs}.values():
        backbone, causal = load_backbone(run.backbone, choose("cpu", precision)), LEARNERS[run.task.kind].causal
        for arm in {other.arm for other in runs if other.arm.script and other.task == run.task}:
            with explained(f"cannot use the bridge {arm.bridge}"):
                _check_bridge(arm, backbone.width, causal)
        _check_backbone(run, backbone, causal)
    load_backbone.cache_clear()


def _check_backbone(run: Run, backbone: Backbone, causal: bool) -> None:
    spec, recipe = run.backbone, run.recipe
    if causal and not backbone.causal:
        raise UserError(f"{spec.name} is bidirectional: each position would read the transaction that it must predict")
    if backbone.causal and recipe.readout == "first":
        raise UserError(f"{spec.name} is a decoder, whose first position sees no text; use --readout last or mean")
    reads_text = recipe.readout is not None  # which is cut to fit, down to one token and its two marks
    if positions(spec) < (recipe.prompt + 3 if reads_text else recipe.length + recipe.start_token):
        raise UserError(f"{spec.name} has only {positions(spec)} positions, too few for this profile")
    if reads_text and _own_tokens(load_tokenizer(spec)) > vocabulary(spec):
        raise UserError(f"the tokenizer of {spec.name} has more tokens than its embedding table")


def _own_tokens(tokenizer: Any) -> int:
    """Without those that were added at the end, for images and the like."""
    return 1 + max(set(tokenizer.get_vocab().values()) - tokenizer.added_tokens_decoder.keys(), default=0)


def _check_bridge(arm: Arm, width: int, causal: bool) -> None:
    """Try a user's bridge in training mode, with random weights, so that no zero start hides a path to the future."""
    bridge = build_bridge(arm, arm.input_width or width, width, causal)
    for weight in bridge.parameters():
        torch.nn.init.normal_(weight, std=0.1)
    x = torch.randn(2, 8, arm.input_width or width, requires_grad=True)
    if (y := bridge(x)).shape != (2, 8, width):
        raise UserError(f"it maps {tuple(x.shape)} to {tuple(y.shape)}, not to {(2, 8, width)}")
    if not causal:
        return
    for t in range(y.shape[1] - 1):
        (influence,) = torch.autograd.grad(y[:, t], x, torch.randn_like(y[:, t]), retain_graph=True)
        if influence[:, t + 1 :].any():
            raise UserError("a position reads later ones, and with them the transaction that it must predict")
