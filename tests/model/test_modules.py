import json
import warnings
from pathlib import Path

import pytest
import torch
from safetensors import safe_open

import xpe
from xpe.model.assembly import build_bridge, count_parameters

VECTORS = Path(__file__).parents[1] / "data" / "module_vectors.safetensors"


@pytest.mark.parametrize("case", [f"case{i}" for i in range(6)])
def test_published_checkpoints_give_published_outputs(case):
    with safe_open(VECTORS, "pt") as file:
        about = json.loads(file.metadata()[case])
        tensors = {key.removeprefix(f"{case}/"): file.get_tensor(key) for key in file.keys() if key.startswith(case)}  # noqa: SIM118
    module = getattr(xpe, about["build"])(**about["kwargs"]).eval()
    module.load_state_dict({key.removeprefix("state/"): x for key, x in tensors.items() if key.startswith("state/")})
    torch.testing.assert_close(module(tensors["input"]), tensors["output"], atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("build", "name"),
    [
        (lambda: xpe.ProjectionAdapter(depth=3), "depth"),
        (lambda: xpe.ProjectionAdapter(activation="relu"), "activation"),
        (lambda: xpe.ProjectionAdapter(hidden=0), "hidden"),
        (lambda: xpe.gen_mlp_head(4, 4, 4, 0), "num_layers"),
        (lambda: xpe.gen_lstm_head(4, 4, 4, 1, 1.5), "dropout"),
        (lambda: xpe.gen_attn_head(3, 8, 4, 4, 0.1), "num_heads"),
        (lambda: xpe.CrossPromptEncoder(4, 8, ratio=2), "ratio"),
        (lambda: xpe.CrossPromptEncoder(4, 8), "bridge"),
        (lambda: xpe.TransactionEncoder([], 1), "fields"),
    ],
)
def test_a_bad_argument_is_named(build, name):
    with pytest.raises(ValueError, match=name):
        build()


def test_dropout_reaches_the_attention_heads_mlp_and_one_lstm_layer_does_not_warn():
    assert {m.p for m in xpe.gen_attn_head(2, 8, 4, 4, 0.3).modules() if isinstance(m, torch.nn.Dropout)} == {0.3}
    with warnings.catch_warnings(action="error"):
        xpe.gen_lstm_head(4, 4, 4, 1, 0.1)


@pytest.mark.parametrize(("ratio", "encoded"), [(0, 0), (0.01, 1), (0.3, 6), (0.7, 14), (0.999, 19), (1, 20)])
def test_the_plain_prompt_comes_before_the_encoded_one(ratio, encoded):
    bridge = torch.nn.Sequential(torch.nn.Linear(256, 8), torch.nn.Threshold(1e9, 7.0))
    prompt = xpe.CrossPromptEncoder(20, 8, bridge, ratio)(3)
    assert prompt.shape == (3, 20, 8)
    assert (prompt == 7).all(dim=2)[0].tolist() == [False] * (20 - encoded) + [True] * encoded


def test_a_bridges_dropout_is_drawn_for_each_example():
    encoder = xpe.CrossPromptEncoder(4, 8, xpe.gen_mlp_head(256, 64, 8, 2))
    assert not torch.equal(*encoder(2))
    assert torch.equal(*encoder.eval()(2))


@pytest.mark.parametrize("causal", [False, True])
def test_the_wide_mlp_has_the_lstms_parameters(causal):
    wide, lstm = (count_parameters(build_bridge(xpe.Arm(name), 256, 576, causal)) for name in ("wide_mlp", "lstm"))
    assert wide == pytest.approx(lstm, rel=0.002)


def test_extreme_and_negative_amounts_are_harmless():
    torch.manual_seed(0)
    out = xpe.TransactionEncoder([(3, 16)], 1)(torch.zeros(1, 3, 1, dtype=int), torch.tensor([[[-1e12], [0], [1e12]]]))
    assert out.shape == (1, 3, 256)
    assert out.abs().max() < 10
    assert not torch.allclose(out[0, 0], out[0, 2])
