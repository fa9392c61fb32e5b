"""The options of the commands that work on a sweep."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from xpe.errors import UserError, check_count
from xpe.runs.store import Store


@dataclass(frozen=True)
class Options:
    """The command line's options; `xpe run --help` describes them."""

    profile: str
    task: str | None
    backbone: str | None
    layers: int | None
    readout: str | None
    head: str | None
    seeds: int | None
    steps: int | None
    device: str
    precision: str
    checkpoint_every: float
    results: Path
    dry_run: bool
    slurm: bool

    def __post_init__(self) -> None:
        counts = {"--layers": self.layers, "--seeds": self.seeds, "--steps": self.steps}
        check_count(**{name: count for name, count in counts.items() if count is not None})
        if not self.checkpoint_every >= 0:
            raise UserError("--checkpoint-every must be a number of seconds")

    @cached_property
    def store(self) -> Store:
        return Store(self.results / self.profile)
