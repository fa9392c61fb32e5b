"""A researcher's own bridge, predictions and adapters, and the package outside a clone."""

import io
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import peft
import pytest
import safetensors.torch
import torch
import transformers
from conftest import FEW, ROOT, sweep_of
from samples import EXAMPLES, example, task_file
from sklearn.metrics import average_precision_score, log_loss

from xpe.data import tasks

pytestmark = pytest.mark.usefixtures("fresh_tasks")


@pytest.fixture
def train(xpe, backbones, tmp_path):
    """Run an experiment, and return the folder that the report names for its last arm, with its record."""

    def call(task, backbone, *options, experiment="03"):
        shutil.rmtree(tmp_path / "results", ignore_errors=True)
        fixed = sweep_of(backbones.get(backbone, backbone), steps=12, seeds=1)
        assert xpe("run", experiment, "--task", task, *fixed, *options)[0] == 0
        root = tmp_path / "results" / "quick"
        folder = root / re.findall(r"runs/\w{16}", next(root.glob("pages/*")).read_text())[-1]
        return folder, json.loads((folder / "run.json").read_text())

    return call


@pytest.fixture
def predict(xpe, tmp_path):
    def call(folder, frame):
        frame.to_csv(tmp_path / "new.csv", index=False)
        status, out, _ = xpe("predict", folder, tmp_path / "new.csv", "--precision", "fp32")
        assert status == 0
        predicted = pd.read_csv(io.StringIO(out), dtype={"prediction": str})
        assert predicted["row"].tolist() == list(range(2, len(frame) + 2))
        return predicted.set_axis(frame.index)

    return call


def test_predicting_the_test_texts_gives_the_recorded_score(train, predict, tmp_path):
    keys, frame = example("messages")
    folder, record = train(task := task_file(tmp_path, keys, frame), "xlmr")
    test = tasks.table_of(tasks.identify(task)).frame.query("split == 'test' and language != 'en'")
    rows = frame[frame["body"].isin(test["text"])].sample(frac=1, random_state=0)
    predicted, recorded = predict(folder, rows[["body"]]), record["metrics"]["test"]["unseen"]
    assert 100 * (predicted["prediction"] == rows["topic"]).mean() == pytest.approx(recorded["accuracy"])
    p = predicted[["p_account", "p_billing", "p_delivery"]]
    assert log_loss(rows["topic"], p.div(p.sum(axis=1), axis=0)) == pytest.approx(recorded["nll"], abs=1e-5)
    assert predict(folder, pd.DataFrame({"Body": ["", "long " * 100_000, "☃", "NA"]})).notna().all(axis=None)


def test_predicting_the_test_cards_gives_the_recorded_score(train, predict, tmp_path):
    keys, frame = example("fraud")
    frame["date"] = frame["date"].str[:10]  # many ties
    folder, record = train(task := task_file(tmp_path, keys, frame), "lfm2")
    rows = frame[frame["card"].isin(tasks.table_of(tasks.identify(task)).frame.query("split == 'test'")["entity"])]
    p, truth = predict(folder, rows.drop(columns="is_fraud")[::-1])["p_1"][::-1], rows["is_fraud"].astype(int)
    expected = {"nll": log_loss(truth, p), "average_precision": average_precision_score(truth, p)}
    assert {name: record["metrics"]["test"]["unseen"][name] for name in expected} == pytest.approx(expected, abs=1e-5)
    table = pd.read_csv(folder.parents[1] / "tables" / "03_activation_mine.csv").set_index(["metric", "arm"])
    assert table.loc[("average_precision", "SiLU"), "mean"] == pytest.approx(expected["average_precision"], abs=1e-5)
    assert table.loc["average_precision", "verdict"].tolist() == ["reference", "inconclusive"]
    assert table.loc[["nll", "roc_auc", "recall_at_1_percent"], "verdict"].isna().all()

    odd = rows[:4].assign(merchant="never seen", amount=["", "1e300", "-5", "1"], card=["a", "a", "", "b"])
    assert predict(folder, odd)["p_1"].notna().tolist() == [True, True, False, True]


def test_predict_follows_a_task_file_that_was_corrected(train, predict, tmp_path):
    keys, frame = example("fraud")
    frame = frame[frame["date"].str[8:10] <= "12"]
    slashes = frame.assign(date=pd.to_datetime(frame["date"]).dt.strftime("%d/%m/%Y %H:%M"))
    folder, _ = train(task_file(tmp_path, keys, slashes, date_order="mdy"), "llama")
    assert not predict(folder, slashes).equals(predict(folder, frame))
    task_file(tmp_path, keys, date_order="dmy")
    assert predict(folder, slashes).equals(predict(folder, frame))


