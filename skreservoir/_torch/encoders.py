"""From a window to a Gaussian over the latent state at its origin."""

import torch
from torch import Tensor, nn

from skreservoir._torch.architecture import Architecture, Sizes
from skreservoir._torch.layers import Initialiser

_N_BINS = 24
_FIRST_LOG_SD = -2.0


class Encoder(nn.Module):
    def __init__(self, architecture: Architecture, sizes: Sizes, init: Initialiser) -> None:
        super().__init__()
        reader = Recurrent if architecture.encoder == "rnn" else Binned
        self.rows = reader(sizes.context, architecture.encoder_units, init)
        self.posterior = init.dense(self.rows.n_codes, 2 * architecture.latent_dim)

    def forward(self, context: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and the log deviation, each of shape (n_members, n_windows, latent_dim)."""
        mean, log_sd = self.posterior(torch.cat(self.rows(context), dim=2)).chunk(2, dim=2)
        return mean, (log_sd + _FIRST_LOG_SD).clamp(max=2.0)


class Recurrent(nn.Module):
    """Rows are read from the furthest from the origin to the nearest, after any padding."""

    def __init__(self, n_inputs: int, units: int, init: Initialiser) -> None:
        super().__init__()
        self.n_codes = units
        self.input, self.recurrence = init.dense(n_inputs, units), init.dense(units, units)

    def forward(self, context: Tensor) -> list[Tensor]:
        (n_windows, length, _), matrix = context.shape, self.recurrence.weight
        drives = self.input(context.transpose(0, 1).flatten(0, 1).expand(len(matrix), -1, -1))
        drives = drives.unflatten(1, (length, n_windows)) + self.recurrence.bias[:, None]
        state = torch.zeros_like(drives[:, 0])
        for drive, is_row in zip(drives.unbind(1), context[:, :, :1].unbind(1), strict=True):
            state = torch.baddbmm(drive, state, matrix).tanh() * is_row
        return [state]


class Binned(nn.Module):
    """A window's local means, and an MLP of them."""

    def __init__(self, n_inputs: int, units: int, init: Initialiser) -> None:
        super().__init__()
        self.n_members, self.n_codes = init.n_members, _N_BINS * n_inputs + units
        self.mlp = nn.Sequential(
            init.dense(_N_BINS * n_inputs, units), nn.SiLU(), init.dense(units, units), nn.SiLU()
        )

    def forward(self, context: Tensor) -> list[Tensor]:
        bins = _binned(context).expand(self.n_members, -1, -1)
        return [bins, self.mlp(bins)]


def _binned(context: Tensor) -> Tensor:
    """Local means at fixed distances from the origin. The first input becomes their support."""
    centres = torch.linspace(0, _N_BINS - 1, _N_BINS, dtype=context.dtype, device=context.device)
    distance = context[:, None, :, 1].abs() * (_N_BINS - 1) - centres[:, None]
    sums = (1 + distance.square()).square().reciprocal() @ context
    support = sums[:, :, :1]
    return torch.cat([support / (1 + support), sums[:, :, 1:] / (support + 1e-9)], 2).flatten(1)
