"""Why torch cannot use this machine's GPU, and which build of it can."""

import os
import platform
import shutil
import subprocess
import warnings
from typing import NamedTuple

import torch

from xpe.errors import UserError, one_line

CUDA_13_DRIVER, CUDA_12_DRIVER = 580, 525  # the oldest that run each
TURING, BLACKWELL = 7.5, 10.0  # compute capabilities: CUDA 13 starts at the first, and 12.6 ends before the second


class Card(NamedTuple):
    name: str
    driver: str
    capability: float | None


def installed_card() -> Card | None:
    """The first that the driver knows, unless the GPUs are hidden from this process."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1", "NoDevFiles") or not shutil.which("nvidia-smi"):
        return None
    for query in ("name,driver_version,compute_cap", "name,driver_version"):  # older drivers lack the third
        answer = subprocess.run(["nvidia-smi", f"--query-gpu={query}", "--format=csv,noheader"], capture_output=True)
        if not answer.returncode and answer.stdout.strip():
            name, driver, *rest = answer.stdout.decode().splitlines()[0].split(", ")
            return Card(name, driver, float(rest[0]) if rest and rest[0][:1].isdigit() else None)
    return None


def is_present() -> bool:
    with warnings.catch_warnings(action="ignore"):  # `start` gives the cause
        return torch.cuda.is_available() or installed_card() is not None


def start(device: torch.device) -> None:
    """Make it the current device, and prove that torch has kernels for it."""
    with warnings.catch_warnings(action="ignore"):
        counted = device.index < torch.cuda.device_count()
        if not counted and (torch.cuda.is_available() or installed_card() is None):
            raise UserError(f"no GPU is available as {device} on {platform.node()}; --device cpu trains on the CPU")
        try:
            torch.cuda.set_device(device)
            torch.ones(1, device=device).add(1).item()
        except Exception as error:
            raise UserError(f"{_diagnosis(installed_card(), error)}, or train with --device cpu") from error


def _diagnosis(card: Card | None, error: Exception) -> str:
    build, said = torch.version.cuda, one_line(error)
    cause = f"torch {torch.__version__} cannot use the {card.name if card else 'GPU'} on {platform.node()}"
    driver = int(card.driver.partition(".")[0]) if card else None
    capability = (card and card.capability) or TURING
    needed = CUDA_13_DRIVER if capability >= BLACKWELL else CUDA_12_DRIVER
    if driver and driver < needed:
        return f"{cause}: its driver is {driver}. Ask for driver {needed} or later"
    old_driver = driver < CUDA_13_DRIVER if driver else "driver" in said
    fitting = "cu126" if old_driver or capability < TURING or (card is None and "kernel image" in said) else "cu130"
    if build is None:
        reason = "it is built without CUDA"
    elif fitting == f"cu{build.replace('.', '')}" or (fitting == "cu130" and build.startswith("13")):
        return f"{cause}: {said}. Try another GPU"
    elif old_driver:
        reason = f"it is built for CUDA {build}, which needs a newer driver{f' than {driver}' if driver else ''}"
    else:
        reason = f"its CUDA {build} build has no kernels for this GPU"
    index = f"https://download.pytorch.org/whl/{fitting}"
    return f"{cause}: {reason}. Run `make setup CUDA={fitting}`, which installs torch from {index}"
