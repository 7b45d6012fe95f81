"""CUDA graphs: a training step's hundreds of small operations in one launch."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from cansweep.networks.base import Network

_WARM_UP_CALLS = 2  # these calls initialise gradients, tables and library handles


class GraphReplayer:
    """Calls a function, or on a GPU replays its captured CUDA graph.

    Every call must pass the same function. Its arguments must keep their shapes, and every other
    tensor that it accesses must keep its address. The function is not stored: a bound method would
    create a reference cycle with its owner, and the graph's memory would outlive the trial.
    """

    def __init__(self, device: torch.device) -> None:
        self._is_enabled, self._calls = device.type == "cuda", 0
        self._recording: tuple[torch.cuda.CUDAGraph, list[Tensor], Tensor] | None = None

    def __call__(self, function: Callable[..., Tensor], *arguments: Tensor) -> Tensor:
        if not self._is_enabled or self._calls < _WARM_UP_CALLS:
            result = function(*arguments)
            self._calls += 1
            return result
        if self._recording is None:
            graph, inputs = torch.cuda.CUDAGraph(), [argument.clone() for argument in arguments]
            with _disable_garbage_collection(), torch.cuda.graph(graph):
                output = function(*inputs)
            self._recording = graph, inputs, output
        graph, inputs, output = self._recording
        for recorded, argument in zip(inputs, arguments, strict=True):
            recorded.copy_(argument)
        graph.replay()
        return output.clone()


class DrawReplayer:
    """Calls `network.draw_spins`, or on a GPU replays one graph for each count."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self._replayers: dict[int, GraphReplayer] = {}

    def draw_spins(self, count: int, generator: torch.Generator) -> Tensor:
        network, device = self._network, self._network.device
        if not (network.has_replayable_draw and device.type == "cuda"):
            return network.draw_spins(count, generator)
        # A graph is bound to the generator that it captured, so the default one takes the state.
        default = torch.cuda.default_generators[torch.cuda.current_device()]
        replayer = self._replayers.setdefault(count, GraphReplayer(device))
        with torch.random.fork_rng([default.device]):
            default.set_state(generator.get_state())
            spins = replayer(lambda: network.draw_spins(count, default))
            generator.set_state(default.get_state())
        return spins


@contextmanager
def _disable_garbage_collection() -> Iterator[None]:
    """Disable garbage collection, since freeing another graph invalidates a graph capture."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
