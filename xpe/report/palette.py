"""One colour for each arm, throughout."""

from dataclasses import replace
from typing import Any

from xpe.settings import Arm, differences, digest

# Black, then Paul Tol's colour-blind-safe "muted" scheme.
PALETTE = ["#000000", "#AA4499", "#117733", "#DDCC77", "#88CCEE", "#CC6677", "#44AA99", "#332288", "#999933", "#882255"]
# An arm's colour is the sum of its differences' offsets, chosen so that no two arms of a built-in experiment meet.
OFFSETS: dict[str, dict[Any, int]] = {
    "layernorm": {False: 5},
    "activation": {"silu": 1, "none": 6},
    "hidden_ratio": {1.25: 2},
    "depth": {1: 4},
    "scale": {0.1: 1, 10: 2},
    "bridge": {"mlp": 1, "lstm": 2, "attention": 5, "wide_mlp": 4},
    "input_width": {None: 0},
    "freeze_encoder": {True: 7},
    "ratio": {0: 3, 0.3: 4, 0.7: 5},
    "control": {
        **{"no_prompt": 5, "frozen_prompt": 4},
        **{"random_backbone": 1, "no_backbone": 5, "lstm_backbone": 2, "counts": 3, "trees": 7},
    },
}


def colour(arm: Arm) -> str:
    """A function of the arm alone, so it is the same in every plot."""
    changes = differences(replace(arm, sources=None)).items()
    offsets = (OFFSETS.get(name, {}).get(value, 1 + int(digest([name, value]), 16) % 9) for name, value in changes)
    return PALETTE[sum(offsets) % len(PALETTE)]
