"""Each shortcut against the plain computation. Those that need CUDA run where there is one."""

import copy
from contextlib import nullcontext
from dataclasses import replace

import pytest
import torch
import transformers
from conftest import CPU, DEVICES, cohort_of, train

from xpe import BASELINE, Arm
from xpe.bridges import layer_by_layer
from xpe.model import attention, hardware, hub, loading, speedups
from xpe.model.dropout import SharedDropout
from xpe.model.loading import attention_kernel, load_backbone
from xpe.settings import BRIDGES
from xpe.training import verify
from xpe.training.cohort import Cohort
from xpe.training.inputs import backbone_for, data_for
from xpe.training.optim import StackedAdafactor

on_cuda = pytest.mark.parametrize("device", DEVICES[1:])


def assert_matches_stock(cohort, folder, steps=(0, 1, 0)):
    """The cohort's losses and gradients against each run alone, row by row, through an untouched model."""
    stock = transformers.AutoModel.from_pretrained(folder, attn_implementation="eager").to(cohort.hardware.device)
    for step in steps:
        for learner, (loss, norm) in zip(cohort.learners, cohort.backward(step, cohort.learners), strict=True):
            plain, terms = copy.deepcopy(learner), []
            plain.zero_grad()
            for start, n, _ in cohort.windows[step].tolist():
                codes, numbers, labels = (
                    x[None, start : start + n]
                    for x in (cohort.passes.codes, cohort.passes.numbers, cohort.passes.labels)
                )
                x = plain(codes, numbers)
                if cohort.run.task.kind == "text":
                    x, labels = torch.cat([x, stock.get_input_embeddings()(codes[:, :, 0])], dim=1), labels[:, :1]
                hidden = stock(inputs_embeds=x).last_hidden_state[0]
                read = {"first": hidden[:1], "last": hidden[-1:], "mean": hidden[-n:].mean(0, True), None: hidden}
                logits = plain.readout(read[cohort.run.read_at])
                terms.append(torch.nn.functional.cross_entropy(logits, labels[0], reduction="none"))
            expected = torch.cat(terms).mean()
            (expected * cohort.weights[step]).backward()
            torch.testing.assert_close(loss, expected, atol=1e-5, rtol=1e-5)
            unclipped = torch.nn.utils.clip_grad_norm_(plain.parameters(), cohort.run.recipe.clip)
            torch.testing.assert_close(norm, unclipped, atol=1e-5, rtol=1e-3)
            for ours, theirs in zip(learner.parameters(), plain.parameters(), strict=True):
                torch.testing.assert_close(ours.grad, theirs.grad, atol=2e-5, rtol=1e-3)
            learner.zero_grad()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("name", "readout"),
    [("xlmr", "first"), ("bert", "first"), ("bert", "mean"), ("lfm2", "last"), ("lfm2", None), ("llama", None)],
)
def test_the_tuned_path_gives_the_stock_models_losses_and_gradients(make_run, backbones, events, device, name, readout):
    task, arms = "cldr" if readout else "birmingham", (BASELINE, Arm(depth=1), Arm("attention", dropout=0))
    runs = [make_run(arm, name, task, layers=3, readout=readout, batch=64) for arm in arms]
    assert_matches_stock(cohort_of(*runs, hardware=hardware.choose(device, "fp32")), backbones[name])


@pytest.mark.parametrize(("name", "readout"), [("xlmr", "first"), ("lfm2", None), ("llama", None)])
def test_the_gpu_path_as_far_as_a_cpu_can_take_it(make_run, backbones, events, monkeypatch, name, readout):
    """Length buckets, and layers traced once for all shapes."""
    graphs, compile_layers = [], speedups.compile_layers

    def backend(graph, inputs):
        graphs.append(torch._dynamo.lookup_backend("aot_eager")(graph, inputs))
        return graphs[-1]

    monkeypatch.setattr(speedups, "compile_layers", lambda model, trial: compile_layers(model, trial, backend))
    monkeypatch.setattr(hardware.Hardware, "gpu", True)
    monkeypatch.setattr(hardware.Hardware, "seed", lambda *_: None)
    monkeypatch.setattr(hardware.Hardware, "pass_tokens", lambda *_: 10_000)
    load_backbone.cache_clear()
    torch._dynamo.reset()
    task = "cldr" if readout else "birmingham"
    # A CPU's convolution takes another kernel below 16 rows.
    runs = [make_run(arm, name, task, layers=3, readout=readout, batch=16) for arm in (BASELINE, Arm(depth=1))]
    cohort = cohort_of(*runs, hardware=replace(CPU, compiled=True))
    load_backbone.cache_clear()
    cohort.capturable, traced = False, len(graphs)
    # One for the like layers, and one for the last (xlmr) or the other kind (lfm2).
    assert traced == (1 if name == "llama" else 2)
    assert_matches_stock(cohort, backbones[name], steps=range(6))
    cohort.backward(0, cohort.learners[:1])
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: True)
    with torch.compiler.set_stance("fail_on_recompile"):
        cohort.backward(1, cohort.learners)
    assert len(graphs) == traced
    assert (cohort.run.prompt + cohort.passes.batch(cohort.windows[0], 6).codes.shape[1]) % 8 == 0


