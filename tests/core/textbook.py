"""Every kind of model, and a plain Metropolis chain on its action as a textbook would write it.

The chain shares only the geometry with the product: no series, sums, moves or derivatives.
"""

import itertools
import math
from dataclasses import replace

import numpy as np
from scipy.special import logsumexp

from cansweep.models.geometry import Size
from cansweep.models.point import Point, Series
from cansweep.models.settings import Model
from cansweep.statistics.value import Value

# -2 cos(d/2)^8, as the cosine series of a custom bond energy.
_STEEP = tuple(-math.comb(8, 4 - k) / (64 if k else 128) for k in range(5))

# Each model with a size, and a beta near its transition.
MODELS = {
    "triangular": (Model(lattice="triangular"), 4, 0.6),
    "honeycomb antiferromagnet": (Model(lattice="honeycomb", coupling=-1.0), 4, 1.3),
    "kagome": (Model(lattice="kagome", coupling=2.0), 4, 0.45),
    "open": (Model(boundary="open"), 5, 1.1),
    "anisotropic": (Model(lattice="triangular", anisotropy=0.4), 4, 1.0),
    "villain": (Model("villain", anisotropy=1.5), 4, 0.6),
    "nematic": (Model("generalised", delta=0.2), 4, 1.2),
    "threefold": (Model("generalised", delta=0.5, q=3), 4, 1.1),
    "fully frustrated": (Model(flux=0.5), 4, 2.0),
    "third of a flux": (Model(flux=1 / 3), 6, 1.8),
    "triangular antiferromagnet": (Model(lattice="triangular", coupling=-1.0), 6, 1.5),
    "diluted": (Model(dilution=0.2), 5, 1.3),
    "layers": (Model(layers=3, interlayer=0.5), 4, 0.6),
    "phi4": (Model("phi4", quartic=0.7), 4, 0.9),
    "own, diluted": (Model("steep", harmonics=_STEEP, dilution=0.1), 4, 0.9),
    "second neighbours": (Model(coupling_2=0.3), 5, 0.7),
    "competing neighbours": (Model(coupling_2=-0.2), (6, 4), 1.6),
    "all at once": (Model(anisotropy=0.5, dilution=0.1, layers=2, interlayer=0.3), 4, 1.0),
}
_WALKER_COUNT, _SWEEP_COUNT, _STEP = 160, 440, 1e-3


def generate_models(lattice):
    """Yield a model on `lattice` for each bond weight and combination of the other settings."""
    weights = [Model(), Model("villain"), Model("generalised", q=3), MODELS["own, diluted"][0]]
    choices = {
        "boundary": ["periodic", "open"],
        "coupling": [1.5, -1.0],
        "coupling_2": [0.0, -0.2],
        "anisotropy": [1.0, 0.4],
        "dilution": [0.0, 0.2],
        "layers": [1, 2],
        "flux": [0.0, 0.25] if lattice == "square" else [0.0],  # elsewhere the gauges differ
    }
    for weight, *values in itertools.product(weights, *choices.values()):
        settings = dict(zip(choices, values, strict=True))
        if not (settings["flux"] and settings["coupling"] < 0):
            yield replace(weight, lattice=lattice, interlayer=0.3, **settings)


def compute_bond_action(model, beta, d):
    if model.name == "villain":
        d = (d + np.pi) % (2 * np.pi) - np.pi
        return -logsumexp([-beta * (d - 2 * np.pi * n) ** 2 / 2 for n in range(-4, 5)], 0)
    if model.name == "generalised":
        return -beta * (model.delta * np.cos(d) + (1 - model.delta) * np.cos(model.q * d))
    return -2 * beta * np.cos(d / 2) ** 8 if model.name == "steep" else -beta * np.cos(d)


def find_pairs(lattice, max_distance):
    """Return each pair within `max_distance` once: sites, vector and boundary crossing flag."""
    layer = np.arange(lattice.sites) % len(lattice.cell.basis) // len(lattice.cell.sites)
    layer_offset, pairs = layer - layer[:, None], []
    for image in itertools.product((-1, 0, 1), repeat=2):
        x, y = (lattice.positions + image @ lattice.periods - lattice.positions[:, None]).T
        x, y = x.T.round(9), y.T.round(9)
        forward, near = (x > 0) | ((x == 0) & (y > 0)), np.hypot(x, y) < max_distance
        bonded = np.where(
            layer_offset == 0, forward & near, (layer_offset == 1) & (x == 0) & (y == 0)
        )
        wraps = np.full(bonded.sum(), any(image))
        pairs.append((*bonded.nonzero(), x[bonded], y[bonded], wraps))
    return map(np.concatenate, zip(*pairs, strict=True))


