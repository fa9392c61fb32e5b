"""One pass through the model, against stock transformers and PEFT."""

import shutil
from dataclasses import fields, replace

import numpy as np
import peft
import pytest
import safetensors.torch
import torch
import transformers
from conftest import CONFIGS, CPU, SIZES, cohort_of

from xpe import BASELINE, PAPER_METHODS, Arm
from xpe.errors import UserError
from xpe.launch.preflight import check
from xpe.model import hub
from xpe.model.assembly import count_parameters
from xpe.model.loading import load_backbone, load_tokenizer
from xpe.settings import BRIDGES
from xpe.training.inputs import data_for


def logits(cohort, windows, longest=None):
    windows = torch.as_tensor(windows)
    with torch.no_grad():
        return cohort.passes.logits(cohort.learners, cohort.passes.batch(windows, longest or int(windows[:, 1].max())))[
            0
        ]


@pytest.mark.parametrize("name", CONFIGS)
def test_a_cut_model_given_padded_vectors_equals_the_stock_one_given_ids(backbones, name):
    backbone = load_backbone(hub.identify(backbones[name], 2), CPU)
    stock = transformers.AutoModel.from_pretrained(backbones[name])
    final_norm = next((getattr(stock, n) for n in ("norm", "embedding_norm", "ln_f") if hasattr(stock, n)), lambda x: x)
    ids, lengths = torch.tensor([[0, 9, 8, 7, 6, 2], [0, 11, 2, 2, 2, 2]]), torch.tensor([6, 3])
    ours = backbone(backbone.embed(ids), lengths)
    for row, n in enumerate(lengths):
        second_layer = stock(ids[row : row + 1, :n], output_hidden_states=True).hidden_states[2]
        torch.testing.assert_close(ours[row, :n], final_norm(second_layer)[0], atol=1e-5, rtol=1e-5)
    assert backbone.causal == (name in ("llama", "lfm2", "gpt2", "gemma"))
    assert len(getattr(backbone.model.config, "layer_types", None) or "ab") == 2
    assert not backbone.model.config.use_cache


@pytest.mark.parametrize("readout", ["first", "last", "mean"])
@pytest.mark.parametrize("name", ["bert", "xlmr", "llama", "lfm2", "electra"])
def test_a_row_scores_the_same_alone_padded_and_in_any_batch(make_run, name, readout):
    run = make_run(backbone=name, readout=readout)
    if readout == "first" and name in ("llama", "lfm2"):
        with pytest.raises(UserError, match="first position sees no text"):
            check([run])
        return
    cohort = cohort_of(run)
    windows = torch.cat([cohort.windows[step, :1] for step in range(6)])
    assert len(windows[:, 1].unique()) > 2
    alone = torch.cat([logits(cohort, windows[i : i + 1]) for i in range(6)])
    assert not torch.allclose(alone[0], alone[1])
    torch.testing.assert_close(logits(cohort, windows), alone, atol=1e-5, rtol=1e-4)
    torch.testing.assert_close(logits(cohort, windows.flip(0), 29).flip(0), alone, atol=1e-5, rtol=1e-4)


def test_the_papers_model_equals_pefts_prompt_encoder(make_run, backbones):
    cohort = cohort_of(make_run(PAPER_METHODS["XPE"], "xlmr", layers=3, readout="first", head="dense"))
    (learner,) = cohort.learners
    stock = transformers.AutoModelForSequenceClassification.from_pretrained(backbones["xlmr"], num_labels=5)
    stock.classifier.dense, stock.classifier.out_proj = learner.readout[1], learner.readout[4]
    config = peft.PromptEncoderConfig(task_type="SEQ_CLS", num_virtual_tokens=3, encoder_hidden_size=256)
    theirs = peft.get_peft_model(stock, config).eval()
    encoder = theirs.prompt_encoder["default"]
    encoder.embedding.weight = learner.source.table
    for i in range(3):
        encoder.mlp_head[2 * i] = learner.source.bridge[3 * i]
    windows = cohort.windows[:, 0]
    batch = cohort.passes.batch(windows, int(windows[:, 1].max()))
    mask = torch.arange(batch.codes.shape[1]) < batch.lengths[:, None]
    expected = theirs(input_ids=batch.codes[:, :, 0], attention_mask=mask.long()).logits
    torch.testing.assert_close(logits(cohort, windows)[:, 0], expected, atol=1e-5, rtol=1e-4)
    assert count_parameters(learner._readout(1024, 7)) == 1_056_775


def test_the_dtype_is_ours_not_the_checkpoints(backbones, tmp_path):
    transformers.AutoModel.from_pretrained(backbones["llama"], dtype=torch.bfloat16).save_pretrained(tmp_path)
    assert load_backbone(hub.identify(str(tmp_path)), CPU).model.dtype == torch.float32


def test_a_checkpoint_with_missing_weights_is_refused(backbones, tmp_path):
    file = shutil.copytree(backbones["bert"], tmp_path / "model") / "model.safetensors"
    weights = safetensors.torch.load_file(file)
    del weights["encoder.layer.0.output.dense.weight"]
    safetensors.torch.save_file(weights, file)
    with pytest.raises(UserError, match=r"lacks encoder\.layer\.0"):
        load_backbone(hub.identify(str(file.parent)), CPU)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize(
    "config",
    [
        transformers.ConvBertConfig(**SIZES, embedding_size=32),
        transformers.MobileBertConfig(**SIZES, embedding_size=16, intra_bottleneck_size=16),
    ],
    ids=lambda config: config.model_type,
)
def test_a_model_whose_real_positions_read_padding_is_refused(tmp_path, config, precision):
    transformers.AutoModel.from_config(config).save_pretrained(tmp_path)
    with pytest.raises(UserError, match="read the padding"):
        load_backbone(hub.identify(str(tmp_path)), replace(CPU, precision=precision))


