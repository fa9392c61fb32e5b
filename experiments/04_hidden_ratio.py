"""How wide should the projector's hidden layer be, next to the backbone?"""

from dataclasses import replace

from xpe import BASELINE, Experiment

EXPERIMENT = Experiment(
    claim="A hidden layer of 2× is worth its parameters over 1.25×.",
    arms={"2×": BASELINE, "1.25×": replace(BASELINE, hidden_ratio=1.25)},
)

if __name__ == "__main__":
    EXPERIMENT.main()
