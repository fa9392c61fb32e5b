"""A frozen Hugging Face encoder or decoder that reads vectors."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor

from xpe import kernels
from xpe.errors import UserError, explained
from xpe.hardware import Hardware
from xpe.settings import Pretrained

transformers.logging.set_verbosity_error()  # a cut model always leaves weights unused; missing ones are checked below
transformers.logging.disable_progress_bar()


class Backbone:
    """Takes over `model`. With `first_only`, callers may read position 0 alone."""

    def __init__(self, model: Any, hardware: Hardware, *, dropout: bool = False, first_only: bool = False) -> None:
        self.model = model.requires_grad_(False).to(hardware.device).eval()
        self.hardware, self.dropout = hardware, dropout
        self.embed = model.get_input_embeddings()
        self.causal, self.width, self.out_width = self._probe()
        self._check_padding()
        self.pass_tokens = hardware.pass_tokens(2 * layer_parameters(model) / self.out_width)
        if first_only:
            kernels.keep_first_position(model)
        self.graphed = None
        if hardware.gpu:
            kernels.compile_layers(model, self.trial)
            if model.config.model_type in kernels.CAPTURABLE:
                self.graphed = kernels.Graphed(self._forward)

    def __call__(self, x: Tensor, lengths: Tensor, training: bool = False) -> Tensor:
        """Vectors (rows, positions, width), padded on the right, to the last layer's (rows, positions, out_width)."""
        if self.model.training != (training and self.dropout):
            self.model.train(training and self.dropout)
        return (self.graphed if self.graphed and x.requires_grad else self._forward)(x, lengths)

    def noise(self, rows: int, *seed: int) -> AbstractContextManager[Any]:
        """The context for one training step's passes."""
        return kernels.SharedDropout(rows, *seed) if self.dropout and not self.hardware.gpu else nullcontext()

    def trial(self) -> None:
        """One small training pass."""
        x = torch.randn(3, 7, self.width, dtype=self.model.dtype, device=self.hardware.device, requires_grad=True)
        self(x, torch.tensor([7, 6, 5], device=x.device), training=True).sum().backward()

    def _forward(self, x: Tensor, lengths: Tensor) -> Tensor:
        # No real position of a decoder can see padding on its right, so it needs no mask.
        mask = None if self.causal else torch.arange(x.shape[1], device=x.device) < lengths[:, None]
        return self.model(inputs_embeds=x, attention_mask=mask).last_hidden_state

    @torch.enable_grad()
    def _probe(self) -> tuple[bool, int, int]:
        """Whether the model is causal, and its widths: asked of the model itself, since configs differ."""
        ids = torch.tensor([[5, 6, 7, 8]], device=self.hardware.device)
        vectors = self.embed(ids).requires_grad_()
        hidden = self.model(inputs_embeds=vectors).last_hidden_state
        if not torch.allclose(hidden, self.model(input_ids=ids).last_hidden_state, rtol=5e-2, atol=5e-2):
            raise UserError("it computes something else from embeddings than from token ids")
        (influence,) = torch.autograd.grad(hidden[0, 1, 0], vectors)  # on the second position
        return not influence[0, 2:].any(), vectors.shape[2], hidden.shape[2]

    @torch.enable_grad()
    def _check_padding(self) -> None:
        """A mask hides padding from attention, but not from a convolution or a pooling over positions."""
        ids = torch.arange(5, 13, device=self.hardware.device)[None]
        vectors, lengths = self.embed(ids).requires_grad_(), torch.tensor([5], device=ids.device)
        padded, alone = self._forward(vectors, lengths)[:, :5], self._forward(vectors[:, :5], lengths)
        (influence,) = torch.autograd.grad(padded[0, :, 0].sum(), vectors)
        if influence[0, 5:].any() or (padded - alone).norm() > 5e-2 * alone.norm():
            raise UserError("its real positions read the padding, so a row's result would depend on its batch")


def whole_config(spec: Pretrained) -> Any:
    return _fetch(spec, "configuration", transformers.AutoConfig.from_pretrained)


def load_config(spec: Pretrained) -> Any:
    """The configuration, cut to the layers in use."""
    config = whole_config(spec)
    if getattr(config, "layer_types", None):
        config.layer_types = config.layer_types[: spec.layers]
    if getattr(config, "full_attn_idxs", None):
        config.full_attn_idxs = [i for i in config.full_attn_idxs if i < spec.layers]
    config.num_hidden_layers = spec.layers
    config.use_cache = False
    return config


@lru_cache(maxsize=1)
def load_backbone(
    spec: Pretrained, hardware: Hardware, dropout: bool = False, first_only: bool = False, seed: int | None = None
) -> Backbone:
    """The pretrained model or, given a `seed`, a randomly initialised one of its shape."""
    config = load_config(spec)
    options: dict[str, Any] = {"dtype": hardware.dtype, "attn_implementation": attention_kernel(hardware, dropout)}
    if seed is None:
        options["adapter_kwargs"] = {"local_files_only": True}  # or, with peft installed, it asks the Hub
        read = partial(transformers.AutoModel.from_pretrained, config=config, output_loading_info=True, **options)
        model, found = _fetch(spec, "weights", read)
        if missing := sorted(key for key in found["missing_keys"] if "pooler" not in key):
            raise UserError(f"the checkpoint of {spec.name} lacks {missing[0]}")
    else:
        torch.manual_seed(seed)
        model = transformers.AutoModel.from_config(config, **options)
    with explained(f"cannot use the backbone {spec.name}"):
        return Backbone(model, hardware, dropout=dropout, first_only=first_only)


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
        return transformers.AutoModel.from_config(load_config(spec))


def positions(spec: Pretrained) -> int:
    """The longest input. XLM-R and its kin count positions from just after their padding index."""
    model = skeleton(spec)
    table = getattr(getattr(model, "embeddings", None), "position_embeddings", None)
    reserved = getattr(table, "padding_idx", None)
    return getattr(model.config, "max_position_embeddings", 2**20) - (0 if reserved is None else reserved + 1)


def layer_parameters(model: Any) -> int:
    """The weights that each token is multiplied by."""
    tables = {id(module.weight) for module in model.modules() if isinstance(module, torch.nn.Embedding)}
    matrices = (p for name, p in model.named_parameters() if p.ndim > 1 and "pooler" not in name)
    return sum(p.numel() for p in matrices if id(p) not in tables)


def _fetch(spec: Pretrained, part: str, read: Callable[..., Any]) -> Any:
    """From the cache if it is there: on a node behind a firewall, asking the Hub would hang."""
    options = {"trust_remote_code": False, "revision": None if Path(spec.name).is_dir() else spec.revision}
    with suppress(Exception):
        return read(spec.name, local_files_only=True, **options)
    with explained(f"cannot load the {part} of {spec.name}"):
        return read(spec.name, **options)
