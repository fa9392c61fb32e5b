"""Do the projector's four choices interact? All ten projectors; one layer has no activation or hidden size."""

from itertools import combinations, product
from math import prod

from xpe import Arm, Expect, Experiment

NORM = {True: "LN", False: "no LN"}
TWO_LAYERS = {
    f"{NORM[norm]}, {name}, {ratio:g}×": Arm(layernorm=norm, activation=name.lower(), hidden_ratio=ratio)
    for norm, name, ratio in product(NORM, ("GELU", "SiLU"), (2, 1.25))
}
ONE_LAYER = {f"{NORM[norm]}, 1 layer": Arm(layernorm=norm, depth=1) for norm in NORM}
ARMS = TWO_LAYERS | ONE_LAYER

# Whether an arm makes each change to the baseline.
CHANGES = {
    "no LN": lambda arm: not arm.layernorm,
    "SiLU": lambda arm: arm.activation == "silu",
    "1.25×": lambda arm: arm.hidden_ratio == 1.25,
    "1 layer": lambda arm: arm.depth == 1,
}


def effect(arms: dict[str, Arm], *changes: str) -> dict[str, float]:
    """The mean with a change minus the mean without; for two changes, the difference of those differences."""
    cells = {name: [CHANGES[change](arm) for change in changes] for name, arm in arms.items()}
    return {
        name: prod(1 if made else -1 for made in cell) / list(cells.values()).count(cell)
        for name, cell in cells.items()
    }


CONTRASTS = {
    " and ".join(changes): effect(arms, *changes)
    for arms, changes in [
        (ARMS, ("1 layer",)),
        *((TWO_LAYERS, changes) for n in (1, 2, 3) for changes in combinations(("no LN", "SiLU", "1.25×"), n)),
        (ARMS, ("no LN", "1 layer")),
    ]
}

EXPERIMENT = Experiment(
    claim="The four choices act independently.",
    arms=ARMS,
    contrasts=CONTRASTS,
    expects=(Expect("no LN and 1 layer", "equivalent", "LayerNorm and depth act independently."),),
    note="Among the effects, “and” marks an interaction: what the changes do together, beyond their separate effects.",
)

if __name__ == "__main__":
    EXPERIMENT.main()
