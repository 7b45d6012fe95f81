"""The unit of energy changes neither what a scan costs nor what it may ask for."""

import pytest

from cansweep.analysis.base import AnalysisInput
from cansweep.analysis.prediction import predict_transitions
from cansweep.analysis.registry import analyze_series
from cansweep.common.errors import CansweepError
from cansweep.scan.config.loading import validate_config
from cansweep.scan.planner.search import find_next_point
from cansweep.statistics.value import Value
from tests.scans import run_here

SCALED = [
    ({"coupling": 100}, 100),
    ({"coupling": 0.01}, 0.01),
    ({"coupling": -1e-6}, 1e-6),
    ({"name": "villain", "coupling": 1e6}, 1e6),
    ({"name": "deep", "harmonics": [[7, -50]], "coupling": 2}, 100),
]


def config_of(model, **settings):
    return validate_config({"sizes": 4, "model": model, **settings})


@pytest.mark.parametrize(("model", "scale"), SCALED, ids=str)
def test_defaults_and_limits_follow_the_scale(model, scale):
    config = config_of(model, temperatures=[0.01 * scale, 1.1 * scale], target_error=1e-6 * scale)
    (series,) = config.series
    assert config.helicity_error(series.model) == pytest.approx(1e-3 * scale)
    inputs = AnalysisInput(predict_transitions(series.hamiltonian), [])
    first = find_next_point(config, series, [], analyze_series(inputs))
    assert first.beta == pytest.approx(0.25 / scale)
    for key, beyond in (
        ("temperatures", 2e4 * scale),
        ("betas", 2e4 / scale),
        ("target_error", 5e-7 * scale),
        ("measurement", {"helicity_error": 5e-7 * scale}),
    ):
        with pytest.raises(CansweepError, match=f"{key}.* takes "):
            config_of(model, **{key: beyond})


def test_each_series_has_its_own_default_and_a_given_error_is_absolute():
    model = {"coupling": [0.01, 100]}
    default, given = config_of(model), config_of(model, measurement={"helicity_error": 2e-3})
    assert [default.helicity_error(each.model) for each in default.series] == [1e-5, 0.1]
    assert [given.helicity_error(each.model) for each in given.series] == [2e-3, 2e-3]


def test_villain_s_series_is_kept_short_enough_to_sum():
    with pytest.raises(CansweepError, match=r"betas: villain.* to 1, and not 100"):
        config_of(
            {"name": "villain", "coupling": 100}, betas={"start": 1, "stop": 100, "count": 10_000}
        )


def test_a_point_costs_the_same_and_gives_the_same_in_any_unit(tmp_path):
    samples, helicities = [], []
    for coupling in (1, 100, 0.01):
        model = {"coupling": coupling}
        scan = run_here(
            tmp_path / str(coupling), betas=1 / coupling, model=model, time_limit="1min"
        )
        (stored,) = scan.stored.values()
        samples.append(stored.load_measurement().total("samples"))
        helicities.append(
            Value(*(part / coupling for part in stored.load_measurement()["helicity"]))
        )
    assert max(samples) < 1.5 * min(samples)
    for helicity in helicities:
        assert abs(helicity.sigmas_from(helicities[0])) < 4 and helicity.error < 1e-3


@pytest.mark.parametrize(
    "model",
    [
        {"unit": "eV", "coupling": 0.002},
        {"coupling": -100},
        {"coupling": [-0.01, 0.01]},
        {
            "unit": "meV",
            "bonds": [
                {"from": 0, "to": 0, "cell": [1, 0], "coupling": 2},
                {"from": 0, "to": 0, "cell": [0, 1], "coupling": -3},
            ],
        },
    ],
    ids=str,
)
def test_the_default_interlayer_coupling_is_the_energy_scale(model):
    config = config_of(model | {"layers": 2})
    for series in config.series:
        assert series.hamiltonian.bonds[-1].pair == (0, 1, (0, 0))
        assert series.hamiltonian.bonds[-1].coupling == series.hamiltonian.energy_scale
    assert validate_config(config.model_dump(exclude_none=True)).series == config.series


def test_several_scales_have_no_default_interlayer_coupling():
    model = {"coupling": [1, 2], "layers": 2}
    with pytest.raises(CansweepError, match="need an explicit interlayer"):
        config_of(model)
    assert [each.interlayer for each in config_of(model | {"interlayer": 1}).model.models] == [1, 1]
