"""Why torch cannot use this machine's GPU."""

import os
import platform
import shutil
import subprocess
import warnings
from typing import NamedTuple

import torch

from xpe.errors import UserError, one_line

OLDEST_DRIVER, TURING = 580, 7.5  # CUDA 13 needs this driver, and this compute capability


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
    cause = f"torch {torch.__version__} cannot use the {card.name if card else 'GPU'} on {platform.node()}"
    if card and card.capability and card.capability < TURING:
        return f"{cause}: it has no kernels for a GPU before Turing. Ask for a later one"
    if card and int(card.driver.partition(".")[0]) < OLDEST_DRIVER:
        return f"{cause}: its driver is {card.driver}. Ask for driver {OLDEST_DRIVER} or later"
    if torch.version.cuda is None:
        return f"{cause}: it is built without CUDA. Install its default build"
    return f"{cause}: {one_line(error)}. Try another GPU"
