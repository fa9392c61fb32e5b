"""bf16 matrix products at about the speed of fp32, on a CPU that has no instructions for them.

bf16 hardware multiplies exactly, adds in fp32 and rounds once. So does an fp32 product of the same numbers, rounded
afterwards: the two differ only in the order of their sums. torch's own stand-in is many times slower.
"""

from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

aten = torch.ops.aten
PRODUCTS = (aten.mm, aten.addmm, aten.bmm, aten.baddbmm)


class WidenedProducts(TorchDispatchMode):
    """It works below autograd and autocast, so it also reaches backward passes and compiled layers."""

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        options = dict(kwargs or {})
        if func.overloadpacket not in PRODUCTS or not all(map(_is_bf16, args)):
            return func(*args, **options)
        out = options.pop("out", None)
        product = func.overloadpacket(*(each.float() for each in args), **options)
        return product.bfloat16() if out is None else out.resize_(product.shape).copy_(product)


def _is_bf16(value: object) -> bool:
    return isinstance(value, Tensor) and value.dtype == torch.bfloat16
