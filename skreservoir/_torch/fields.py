"""The vector fields. States have shape (n_members, n_windows, latent_dim)."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import elu

from skreservoir._torch.architecture import Architecture
from skreservoir._torch.tensors import Tensors, to_tensor

_FREE_PACE = 4.0
_MOST_DAMPING = 3.0


class FreeField:
    """``dh/dt = MLP(h)``."""

    def __init__(self, weights: Tensors) -> None:
        layers = weights["field0"], weights["field1"], _FREE_PACE * weights["field2"]
        self.parameters = [part for layer in layers for part in (layer[:, -1:], layer[:, :-1])]

    def __call__(self, time: Tensor, state: Tensor) -> Tensor:
        return self.velocity(state)

    def velocity(self, state: Tensor) -> Tensor:
        b0, W0, b1, W1, b2, W2 = self.parameters
        hidden = elu(torch.baddbmm(b1, elu(torch.baddbmm(b0, state, W0)), W1))
        return torch.baddbmm(b2, hidden, W2)

    def turned(self, time: Tensor, states: Tensor) -> Tensor:
        return states


class SineField(FreeField):
    """``dh/dt = A h + MLP(h)`` with sine units, which Adam takes to a far finer fit."""

    def __init__(self, weights: Tensors) -> None:
        super().__init__(weights)
        self.parameters.append(_FREE_PACE * weights["matrix"])

    def velocity(self, state: Tensor) -> Tensor:
        b0, W0, b1, W1, b2, W2, A = self.parameters
        hidden = torch.baddbmm(b1, torch.baddbmm(b0, state, W0).sin(), W1).sin()
        return torch.baddbmm(torch.baddbmm(b2, state, A), hidden, W2)


class StructuredField:
    """``dh/dt = A h + g(h)``, with damped rotations in A and a bounded g.

    It is solved in the frame that rotates with A, so that no step size costs a cycle its amplitude.
    """

    def __init__(self, weights: Tensors, spin: np.ndarray) -> None:
        pace = max(spin.max(initial=0) / 2, 1.0)
        inner, outer = weights["field0"], pace * weights["field1"]
        size = outer.shape[2]
        quarter_turn, pairs = np.zeros((size, size)), 2 * np.arange(len(spin))
        quarter_turn[pairs, pairs + 1], quarter_turn[pairs + 1, pairs] = 1, -1
        spins = np.append(np.repeat(spin, 2), np.zeros(size % 2))
        self.spin, self.quarter_turn, self.identity = (
            to_tensor(array, inner.device, inner.dtype)
            for array in (spins, quarter_turn, np.tile(np.eye(size), (len(outer), 1, 1)))
        )
        # The two coordinates of a pair share their damping, so that it commutes with the rotation.
        rates = (weights["damping"] - 2).sigmoid() @ (self.identity + self.quarter_turn.abs())
        layers = [inner[:, -1:], inner[:, :-1], outer[:, -1:], outer[:, :-1]]
        self.parameters = [*layers, rates * (-_MOST_DAMPING / 2)]

    def __call__(self, time: Tensor, state: Tensor) -> Tensor:
        angles = time * self.spin
        rotation = torch.addcmul(self.identity * angles.cos(), self.quarter_turn, angles.sin())
        return torch.baddbmm(state * self.parameters[4], self._g(state.bmm(rotation)), rotation.mT)

    def velocity(self, state: Tensor) -> Tensor:
        """dh/dt in the frame at rest."""
        rotation = state @ self.quarter_turn * self.spin
        return rotation + state * self.parameters[4] + self._g(state)

    def turned(self, time: Tensor, states: Tensor) -> Tensor:
        """States in the rotating frame, one for each time, in the frame at rest."""
        angles = time[:, None] * self.spin
        return states * angles.cos() + states @ self.quarter_turn * angles.sin()

    def _g(self, state: Tensor) -> Tensor:
        b0, W0, b1, W1, _ = self.parameters
        return torch.baddbmm(b1, torch.baddbmm(b0, state, W0).tanh(), W1)


def field_of(architecture: Architecture, weights: Tensors) -> FreeField | StructuredField:
    if architecture.spin is None:
        return SineField(weights) if architecture.is_sine else FreeField(weights)
    return StructuredField(weights, architecture.spin)
