"""T_KT on the square lattice with no random number, and with none of cansweep's methods.

    python -m benchmarks.transfer [STATES ...]

In the basis of bond currents, a ring's transfer matrix conserves their sum Q. At T_KT its largest
eigenvalue with Q = 2 equals that with Q = 0 and a half turn at the seam, up to a / L^2 (Nomura and
Kitazawa, cond-mat/9711294). Each ring is two like arcs. An arc grows by a site at a time, and keeps
the states that weigh most in the ring's eigenvector, as in a density-matrix renormalisation.
"""

import argparse
import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.sparse.linalg import LinearOperator, eigsh
from scipy.special import iv

from benchmarks.common import row, table
from cansweep.common.arrays import Floats

# A beta near the transition, and the Fourier coefficients of a bond's weight.
MODELS: dict[str, tuple[float, Callable[[int, float], float]]] = {
    "xy": (1.1198, lambda n, beta: iv(n, beta) / iv(0, beta)),
    "villain": (0.7515, lambda n, beta: math.exp(-n * n / (2 * beta))),
}
SIZES = np.arange(4, 21, 2)
STEP = 1e-3  # of beta, for the slopes
CURRENTS = range(-5, 6)  # a larger one has a chance of about 1e-10
ENDS = [(a, b) for a, b in itertools.product(CURRENTS, CURRENTS) if a * a + b * b <= 34]


@dataclass
class Arc:
    """Its states are grouped by their sum of currents q, and sorted by weight."""

    # By the currents that enter and leave along the ring, and q. It leads to q + enter - leave.
    matrices: dict[tuple[int, int, int], Floats]
    weights: dict[int, Floats]
    guess: dict[int, Floats]  # a product state, from which the eigenvector is sought


def grown(arc: Arc | None, bond: dict[int, float], states: int) -> Arc:
    """With one more site, in the likeliest products of its current and the arc's states."""
    if arc is None:
        site = {
            (a, b, n): np.array([[math.sqrt(bond[n] * bond[n + a - b])]])
            for (a, b), n in itertools.product(ENDS, CURRENTS)
            if n + a - b in bond
        }
        alone = {n: np.array([weight]) for n, weight in bond.items()}
        return Arc(site, alone, alone)
    products = {(q, n): w * bond[n] ** 1.3 for q, w in arc.weights.items() for n in CURRENTS}
    least = np.sort(np.concatenate(list(products.values())))[::-1][:states][-1]
    parts: dict[int, list[tuple[int, int, slice]]] = {}  # the current, the count, and their place
    for (q, n), each in products.items():
        if count := int((each >= least * (1 - 1e-6)).sum()):
            own = parts.setdefault(q + n, [])
            start = own[-1][2].stop if own else 0
            own.append((n, count, slice(start, start + count)))
    matrices = {}
    for (a, b), q in itertools.product(ENDS, parts):
        if (onward := parts.get(q + a - b)) is None:
            continue
        matrix = matrices[a, b, q] = np.zeros((onward[-1][2].stop, parts[q][-1][2].stop))
        for (n, count, columns), (m, other, rows) in itertools.product(parts[q], onward):
            if (inner := arc.matrices.get((a, m - n + b, q - n))) is not None:
                factor = bond[m - n + b] * math.sqrt(bond[n] * bond[m])
                matrix[rows, columns] = factor * inner[:other, :count]
    guess = {
        q: np.concatenate([bond[n] * arc.guess[q - n][:count] for n, count, _ in own])
        for q, own in parts.items()
    }
    return Arc(matrices, {}, guess)


