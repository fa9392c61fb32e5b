"""Does the projector need two layers?"""

from dataclasses import replace

from xpe import BASELINE, Expect, Experiment

EXPERIMENT = Experiment(
    claim="Two layers beat one.",
    arms={
        "2 layers": BASELINE,
        "1 layer": replace(BASELINE, depth=1),
        "2 layers, no activation": replace(BASELINE, activation="none"),  # the parameters without the non-linearity
    },
    expects=(Expect("1 layer", "worse"),),
)

if __name__ == "__main__":
    EXPERIMENT.main()
