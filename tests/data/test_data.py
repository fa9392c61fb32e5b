import functools
import hashlib
import http.server
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from conftest import invent_events, train

from xpe import Arm
from xpe.data.builtin import birmingham, cldr, sib200
from xpe.data.encode import IGNORE, encode_events
from xpe.data.fitted import fit_events
from xpe.data.tables import content_hash
from xpe.data.windows import scoring_windows, training_windows
from xpe.errors import UserError
from xpe.settings import Recipe
from xpe.training.counts import recent_counts
from xpe.training.trees import tree_features


def test_cldr_is_balanced_and_leaks_no_key():
    table = cldr.load()
    frame = table.frame
    assert (frame.groupby("unit")["split"].nunique() == 1).all()
    assert (frame.groupby("text")["label"].nunique() == 1).all()
    assert (frame["text"] == frame["text"].map(str.lower)).all()
    counts = frame.groupby(["language", "split", "label"]).size().unstack()
    assert counts.shape == (23 * 3, 5)
    assert (counts.nunique(axis=1, dropna=False) == 1).all()
    english = frame[frame["language"] == "en"]
    assert english.merge(frame[frame["language"] != "en"], on=["unit", "text"]).empty
    assert list(table.groups(None)) == ["source", "seen", "unseen"]


def test_sib200_keeps_text_as_text_and_groups_leave_out_the_sources(invented_sib200):
    table = sib200.load()
    rows = table.frame.query("language == 'kat_Geor' and split == 'train'")
    assert rows["text"].tolist() == ['said "no" twice', "nan", "kat_Geor sport", "a tune"]
    assert rows["unit"].tolist() == ["000", "001", "002", "003"]
    sizes = {name: {k: len(v) for k, v in table.groups(name).items()} for name in (None, "xlmr_seen", "kat_Geor")}
    assert sizes[None] == {"source": 7, "seen": 85, "unseen": 113, "low_performing": 46, "all": 198}
    assert (sizes["xlmr_seen"]["source"], sizes["xlmr_seen"]["all"]) == (92, 113)
    assert "seen" not in sizes["xlmr_seen"]
    assert sizes["kat_Geor"] == {"source": 1}


