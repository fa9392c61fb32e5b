"""The paper's supervised transfer: train on joshi5, then tune on each target language in turn."""

from xpe import PAPER_METHODS, Expect, Experiment

EXPERIMENT = Experiment(
    claim="An encoded prompt is a better start for tuning on a target language.",
    arms=PAPER_METHODS,
    expects=(Expect("XPE", "better", "XPE is a better start for tuning."),),
    group="source",
    task="sib200",
    paper_recipe=True,
    tune_on="supervised_target",
    note="Each run is then tuned for a quarter as many steps on each target language, and scored on that language, "
    "which has become its source.",
)

if __name__ == "__main__":
    EXPERIMENT.main()
