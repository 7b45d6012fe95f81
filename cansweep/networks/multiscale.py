"""The default CAN: coarse to fine, rotation-equivariant, and one set of weights for every size.

A site's conditional is a mixture of von Mises distributions. A small geometry network turns the
positions of its nearest earlier sites into linear projections of their spins. The projections are
rotated into the frame of the first, and a perceptron maps them to the mixture. Training starts
from the spin-wave solution, which is exact as the temperature goes to zero.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from cansweep.kernels.draws import BLOCK, Plan, draw_lattices
from cansweep.kernels.formulas import to_local_frame
from cansweep.kernels.last_sites import draw_last_sites, remove_last_sites
from cansweep.kernels.launch import Groups
from cansweep.kernels.tables import build_complex_table, build_row_table, build_visit_table
from cansweep.models.ground_state import is_smooth
from cansweep.models.spin_model import SpinModel, apply_links
from cansweep.networks import von_mises
from cansweep.networks.base import Network
from cansweep.networks.first_site import PinnedSpin
from cansweep.networks.layers import build_scaled_layer, pack_layer
from cansweep.networks.sequence import SiteSequence, compute_distances, site_sequence

_GEOMETRY_FEATURES, _GEOMETRY_WIDTH = 8, 16
_FREE_PROJECTIONS = 12


class _Weights(NamedTuple):
    """The perceptron as the geometry network sets it up for each pattern, or each site."""

    projection: Tensor  # [sites, projections, seen]
    first_layer: Tensor  # [sites, width, 2 projections]
    first_bias: Tensor  # [sites, width, 1]
    second_bias: Tensor
    output_bias: Tensor  # [sites, 3 channels, 1]
    stiffness: Tensor  # [sites, channels, 1]


class Mixture(NamedTuple):
    """Natural parameters and logits [sites, channels, batch], in a frame [sites, 1, batch]."""

    along: Tensor
    across: Tensor
    logits: Tensor
    frame_x: Tensor
    frame_y: Tensor

    def log_prob(self, cos: Tensor, sin: Tensor) -> Tensor:
        """Of spins given in the frame, [sites, batch]."""
        kappa = torch.addcmul(self.along.square() + 1e-12, self.across, self.across).sqrt()
        exponent = torch.addcmul(self.logits, self.along, cos).addcmul(self.across, sin)
        return (exponent - von_mises.log_normaliser(kappa)).logsumexp(1)


class Multiscale(Network):
    """See `base.Network` for the methods."""

    sites: Tensor
    context: Tensor
    pattern: Tensor
    last: Tensor
    last_visits: Tensor
    last_couplings: Tensor
    site_rows: Tensor
    context_rows: Tensor
    transport: Tensor
    passes: Tensor
    features: Tensor
    envelope: Tensor
    harmonic_weights: Tensor
    stiffness: Tensor
    prior: Tensor

    def __init__(
        self, model: SpinModel, beta: float, channels: int, width: int = 24, seen: int = 20
    ) -> None:
        super().__init__(model, beta)
        self.channels, self.width = channels, width
        self.bytes_per_site = 4 * (2 * seen + 5 * width + 20 * channels + 40)
        self.sampling_bytes_per_site = 48
        sequence = site_sequence(model.graph, seen)
        self.first_site = sequence.first
        for name, table in _tables(model, sequence, beta, channels).items():
            self.register_buffer(name, table, persistent=False)

        geometry_layer = partial(build_scaled_layer, _GEOMETRY_WIDTH)
        self.embed = nn.Sequential(
            nn.Linear(_GEOMETRY_FEATURES, _GEOMETRY_WIDTH),
            nn.SiLU(),
            geometry_layer(_GEOMETRY_WIDTH),
            nn.SiLU(),
        )
        self.summarise, self.broadcast = (
            geometry_layer(_GEOMETRY_WIDTH),
            geometry_layer(_GEOMETRY_WIDTH),
        )
        self.free_projections, self.frame = geometry_layer(_FREE_PROJECTIONS), geometry_layer(1, 0)
        self.free_projections.weight.data *= 8  # else the perceptron starts out nearly linear
        self.modulation = geometry_layer(3 * width, 0.1)
        self.first = nn.Linear(2 * (_FREE_PROJECTIONS + 1), width, bias=False)
        self.second = nn.Linear(width, width, bias=False)
        # The first axis of these runs over the channels; see `Network.inherit`.
        self.channel_projections = geometry_layer(channels, 0)
        self.channel_biases = geometry_layer(3 * channels, 0.1)
        self.channel_outputs = nn.Linear(width, 3 * channels, bias=False)
        self.channel_outputs.weight.data *= 0.1
        self.pin = PinnedSpin() if model.graph.seams.mirror else None

    @torch.no_grad()
    def sample(self, count: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        groups, (plan, scratch) = Groups(count, self.device, whole_warps=True), self._plan()
        spins, densities = groups.zeros(self.model.lattice.sites, 2), groups.zeros(len(self.sites))
        first_log_prob: Tensor | float = 0.0
        if self.pin:
            first, first_log_prob = self.pin.sample(count, generator)
            spins[:, self.first_site] = groups.pack(first)
        groups.run(draw_lattices, plan, spins, densities, generator=generator, scratch=scratch)
        log_prob = groups.unpack(densities.log_().sum(1, dtype=torch.float64))
        return groups.unpack(spins).contiguous(), log_prob + first_log_prob

    def log_prob(self, spins: Tensor) -> Tensor:
        mixture = self.compute_conditionals(spins)
        x, y = spins.index_select(0, self.sites).split(1, 1)
        seen_from_frame = to_local_frame(x, y, mixture.frame_x, mixture.frame_y)
        log_prob = mixture.log_prob(*seen_from_frame).sum(0, dtype=torch.float64)
        return log_prob + self.pin.log_prob(spins[self.first_site]) if self.pin else log_prob

    def log_target(self, spins: Tensor, beta: float) -> Tensor:
        model, groups = self.model, Groups(spins.shape[2], self.device)
        packed, shapes = groups.pack(spins), groups.zeros(len(self.last), 2)
        groups.run(remove_last_sites, packed, self.last_visits, self._last_at(beta), shapes)
        kappa, peak = shapes.unbind(2)
        integrals = groups.unpack((kappa - peak.log()).sum(1, dtype=torch.float64))
        return integrals + model.log_weight(model.compute_packed_sums(groups, packed), beta)

    def complete(self, spins: Tensor, generator: torch.Generator) -> Tensor:
        groups, couplings = Groups(spins.shape[2], self.device), self._last_at(self.beta)
        packed = groups.pack(spins)
        groups.run(draw_last_sites, packed, self.last_visits, couplings, generator=generator)
        return groups.unpack(packed).contiguous()

    def _last_at(self, beta: float) -> Tensor:
        """The last sites' couplings times beta. A mirror's signs stay as they are."""
        return torch.cat([beta * self.last_couplings[..., :2], self.last_couplings[..., 2:]], -1)

    def _pattern_weights(self) -> _Weights:
        embedded = self.embed(self.features)
        summary = silu(self.summarise((embedded * self.envelope).sum(1) / 4))
        informed = silu(embedded + self.broadcast(summary)[:, None])
        corrections = torch.cat([self.channel_projections(informed), self.frame(informed)], 2)
        means = self.harmonic_weights + 0.2 * self.envelope * corrections
        free = 2 * self.envelope * self.free_projections(informed)
        projection = torch.cat([means, free], 2).transpose(1, 2)
        gain, first_bias, second_bias = self.modulation(summary)[..., None].split(self.width, 1)
        first_layer = 1.5 * (1 + gain) * self.first.weight
        # Centre the inputs on their values for nearly aligned spins.
        typical = 0.7 * projection[:, self.channels :].sum(2, keepdim=True)
        first_bias = first_bias - first_layer[..., ::2] @ typical
        output_bias = (self.channel_biases(summary) + self.prior)[..., None]
        return _Weights(
            projection, first_layer, first_bias, second_bias, output_bias, self.stiffness
        )

    def _plan(self) -> tuple[Plan, int]:
        """The perceptron as the drawing kernel wants it, and the scratch rows that it needs."""
        weights, channels = self._pattern_weights(), self.channels
        layers = [(weights.projection, 0 * weights.projection[..., :1]), *self._layers(weights)]
        blocks = [pack_layer(weight, bias) for weight, bias in layers]
        projections, hidden, _, outputs = (BLOCK * each.shape[1] for each in blocks)
        held = max(2 * self.context.shape[1], hidden, outputs)
        plan = Plan(
            first=np.uint32(2 * self.first_site),
            sites=self.site_rows,
            context=self.context_rows,
            transport=self.transport,
            pinned=np.uint32(self.pin is not None),
            phased=int(self.model.graph.phased),
            passes=self.passes,
            pattern=self.pattern,
            weights=torch.cat([each.flatten(1) for each in blocks], 1),
            stiffness=self.stiffness[..., 0],
            seen=self.context.shape[1],
            channels=channels,
            projections=weights.projection.shape[1],
            width=self.width,
            held=held,
        )
        return plan, held + max(2 * projections, 2 * channels + hidden)

    def _layers(self, weights: _Weights) -> list[tuple[Tensor, Tensor]]:
        count = len(weights.projection)
        return [
            (weights.first_layer, weights.first_bias),
            (self.second.weight.expand(count, -1, -1), weights.second_bias),
            (self.channel_outputs.weight.expand(count, -1, -1), weights.output_bias),
        ]

    def compute_conditionals(self, spins: Tensor) -> Mixture:
        """For each of `self.sites`, given the sites before it."""
        weights = _Weights(
            *(each.index_select(0, self.pattern) for each in self._pattern_weights())
        )
        sites, seen = self.context.shape
        channels, batch = self.channels, spins.shape[2]
        earlier = spins.index_select(0, self.context.flatten())
        if self.model.graph.phased:
            earlier = apply_links(earlier, self.transport.flatten(0, 1))
        earlier = earlier.view(sites, seen, 2 * batch)
        projected = torch.bmm(weights.projection, earlier).view(sites, -1, 2, batch)
        frame_x, frame_y = projected[:, channels, :1] + 1e-12, projected[:, channels, 1:]
        inverse_length = torch.addcmul(frame_x.square(), frame_y, frame_y).rsqrt()
        frame_x, frame_y = frame_x * inverse_length, frame_y * inverse_length
        # `relative`, with both components left side by side as the next layer wants them.
        turned = projected * frame_x[:, None]
        turned[:, :, 0].addcmul_(projected[:, :, 1], frame_y)
        turned[:, :, 1].addcmul_(projected[:, :, 0], frame_y, value=-1)
        along, across = turned[:, :channels].unbind(2)
        outputs = turned[:, channels:].flatten(1, 2)
        for index, (weight, bias) in enumerate(self._layers(weights)):
            outputs = torch.bmm(weight, silu(outputs) if index else outputs).add_(bias)
        extra_along, extra_across, logits = outputs.view(sites, channels, 3, batch).unbind(2)
        return Mixture(
            torch.addcmul(extra_along, weights.stiffness, along),
            torch.addcmul(extra_across, weights.stiffness, across),
            logits.log_softmax(1),
            frame_x,
            frame_y,
        )


def _tables(
    model: SpinModel, sequence: SiteSequence, beta: float, channels: int
) -> dict[str, Tensor]:
    offsets = torch.from_numpy(sequence.offsets).float()
    weights = torch.from_numpy(sequence.harmonic_weights).float()
    variance = torch.from_numpy(sequence.harmonic_variance).float()[:, None]
    distance, scale = compute_distances(offsets)
    closeness = scale / distance
    # Each feature is shifted and scaled to be of order one.
    of_site = (
        4 / scale - 2,
        4 / scale**2 - 1,
        4 * scale / math.sqrt(model.lattice.size.cells) - 1,
        4 * variance - 2,
    )
    of_neighbour = (
        *(2 * offsets / distance[..., None]).unbind(-1),
        4 * closeness - 2.4,
        8 * weights - 0.5,
    )
    prior = torch.zeros(channels, 3)
    # The first two channels start as mirror images; later ones are ever broader, and rare.
    prior[:2, 1] = torch.tensor([1.0, -1.0])[:channels]
    prior[2:, 2] = -2
    sharpness = 0.8 * 0.4 ** (torch.arange(channels) - 1).clamp(0)
    graph = model.graph
    coupling = float(graph.couplings[0]) * graph.hamiltonian.potential.curvature
    if not is_smooth(graph.hamiltonian, beta):  # spin waves say little here, so start out vague
        coupling = float(graph.couplings[0]) * graph.hamiltonian.potential.depth / 4
    return {
        "sites": torch.from_numpy(sequence.sites),
        "context": torch.from_numpy(sequence.context),
        "pattern": torch.from_numpy(sequence.pattern),
        "last": torch.from_numpy(sequence.last),
        "last_visits": build_visit_table(sequence.last, model.lattice.neighbours),
        "last_couplings": build_complex_table(
            graph.neighbour_couplings[sequence.last], graph.get_neighbour_signs(sequence.last)
        ),
        "site_rows": build_row_table(sequence.sites),
        "context_rows": build_row_table(sequence.context),
        "transport": build_complex_table(sequence.transport, sequence.signs),
        "passes": torch.tensor([0, *(each.stop for each in sequence.passes)]),
        "features": torch.stack(torch.broadcast_tensors(*of_neighbour, *of_site), -1),
        "envelope": closeness.square()[..., None],
        "harmonic_weights": weights[..., None],
        "stiffness": (beta * coupling / variance * sharpness)[..., None],
        "prior": prior.flatten(),
    }
