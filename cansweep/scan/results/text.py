"""The estimate and the status as text."""

import math
from collections.abc import Mapping, Sequence

from cansweep.analysis.kt.analysis import Check
from cansweep.analysis.prediction import PLAIN_KT
from cansweep.analysis.transition import Transition
from cansweep.common.forecast import Forecast, describe_forecast
from cansweep.models.geometry import format_torus
from cansweep.networks.registry import NETWORKS
from cansweep.scan.points import PointStatus
from cansweep.scan.results.documents import ScanResult, ScanStatus, SeriesResult, Withheld, torus_of
from cansweep.scan.results.estimate import Estimate
from cansweep.scan.results.findings import (
    describe_partial,
    format_temperature,
    list_caveats,
    list_findings,
    list_gap_transitions,
    list_sensitivity_rows,
    summarise_series,
)
from cansweep.statistics.value import Value


def describe_kt(result: ScanResult) -> str:
    """What `cansweep kt` prints. The transitions come last, so that they stay on the screen."""
    if result.is_table:
        return _describe_table(result)
    parts = []
    for estimate in result.series:
        lines = [f"Series {estimate.label}"] if len(result.series) > 1 else []
        lines += [f"Left out {_withheld(point)}" for point in estimate.withheld]
        for crossing in estimate.crossings:
            beta = Value(crossing.beta, crossing.beta_error)
            where = f"T = {crossing.temperature} K" if estimate.unit else f"beta = {beta}"
            lines.append(f"Crossing at L={crossing.torus}: {where}")
        for crossing in (
            estimate.biased_direct_crossings if NETWORKS[estimate.network].is_published else []
        ):
            lines.append(
                f"Crossing of the biased direct averages at L={crossing.torus}, as in the paper: "
                f"beta = {crossing.beta:.3f}"
            )
        others = list_gap_transitions(estimate)
        for root in [*estimate.roots, *(root for t in others for root in t.roots)]:
            value = format_temperature(Value(root.temperature, root.error), estimate)
            lines.append(f"Root of the boundaries' gap at L={root.name}: T = {value}")
        if estimate.temperature is not None:
            lines += _budget(estimate) + _describe_checks(estimate.checks, estimate)
        lines += _other_details(estimate) + _list_peaks(estimate) + estimate.notes
        lines += [line for t in estimate.transitions for line in _list_sensitivities(t, estimate)]
        lines += list_caveats(estimate) + list_findings(estimate)
        parts.append("\n".join(lines) + " (partial: the scan is not finished)" * result.partial)
    return "\n\n".join([*parts, *_phase_diagram(result.series)])


def _describe_table(result: ScanResult) -> str:
    """Return one line for each material."""
    width = max(len(estimate.label) for estimate in result.series)
    lines = [f"{each.label:{width}}  {summarise_series(each)}" for each in result.series]
    return "\n".join(lines + [describe_partial(result)] * result.partial)


def jump_name(level: float | None) -> str:
    """Such as 2T/π."""
    return f"{math.pi * (level or PLAIN_KT.universal_jump):.0f}T/π"


def point_counts(status: ScanStatus) -> str:
    text = f"{status['ok']} of {status['points']} points measured, {status['withheld']} withheld"
    if seamed := status.get("boundary_points"):
        done, withheld = seamed.get(PointStatus.OK, 0), seamed.get(PointStatus.WITHHELD, 0)
        text += f"; and {done} of {sum(seamed.values())} boundary points, {withheld} withheld"
    if count := status.get("unstarted_series"):
        text += f"; {count} series with no points"
    return text


def varied_settings(estimates: Sequence[SeriesResult]) -> list[str]:
    first, *others = (estimate.model for estimate in estimates)
    return [key for key, value in first.items() if any(other[key] != value for other in others)]


def setting(value: object) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def describe_status(status: ScanStatus) -> str:
    """What `cansweep status` prints."""
    state = status["state"] + (f" ({status['outcome']})" if status.get("outcome") else "")
    if seconds := status.get("seconds_left"):
        bounds = status.get("seconds_left_range") or (seconds, seconds)  # an older head has none
        state += f", {describe_forecast(Forecast(seconds, *bounds))} left"
    lines = [f"{status['name']}: {state}"]
    if "points" in status:
        lines.append(f"Points: {point_counts(status).replace(' points', '', 1)}")
        lines += [f"  L={torus_of(size)}: {_counts(size)}" for size in status["sizes"]]
        lines.append(f"Trials: {_counts(status['trials']) or 'none yet'}")
        lines += [f"Withheld {_withheld(point)}" for point in status["withheld_points"]]
        lines += status.get("transitions", [])
    return "\n".join(lines)


