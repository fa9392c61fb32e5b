"""What a run trains on: its encoded data, and its frozen backbone."""

import gc
from functools import lru_cache

from xpe.data.encode import Data, encode_events, encode_texts
from xpe.data.fitted import fit_events
from xpe.data.tables import Events, Texts
from xpe.data.tasks import table_of
from xpe.model import hub
from xpe.model.backbone import Backbone
from xpe.model.hardware import Hardware
from xpe.model.loading import load_backbone, load_tokenizer, positions, vocabulary
from xpe.settings import Pretrained, Run, Task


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
    seed = run.seed if run.arm.departure.backbone == "random" else None
    backbone = load_backbone(run.backbone, hardware, run.recipe.backbone_dropout, run.read_at == "first", seed)
    if hardware.gpu:
        gc.collect()  # the previous backbone refers to itself, as does a cohort with its CUDA graphs
    return backbone


@lru_cache(maxsize=4)
def _texts(table: Texts, task: Task, sources: str | None, backbone: Pretrained, length: int) -> Data:
    return tokenised(table, table.groups(sources, task.languages), backbone, length)


def tokenised(table: Texts, groups: dict[str, list[str]], backbone: Pretrained, length: int) -> Data:
    """A token that was added beyond the embedding table, such as one for images, counts as unknown."""
    tokenizer = load_tokenizer(backbone)
    data = encode_texts(table, groups, tokenizer, length)
    data.codes[data.codes >= vocabulary(backbone)] = tokenizer.unk_token_id or 0
    return data


@lru_cache(maxsize=1)
def _events(table: Events) -> Data:
    return encode_events(table, fit_events(table))
