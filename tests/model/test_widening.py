"""bf16 on a CPU without its instructions, against torch's own bf16 products."""

import pytest
import torch
from conftest import cohort_of
from torch.profiler import profile

from xpe import Arm
from xpe.model import hardware
from xpe.model.loading import load_backbone
from xpe.model.widening import WidenedProducts
from xpe.settings import BRIDGES

PRODUCTS = {
    "linear": lambda x, w: torch.nn.functional.linear(x, w[0]),
    "linear with a bias": lambda x, w: torch.nn.functional.linear(x, w[0], w[1, 0]),
    "batched": lambda x, w: x @ w.mT,
    "batched and scaled": lambda x, w: torch.baddbmm(x, x, w, beta=0.5, alpha=2),
}


@pytest.fixture
def widening(monkeypatch):
    monkeypatch.setattr(hardware, "_cpu_has_bf16", lambda: False)
    load_backbone.cache_clear()
    yield hardware.choose("cpu", "bf16")
    load_backbone.cache_clear()


def outcome(product, x, w):
    x, w = x.clone().requires_grad_(), w.clone().requires_grad_()
    y = product(x, w)
    return y, *torch.autograd.grad(y, (x, w), x.detach())


def bf16_products(work):
    """Those that reach torch's kernels, which a profile shows as innermost."""
    with profile(record_shapes=True) as seen:
        work()
    products = [event for event in seen.events() if event.name.endswith("mm")]
    assert products
    innermost = (each for each in products if not any("Python" in child.name for child in each.cpu_children))
    return [event.name for event in innermost if "c10::BFloat16" in event.input_dtypes]


@pytest.mark.parametrize("name", PRODUCTS)
def test_a_widened_product_and_its_gradients_are_torchs_but_for_the_rare_last_bit(name):
    torch.manual_seed(0)
    x, w = torch.randn(3, 40, 64).bfloat16(), torch.randn(3, 64, 64).bfloat16()
    with WidenedProducts():
        found = outcome(PRODUCTS[name], x, w)
    for ours, theirs in zip(found, outcome(PRODUCTS[name], x, w), strict=True):
        torch.testing.assert_close(ours, theirs)
        assert (ours == theirs).float().mean() > 0.99


def test_other_products_are_left_alone():
    x = torch.randn(8, 8, dtype=torch.float64)
    with WidenedProducts():
        found = x @ x
    assert torch.equal(found, x @ x)


@pytest.mark.skipif(not hardware.has_compiler(), reason="no C++ compiler")
def test_compiled_code_is_widened_too():
    x = torch.randn(40, 64).bfloat16()
    compiled = torch.compile(lambda x: x.relu() @ x.T)
    with WidenedProducts():
        torch.testing.assert_close(compiled(x), x.relu() @ x.T)
        assert bf16_products(lambda: compiled(x)) == []
    assert bf16_products(lambda: compiled(x)) == ["aten::mm"]


@pytest.mark.parametrize(("backbone", "task"), [("xlmr", "cldr"), ("llama", "birmingham"), ("lfm2", "birmingham")])
def test_no_product_of_loading_training_or_scoring_is_left_to_the_slow_kernel(
    make_run, events, widening, backbone, task
):
    def work():
        cohort = cohort_of(*(make_run(Arm(name), backbone, task) for name in BRIDGES), hardware=widening)
        cohort.step(0, cohort.learners)
        cohort.passes.predict(cohort.learners[0], "dev")

    assert (bf16_products(work), widening.name) == ([], "cpu (widened)")
