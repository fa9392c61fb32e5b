"""From an arm to its modules: the bridge that it names, inside the learner of its testbed."""

from contextlib import suppress
from functools import partial
from inspect import signature
from pathlib import Path
from typing import Any

import torch
from torch import nn

from xpe.bridges import ProjectionAdapter, gen_attn_head, gen_lstm_head, gen_mlp_head
from xpe.data.fitted import Fitted
from xpe.model.learners import LEARNERS, Learner
from xpe.runs import neighbours, unscripted
from xpe.runs.scripts import own_bridge
from xpe.settings import Arm, Run

HIDDEN, LAYERS, ATTENTION_HEADS = 256, 2, 8  # of the Cross-Prompt Encoder's heads


def build_learner(run: Run, fitted: Fitted, width: int, out_width: int) -> Learner:
    """For a backbone that reads vectors of `width`, and writes vectors of `out_width`."""
    kind = LEARNERS[run.task.kind]
    bridge = partial(build_bridge, run.arm, run.arm.input_width or width, width, kind.causal)
    return kind(run, fitted, bridge, width, out_width)


def build_bridge(arm: Arm, d_in: int, d_out: int, causal: bool) -> nn.Module:
    match arm.bridge:
        case "projector":
            hidden = max(1, round(arm.hidden_ratio * d_out))
            return ProjectionAdapter(d_in, d_out, hidden, arm.layernorm, depth=arm.depth, activation=arm.activation)
        case "mlp":
            return gen_mlp_head(d_in, HIDDEN, d_out, LAYERS, arm.dropout)
        case "wide_mlp":
            return gen_mlp_head(d_in, _hidden_to_match_lstm(d_in, d_out, causal), d_out, LAYERS, arm.dropout)
        case "lstm":
            return gen_lstm_head(d_in, HIDDEN, d_out, LAYERS, arm.dropout, causal=causal)
        case "attention":
            return gen_attn_head(ATTENTION_HEADS, d_in, HIDDEN, d_out, arm.dropout, causal=causal)
    with torch.random.fork_rng(devices=[]):  # the script may set a seed of its own
        build = own_bridge(arm)
    bridge = build(d_in, d_out, causal=causal) if "causal" in signature(build).parameters else build(d_in, d_out)
    if (script := Path(str(arm.script))).suffix != unscripted.SUFFIX:
        bridge.register_forward_pre_hook(partial(_before_own_bridge, script.resolve().parent))
    return bridge


def _before_own_bridge(folder: Path, *_: Any) -> None:
    neighbours.switch_to(folder)  # its forward pass may import a module


def draws_own_noise(arm: Arm) -> bool:
    """Whether a user's bridge draws random numbers in training though it has no active nn.Dropout."""
    width = arm.input_width or HIDDEN
    with torch.random.fork_rng(devices=[]), suppress(Exception):  # a bridge that fails is refused later, with the cause
        bridge = build_bridge(arm, width, width, causal=False).train()
        before = torch.get_rng_state()
        bridge(torch.ones(2, 3, width))
        has_dropout = any(isinstance(module, nn.Dropout) and module.p > 0 for module in bridge.modules())
        return not has_dropout and not torch.equal(before, torch.get_rng_state())
    return False


def count_parameters(module: nn.Module) -> int:
    return sum(p.numel() for p in module.parameters() if p.requires_grad)


def _hidden_to_match_lstm(d_in: int, d_out: int, causal: bool) -> int:
    """The hidden size h at which the MLP's h² + (d_in + d_out + 2)·h + d_out parameters are as many as the LSTM's."""
    with torch.device("meta"):
        target = count_parameters(gen_lstm_head(d_in, HIDDEN, d_out, LAYERS, 0.0, causal=causal))
    b = d_in + d_out + 2
    return round(((b * b + 4 * (target - d_out)) ** 0.5 - b) / 2)