def test_sib200_downloads_from_a_hub(serve, invented_sib200, tmp_path, monkeypatch):
    import json

    import huggingface_hub

    codes = ["eng_Latn", "kat_Geor"]
    files = {
        f"data/{c}/{s}.tsv": (invented_sib200 / "data" / c / f"{s}.tsv").read_bytes()
        for c in codes
        for s in sib200.SPLITS
    }
    files["README.md"] = b"not wanted"

    class Hub(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            path, commit = self.path.partition("?")[0], "a" * 40
            listing = [
                {
                    "type": "file",
                    "path": name,
                    "rfilename": name,
                    "size": len(data),
                    "oid": hashlib.sha1(data).hexdigest(),
                }
                for name, data in files.items()
            ]
            if path.startswith("/api/datasets/Davlan/sib200"):
                answer = listing if "/tree/" in path else {"id": "Davlan/sib200", "sha": commit, "siblings": listing}
                body = json.dumps(answer).encode()
            else:
                body = files[path.removeprefix(f"/datasets/Davlan/sib200/resolve/{commit}/")]
            self.send_response(200)
            for header in {
                "Content-Length": len(body),
                "X-Repo-Commit": commit,
                "ETag": hashlib.sha1(body).hexdigest(),
            }.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        do_HEAD = do_GET

    download = functools.partial(huggingface_hub.snapshot_download, endpoint=serve(Hub), cache_dir=tmp_path / "hub")
    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    monkeypatch.setattr(sib200, "members", lambda group: codes)
    monkeypatch.setenv("XPE_DATA_DIR", str(tmp_path))
    assert sib200.load().frame.groupby("language").size().to_dict() == {"eng_Latn": 12, "kat_Geor": 12}
    assert not (tmp_path / "sib200" / "README.md").exists()


def test_birmingham_is_downloaded_checked_cleaned_and_cached(serve, tmp_path, monkeypatch):
    (served := tmp_path / "served").mkdir()
    rows = [["***0541", pd.Timestamp(2015, 1, 9 - i // 30), f"L{i:03}", "NA", "R1", "", -1.5 * i] for i in range(60)]
    sheet = pd.DataFrame([*rows, [""] * 7, ["***541", *rows[0][1:]]], columns=list(birmingham.HEADERS.values()))
    sheet.assign(Directorate="x").to_excel(served / "june.xlsx", index=False)
    shutil.copy(served / "june.xlsx", served / birmingham.COPY_OF_JUNE)
    checksums = tmp_path / "checksums"
    checksums.write_text("".join(f"{f.name} {hashlib.sha256(f.read_bytes()).hexdigest()}\n" for f in served.iterdir()))
    monkeypatch.setattr(birmingham, "CHECKSUMS", checksums)
    monkeypatch.setattr(
        birmingham, "URL", serve(functools.partial(http.server.SimpleHTTPRequestHandler, directory=served)) + "/"
    )
    monkeypatch.setenv("XPE_DATA_DIR", str(tmp_path / "data"))

    frame = birmingham.load().frame
    assert frame.groupby("entity").size().to_dict() == {"***0541": 60, "***541": 1}
    assert set(frame["merchant"]) == {"NA"}
    assert frame["time"][:60].is_monotonic_increasing
    assert not frame["category"][:30].is_monotonic_increasing  # the sheet's order within a day is gone
    with monkeypatch.context() as patch:
        patch.delattr(birmingham, "_read")
        assert content_hash(birmingham.load().frame) == content_hash(frame)

    (served / "june.xlsx").write_bytes(b"something else")
    monkeypatch.setenv("XPE_DATA_DIR", str(tmp_path / "second"))
    with pytest.raises(UserError, match="SHA256"):
        birmingham.load()
    assert not (tmp_path / "second" / "birmingham" / "june.xlsx").exists()


def test_nothing_from_dev_or_test_reaches_a_vocabulary_bin_or_scale():
    table = invent_events()
    frame, held_out = table.frame.copy(), table.frame["split"] != "train"
    assert (frame.groupby("entity")["split"].nunique() == 1).all()
    assert frame.groupby("split")["entity"].nunique().to_dict() == {"train": 42, "dev": 6, "test": 12}
    frame.loc[held_out, ["category", "merchant", "amount"]] = "secret", "secret", 1e9
    frame.loc[held_out, "time"] = pd.date_range("1990", periods=held_out.sum(), freq="20D")
    assert fit_events(replace(table, frame=frame)) == fit_events(table)
    assert fit_events(replace(table, frame=frame.assign(split="train"))) != fit_events(table)


def test_a_position_is_labelled_with_its_cards_next_category():
    table = invent_events()
    data = encode_events(table, fit_events(table))
    following, classes = table.frame.groupby("entity")["category"].shift(-1), data.fitted.classes
    assert len(classes) == 5
    assert data.labels.tolist() == [
        IGNORE if pd.isna(c) else classes.index(c) if c in classes else 0 for c in following
    ]


@pytest.mark.parametrize("seed", range(20))
def test_windows_score_each_position_once_and_never_cross_sequences(seed):
    rng = np.random.default_rng(seed)
    sizes, length = rng.integers(1, 90, size=40), int(rng.integers(2, 40))
    sequences, owner = np.stack([sizes.cumsum() - sizes, sizes, 0 * sizes], axis=1), np.repeat(np.arange(40), sizes)
    recipe = Recipe(steps=50, batch=7, length=length, evaluations=1, context=int(rng.integers(length)))
    scoring, (training, _) = scoring_windows(sequences, recipe), training_windows(sequences, recipe, seed)
    assert sorted(i for start, n, context in scoring for i in range(start + context, start + n)) == list(
        range(sizes.sum())
    )
    for start, n, _ in [*scoring, *training.reshape(-1, 3)]:
        assert 0 < n <= length
        assert owner[start] == owner[start + n - 1]


def test_an_epoch_of_texts_holds_every_row_in_batches_of_like_length():
    sizes = np.random.default_rng(0).integers(5, 100, size=3203)
    recipe = Recipe(steps=300, batch=32, length=164, evaluations=1)
    windows, epoch = training_windows(np.stack([sizes.cumsum() - sizes, sizes, 0 * sizes], axis=1), recipe, 0)
    assert (epoch, len(np.unique(windows[:epoch, :, 0]))) == (101, 3203)
    assert windows[:, :, 1].mean() / windows[:, :, 1].max(axis=1).mean() > 0.95


def test_the_controls_features_come_from_the_past_of_the_same_card():
    table = invent_events()
    data = encode_events(table, fit_events(table))
    indicators = pd.DataFrame(np.eye(5)[data.classes]).groupby(table.frame["entity"])
    np.testing.assert_array_equal(recent_counts(data, 7), indicators.rolling(7, min_periods=1).sum())
    for last in (50, 333):
        past = encode_events(replace(table, frame=table.frame[:last]), data.fitted)
        np.testing.assert_array_equal(tree_features(past, 16)[0], tree_features(data, 16)[0][:last])


@pytest.mark.parametrize(("control", "rate"), [(None, 1e-3), ("counts", 3.0), ("trees", 0.1)])
def test_arms_and_controls_score_each_test_event_that_has_a_predecessor(make_run, events, tmp_path, control, rate):
    run = make_run(Arm(control=control), "llama", "birmingham", lr=rate, steps=20, context=5)
    store = train(tmp_path, run)
    expected = events.frame.query("split == 'test'").groupby("entity").size() - 1
    assert store.scores(run)["unseen/weight"].tolist() == expected[expected > 0].tolist()
    assert store.record(run).metrics["test"]["unseen"]["nll"] < np.log(5)
