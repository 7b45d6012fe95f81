"""One contract for every lattice in the registry."""

import numpy as np
import pytest
import torch

from cansweep.analysis.spin_waves import compute_winding_factor
from cansweep.models.cells import UNIT_CELLS
from cansweep.models.settings import Model
from cansweep.sampling.moments import compute_plain_means
from tests.core.helpers import build_spins_from_angles, build_test_model, draw_random_spins

GROUND_STATE_HELICITY = {
    "square": 1,
    "triangular": 3**0.5,
    "honeycomb": 3**-0.5,
    "kagome": 3**0.5 / 2,
}
WINDING_FACTOR = dict.fromkeys(UNIT_CELLS, 0.99996) | {"square": 0.99982}

pytestmark = pytest.mark.parametrize("name", UNIT_CELLS)


def test_ground_state_helicity_is_per_area(name):
    model = build_test_model(5, model=Model(lattice=name))
    plain = compute_plain_means(model, build_spins_from_angles(torch.zeros(model.lattice.sites, 1)))
    assert float(plain["helicity"]) == pytest.approx(GROUND_STATE_HELICITY[name])
    assert compute_winding_factor(model.lattice.geometry) == pytest.approx(
        WINDING_FACTOR[name], abs=1e-5
    )


def test_plaquettes_tile_the_torus_along_bonds(name):
    model = build_test_model(5, model=Model(lattice=name))
    lattice = model.lattice
    edges = sorted(
        edge
        for p in lattice.plaquettes
        for edge in zip(p.flat, np.roll(p, -1, 1).flat, strict=True)
    )
    assert edges == sorted(
        (site, other) for site, others in enumerate(lattice.neighbours) for other in others
    )
    assert np.linalg.norm(lattice.displacements, axis=1) == pytest.approx(1)
    windings = model.compute_windings(draw_random_spins(lattice.sites, 8))
    assert windings.any() and not windings.sum(0).any()
