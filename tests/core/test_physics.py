import math

import numpy as np
import pytest
import torch

from cansweep.models.settings import Model
from cansweep.observables.correlation import compute_wave_moments
from cansweep.sampling import streams
from cansweep.sampling.moments import (
    Reweighter,
    compute_moments,
    compute_plain_means,
    compute_sample_helicity,
)
from cansweep.sampling.replica import Replica
from cansweep.sampling.replica_batch import ReplicaBatch
from tests.core.helpers import build_spins_from_angles, build_test_model, draw_random_spins

SIZES = [4, 5, 8, 9]


def compute_spin_moments(model, spins):
    return compute_moments(model, model.compute_sums(spins))


@pytest.mark.parametrize("size", SIZES)
def test_aligned_spins_have_helicity_one_on_every_path(size):
    model = build_test_model(size)
    spins = build_spins_from_angles(torch.full((size**2, 3), 0.7))
    assert compute_plain_means(model, spins) == pytest.approx(
        {"energy": -2, "helicity": 1, "vortex_density": 0}, abs=1e-6
    )
    _, walked = Reweighter(model).series(model.compute_sums(spins)[None])
    assert compute_sample_helicity(model, walked)[0].tolist() == pytest.approx([1] * 3)


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize(
    ("axis", "name", "other"), [(0, "current_x", "current_y"), (1, "current_y", "current_x")]
)
def test_uniform_twist_current_includes_the_boundary_bonds(size, axis, name, other):
    model = build_test_model(size)
    actual = compute_spin_moments(
        model,
        build_spins_from_angles(
            torch.tensor(2 * np.pi * model.lattice.coordinates[:, [axis]] / size)
        ),
    )
    assert float(actual[name]) == pytest.approx(size**2 * math.sin(2 * math.pi / size), rel=1e-5)
    assert float(actual[other]) == pytest.approx(0, abs=1e-4)


@pytest.mark.parametrize("size", SIZES)
def test_moments_are_the_energy_and_its_derivatives_by_a_finite_twist(size):
    model, spins = build_test_model(size), draw_random_spins(size**2, 1)
    angles = torch.atan2(spins[:, 1], spins[:, 0]).double().reshape(size, size)

    def compute_energy(twist):
        return -float(
            (angles.roll(-1, 1) - angles + twist).cos().sum()
            + (angles.roll(-1, 0) - angles).cos().sum()
        )

    actual, step = compute_spin_moments(model, spins), 1e-3
    assert float(actual["energy"]) == pytest.approx(compute_energy(0), abs=1e-4)
    assert float(actual["current_x"]) == pytest.approx(
        (compute_energy(step) - compute_energy(-step)) / (2 * step), abs=1e-4
    )
    assert float(actual["curvature_xx"]) == pytest.approx(
        (compute_energy(step) - 2 * compute_energy(0) + compute_energy(-step)) / step**2, abs=1e-4
    )


def test_windings_locate_a_vortex_pair():
    model = build_test_model(12)
    positions = torch.tensor(model.lattice.coordinates @ [1, 1j])
    windings = model.compute_windings(
        build_spins_from_angles(
            ((positions - 4.5 - 5.5j) / (positions - 6.5 - 5.5j)).angle()[:, None]
        )
    )[:, 0]
    assert {int(i): int(windings[i]) for i in windings.nonzero()} == {5 * 12 + 4: 1, 5 * 12 + 6: -1}


@pytest.mark.parametrize("size", SIZES)
def test_colours_partition_the_sites_with_no_bond_inside(size):
    lattice = build_test_model(size).lattice
    assert sorted(np.concatenate(lattice.colours)) == list(range(size**2))
    assert not any(np.isin(lattice.neighbours[colour], colour).any() for colour in lattice.colours)


@pytest.mark.parametrize("size", [6, (7, 4)])
def test_the_smallest_waves_of_a_walk_are_the_fourier_amplitudes(size):
    model = build_test_model(size, 1e-9, Model(lattice="honeycomb"))
    batch, spins = (
        ReplicaBatch([Replica(model, 1e-9)], []),
        draw_random_spins(model.lattice.sites, 3),
    )
    walked = batch.advance(
        batch.pack([spins]), 1, [streams.create_generator(1)], measure_waves=True
    ).waves
    columns, rows = model.lattice.size
    cells = torch.complex(spins[:, 0], spins[:, 1]).T.view(3, rows, columns, 2).sum(3)
    power = torch.fft.fft2(cells).abs().square()
    expected = (power[:, 0, 1] + power[:, 0, -1] + power[:, 1, 0] + power[:, -1, 0]) / 4
    for waves in (
        model.waves(spins),
        batch.unpack(walked, 0)[0, ..., :3],
    ):
        assert torch.allclose(
            compute_wave_moments(waves[:4])["smallest_wave_2"].float(), expected, rtol=1e-4
        )
