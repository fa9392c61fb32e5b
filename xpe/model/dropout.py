"""The backbone's dropout on a CPU."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode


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
