"""An arm: one thing to compare."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from xpe.errors import UserError, check_choice, check_count, check_positive, check_share, check_type
from xpe.settings.controls import CONTROLS, NO_CONTROL, Control
from xpe.settings.ids import differences
from xpe.settings.recipe import check_recipe_fields, foreign_fields

XPE_HEADS = ("mlp", "wide_mlp", "lstm", "attention")
BRIDGES = ("projector", *XPE_HEADS)
TESTBED_FIELDS = {"text": ("ratio", "table_lr_scale", "sources"), "transactions": ("scale", "freeze_encoder")}


@dataclass(frozen=True)
class Arm:
    """One thing to compare. The defaults are the baseline; docs/experiments.md describes each field."""

    bridge: str | Callable[..., Any] = "projector"  # or a function or class of the user's: (d_in, d_out) → module
    layernorm: bool = True
    depth: int = 2
    activation: str = "gelu"
    hidden_ratio: float = 2.0
    dropout: float = 0.1  # in the heads; the projector has none
    input_width: int | None = 256  # None: the backbone's width
    lr_scale: float = 1.0
    control: str | None = None
    scale: float = 1.0  # transactions: multiplies the encoder's output
    ratio: float = 1.0  # text: the share of the prompt that goes through the bridge
    table_lr_scale: float = 1.0  # text: multiplies the rate of the bridge's input table
    sources: str | None = None  # text: a source group or one language, in place of the task's default
    script: str | None = field(default=None, compare=False)  # set on loading: where the user's bridge is defined
    freeze_encoder: bool = False  # transactions: keep the encoder as it starts
    recipe: Mapping[str, Any] | tuple[tuple[str, Any], ...] = ()  # fields of the recipe to change; kept as pairs

    def __post_init__(self) -> None:
        if not (callable(self.bridge) or self.script):
            check_choice("bridge", self.bridge, BRIDGES)
        if not isinstance(self.recipe, tuple):
            check_type(dict, recipe=self.recipe)
        check_recipe_fields(dict(self.recipe))
        object.__setattr__(self, "recipe", tuple(sorted(dict(self.recipe).items())))
        check_type(bool, freeze_encoder=self.freeze_encoder)
        check_choice("layernorm", self.layernorm, (True, False))
        check_choice("depth", self.depth, (1, 2))
        check_choice("activation", self.activation, ("gelu", "silu", "none"))
        check_choice("control", self.control, (None, *CONTROLS))
        check_share(dropout=self.dropout, ratio=self.ratio)
        if self.input_width is not None:
            check_count(input_width=self.input_width)
            if self.bridge == "attention" and self.input_width % 8:
                raise UserError("input_width must be a multiple of the attention head's 8 heads")
        check_positive(hidden_ratio=self.hidden_ratio, scale=self.scale)
        check_positive(lr_scale=self.lr_scale, table_lr_scale=self.table_lr_scale)
        if idle := sorted(differences(self).keys() - self._fields_in_use()):
            raise UserError(f"{', '.join(idle)} would have no effect in the arm {differences(self)}")

    @property
    def departure(self) -> Control:
        """What its control changes, if it is one."""
        return CONTROLS[self.control] if self.control else NO_CONTROL

    def suits(self, testbed: str) -> bool:
        """Whether the arm means anything on this testbed."""
        foreign = {name for other, names in TESTBED_FIELDS.items() if other != testbed for name in names}
        if foreign & differences(self).keys() or foreign_fields(testbed) & dict(self.recipe).keys():
            return False
        return self.departure.testbed in (None, testbed)

    def _fields_in_use(self) -> set[str]:
        used = {"control", "lr_scale", "sources", "recipe"}
        if not self.departure.has_bridge:
            return used
        used.add("ratio")
        if self.ratio == 0:
            return used
        used |= {"bridge", "input_width", "scale", "table_lr_scale", "freeze_encoder"}
        if self.bridge in XPE_HEADS:
            used.add("dropout")
        if self.bridge == "projector":
            used |= {"layernorm", "depth"}
            if self.depth == 2:
                used |= {"activation", "hidden_ratio"}
        return used


BASELINE = Arm()
PAPER_METHODS = {
    "SPT": Arm(ratio=0),
    "DUAL-30": Arm(bridge="mlp", input_width=None, ratio=0.3),
    "DUAL-70": Arm(bridge="mlp", input_width=None, ratio=0.7),
    "XPE": Arm(bridge="mlp", input_width=None),
}
