"""Ways to run a stock transformers model faster that leave its arithmetic alone."""

import warnings
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from xpe.errors import one_line

BERT_LIKE = ("bert", "roberta", "xlm-roberta")
CAPTURABLE = (*BERT_LIKE, "llama", "lfm2")  # their passes have static shapes and never wait for the host


class SharedDropout(TorchFunctionMode):
    """Within it, dropout draws one batch's masks and applies them to every run, in this pass and the step's others.

    On a CPU, torch's dropout can cost as much as the matmuls. One instance serves one step.
    """

    def __init__(self, rows: int, *seed: int) -> None:
        super().__init__()
        self.rows = rows
        self.bits = np.random.SFC64(seed)
        self.masks: dict[tuple[Any, ...], Tensor] = {}

    def __enter__(self) -> "SharedDropout":
        self.calls = 0
        return super().__enter__()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is not nn.functional.dropout or not kwargs["training"] or not kwargs["p"] or len(args[0]) % self.rows:
            return func(*args, **kwargs or {})
        x = args[0].unflatten(0, (-1, self.rows))  # (runs, rows, ...)
        self.calls += 1
        if (key := (self.calls, x.shape[1:])) not in self.masks:
            n = x[0].numel()
            draws = torch.from_numpy(self.bits.random_raw(n // 4 + 1).view(np.uint16)[:n] >= round(kwargs["p"] * 2**16))
            self.masks[key] = draws.view(torch.uint8).view(x.shape[1:]).to(x.dtype).div_(1 - kwargs["p"])
        return (x * self.masks[key]).flatten(0, 1)


def keep_first_position(model: Any) -> None:
    """After the last layer's attention has mixed the positions, compute only position 0."""
    if model.config.model_type in BERT_LIKE:
        output = model.encoder.layer[-1].attention.output
        output.register_forward_pre_hook(lambda _, inputs: tuple(x[:, :1] for x in inputs))


def compile_layers(model: Any, trial: Callable[[], None], backend: Any = "inductor") -> None:
    """Compile each layer, for any shape. Like layers share their code. If `trial` then fails, go on uncompiled."""
    layers = [module for module in model.modules() if type(module).__name__ in (model._no_split_modules or ())]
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
