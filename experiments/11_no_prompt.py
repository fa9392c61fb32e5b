"""The floor under 07's table. It needs one pass over the texts, so a CPU can run it on the paper's backbone."""

from xpe import Arm, Experiment

EXPERIMENT = Experiment(
    claim="The published prompts beat a readout alone.",
    arms={"readout alone, joshi5": Arm(control="no_prompt")},
    group="low_performing",
    task="sib200",
    published={"SPT, joshi5": {"low_performing": 36.0}, "XPE, joshi5": {"low_performing": 39.1}},
    published_on="XLM-R large",
    note="Published figures are from the later experiment repository of Mikaberidze et al. (arXiv 2508.10352). "
    "They are not paired with our runs, so they get no verdict.",
)

if __name__ == "__main__":
    EXPERIMENT.main()
