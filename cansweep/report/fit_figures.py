"""Figures of how one series' transitions were found. Each draws nothing until it has its data."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from cansweep.analysis.first_order import FirstOrderResult
from cansweep.analysis.ising import IsingResult
from cansweep.analysis.kt.analysis import KtResult
from cansweep.analysis.kt.boundaries import BoundaryEstimator, GapResult
from cansweep.analysis.kt.flow_estimator import FlowResult
from cansweep.analysis.prediction import PLAIN_KT
from cansweep.analysis.transition import Root
from cansweep.common.sequences import select_evenly
from cansweep.models.point import Series
from cansweep.observables.histogram import HISTOGRAM, get_energy_bins
from cansweep.report.style import Sheet, band, legend, legend_above, mark, set_title, typeset_label
from cansweep.scan.results.curves import read_along
from cansweep.scan.results.documents import torus_of
from cansweep.scan.results.estimate import Estimate
from cansweep.scan.results.findings import (
    capitalise_sentence,
    format_temperature,
    get_order_label,
    list_gap_transitions,
)
from cansweep.scan.results.text import jump_name
from cansweep.statistics.value import Value


def jump_line(sheet: Sheet, axes: Axes, level: float = PLAIN_KT.universal_jump) -> None:
    limits = {"xlim": axes.get_xlim(), "ylim": axes.get_ylim()}
    places = np.linspace(max(axes.get_xlim()[0], axes.get_xlim()[1] / 1e3), axes.get_xlim()[1], 200)
    axes.plot(places, level / sheet.place(places), "--", color="0.35", label=jump_name(level))
    axes.set(**limits)


def helicity(sheet: Sheet, series: Series) -> None:
    analysis, estimate = sheet.scan.analyses[series], sheet.scan.series_estimates[series]
    result = analysis.get_fit(KtResult)
    inputs = next(leaf.inputs for leaf in analysis.leaves if leaf.get_fit(KtResult) is result)
    prediction = inputs.prediction
    if not (prediction.has_crossings and prediction.has_helicity and (tori := inputs.stiffnesses)):
        return
    (axes,) = sheet.column(height=3.0)
    measured = [beta for torus in tori for beta in torus.curve.betas]
    low, high, levels = min(measured), max(measured), {torus.size: torus.level for torus in tori}
    if crossings := [crossing.beta for crossing in estimate.crossings]:  # a search strays far away
        low, high = max(low, 0.8 * min(crossings)), min(high, 1.25 * max(crossings))
        low, high = min(low, *crossings), max(high, *crossings, estimate.beta or 0)
    low, high = low / 1.015, high * 1.015
    betas = np.linspace(low, high, max(40, 600 // len(tori)))
    name = "stiffness" if any(torus.curves.get("helicity_xy") for torus in tori) else "helicity"
    for index, torus in enumerate(tori):
        style, (values, errors) = mark(index), read_along(torus.curve, betas)
        band(axes, sheet.place(betas), (values, errors), style["color"])
        # Where no point reaches, a crossing rests on an interpolation.
        inside = betas[(torus.curve.low < betas) & (betas < torus.curve.high)]
        bridged = [torus.curve.at(beta).value for beta in inside.tolist()]
        axes.plot(sheet.place(inside), bridged, ":", color=style["color"], linewidth=0.6)
        own = [
            row for row in sheet.rows if torus_of(row) == torus.size and low <= row["beta"] <= high
        ]
        sheet.plot(axes, own, name, **style)
        axes.plot([], [], label=f"L = {torus.size}", **style)
    if crossings:
        heights = [levels[crossing.torus] / crossing.beta for crossing in estimate.crossings]
        axes.plot(sheet.place(crossings), heights, "k+", markersize=6, label="Crossings")
    axes.set_xlim(*sorted(sheet.place([low, high])))
    jump_line(sheet, axes, tori[-1].level)
    if not estimate.is_crossing and estimate.value:
        sheet.shade_interval(
            axes,
            estimate.value,
            f"$T_\\mathrm{{KT}}$ = {format_temperature(estimate.value, estimate)}",
        )
    legend_above(axes)


def extrapolation(sheet: Sheet, series: Series) -> None:
    kt_result = sheet.scan.analyses[series].get_fit(KtResult)
    result = kt_result.helicity
    if not isinstance(result, FlowResult) or (fit := result.fit) is None:
        return
    above, below = sheet.column(2, 3.0, sharex=True, height_ratios=(3, 1.3))
    sizes = np.geomspace(fit.sizes[0], fit.sizes[-1], 100)
    above.plot(sizes, fit.evaluate_at(sizes), color="0.35", label="KT flow with its corrections")
    label = f"Reweighted to {sheet.at(fit.beta, 5)}"
    above.errorbar(fit.sizes, fit.values, fit.errors, linestyle="", label=label, **mark(0))
    above.set(ylabel="Excess over the jump", xscale="log")
    legend(above)
    if result is not kt_result.reported:
        set_title(above, "A check, and not the reported fit")
    below.axhline(0, color="0.35", linewidth=0.6)
    below.errorbar(fit.sizes, 1e3 * fit.residuals, 1e3 * fit.errors, linestyle="", **mark(0))
    ticks = select_evenly(fit.sizes.tolist(), 8)
    below.set(xlabel="L", ylabel="Residual / $10^{-3}$")
    below.set_xticks(ticks, [f"{size:.3g}" for size in ticks])
    below.minorticks_off()


def roots(sheet: Sheet, series: Series) -> None:
    """Draw the gap's roots of every transition that has some."""
    estimate = sheet.scan.series_estimates[series]
    others = list_gap_transitions(estimate)
    result = sheet.scan.analyses[series].get_fit(KtResult).results.get(BoundaryEstimator.method)
    kt_gap = result if isinstance(result, GapResult) and result.roots else None
    has_kt_fit = bool(kt_gap and kt_gap.fit and estimate.value)
    if not (panel_count := bool(kt_gap) + has_kt_fit + len(others)):
        return
    grid = sheet.row(panel_count)
    if kt_gap:
        _draw_roots(
            sheet, grid.pop(0), kt_gap.roots, kt_gap.value if has_kt_fit else None, estimate
        )
        if has_kt_fit:
            _draw_gap_fit(sheet, grid.pop(0), kt_gap)
    for axes, transition in zip(grid, others, strict=True):
        _draw_roots(sheet, axes, transition.roots, transition.value, estimate)
        set_title(axes, capitalise_sentence(transition.name))


