"""Birmingham City Council's purchase-card transactions, 2014–2018 (Open Government Licence)."""

from pathlib import Path

import numpy as np
import pandas as pd

from xpe.data.tables import Events, assign_splits, cached, data_dir
from xpe.errors import explained

URL = (
    "https://raw.githubusercontent.com/fnsalinas/Purchase-Card-Transactions/"
    "51541cc1d5e1d9f791ec8effb73ac019eb73d28c/data/raw/"
)
CHECKSUMS = Path(__file__).with_name("birmingham.sha256")
COPY_OF_JUNE = "purchasecardtransactionsmay2014.xls"
COLUMNS = {
    "CARD NUMBER": "entity",
    "TRANS DATE": "time",
    "TRANS CAC CODE 1": "category",
    "MERCHANT NAME": "merchant",
    "TRANS CAC CODE 2": "cost_centre",
    "TRANS VAT DESC": "vat",
    "ORIGINAL GROSS AMT": "amount",
}
CATEGORICAL = ("category", "merchant", "cost_centre", "vat")


def load() -> Events:
    folder = data_dir() / "birmingham"
    checksums = dict(line.split() for line in CHECKSUMS.read_text().splitlines())
    files = [folder / name for name in checksums]

    def fetch() -> None:
        import pooch

        pooch.get_logger().setLevel("WARNING")
        with explained(
            f"cannot download Birmingham's workbooks into {folder}; run `xpe fetch --task birmingham` online"
        ):
            for name, checksum in checksums.items():
                pooch.retrieve(URL + name, checksum, name, folder)

    def read() -> pd.DataFrame:
        fetch()  # checks the files that are already there
        return _read([file for file in files if file.name != COPY_OF_JUNE])

    if not all(file.exists() for file in files):
        fetch()
    return Events(cached("birmingham", files, read), CATEGORICAL, ("amount",), next="category", classes=32)


def _read(files: list[Path]) -> pd.DataFrame:
    sheets = [
        pd.read_excel(file, engine="calamine", usecols=list(COLUMNS), dtype=object, keep_default_na=False)
        for file in files
    ]
    frame = pd.concat(sheets, ignore_index=True)[list(COLUMNS)].rename(columns=COLUMNS)
    frame = frame[frame["entity"] != ""].astype({"time": "datetime64[s]", "amount": float})
    for column in ("entity", *CATEGORICAL):
        frame[column] = frame[column].astype(str).str.strip().str.upper()
    # There is no time of day, and the sheets are sorted by fields that we predict: their order would leak.
    frame["tie"] = np.random.RandomState(0).permutation(len(frame))
    frame = frame.sort_values(["entity", "time", "tie"]).drop(columns="tie")
    return frame.assign(split=frame["entity"].map(assign_splits(frame["entity"].unique())))
