"""Does the projector's activation matter?"""

from dataclasses import replace

from xpe import BASELINE, Experiment

EXPERIMENT = Experiment(
    claim="GELU is the right activation.",
    arms={"GELU": BASELINE, "SiLU": replace(BASELINE, activation="silu")},
)

if __name__ == "__main__":
    EXPERIMENT.main()
