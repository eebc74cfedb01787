"""Layers for an ensemble. Inputs and outputs have shape (n_members, n_rows, n_units)."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from skreservoir._torch.tensors import CPU, to_tensor


class Dense(nn.Module):
    """Each member's affine map."""

    def __init__(self, weight: nn.Parameter, bias: nn.Parameter) -> None:
        super().__init__()
        self.weight, self.bias = weight, bias

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, inputs, self.weight)


@dataclass(frozen=True)
class Initialiser:
    """First weights from NumPy's generator: torch's own layers would draw from its global one.

    They are doubles on the CPU, whatever torch's defaults are.
    """

    rng: np.random.Generator
    n_members: int
    scale: float

    def affine(self, fan_in: int, fan_out: int, gain: float = 1.0) -> tuple[nn.Parameter, ...]:
        """A weight and a bias."""
        limit = np.sqrt(self.scale / fan_in)
        values = gain * self.rng.uniform(-limit, limit, (self.n_members, fan_in + 1, fan_out))
        return _parameter(values[:, :-1]), _parameter(values[:, -1:])

    def dense(self, fan_in: int, fan_out: int, gain: float = 1.0) -> Dense:
        return Dense(*self.affine(fan_in, fan_out, gain))

    def zeros(self, *shape: int) -> nn.Parameter:
        return _parameter(np.zeros((self.n_members, *shape)))


def _parameter(values: np.ndarray) -> nn.Parameter:
    return nn.Parameter(to_tensor(values, CPU, torch.float64))
