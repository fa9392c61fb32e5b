"""Does the projector's activation matter?"""

from dataclasses import replace

from xpe import BASELINE, Expect, Experiment

EXPERIMENT = Experiment(
    claim="GELU is the right activation.",
    arms={"GELU": BASELINE, "SiLU": replace(BASELINE, activation="silu")},
    expects=(Expect("SiLU", "worse", "GELU beats SiLU."),),
)

if __name__ == "__main__":
    EXPERIMENT.main()
