"""The published CAN (Wang, Jiang, He and Zhou, arXiv:2005.04857): masked convolutions, row by row.

Sampling keeps every layer's activations and evaluates them only at the sites being drawn. Sites on
one slanted line cannot see each other, so they are drawn together: O(L) passes and O(L^2) work.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from cansweep.models.spin_model import SpinModel
from cansweep.networks import beta_mixture
from cansweep.networks.base import Network


class _Patches(torch.autograd.Function):
    """The values under a kernel's first `tap_count` taps, [batch, taps x inputs, sites].

    Autograd's own slices would each allocate and add a gradient as large as the padded image.
    """

    @staticmethod
    def forward(context: Any, image: Tensor, kernel: int, tap_count: int) -> Tensor:
        reach, size = kernel // 2, image.shape[-1]
        padded = functional.pad(image, (reach, reach, reach, 0))
        corners = (divmod(tap, kernel) for tap in range(tap_count))
        windows = [(..., slice(y, y + size), slice(x, x + size)) for y, x in corners]
        context.geometry = padded.shape, windows, reach, size
        return torch.cat([padded[window] for window in windows], 1).flatten(2)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        shape, windows, reach, size = context.geometry
        padded, parts = gradient.new_zeros(shape), gradient.unflatten(2, (size, size))
        for window, part in zip(windows, parts.chunk(len(windows), 1), strict=True):
            padded[window].add_(part)
        return padded[..., reach:, reach : reach + size].contiguous(), None, None


class _MaskedLayer(nn.Module):
    """[1x1 convolution], [PReLU], then a convolution over the sites earlier in reading order.

    Only the kernel's unmasked taps are stored.
    """

    def __init__(
        self, inputs: int, outputs: int, kernel: int, first: bool = False, residual: bool = False
    ) -> None:
        super().__init__()
        self.kernel, self.residual = kernel, residual
        self.taps = kernel**2 // 2 + (not first)  # only the first layer must not see its own site
        self.linear = nn.Linear(inputs * self.taps, outputs)
        self.before = nn.Sequential(
            *[nn.Conv2d(inputs, inputs, 1)] * residual, *[nn.PReLU(inputs, 0.5)] * (not first)
        )

    def forward(self, image: Tensor) -> Tensor:
        """At every site of an image [batch, inputs, L, L]."""
        patches = _Patches.apply(self.before(image), self.kernel, self.taps)
        return self._apply_weights(patches, image.flatten(2)).unflatten(2, image.shape[2:])

    def evaluate_line(self, cache: Tensor, seen: Tensor, values: Tensor) -> Tensor:
        """Return the output at one line, whose input is `values` [sites, inputs, batch].

        `seen` indexes the rows of `cache` [all sites + 1, inputs, batch] under each site's taps.
        """
        patches = cache.index_select(0, seen).view(len(values), -1, cache.shape[2])
        return self._apply_weights(patches, values)

    def _apply_weights(self, patches: Tensor, values: Tensor) -> Tensor:
        """A matrix product: a convolution would also multiply the masked taps, at a lower rate."""
        weights = self.linear.weight.expand(len(patches), -1, -1)
        output = torch.baddbmm(self.linear.bias[:, None], weights, patches)
        return output + values if self.residual else output


class PixelCNN(Network):
    """See `base.Network` for the methods."""

    has_replayable_draw = True
    ranks: Tensor  # each site's index in the drawing order, which is that of the caches
    first_seen: Tensor  # the cache rows under the first layer's taps, [sites, taps]
    later_seen: Tensor  # likewise for the other layers

    def __init__(
        self,
        model: SpinModel,
        beta: float,
        channels: int,
        width: int = 32,
        depth: int = 3,
        kernel: int = 3,
        residual: bool = False,
        dtype: str = "float32",
    ) -> None:
        super().__init__(model, beta)
        self.size, self.dtype = model.lattice.size.x, getattr(torch, dtype)
        self.channels = channels
        self.sampling_bytes_per_site = self.dtype.itemsize * (24 * channels + 4 * width * depth)
        patch_bytes = self.dtype.itemsize * (kernel**2 + 1) * width * depth  # with their gradient
        self.bytes_per_site = self.sampling_bytes_per_site + patch_bytes
        self.layers = nn.ModuleList([_MaskedLayer(1, width, kernel, first=True)])
        self.layers.extend(
            _MaskedLayer(width, width, kernel, residual=residual) for _ in range(depth - 2)
        )
        self.layers.append(_MaskedLayer(width, 2 * channels, kernel))
        self.layers.to(self.dtype)

        reach, sites = kernel // 2, torch.arange(self.size**2)
        row, column, tap = sites // self.size, sites % self.size, torch.arange(kernel**2)
        rows, columns = row[:, None] + tap // kernel - reach, column[:, None] + tap % kernel - reach
        inside = (rows >= 0) & (columns >= 0) & (columns < self.size)
        line = (reach + 1) * row + column
        sequence = line.argsort(stable=True)
        ranks = sequence.argsort()
        bounds = [0, *line.bincount().cumsum(0).tolist()]
        self._lines = [slice(*pair) for pair in pairwise(bounds) if pair[1] > pair[0]]
        # Taps beyond the edge point at the cache's last row, which stays zero.
        indices = (rows * self.size + columns).clamp(0, len(sites) - 1)
        seen = ranks[indices].where(inside, len(sites))[sequence]
        self.register_buffer("ranks", ranks, persistent=False)
        for name, taps in (("first_seen", kernel**2 // 2), ("later_seen", kernel**2 // 2 + 1)):
            self.register_buffer(name, seen[:, :taps].contiguous(), persistent=False)

    @torch.no_grad()
    def sample(self, count: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        lines, log_prob = [], torch.zeros(count, dtype=torch.float64, device=self.device)
        for outputs, log_odds in self._draw_lines(count, generator):
            lines.append(beta_mixture.convert_to_spins(log_odds).float())
            if len(lines) > 1:  # site 0 is uniform
                intervals = beta_mixture.unit_interval(lines[-1])
                log_prob += beta_mixture.log_prob(outputs, *intervals).sum(0)
        return torch.cat(lines)[self.ranks], log_prob

    @torch.no_grad()
    def draw_spins(self, count: int, generator: torch.Generator) -> Tensor:
        log_odds = torch.cat([line for _, line in self._draw_lines(count, generator)])
        return beta_mixture.convert_to_spins(log_odds[self.ranks]).float()

    def log_prob(self, spins: Tensor) -> Tensor:
        s, rest = (part.T for part in beta_mixture.unit_interval(spins))
        log_probs = beta_mixture.log_prob(self.compute_conditionals(spins), s, rest)
        return log_probs[:, 1:].sum(1, dtype=torch.float64)  # site 0 is uniform

    def compute_conditionals(self, spins: Tensor) -> Tensor:
        """Return the last layer's output from one full pass, [batch, 2 channels, sites]."""
        s, _ = beta_mixture.unit_interval(spins)
        image = s.T.reshape(-1, 1, self.size, self.size).to(self.dtype)
        for layer in self.layers:
            image = layer(image)
        return image.flatten(2)

    def iterate_outputs(self, inputs: Tensor) -> Iterator[tuple[slice, Tensor]]:
        """Yield each line's rows and the last layer's output there, [sites, 2 channels, batch].

        `inputs` [all sites + 1, 1, batch] holds angle / 2 pi in the drawing order, and then a zero.
        A line's rows are read only after it has been yielded, so the caller may draw them then.
        """
        first, *others = (layer for layer in self.layers if isinstance(layer, _MaskedLayer))
        shape = len(inputs), first.linear.out_features, inputs.shape[2]
        caches = [inputs.new_zeros(shape) for _ in others]
        for line in self._lines:
            values = first.evaluate_line(inputs, self.first_seen[line].flatten(), inputs[line])
            for layer, cache in zip(others, caches, strict=True):
                cache[line] = layer.before(values[..., None])[..., 0]
                values = layer.evaluate_line(cache, self.later_seen[line].flatten(), values)
            yield line, values

    def _draw_lines(
        self, count: int, generator: torch.Generator
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield each line's outputs and drawn log odds. Only the drawn components are evaluated."""
        site_count, channels = self.size**2, self.channels
        inputs = torch.zeros(site_count + 1, 1, count, dtype=self.dtype, device=self.device)
        shape = site_count, 1, count
        components = torch.randint(channels, shape, generator=generator, device=self.device)
        output_rows = torch.cat([components, components + channels], 1)
        for line, outputs in self.iterate_outputs(inputs):
            parameters = beta_mixture.convert_to_parameters(outputs.gather(1, output_rows[line]))
            if line.start == 0:
                parameters.fill_(1)
            log_odds = beta_mixture.draw_log_odds(parameters, generator)
            torch.sigmoid(log_odds, out=inputs[line, 0])
            yield outputs, log_odds
