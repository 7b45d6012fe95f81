"""The KT analysis on synthetic flows, whose transition is known, and on the reference table."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.polynomial import chebyshev
from scipy import stats
from scipy.integrate import solve_ivp
from scipy.signal import lfilter

from cansweep.analysis import spin_waves
from cansweep.analysis.base import AnalysisInput
from cansweep.analysis.kt.analysis import KtResult
from cansweep.analysis.kt.correlation_ratio import CorrelationRatioEstimator
from cansweep.analysis.kt.flow import fit_flow
from cansweep.analysis.prediction import PLAIN_KT, TransitionPrediction
from cansweep.analysis.registry import analyze_series
from cansweep.analysis.spin_waves import compute_winding_factor
from cansweep.models.geometry import GRID_POINTS, Geometry, Size, build_beta_grid
from cansweep.observables.registry import get_harmonic_name
from cansweep.scan.results.estimate import build_estimate
from cansweep.statistics.autocorrelation import integrated_time
from cansweep.statistics.blocks import largest
from cansweep.statistics.curves import Curves, Patch, Polynomial, Reading
from cansweep.statistics.tails import tail_index
from cansweep.statistics.value import Value
from tests import reference


def build_geometry(size, size_y=None):
    x, y = size, size_y or size
    return Geometry(x, x * y, x * y, ((x, 0), (0, y)), size_y=size_y)


def build_synthetic_curves(size, betas, helicity, error=1e-5, random=None, **others):
    """Each of the `others` is a function of beta or a constant."""

    def build_polynomial(values, error):
        values = values + (error * random.normal() if random else 0) + np.zeros(GRID_POINTS)
        coefficients = chebyshev.chebfit(np.linspace(-1, 1, GRID_POINTS), values, GRID_POINTS - 1)
        return Polynomial(coefficients, np.diag([error**2] + [0] * (GRID_POINTS - 1)))

    patches = []
    for beta in betas:
        grid = build_beta_grid(beta, size**2)
        observables = {"universal_stiffness": build_polynomial(helicity(grid), error)}
        for name, other in others.items():
            observables[name] = build_polynomial(other(grid) if callable(other) else other, error)
        patches.append(Patch(beta, np.log(grid[-1] / beta), grid[0], grid[-1], 1, observables, 1.0))
    return Curves(build_geometry(size), {0: patches})


def analyze_curves(curves, prediction=PLAIN_KT, sizes=()):
    return analyze_series(AnalysisInput(prediction, curves, [Size.of(size) for size in sizes]))


def plan_refinement(result, target_error):
    """Return the one refinement plan of the `AnalysisResult` `result`."""
    plans = (a.plan_refinement(result.inputs, fit, target_error) for a, fit in result.fits.items())
    (plan,) = filter(None, plans)
    return plan


def build_flow_curves(size, critical, excess, betas=None, scale=1, **noise):
    """A known transition, `excess` on the critical line, and a slope growing with size."""
    w = compute_winding_factor(Geometry(1, 1, 1, ((1, 0), (0, 1))))

    def helicity(beta):
        return (
            2
            * scale
            * w
            * (1 + excess + (1.6 + 0.4 * np.log(size)) * np.log(beta / critical))
            / (np.pi * beta)
        )

    return build_synthetic_curves(
        size, betas or [critical * factor for factor in (0.9, 0.95, 1)], helicity, **noise
    )


def compute_series_excess(size, constant=0.5, omitted=0.0):
    length = np.log(size) + constant
    return 1 / (2 * length + np.log(length) + omitted / length)


def test_an_easy_planes_crossover_widens_the_flows_error_and_moves_no_estimate():
    curves = [build_flow_curves(size, 1.7, compute_series_excess(size)) for size in (16, 24, 32)]
    plain = build_estimate(analyze_curves(curves))
    weak = build_estimate(analyze_curves(curves, TransitionPrediction(min_side=9)))
    assert weak.temperature == pytest.approx(plain.temperature, rel=1e-6)
    # The flow of `single_ion: 0.055`, whose length is 3, lies 0.5% above its gap on these sizes.
    assert 2 * plain.error < 0.005 * plain.temperature < 1.3 * weak.error < 0.004


@settings(derandomize=True, max_examples=25, deadline=None, database=None)
@given(st.floats(0.3, 5), st.floats(-0.3, 3))
def test_an_exact_flow_gives_its_transition(critical, constant):
    estimate = build_estimate(
        analyze_curves(
            [
                build_flow_curves(size, critical, compute_series_excess(size, constant))
                for size in (8, 16, 32)
            ]
        )
    )
    assert estimate.beta == pytest.approx(critical, rel=1e-6)
    assert estimate.method == "rg-flow" and estimate.p_value > 0.99


def integrate_excess(sizes, first):
    """The flow to all orders of dx/dl = -2 x^2 (1 + x), which the fit only approximates."""
    lengths = np.log(sizes)
    return solve_ivp(
        lambda _, x: -2 * x**2 * (1 + x), lengths[[0, -1]], [first], t_eval=lengths, rtol=1e-10
    ).y[0]


def estimate_flow(sizes, excess, **noise):
    curves = [
        build_flow_curves(size, 1.3, x, [1.3], **noise)
        for size, x in zip(sizes, excess, strict=True)
    ]
    return build_estimate(analyze_curves(curves))


# For sizes L and a number a of order one. The fit knows nothing of the last three.
CORRECTIONS = {
    "1/l": lambda sizes, a: compute_series_excess(sizes, 0.5, a),
    "1/L^2": lambda sizes, a: compute_series_excess(sizes) + a / sizes**2,
    "ln L/L^2": lambda sizes, a: compute_series_excess(sizes) + a * np.log(sizes) / (2 * sizes**2),
    "1/L^3": lambda sizes, a: compute_series_excess(sizes) + 4 * a / sizes**3,
    "all orders": lambda sizes, a: integrate_excess(sizes, 0.18 + 0.02 * a) + a / sizes**2,
}


@pytest.mark.parametrize(("sizes", "error"), [((8, 12, 16), 1e-4), ((6, 8, 16, 24, 48), 2e-5)])
@pytest.mark.parametrize("name", CORRECTIONS)
def test_errors_cover_corrections_of_order_one(name, sizes, error):
    random, sizes = np.random.default_rng(1), np.array(sizes)
    estimates = [
        estimate_flow(sizes, CORRECTIONS[name](sizes, random.normal()), error=error, random=random)
        for _ in range(20)
    ]
    z_scores = np.array([(e.temperature - 1 / 1.3) / e.error for e in estimates if e.temperature])
    assert len(z_scores) >= 19 and np.sqrt(np.mean(z_scores**2)) < 1.3 and abs(z_scores).max() < 3.5


def test_errors_are_no_wider_than_all_corrections_together_need():
    random, sizes, z_scores = np.random.default_rng(1), np.array([8, 12, 16, 32]), []
    terms = (
        analyze_curves(
            [build_flow_curves(size, 1.3, compute_series_excess(size)) for size in sizes]
        )
        .get_fit(KtResult)
        .helicity.fit.corrections
    )
    for _ in range(120):
        excess = compute_series_excess(sizes) + terms @ random.normal(size=terms.shape[1])
        if (e := estimate_flow(sizes, excess, error=1e-4, random=random)).temperature:
            z_scores.append((e.temperature - 1 / 1.3) / np.array([e.error, e.statistical_error]))
    total, statistical = np.sqrt(np.mean(np.square(z_scores), 0))
    assert len(z_scores) >= 118 and 0.74 < total < 1.26 < statistical


def test_a_lattice_correction_is_within_the_bar():
    sizes = np.array([8, 12, 16])
    estimate = estimate_flow(sizes, compute_series_excess(sizes) + 1 / sizes**2)
    assert abs(estimate.temperature - 1 / 1.3) < estimate.error < 0.002


def test_the_residuals_and_the_corrections_make_up_the_chi_squared():
    random, sizes = np.random.default_rng(3), (8, 12, 16, 24, 32)
    curves = [
        build_flow_curves(s, 1.3, compute_series_excess(s) + s**-2, error=2e-4, random=random)
        for s in sizes
    ]
    result = analyze_curves(curves)
    fit = result.get_fit(KtResult).helicity.fit
    counted = np.sum((fit.residuals / fit.errors) ** 2) + np.sum(fit.coefficients**2)
    assert build_estimate(result).chi_squared == pytest.approx(counted) and counted > 0.5


@pytest.mark.parametrize("error", [1e-5, 1e-4, 1e-3])
def test_curves_with_no_transition_give_no_estimate(error):
    def curve(size, random):
        def helicity(beta):
            return 0.6 + 0.25 * (beta - 1.06) + 0.1 / size**2

        return build_synthetic_curves(size, [1.03, 1.06, 1.09], helicity, error, random)

    for random in (None, *map(np.random.default_rng, range(5))):
        estimate = build_estimate(analyze_curves([curve(size, random) for size in (8, 16, 32)]))
        assert estimate.temperature is None and len(estimate.crossings) == 3


def test_a_small_size_that_spoils_the_fit_is_dropped_and_widens_the_bar():
    sizes = np.array([8, 16, 24, 32, 48])
    excess = compute_series_excess(sizes) + 0.1 * (sizes == 8)
    estimate, without = estimate_flow(sizes, excess), estimate_flow(sizes[1:], excess[1:])
    assert estimate.sizes == without.sizes and "below 16 are left out" in estimate.notes[0]
    assert estimate.temperature == pytest.approx(1 / 1.3) and estimate.error > without.error


def build_reference_curves(size):
    betas = [beta for other, beta in reference.HELICITY if other == size and beta > 1]
    fit = np.polynomial.Polynomial.fit(
        betas, [reference.HELICITY[size, beta].value for beta in betas], 3
    )
    return build_synthetic_curves(
        size, [1.06, 1.09, 1.12], fit, reference.HELICITY[size, 1.12].error
    )


def test_the_reference_table_gives_the_published_temperature_and_its_crossings():
    estimate = build_estimate(
        analyze_curves([build_reference_curves(size) for size in (8, 12, 16, 24, 32)])
    )
    assert abs(estimate.temperature - reference.T_KT) < estimate.error < 1e-3
    assert [c.beta for c in estimate.crossings] == pytest.approx(
        [1.040, 1.058, 1.068, 1.077, 1.083], abs=1e-3
    )


def test_one_size_gives_its_crossing_named_as_such():
    estimate = build_estimate(analyze_curves([build_reference_curves(16)]))
    assert estimate.method == "crossing" and "not T_KT" in estimate.notes[0]
    assert estimate.beta == pytest.approx(1.068, abs=1e-3)


@pytest.mark.parametrize("measured", [(16,), (8, 16)])
def test_fewer_than_three_of_a_scan_s_sizes_give_crossings_and_advice(measured):
    curves = [build_reference_curves(size) for size in measured]
    estimate = build_estimate(analyze_curves(curves, sizes=(8, 16)))
    assert estimate.temperature is None and "needs three sizes" in estimate.reason
    assert len(estimate.crossings) == len(measured)


@pytest.mark.parametrize("sizes", [(16,), (8, 16, 32)])
@pytest.mark.parametrize("level", [0.0, 0.05, 0.95])
def test_curves_that_never_cross_give_no_estimate(sizes, level):
    estimate = build_estimate(
        analyze_curves(
            [
                build_synthetic_curves(size, [1.0, 1.1], lambda beta: level + 0 * beta)
                for size in sizes
            ]
        )
    )
    assert (
        estimate.temperature is None and not estimate.crossings and "Add betas" in estimate.reason
    )


def test_data_only_at_the_crossings_asks_for_colder_betas():
    estimate = build_estimate(
        analyze_curves(
            [
                build_flow_curves(size, 1.12, compute_series_excess(size), [1.0, 1.04])
                for size in (16, 32, 64)
            ]
        )
    )
    assert (
        estimate.temperature is None and "1.1" in estimate.reason and "[32, 64]" in estimate.reason
    )


def test_one_size_without_data_near_the_transition_is_left_out_and_named():
    curves = [build_flow_curves(size, 1.12, compute_series_excess(size)) for size in (8, 16, 32)]
    estimate = build_estimate(
        analyze_curves([*curves, build_flow_curves(64, 1.12, compute_series_excess(64), [1.07])])
    )
    assert estimate.beta == pytest.approx(1.12) and "[64] are left out" in estimate.notes[0]


def test_sizes_that_contradict_the_flow_give_no_estimate():
    curves = [
        build_flow_curves(size, 1.1, compute_series_excess(size) + 0.01 * (size == 24))
        for size in (16, 24, 32)
    ]
    estimate = build_estimate(analyze_curves(curves))
    assert estimate.temperature is None and "do not follow the KT flow" in estimate.reason


def estimate_exact_flow(prediction=PLAIN_KT, scale=1, **by_size):
    curves = [
        build_flow_curves(
            size,
            1.3,
            compute_series_excess(size),
            scale=scale,
            **{k: v[i] for k, v in by_size.items()},
        )
        for i, size in enumerate((8, 16, 32))
    ]
    return build_estimate(analyze_curves(curves, prediction))


@pytest.mark.parametrize(
    ("prediction", "binders", "scale"),
    [
        (TransitionPrediction(fractions=(1, 2)), {1: 0.98, 2: 0.9}, 1),
        (TransitionPrediction(fractions=(1, 2)), {1: -0.9, 2: 0.98}, 4),
        (TransitionPrediction(fractions=(2, 4)), {1: -0.9, 2: 0.98, 4: 0.9}, 4),
        (TransitionPrediction(fractions=(2, 4)), {1: -0.9, 2: 0.0, 4: 0.98}, 16),
        (TransitionPrediction(layer_count=4, fractions=(1, 2)), {1: 0.98 / 4, 2: 0.9}, 4),
    ],
)
def test_the_lowest_harmonic_that_orders_tells_which_vortices_unbind(prediction, binders, scale):
    estimate = estimate_exact_flow(
        prediction, scale, **{get_harmonic_name("binder", q): [u] * 3 for q, u in binders.items()}
    )
    assert (estimate.beta, estimate.jump) == pytest.approx((1.3, 2 * scale / np.pi))


@pytest.mark.parametrize(
    ("prediction", "companions", "reason"),
    [
        (
            TransitionPrediction(fractions=(1, 2)),
            {"binder": [0.9, 0.8, 0.7]},
            "whole or fractional",
        ),
        (TransitionPrediction(fractions=(1, 2)), {}, "too old"),
        (PLAIN_KT, {"binder": [0.93, 0.97, 0.98]}, "Binder ratio at L=8 is 0.930"),
        (PLAIN_KT, {"binder": [0.999] * 3}, "where a KT point has 0.981"),
        (PLAIN_KT, {"susceptibility": [32, 120, 450]}, "eta = 0.09"),
        (TransitionPrediction(chiral=True), {"chirality": [0.75, 0.72, 0.70]}, "chiral transition"),
        (PLAIN_KT, {"specific_heat": [2.0, 3.5, 7.0]}, "first-order"),
        (
            PLAIN_KT,
            {"helicity_x": [2.0] * 3, "helicity_xy": [0] * 3, "helicity_y": [0.1] * 3},
            "so soft",
        ),
        (TransitionPrediction(no_kt_reason="no jump"), {}, "no jump"),
    ],
)
def test_a_perfect_fit_is_withheld_where_other_data_contradict_it(prediction, companions, reason):
    estimate = estimate_exact_flow(prediction, **companions)
    assert estimate.temperature is None and reason in estimate.reason
    assert len(estimate.crossings) == 3


def test_a_settled_chirality_allows_the_fit():
    assert estimate_exact_flow(
        TransitionPrediction(chiral=True), chirality=[0.9] * 3
    ).beta == pytest.approx(1.3)


@pytest.mark.parametrize(("stiffness", "expected"), [(1.0, 0.976), (1.1, 0.986)])
def test_the_winding_factor_is_recovered_from_a_measured_anisotropy(stiffness, expected):
    bare, n = stiffness * np.array([2.0, 0.5]), np.arange(-5, 6)[:, None]
    weights = np.exp(-4 * np.pi * bare * n**2)
    measured = bare * (1 - 8 * np.pi * bare * (n**2 * weights).sum(0) / weights.sum(0))
    found = compute_winding_factor(Geometry(1, 1, 1, ((1, 0), (0, 1))), np.diag(measured))
    assert found == pytest.approx(np.sqrt(measured.prod()) / stiffness, rel=1e-9)
    assert found == pytest.approx(expected, abs=1e-3)


def test_the_gaussian_sums_give_the_published_ratios():
    """Hasenbusch, cond-mat/0502556 and arXiv:0804.1880."""
    action = spin_waves.compute_wave_action(build_geometry(16), None)
    at_jump, rise = spin_waves.compute_correlation_ratio(action)
    assert (at_jump, rise / 2) == pytest.approx((0.7506912, 0.2124), abs=1e-4)
    assert spin_waves.compute_binder_ratio(action) == pytest.approx(2 - 1.018192, abs=1e-3)
    # A torus twice as long, with an axis four times as stiff along it, is the same torus.
    stretched = spin_waves.compute_wave_action(build_geometry(32, 16), 0.99982 * np.diag([2, 0.5]))
    assert stretched == pytest.approx(action, abs=0.01)


@pytest.mark.parametrize("shift", [0.0, 0.03])
def test_the_correlation_ratio_checks_the_estimate_and_can_veto_it(shift):
    def curves(size):
        def ratio(beta):
            length, rise = np.log(size) + 0.9, 0.7 + 0.2 * np.log(size)
            flow = 0.7506912 + 0.2124 / (length + np.log(length) / 2)
            return flow + rise * np.log(beta / (1.3 + shift))

        return build_flow_curves(
            size, 1.3, compute_series_excess(size), [1.3, 1.33], correlation_ratio=ratio
        )

    estimate = build_estimate(analyze_curves([curves(size) for size in (12, 16, 24, 32)]))
    (check,) = estimate.checks
    assert check.method == "correlation-ratio"
    assert check.temperature == pytest.approx(1 / (1.3 + shift), abs=1e-4)
    assert "disagree" in estimate.reason if shift else estimate.beta == pytest.approx(1.3)


def test_a_torus_of_another_shape_stays_out_of_the_fit():
    curves = [build_flow_curves(size, 1.3, compute_series_excess(size)) for size in (8, 16, 32)]
    oblong = Curves(build_geometry(40, 10), build_flow_curves(20, 1.3, 0.05).patches)
    estimate = build_estimate(analyze_curves([*curves[:2], oblong, curves[2]]))
    assert estimate.beta == pytest.approx(1.3) and "[40x10] are left out" in estimate.notes[0]


def test_errors_cover_the_scatter_between_disorder_seeds():
    random, z_scores = np.random.default_rng(2), []

    def averaged(size):
        excesses = compute_series_excess(size) + random.normal(size=8) * 0.02 / size
        seeds = [build_flow_curves(size, 1.3, excess, [1.3]).patches[0] for excess in excesses]
        return Curves(build_geometry(size), dict(enumerate(seeds, 1)))

    for _ in range(60):
        curves = [averaged(size) for size in (8, 16, 32)]
        if (estimate := build_estimate(analyze_curves(curves))).temperature:
            z_scores.append((estimate.temperature - 1 / 1.3) / estimate.statistical_error)
    assert len(z_scores) > 57 and estimate.disorder_seeds == 8
    assert 0.64 < np.sqrt(np.mean(np.square(z_scores))) < 1.36


@pytest.mark.parametrize("betas", [(0.9, 1.3), (1.0, 1.2), (0.5, 2.0)])
def test_the_interpolation_error_covers_a_gap_between_points(betas):
    def helicity(beta):
        return 0.4 + 0.4 * np.tanh(4 * (beta - 0.92))

    curve = build_synthetic_curves(64, betas, helicity).get("universal_stiffness")
    for beta in np.linspace(betas[0] * 1.03, betas[1] / 1.03, 9):
        reading = curve.at(beta)
        assert abs(reading.value - helicity(beta)) < reading.interpolation_error


@pytest.mark.parametrize("index", [-0.2, 0.2, 0.5, 0.9])
def test_tail_index_recovers_a_pareto_tail(index):
    values = stats.genpareto(index).rvs((200, 1000), random_state=1)
    assert tail_index(np.array([largest(block) for block in values]), values.size) == pytest.approx(
        index, abs=0.15
    )


def test_integrated_time_of_an_autoregressive_series():
    series = lfilter([1], [1, -0.9], np.random.default_rng(1).normal(size=400_000))
    assert integrated_time(series) == pytest.approx(9.5, rel=0.1)


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (Value(0.89294, 0.0004), "0.8929(4)"),
        (Value(0.89294, 0.0012), "0.8929(12)"),
        (Value(-1.5, 0.099), "-1.50(10)"),
        (Value(452.11, 1.2), "452.1(1.2)"),
        (Value(1536.4, 50), "1540(50)"),
    ],
)
def test_values_print_with_their_error(value, text):
    assert str(value) == text


def test_the_correlation_ratio_allows_for_the_large_background_of_a_kagome_cell():
    """Its x is off by about 3 L^(-7/4), which a coefficient of 0 +- 1 would not cover."""
    estimator, tori = CorrelationRatioEstimator(), [Size.of(size) for size in (4, 6, 8, 12)]

    def build_factory(size):
        excess, slope = compute_series_excess(size, 1.5) + 3 * size**-1.75, 1.6 + 0.4 * np.log(size)
        return lambda _: lambda beta: Reading(excess + slope * (beta - 1.3), slope, 1e-3, 0)

    fit = fit_flow(
        tori,
        [build_factory(t.x) for t in tori],
        1.3,
        estimator.correction_power,
        estimator.correction_scale,
        0.0,
    )
    assert abs(1 / fit.beta - 1 / 1.3) < 1.5 * fit.error


def test_a_failed_fit_of_the_smaller_sizes_does_not_hold_the_search_at_their_beta():
    """The large size has data only at its crossing, and the small ones fail the Binder check."""
    curves = [
        build_flow_curves(size, 1.25, compute_series_excess(size), [1.2, 1.25, 1.3], binder=0.5)
        for size in (8, 12, 16)
    ]
    curves.append(build_flow_curves(64, 1.3, compute_series_excess(64), [1.2]))
    result = analyze_curves(curves).get_fit(KtResult)
    assert result.value is None and result.beta > 1.27
