"""A pretrained model's configuration, weights and tokenizer, from the cache or the Hub."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any

import torch
import transformers

from xpe.errors import UserError, explained
from xpe.model.backbone import Backbone
from xpe.model.hardware import Hardware
from xpe.settings import Pretrained

transformers.logging.set_verbosity_error()  # a cut model always leaves weights unused; missing ones are checked below
transformers.logging.disable_progress_bar()
BY_LAYER = ("layer_types", "mlp_layer_types", "attention_window", "no_rope_layers", "layers_block_type")


def whole_config(spec: Pretrained) -> Any:
    return _fetch(spec, "configuration", transformers.AutoConfig.from_pretrained)


def load_config(spec: Pretrained) -> Any:
    """The configuration, with the text tower cut to the layers in use."""
    whole = whole_config(spec)
    config = whole.get_text_config()
    with explained(f"cannot cut {spec.name} to {spec.layers} layers"):
        for name in BY_LAYER:
            if isinstance(vars(config).get(name), list):
                setattr(config, name, getattr(config, name)[: spec.layers])
        if getattr(config, "full_attn_idxs", None):
            config.full_attn_idxs = [i for i in config.full_attn_idxs if i < spec.layers]
        if config.num_hidden_layers != spec.layers:
            config.num_hidden_layers = spec.layers
    config.use_cache = False
    return whole


def text_tower(model: Any) -> Any:
    """The model itself, unless it is multimodal."""
    config = model.config.get_text_config()
    if config is model.config:
        return model
    towers = (each for each in model.modules() if isinstance(each, transformers.PreTrainedModel))
    tower = next((each for each in towers if type(each.config) is type(config)), None)
    if tower is None:
        raise UserError("it is multimodal, and has no text tower that runs alone")
    return tower.base_model


@lru_cache(maxsize=1)
def load_backbone(
    spec: Pretrained, hardware: Hardware, dropout: bool = False, first_only: bool = False, seed: int | None = None
) -> Backbone:
    """The pretrained model or, given a `seed`, a randomly initialised one of its shape."""
    config = load_config(spec)
    options: dict[str, Any] = {"dtype": hardware.dtype, "attn_implementation": attention_kernel(hardware, dropout)}
    if seed is None:
        options["adapter_kwargs"] = {"local_files_only": True}  # or, with peft installed, it asks the Hub
        options |= {"output_loading_info": True, "ignore_mismatched_sizes": True}  # to name the fault below
        read = partial(transformers.AutoModel.from_pretrained, config=config, **options)
        model, found = _fetch(spec, "weights", read)
        tower = text_tower(model)
        prefix = next(name for name, each in model.named_modules() if each is tower)
        if missing := sorted(key for key in found["missing_keys"] if key.startswith(prefix) and "pooler" not in key):
            raise UserError(f"the checkpoint of {spec.name} lacks {missing[0]}")
        for key, *_ in sorted(found["mismatched_keys"]):
            raise UserError(f"{spec.name} does not load with {spec.layers} layers: its {key} has another size")
    else:
        torch.manual_seed(seed)
        model = transformers.AutoModel.from_config(config, **options)
    with explained(f"cannot use the backbone {spec.name}"):
        return Backbone(text_tower(model), hardware, dropout=dropout, first_only=first_only)


def attention_kernel(hardware: Hardware, dropout: bool) -> str | None:
    """None is the fused kernel, where the model has one. On a CPU it lacks dropout and is slow in bf16."""
    return "eager" if not hardware.gpu and (dropout or hardware.precision == "bf16") else None


@cache
def load_tokenizer(spec: Pretrained) -> Any:
    def read(name: str, **options: Any) -> Any:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, truncation_side="right", **options)
        if len(tokenizer) <= len(tokenizer.all_special_ids):  # what transformers makes of missing files
            raise UserError("it has no vocabulary")
        return tokenizer

    return _fetch(spec, "tokenizer", read)


@cache
def skeleton(spec: Pretrained) -> Any:
    """The model without its weights, to read sizes from."""
    with torch.device("meta"), explained(f"cannot use the backbone {spec.name}"):
        return text_tower(transformers.AutoModel.from_config(load_config(spec)))


def positions(spec: Pretrained) -> int:
    """The longest input. XLM-R and its kin count positions from just after their padding index."""
    model = skeleton(spec)
    table = getattr(getattr(model, "embeddings", None), "position_embeddings", None)
    reserved = getattr(table, "padding_idx", None)
    most = getattr(model.config, "max_position_embeddings", None) or -1  # −1 where there is no limit
    return (most if most > 0 else 2**20) - (0 if reserved is None else reserved + 1)


def vocabulary(spec: Pretrained) -> int:
    """The rows of its embedding table."""
    return len(skeleton(spec).get_input_embeddings().weight)


def _fetch(spec: Pretrained, part: str, read: Callable[..., Any]) -> Any:
    """From the cache if it is there: on a node behind a firewall, asking the Hub would hang."""
    options = {"trust_remote_code": False, "revision": None if Path(spec.name).is_dir() else spec.revision}
    with suppress(Exception):
        return read(spec.name, local_files_only=True, **options)
    with explained(f"cannot load the {part} of {spec.name}"):
        return read(spec.name, **options)
