"""Ways to run a stock transformers model faster that leave its arithmetic alone."""

import gc
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from xpe.errors import one_line

BERT_LIKE = ("bert", "roberta", "xlm-roberta")
# Their attention is plain, and their passes have static shapes and never wait for the host.
KNOWN = (*BERT_LIKE, "llama", "lfm2")
MOST_GRAPHS = 32


Switch = Callable[[bool], None]  # turns a shortcut on or off


def keep_first_position(model: Any) -> Switch:
    """After the last layer's attention has mixed the positions, compute only position 0. For BERT_LIKE models."""
    output = model.encoder.layer[-1].attention.output
    hooks: list[Any] = []

    def switch(on: bool) -> None:
        if on and not hooks:
            hooks.append(output.register_forward_pre_hook(_first_position))
        elif hooks and not on:
            hooks.pop().remove()

    return switch


def _first_position(_: Any, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    return tuple(x[:, :1] for x in inputs)


def compile_layers(model: Any, trial: Callable[[], None], backend: Any = "inductor") -> Switch | None:
    """Compile each layer, for any shape. Like layers share their code. If `trial` then fails, go on uncompiled."""
    layers = [module for module in model.modules() if type(module).__name__ in (model._no_split_modules or ())]
    torch._dynamo.config.recompile_limit = 64  # training or scoring × kinds of layer × shapes of size 1
    forwards = {layer: (layer.forward, torch.compile(layer.forward, dynamic=True, backend=backend)) for layer in layers}

    def switch(on: bool) -> None:
        for layer, (plain, compiled) in forwards.items():
            layer.forward = compiled if on else plain

    switch(True)
    try:
        trial()
    except Exception as error:
        warnings.warn(f"the backbone runs uncompiled ({one_line(error)})", stacklevel=2)
        switch(False)
        return None
    torch._dynamo.config.suppress_errors = True  # a later shape that cannot be compiled runs as it is
    return switch


class Graphed:
    """`forward(x, lengths)` and its backward pass as CUDA graphs, captured once for each shape and mode.

    The graphs share their memory, so each call's backward pass must end before the next call.
    """

    def __init__(self, forward: Callable[[Tensor, Tensor], Tensor]) -> None:
        self.forward = forward
        self.pool: Any = None
        self.failed = False
        self.graphs: dict[tuple[Any, ...], Any] = {}  # the one last used comes last

    def __call__(self, x: Tensor, lengths: Tensor, training: bool = False) -> Tensor:
        if self.failed:
            return self.forward(x, lengths)
        key = x.shape, x.dtype, training
        if key not in self.graphs and len(self.graphs) >= MOST_GRAPHS:
            del self.graphs[next(iter(self.graphs))]
            gc.collect()  # a graph refers to itself, so its memory would wait for the collector
        self.graphs[key] = self.graphs.pop(key, None) or self._capture(x.shape, x.dtype, x.device)
        return self.graphs[key](x, lengths)

    def _capture(self, shape: torch.Size, dtype: torch.dtype, device: torch.device) -> Any:
        x = torch.randn(shape, dtype=dtype, device=device, requires_grad=True)
        lengths = torch.full(shape[:1], shape[1], device=device)
        lengths[0] -= 1  # with no padding at all, a stock mask would be left out of the warm-up
        try:
            self.pool = self.pool or torch.cuda.graph_pool_handle()
            with torch.cuda.stream(torch.cuda.current_stream()):  # restores the stream if the capture fails
                return torch.cuda.make_graphed_callables(self.forward, (x, lengths), pool=self.pool)
        except Exception as error:
            warnings.warn(f"the backbone runs without CUDA graphs ({one_line(error)})", stacklevel=2)
            self.failed = True
            return self.forward
