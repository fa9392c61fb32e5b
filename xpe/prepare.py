"""Load what a run trains on, and refuse what cannot work before anything trains."""

import gc
from collections.abc import Iterable
from functools import lru_cache

from xpe.backbone import Backbone, load_backbone, load_tokenizer, positions, skeleton
from xpe.data.encode import Data, encode_events, encode_texts, fit_events
from xpe.data.tables import Events, Texts
from xpe.data.tasks import table_of
from xpe.errors import UserError
from xpe.hardware import Hardware, choose
from xpe.settings import Pretrained, Run, Task


def data_for(run: Run) -> Data:
    table = table_of(run.task)
    if isinstance(table, Events):
        return _events(table)
    room = min(run.recipe.length, positions(run.backbone) - run.recipe.prompt)
    return _texts(table, run.task, run.arm.sources, run.backbone, room)


def backbone_for(run: Run, hardware: Hardware) -> Backbone:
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
        causal = load_backbone(run.backbone, choose("cpu")).causal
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


@lru_cache(maxsize=4)
def _texts(table: Texts, task: Task, sources: str | None, backbone: Pretrained, length: int) -> Data:
    return encode_texts(table, table.groups(sources, task.languages), load_tokenizer(backbone), length)


@lru_cache(maxsize=1)
def _events(table: Events) -> Data:
    return encode_events(table, fit_events(table))
