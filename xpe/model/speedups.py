"""Ways to run a stock transformers model faster that leave its arithmetic alone."""

import warnings
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor, nn

from xpe.errors import one_line

BERT_LIKE = ("bert", "roberta", "xlm-roberta")
# Their attention is plain, and their passes have static shapes and never wait for the host.
KNOWN = (*BERT_LIKE, "llama", "lfm2")


def keep_first_position(model: Any) -> None:
    """After the last layer's attention has mixed the positions, compute only position 0."""
    if model.config.model_type in BERT_LIKE:
        output = model.encoder.layer[-1].attention.output
        output.register_forward_pre_hook(lambda _, inputs: tuple(x[:, :1] for x in inputs))


def layers_of(model: Any) -> list[nn.Module]:
    return [module for module in model.modules() if type(module).__name__ in (model._no_split_modules or ())]


def compile_layers(model: Any, trial: Callable[[], None], backend: Any = "inductor") -> None:
    """Compile each layer, for any shape. Like layers share their code. If `trial` then fails, go on uncompiled."""
    layers = layers_of(model)
    torch._dynamo.config.recompile_limit = 64  # training or scoring × kinds of layer × shapes of size 1
    for layer in layers:
        layer.forward = torch.compile(layer.forward, dynamic=True, backend=backend)
    try:
        trial()
    except Exception as error:
        warnings.warn(f"the backbone runs uncompiled ({one_line(error)})", stacklevel=2)
        for layer in layers:
            del layer.forward
    else:
        torch._dynamo.config.suppress_errors = True  # a later shape that cannot be compiled runs as it is


class Graphed:
    """`forward(x, lengths)` and its backward pass as CUDA graphs, captured once for each shape.

    The graphs share their memory, so each call's backward pass must end before the next call.
    """

    def __init__(self, forward: Callable[[Tensor, Tensor], Tensor]) -> None:
        self.forward = forward
        self.pool: Any = None
        self.failed = False
        self.graph = lru_cache(maxsize=32)(self._capture)

    def __call__(self, x: Tensor, lengths: Tensor) -> Tensor:
        return (self.forward if self.failed else self.graph(x.shape, x.dtype, x.device))(x, lengths)

    def _capture(self, shape: torch.Size, dtype: torch.dtype, device: torch.device) -> Any:
        x = torch.randn(shape, dtype=dtype, device=device, requires_grad=True)
        lengths = torch.full(shape[:1], shape[1], device=device)
        lengths[0] -= 1  # with no padding at all, the warm-up would skip the mask that the graph needs
        try:
            self.pool = self.pool or torch.cuda.graph_pool_handle()
            with torch.cuda.stream(torch.cuda.current_stream()):  # restores the stream if the capture fails
                return torch.cuda.make_graphed_callables(self.forward, (x, lengths), pool=self.pool)
        except Exception as error:
            warnings.warn(f"the backbone runs without CUDA graphs ({one_line(error)})", stacklevel=2)
            self.failed = True
            return self.forward
