"""Figures of one series' observables. Each draws nothing until it has its data."""

import numpy as np

from cansweep.common.sequences import select_evenly
from cansweep.models.point import Series
from cansweep.observables.registry import OBSERVABLES
from cansweep.report.curves import draw_curves
from cansweep.report.magnet_figures import has_order_figures
from cansweep.report.snapshots import has_domains
from cansweep.report.style import Sheet, band, grouped, legend
from cansweep.scan.points import PointStatus
from cansweep.scan.results.disorder import over_disorder
from cansweep.scan.results.documents import torus_of
from cansweep.scan.results.table import correlation_rows

_PANELS = [name for name, entry in OBSERVABLES.items() if entry.exported and entry.plotted]
_INTEGRATED_PANELS = ("free_energy", "entropy")
_MAGNET_FIGURES = ("magnetisation", "order_parameter", "order_susceptibility")
_MAGNETISATION_COMPONENTS = ("magnetisation_x", "magnetisation_y", "magnetisation_z")
_PLANAR_PANELS = ("vortex_density", "susceptibility", "binder", "correlation_length", "eta")
_ISING_PANELS = ("ising_susceptibility", "ising_binder", "ising_correlation_ratio")


def observables(sheet: Sheet, series: Series) -> None:
    is_integrated = sheet.scan.free_energies.is_integrated(series)
    omitted = _list_omitted_panels(sheet, series) + _INTEGRATED_PANELS * is_integrated
    names = [
        name
        for name in _PANELS
        if name not in omitted and any(row.get(name) is not None for row in sheet.rows)
    ]
    if not names:
        return
    draw_curves(sheet, series, grid := sheet.row(len(names), 1.9, across=3), names)
    for axes in grid:  # a search's first points are very hot
        if sheet.axis == "temperature" and axes.dataLim.x1 > 3.3 * axes.dataLim.x0:
            axes.set_xscale("log")
            axes.xaxis.set_major_formatter("{x:g}")
            axes.xaxis.set_minor_formatter(lambda x, _: f"{x:g}" * (f"{x:e}"[0] in "25"))
    legend(grid[0])


def draw_entropy(sheet: Sheet, series: Series) -> None:
    """Draw the curves that are integrated from a network's ln Z, if `series` has any."""
    scan = sheet.scan
    names = [*_INTEGRATED_PANELS] if scan.free_energies.is_integrated(series) else []
    has_network = any(s.trusted and s.sampler.has_network for s in scan.points_of(series))
    names += (
        ["entropy_change"] if (names or has_network) and series in scan.reference_series else []
    )
    rows = scan.list_curve_rows(series) if names else []
    names = [name for name in names if any(row.get(name) is not None for row in rows)]
    if not names:
        return
    grid = sheet.row(len(names), 2.1, across=3)
    for axes, name in zip(grid, names, strict=True):
        for style, group in grouped(rows, "size", "size_y"):
            keys = "beta", name, f"{name}_error"
            table = np.array([[row.get(key) for key in keys] for row in group], float)
            # There are no rows where reweighting does not reach, and NaN interrupts the curve.
            steps = np.diff(np.log(table[:, 0]))
            table = np.insert(table, 1 + np.flatnonzero(steps > steps.sum() / 100), np.nan, 0)
            band(axes, sheet.place(table[:, 0]), table[:, 1:].T, style["color"])
            axes.plot([], [], color=style["color"], label=f"L = {torus_of(group[0])}")
        label = "Entropy change ΔS per site" if name == "entropy_change" else sheet.label(name)
        axes.set(xlabel=sheet.label(sheet.axis), ylabel=label)
    legend(grid[0])


def correlation(sheet: Sheet, series: Series) -> None:
    trusted = [row for row in sheet.rows if row["status"] == PointStatus.OK]
    size = max(map(torus_of, trusted), default=None)
    betas = select_evenly([row["beta"] for row in trusted if torus_of(row) == size], 5)
    points = sheet.scan.points_of(series)
    shown = [s for s in points if s.point.torus == size and s.point.beta in betas]
    values = over_disorder([row for stored in shown for row in correlation_rows(stored)])
    resolved = [
        r for r in values if r["distance"] and r["correlation"] > 2 * r["correlation_error"]
    ]
    if not resolved:
        return
    (axes,) = sheet.column()
    for style, group in grouped(resolved, "beta"):
        label = sheet.at(group[0]["beta"])
        sheet.plot(axes, group, "correlation", "distance", label=label, linestyle="-", **style)
    axes.set(xlabel=f"Distance (L = {size})", ylabel="Spin correlation", xscale="log", yscale="log")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter("{x:g}")
        axis.set_minor_formatter("{x:g}" if np.ptp(np.log10(axis.get_data_interval())) < 1 else "")
    legend(axes)


def _list_omitted_panels(sheet: Sheet, series: Series) -> tuple[str, ...]:
    """Return the observables that other figures show, or that do not describe `series`."""
    if not has_order_figures(sheet.scan.series_results[series]):
        return ()
    # Without a field, a signed component shows only which state each chain happened to choose.
    has_field = series.hamiltonian.coefficients.fields.any()
    omitted = _MAGNET_FIGURES + _MAGNETISATION_COMPONENTS * (not has_field)
    return omitted + (_PLANAR_PANELS + _ISING_PANELS) * has_domains(series)
