"""The zero-shot table of "Cross-Prompt Encoder for Low-Performing Languages" (arXiv 2508.10352)."""

from dataclasses import replace

from xpe import PAPER_METHODS, Expect, Experiment

SOURCES = {"enarzho": "enarzho", "joshi5": None, "xlmr_seen": "xlmr_seen"}  # joshi5 is the task's default

EXPERIMENT = Experiment(
    claim="Encoding the prompt helps the languages that the backbone serves worst.",
    arms={f"{name}, {s}": replace(arm, sources=SOURCES[s]) for s in SOURCES for name, arm in PAPER_METHODS.items()},
    references={f"{name}, {s}": f"SPT, {s}" for s in SOURCES for name in PAPER_METHODS},
    expects=(Expect("XPE, joshi5", "better", "XPE helps the worst-served languages."),),
    group="low_performing",
    task="sib200",
    paper_recipe=True,
    paper_only=tuple(f"{name}, {s}" for s in ("enarzho", "xlmr_seen") for name in PAPER_METHODS),
    published={
        "SPT, enarzho": {"low_performing": 35.2},
        "XPE, enarzho": {"low_performing": 35.3},
        "SPT, joshi5": {"low_performing": 36.0, "unseen": 56.0, "seen": 85.6, "all": 68.7},
        "DUAL-30, joshi5": {"low_performing": 36.8},
        "DUAL-70, joshi5": {"low_performing": 37.3, "seen": 86.6},
        "XPE, joshi5": {"low_performing": 39.1, "unseen": 57.2, "seen": 84.5, "all": 69.0},
        "SPT, xlmr_seen": {"low_performing": 39.1},
        "XPE, xlmr_seen": {"low_performing": 41.9},
    },
    published_on="XLM-R large",
    note="Published figures are for XLM-R large on all languages. They come from the later experiment repository "
    "of Mikaberidze et al., not from the PDF of their paper (arXiv 2508.10352).",
)

if __name__ == "__main__":
    EXPERIMENT.main()
