"""The Adam and SOAP optimisers, behind the minimal interface that the trainer uses."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor

from cansweep.sampling.network.replay import GraphReplayer

State = dict[str, Tensor]  # the optimiser state of one parameter

_DECAY = 0.99
_STEPS_PER_BASIS = 10


class Adam:
    def __init__(self, parameters: Iterable[Tensor], momentum: float) -> None:
        self._parameters = list(parameters)
        self._adam = torch.optim.Adam(self._parameters, betas=(momentum, 0.999))

    @property
    def states(self) -> list[State]:
        return [self._adam.state[parameter] for parameter in self._parameters]

    def restore(self, states: list[State]) -> None:
        self._adam.load_state_dict(self._adam.state_dict() | {"state": dict(enumerate(states))})

    def step(self, learning_rate: float) -> None:
        self._adam.param_groups[0]["lr"] = learning_rate
        self._adam.step()


class Soap:
    """Vyas et al. 2024: Adam in the eigenbasis of each layer's gradient covariance.

    Not a `torch.optim.Optimizer`, whose imports would cost every worker process over a second.
    """

    def __init__(self, parameters: Iterable[Tensor], momentum: float) -> None:
        self._parameters, self._momentum = list(parameters), momentum
        self.states = [_create_state(parameter.detach()) for parameter in self._parameters]
        self._replayer = GraphReplayer(self._parameters[0].device)

    def restore(self, states: list[State]) -> None:
        for state, saved in zip(self.states, states, strict=True):
            for name, value in saved.items():
                state[name].copy_(value)

    @torch.no_grad()
    def step(self, learning_rate: float) -> None:
        for parameter, state in zip(self._parameters, self.states, strict=True):
            step = int(state["step"].add_(1))
            if step % _STEPS_PER_BASIS == 1:
                _update_bases(state, _get_gradient_matrix(parameter))
        learning_rate *= math.sqrt(1 - _DECAY**step) / (1 - self._momentum**step)
        self._replayer(self._update_all, parameter.new_full((), learning_rate))

    def _update_all(self, learning_rate: Tensor) -> Tensor:
        for parameter, state in zip(self._parameters, self.states, strict=True):
            gradient = _get_gradient_matrix(parameter)
            state["left"].addmm_(gradient, gradient.T, beta=_DECAY, alpha=1 - _DECAY)
            state["right"].addmm_(gradient.T, gradient, beta=_DECAY, alpha=1 - _DECAY)
            left, right = state["left_basis"], state["right_basis"]
            state["mean"].lerp_(gradient, 1 - self._momentum)
            state["power"].lerp_((left.T @ gradient @ right).square_(), 1 - _DECAY)
            direction = (left.T @ state["mean"] @ right).div_(state["power"].sqrt().add_(1e-8))
            parameter.view_as(gradient).addmm_(
                left @ direction.mul_(learning_rate), right.T, alpha=-1
            )
        return learning_rate


def _get_gradient_matrix(parameter: Tensor) -> Tensor:
    assert parameter.grad is not None
    return parameter.grad.reshape(len(parameter), -1)


def _create_state(parameter: Tensor) -> State:
    rows, columns = len(parameter), parameter[0].numel()
    shapes = {"mean": (rows, columns), "power": (rows, columns)}
    for side, length in (("left", rows), ("right", columns)):
        shapes |= dict.fromkeys((side, f"{side}_basis"), (length, length))
    return {"step": torch.zeros(())} | {
        name: parameter.new_zeros(shape) for name, shape in shapes.items()
    }


def _update_bases(state: State, gradient: Tensor) -> None:
    """Recompute the eigenbases in `state` on the host.

    The matrices are tiny, and a GPU solver would synchronise with the host anyway.
    """
    for side, rows in (("left", gradient), ("right", gradient.T)):
        covariance = state[side].addmm(rows, rows.T, beta=_DECAY, alpha=1 - _DECAY)
        state[f"{side}_basis"].copy_(torch.linalg.eigh(covariance.cpu().double())[1])
