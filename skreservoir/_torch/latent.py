"""The textbook latent ODE: encode, integrate, decode; and its evidence lower bound."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from skreservoir._torch import fork_safe
from skreservoir._torch.architecture import Architecture, Segments, Sizes
from skreservoir._torch.encoders import Encoder
from skreservoir._torch.fields import FreeField
from skreservoir._torch.layers import Initialiser
from skreservoir._torch.settings import FIXED_METHODS, Evaluations, Schedule, Solver
from skreservoir._torch.solve import solve
from skreservoir._torch.tensors import Arrays, find_device, load_arrays, to_array, to_tensor
from skreservoir._torch.training import Trained, train
from skreservoir._typing import Floats

_NODES = np.arange(4)
_LAGRANGE = np.linalg.inv(np.vander(_NODES, increasing=True))
_WINDOWS_AT_ONCE = 512


class LatentODE(nn.Module):
    """Parameters and results have a leading axis over the members."""

    @fork_safe()
    @torch.inference_mode(False)
    @torch.no_grad()
    def __init__(
        self,
        architecture: Architecture,
        sizes: Sizes,
        solver: Solver,
        rng: np.random.Generator,
        evaluations: Evaluations | None = None,
    ) -> None:
        super().__init__()
        self.architecture, self.solver, self.evaluations = architecture, solver, evaluations
        latent, hidden = architecture.latent_dim, architecture.hidden_units
        init = Initialiser(rng, architecture.n_members, scale=1)
        self.encoder = Encoder(architecture, sizes, init)
        self.field = FreeField(latent, hidden, init)
        self.decoder = nn.Sequential(
            init.dense(latent + sizes.regressors, hidden),
            nn.ReLU(),
            init.dense(hidden, sizes.targets),
        )
        # The log deviation at the origin, and its growth in a window.
        self.log_noise = init.zeros(2, sizes.targets)

    def tensor(self, array: np.ndarray) -> Tensor:
        return to_tensor(array, self.log_noise.device, self.log_noise.dtype)

    def posterior(self, windows: Segments) -> tuple[Tensor, Tensor]:
        return self.encoder(self.tensor(windows.context))

    def states(self, windows: Segments, start: Tensor) -> Tensor:
        """The state at each row: a cubic through a grid that is anchored at the origin.

        So a row's state does not depend on which other times are asked for.
        """
        position = np.abs(windows.time) / self.architecture.step
        first = np.maximum(np.ceil(position).astype(np.int64) - 3, 0)
        shares = np.vander(position - first, 4, increasing=True) @ _LAGRANGE
        paths: list[Tensor] = []
        for sign, rows in ((1, windows.time >= 0), (-1, windows.time < 0)):
            if rows.any():
                grid = sign * self.architecture.step * np.arange(first[rows].max() + 4)
                first[rows] += sum(len(path) for path in paths)
                paths.append(solve(self.field, start, grid, self.solver, self.evaluations))
        table = torch.cat(paths).transpose(1, 2).flatten(2).flatten(0, 1)
        nodes = (first[:, None] + _NODES) * len(windows) + windows.owner[:, None]
        states = torch.nn.functional.embedding_bag(
            torch.from_numpy(nodes).to(table.device),
            table,
            per_sample_weights=self.tensor(shares),
            mode="sum",
        )
        return states.unflatten(1, (len(start), -1)).transpose(0, 1)

    def forward(self, windows: Segments, start: Tensor) -> Tensor:
        """The targets on the paths from `start`, of shape (n_members, n_rows, n_targets)."""
        regressors = self.tensor(windows.regressors).expand(len(start), -1, -1)
        return self.decoder(torch.cat([self.states(windows, start), regressors], dim=2))

    def misfit(self, windows: Segments, decoded: Tensor, log_noise: Tensor) -> Tensor:
        """The negative log likelihood of the observed values, less a constant."""
        errors = (self.tensor(np.nan_to_num(windows.y)) - decoded) / log_noise.exp()
        return ((errors.square() / 2 + log_noise) * self.tensor(~np.isnan(windows.y))).sum(
            dim=(1, 2)
        )

    def negative_elbo(self, windows: Segments, rng: np.random.Generator) -> Tensor:
        """For each observed value, from one sampled trajectory for each window."""
        mean, log_sd = self.posterior(windows)
        sd = log_sd.exp()
        decoded = self(windows, mean + sd * self.tensor(rng.standard_normal(mean.shape)))
        base, growth = self.log_noise.split(1, dim=1)
        log_noise = base + growth * self.tensor(windows.time[:, None])
        divergence = ((mean.square() + sd.square() - 1) / 2 - log_sd).sum(dim=(1, 2))
        return (self.misfit(windows, decoded, log_noise) + divergence) / _n_observed(windows)

    def error(self, windows: Segments) -> Tensor:
        """The mean misfit at unit noise, which only a better forecast can lower."""
        decoded = self(windows, self.posterior(windows)[0])
        return self.misfit(windows, decoded, decoded.new_zeros(())) / _n_observed(windows)


def _n_observed(windows: Segments) -> int:
    return max(int(np.isfinite(windows.y).sum()), 1)


@fork_safe()
@torch.inference_mode(False)
def train_network(
    network: LatentODE,
    windows: Segments,
    held_out: Segments | None,
    schedule: Schedule,
    batch_size: int,
    device: str,
    rng: np.random.Generator,
) -> Trained:
    def loss() -> Tensor:
        batch = windows
        if batch_size < len(windows):
            batch = windows.take(rng.choice(len(windows), batch_size, replace=False))
        return network.negative_elbo(batch, rng)

    return train(
        network.to(find_device(device), torch.float32),
        loss,
        schedule,
        held_out_loss=partial(network.error, held_out) if held_out else None,
        n_members=network.architecture.n_members,
    )


class Predictor:
    """Trained weights on the CPU in double precision, which autocast leaves alone.

    Arrays go in and out. No call changes it, so threads may share one.
    """

    def __init__(
        self, architecture: Architecture, sizes: Sizes, solver: Solver, weights: Arrays
    ) -> None:
        self.network = LatentODE(architecture, sizes, solver, np.random.default_rng(0))
        load_arrays(self.network, weights)

    def decoded(self, windows: Segments, scores: Floats | None = None) -> Floats:
        """From each member's mean state, or from one so many deviations away from it."""
        return self._by_group(windows, self.network, scores)

    def states(self, windows: Segments) -> Floats:
        return self._by_group(windows, self.network.states, None)

    @fork_safe()
    @torch.inference_mode()
    def velocity(self, states: Floats) -> Floats:
        network = self.network
        members = network.tensor(states).expand(network.architecture.n_members, -1, -1)
        return to_array(network.field(members.new_zeros(()), members))

    @fork_safe()
    @torch.inference_mode()
    def _by_group(
        self, windows: Segments, method: Callable[[Segments, Tensor], Tensor], scores: Floats | None
    ) -> Floats:
        # An adaptive solver picks one step for all that it is given, which would couple windows.
        size = _WINDOWS_AT_ONCE if self.network.solver.method in FIXED_METHODS else 1
        results = []
        for first in range(0, len(windows), size):
            group = windows.take(np.arange(first, min(first + size, len(windows))))
            start, log_sd = self.network.posterior(group)
            if scores is not None:
                start = start + log_sd.exp() * self.network.tensor(scores)
            results.append(to_array(method(group, start)))
        return np.concatenate(results, axis=1)
