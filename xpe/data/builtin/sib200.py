"""SIB-200 topic classification (Adelani et al., 2024; CC BY-SA 4.0).

sib200_groups.csv holds the language groups of Mikaberidze et al., "Cross-Prompt Encoder for Low-Performing Languages".
"""

from pathlib import Path

import pandas as pd

from xpe.data.cache import cached, data_dir
from xpe.data.order import SPLITS
from xpe.data.tables import Texts
from xpe.errors import explained

HUB = "Davlan/sib200"


def members(group: str) -> list[str]:
    """The languages of a column of sib200_groups.csv, or "all"."""
    table = pd.read_csv(Path(__file__).with_name("sib200_groups.csv"), index_col="code")
    return list(table.index if group == "all" else table.index[table[group] == 1])


def load() -> Texts:
    folder, codes, seen = data_dir() / "sib200", members("all"), members("xlmr_seen")
    files = [folder / "data" / code / f"{split}.tsv" for code in codes for split in SPLITS]
    if not all(file.exists() for file in files):
        with explained(f"cannot download {HUB} into {folder}; run `xpe fetch --task sib200` with a connection"):
            from huggingface_hub import snapshot_download

            snapshot_download(HUB, repo_type="dataset", local_dir=folder, allow_patterns="data/*/*.tsv")
    with explained(f"cannot read SIB-200 in {folder}"):
        frame = cached("sib200", files, lambda: _read(files))
    unseen = [code for code in codes if code not in seen]
    sources = {name: members(name) for name in ("joshi5", "enarzho", "xlmr_seen")}
    targets = {"seen": seen, "unseen": unseen, "low_performing": members("low_performing"), "all": codes}
    return Texts(frame, sources, targets, {"supervised_target": members("supervised_target")})


def _read(files: list[Path]) -> pd.DataFrame:
    columns = {"index_id": "unit", "category": "label", "text": "text"}
    frames = [
        pd.read_csv(file, sep="\t", dtype=str, keep_default_na=False)[list(columns)].assign(
            language=file.parent.name, split=file.stem
        )
        for file in files
    ]
    return pd.concat(frames).rename(columns=columns)