def leading(
    arc: Arc, bond: dict[int, float], total: int, sign: int
) -> tuple[float, dict[int, Floats]]:
    """A ring's largest eigenvalue with Q = `total`, and its vector by the first arc's q."""
    start = {
        q: np.outer(g, arc.guess[total - q]) for q, g in arc.guess.items() if total - q in arc.guess
    }
    cuts = np.cumsum([each.size for each in start.values()])

    def shaped(vector: Floats) -> dict[int, Floats]:
        pieces = zip(start.items(), np.split(vector, cuts[:-1]), strict=True)
        return {q: piece.reshape(like.shape) for (q, like), piece in pieces}

    def transferred(vector: Floats) -> Floats:
        result = np.zeros(cuts[-1])
        before, after = shaped(vector), shaped(result)
        for (a, b), q in itertools.product(ENDS, before):
            if q + a - b in after:
                both = arc.matrices[a, b, q] @ before[q] @ arc.matrices[b, a, total - q].T
                after[q + a - b] += sign**a * bond[a] * bond[b] * both
        return result

    first = np.concatenate([each.ravel() for each in start.values()])
    operator = LinearOperator((cuts[-1], cuts[-1]), transferred, dtype=float)
    (value,), vector = eigsh(operator, 1, which="LA", v0=first, ncv=min(8, cuts[-1]), tol=3e-6)
    return math.log(value), shaped(vector[:, 0])


def pruned(arc: Arc, vector: dict[int, Floats], states: int) -> Arc:
    """In the eigenvectors of its density matrix."""
    found = {q: np.linalg.svd(part, full_matrices=False)[:2] for q, part in vector.items()}
    least = np.sort(np.concatenate([roots for _, roots in found.values()]))[::-1][:states][-1]
    kept = {q: roots >= least * (1 - 1e-6) for q, (_, roots) in found.items()}
    bases = {q: found[q][0][:, each] for q, each in kept.items() if each.any()}
    matrices = {
        (a, b, q): bases[q + a - b].T @ matrix @ bases[q]
        for (a, b, q), matrix in arc.matrices.items()
        if q in bases and q + a - b in bases
    }
    weights = {q: found[q][1][kept[q]] ** 2 for q in bases}
    return Arc(matrices, weights, {q: basis.T @ arc.guess[q] for q, basis in bases.items()})


def levels(bond: dict[int, float], total: int, sign: int, states: int) -> Iterator[float]:
    """The eigenvalue's logarithm on rings of 4, 6, 8, ... sites."""
    arc = grown(None, bond, states)
    while True:
        arc = grown(arc, bond, 3 * states)
        level, vector = leading(arc, bond, total, sign)
        yield level
        arc = pruned(arc, vector, states)


@cache  # the slopes serve every number of states
def splittings(model: str, beta: float, states: int) -> Floats:
    """The difference of the two scaling dimensions on each of `SIZES`."""
    bond = {n: float(MODELS[model][1](n, beta)) for n in CURRENTS}
    both = zip(SIZES, levels(bond, 2, 1, states), levels(bond, 0, -1, states), strict=False)
    return np.array([size * (charged - turned) / math.tau for size, charged, turned in both])


def extrapolated(model: str, states: int) -> dict[str, float]:
    """T_KT from the rings of 10 sites or more, for each form of the correction."""
    beta, sizes, log = MODELS[model][0], SIZES.astype(float), np.log(4 * SIZES)
    above, below = (splittings(model, beta + step, 200) for step in (STEP, -STEP))
    values, slopes = splittings(model, beta, states), (above - below) / (2 * STEP)
    forms = {
        "1/L⁴": [sizes**-4],
        "1/L⁴, 1/L⁶": [sizes**-4, sizes**-6],
        "1/L⁴, 1/(L² ln 4L)": [sizes**-4, sizes**-2 / log],
        "1/L⁴, ln(4L)/L⁴": [sizes**-4, sizes**-4 * log],
    }
    found, used = {}, sizes >= 10
    for name, terms in forms.items():
        design = np.transpose([slopes, sizes**-2, *terms])
        found[name] = 1 / (beta - np.linalg.lstsq(design[used], values[used])[0][0])
    return found


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("states", nargs="*", type=int, default=[400, 800], metavar="STATES")
    table("Model", "States kept", "Terms beyond 1/L²", "T_KT")
    for model, states in itertools.product(MODELS, parser.parse_args().states):
        for name, temperature in extrapolated(model, states).items():
            row([model, states, name, f"{temperature:.7f}"])


if __name__ == "__main__":
    main()
