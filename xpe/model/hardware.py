"""Choose the device, the precision and the size of a pass."""

import ctypes
import os
import platform
import re
import shutil
import time
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch

from xpe.errors import UserError
from xpe.model import gpus
from xpe.model.widening import WidenedProducts

CPU_PASS_TOKENS = 2048  # beyond this, activations leave the cache and a CPU gains nothing from stacking
GPU_MEMORY_SHARE = 0.4  # for activations; capturing a CUDA graph briefly needs them twice


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    precision: str  # of the frozen backbone and of the bridges' matmuls; trained weights are always fp32
    compiled: bool = False  # whether the backbone's layers are; it takes a while, and on a CPU a C++ compiler

    @property
    def dtype(self) -> torch.dtype:
        return torch.bfloat16 if self.precision == "bf16" else torch.float32

    @property
    def gpu(self) -> bool:
        return self.device.type == "cuda"

    @property
    def widens(self) -> bool:
        """Whether bf16 products are made in fp32 and then rounded."""
        return self.precision == "bf16" and not self.gpu and not _cpu_has_bf16()

    @property
    def name(self) -> str:
        if self.gpu:
            return torch.cuda.get_device_name(self.device)
        return "cpu (widened)" if self.widens else "cpu"

    @property
    def generator(self) -> torch.Generator:
        return torch.cuda.default_generators[self.device.index] if self.gpu else torch.default_generator

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.precision == "bf16")

    def products(self) -> AbstractContextManager[Any]:
        """The context for any pass, forward or backward, in this precision."""
        return WidenedProducts() if self.widens else nullcontext()

    def seed(self, *keys: int) -> None:
        """Make the next random draws a function of `keys`. It costs a fraction of `torch.manual_seed`."""
        self.generator.manual_seed(seed_of(*keys))

    def pass_tokens(self, activations_per_token: float) -> int:
        """How many tokens may go through the backbone at once."""
        if not self.gpu:
            return CPU_PASS_TOKENS
        memory = torch.cuda.get_device_properties(self.device).total_memory
        return int(GPU_MEMORY_SHARE * memory / (activations_per_token * self.dtype.itemsize))


def seed_of(*keys: int) -> int:
    return hash(keys) % 2**63


def choose(device: str = "auto", precision: str = "auto", compiled: bool = False) -> Hardware:
    """A GPU always compiles. One that is there but cannot be used is an error, and never a silent CPU."""
    if device == "auto":
        device = "cuda" if gpus.is_present() else "cpu"
    if not re.fullmatch(r"cpu|cuda(:\d\d?)?", device):
        raise UserError(f"--device must be auto, cpu, cuda or cuda:N here, not {device!r}")
    if device == "cpu":
        _keep_freed_memory()
        chosen, fast_bf16 = torch.device("cpu"), _cpu_has_bf16()
    else:
        chosen = torch.device("cuda", torch.device(device).index or 0)
        gpus.start(chosen)
        fast_bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
    return Hardware(
        chosen,
        ("bf16" if fast_bf16 else "fp32") if precision == "auto" else precision,
        compiled or chosen.type == "cuda",
    )


def now(hardware: Hardware) -> float:
    """Seconds, once the device has done what it was given."""
    if hardware.gpu:
        torch.cuda.synchronize()
    return time.perf_counter()


def matmul_rate(width: int, hardware: Hardware) -> float:
    """FLOP/s: the best of a large square product and the two that a feed-forward layer makes."""
    rows, at_once = (16384, 5) if hardware.gpu else (2048, 1)
    best = 0.0
    for k, n in ((rows // 2, rows // 2), (width, 4 * width), (4 * width, width)):
        a, b = (torch.randn(shape, dtype=hardware.dtype, device=hardware.device) for shape in ((rows, k), (k, n)))
        with hardware.products():
            out, count, started = a @ b, 0, now(hardware)
            while now(hardware) - started < 0.3:
                for _ in range(at_once):
                    torch.mm(a, b, out=out)
                count += at_once
        best = max(best, 2 * rows * k * n * count / (now(hardware) - started))
    return best


def has_compiler() -> bool:
    """Whether torch can compile for the CPU."""
    return shutil.which(os.environ.get("CXX", "g++")) is not None


def _cpu_has_bf16() -> bool:
    """Whether it has bf16 instructions, and oneDNN may use them."""
    features = torch.cpu.get_capabilities()
    native = features.get("avx512_bf16") or features.get("amx_bf16")
    return bool(native and torch.ops.mkldnn._is_mkldnn_bf16_supported())


def _keep_freed_memory() -> None:
    """glibc hands large blocks back to the kernel when they are freed, so every step would fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        m_trim_threshold, m_mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(m_trim_threshold, 2**31 - 1)
        ctypes.CDLL(None).mallopt(m_mmap_threshold, 2**25)
