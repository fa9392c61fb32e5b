"""One optimiser for a whole cohort. Its statistics are kept for each tensor, so runs never mix."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from transformers.optimization import get_cosine_with_hard_restarts_schedule_with_warmup

from xpe.model.learners import Learner
from xpe.settings import Recipe


class StackedAdafactor(torch.optim.Optimizer):
    """`transformers.Adafactor(relative_step=False, scale_parameter=False)`, updating all tensors of a shape at once.

    The original launches some twenty kernels for each tensor, which for a cohort takes longer than a GPU's matmuls.
    """

    def __init__(self, groups: list[dict[str, Any]]) -> None:
        super().__init__(groups, {"lr": 0.0, "weight_decay": 0.0})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        stacks = defaultdict(list)
        for group in self.param_groups:
            for p in group["params"]:
                if p.grad is not None:
                    self.state[p]["step"] = self.state[p].get("step", 0) + 1
                    stacks[p.shape, self.state[p]["step"]].append((p, p.grad, group["lr"], group["weight_decay"]))
        for (_, step), stack in stacks.items():
            params, grads, rates, decays = map(list, zip(*stack, strict=True))
            updates = list(self._updates(params, torch.stack(grads), step**-0.8).unbind())
            torch._foreach_mul_(updates, rates)
            torch._foreach_mul_(params, [1 - rate * decay for rate, decay in zip(rates, decays, strict=True)])
            torch._foreach_sub_(params, updates)

    def _updates(self, params: list[Tensor], grad: Tensor, weight: float) -> Tensor:
        """Stacked gradients (tensors, ...) become their updates, in place."""

        def running(name: str, square: Tensor) -> Tensor:
            states = [self.state[p] for p in params]
            before = torch.stack([s[name] if name in s else torch.zeros_like(square[0]) for s in states])
            after = before.lerp_(square + 1e-30, weight)
            for state, row in zip(states, after, strict=True):
                state[name] = row
            return after

        square = grad.square()
        if grad.ndim == 2:
            grad.mul_(running("square", square).rsqrt())
        else:
            rows, columns = running("rows", square.mean(-1, keepdim=True)), running("columns", square.mean(-2, True))
            grad.mul_((rows / rows.mean(-2, keepdim=True)).rsqrt_()).mul_(columns.rsqrt())
        flat = grad.flatten(1)
        flat.div_((flat.norm(dim=1, keepdim=True) / flat.shape[1] ** 0.5).clamp_(min=1))
        return grad


def build_optimiser(
    recipe: Recipe, learners: Sequence[Learner]
) -> tuple[torch.optim.Optimizer, Callable[[int], float]]:
    """The optimiser, and the share of its peak rate that each step takes."""
    alike = defaultdict(list)  # across the runs, since AdamW launches a kernel for each group
    for learner in learners:
        for p, rate, decay in learner.trained():
            alike[rate, decay].append(p)
    groups = [{"params": params, "peak_lr": rate, "weight_decay": decay} for (rate, decay), params in alike.items()]
    optimiser = StackedAdafactor(groups) if recipe.optimiser == "adafactor" else torch.optim.AdamW(groups, fused=True)
    warmup = int(recipe.warmup * recipe.steps)
    schedule = get_cosine_with_hard_restarts_schedule_with_warmup(optimiser, warmup, recipe.steps, recipe.cycles)
    return optimiser, schedule.lr_lambdas[0]
