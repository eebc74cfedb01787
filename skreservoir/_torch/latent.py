"""The latent ODE from end to end: encode, integrate, decode; and its evidence lower bound."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from skreservoir._torch.architecture import Architecture, Segments
from skreservoir._torch.encoders import dense, encode
from skreservoir._torch.fields import field_of
from skreservoir._torch.refinement import refined
from skreservoir._torch.settings import FIXED_METHODS, Evaluations, Schedule, Solver
from skreservoir._torch.solve import solve
from skreservoir._torch.tensors import Arrays, Tensors, find_device, to_array, to_tensor, to_tensors
from skreservoir._torch.training import Trained, train
from skreservoir._typing import Floats

_CPU = torch.device("cpu")
_NODES = np.arange(4)
_LAGRANGE = np.linalg.inv(np.vander(_NODES, increasing=True))
_WINDOWS_AT_ONCE = 512


class Network:
    """Results have a leading axis over the members."""

    def __init__(
        self,
        architecture: Architecture,
        weights: Tensors,
        solver: Solver,
        evaluations: Evaluations | None = None,
    ) -> None:
        self.architecture, self.weights = architecture, weights
        self.solver, self.evaluations = solver, evaluations
        self.field = field_of(architecture, weights)

    def tensor(self, array: np.ndarray) -> Tensor:
        return to_tensor(array, self.weights["noise"].device, self.weights["noise"].dtype)

    def posterior(self, windows: Segments) -> tuple[Tensor, Tensor]:
        summary, context = self.tensor(windows.summary), self.tensor(windows.context)
        return encode(self.architecture, self.weights, summary, context)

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
                field = self.field
                paths.append(
                    solve(field, start, grid, self.solver, field.parameters, self.evaluations)
                )
        table = torch.cat(paths).transpose(1, 2).flatten(2).flatten(0, 1)
        nodes = (first[:, None] + _NODES) * len(windows) + windows.owner[:, None]
        states = torch.nn.functional.embedding_bag(
            torch.from_numpy(nodes).to(table.device),
            table,
            per_sample_weights=self.tensor(shares),
            mode="sum",
        )
        states = states.unflatten(1, (len(start), -1)).transpose(0, 1)
        return self.field.turned(self.tensor(windows.time), states)

    def decoded(self, windows: Segments, start: Tensor) -> Tensor:
        """Shape (n_members, n_rows, n_targets)."""
        states = self.states(windows, start)
        if self.architecture.spin is None:
            regressors = self.tensor(windows.regressors).expand(len(states), -1, -1)
            hidden = dense(self.weights["decoder0"], torch.cat([states, regressors], dim=2))
            if self.architecture.is_sine:
                return hidden
            return dense(self.weights["decoder1"], hidden.relu())
        shares = dense(self.weights["decoder0"], states).unflatten(2, windows.parts.shape[1:])
        return (shares * self.tensor(windows.parts)).sum(dim=3)

    def misfit(self, windows: Segments, decoded: Tensor, log_noise: Tensor | float) -> Tensor:
        """The negative log likelihood of the observed values, less a constant."""
        log_noise = torch.as_tensor(log_noise)
        errors = (self.tensor(np.nan_to_num(windows.y)) - decoded) / log_noise.exp()
        freedom, seen = self.tensor(windows.freedom), self.tensor(~np.isnan(windows.y))
        terms = (freedom + 1) / 2 * (errors.square() / freedom).log1p() + log_noise
        return (terms * seen).sum(dim=(1, 2))

    def negative_elbo(self, windows: Segments, rng: np.random.Generator) -> Tensor:
        """For each observed value, from one sampled trajectory for each window."""
        mean, log_sd = self.posterior(windows)
        sd = log_sd.exp()
        decoded = self.decoded(windows, mean + sd * self.tensor(rng.standard_normal(mean.shape)))
        base, growth = self.weights["noise"].split(1, dim=1)
        log_noise = base + growth * self.tensor(windows.time[:, None])
        divergence = ((mean.square() + sd.square() - 1) / 2 - log_sd).sum(dim=(1, 2))
        return (self.misfit(windows, decoded, log_noise) + divergence) / _n_observed(windows)

    def error(self, windows: Segments) -> Tensor:
        """The mean misfit at unit noise, which only a better forecast can lower."""
        decoded = self.decoded(windows, self.posterior(windows)[0])
        return self.misfit(windows, decoded, 0.0) / _n_observed(windows)


def _n_observed(windows: Segments) -> int:
    return max(int(np.isfinite(windows.y).sum()), 1)


def train_network(
    architecture: Architecture,
    start: Arrays,
    solver: Solver,
    windows: Segments,
    held_out: Segments | None,
    schedule: Schedule,
    batch_size: int,
    device: str,
    rng: np.random.Generator,
    evaluations: Evaluations,
) -> Trained:
    def loss(weights: Tensors) -> Tensor:
        batch = windows
        if batch_size < len(windows):
            batch = windows.take(rng.choice(len(windows), batch_size, replace=False))
        return Network(architecture, weights, solver, evaluations).negative_elbo(batch, rng)

    def held_out_loss(weights: Tensors) -> Tensor:
        errors = Network(architecture, weights, solver, evaluations).error(held_out or windows)
        if architecture.spin is not None:
            # Rounded, so that a gain too small to matter does not keep training going.
            errors = errors.log().round(decimals=2).exp()
        # A member that adds nothing yet is no candidate: the caller weighs it against the others.
        return errors.where(weights["decoder0"].flatten(1).any(dim=1), torch.inf)

    return train(
        start,
        loss,
        schedule,
        find_device(device),
        held_out_loss=held_out_loss if held_out else None,
        n_members=architecture.n_members,
    )


class Predictor:
    """Trained weights on the CPU in double precision, with arrays in and out."""

    def __init__(self, architecture: Architecture, weights: Arrays, solver: Solver) -> None:
        self.network = Network(architecture, to_tensors(weights, _CPU, torch.float64), solver)

    def decoded(self, windows: Segments, scores: Floats | None = None) -> Floats:
        """From each member's mean state, or from one so many deviations away from it."""
        return self._by_group(windows, self.network.decoded, scores)

    def states(self, windows: Segments) -> Floats:
        return self._by_group(windows, self.network.states, None)

    def velocity(self, states: Floats) -> Floats:
        network = self.network
        members = network.tensor(states).expand(network.architecture.n_members, -1, -1)
        return to_array(network.field.velocity(members))

    def _by_group(
        self, windows: Segments, method: Callable[[Segments, Tensor], Tensor], scores: Floats | None
    ) -> Floats:
        # An adaptive solver picks one step for all that it is given, which would couple windows.
        size = _WINDOWS_AT_ONCE if self.network.solver.method in FIXED_METHODS else 1
        results = []
        for first in range(0, len(windows), size):
            group = windows.take(np.arange(first, min(first + size, len(windows))))
            start, log_sd = self.network.posterior(group)
            if self.network.architecture.is_sine:
                base, growth = self.network.weights["noise"].unbind(1)
                start = refined(self.network.decoded, group, start, log_sd, base + growth / 2)
            if scores is not None:
                start = start + log_sd.exp() * self.network.tensor(scores)
            results.append(to_array(method(group, start)))
        return np.concatenate(results, axis=1)
