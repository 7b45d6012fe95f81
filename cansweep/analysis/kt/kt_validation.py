"""Signs in the data that a fitted transition is not a plain KT one.

The fit's chi-squared cannot show them: with few sizes, its two parameters absorb nearly any trend.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from cansweep.analysis.spin_waves import compute_binder_ratio
from cansweep.analysis.stiffness import Stiffness
from cansweep.common.arrays import Floats
from cansweep.observables.registry import get_harmonic_name

VALIDATED_OBSERVABLES = (
    *("chirality", "specific_heat", "binder", "susceptibility"),
    *("helicity_x", "helicity_xy", "helicity_y"),
)
_MAX_HEAT_RATIO = 1.5
_MAX_CHIRALITY_RATIO, _ORDERED_BINDER = 1.005, 0.975
_MIN_WINDING_FACTOR = 0.9
_DISORDERED_BINDER = 0.3
_MAX_BINDER_RATIO = 2.5  # of its distance from 1 to the spin waves'; the XY model has 1 to 1.35
_ETA_RANGE = (0.125, 0.375)  # around the KT point's 1/4
_TOLERANCE_SIGMAS = 2  # of noise, by which a value may pass its limit


def find_violation(tori: Sequence[Stiffness], beta: float, binder_deficits: Floats) -> str | None:
    """Return why a fit of `tori` at `beta` must not be reported, or None if it may."""
    checks = (
        _check_chirality,
        _check_specific_heat,
        _check_soft_axis,
        _check_fraction,
        partial(_check_binder_ratio, deficits=binder_deficits),
        _check_eta,
    )
    return next(filter(None, (check(tori, beta) for check in checks)), None)


def _check_chirality(tori: Sequence[Stiffness], beta: float) -> str | None:
    if not tori[0].prediction.chiral:
        return None
    values = [torus.curves.near("chirality", beta).value for torus in tori]
    binder = tori[0].curves.near("ising_binder", beta).value  # older points lack it
    if binder > _ORDERED_BINDER or max(values) < _MAX_CHIRALITY_RATIO * min(values):
        return None
    return (
        f"a chiral transition is close, and the chirality has not settled "
        f"{_describe_trend(tori, beta, values)}. A KT fit needs three sizes well beyond its "
        f"correlation length. Add larger ones, such as {tori[-1].size.scale_by(1.5)} and "
        f"{tori[-1].size.scale_by(2)}."
    )


def _check_specific_heat(tori: Sequence[Stiffness], beta: float) -> str | None:
    values = [torus.curves.near("specific_heat", beta).value for torus in tori]
    if max(values) > _MAX_HEAT_RATIO * min(values):
        return (
            f"the specific heat changes with size {_describe_trend(tori, beta, values)}, as at a "
            "first-order or Ising transition and not at a KT one. If one of those lies close by, "
            f"add larger sizes, such as {tori[-1].size.scale_by(2)}."
        )
    return None


def _check_soft_axis(tori: Sequence[Stiffness], beta: float) -> str | None:
    if min(torus.compute_winding_factor(beta) for torus in tori) < _MIN_WINDING_FACTOR:
        return (
            f"one axis is so soft near beta = {beta:.3g} that winding sectors dominate its "
            "helicity. Use L x M tori that are shorter along that axis."
        )
    return None


def _check_fraction(tori: Sequence[Stiffness], beta: float) -> str | None:
    """Every harmonic below the one whose vortices unbind must be disordered."""
    fractions, highest = tori[0].prediction.fractions, max(torus.fraction for torus in tori)
    for q in fractions[: min(fractions.index(highest) + 1, len(fractions) - 1)]:
        binders = [torus.read_binder(q, beta) for torus in tori]
        if np.isnan(binders).any():
            return (
                f"these points are too old to show the order of exp({q}i angle), which decides the "
                "jump. Halve measurement.helicity_error, so that a run measures it."
            )
        if q < highest and any(
            b.value - _TOLERANCE_SIGMAS * b.error > _DISORDERED_BINDER for b in binders
        ):
            return _describe_ambiguous_fraction(tori, beta, q)
    if any(torus.fraction != highest for torus in tori):
        return _describe_ambiguous_fraction(tori, beta, fractions[0])
    return None


def _check_binder_ratio(tori: Sequence[Stiffness], beta: float, deficits: Floats) -> str | None:
    """At a KT point the ratio is universal. Any other length in the model lowers it."""
    for torus, deficit in zip(tori, deficits.tolist(), strict=True):
        value, error = torus.read_binder(torus.fraction, beta)
        expected = compute_binder_ratio(torus.compute_wave_action(beta)) - deficit
        lowest, highest = (1 - (1 - expected) * _MAX_BINDER_RATIO**sign for sign in (1, -1))
        if (
            value + _TOLERANCE_SIGMAS * error < lowest
            or value - _TOLERANCE_SIGMAS * error > highest
        ):
            if torus.fraction != torus.prediction.fractions[-1]:
                return _describe_ambiguous_fraction(tori, beta, torus.fraction)
            return (
                f"the Binder ratio at L={torus.size} is {value:.3f} near beta = {beta:.3g}, where "
                f"a KT point has {expected:.3f}. The model may have a length of its own, as weakly "
                f"coupled layers do. Add larger sizes, such as {tori[-1].size.scale_by(2)}."
            )
    return None


def _check_eta(tori: Sequence[Stiffness], beta: float) -> str | None:
    """At a KT point the susceptibility grows as L^(2 - eta), with eta near 1/4."""
    name = get_harmonic_name("susceptibility", tori[0].fraction)
    small, large = tori[0].curves.near(name, beta), tori[-1].curves.near(name, beta)
    span = np.log(tori[-1].size.cells / tori[0].size.cells) / 2
    eta = 2 - np.log(large.value / small.value) / span
    error = np.hypot(small.error / small.value, large.error / large.value) / span
    if (
        eta + _TOLERANCE_SIGMAS * error < _ETA_RANGE[0]
        or eta - _TOLERANCE_SIGMAS * error > _ETA_RANGE[1]
    ):
        return (
            f"the susceptibility gives eta = {eta:.2f} near beta = {beta:.3g}, where a KT point "
            f"has 0.25. Add larger sizes, such as {tori[-1].size.scale_by(2)}."
        )
    return None


def _describe_ambiguous_fraction(tori: Sequence[Stiffness], beta: float, q: int) -> str:
    binders = [torus.read_binder(q, beta).value for torus in tori]
    return (
        "it is unclear whether whole or fractional vortices unbind: the Binder ratio shows neither "
        f"order nor disorder {_describe_trend(tori, beta, binders)}. Try larger sizes."
    )


def _describe_trend(tori: Sequence[Stiffness], beta: float, values: Sequence[float]) -> str:
    ends = f"{values[0]:.3g} at L={tori[0].size}, {values[-1]:.3g} at L={tori[-1].size}"
    return f"near beta = {beta:.3g} ({ends})"