def _budget(estimate: Estimate) -> list[str]:
    lines = []
    if estimate.jump and estimate.jump != PLAIN_KT.universal_jump:
        lines.append(f"Universal jump: Y = {jump_name(estimate.jump).replace('π', 'pi')}")
    if seeds := estimate.disorder_seeds:
        lines.append(
            f"Averaged over {seeds} disorder seeds, whose scatter is the statistical error"
        )
    for window in estimate.windows:
        value = format_temperature(Value(window.temperature, window.statistical_error), estimate)
        used = " (used)" if window.sizes == estimate.sizes else ""
        lines.append(
            f"Fit to L={window.sizes[0]}..{window.sizes[-1]}: T = {value} statistical, "
            f"omitted terms {window.truncation_error:.2g}{used}"
        )
    if estimate.p_value is not None:
        lines.append(
            f"Fit quality: chi-squared {estimate.chi_squared:.1f}, degrees of freedom "
            f"{estimate.degrees_of_freedom}, p = {estimate.p_value:.2f}"
        )
    parts = {
        "statistics": estimate.statistical_error,
        "finite size": estimate.finite_size_error,
        "interpolation": estimate.interpolation_error,
    }
    errors = (f"{name} {error:.2g}" for name, error in parts.items() if error is not None)
    return [*lines, f"Errors: {', '.join(errors)}"]


def _other_details(estimate: Estimate) -> list[str]:
    lines = []
    if estimate.ising and estimate.ising_exponent and estimate.ising_exponent_error:
        nu = Value(estimate.ising_exponent, estimate.ising_exponent_error)
        lines.append(
            f"Fit to L = {', '.join(estimate.ising_sizes)}: statistical error "
            f"{estimate.ising_statistical_error:.2g}, effective exponent nu = {nu}"
        )
    lines += _describe_checks(estimate.ising_checks, estimate)
    for each in estimate.energy_peaks:
        low, high = map(Value, each.energies, each.energy_errors)
        here = format_temperature(Value(each.temperature, each.error), estimate)
        lines.append(
            f"Two phases at L={torus_of(vars(each))}, T = {here}: energies {low} and {high}, "
            f"barrier {Value(each.barrier, each.barrier_error)}"
        )
    return lines


def _list_peaks(estimate: SeriesResult) -> list[str]:
    return [
        f"Peak of {peak.observable} at L={peak.torus}: "
        f"T = {format_temperature(Value(peak.temperature, peak.error), estimate)}, "
        f"height {Value(peak.height, peak.height_error)}{' /K' if estimate.unit else ''}"
        for peak in estimate.susceptibility_peaks
    ]


def _list_sensitivities(transition: Transition, estimate: Estimate) -> list[str]:
    """Return a line for each coupling, unless `transition` has only the trivial T/J."""
    title = f"Sensitivities of T = {format_temperature(transition.value, estimate)}"
    if reason := transition.sensitivity_reason:
        return [f"{title} are withheld, as {reason}"]
    if not (rows := list_sensitivity_rows(transition)):
        return []
    width = max(map(len, transition.sensitivities))
    return [f"{title}, to each coupling J:"] + [
        f"  {key:{width}}  J = {coupling:<9.4g}  dT/dJ = {slope!s:13}  dlnT/dlnJ = {exponent}"
        for key, coupling, slope, exponent in rows
    ]


def _describe_checks(checks: Sequence[Check], estimate: Estimate) -> list[str]:
    return [
        f"Check by {check.method}: "
        + (
            f"T = {format_temperature(check.value, estimate)}"
            if check.value
            else f"none, as {check.reason}"
        )
        for check in checks
    ]


def _phase_diagram(estimates: Sequence[SeriesResult]) -> list[str]:
    if not (varied := varied_settings(estimates)):
        return []
    lines = ["Phase diagram"]
    for estimate in estimates:
        place = ", ".join(f"{key} = {setting(estimate.model[key]) or 'none'}" for key in varied)
        lines.append(f"  {place}: {summarise_series(estimate)}")
    return ["\n".join(lines)]


def _withheld(point: Withheld) -> str:
    seed = f" disorder={point['disorder_seed']}" if "disorder_seed" in point else ""
    seams = f" seams={point['seams']}" if "seams" in point else ""
    torus = format_torus(torus_of(point), point.get("tilt"))
    return f"L={torus} beta={point['beta']:g}{seed}{seams}: {point['reason']}"


def _counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{n} {name}" for name, n in counts.items() if not name.startswith("size"))
