"""The form of `multiscale` that assumes no symmetry: any term, on the sphere, circle or clock.

A site's conditional is a mixture of densities exp(natural . s). A geometry network turns the site's
context into matrices, which project the context's spins onto a few vectors. A perceptron reads
their components and scalar products, and combines them into the natural parameters. Training
starts from the conditionals of `gaussian.GaussianModel`.
"""

import math
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot, silu

from cansweep.kernels.cartesian_draws import (
    CHANNEL_SCALARS,
    PROJECTIONS,
    CartesianPlan,
    draw_cartesian_lattices,
)
from cansweep.kernels.draws import BLOCK
from cansweep.kernels.launch import Groups
from cansweep.kernels.tables import build_row_table
from cansweep.models.graph import Graph
from cansweep.models.spin_model import SpinModel
from cansweep.networks import von_mises
from cansweep.networks.base import Network
from cansweep.networks.first_site import TabulatedSpin
from cansweep.networks.gaussian import GaussianModel
from cansweep.networks.layers import build_scaled_layer, pack_layer
from cansweep.networks.registry import is_translation_invariant
from cansweep.networks.sequence import SiteOrder, compute_distances, order_sites
from cansweep.networks.symmetry_group import SymmetryGroup

_GEOMETRY_WIDTH = 32


class _Layer(NamedTuple):
    weight: Tensor  # [patterns, outputs, inputs]; without the first axis if all patterns share it
    bias: Tensor  # [patterns, outputs, 1]


