"""A cohort's backward pass as CUDA graphs. Python takes longer to launch its kernels than a GPU to run them."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor, nn

from xpe.errors import one_line
from xpe.model.hardware import Hardware, seed_of
from xpe.training.passes import Rewind

Backward = Callable[[Tensor, Tensor, int, Rewind], Tensor]  # of windows, their weight and their padded length
MOST_GRAPHS = 64  # further lengths run without one


class Captured(NamedTuple):
    graph: torch.cuda.CUDAGraph
    result: Tensor
    generators: list[tuple[int, torch.Generator]]  # one for each rewind, with its stream


class Graphs:
    """A graph of `backward` for each length. It must leave its gradients on `parameters`, and change nothing else."""

    def __init__(self, backward: Backward, parameters: Sequence[nn.Parameter], hardware: Hardware) -> None:
        self.backward, self.parameters, self.hardware = backward, parameters, hardware
        self.pool, self.stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream()
        self.inputs: list[Tensor] = []  # all graphs read these, and write to `gradients`
        self.gradients: dict[nn.Parameter, Tensor] = {}
        self.captured: dict[int, Captured] = {}
        self.failed = False

    def replay(self, windows: Tensor, weight: Tensor, length: int, keys: tuple[int, ...]) -> Tensor | None:
        """What `backward` gives when its streams are seeded with `keys`, or None if there is no graph."""
        if length not in self.captured and not self.failed and len(self.captured) < MOST_GRAPHS:
            self._try_capture(windows, weight, length)
        if length not in self.captured:
            return None
        graph, result, generators = self.captured[length]
        for fixed, given in zip(self.inputs, (windows, weight), strict=True):
            fixed.copy_(given)
        for stream, generator in generators:
            generator.manual_seed(seed_of(*keys, stream))
        graph.replay()
        for p, gradient in self.gradients.items():
            p.grad = gradient
        return result.clone()

    def _try_capture(self, windows: Tensor, weight: Tensor, length: int) -> None:
        self.inputs = self.inputs or [windows.clone(), weight.clone()]
        try:
            with self._aside():
                self.captured[length] = self._capture(length)
        except Exception as error:
            warnings.warn(f"training goes on without CUDA graphs ({one_line(error)})", stacklevel=2)
            self.failed = True
            self.captured.clear()

    def _capture(self, length: int) -> Captured:
        windows, weight = self.inputs
        streams: list[int] = []
        self.backward(windows, weight, length, streams.append)  # whatever is set up on first use is set up here
        self.gradients = self.gradients or {p: torch.empty_like(p) for p in self.parameters if p.grad is not None}
        self._clear_gradients()

        # A graph cannot seed a generator, but it can change to another that was seeded before the replay.
        generators = [(stream, torch.Generator(self.hardware.device)) for stream in streams]
        graph, waiting = torch.cuda.CUDAGraph(), (generator for _, generator in generators)
        for _, generator in generators:
            graph.register_generator_state(generator)
        with torch.cuda.graph(graph, self.pool, self.stream):
            result = self.backward(
                windows, weight, length, lambda _: self.hardware.generator.graphsafe_set_state(next(waiting))
            )
            torch._foreach_copy_(list(self.gradients.values()), [p.grad for p in self.parameters if p.grad is not None])
        return Captured(graph, result, generators)

    @contextmanager
    def _aside(self) -> Iterator[None]:
        """On another stream and generator, since a capture that fails leaves both unusable."""
        generator = self.hardware.generator
        state = generator.graphsafe_get_state()
        generator.graphsafe_set_state(generator.clone_state())
        self._clear_gradients()
        torch.cuda.synchronize()
        try:
            with torch.cuda.stream(self.stream):
                yield
        finally:
            generator.graphsafe_set_state(state)
            self._clear_gradients()
            torch.cuda.synchronize()

    def _clear_gradients(self) -> None:
        for p in self.parameters:
            p.grad = None
