"""Each kind of backbone trains, or is refused in one line with the cause."""

import json

import pytest
import sentencepiece
import torch
import transformers
from conftest import SIZES
from samples import EXAMPLES, example

DECODER = SIZES | {"num_key_value_heads": 2, "head_dim": 8}
VISION = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "patch_size": 4}
MAMBA = {"hidden_size": 32, "num_hidden_layers": 3, "vocab_size": 64, "state_size": 4}
LFM2 = SIZES | {"num_key_value_heads": 2, "full_attn_idxs": [1], "block_multiple_of": 8}
CONFIGS = {
    "mamba": lambda: transformers.MambaConfig(**MAMBA),
    "mamba2": lambda: transformers.Mamba2Config(**MAMBA, num_heads=8, head_dim=8, n_groups=1, chunk_size=8),
    "gemma3 text": lambda: transformers.Gemma3TextConfig(**DECODER | {"vocab_size": 30}),
    "gemma3": lambda: transformers.Gemma3Config(
        text_config=DECODER, vision_config=VISION | {"image_size": 8}, mm_tokens_per_image=4
    ),
    "lfm2-vl": lambda: transformers.Lfm2VlConfig(text_config=LFM2, vision_config=VISION, projector_hidden_size=8),
    "longformer": lambda: transformers.LongformerConfig(**SIZES, attention_window=[4, 4, 4]),
    "xlnet": lambda: transformers.XLNetConfig(vocab_size=64, d_model=32, n_layer=3, n_head=4, d_inner=64),
    "gemma4": lambda: transformers.Gemma4TextConfig(
        **DECODER, global_head_dim=8, vocab_size_per_layer_input=64, hidden_size_per_layer_input=4
    ),
    "t5": lambda: transformers.T5Config(vocab_size=64, d_model=32, d_kv=8, d_ff=32, num_layers=2, num_heads=4),
}
REFUSED = {"gemma4": "does not load with 2 layers", "t5": "not a plain encoder or decoder"}


def saved(config, folder):
    torch.manual_seed(0)
    transformers.AutoModel.from_config(config).save_pretrained(folder)
    return folder


def run(xpe, folder, task):
    return xpe(
        "run", "03", "--backbone", folder, "--task", EXAMPLES / task, "--seeds=1", "--steps=2", "--precision=fp32"
    )


@pytest.mark.parametrize("name", CONFIGS)
def test_it_trains_cut_to_two_layers_or_is_refused(xpe, backbones, tmp_path, name):
    folder = saved(CONFIGS[name](), tmp_path / "model")
    tokenizer = transformers.AutoTokenizer.from_pretrained(backbones["bert"])
    tokenizer.add_tokens(["<image>"])  # the 31st, which is beyond Gemma 3's table
    tokenizer.save_pretrained(folder)
    for task in ["messages.toml", *["fraud.toml"] * (name not in ("longformer", "xlnet"))]:
        status, _, err = run(xpe, folder, task)
        if name in REFUSED:
            assert (status, len(err.splitlines()), REFUSED[name] in err) == (2, 1, True), err
        else:
            assert status == 0, err
    for path in tmp_path.glob("results/quick/runs/*/run.json"):
        assert json.loads(path.read_text())["status"] == "done"


def test_deberta_v3_with_only_its_sentencepiece_model(xpe, tmp_path):
    config = transformers.DebertaV2Config(**SIZES, relative_attention=True, position_biased_input=False)
    folder = saved(config, tmp_path / "model")
    pieces = {"pad_id": 0, "bos_id": 1, "eos_id": 2, "unk_id": 3, "user_defined_symbols": ["[MASK]"]}
    pieces |= {"pad_piece": "[PAD]", "bos_piece": "[CLS]", "eos_piece": "[SEP]", "unk_piece": "[UNK]"}
    texts = iter(example("messages")[1]["body"])
    with (folder / "spm.model").open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(sentence_iterator=texts, model_writer=file, vocab_size=60, **pieces)
    status, _, err = run(xpe, folder, "messages.toml")
    assert status == 0, err


def test_a_model_that_reads_only_its_own_tokens_is_refused(xpe, backbones, tmp_path):
    folder = saved(CONFIGS["gemma4"](), tmp_path / "model")
    status, _, err = xpe("run", "03", "--backbone", folder, "--layers", 3, "--task", EXAMPLES / "fraud.toml")
    assert (status, len(err.splitlines()), "vectors that are not its own tokens'" in err) == (2, 1, True)
