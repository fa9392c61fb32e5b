"""Load what a run trains on, and refuse what cannot work before anything trains."""

import gc
from collections.abc import Iterable
from functools import lru_cache

import torch

from xpe import hub
from xpe.backbone import Backbone, load_backbone, load_tokenizer, positions, skeleton
from xpe.data.encode import Data, encode_events, encode_texts, fit_events
from xpe.data.tables import Events, Texts
from xpe.data.tasks import table_of
from xpe.errors import UserError, explained
from xpe.hardware import Hardware, choose
from xpe.learner import build_bridge
from xpe.settings import Arm, Pretrained, Run, Task


def data_for(run: Run) -> Data:
    table = table_of(run.task)
    if isinstance(table, Events):
        return _events(table)
    return _texts(table, run.task, run.arm.sources, run.backbone, room(run))


def room(run: Run) -> int:
    """The most tokens of a text that fit beside the prompt."""
    return min(run.recipe.length, positions(run.backbone) - run.recipe.prompt)


def backbone_for(run: Run, hardware: Hardware) -> Backbone:
    hub.check_unchanged(run.backbone)
    seed = run.seed if run.trunk == "random" else None
    backbone = load_backbone(run.backbone, hardware, run.recipe.backbone_dropout, run.readout == "first", seed)
    if hardware.gpu:
        gc.collect()  # the previous backbone and its CUDA graphs refer to each other, and hold much of the GPU
    return backbone


def check(runs: Iterable[Run]) -> None:
    """Download the backbones and try them on the CPU, which is all that a login node has."""
    runs = list(runs)
    for run in {(run.task, run.backbone, run.recipe.readout): run for run in runs}.values():
        name, text = run.backbone.name, run.task.kind == "text"
        backbone = load_backbone(run.backbone, choose("cpu"))
        causal = backbone.causal
        for arm in {other.arm for other in runs if other.arm.script and other.task == run.task}:
            with explained(f"cannot use the bridge {arm.bridge}"):
                _check_bridge(arm, backbone.width, causal=not text)
        if not text and not causal:
            raise UserError(f"{name} is bidirectional: each position would read the transaction that it must predict")
        if causal and run.recipe.readout == "first":
            raise UserError(f"{name} is a decoder, whose first position sees no text; use --readout last or mean")
        if positions(run.backbone) < (run.recipe.prompt + 3 if text else run.recipe.length):
            raise UserError(f"{name} has only {positions(run.backbone)} positions, too few for this profile")
        if text and len(load_tokenizer(run.backbone)) > len(skeleton(run.backbone).get_input_embeddings().weight):
            raise UserError(f"the tokenizer of {name} has more tokens than its embedding table")
    load_backbone.cache_clear()
    for task, sources in {(run.task, run.arm.sources) for run in runs}:
        if isinstance(table := table_of(task), Texts):
            table.groups(sources)


def _check_bridge(arm: Arm, width: int, causal: bool) -> None:
    """Try a user's bridge in training mode, with random weights, so that no zero start hides a path to the future."""
    bridge = build_bridge(arm, arm.input_width or width, width, causal)
    for weight in bridge.parameters():
        torch.nn.init.normal_(weight, std=0.1)
    x = torch.randn(2, 8, arm.input_width or width, requires_grad=True)
    if (y := bridge(x)).shape != (2, 8, width):
        raise UserError(f"it maps {tuple(x.shape)} to {tuple(y.shape)}, not to {(2, 8, width)}")
    for t in range(7 * causal):
        (influence,) = torch.autograd.grad(y[:, t], x, torch.randn_like(y[:, t]), retain_graph=True)
        if influence[:, t + 1 :].any():
            raise UserError("a position reads later ones, and with them the transaction that it must predict")


@lru_cache(maxsize=4)
def _texts(table: Texts, task: Task, sources: str | None, backbone: Pretrained, length: int) -> Data:
    return encode_texts(table, table.groups(sources, task.languages), load_tokenizer(backbone), length)


@lru_cache(maxsize=1)
def _events(table: Events) -> Data:
    return encode_events(table, fit_events(table))
