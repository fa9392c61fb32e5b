"""A frozen Hugging Face encoder or decoder that reads vectors."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor

from xpe.errors import UserError, explained
from xpe.model import attention, speedups
from xpe.model.dropout import SharedDropout
from xpe.model.hardware import Hardware


class Backbone:
    """Takes over `model`. With `first_only`, callers may read position 0 alone."""

    def __init__(self, model: Any, hardware: Hardware, *, dropout: bool = False, first_only: bool = False) -> None:
        self.model = model.requires_grad_(False).to(hardware.device).eval()
        self.hardware, self.dropout = hardware, dropout
        self.stock_attention = model.config._attn_implementation
        self.embed = model.get_input_embeddings()
        marks = (getattr(model.config, name, None) for name in ("bos_token_id", "eos_token_id"))
        start = next((mark for mark in marks if isinstance(mark, int) and mark < len(self.embed.weight)), 0)
        self.start = self.embed(torch.tensor([start], device=hardware.device))  # (1, width)
        with hardware.products():
            self.causal, self.width, self.out_width = self._probe()
            self._check_padding()
        self.pass_tokens = hardware.pass_tokens(2 * layer_parameters(model) / self.out_width)
        self.switches: dict[str, Callable[[bool], None]] = {}  # for each shortcut that it has
        self.fast = True
        self.verified = False  # whether a step has shown that the shortcuts change nothing
        self._add_shortcuts(first_only)

    def __call__(self, x: Tensor, lengths: Tensor, training: bool = False) -> Tensor:
        """Vectors (rows, positions, width), padded on the right, to the last layer's (rows, positions, out_width)."""
        if self.model.training != (training and self.dropout):
            self.model.train(training and self.dropout)
        return self._forward(x, lengths)

    @property
    def shortcuts(self) -> list[str]:
        """Those in use."""
        return list(self.switches) if self.fast else []

    @property
    def known(self) -> bool:
        return self.model.config.model_type in speedups.KNOWN

    def use_shortcuts(self, fast: bool) -> None:
        self.fast = fast
        for switch in self.switches.values():
            switch(fast)

    @contextmanager
    def without_dropout(self) -> Iterator[None]:
        dropout, self.dropout = self.dropout, False
        try:
            yield
        finally:
            self.dropout = dropout

    def noise(self, rows: int, seed: int, step: int) -> AbstractContextManager[Any]:
        """The context for one training step's passes."""
        return SharedDropout(rows, seed, step) if self.dropout and not self.hardware.gpu else nullcontext()

    def trial(self) -> None:
        """One small training pass."""
        x = torch.randn(66, 31, self.width, dtype=self.model.dtype, device=self.hardware.device, requires_grad=True)
        with self.hardware.products():
            self(x, 31 - torch.arange(66, device=x.device) % 3, training=True).sum().backward()

    def _add_shortcuts(self, first_only: bool) -> None:
        model, gpu = self.model, self.hardware.gpu
        if self.known and self.stock_attention == ("sdpa" if gpu else "eager"):
            self.switches["attention"] = partial(self._set_attention, attention.FUSED if gpu else attention.SHORT_ROWS)
        if first_only and model.config.model_type in speedups.BERT_LIKE:
            self.switches["first position"] = speedups.keep_first_position(model)
        self.use_shortcuts(True)
        compiles = gpu or (self.hardware.compiled and not self.dropout)  # shared dropout cannot be traced
        if compiles and (switch := speedups.compile_layers(model, self.trial)):
            self.switches["compiled"] = switch

    def _set_attention(self, name: str, on: bool) -> None:
        self.model.set_attn_implementation(name if on else self.stock_attention)

    def _forward(self, x: Tensor, lengths: Tensor) -> Tensor:
        # No real position of a decoder can see padding on its right, so it needs no mask.
        mask = None if self.causal else torch.arange(x.shape[1], device=x.device) < lengths[:, None]
        if mask is not None:  # a stock model may expect a tokenizer's integers
            mask = mask[:, None, None, :] if self.model.config._attn_implementation == attention.FUSED else mask.long()
        return self.model(inputs_embeds=x, attention_mask=mask).last_hidden_state

    @torch.enable_grad()
    def _probe(self) -> tuple[bool, int, int]:
        """Whether the model is causal, and its widths: asked of the model itself, since configs differ."""
        ids = torch.tensor([[5, 6, 7, 8]], device=self.hardware.device)
        vectors = self.embed(ids).requires_grad_()
        with explained("it cannot read vectors that are not its own tokens'"):  # Gemma 4 looks their ids up again
            self.model(inputs_embeds=vectors.detach() / 2)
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


def layer_parameters(model: Any) -> int:
    """The weights that each token is multiplied by."""
    tables = {id(module.weight) for module in model.modules() if isinstance(module, torch.nn.Embedding)}
    matrices = (p for name, p in model.named_parameters() if p.ndim > 1 and "pooler" not in name)
    return sum(p.numel() for p in matrices if id(p) not in tables)
