"""Does depth matter when the encoder is frozen, as LLaVA's is? A positive control: here a difference should show."""

from dataclasses import replace

from xpe import Arm, Expect, Experiment

FROZEN = Arm(freeze_encoder=True)

EXPERIMENT = Experiment(
    claim="Behind a frozen encoder, two layers beat one.",
    arms={
        "frozen encoder": FROZEN,
        "frozen encoder, 1 layer": replace(FROZEN, depth=1),
        "frozen encoder, no activation": replace(FROZEN, activation="none"),
    },
    expects=(
        Expect("frozen encoder, 1 layer", "worse"),
        Expect("frozen encoder, no activation", "worse", "Behind a frozen encoder, the non-linearity helps."),
    ),
)

if __name__ == "__main__":
    EXPERIMENT.main()
