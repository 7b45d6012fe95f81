"""Typical configurations: the domains of a magnet's order, or planar spins and their vortices."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import hsv_to_rgb, to_rgba_array
from scipy.ndimage import uniform_filter

from cansweep.common.arrays import Floats
from cansweep.common.sequences import select_evenly
from cansweep.models.ground_state import Order, find_ground_state
from cansweep.models.order_parameters import OrderParameter
from cansweep.models.point import Series
from cansweep.report.style import COLOURS, Sheet, set_title
from cansweep.scan.points import StoredPoint
from cansweep.scan.results.documents import SeriesResult
from cansweep.scan.results.findings import capitalise_sentence, get_order_label
from cansweep.scan.results.selection import has_checkpoint

if TYPE_CHECKING:
    from torch import Tensor

    from cansweep.models.spin_model import SpinModel

_MOST_ARROWS = 40  # along a side
_CRITICAL_RANGE = 1.1  # up to this factor above its transition, an order still has large domains


def has_domains(series: Series) -> bool:
    """Return whether the snapshots of `series` show domains, and not arrows."""
    state = find_ground_state(series.hamiltonian)
    return state.needs_survey or state.twofold or state.order is Order.AXIS


def draw_snapshots(sheet: Sheet, series: Series) -> None:
    if has_domains(series):
        points = [group[0] for group in sheet.scan.select_points(series)]
    else:
        points = _select_small_points(sheet.scan.points_of(series))
    if not points:
        return
    from cansweep.scan.draws import PointSampler  # torch is slow to load

    result = sheet.scan.series_results[series]
    for axes, stored in zip(sheet.row(len(points), 2.3, across=3), points, strict=True):
        sampler, point = PointSampler(stored), stored.point
        model, spins = sampler.model, sampler.draw_snapshot()
        title = f"L = {point.torus}, {sheet.at(point.beta)}" + " (biased)" * (not stored.trusted)
        if has_domains(series) and (order := _select_order(model, result, point.temperature)):
            _draw_domains(axes, model, order, spins)
            title = f"{capitalise_sentence(get_order_label(order.name, result))}\n{title}"
        else:
            _draw_arrows(axes, model, spins)
        if not has_domains(series):
            _draw_vortices(axes, model, spins)
        axes.set(xticks=[], yticks=[], aspect=1)
        set_title(axes, title)


def _select_small_points(points: list[StoredPoint]) -> list[StoredPoint]:
    """Return up to three of `points`, of one size at which arrows can be told apart."""
    points = [
        stored
        for stored in points
        if stored.point.disorder <= 1 and max(stored.point.torus) <= _MOST_ARROWS
        if has_checkpoint(stored)
    ]
    sizes = [stored.point.torus for stored in points]
    size = max(sizes, key=lambda s: (min(sizes.count(s), 3), -abs(s.cells - 256)), default=None)
    return select_evenly([stored for stored in points if stored.point.torus == size], 3)


def _select_order(
    model: "SpinModel", result: SeriesResult, temperature: float
) -> OrderParameter | None:
    """Return the order that set in last on cooling to `temperature`, or else the first to."""
    orders = {order.name: order for order in model.order_parameters}
    transitions = [each for each in result.transitions if each.order_parameter in orders]
    passed = [each for each in transitions if temperature < _CRITICAL_RANGE * each.temperature]
    names = [each.order_parameter for each in passed[-1:] + transitions]
    names += [*result.order_labels, model.graph.ground_state.order]
    return next((orders[name] for name in names if name in orders), None)


def _draw_domains(axes: Axes, model: "SpinModel", order: OrderParameter, spins: "Tensor") -> None:
    graph, size = model.graph, model.lattice.size
    density = model.compute_order_density(order, spins)[..., 0].double().numpy()
    local_order = size.cells * np.moveaxis(density, 0, -1)
    if order.component_count > 1:  # only a whole magnetic cell tells the components apart
        width = max(2, graph.ground_state.size_multiple)
        local_order = uniform_filter(local_order, (width, width, 1), mode="wrap")
    corners = np.stack(np.meshgrid(np.arange(size.x + 1), np.arange(size.y + 1)), -1)
    x, y = np.moveaxis(corners @ np.array(graph.lattice.cell.vectors), -1, 0)
    axes.pcolormesh(x, y, _convert_to_colours(local_order), rasterized=True)
    axes.set_frame_on(False)


def _convert_to_colours(local_order: Floats) -> Floats:
    """Return RGB for `local_order` [..., components], which fades to white where it vanishes."""
    length = np.linalg.norm(local_order, axis=-1).clip(max=1)
    if local_order.shape[-1] == 1:
        return np.asarray(colormaps["RdBu_r"](0.5 + 0.4 * local_order[..., 0]))[..., :3]
    if local_order.shape[-1] == 2:
        hue = np.angle(local_order @ [1, 1j]) / (2 * np.pi) % 1
        return hsv_to_rgb(np.stack([hue, 0.8 * length, np.full_like(hue, 0.95)], -1))
    largest = np.abs(local_order).argmax(-1, keepdims=True)
    colours = to_rgba_array(COLOURS)[largest[..., 0] % len(COLOURS), :3]
    colours *= np.where(np.take_along_axis(local_order, largest, -1) < 0, 0.6, 1)
    return np.asarray(1 + length[..., None] * (colours - 1))


def _draw_arrows(axes: Axes, model: "SpinModel", spins: "Tensor") -> None:
    lattice = model.lattice
    arrows = spins[:, :2, 0].numpy() * model.graph.occupied[:, None]
    axes.quiver(
        *lattice.positions.T, *arrows.T, color="0.3", pivot="middle", scale=1.2, scale_units="x"
    )


def _draw_vortices(axes: Axes, model: "SpinModel", spins: "Tensor") -> None:
    lattice, windings = model.lattice, model.compute_windings(spins)[:, 0].numpy()
    for sign, marker, colour in ((1, "o", COLOURS[1]), (-1, "s", COLOURS[0])):
        centres = lattice.plaquette_centres[sign * windings > 0.49]
        axes.plot(*centres.T, marker, color=colour, markersize=min(6, 70 / lattice.sites**0.5))
