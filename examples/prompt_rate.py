"""Does XPE's lead in `small` rest on the plain prompt's rate? See docs/experiments.md#the-plain-prompts-rate."""

from dataclasses import replace

from xpe import PAPER_METHODS, Expect, Experiment

EXPERIMENT = Experiment(
    claim="XPE also beats a plain prompt that trains at a higher rate.",
    arms={"SPT, 1000×": replace(PAPER_METHODS["SPT"], recipe={"soft_lr_scale": 1000}), "XPE": PAPER_METHODS["XPE"]},
    expects=(Expect("XPE", "better"),),
    group="low_performing",
    task="sib200",
    note="This study was designed after the test scores of 07 were read.",
)

if __name__ == "__main__":
    EXPERIMENT.main()
