"""Birmingham City Council's purchase-card transactions, 2014–2018 (Open Government Licence)."""

from pathlib import Path

import pandas as pd

from xpe.data.cache import cached, data_dir
from xpe.data.order import assign_splits, in_order
from xpe.data.reading.layout import Layout
from xpe.data.tables import Events
from xpe.errors import explained

URL = (
    "https://raw.githubusercontent.com/fnsalinas/Purchase-Card-Transactions/"
    "51541cc1d5e1d9f791ec8effb73ac019eb73d28c/data/raw/"
)
CHECKSUMS = Path(__file__).with_name("birmingham.sha256")
COPY_OF_JUNE = "purchasecardtransactionsmay2014.xls"
HEADERS = {
    "entity": "CARD NUMBER",
    "time": "TRANS DATE",
    "category": "TRANS CAC CODE 1",
    "merchant": "MERCHANT NAME",
    "cost_centre": "TRANS CAC CODE 2",
    "vat": "TRANS VAT DESC",
    "amount": "ORIGINAL GROSS AMT",
}
LAYOUT = Layout(HEADERS, numeric=["amount"])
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
    return Events(cached("birmingham", files, read), CATEGORICAL, ("amount",), next="category", layout=LAYOUT)


def _read(files: list[Path]) -> pd.DataFrame:
    frame = pd.concat((LAYOUT.clean(LAYOUT.cells(file), file) for file in files), ignore_index=True)
    frame = in_order(frame[frame["entity"] != ""])
    return frame.assign(split=frame["entity"].map(assign_splits(frame["entity"].unique())))