class CartesianMultiscale(Network):
    """See `base.Network` for the methods. Spins have d components."""

    sites: Tensor
    context: Tensor
    pattern: Tensor
    site_rows: Tensor
    context_rows: Tensor
    passes: Tensor
    features: Tensor  # [patterns, seen, features]
    envelope: Tensor  # [patterns, seen, 1]
    transport: Tensor  # [patterns, seen, d, d]: the normalised correlation with each earlier site
    gaussian_weights: Tensor  # [patterns, seen, d, d]
    gaussian_bias: Tensor  # [patterns, d]
    scales: Tensor  # as in `CartesianPlan`
    prior: Tensor  # [patterns, channel outputs]
    own_projections: Tensor  # [channels]

    def __init__(
        self, model: SpinModel, beta: float, channels: int, width: int = 32, seen: int = 20
    ) -> None:
        super().__init__(model, beta)
        self.channels, self.width, count = channels, width, model.components
        self.state_count = model.hamiltonian.spin_space.state_count
        self.bytes_per_site = 4 * (
            count * seen + 5 * width + (40 + self.state_count) * channels + 200
        )
        self.sampling_bytes_per_site = 64
        order, self.symmetry_group = _analyse_graph(model.graph, seen)
        gaussian, self.first_site = GaussianModel(model.graph, beta), order.first
        for name, table in _build_tables(model.graph, order, gaussian, channels).items():
            self.register_buffer(name, table, persistent=False)
        first = np.array(order.first)
        self.first_spin = TabulatedSpin(
            model.hamiltonian, gaussian.get_means(first), gaussian.get_covariances(first, first)
        )

        build_layer = partial(build_scaled_layer, _GEOMETRY_WIDTH)
        self.encoder = nn.Sequential(
            nn.Linear(self.features.shape[2], _GEOMETRY_WIDTH),
            nn.SiLU(),
            build_layer(_GEOMETRY_WIDTH),
            nn.SiLU(),
        )
        self.pooling, self.feedback = build_layer(_GEOMETRY_WIDTH), build_layer(_GEOMETRY_WIDTH)
        self.scalar_weights = build_layer(PROJECTIONS)
        self.scalar_weights.weight.data *= 8  # else the perceptron starts out nearly linear
        self.scalar_weights.weight.data[0] = self.scalar_weights.bias.data[0] = 0
        self.tensor_weights = build_layer(PROJECTIONS * count**2, 0)
        self.pattern_terms = build_layer(3 * width + (count + 1) * PROJECTIONS, 0)
        self.input_layer = nn.Linear((count + 2) * PROJECTIONS, width, bias=False)
        self.hidden_layer = nn.Linear(width, width, bias=False)
        self.gate_layer = nn.Linear(width, PROJECTIONS, bias=False)
        # The first axis of these runs over the channels; see `Network.inherit`.
        self.channel_terms = build_layer(channels * (CHANNEL_SCALARS + count), 0.1)
        self.channel_layer = nn.Linear(width, channels * (CHANNEL_SCALARS + count), bias=False)
        self.gate_layer.weight.data *= 0.1
        self.channel_layer.weight.data *= 0.1

    @torch.no_grad()
    def sample(self, count: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        groups, (plan, scratch) = Groups(count, self.device, whole_warps=True), self._build_plan()
        spins = groups.zeros(self.model.lattice.sites, self.model.components)
        densities = groups.zeros(len(self.sites))
        first, first_log_prob = self.first_spin.sample(count, generator)
        spins[:, self.first_site] = groups.pack(first)
        groups.run(
            draw_cartesian_lattices, plan, spins, densities, generator=generator, scratch=scratch
        )
        log_prob = groups.unpack(densities.log_().sum(1, dtype=torch.float64))
        return groups.unpack(spins).contiguous(), log_prob + first_log_prob

    def log_prob(self, spins: Tensor) -> Tensor:
        naturals, logits = self.compute_conditionals(spins)
        exponents = (naturals * spins.index_select(0, self.sites)[:, None]).sum(2)
        terms = exponents + logits - self._compute_log_normalisers(naturals)
        first_log_prob = self.first_spin.log_prob(spins[self.first_site])
        return terms.logsumexp(1).sum(0, dtype=torch.float64) + first_log_prob

    def compute_conditionals(self, spins: Tensor) -> tuple[Tensor, Tensor]:
        """Return the natural parameters [sites, channels, d, batch] and the log mixture weights.

        They are those of each of `self.sites`, given the `spins` before it.
        """
        site_count, batch = len(self.sites), spins.shape[2]
        projection, first, second, last = self._build_layers()
        earlier = spins.index_select(0, self.context.flatten()).view(site_count, -1, batch)
        projected = self._apply_layer(projection, earlier)
        vectors = projected.view(site_count, PROJECTIONS, -1, batch)
        products = (vectors * vectors).sum(2), (vectors * vectors[:, :1]).sum(2)
        hidden = silu(self._apply_layer(first, torch.cat([projected, *products], 1)))
        outputs = self._apply_layer(last, silu(self._apply_layer(second, hidden)))
        gates, by_channel = outputs.split([PROJECTIONS, outputs.shape[1] - PROJECTIONS], 1)
        logits, sharpness, own_gates, shifts = by_channel.unflatten(1, (self.channels, -1)).split(
            [1, 1, 1, self.model.components], 2
        )
        scales = self.scales.index_select(0, self.pattern)[..., None, None]
        stiffness, amplitude = scales.split(1, 1)
        correction = (gates[:, :, None] * vectors).sum(1, keepdim=True)
        field = torch.addcmul(stiffness * vectors[:, :1], amplitude, correction)
        shifts = torch.addcmul(shifts, own_gates, vectors.index_select(1, self.own_projections))
        return torch.addcmul(amplitude * shifts, sharpness, field), logits[:, :, 0].log_softmax(1)

    def _compute_log_normalisers(self, naturals: Tensor) -> Tensor:
        """Return ln of the mean of exp(`naturals` . s) over the spin space."""
        if self.state_count:
            directions = self.first_spin.directions[..., None]
            x, y = naturals.split(1, 2)
            exponents = torch.addcmul(directions[:, 0] * x, directions[:, 1], y)
            return exponents.logsumexp(2) - math.log(self.state_count)
        kappa = ((naturals * naturals).sum(2) + 1e-8).sqrt()
        if self.model.components == 2:
            return von_mises.log_normaliser(kappa)
        negative = -2 * kappa
        return (negative.expm1() / negative).log() + kappa

    def _apply_layer(self, layer: _Layer, inputs: Tensor) -> Tensor:
        """Return each site's `layer` applied to its `inputs` [sites, inputs, batch]."""
        weight, bias = layer
        weight = weight.index_select(0, self.pattern) if weight.ndim == 3 else weight
        products = torch.bmm(weight.expand(len(inputs), -1, -1), inputs)
        return products.add_(bias.index_select(0, self.pattern))

    def _build_layers(self) -> list[_Layer]:
        """Return the projection and the perceptron's layers, for each pattern."""
        count, width = self.model.components, self.width
        encoded = self.encoder(self.features)
        summary = silu(self.pooling((encoded * self.envelope).sum(1) / 4))
        informed = silu(encoded + self.feedback(summary)[:, None])
        scalars = self.scalar_weights(informed)[..., None, None]
        tensors = self.tensor_weights(informed).unflatten(2, (PROJECTIONS, count, count))
        matrices = self.envelope[..., None, None] * (
            scalars * self.transport[:, :, None] + 0.3 * tensors
        )
        mean_matrices = self.gaussian_weights[:, :, None] + 0.2 * matrices[:, :, :1]
        matrices = torch.cat([mean_matrices, matrices[:, :, 1:]], 2)
        projection = matrices.permute(0, 2, 3, 1, 4).flatten(3).flatten(1, 2)
        terms = self.pattern_terms(summary)[..., None]
        gain, first_bias, second_bias, gate_bias, mean_bias, other_biases = terms.split(
            [width, width, width, PROJECTIONS, count, count * (PROJECTIONS - 1)], 1
        )
        mean_bias = self.gaussian_bias[..., None] + 0.2 * mean_bias
        channel_bias = (self.channel_terms(summary) + self.prior)[..., None]
        return [
            _Layer(projection, torch.cat([mean_bias, other_biases], 1)),
            _Layer(1.5 * (1 + gain) * self.input_layer.weight, first_bias),
            _Layer(self.hidden_layer.weight, second_bias),
            _Layer(
                torch.cat([self.gate_layer.weight, self.channel_layer.weight]),
                torch.cat([gate_bias, channel_bias], 1),
            ),
        ]

    def _build_plan(self) -> tuple[CartesianPlan, int]:
        """Return the arguments of the drawing kernel, and the scratch rows that it needs."""
        blocks = [
            pack_layer(weight.expand(len(bias), -1, -1), bias)
            for weight, bias in self._build_layers()
        ]
        _, hidden_rows, _, output_rows = (BLOCK * layer.shape[1] for layer in blocks)
        count, seen = self.model.components, self.context.shape[1]
        feature_row = max(count * seen, hidden_rows, output_rows)
        hidden_row = feature_row + count * PROJECTIONS  # it overwrites the scalar products
        plan = CartesianPlan(
            sites=self.site_rows,
            context=self.context_rows,
            passes=self.passes,
            pattern=self.pattern,
            weights=torch.cat([layer.flatten(1) for layer in blocks], 1),
            scales=self.scales,
            directions=self.first_spin.directions,
            state_count=self.state_count,
            components=count,
            seen=seen,
            channels=self.channels,
            width=self.width,
            feature_row=feature_row,
            hidden_row=hidden_row,
        )
        return plan, hidden_row + max(2 * PROJECTIONS, hidden_rows)


@lru_cache(maxsize=8)
def _analyse_graph(graph: Graph, seen: int) -> tuple[SiteOrder, SymmetryGroup]:
    order = order_sites(graph, seen, is_translation_invariant(graph.hamiltonian), draws_all=True)
    return order, SymmetryGroup(graph)


def _build_tables(
    graph: Graph, order: SiteOrder, gaussian: GaussianModel, channels: int
) -> dict[str, Tensor]:
    count, basis_count = graph.hamiltonian.spin_space.components, len(graph.lattice.cell.basis)
    sites, context = order.sites[order.example], order.context[order.example]
    weights, bias, covariance, correlations = (
        torch.from_numpy(table.copy()).float()
        for table in gaussian.compute_conditionals(sites, context)
    )
    # On unit vectors, the normal density is exp(stiffness mean . s) broadened along the soft axes.
    variances, axes = torch.linalg.eigh(covariance)
    stiffness = 1 / variances[:, :1]
    amplitude = (1 + stiffness).sqrt() / 2
    spread = axes[..., -1] * (stiffness - 1 / variances[:, -1:]).clamp(0).sqrt()
    spread *= spread.gather(1, spread.abs().argmax(1, keepdim=True)).sign()
    norms = torch.linalg.matrix_norm(correlations, 2, keepdim=True)
    transport = correlations / (norms + 0.01 * norms.amax(1, keepdim=True) + 1e-30)

    # The first two channels start as mirror images; later ones are ever broader, and rare.
    prior = torch.zeros(len(sites), channels, CHANNEL_SCALARS + count)
    prior[:, 2:, 0] = -2
    prior[..., 1] = 0.5 ** (torch.arange(channels) - 1).clamp(0)
    if channels > 1:
        prior[:, 0, CHANNEL_SCALARS:], prior[:, 1, CHANNEL_SCALARS:] = (
            spread / amplitude,
            -spread / amplitude,
        )

    offsets = torch.from_numpy(order.offsets[order.example, :, :2]).float()
    distance, scale = compute_distances(offsets)
    closeness = (scale / distance)[..., None]
    # Each feature is shifted and scaled to be of order one.
    site_features = [
        4 / scale - 2,
        4 / scale**2 - 1,
        4 * scale / math.sqrt(graph.size.cells) - 1,
        stiffness.log1p() - 1.5,
        one_hot(torch.from_numpy(sites % basis_count), basis_count),
    ]
    features = [
        2 * offsets / distance[..., None],
        4 * closeness - 2.4,
        4 * weights.flatten(2),
        transport.flatten(2) / 2,
        one_hot(torch.from_numpy(context % basis_count), basis_count),
        torch.cat(site_features, 1)[:, None].expand(-1, context.shape[1], -1),
    ]
    is_occupied = torch.from_numpy(graph.occupied[sites, None])  # a vacancy's spin is uniform
    return {
        "sites": torch.from_numpy(order.sites),
        "context": torch.from_numpy(order.context),
        "pattern": torch.from_numpy(order.pattern),
        "site_rows": build_row_table(order.sites, count),
        "context_rows": build_row_table(order.context, count),
        "passes": torch.tensor([0, *(sites_in_pass.stop for sites_in_pass in order.passes)]),
        "features": torch.cat(features, 2),
        "envelope": closeness.square(),
        "transport": transport,
        "gaussian_weights": weights,
        "gaussian_bias": bias,
        "scales": torch.cat([stiffness, amplitude], 1) * is_occupied,
        "prior": prior.flatten(1),
        "own_projections": PROJECTIONS - 1 - torch.arange(channels) % PROJECTIONS,
    }
