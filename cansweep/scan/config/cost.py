"""The core-seconds that one point's training and measuring take, to about a factor of two.

The constants are fitted to one AVX2 core. One with AVX-512 is faster, by less than that factor.
"""

from functools import lru_cache

from cansweep.analysis.prediction import predict_transitions
from cansweep.models.boundary_conditions import ALL_BOUNDARIES, BOUNDARIES
from cansweep.models.ground_state import find_ground_state
from cansweep.models.hamiltonian import Hamiltonian
from cansweep.models.point import Point
from cansweep.networks.registry import NETWORKS
from cansweep.sampling.network.walkers import WALKER_COUNT, get_walker_limit
from cansweep.sampling.registry import SAMPLERS
from cansweep.sampling.tasks import TrialConfig
from cansweep.scan.config.schema import Config
from cansweep.statistics.blocks import CHAINS, MIN_BLOCKS

STARTUP_SECONDS = 10.0  # of Ray and its workers
_ERROR_OF_LEAST_BLOCKS = 3e-4  # of the helicity, over the energy scale; much the same at all sizes
_LOG_Z_SECONDS = 1.1  # of a network's fewest blocks at a boundary point, at any size
_CHAIN_SETUP_SECONDS = 0.06
_RATIO_COST_FACTOR = 5  # of the chains under all boundaries, over those of a periodic point
_EASY_PLANE_FACTOR = 2.5  # three components give a noisier helicity, in slower cycles
_PLAIN_CYCLE_SECONDS = 4e-9  # of one site and walker of the square XY model


def estimate_point_seconds(
    config: Config, point: Point, source: Point | None, sampler_name: str = ""
) -> float:
    """Return the time until `point` settles, by `sampler_name` or else the config's first choice.

    A network's training starts from that of `source`.
    """
    sampler = SAMPLERS[sampler_name or config.samplers_for(point)[0]]
    recipes = sampler.build_trial_configs(point, config.sampler_options, source)
    if point.seams in BOUNDARIES:
        return _estimate_training_seconds(point, recipes) + _LOG_Z_SECONDS
    seconds = _estimate_measuring_seconds(config, point, recipes[0])
    factor = _RATIO_COST_FACTOR if point.seams == ALL_BOUNDARIES else 1
    return _estimate_training_seconds(point, recipes) + factor * seconds


def compute_relative_cycle_cost(point: Point) -> float:
    """Return the time of a cycle per site at `point`, over that of the square XY model."""
    return _get_cycle_seconds(point) / _PLAIN_CYCLE_SECONDS


def _get_cycle_seconds(point: Point) -> float:
    """Of one site."""
    return _cycle_seconds(point.hamiltonian, _count_harmonics(point))


def _count_harmonics(point: Point) -> int:
    """Beta J is rounded for the cache, as Villain's series is slow to count."""
    coupling = point.hamiltonian.bonds[0].coupling
    return _count_terms(point.hamiltonian, float(f"{point.beta * coupling:.2g}"))


def _estimate_training_seconds(point: Point, recipes: list[TrialConfig]) -> float:
    total = 0.0
    for rank, recipe in enumerate(recipes):
        if (shape := recipe.shape) and (training := recipe.training):
            per_draw = NETWORKS[shape.name].site_seconds(shape) * point.sites
            reached = 0.6 if rank else 1  # most later trials are stopped early
            total += 0.1 + reached * training.steps * (5.5e-3 + per_draw * training.batch)
    return total


def _estimate_measuring_seconds(config: Config, point: Point, recipe: TrialConfig) -> float:
    hamiltonian, sites = point.hamiltonian, point.sites
    scale = hamiltonian.energy_scale
    cycles = max(WALKER_COUNT * 512, 8 * sites)  # of all the walkers in a batch
    per_site = _get_cycle_seconds(point)
    if not recipe.shape:
        # Chains equilibrate and measure for some hundred times their memory, which clusters cut.
        memory = sites / 20 if find_ground_state(hamiltonian).frustrated else min(20, sites / 50)
        if hamiltonian.potential.narrow:  # near a first-order transition, chains tunnel slowly
            memory = sites / 4
        least = CHAINS * max(1000, 100 * memory) * sites * per_site
        if hamiltonian.spin_space.has_axis and predict_transitions(hamiltonian).has_crossings:
            least *= _EASY_PLANE_FACTOR
        noisier = 3 if hamiltonian.potential.aligning else 12  # bonds hop slowly between wells
        return _CHAIN_SETUP_SECONDS + least * (1 if point.seams else _more(config, point, noisier))
    if recipe.shape.beta:
        # A batch cools some 125 draws, and its walkers then measure for as long again.
        cycles = 250 * _cooling_cycles(hamiltonian, sites, scale * (point.beta - recipe.shape.beta))
        per_site *= 1.5  # every cycle has more Metropolis steps
    else:
        cycles = cycles * get_walker_limit(_count_harmonics(point)) // WALKER_COUNT
    least = 0.45 + MIN_BLOCKS * cycles * sites * per_site
    return least * _more(config, point)


def _more(config: Config, point: Point, noisier: float = 1) -> float:
    """How many times its fewest blocks a point needs."""
    hamiltonian = point.hamiltonian
    error = noisier * _ERROR_OF_LEAST_BLOCKS * hamiltonian.energy_scale
    error *= 1 if hamiltonian.potential.aligning else 3
    return max(1, error / config.helicity_error(point.series.model)) ** 2


def _cooling_cycles(hamiltonian: Hamiltonian, sites: int, span: float) -> int:
    """They grow with the span in beta until the lattice freezes, and where a well traps bonds."""
    potential = hamiltonian.potential
    trapping = 0 if potential.aligning else potential.gap / potential.depth
    return max(128, round(4 * sites * min(2, span**2) * (1 + 1.5 * trapping)))


@lru_cache(maxsize=1024)
def _count_terms(hamiltonian: Hamiltonian, beta_coupling: float) -> int:
    return hamiltonian.potential.count_harmonics(beta_coupling)


@lru_cache(maxsize=1024)
def _cycle_seconds(hamiltonian: Hamiltonian, harmonics: int) -> float:
    factor = 1 if hamiltonian.plain else 1.8 if harmonics == 1 else 4 + harmonics / 2
    bonds_per_site = len(hamiltonian.bonds) / len(hamiltonian.cell.basis)
    return _PLAIN_CYCLE_SECONDS * factor * (1 + 0.22 * max(0, bonds_per_site - 2))
