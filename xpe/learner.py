"""The trained part of a run: its source, its bridge and its readout."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from inspect import signature
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from xpe import neighbours
from xpe.bridges import LSTMWrapper, ProjectionAdapter, gen_attn_head, gen_lstm_head, gen_mlp_head
from xpe.data.encode import field_sizes
from xpe.scripts import own_bridge
from xpe.settings import CONTROLS, Arm, Run
from xpe.sources import CrossPromptEncoder, TransactionEncoder

HIDDEN, LAYERS, HEADS = 256, 2, 8  # of the Cross-Prompt Encoder's heads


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
            return gen_attn_head(HEADS, d_in, HIDDEN, d_out, arm.dropout, causal=causal)
    with torch.random.fork_rng(devices=[]):  # the script may set a seed of its own
        build = own_bridge(arm)
    bridge = build(d_in, d_out, causal=causal) if "causal" in signature(build).parameters else build(d_in, d_out)
    bridge.register_forward_pre_hook(partial(_before_own_bridge, Path(str(arm.script)).resolve().parent))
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


class Learner(nn.Module):
    """Feeds a backbone `width` wide, and reads its output, `out_width` wide."""

    def __init__(self, run: Run, fitted: dict[str, Any], width: int, out_width: int) -> None:
        super().__init__()
        self.run, self.widths = run, (width, out_width)
        arm, text = run.arm, run.task.kind == "text"
        d_in = arm.input_width or width

        def seeded(part: int, build: Callable[[], nn.Module]) -> nn.Module:
            """Each part has its own stream, so that a seed gives every arm the same source and readout."""
            torch.default_generator.manual_seed(hash((run.seed, part)) % 2**63)
            return build()

        bridge = seeded(0, lambda: build_bridge(arm, d_in, width, causal=not text))
        if text:
            ratio = 0 if arm.control in CONTROLS["text"] else arm.ratio
            self.source = seeded(1, lambda: CrossPromptEncoder(run.prompt, width, bridge, ratio, d_in))
            self.source.requires_grad_(arm.control != "frozen_prompt")
        else:
            self.source = seeded(1, lambda: TransactionEncoder(field_sizes(fitted), len(fitted["scales"]), d_in))
            self.bridge = bridge
            self.trunk = seeded(2, lambda: _lstm_trunk(width) if arm.control == "lstm_backbone" else nn.Identity())
        self.readout = seeded(3, lambda: self._readout(out_width, len(fitted["classes"])))

    def forward(self, codes: Tensor, numbers: Tensor) -> Tensor:
        """What the backbone gets from this run: a prompt (rows, n, width), or the events (rows, events, width)."""
        if self.run.task.kind == "text":
            return self.source(len(codes)).to(codes.device)
        return self.trunk(self.bridge(self.source(codes, numbers) * self.run.arm.scale))

    def parameter_groups(self) -> list[dict[str, Any]]:
        """The trained tensors, grouped by their peak rate and weight decay."""
        recipe = self.run.recipe
        soft_rules = recipe.soft_rules_in_dual or self.run.arm.ratio in (0, 1)
        scales = {
            "source.soft": recipe.soft_lr_scale if soft_rules else 1.0,
            "source.table": self.run.arm.table_lr_scale,
            "source.embeddings.": recipe.embedding_lr_scale,
            "readout.": recipe.readout_lr_scale,
        }
        groups: dict[tuple[float, float], list[Tensor]] = {}
        for name, p in self.named_parameters():
            if p.requires_grad:
                scale = next((scale for prefix, scale in scales.items() if name.startswith(prefix)), 1.0)
                spared = (name == "source.soft" and soft_rules) or (p.ndim == 1 and not recipe.decay_biases)
                groups.setdefault((scale, 0.0 if spared else recipe.weight_decay), []).append(p)
        return [
            {"params": params, "peak_lr": self.run.lr * scale, "weight_decay": decay}
            for (scale, decay), params in groups.items()
        ]

    def _readout(self, width: int, classes: int) -> nn.Module:
        if self.run.recipe.head == "linear":
            return nn.Linear(width, classes)
        p = 0.1 if self.run.recipe.backbone_dropout else 0.0  # XLM-R's classification head has the model's dropout
        return nn.Sequential(
            nn.Dropout(p), nn.Linear(width, width), nn.Tanh(), nn.Dropout(p), nn.Linear(width, classes)
        )


def _lstm_trunk(width: int) -> nn.Module:
    return LSTMWrapper(nn.LSTM(width, width, batch_first=True), nn.LayerNorm(width))


def _hidden_to_match_lstm(d_in: int, d_out: int, causal: bool) -> int:
    """The hidden size h at which the MLP's h² + (d_in + d_out + 2)·h + d_out parameters are as many as the LSTM's."""
    with torch.device("meta"):
        target = count_parameters(gen_lstm_head(d_in, HIDDEN, d_out, LAYERS, 0.0, causal=causal))
    b = d_in + d_out + 2
    return round(((b * b + 4 * (target - d_out)) ** 0.5 - b) / 2)
