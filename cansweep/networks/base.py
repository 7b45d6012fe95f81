"""What the trainer and the estimator need of a continuous autoregressive network (CAN)."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from cansweep.models.spin_model import SpinModel
from cansweep.networks.symmetry_group import SymmetryGroup


class Network(nn.Module, ABC):
    """Densities are against the spin space's measure. Spins are [sites, components, batch]."""

    bytes_per_site: int  # of working memory for one draw, gradients included
    sampling_bytes_per_site: int  # the same without them
    # Set if the density lacks the Hamiltonian's symmetry, so that it may miss a whole sector.
    symmetry_group: SymmetryGroup | None = None
    has_replayable_draw = False  # `draw_spins` is many small operations, for a CUDA graph

    def __init__(self, model: SpinModel, beta: float) -> None:
        super().__init__()
        self.model, self.beta = model, beta

    @property
    def device(self) -> torch.device:
        return self.model.device

    @abstractmethod
    def sample(self, count: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        """Independent draws and their log density, without gradients. See `complete`."""

    def draw_spins(self, count: int, generator: torch.Generator) -> Tensor:
        """`sample` without the density, which a network may be able to skip."""
        return self.sample(count, generator)[0]

    @abstractmethod
    def log_prob(self, spins: Tensor) -> Tensor:
        """The log density of given spins, with gradients."""

    def log_target(self, spins: Tensor, beta: float) -> Tensor:
        """The log Boltzmann factor, integrated over the sites that `sample` leaves out."""
        return self.model.log_weight(self.model.compute_sums(spins), beta)

    def complete(self, spins: Tensor, generator: torch.Generator) -> Tensor:
        """With the sites that `sample` leaves out drawn too. The weights stay as they are."""
        return spins

    def build_walkers(self, spins: Tensor, generator: torch.Generator) -> Tensor:
        """Return the draws `spins` completed, each in a random sector of `symmetry_group`."""
        spins = self.complete(spins.contiguous(), generator)
        group = self.symmetry_group
        return group.apply_random_elements(spins, generator) if group else spins

    def inherit(self, parameters: dict[str, Tensor]) -> None:
        """Start from a network trained at another point, wherever the shapes agree.

        Of a layer named `channel_*`, the channels that both networks have are copied.
        """
        own = self.state_dict()
        fitting = {k: v for k, v in parameters.items() if k in own and v.shape == own[k].shape}
        self.load_state_dict(fitting, strict=False)
        for name, value in own.items():
            other = parameters.get(name, value)
            if name.startswith("channel_") and other.shape[1:] == value.shape[1:]:
                value[: len(other)] = other[: len(value)]
