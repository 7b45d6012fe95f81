"""A replica evolves in a batch exactly as it does alone."""

from dataclasses import replace

import pytest
import torch

from cansweep.models.boundary_conditions import SAMPLED
from cansweep.models.settings import Model
from cansweep.models.spin_model import SpinModel
from cansweep.sampling import streams
from cansweep.sampling.replica import Replica
from cansweep.sampling.replica_batch import ReplicaBatch
from cansweep.sampling.updates.cluster import ClusterReflection
from cansweep.sampling.updates.local import Metropolis, Overrelaxation
from cansweep.sampling.updates.winding import Winding
from tests.core.helpers import build_test_point, draw_random_spins

CYCLE = [Overrelaxation(2), Metropolis(2), Winding()]


def build_replicas(settings, variants):
    """`variants` holds each replica's beta, disorder seed and boundary condition."""
    graph = build_test_point(6, 1.0, settings).graph
    return [
        Replica(SpinModel(replace(graph, disorder=seed, seams=SAMPLED[boundary]), beta), beta)
        for beta, seed, boundary in variants
    ]


def run_batch(replicas, updates, seeds):
    batch = ReplicaBatch(replicas, updates)
    packed = batch.pack([draw_random_spins(36, 32, seed) for seed in seeds])
    records = batch.advance(
        packed, 4, list(map(streams.create_generator, seeds)), measure_waves=True
    )
    return [[batch.unpack(part, i) for part in (packed, *records)] for i in range(len(replicas))]


@pytest.mark.parametrize(
    ("settings", "variants", "updates"),
    [
        (Model(), [(0.5, 0, "0_0"), (1.5, 0, "0_0")], [*CYCLE, ClusterReflection(2)]),
        (Model(dilution=0.2), [(0.7, 1, "0_0"), (0.7, 2, "0_0"), (1.2, 3, "0_0")], CYCLE),
        (
            Model(anisotropy=0.5),
            [(1.0, 0, "0_0"), (1.1, 0, "half_0"), (0.9, 0, "0_mirror"), (1.0, 0, "half_mirror")],
            [*CYCLE, ClusterReflection(2)],
        ),
    ],
)
def test_temperatures_seeds_and_boundaries_share_a_launch_and_nothing_else(
    settings, variants, updates
):
    replicas = build_replicas(settings, variants)
    together = run_batch(replicas, updates, range(len(replicas)))
    for seed, replica in enumerate(replicas):
        (alone,) = run_batch([replica], updates, [seed])
        torch.testing.assert_close(together[seed], alone, rtol=0, atol=0)
    (with_other_tables,) = run_batch(replicas[1:2], updates, [0])
    assert not torch.allclose(together[0][0], with_other_tables[0], atol=0.1)


def test_one_compiled_loop_equals_its_steps_called_one_by_one(monkeypatch):
    from cansweep.kernels.backends import cpu

    replicas = build_replicas(Model(), [(1.0, 0, "0_0")])
    updates = [*CYCLE, ClusterReflection(1), ClusterReflection(2)]
    compiled = run_batch(replicas, updates, [1])

    def run_steps_in_python(calls, step_count, states):
        for step in range(step_count):
            for call in (call for call in calls if step % call.period == 0):
                cpu.run_kernel(call, states, step // call.period)

    monkeypatch.setattr(cpu, "run_steps", run_steps_in_python)
    torch.testing.assert_close(run_batch(replicas, updates, [1]), compiled, rtol=0, atol=0)