@pytest.mark.parametrize(("name", "readout"), [("xlmr", "first"), ("bert", "mean"), ("lfm2", "last"), ("llama", None)])
def test_attention_for_short_rows_gives_the_stock_models_losses_and_gradients(
    make_run, backbones, events, monkeypatch, name, readout
):
    monkeypatch.setattr(loading, "attention_kernel", lambda *_: "eager")  # as in bf16, which is too coarse to compare
    load_backbone.cache_clear()
    cohort = cohort_of(make_run(BASELINE, name, "cldr" if readout else "birmingham", layers=3, readout=readout))
    load_backbone.cache_clear()
    assert cohort.backbone.model.config._attn_implementation == attention.SHORT_ROWS
    assert_matches_stock(cohort, backbones[name])


@pytest.mark.skipif(not hardware.has_compiler(), reason="no C++ compiler")
@pytest.mark.filterwarnings("error:the backbone runs uncompiled")
def test_layers_compiled_for_the_cpu_give_the_stock_models_losses_and_gradients(make_run, backbones, events):
    torch._dynamo.reset()
    runs = [make_run(arm, "llama", "birmingham", layers=3) for arm in (BASELINE, Arm(depth=1))]
    assert_matches_stock(cohort_of(*runs, hardware=replace(CPU, compiled=True)), backbones["llama"], steps=[0])


def test_a_backbone_that_cannot_be_compiled_still_trains(make_run, backbones, monkeypatch):
    def broken(graph, inputs):
        raise RuntimeError("no compiler")

    torch._dynamo.reset()
    monkeypatch.setattr(torch._dynamo.config, "suppress_errors", False)
    cohort = cohort_of(make_run(layers=3))
    with pytest.warns(UserWarning, match="uncompiled"):
        speedups.compile_layers(cohort.backbone.model, cohort.backbone.trial, broken)
    assert_matches_stock(cohort, backbones["bert"], steps=[0])


@pytest.mark.parametrize("optimiser", ["adamw", "adafactor"])
def test_a_step_reads_nothing_back_from_the_device(make_run, monkeypatch, optimiser):
    cohort = cohort_of(
        make_run(backbone="llama", optimiser=optimiser), make_run(Arm("mlp"), "llama", optimiser=optimiser)
    )
    reads = []

    class Watch(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            if func.__name__ in ("item", "tolist", "cpu", "numpy", "nonzero", "__bool__", "__int__", "__float__"):
                reads.append(func.__name__)
            return func(*args, **kwargs or {})

    monkeypatch.setattr(cohort.backbone, "_forward", lambda x, _: x.cumsum(dim=1))  # a CPU's mask reads its input
    with Watch():
        cohort.step(0, cohort.learners)
        assert reads == []
        torch.ones(1).item()
    assert reads == ["item"]


@pytest.mark.parametrize("optimiser", ["adamw", "adafactor"])
@pytest.mark.parametrize(("name", "readout"), [("xlmr", "first"), ("llama", "last"), ("lfm2", None)])
def test_a_whole_step_runs_on_the_meta_device(make_run, events, monkeypatch, name, readout, optimiser):
    """Its tensors have no values to read back, and do not mix with a CPU's."""
    recipe = {"readout": readout, "optimiser": optimiser} | (
        {} if readout else {"id_dropout": 0.5, "start_token": True}
    )
    arms = BASELINE, Arm("mlp"), Arm("lstm"), Arm("attention")
    runs = [make_run(arm, name, "cldr" if readout else "birmingham", layers=3, **recipe) for arm in arms]
    backbone = copy.deepcopy(backbone_for(runs[0], CPU))
    backbone.model.to("meta").set_attn_implementation(attention.FUSED)
    backbone.start, backbone.hardware = backbone.start.to("meta"), replace(CPU, device=torch.device("meta"))
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())
    monkeypatch.setattr(torch.optim, "AdamW", lambda groups, fused, own=torch.optim.AdamW: own(groups, foreach=False))
    monkeypatch.setattr(torch.nn.utils, "clip_grad_norm_", _without_foreach(torch.nn.utils.clip_grad_norm_))
    cohort = Cohort(runs, backbone, data_for(runs[0]))
    for step in (0, 1):
        trace = cohort.step(step, cohort.learners)
    assert (trace.device.type, trace.shape) == ("meta", (4, 2))


