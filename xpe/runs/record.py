"""A finished run's run.json. docs/results.md describes it."""

from dataclasses import dataclass, field
from typing import Any

Means = dict[str, float]  # metric → its mean


@dataclass(frozen=True)
class Record:
    id: str
    settings: dict[str, Any]  # the `Run`, field by field
    status: str  # "done" or "diverged"
    steps: int = 0
    metrics: dict[str, Any] = field(default_factory=dict)  # empty if it diverged
    curves: dict[str, list[dict[str, float]]] = field(default_factory=dict)  # "train" and "dev"
    params: int = 0
    seconds: float = 0.0
    device: str = "cpu"
    precision: str | None = None  # such as "bf16" or "bf16+fp32"; None for a fitted control
    groups: dict[str, list[str]] = field(default_factory=dict)
    truncated: int = 0
    versions: dict[str, str] = field(default_factory=dict)
    backbone_revision: str = ""
    git_commit: str | None = None
    shortcuts: list[str] | None = None  # of the backbone's fast path; empty on the plain one, None if not recorded

    @property
    def diverged(self) -> bool:
        return self.status == "diverged"

    @property
    def on_cpu(self) -> bool:
        return self.device.startswith("cpu")  # a GPU is recorded by its maker's name for it

    @property
    def seed(self) -> int:
        return self.settings["seed"]

    @property
    def sources(self) -> str | None:
        return self.settings["arm"]["sources"]

    @property
    def dev(self) -> Means | None:
        """The scores of the checkpoint that was chosen."""
        return self.metrics.get("dev")

    @property
    def test(self) -> dict[str, Means]:
        """By group."""
        return self.metrics.get("test", {})

    def constant(self, group: str) -> Means:
        """The scores of the best prediction that ignores the input."""
        return self.metrics.get("constant", {}).get(group, {})

    @property
    def languages(self) -> dict[str, Means]:
        return self.metrics.get("languages", {})

    @property
    def early(self) -> Means:
        """The measures of the start of training."""
        return self.metrics.get("train", {})

    @property
    def training_curve(self) -> list[dict[str, float]]:
        return self.curves.get("train", [])
