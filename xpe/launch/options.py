"""The options of a sweep, from the command line or from Python."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any

from xpe.errors import UserError, check_choice, check_count, check_type
from xpe.launch.overrides import changed, is_file, load_profile
from xpe.profiles import Profile
from xpe.runs.store import Store
from xpe.settings import PRECISION_CHOICES

Names = str | Path | Sequence[str | Path]
OF_THE_LAUNCH = ("profile", "device", "precision", "checkpoint_every", "results", "dry_run", "slurm")
TESTBED_OPTIONS = {"readout": "text", "prompt_tokens": "text", "languages": "text", "window": "transactions"}


@dataclass(frozen=True)
class Options:
    """`xpe run --help` describes them. Those that are not OF_THE_LAUNCH change the profile."""

    profile: str | Path = "quick"
    task: Names | None = None
    backbone: Names | None = None
    layers: int | None = None
    readout: str | None = None
    head: str | None = None
    seeds: int | None = None
    steps: int | None = None
    lr: float | str | Sequence[float | str] | None = None
    batch_size: int | None = None
    prompt_tokens: int | None = None
    window: int | None = None
    languages: Names | None = None
    margin: float | None = None
    device: str | Sequence[str] = "auto"
    precision: str = "auto"
    checkpoint_every: float = 120.0
    results: str | Path = "results"
    dry_run: bool = False
    slurm: bool = False

    def __post_init__(self) -> None:
        for name in ("layers", "seeds", "steps", "batch_size", "prompt_tokens", "window"):
            if getattr(self, name) is not None:
                check_count(**{flag(name): getattr(self, name)})
        if not (isinstance(self.checkpoint_every, int | float) and self.checkpoint_every >= 0):
            raise UserError("--checkpoint-every must be a number of seconds")
        check_choice("--precision", self.precision, PRECISION_CHOICES)
        check_type(bool, dry_run=self.dry_run, slurm=self.slurm)
        one = r"(cpu|cuda(:(0|[1-9]\d?))?)"
        if not re.fullmatch(f"auto|all|{one}(,{one})*", ",".join(self.devices)):
            raise UserError(f"--device must be auto, cpu, cuda, cuda:N, a list of those or all, not {self.device!r}")

    @classmethod
    def of(cls, **given: Any) -> "Options":
        for name in given:
            check_choice("an option", name, [each.name for each in fields(cls)])
        return cls(**given)

    @property
    def devices(self) -> list[str]:
        listed = self.device if isinstance(self.device, list | tuple) else str(self.device).split(",")
        return [str(device).strip() for device in listed]

    @cached_property
    def scale(self) -> Profile:
        """The profile, as these options change it."""
        given = {each.name: getattr(self, each.name) for each in fields(self) if each.name not in OF_THE_LAUNCH}
        return changed(load_profile(str(self.profile)), {name: x for name, x in given.items() if x is not None})

    @cached_property
    def store(self) -> Store:
        return store_of(self.profile, self.results)


def store_of(profile: str | Path, results: str | Path) -> Store:
    return Store(Path(results) / (Path(profile).stem if is_file(str(profile)) else profile))


def flag(option: str) -> str:
    return "--" + option.replace("_", "-")
