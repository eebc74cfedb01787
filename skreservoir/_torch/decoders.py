"""From the latent state at each row to its targets, of shape (n_members, n_rows, n_targets)."""

import torch
from torch import Tensor, nn

from skreservoir._torch.architecture import Architecture, Sizes
from skreservoir._torch.layers import Initialiser


class FreeDecoder(nn.Module):
    """An MLP of the state and the regressors, or beside a sine field a linear map."""

    def __init__(self, architecture: Architecture, sizes: Sizes, init: Initialiser) -> None:
        super().__init__()
        latent, hidden = architecture.latent_dim, architecture.hidden_units
        n_inputs = latent + sizes.regressors
        if architecture.is_sine:
            self.hidden, self.output = nn.Sequential(), init.dense(n_inputs, sizes.targets, gain=0)
        else:
            self.hidden = nn.Sequential(init.dense(n_inputs, hidden), nn.ReLU())
            self.output = init.dense(hidden, sizes.targets)

    def forward(self, states: Tensor, regressors: Tensor) -> Tensor:
        inputs = torch.cat([states, regressors.expand(len(states), -1, -1)], dim=2)
        return self.output(self.hidden(inputs))


class StructuredDecoder(nn.Module):
    """Weighs the parts. The weights start at 0, so the first forecast is the linear part's."""

    def __init__(self, architecture: Architecture, sizes: Sizes, init: Initialiser) -> None:
        super().__init__()
        self.output = init.dense(architecture.latent_dim, sizes.targets * sizes.parts, gain=0)

    def forward(self, states: Tensor, parts: Tensor) -> Tensor:
        return (self.output(states).unflatten(2, parts.shape[1:]) * parts).sum(dim=3)
