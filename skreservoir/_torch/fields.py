"""The vector fields. States have shape (n_members, n_windows, latent_dim).

A solve calls a field so often that submodules for its layers would add a tenth to the time.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import elu

from skreservoir._torch.layers import Initialiser

_FREE_PACE = 4.0
_SINE_FREQUENCY = 2.0
_MOST_DAMPING = 3.0


class FreeField(nn.Module):
    """``dz/dt = MLP(z)``."""

    def __init__(self, latent: int, hidden: int, init: Initialiser) -> None:
        super().__init__()
        self.W0, self.b0 = init.affine(latent, hidden)
        self.W1, self.b1 = init.affine(hidden, hidden)
        self.W2, self.b2 = init.affine(hidden, latent)

    def forward(self, t: Tensor, z: Tensor) -> Tensor:
        hidden = elu(torch.baddbmm(self.b1, elu(torch.baddbmm(self.b0, z, self.W0)), self.W1))
        return torch.baddbmm(self.b2, hidden, self.W2, beta=_FREE_PACE, alpha=_FREE_PACE)


class SineField(nn.Module):
    """``dz/dt = A z + MLP(z)`` with sine units, which Adam takes to a far finer fit."""

    def __init__(self, latent: int, hidden: int, init: Initialiser) -> None:
        super().__init__()
        self.W0, self.b0 = init.affine(latent, hidden, gain=_SINE_FREQUENCY)
        self.W1, self.b1 = init.affine(hidden, hidden)
        # The state starts out nearly at rest.
        self.W2, self.b2 = init.affine(hidden, latent, gain=0.1)
        self.A = init.zeros(latent, latent)

    def forward(self, t: Tensor, z: Tensor) -> Tensor:
        hidden = torch.baddbmm(self.b1, torch.baddbmm(self.b0, z, self.W0).sin(), self.W1).sin()
        linear = torch.baddbmm(self.b2, z, self.A)
        return torch.baddbmm(linear, hidden, self.W2, beta=_FREE_PACE, alpha=_FREE_PACE)


class StructuredField(nn.Module):
    """``dz/dt = A z + g(z)``, with damped rotations in A and a bounded g that starts at 0."""

    spin: Tensor
    quarter_turn: Tensor
    identity: Tensor

    def __init__(self, latent: int, hidden: int, init: Initialiser, spin: np.ndarray) -> None:
        super().__init__()
        self.pace = max(spin.max(initial=0) / 2, 1.0)
        self.W0, self.b0 = init.affine(latent, hidden)
        self.W1, self.b1 = init.affine(hidden, latent, gain=0)
        self.damping = init.zeros(1, latent)
        quarter_turn, pairs = np.zeros((latent, latent)), 2 * np.arange(len(spin))
        quarter_turn[pairs, pairs + 1], quarter_turn[pairs + 1, pairs] = 1, -1
        for name, array in (
            ("spin", np.append(np.repeat(spin, 2), np.zeros(latent % 2))),
            ("quarter_turn", quarter_turn),
            ("identity", np.tile(np.eye(latent), (init.n_members, 1, 1))),
        ):
            self.register_buffer(name, torch.from_numpy(array), persistent=False)

    def forward(self, t: Tensor, z: Tensor) -> Tensor:
        # At time 0 the two frames coincide.
        return z @ self.quarter_turn * self.spin + RotatingFrame(self)(torch.zeros_like(t), z)


class RotatingFrame(nn.Module):
    """A structured field in the frame that rotates with A, where no step costs a cycle amplitude.

    It holds terms that follow from the present weights, so each solve needs a new one.
    """

    def __init__(self, field: StructuredField) -> None:
        super().__init__()
        self.field = field
        # The two coordinates of a pair share their damping, so that it commutes with the rotation.
        rates = (field.damping - 2).sigmoid() @ (field.identity + field.quarter_turn.abs())
        self.decay = rates * (-_MOST_DAMPING / 2)
        self.W1, self.b1 = field.pace * field.W1, field.pace * field.b1

    def forward(self, t: Tensor, z: Tensor) -> Tensor:
        field = self.field
        angles = t * field.spin
        rotation = torch.addcmul(field.identity * angles.cos(), field.quarter_turn, angles.sin())
        hidden = torch.baddbmm(field.b0, z.bmm(rotation), field.W0).tanh()
        return torch.baddbmm(z * self.decay, torch.baddbmm(self.b1, hidden, self.W1), rotation.mT)

    def at_rest(self, time: Tensor, states: Tensor) -> Tensor:
        """States in this frame, one for each time, in the frame at rest."""
        angles = time[:, None] * self.field.spin
        return states * angles.cos() + states @ self.field.quarter_turn * angles.sin()
