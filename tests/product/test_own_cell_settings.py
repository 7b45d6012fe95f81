"""On a user's cell each setting acts as it does on a built-in lattice, or is refused."""

import pytest

from cansweep.common.errors import CansweepError
from cansweep.scan.config.loading import validate_config

SQUARE = {"vectors": [[1, 0], [0, 1]]}
HONEYCOMB = {"vectors": [[1, 0], [-0.5, 0.866]], "sites": [[0.333, 0.667], [0.667, 0.333]]}


def list_series(**model):
    return validate_config({"sizes": 6, "model": model}).series


def list_bonds(series):
    """Each as |x|, |y| and its coupling."""
    cell, bonds = series.hamiltonian.cell, series.hamiltonian.bonds
    return sorted(
        (*abs(cell.compute_displacement(b.pair)).round(2).tolist(), b.coupling) for b in bonds
    )


@pytest.mark.parametrize(
    ("name", "lattice"),
    [
        ("square", SQUARE),
        ("square", {"vectors": [[0, 3], [3, 0]]}),
        ("square", {"vectors": [[1, 0], [3, 1]], "sites": [[1.5, -0.5]]}),
        ("triangular", {"vectors": [[1, 0], [-0.5, 0.866]]}),
        ("kagome", {"vectors": [[2, 0], [1, 1.732]], "sites": [[0, 0], [1.5, 0], [0, -0.5]]}),
    ],
    ids=str,
)
def test_anisotropy_spares_the_bonds_along_x(name, lattice):
    settings = {"anisotropy": [0.5, 1, 2], "coupling": 3, "coupling_2": 0.1}
    own, built_in = (list_series(lattice=each, **settings) for each in (lattice, name))
    assert list(map(list_bonds, own)) == list(map(list_bonds, built_in))
    assert [series.model.anisotropy for series in own] == [0.5, 1, 2]


def test_another_direction_may_be_spared():
    (series,) = list_series(lattice=HONEYCOMB, anisotropy=0.5, anisotropy_direction=[0, 1])
    assert [(x, coupling) for x, _, coupling in list_bonds(series)] == [(0, 1), *[(0.87, 0.5)] * 2]


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"lattice": {"vectors": [[1.4, 0], [0, 1]]}, "anisotropy": 0.5}, "none of this cell's"),
        ({"lattice": {"vectors": [[1, 0], [0, 1.4]]}, "anisotropy": 0.5}, "all of this cell's"),
        ({"lattice": HONEYCOMB, "anisotropy": 0.5}, "none of this cell's"),
        ({"lattice": SQUARE, "anisotropy_direction": [0, 1]}, "needs anisotropy"),
        ({"anisotropy": 0.5, "anisotropy_direction": [0, 1]}, "a lattice of your own"),
        ({"lattice": {"vectors": [[1, 0], [0, 7.5]]}, "coupling_7": 1}, "over 6 cells away"),
    ],
    ids=str,
)
def test_a_setting_that_would_not_act_as_documented_is_refused(model, message):
    with pytest.raises(CansweepError, match=message):
        list_series(**model)