def _without_foreach(clip):
    return lambda parameters, most, foreach: clip(parameters, most)


@pytest.mark.parametrize("fault", [None, "loss", "gradient", "error"])
def test_a_fast_path_that_is_wrong_is_dropped_and_the_record_says_so(make_run, tmp_path, monkeypatch, capsys, fault):
    def spoilt(module, query, *more, **options):
        out = attention.attend(module, query, *more, **options)[0]
        wrong = {None: lambda: out, "loss": lambda: -9 * out, "gradient": out.detach, "error": lambda: 1 / 0}
        return wrong[fault](), None

    run = make_run(backbone="xlmr", readout="first", layers=3)
    monkeypatch.setattr(loading, "attention_kernel", lambda *_: "eager")
    scores = {}
    for name, known in {"plain": (), "fast": speedups.KNOWN}.items():
        monkeypatch.setattr(speedups, "KNOWN", known)
        monkeypatch.setitem(transformers.AttentionInterface._global_mapping, attention.SHORT_ROWS, spoilt)
        load_backbone.cache_clear()
        store = train(tmp_path / name, run)
        scores[name] = store.scores(run)["unseen/nll"]
    load_backbone.cache_clear()
    assert scores["fast"] == pytest.approx(scores["plain"], abs=1e-4)
    assert store.record(run).shortcuts == ([] if fault else ["attention", "first position"])
    assert ("goes on without it" in capsys.readouterr().err) == bool(fault)


def test_an_arm_whose_gradient_is_touchy_does_not_cost_the_sweep_its_fast_path(make_run, capsys):
    load_backbone.cache_clear()
    cohort = cohort_of(make_run(Arm(layernorm=False), "xlmr", readout="first"))
    cohort.learners[0].source.register_forward_hook(lambda _, __, prompt: prompt * (1 + cohort.backbone.fast))
    verify.verify_shortcuts(cohort, 0)
    assert (cohort.backbone.verified, cohort.shortcuts, capsys.readouterr().err) == (True, ["first position"], "")


@pytest.mark.parametrize("device", DEVICES)
def test_the_check_of_the_fast_path_passes_in_bf16(make_run, device):
    load_backbone.cache_clear()
    run = make_run(backbone="xlmr", readout="first", backbone_dropout=True)
    verify.verify_shortcuts(cohort := cohort_of(run, hardware=hardware.choose(device, "bf16")), 0)
    assert cohort.backbone.verified
    on_gpu = ["compiled", "graphs"] if device == "cuda" else []
    assert cohort.shortcuts == ["attention", "first position", *on_gpu]


@on_cuda
@pytest.mark.filterwarnings("error:training goes on without CUDA graphs")
@pytest.mark.parametrize(("name", "readout"), [("xlmr", "first"), ("llama", None)])
def test_graphs_train_as_python_does_with_the_same_random_draws(make_run, events, device, monkeypatch, name, readout):
    noise = {"backbone_dropout": True, "head": "dense"} if readout else {"id_dropout": 0.5, "start_token": True}
    task = "cldr" if readout else "birmingham"
    runs = [make_run(Arm(bridge), name, task, readout=readout, steps=24, **noise) for bridge in BRIDGES]
    graphed, plain = (cohort_of(*runs, hardware=hardware.choose(device, "fp32")) for _ in range(2))
    plain.capturable = False
    monkeypatch.setattr(plain.backbone, "pass_tokens", 300)  # so that longer batches take several passes
    for step in range(24):
        first = step // 16  # a run ends early
        traces = [cohort.step(step, cohort.learners[first:]) for cohort in (graphed, plain)]
        torch.testing.assert_close(*traces, atol=1e-4, rtol=2e-3)
    (graphs,) = graphed.graphs.values()
    assert set(graphs.captured) == set(map(graphed.passes.padded, graphed.longest[16:]))


@on_cuda
def test_a_step_that_cannot_be_captured_still_trains(make_run, backbones, device):
    def read_back(_, __, logits):
        logits.sum().item()

    cohort = cohort_of(make_run(layers=3), hardware=hardware.choose(device, "fp32"))
    cohort.learners[0].readout.register_forward_hook(read_back)
    with pytest.warns(UserWarning, match="without CUDA graphs"):
        assert_matches_stock(cohort, backbones["bert"])
    assert "graphs" not in cohort.shortcuts
    assert torch.rand(1, device=device) < 1
    assert_matches_stock(later := cohort_of(make_run(layers=3), hardware=cohort.hardware), backbones["bert"])
    assert "graphs" in later.shortcuts


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("bidirectional", [False, True])
def test_an_lstm_layer_by_layer_is_that_lstm(device, bidirectional):
    lstm = torch.nn.LSTM(5, 4, 3, batch_first=True, bidirectional=bidirectional).to(device)
    x = torch.randn(2, 6, 5, device=device)
    for lstm.dropout in (0.0, 1.0):  # the two shares that draw nothing
        results = [(y, torch.autograd.grad(y.sum(), lstm.weight_hh_l2)) for y in (layer_by_layer(lstm, x), lstm(x)[0])]
        torch.testing.assert_close(*results, atol=1e-3, rtol=1e-3)
    assert not torch.allclose(results[0][0], lstm.eval()(x)[0], atol=1e-4)


