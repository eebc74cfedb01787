"""The textbook model's field. States have shape (n_members, n_windows, latent_dim).

A solve calls a field so often that submodules for its layers would add a tenth to the time.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import elu

from skreservoir._torch.layers import Initialiser

_FREE_PACE = 4.0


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