def test_each_row_predicts_its_cards_next_event(train, predict, tmp_path):
    keys, frame = example("fraud")
    folder, record = train(task := task_file(tmp_path, keys, frame, label=None, next="category"), "llama")
    rows = frame[frame["card"].isin(tasks.table_of(tasks.identify(task)).frame.query("split == 'test'")["entity"])]
    predicted, following = predict(folder, rows), rows.groupby("card")["category"].shift(-1).dropna()
    nll = -np.mean([np.log(predicted.loc[i, f"p_{name}"]) for i, name in following.items()])
    assert nll == pytest.approx(record["metrics"]["test"]["unseen"]["nll"], abs=1e-5)
    assert predicted.notna().all(axis=None)


def test_one_language_is_scored_as_the_source_and_a_labels_controls_run(train, tmp_path):
    folder, _ = train(task_file(tmp_path, *example("messages"), language=None, sources=None), "llama")
    assert pd.read_csv(folder.parents[1] / "tables/03_activation_mine.csv")["verdict"][1] == "inconclusive"
    folder, _ = train(EXAMPLES / "fraud.toml", "llama", experiment="09")
    table = pd.read_csv(folder.parents[1] / "tables/09_controls_fraud.csv").set_index(["metric", "arm"])["mean"]
    positives = tasks.table_of(tasks.identify(str(EXAMPLES / "fraud.toml"))).frame.query("split == 'test'")["label"]
    assert table["average_precision", "per-card counts"] == pytest.approx((positives == "1").mean())
    assert table["average_precision", "boosted trees"] > 5 * (positives == "1").mean()


def test_stock_peft_gives_the_logits_of_an_exported_run(xpe, train, predict, backbones, tmp_path):
    base = os.environ.get("XPE_TEST_EXPORT", backbones["xlmr"])  # name FacebookAI/xlm-roberta-base for the real one
    layers = transformers.AutoConfig.from_pretrained(base).num_hidden_layers
    folder, _ = train(EXAMPLES / "messages.toml", base)
    status, _, err = xpe("export", folder, adapter := tmp_path / "adapter")
    assert (status, adapter.exists()) == (2, False)
    advice = err.partition("Train it with ")[2].strip()
    assert advice == f"--layers {layers} --readout first --head dense"

    folder, _ = train(EXAMPLES / "messages.toml", base, *advice.split(), experiment=EXAMPLES / "residual.py")
    assert xpe("export", folder, adapter)[0] == 0
    assert "not empty" in xpe("export", folder, adapter)[2]
    keys = safetensors.torch.load_file(adapter / "adapter_model.safetensors")
    assert {key.partition("classifier.")[0] for key in keys} == {"prompt_embeddings", "base_model."}
    texts, labels = ["the parcel", "wer hat mein passwort", "a"], json.loads((adapter / "labels.json").read_text())
    stock = transformers.AutoModelForSequenceClassification.from_pretrained(base, num_labels=len(labels))
    tokenizer = transformers.AutoTokenizer.from_pretrained(base, pad_token="<pad>")
    batch = tokenizer(texts, padding=True, return_tensors="pt")
    theirs = peft.PeftModel.from_pretrained(stock, adapter).eval()(**batch).logits.log_softmax(dim=1)
    ours = predict(folder, pd.DataFrame({"body": texts}))[[f"p_{label}" for label in labels]]
    torch.testing.assert_close(torch.tensor(ours.to_numpy()).log().float(), theirs, atol=1e-5, rtol=0)


def test_what_cannot_be_used_is_refused_with_the_reason(xpe, train, backbones, tmp_path):
    copy = shutil.copytree(backbones["bert"], tmp_path / "copy")
    folder, _ = train(EXAMPLES / "messages.toml", str(copy))
    assert "--backbone FacebookAI/xlm-roberta-base" in xpe("export", folder, tmp_path / "out")[2]
    assert "no column 'body'" in xpe("predict", folder, EXAMPLES / "simulated_cards.csv")[2]
    (copy / "notes.txt").write_text("changed")
    assert "have changed" in xpe("predict", folder, EXAMPLES / "simulated_messages.csv")[2]
    assert "no finished run" in xpe("predict", tmp_path, EXAMPLES / "simulated_messages.csv")[2]
    assert "no prompt" in xpe("export", train(EXAMPLES / "fraud.toml", "llama")[0], tmp_path / "out")[2]