def test_a_cohort_too_big_for_one_pass_takes_several(make_run, backbones, monkeypatch):
    cohort = cohort_of(*(make_run(layers=3, lr=lr) for lr in (1e-3, 2e-3, 3e-3)))
    rows = []
    hook = cohort.backbone.model.register_forward_hook(lambda _, __, out: rows.append(len(out.last_hidden_state)))
    cohort.backward(0, cohort.learners)
    cohort.optimiser.zero_grad()
    monkeypatch.setattr(cohort.backbone, "pass_tokens", 1)
    assert_matches_stock(cohort, backbones["bert"], steps=[0])
    hook.remove()
    assert rows == [24, 8, 8, 8]


@pytest.mark.parametrize("device", DEVICES)
def test_stacked_adafactor_equals_transformers(device):
    torch.manual_seed(0)
    settings = [((6, 4), 0.1, 0.0), ((6, 4), 0.01, 0.1), ((4,), 0.1, 0.01), ((4,), 0.03, 0.0), ((1, 5), 0.1, 0.0)]
    ours = [torch.randn(shape, device=device, requires_grad=True) for shape, _, _ in settings]
    theirs = copy.deepcopy(ours)

    def groups(params):
        return [{"params": [p], "lr": lr, "weight_decay": wd} for p, (_, lr, wd) in zip(params, settings, strict=True)]

    stock = transformers.Adafactor(groups(theirs), lr=0.1, relative_step=False, scale_parameter=False)
    stacked = StackedAdafactor(groups(ours))
    for step in range(12):
        for i, (a, b) in enumerate(zip(ours, theirs, strict=True)):
            a.grad = None if (i, step) == (1, 3) else torch.randn_like(a) * 10.0 ** (step % 3 - i)
            b.grad = copy.deepcopy(a.grad)
        stacked.step()
        stock.step()
    torch.testing.assert_close(ours, theirs, atol=1e-5, rtol=1e-5)


def test_shared_dropout_is_dropout():
    x, noise = torch.ones(12, 50, 500), SharedDropout(4, 0, 0)
    with noise:
        first, second = (torch.nn.Dropout(0.1)(x) for _ in range(2))
        assert torch.equal(torch.nn.Dropout(0.1).eval()(x), x)
    with noise:
        next_pass = torch.nn.Dropout(0.1)(x[:4])
    with SharedDropout(4, 0, 1):
        next_step = torch.nn.Dropout(0.1)(x)
    assert first.unique().tolist() == pytest.approx([0, 1 / 0.9])
    assert (first == 0).float().mean() == pytest.approx(0.1, abs=0.004)
    assert torch.equal(first[:4], first[8:])
    assert torch.equal(first[:4], next_pass)
    for a, b in ((first, second), (first, next_step), (first[0], first[1])):
        assert ((a == 0) & (b == 0)).float().mean() == pytest.approx(0.01, abs=0.003)


def test_the_backbones_dropout_is_on_only_where_asked_and_never_in_scoring(make_run):
    quiet, noisy = (cohort_of(make_run(backbone_dropout=on)) for on in (False, True))
    assert abs(quiet.backward(0, quiet.learners) - noisy.backward(0, noisy.learners))[0, 0] > 1e-4
    scores = [cohort.passes.predict(cohort.learners[0], "dev").log_p for cohort in (quiet, noisy)]
    assert scores[0] == pytest.approx(scores[1], abs=1e-5)


def test_precision_and_attention_follow_the_cpu(monkeypatch, backbones):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx2": True, "avx512_f": True})
    assert hardware.choose("cpu").precision == "fp32"
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": True})
    monkeypatch.setattr(torch.ops.mkldnn, "_is_mkldnn_bf16_supported", lambda: True)
    assert hardware.choose("cpu").precision == "bf16"
    spec = hub.identify(backbones["bert"])
    kernel = {
        h.precision: load_backbone(spec, h).model.config._attn_implementation
        for h in (CPU, replace(CPU, precision="bf16"))
    }
    assert kernel == {"fp32": "sdpa", "bf16": attention.SHORT_ROWS}
    assert attention_kernel(replace(CPU, device=torch.device("cuda"), precision="bf16"), dropout=True) is None
