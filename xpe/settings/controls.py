"""The controls: arms that take away or replace a part of the model. docs/method.md describes them.

Code elsewhere reads these fields and never a control's name. Code that a control needs is named here as
"module:function" and imported on first use, since settings and reports load no torch.
"""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Control:
    """How a control departs from an ordinary arm, which has the defaults."""

    testbed: Literal["text", "transactions"] | None
    prompt: Literal["trained", "frozen", "none"] = "trained"  # text; only a trained one has a bridge
    read_at: str | None = None  # text: in place of the recipe's readout
    backbone: Literal["pretrained", "random"] | None = "pretrained"
    stand_in: str | None = None  # transactions: width → a module that is trained behind the bridge
    fit: str | None = None  # (run, data) → a `Fit`, made in one go in place of training
    grid: tuple[float, ...] = ()  # what a fitted control searches in place of the profile's rates
    rate_means: str = ""  # what the numbers of that grid are, unless learning rates
    cost: float = 1.0  # with a backbone: roughly, against an ordinary run
    like_layers: float = 1.0  # without one: it takes about as long on a CPU as so many of the backbone's layers
    on_labels: str = ""  # a note for its tables on a task with a label

    @property
    def has_bridge(self) -> bool:
        return self.prompt == "trained" and self.fit is None


NO_CONTROL = Control(None)
CONTROLS = {
    "no_prompt": Control("text", prompt="none", read_at="mean", cost=0.05),
    "frozen_prompt": Control("text", prompt="frozen"),
    "random_backbone": Control("transactions", backbone="random"),
    "no_backbone": Control("transactions", backbone=None, like_layers=1.3),
    "lstm_backbone": Control(
        "transactions", backbone=None, stand_in="xpe.model.encoders:lstm_stand_in", like_layers=1.4
    ),
    "counts": Control(
        "transactions",
        backbone=None,
        fit="xpe.training.counts:fit",
        grid=(1.0, 3.0, 9.0),
        rate_means="pseudo-events",
        like_layers=0.01,
        on_labels="A label is never an input, so here the counts are the prior.",
    ),
    # A change to how a control fits needs a grid that it has not had, so that its runs get new ids.
    "trees": Control(
        "transactions", backbone=None, fit="xpe.training.trees:fit", grid=(0.018, 0.035, 0.07), like_layers=4
    ),
}
