"""The time that `check` forecasts, against core-seconds recorded on one AVX2 core."""

import re

import pytest

from cansweep.scan.config.loading import parse_config, validate_config
from cansweep.scan.results.outline import describe_outline, outline
from tests.processes import REPOSITORY

NETWORKS = "training: {learning_rate: [3e-3, 1e-2]}"  # at every point where they are worthwhile
RECORDED = {
    f"{{{NETWORKS}, sizes: [4, 6, 8, 12], betas: [1.0, 1.1]}}": 24,
    f"{{{NETWORKS}, sizes: [8, 12, 16], betas: [1.05, 1.1, 1.15], estimator: helicity}}": 34,
    "{sizes: [8, 12, 16], betas: 1.37, model: {dilution: 0.1, disorder_seeds: 8}, "
    "training: {learning_rate: 1e-2}, estimator: helicity}": 76,
    f"{{{NETWORKS}, sizes: [8, 16], temperatures: [0.4, 0.45, 0.5], model: {{flux: 1/2}}, "
    "measurement: {helicity_error: 2e-3}}": 20,
    f"{{{NETWORKS}, sizes: [8, 12], model: {{name: generalised, delta: 0.1}}}}": 52,
    "{sizes: [8, 12], model: {name: generalised, delta: 0.6}, sampler: network, "
    "measurement: {helicity_error: 3e-3}}": 247,
    f"{{{NETWORKS}, sizes: [8, 12], model: {{name: generalised, delta: 0.6}}}}": 44,
    f"{{{NETWORKS}, target_error: 1e-3}}": 23,
    "{sampler: chain, target_error: 2e-4}": 4.5,
    "{sizes: [4, 5, 7, 10, 12, 17], sampler: chain, target_error: 1e-5}": 1500,
    "{model: {name: villain}, sizes: [4, 6, 8, 12], training: {learning_rate: 1e-2}, "
    "target_error: 2.6e-4}": 91,
}
ERRATIC = {
    "{model: {name: clock, q: 6}, target_error: 0.5%}": 24,
    "{model: {name: ising}, target_error: 0.02%}": 25,
    "{model: {name: xxz, single_ion: -0.5}, target_error: 0.1%}": 2.6,
    "{model: {name: heisenberg, single_ion: {xx: -0.1, zz: 0.2}}, target_error: 0.5%}": 7.2,
}


def forecast(text):
    return outline(parse_config(text.encode()))["core_seconds"]


@pytest.mark.parametrize(("text", "seconds"), RECORDED.items(), ids=lambda value: str(value)[-40:])
def test_the_forecast_is_near_the_record(text, seconds):
    assert seconds / 2 < forecast(text) < seconds * 2


@pytest.mark.parametrize(("text", "seconds"), ERRATIC.items(), ids=lambda value: str(value)[-40:])
def test_a_search_that_only_data_can_size_gets_a_range_around_the_record(text, seconds):
    plan = outline(parse_config(text.encode()))
    low, high = plan["core_seconds_range"]
    assert low < seconds < high < 50 * low
    assert re.search(r"Time: \d+ s to \d+ (s|min) of one core", describe_outline(plan))


def test_refining_grows_as_the_inverse_square_of_the_target():
    loose, tight = (forecast(f"{{target_error: {error}}}") for error in ("1e-5", "2e-6"))
    assert tight / loose == pytest.approx(25, rel=0.05)


def test_the_forecast_of_a_survey_is_near_the_record():
    text = (REPOSITORY / "configs/materials/cops3.yaml").read_text()
    assert 7 / 2.5 < forecast(text) < 7 * 2.5


@pytest.mark.parametrize("name", ["xy", "villain", "generalised"])
def test_the_forecast_is_the_same_in_any_unit_of_energy(name):
    first, *others = (
        forecast(f"{{sizes: [8, 16], model: {{name: {name}, coupling: {coupling}}}}}")
        for coupling in (1, 100, 0.01)
    )
    assert others == pytest.approx([first, first])


def test_thousands_of_tensor_bonds_get_automatic_sizes_and_a_longer_forecast():
    cells = [(x, y) for x in range(-22, 23) for y in range(23) if y > 0 or x > 0]
    bonds = [
        {"from": 0, "to": 0, "cell": [x, y], "coupling": (x * x + y * y) ** -3} for x, y in cells
    ]
    model = {"name": "heisenberg", "single_ion": {"xx": -0.5, "zz": 0.3}}
    plan = outline(validate_config({"target_error": "1%", "model": model | {"bonds": bonds}}))
    assert plan["sizes"] == [48, 64, 96] and plan["memory_bytes"]["per_trial"] < 1e9
    nearest = outline(validate_config({"sizes": plan["sizes"], "model": model}))
    assert plan["core_seconds"] > 50 * nearest["core_seconds"]