def test_text_is_cut_to_fit_the_position_table_and_counted(make_run):
    from xpe.data.tasks import table_of

    run = make_run(backbone="xlmr", prompt=20)  # 32 usable positions leave 12
    data, cohort = data_for(run), cohort_of(run)
    frame = table_of(run.task).frame
    used = frame[(frame["split"] == "test") | frame["language"].isin(data.groups["source"])]
    assert data.truncated == sum(len(ids) > 12 for ids in load_tokenizer(run.backbone)(used["text"].tolist()).input_ids)
    assert data.truncated > 0
    start, length, _ = data.sequences["test"].T
    assert length.max() == 12
    assert (data.codes[start + length - 1] == 2).all()  # still ends in </s>
    assert np.isfinite(cohort.passes.predict(cohort.learners[0], "test").log_p).all()


@pytest.mark.parametrize("backbone", ["lfm2", "llama"])
@pytest.mark.parametrize(
    "arm", [*(Arm(name) for name in BRIDGES), Arm(depth=1, layernorm=False), Arm(control="lstm_backbone")], ids=str
)
def test_changing_an_event_changes_no_earlier_output(make_run, events, backbone, arm):
    from xpe.data.encode import encode_events
    from xpe.model.loading import load_backbone
    from xpe.training.cohort import Cohort

    run = make_run(arm, backbone, "birmingham")
    data, t = data_for(run), 6
    start = next(start for start, length, _ in data.sequences["test"] if length >= 16)
    frame = events.frame.copy()
    other = "C0" if frame.loc[start + t + 1, "category"] != "C0" else "C1"
    frame.loc[start + t + 1, ["category", "merchant", "amount"]] = other, "new", -1e6
    frame.loc[start + t + 1, "time"] += (frame["time"].iloc[0] - frame["time"].iloc[0].replace(year=2019)) / 2
    changed = encode_events(replace(events, frame=frame), data.fitted)
    before, after = (
        logits(Cohort([run], load_backbone(run.backbone, CPU), each), [[start, 16, 0]])[0] for each in (data, changed)
    )
    assert torch.equal(before[: t + 1], after[: t + 1])
    assert not torch.allclose(before[t + 1], after[t + 1])
    assert not torch.allclose(before[t + 3], after[t + 3])  # history does reach later positions


def test_a_bidirectional_backbone_is_refused_for_transactions(make_run, events):
    with pytest.raises(UserError, match="bidirectional"):
        check([make_run(backbone="bert", task="birmingham")])


CHANGES = {
    "bridge": (BASELINE, "mlp"),
    "layernorm": (BASELINE, False),
    "depth": (BASELINE, 1),
    "activation": (BASELINE, "silu"),
    "hidden_ratio": (BASELINE, 1.25),
    "dropout": (Arm("mlp"), 0.5),
    "input_width": (BASELINE, 64),
    "control": (BASELINE, "frozen_prompt"),
    "scale": (Arm(layernorm=False), 10),
    "ratio": (BASELINE, 0.5),
    "table_lr_scale": (BASELINE, 100),
    "sources": (BASELINE, "de"),
    "lr_scale": (BASELINE, 3),
    "freeze_encoder": (BASELINE, True),
    "recipe": (BASELINE, {"prompt": 5}),
}


@pytest.mark.parametrize("name", [field.name for field in fields(Arm) if field.compare])
def test_each_field_of_an_arm_changes_the_computation_and_the_id(make_run, events, name):
    from xpe import Experiment
    from xpe.runs.study import Study
    from xpe.settings import Setting

    arm, value = CHANGES[name]
    shared = make_run(backbone="llama", task="birmingham" if name in ("scale", "freeze_encoder") else "cldr")
    study = Study("", Experiment("", {"": arm}), Setting(shared.task, shared.backbone, shared.recipe, (1e-3,)), 1)
    runs = [study.run(each, 0, 1e-3) for each in (arm, replace(arm, **{name: value}))]
    last = [[cohort.step(i, cohort.learners) for i in range(3)][-1][0, 0] for cohort in map(cohort_of, runs)]
    assert runs[0].id != runs[1].id
    assert abs(last[0] - last[1]) > 1e-6


@pytest.mark.parametrize(
    "changes", [{"depth": 1, "activation": "silu"}, {"bridge": "mlp", "layernorm": False}, {"dropout": 0.2}]
)
def test_a_field_that_would_be_ignored_is_refused(changes):
    with pytest.raises(ValueError, match="no effect"):
        Arm(**changes)


@pytest.mark.parametrize("task", ["cldr", "birmingham"])
def test_a_seed_gives_every_arm_the_same_batches_source_and_readout(make_run, events, task):
    a, b, other_seed = (
        cohort_of(make_run(arm, "llama", task, seed)) for arm, seed in [(BASELINE, 0), (Arm("lstm"), 0), (BASELINE, 1)]
    )
    weights = [cohort.learners[0].state_dict() for cohort in (a, b, other_seed)]
    shared = [name for name in weights[0] if "bridge" not in name]
    assert len(shared) >= 3
    assert all(torch.equal(weights[0][name], weights[1][name]) for name in shared)
    assert not any(torch.equal(weights[0][name], weights[2][name]) for name in shared)
    assert torch.equal(a.windows, b.windows)
    assert not torch.equal(a.windows, other_seed.windows)
