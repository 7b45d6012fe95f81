"""Training of one network at one point.

The loss is half the variance of the log weight ln(exp(-beta E)/q). On the network's own draws its
gradient is the score-function gradient of beta F_q, the variational free energy. A fraction of the
draws can first be relaxed by a few sweeps: the loss then also covers configurations that the
network draws too rarely, which are the ones that make weights heavy-tailed.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from cansweep.kernels.simd import WIDTH
from cansweep.networks.base import Network
from cansweep.sampling import streams
from cansweep.sampling.batching import Batching, compute_ess_fraction
from cansweep.sampling.checkpoints import select_section
from cansweep.sampling.network.optimisers import Adam, Soap
from cansweep.sampling.network.replay import DrawReplayer, GraphReplayer
from cansweep.sampling.sweeper import Sweeper
from cansweep.sampling.tasks import Training

_RELAXING_CYCLES = 8
_WARM_UP_STEPS = 10
_VALIDATION_DRAWS = 1024
_CONVERGENCE_WINDOW = 100


class DivergedError(ArithmeticError):
    pass


@dataclass
class _Progress:
    """The state, apart from the network and the optimiser, that a resumed run needs."""

    step: int = 0
    best_loss: float = math.inf
    steps_since_best: int = 0
    plateaus: int = 0
    window_sum: float = 0.0
    window_steps: int = 0
    previous_window: float = math.inf
    converged: bool = False


class Trainer:
    def __init__(self, network: Network, settings: Training, seed: int, batching: Batching) -> None:
        self.network, self.settings, self.batching = network, settings, batching
        self._seed, self._progress = seed, _Progress()
        self._sweeper = Sweeper(network.model, network.beta)
        optimiser = Soap if settings.optimizer == "soap" else Adam
        self._optimizer = optimiser(network.parameters(), settings.momentum)
        self._replayer, self._drawer = GraphReplayer(network.device), DrawReplayer(network)

    @property
    def step(self) -> int:
        return self._progress.step

    @property
    def finished(self) -> bool:
        return self.step >= self.settings.steps or self._progress.converged

    @property
    def learning_rate(self) -> float:
        settings = self.settings
        if settings.schedule == "plateau":
            return settings.learning_rate * settings.plateau_factor**self._progress.plateaus
        warm_up = min(1, (self.step + 1) / _WARM_UP_STEPS)
        return settings.learning_rate * warm_up * (1 - self.step / settings.steps)

    @property
    def annealed_beta(self) -> float:
        return self.network.beta * (1 - self.settings.annealing ** (self.step + 1))

    def advance(self) -> dict[str, float]:
        """Draw once, and take up to `steps_per_draw` steps on disjoint batches of the draws.

        Returns a sample of the training curves.
        """
        steps = min(self.settings.steps_per_draw, self.settings.steps - self.step)
        spins = self.batching.retry_on_out_of_memory(
            lambda: self._draw_spins(steps * self.settings.batch)
        )
        losses, log_targets = [], None
        for offset in range(steps):
            # All batches share one evaluation, unless annealing changes beta between them.
            if log_targets is None or self.settings.annealing:
                log_targets = self.network.log_target(spins, self.annealed_beta)
            batch = spins[..., offset::steps].contiguous()
            losses.append(self._train_on_batch(batch, log_targets[offset::steps]))
        free_energies, variances = torch.stack(losses).T.tolist()
        if not math.isfinite(sum(variances)):
            raise DivergedError(f"the loss is not finite at step {self.step}")
        for free_energy in free_energies:
            self._track_progress(free_energy)
        return {
            "step": self.step,
            "train_free_energy": sum(free_energies) / steps,
            "train_log_weight_variance": sum(variances) / steps,
            "learning_rate": self.learning_rate,
        }

    def validate(self) -> dict[str, float]:
        """Return quality metrics on new draws. The free energy is variational, and per site."""
        network = self.network
        generator = streams.create_generator(self._seed - self.step - 1, network.device)
        log_weights = self.batching.retry_on_out_of_memory(
            lambda: self.batching.sample_log_weights(network, _VALIDATION_DRAWS, generator)
        )
        quality = {
            "variational_free_energy": -float(log_weights.mean())
            / (network.beta * network.model.lattice.sites),
            "log_weight_variance": float(log_weights.var()),
            "ess": compute_ess_fraction(log_weights),
        }
        if not all(map(math.isfinite, quality.values())):
            raise DivergedError(f"the weights are not finite at step {self.step}")
        return quality

    def get_state_tensors(self) -> dict[str, Tensor]:
        """Return flat tensors from which `restore` resumes exactly. Streams are keyed by step."""
        tensors = {f"network.{name}": value for name, value in self.network.state_dict().items()}
        if not self.finished:
            for name, value in vars(self._progress).items():
                tensors[f"progress.{name}"] = torch.tensor(value, dtype=torch.float64)
            for index, entries in enumerate(self._optimizer.states):
                tensors |= {f"optimizer.{index}.{name}": value for name, value in entries.items()}
        return {name: value.detach().cpu().contiguous() for name, value in tensors.items()}

    def restore(self, tensors: dict[str, Tensor]) -> None:
        self.network.load_state_dict(select_section(tensors, "network"))
        for name, value in select_section(tensors, "progress").items():
            setattr(self._progress, name, type(getattr(self._progress, name))(value))
        indices = range(len(self._optimizer.states))
        self._optimizer.restore(
            [select_section(tensors, f"optimizer.{index}") for index in indices]
        )

    def _draw_spins(self, count: int) -> Tensor:
        network = self.network
        generator = streams.create_generator(self._seed + self.step, network.device)
        chunk_sizes = self.batching.split_count(count)
        spins = torch.cat([self._drawer.draw_spins(size, generator) for size in chunk_sizes], 2)
        relaxed_count = int(count * self.settings.relaxed_share) // WIDTH * WIDTH
        if relaxed_count:
            walkers = network.build_walkers(spins[..., :relaxed_count], generator)
            self._sweeper.advance(walkers, _RELAXING_CYCLES, generator)
            spins[..., :relaxed_count] = walkers
        return spins

    def _train_on_batch(self, spins: Tensor, log_targets: Tensor) -> Tensor:
        """Take one step on `spins`, and return F_q per site and the log weights' variance."""
        beta = self.annealed_beta
        mean, variance = self.batching.retry_on_out_of_memory(
            lambda: self._replayer(self._accumulate_gradient, spins, log_targets)
        )
        self._apply_gradient()
        return torch.stack([-mean / (beta * len(spins)), variance])

    def _accumulate_gradient(self, spins: Tensor, log_targets: Tensor) -> Tensor:
        """Compute the gradient for `spins`, and return the log weights' mean and variance."""
        self.network.zero_grad(set_to_none=False)  # graph replay needs fixed gradient addresses
        # A large batch is processed in chunks, each centred on its own mean, which is unbiased.
        chunks, statistics = self.batching.split_into_passes(spins), []
        for chunk, targets in zip(chunks, log_targets.tensor_split(len(chunks)), strict=True):
            variance, mean = torch.var_mean(targets - self.network.log_prob(chunk))
            (variance / (2 * len(chunks))).backward()
            statistics.append(torch.stack([mean, variance]).detach())
        nn.utils.clip_grad_norm_(self.network.parameters(), self.settings.clip, foreach=True)
        return torch.stack(statistics).mean(0)

    def _apply_gradient(self) -> None:
        try:
            self._optimizer.step(self.learning_rate)
        except torch.linalg.LinAlgError as error:  # type: ignore[attr-defined]
            raise DivergedError(f"the gradient is not finite at step {self.step}") from error
        self._progress.step += 1

    def _track_progress(self, loss: float) -> None:
        """Track plateaus, and the change of F_q per site between windows of steps."""
        progress, settings = self._progress, self.settings
        progress.steps_since_best = (
            0 if loss < progress.best_loss else progress.steps_since_best + 1
        )
        progress.best_loss = min(loss, progress.best_loss)
        if progress.steps_since_best > settings.plateau_patience:
            progress.plateaus, progress.steps_since_best = progress.plateaus + 1, 0
        sites = self.network.model.lattice.sites
        progress.window_sum += loss
        progress.window_steps += 1
        if progress.window_steps == _CONVERGENCE_WINDOW:
            window = progress.window_sum / _CONVERGENCE_WINDOW
            annealed = settings.annealing**self.step < 1e-3
            change = abs(window - progress.previous_window)
            progress.converged = annealed and change < settings.tolerance * 4 / sites
            progress.previous_window, progress.window_sum, progress.window_steps = window, 0.0, 0
