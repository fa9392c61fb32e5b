"""Does the projector need a LayerNorm in front?"""

from dataclasses import replace

from xpe import BASELINE, Expect, Experiment

OFF = replace(BASELINE, layernorm=False)

EXPERIMENT = Experiment(
    claim="LayerNorm steadies early training, because a fresh encoder's output has arbitrary norm.",
    arms={
        "on": BASELINE,
        "off": OFF,
        # Only transactions have an encoder to scale.
        "on, ×0.1": replace(BASELINE, scale=0.1),
        "off, ×0.1": replace(OFF, scale=0.1),
        "on, ×10": replace(BASELINE, scale=10),
        "off, ×10": replace(OFF, scale=10),
    },
    references={f"{norm}, ×{scale}": f"on, ×{scale}" for norm in ("on", "off") for scale in (0.1, 10)},
    expects=(
        Expect("off", "worse", "LayerNorm improves the final score."),
        Expect("off", "worse", "LayerNorm steadies early training.", early=True),
    ),
    stability=True,
    note="The early measures cover the first 10% of steps, with each arm at its reference's rate.",
)

if __name__ == "__main__":
    EXPERIMENT.main()