def test_editing_a_bridge_trains_it_again_and_editing_around_it_does_not(xpe, backbones, tmp_path):
    (script := tmp_path / "mine.py").write_text(
        "from functools import partial\nfrom torch import nn\nfrom xpe import *\nimport my_sizes\n"
        "def thin(a, b, bias):\n    return nn.Sequential(nn.Linear(a, my_sizes.N, bias), nn.Linear(my_sizes.N, b))\n"
        "EXPERIMENT = Experiment('Mine.', {'base': BASELINE, 'thin': Arm(partial(thin, bias=True))})\n"
    )
    (helper := tmp_path / "my_sizes.py").write_text("N = 4\n")
    options = ["--backbone", backbones["bert"], "--seeds", 1, "--steps", 2]

    def after(file, old, new):
        file.write_text(file.read_text().replace(old, new))
        return re.match(r"Nothing|Training \d", xpe("run", script, *options)[1])[0]

    assert after(script, "", "") == "Training 2"
    assert after(script, "EXPERIMENT = Experiment('Mine.'", "# Why?\nEXPERIMENT = Experiment('Thin.'") == "Nothing"
    assert after(script, "nn.Linear(my_sizes.N, b)", "nn.Tanh(), nn.Linear(my_sizes.N, b)") == "Training 1"
    assert after(script, "bias=True", "bias=False") == "Training 1"
    assert after(helper, "4", "5") == "Training 1"


@pytest.mark.parametrize(
    ("bridge", "cause"),
    [
        ("lambda a, b: nn.Linear(a, b)", "top-level function"),
        ("narrow", "not to (2, 8, 32)"),
        ("both_ways", "reads later ones"),
        ("Normed", "reads later ones"),
    ],
)
def test_a_bridge_that_cannot_work_is_refused(xpe, backbones, tmp_path, bridge, cause):
    (script := tmp_path / "mine.py").write_text(
        "from torch import nn\nfrom xpe import *\n"
        "def narrow(a, b): return nn.Linear(a, 3)\n"
        "def both_ways(a, b): return gen_lstm_head(a, 8, b, 1, 0.0)\n"
        "class Normed(nn.Linear):\n"
        "    def forward(self, x):\n"
        "        return super().forward(nn.functional.batch_norm(x.mT, None, None, training=True).mT)\n"
        f"EXPERIMENT = Experiment('', {{'mine': Arm({bridge})}})\n"
    )
    status, _, err = xpe("run", script, "--task", EXAMPLES / "fraud.toml", "--backbone", backbones["llama"])
    assert (status, len(err.splitlines()), cause in err) == (2, 1, True)


def test_the_commands_of_the_guide_run(backbones, tmp_path, undrawn):
    (tmp_path / "examples").symlink_to(EXAMPLES)
    commands = "\n".join(re.findall(r"```sh\n(.*?)```", (ROOT / "docs" / "own-data.md").read_text(), re.DOTALL))
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    tiny = f'xpe() {{ [ $1 != run ] || set -- "$@" --backbone {backbones["llama"]}; command xpe "$@"; }}\n'
    subprocess.run(["bash", "-euc", tiny + commands], cwd=tmp_path, env=environment, check=True)
    cards, predicted = pd.read_csv(tmp_path / "cards.csv"), pd.read_csv(tmp_path / "predictions.csv")
    assert average_precision_score(cards["is_fraud"], predicted["p_1"]) > 5 * cards["is_fraud"].mean()
    assert "projector" in (tmp_path / "results/quick/tables/residual_cards.md").read_text()


def test_a_wheel_runs_the_experiments_in_an_empty_folder(backbones, tmp_path):
    skipped = shutil.ignore_patterns(".*", "results", "build", "*.egg-info")
    source = shutil.copytree(ROOT, tmp_path / "source", symlinks=True, ignore=skipped)
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", site := tmp_path / "site"]
    subprocess.run([*pip, source], check=True)
    shutil.rmtree(source)
    (empty := tmp_path / "empty").mkdir()
    code = f"import xpe.cli; assert xpe.cli.__file__.startswith({str(site)!r}); xpe.cli.main()"
    command = [sys.executable, "-c", code, "run", "03", *sweep_of(backbones["bert"], steps=2), *FEW]
    subprocess.run(command, cwd=empty, env=os.environ | {"PYTHONPATH": str(site)}, check=True)
    assert (empty / "results/quick/tables/03_activation_cldr.tex").exists()
    assert (site / "xpe/py.typed").exists()
    assert set(os.listdir(site / "xpe/data/builtin")) >= set(os.listdir(ROOT / "xpe/data/builtin"))
    assert {path.name for path in ROOT.glob("experiments/*.py")} <= set(os.listdir(site / "xpe/experiments"))