def _draw_roots(
    sheet: Sheet, axes: Axes, roots: Sequence[Root], value: Value | None, estimate: Estimate
) -> None:
    points = [(1 / r.torus.count_tilted_cells(r.tilt or 0), r.temperature, r.error) for r in roots]
    axes.errorbar(*np.transpose(points), linestyle="", label="Roots", **mark(0))
    axes.set(xlabel="$1/L^2$", ylabel=sheet.label("temperature"))
    axes.locator_params("x", nbins=5)
    if value:
        label = f"Infinite size: {format_temperature(value, estimate)}"
        axes.errorbar(0, *value, linestyle="", label=label, **mark(1))
    _add_legend_clear_of_data(axes)


def _add_legend_clear_of_data(axes: Axes) -> None:
    low, high = axes.get_ylim()
    axes.set_ylim(low, high + (high - low) / 4)  # a legend does not avoid error bars by itself
    legend(axes, loc="upper left")


def _draw_gap_fit(sheet: Sheet, axes: Axes, result: GapResult) -> None:
    fit = result.fit
    assert fit is not None
    areas = np.r_[0, fit.sizes**-2.0]
    fitted = 1e3 * np.r_[0, (fit.values - fit.residuals)[::-1]]
    axes.plot(np.sort(areas), fitted, color="0.35", label=f"{fit.law} with its corrections")
    label, gaps = f"Interpolated to {sheet.at(fit.beta, 6)}", 1e3 * fit.values
    axes.errorbar(areas[1:], gaps, 1e3 * fit.errors, linestyle="", label=label, **mark(0))
    axes.set(xlabel="$1/L^2$", ylabel="Gap / $10^{-3}$")
    _add_legend_clear_of_data(axes)


def ising(sheet: Sheet, series: Series) -> None:
    """The crossings of each discrete order's ratios."""
    estimate = sheet.scan.series_results[series]
    panels = [
        (leaf.inputs.curves, fit, name)
        for leaf in sheet.scan.analyses[series].leaves
        if (fit := leaf.get_fit(IsingResult)).binder_curves
        for name in fit.ratio_names
    ]
    grid = sheet.row(len(panels), 2.9) if panels else []
    for axes, (by_size, fit, name) in zip(grid, panels, strict=True):
        low, high = fit.binder_curves[-1].curve.low, fit.binder_curves[-1].curve.high
        if fit.value and fit.beta:
            reach = 1 / fit.curves[-2].geometry.sites ** 0.5
            low, high = fit.beta * np.exp([-reach, reach])
        betas = np.linspace(low, high, 80)
        for index, curves in enumerate(by_size):
            if curve := curves.get(name):
                band(axes, sheet.place(betas), read_along(curve, betas), mark(index)["color"])
                axes.plot([], [], color=mark(index)["color"], label=f"L = {curves.size}")
        if fit.value:
            sheet.shade_interval(axes, fit.value, f"T = {format_temperature(fit.value, estimate)}")
        ratio = "Binder cumulant" if name == fit.ratio_names[0] else "ξ / L"
        order = get_order_label(fit.order or "", estimate)
        axes.set(xlabel=sheet.label(sheet.axis), ylabel=typeset_label(f"{ratio} of {order}"))
        axes.locator_params("x", nbins=5)
        legend_above(axes)


def histogram(sheet: Sheet, series: Series) -> None:
    result = sheet.scan.analyses[series].get_fit(FirstOrderResult)
    if not result.discontinuity or (edges := get_energy_bins(series.hamiltonian)) is None:
        return
    (axes,), energies = sheet.column(), (edges[1:] + edges[:-1]) / 2
    by_evidence = {id(s.summary.coexistence): s for s in sheet.scan.points_of(series) if s.summary}
    for index, each in enumerate(result.balanced):
        measurement = by_evidence[id(each)].load_measurement()
        assert measurement is not None
        tilt = (measurement.beta - each.beta.value) * each.sites * (energies - each.peaks[0].value)
        shares = measurement.blocks[HISTOGRAM].sum(0) * np.exp(tilt.clip(max=50))
        density = np.where(shares > 1e-3 * shares.max(), shares / shares.sum(), np.nan)
        label = f"L = {each.size}, {sheet.at(each.beta.value)}"
        axes.plot(energies, density / np.diff(edges), color=mark(index)["color"], label=label)
    axes.set(xlabel=sheet.label("energy"), ylabel="Probability density", ylim=(0, None))
    legend(axes)