def build_textbook_action(model, graph):
    """Return the bonds' actions as a function of the field, their sites and their vectors."""
    lattice = graph.lattice
    starts, ends, x, y, wraps = find_pairs(lattice, 1.8 if model.coupling_2 else 1.1)
    kept = graph.occupied[starts] & graph.occupied[ends] & ~(wraps & (model.boundary == "open"))
    starts, ends, x, y = starts[kept], ends[kept], x[kept, None], y[kept, None]
    first = np.pi / 6 if model.lattice == "honeycomb" else 0  # the first bond's direction
    slanted = np.abs(np.sin(np.arctan2(y, x) - first)) > 0.1
    coupling = model.coupling * np.where(slanted, model.anisotropy, 1)
    coupling = np.where(np.hypot(x, y) > 1.1, model.coupling_2, coupling)
    coupling = np.where(np.hypot(x, y) > 0.1, coupling, model.interlayer)
    shift = 2 * np.pi * model.flux * (lattice.positions[starts, :1] + x / 2) * y
    shift += np.pi * (coupling < 0)
    coupling = abs(coupling)

    def compute_actions(field, beta, twist=0):
        products = field[ends] * field[starts].conj()
        return compute_bond_action(
            model, beta * coupling, np.angle(products) - shift + twist
        ) * abs(products)

    return compute_actions, starts, ends, x, y


def run_textbook_chain(model, size, beta):
    graph = Point.on(Series(model), Size.of(size), beta, int(model.dilution > 0)).graph
    lattice, rng = graph.lattice, np.random.default_rng(1)
    compute_bond_actions, starts, ends, x, y = build_textbook_action(model, graph)
    incidence = np.zeros((lattice.sites, len(starts)))
    incidence[starts, range(len(starts))] = incidence[ends, range(len(starts))] = 1

    def compute_actions(field, beta=beta, twist=0):
        return compute_bond_actions(field, beta, twist)

    def compute_local_action(field):
        square = abs(field) ** 2
        return incidence @ compute_actions(field) + square + model.quartic * (square - 1) ** 2

    field, samples = np.exp(2j * np.pi * rng.random((lattice.sites, _WALKER_COUNT))), []
    for sweep in range(_SWEEP_COUNT):
        for sites in lattice.colours:
            proposal, shape = field.copy(), field[sites].shape
            proposal[sites] *= np.exp(1j * rng.uniform(-1, 1, shape) * (3 if sweep % 2 else 1.5))
            if model.name == "phi4":
                proposal[sites] += rng.uniform(-0.5, 0.5, (*shape, 2)) @ [1, 1j]
            accepted = (
                rng.random(shape)
                < np.exp(compute_local_action(field) - compute_local_action(proposal))[sites]
            )
            field[sites] = np.where(accepted, proposal[sites], field[sites])
        if sweep >= 160 and sweep % 4 == 0:
            action, sample = compute_actions(field).sum(0), {}
            hot, cold = (compute_actions(field, beta + step).sum(0) for step in (-_STEP, _STEP))
            sample["energy"] = (cold - hot) / (2 * _STEP * lattice.sites)
            for name, displacement in (("helicity_x", x), ("helicity_y", y)):
                twisted = (
                    compute_actions(field, twist=t * displacement).sum(0) for t in (-_STEP, _STEP)
                )
                second_difference = 2 - sum(np.exp(action - value) for value in twisted)
                sample[name] = second_difference / (beta * _STEP**2 * lattice.area)
            samples.append(sample | _compute_order_parameter(model, graph, field))
    means = {name: np.mean([sample[name] for sample in samples], 0) for name in samples[0]}
    if model.boundary == "open":
        del means["helicity_x"], means["helicity_y"]
    return {name: Value(v.mean(), v.std() / math.sqrt(_WALKER_COUNT)) for name, v in means.items()}


def _compute_order_parameter(model, graph, field):
    lattice, size = graph.lattice, graph.size.x
    if model.flux == 0.5:
        grid, column = field.reshape(size, size, -1), np.arange(size)[:, None]
        right = (np.roll(grid, -1, 1) * grid.conj()).imag
        up = (np.roll(grid, -1, 0) * grid.conj()).imag * (-1) ** column
        curl = right + np.roll(up, -1, 1) - np.roll(right, -1, 0) - up
        return {
            "chirality": abs((curl * (-1) ** (column + column[..., None])).mean((0, 1))) / 8**0.5
        }
    if model.flux or (model.coupling < 0 and model.lattice == "triangular"):
        return {}
    signs = graph.occupied * (np.sign(model.coupling) ** np.arange(lattice.sites))
    return {"susceptibility": abs(signs @ field) ** 2 / lattice.sites}
