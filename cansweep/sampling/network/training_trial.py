"""The training of one trial, in time slices."""

import math
import time
from collections.abc import Iterator

import safetensors.torch

from cansweep.networks.building import build_network
from cansweep.sampling.batching import Batching
from cansweep.sampling.checkpoints import dump_checkpoint, select_section
from cansweep.sampling.network.training import DivergedError, Trainer
from cansweep.sampling.sampler import SLICE_SECONDS
from cansweep.sampling.tasks import Diverged, Prepared, PrepareTask, Training

_CURVE_SAMPLES = 25


def train_trial(
    task: PrepareTask, state: bytes | None, seed: int, device: str, memory: float
) -> Iterator[Prepared | Diverged]:
    """Train the network of `task`, and yield an outcome after each time slice.

    A slice also ends at each comparison step, where competing trials are ranked.
    """
    shape, training = task.recipe.shape, task.recipe.training
    assert shape is not None and training is not None
    network = build_network(task.point, shape, seed, device)
    trainer = Trainer(network, training, seed, Batching.from_memory_limit(memory, network))
    if state is not None:
        tensors = safetensors.torch.load(state)
        if task.resume:
            trainer.restore(tensors)
        else:
            network.inherit(select_section(tensors, "network"))
    stride = max(1, training.steps // _CURVE_SAMPLES)
    comparison_steps = get_comparison_steps(training) if task.contested else ()
    try:
        while not trainer.finished:
            curve, at_comparison, deadline = [], False, time.monotonic() + SLICE_SECONDS
            while not (at_comparison or trainer.finished or time.monotonic() > deadline):
                previous_step, sample = trainer.step, trainer.advance()
                at_comparison = trainer.step in comparison_steps
                if trainer.step // stride > previous_step // stride:
                    curve.append(sample | {"time": time.time()})
            quality = trainer.validate() if at_comparison or trainer.finished else None
            checkpoint = dump_checkpoint(trainer.get_state_tensors(), task.point, shape)
            yield Prepared(trainer.step, curve, quality, checkpoint, trainer.finished)
    except DivergedError as error:
        yield Diverged(f"training diverged: {error}")


def get_comparison_steps(training: Training) -> tuple[int, ...]:
    """Return the steps at 1/4 and 1/2 of `training.steps`, rounded up to the end of a draw."""
    stride = training.steps_per_draw
    return tuple(
        sorted({math.ceil(training.steps / divisor / stride) * stride for divisor in (4, 2)})
    )
