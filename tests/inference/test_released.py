"""`xpe score` on small files in the layouts of the XPE authors' adapters, against stock transformers."""

import io
import json

import pandas as pd
import pytest
import safetensors.torch
import torch
import transformers
from samples import EXAMPLES

from xpe import gen_mlp_head
from xpe.data import tasks


@pytest.mark.parametrize(
    ("layout", "given", "scored"),
    [
        *((layout, [], ["de", "es"]) for layout in ("spt", "xpe", "older xpe", "dual")),
        ("spt", ["de"], ["de"]),
        *(("spt", given, ["de", "es"]) for given in (["es", "de"], ["de, es"], ["all,de"])),
    ],
)
@torch.no_grad()
def test_an_adapter_scores_what_stock_transformers_gives_it(
    xpe, backbones, tmp_path, fresh_tasks, layout, given, scored
):
    torch.manual_seed(0)
    plain, table, bridge = torch.randn(2, 32), torch.randn(3, 32), gen_mlp_head(32, 16, 32, 2).eval()
    head = bridge.state_dict(prefix="xpe_head.")
    tensors, prompt = {
        "spt": ({"embedding.weight": plain}, plain),
        "xpe": (head | {"xpe_embedding.weight": table}, bridge(table)),
        "older xpe": (head | {"embedding.weight": table}, bridge(table)),
        "dual": (head | {"embedding.weight": plain, "xpe_embedding.weight": table}, torch.cat([plain, bridge(table)])),
    }[layout]
    stock = transformers.AutoModelForSequenceClassification.from_pretrained(backbones["xlmr"], num_labels=3).eval()
    tokenizer, task = transformers.AutoTokenizer.from_pretrained(backbones["xlmr"]), EXAMPLES / "messages.toml"

    def first_position(text):
        ids = tokenizer(text, truncation=True, max_length=32 - len(prompt), return_tensors="pt")["input_ids"]
        x = torch.cat([prompt[None], stock.get_input_embeddings()(ids)], dim=1)
        return stock.roberta(inputs_embeds=x).last_hidden_state[0, 0]

    rows = tasks.table_of(tasks.identify(str(task))).frame
    features = torch.stack(list(map(first_position, rows["text"])))
    labels = torch.tensor(rows["label"].map({"ACCOUNT": 2, "BILLING": 0, "DELIVERY": 1}).to_numpy())  # not our order
    inner = torch.cat([stock.classifier.dense(features).tanh(), torch.ones(len(rows), 1)], dim=1).double()
    dev = torch.tensor(((rows["split"] == "dev") & (rows["language"] == "en")).to_numpy())
    fitted = torch.linalg.lstsq(inner[dev], torch.eye(3).double()[labels[dev]]).solution.T.float()
    stock.classifier.out_proj.load_state_dict({"weight": fitted[:, :-1], "bias": fitted[:, -1]})
    right = pd.Series(stock.classifier(features[:, None]).argmax(dim=1) == labels)

    tensors |= stock.classifier.state_dict(prefix="base_model.classifier.")
    safetensors.torch.save_file(tensors, tmp_path / "adapter_model.safetensors")
    (tmp_path / "adapter_config.json").write_text(json.dumps({"base_model_name_or_path": backbones["xlmr"]}))
    words = [word for each in given for word in ("--languages", each)]
    status, out, err = xpe("score", tmp_path, "--task", task, "--precision", "fp32", *words)
    assert (status, "billing, delivery, account" in err) == (0, True)
    expected = 100 * right[(rows["split"] == "test") & rows["language"].isin(scored)].mean()
    assert pd.read_csv(io.StringIO(out)).set_index("group")["accuracy"]["unseen"] == pytest.approx(expected)
