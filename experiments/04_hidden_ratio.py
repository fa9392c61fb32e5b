"""How wide should the projector's hidden layer be, next to the backbone?"""

from dataclasses import replace

from xpe import BASELINE, Expect, Experiment

EXPERIMENT = Experiment(
    claim="A hidden layer of 2× is worth its parameters over 1.25×.",
    arms={"2×": BASELINE, "1.25×": replace(BASELINE, hidden_ratio=1.25)},
    expects=(Expect("1.25×", "worse", "A hidden layer of 2× beats 1.25×."),),
)

if __name__ == "__main__":
    EXPERIMENT.main()
