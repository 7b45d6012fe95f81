"""Figures of every series together: the phase diagram, and how the networks did."""

import itertools
from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes

from cansweep.common.sequences import select_evenly
from cansweep.report.field_figure import draw_field_diagram, is_field_sweep
from cansweep.report.fit_figures import jump_line
from cansweep.report.style import Sheet, grouped, legend, mark
from cansweep.report.table_figure import draw_materials
from cansweep.report.units import get_coupling_units
from cansweep.scan.results.documents import torus_of
from cansweep.scan.results.scan import Scan
from cansweep.scan.results.table import Row
from cansweep.scan.store.records import TrialStatus

_FILL_STYLES = ("full", "none", "left", "top", "right", "bottom")


def phase_diagram(sheet: Sheet) -> None:
    """Against the parameter with the most values; the other varied ones make the lines."""
    if sheet.scan.is_table:
        draw_materials(sheet)
        return
    if is_field_sweep(sheet.scan):
        draw_field_diagram(sheet)
        return
    parameters, rows = sheet.scan.parameters, sheet.scan.list_transition_rows()
    counts = {
        key: len({values[key] for values in parameters.values()})
        for key in parameters[sheet.scan.series[0].label]
        if all(isinstance(values[key], int | float) for values in parameters.values())
    }
    varied = sorted((key for key in counts if counts[key] > 1), key=lambda key: -counts[key])
    if not (varied and rows):
        return
    (axes,) = sheet.column()
    rows = [row | {"temperature_error": row["error"]} for row in rows]
    names = list(dict.fromkeys(row["name"] for row in rows))
    for style, group in grouped(sorted(rows, key=lambda row: row[varied[0]]), *varied[1:]):
        for name, fill_style in zip(names, itertools.cycle(_FILL_STYLES)):
            parts = [name, *(f"{key} = {group[0][key]:g}" for key in varied[1:])]
            line = [row for row in group if row["name"] == name]
            options = {"label": ", ".join(parts), "linestyle": ":", "fillstyle": fill_style}
            sheet.plot(axes, line, "temperature", varied[0], **options, **style)
    located = {row["series"] for row in rows}
    lacking = [values[varied[0]] for label, values in parameters.items() if label not in located]
    low, high = axes.get_ylim()
    axes.plot(lacking, [low] * len(lacking), "x", color="0.35", clip_on=False)
    units = (get_coupling_units(series.model).get(varied[0]) for series in sheet.scan.series)
    if unit := next(filter(None, units), None):
        axes.set_xlabel(f"{varied[0]} ({unit})")
    axes.set(ylabel=sheet.label("temperature"), ylim=(low, high))
    legend(axes)


def training(sheet: Sheet) -> None:
    scan, (curves, quality) = sheet.scan, sheet.row(2)
    for style, group in grouped(
        [row for row in sheet.rows if row["ess"]], "series", "size", "size_y"
    ):
        sheet.plot(quality, group, "ess", label=_label(scan, group), **style)
        series = scan.series_by_label[group[0]["series"]]
        own = [
            s
            for s in scan.stored.values()
            if s.point.torus == torus_of(group[0]) and s.point.series == series
        ]
        for trial in (
            t for stored in select_evenly(own, 2) for t in stored.attempt.trials if t.training
        ):
            steps, variances = (
                [sample[key] for sample in trial.curve]
                for key in ("step", "train_log_weight_variance")
            )
            lost = trial.status in (TrialStatus.STOPPED, TrialStatus.DIVERGED)
            curves.plot(steps, variances, ":" if lost else "-", color=style["color"], linewidth=0.7)
    curves.set(xlabel="Training step", ylabel="Variance of the log weight", yscale="log")
    quality.set(ylabel="ESS", ylim=(0, 1.03))
    legend(quality)


def free_energy(sheet: Sheet) -> None:
    (axes,) = sheet.column()
    _both_estimators(sheet, axes, "free_energy", "variational_free_energy", "variational")
    legend(axes)


def estimators(sheet: Sheet) -> None:
    grid = sheet.row(2, 2.6)
    for axes, name in zip(grid, ("energy", "vortex_density"), strict=True):
        _both_estimators(sheet, axes, name, f"biased_direct_{name}", "direct (biased)")
    legend(grid[0])


def channels(sheet: Sheet) -> None:
    (axes,) = sheet.column()
    _both_estimators(sheet, axes, "helicity", "biased_direct_helicity", "direct (biased)")
    jump_line(sheet, axes)
    legend(axes)


def cost(sheet: Sheet) -> None:
    timings = [
        {"size": point.size, sheet.axis: sheet.place(point.beta), "seconds": won.seconds / won.step}
        for point, stored in sheet.scan.stored.items()
        if (won := stored.attempt.winner) and won.training
    ]
    if not timings:
        return
    by_size, by_beta = sheet.row(2, 2.4)
    sheet.plot(by_size, timings, "seconds", "size", **mark(6))
    for style, group in grouped(timings, "size"):
        sheet.plot(by_beta, group, "seconds", label=f"L = {group[0]['size']}", **style)
    for axes in (by_size, by_beta):
        axes.set(ylabel="Seconds per training step", yscale="log")
    ticks = select_evenly(sorted({timing["size"] for timing in timings}), 6)
    by_size.set(xlabel="L", xscale="log")
    by_size.set_xticks(ticks, map(str, ticks))
    by_size.set_xticks([], minor=True)
    legend(by_beta)


def _both_estimators(sheet: Sheet, axes: Axes, weighted: str, biased: str, name: str) -> None:
    for style, group in grouped(sheet.rows, "series", "size", "size_y"):
        label = _label(sheet.scan, group)
        hollow: dict[str, Any] = style | {"linestyle": ":", "fillstyle": "none", "markersize": 5}
        sheet.plot(axes, group, biased, label=f"{label}, {name}", **hollow)
        sheet.plot(axes, group, weighted, label=f"{label}, weighted", **style)


def _label(scan: Scan, group: Sequence[Row]) -> str:
    variant = scan.variants[group[0]["series"]].replace("$", r"\$")  # a label is no formula
    return ", ".join(filter(None, [f"L = {torus_of(group[0])}", variant]))
