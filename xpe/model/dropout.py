"""The backbone's dropout on a CPU, where drawing torch's own can cost as much as the matmuls."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

_masks: dict[tuple[Any, ...], Tensor] = {}  # of the step in hand


class SharedDropout(TorchFunctionMode):
    """Within it, dropout draws one batch's masks and applies them to every run, in this pass and the step's others.

    A mask is a function of the step's seed and of its place: the layer, and the call within it. Compiled layers share
    their code, so the layer comes as a tensor.
    """

    def __init__(self, layers: Iterable[nn.Module] = ()) -> None:
        super().__init__()
        for layer in layers:
            layer.register_forward_pre_hook(self._next_layer)
        self.for_step(1, 0, 0)

    def for_step(self, rows: int, seed: int, step: int) -> "SharedDropout":
        self.rows, self.seed = rows, (seed, step)
        _masks.clear()
        return self

    def __enter__(self) -> "SharedDropout":
        self.layer = -1
        self._next_layer()
        return super().__enter__()

    def _next_layer(self, *_: Any) -> None:
        self.layer, self.calls = getattr(self, "layer", -1) + 1, 0
        self.key = torch.tensor([*self.seed, self.layer])

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return (self._dropout if func is nn.functional.dropout else func)(*args, **kwargs or {})

    def _dropout(self, input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
        if not training or not p or input.shape[0] % self.rows:
            return torch.dropout(input, p, training)
        x = input.unflatten(0, (-1, self.rows))  # (runs, rows, ...)
        self.calls += 1
        return (x * _mask(self.key, self.calls, x.shape[1:], p, x.dtype)).flatten(0, 1)


@torch.library.custom_op("xpe::dropout_mask", mutates_args=())
def _mask(key: Tensor, call: int, shape: list[int], p: float, dtype: torch.dtype) -> Tensor:
    seed, n = (*key.tolist(), call), int(np.prod(shape))
    if (seed, n) not in _masks:
        draws = np.random.SFC64(seed).random_raw(n // 4 + 1).view(np.uint16)[:n]
        _masks[seed, n] = torch.from_numpy(draws >= round(p * 2**16)).view(torch.uint8)
    return _masks[seed, n].view(shape).to(dtype).mul_(1 / (1 - p))  # a copy, which compiled code may overwrite


@_mask.register_fake
def _(key: Tensor, call: int, shape: list[int], p: float, dtype: torch.dtype) -> Tensor:
    return key.new_empty(shape, dtype=dtype)
