"""The iterated extended smoother: the most likely path of each series under a given field."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from skreservoir._latent_ode.field.nodes import Nodes
from skreservoir._saving.records import record
from skreservoir._state_space.coupled import Chain, Means, Posterior
from skreservoir._torch.field_spec import FieldSpec
from skreservoir._typing import Bools, Floats

if TYPE_CHECKING:
    from skreservoir._torch.flow import Flow

_FURTHER_NOISE = (1e-1, 1e-2, 1e-3, 1e-4, 0.0, 0.0, 0.0)
"""Process noise for each round, which lets a poor first path give way to the data."""

_SHOOTING_ROUNDS = (1, 3)
FREEDOM = 4.0
"""The degrees of freedom of the prior on a series' volatility."""

_FURTHEST, _FURTHEST_AHEAD = 10.0, 1e6
"""Deviations to which a path is held: while it is smoothed, and beyond the last value."""

_SHORTEST_GAP = 3
_OUTLIER = 4.0
"""Deviations from what the other values imply, past which a value counts for less."""


@record("ode_system")
class FieldSystem:
    """``dz = field dt + dW``, and ``y = loadings @ z + noise``, on standardised values.

    Attributes
    ----------
    loadings : ndarray of shape (n_targets, d)
    process_noise, start : ndarray of shape (d, d)
        The covariance of dW for each step, and that of the state at the start of a run.
    noise : ndarray of shape (n_targets,)
        Variances.
    step : float
        The spacing of the grid.
    has_volatility : bool
        Whether each series has a multiple of the process noise of its own.
    """

    field: FieldSpec
    loadings: Floats
    process_noise: Floats
    start: Floats
    noise: Floats
    step: float
    has_volatility: bool = False


@dataclass(frozen=True)
class Linearised:
    """The system near `path`. `outlier_variance` adds to the noise of each value.

    `volatility` multiplies the process noise of each series, and `priors` takes the place of the
    system's covariances before the first nodes.
    """

    system: FieldSystem
    flow: Flow
    nodes: Nodes
    path: Floats
    outlier_variance: Floats | float = 0.0
    volatility: Floats | float = 1.0
    priors: Floats | None = None

    @cached_property
    def limit(self) -> Floats:
        """For each node. A path far beyond the values of its series is no place to linearise at."""
        grid = self.nodes.grid
        largest = grid.reduce(np.fmax, np.fmax.reduce(np.abs(grid.y), axis=1))
        return grid.by_row(np.fmax(2 * largest, _FURTHEST))[:, None]

    @cached_property
    def midway(self) -> Floats:
        return (self.nodes.previous(self.path) + self.path) / 2

    @cached_property
    def ends(self) -> Floats:
        """Where the flow takes the state of the node before each."""
        return self.flow.ends(self.nodes.intervals, self.nodes.previous(self.path))

    @cached_property
    def posterior(self) -> Posterior:
        system, nodes, (node, target) = self.system, self.nodes, self.nodes.values
        slopes, one = self.flow.by_state(nodes.intervals, self.midway), np.eye(system.field.size)
        # The exponential of half of the Jacobian, to third order.
        half = one + slopes / 2 @ (one + slopes / 4 @ (one + slopes / 6))
        elapsed = np.abs(nodes.intervals.duration) * nodes.grid.by_row(
            np.broadcast_to(self.volatility, nodes.is_start.shape)
        )
        first_value = np.searchsorted(node, np.arange(len(half) + 1))
        bounds, loadings = np.array(nodes.grid.bounds), np.array(system.loadings, order="C")
        chain = Chain(bounds, half, elapsed, first_value, target, loadings)
        priors = (
            np.where(nodes.is_start[:, None, None], system.start, one)
            if self.priors is None
            else self.priors
        )
        noise = system.noise[target] + self.outlier_variance
        return Posterior(chain, priors, np.array(system.process_noise), noise)

    @property
    def misses(self) -> tuple[Floats, Floats]:
        """The pushes and the values, for the departure from the path."""
        residuals = self.nodes.grid.y - self.path @ self.system.loadings.T
        return (self.ends - self.path)[..., None], residuals[self.nodes.values][:, None]

    @cached_property
    def means(self) -> Means:
        return self.posterior.means(*self.misses)

    @cached_property
    def smoothed(self) -> Floats:
        """A linearisation holds for about a deviation, so the path moves no further at once."""
        moves = self.means.states[..., 0]
        if not self.system.field.is_linear:
            moves = np.clip(moves, -self.limit / _FURTHEST, self.limit / _FURTHEST)
        return np.clip(self.path + moves, -self.limit, self.limit)

    def volatilities(self) -> Floats:
        """Under a prior with heavy tails, so that a few rough series do not loosen the others."""
        if not self.system.has_volatility:
            return np.ones(len(self.nodes.is_start))
        Q, costates = self.system.process_noise, self.means.costates[..., 0]
        seen = self.nodes.grid.reduce(
            np.add, self.posterior.chain.elapsed * np.sum(costates @ Q * costates, axis=1)
        )
        expected = np.tensordot(self.posterior.spread.process_curvatures, Q, 2)
        return np.asarray((self.volatility * seen + FREEDOM) / (expected + FREEDOM))

    def outliers(self) -> Floats:
        """The further noise that would make each outlier an ordinary value."""
        precisions = self.posterior.spread.precisions
        errors = self.means.residuals[:, 0] / precisions
        return np.maximum((errors / _OUTLIER) ** 2 - (1 / precisions - self.outlier_variance), 0)


def smoothed(system: FieldSystem, flow: Flow, nodes: Nodes) -> Linearised:
    """The path up to the last value of each series is smoothed, and the rest is solved from it."""
    is_ahead = nodes.neighbours[1] < 0
    is_ahead[nodes.grid.bounds[:-1]] = False
    state = _iterated(system, flow, nodes.only(~is_ahead))
    path = np.zeros((len(is_ahead), system.field.size))
    path[~is_ahead] = state.path
    state = replace(state, nodes=nodes)
    return replace(state, path=solved(state, path, is_ahead, is_free=True))


def _iterated(system: FieldSystem, flow: Flow, nodes: Nodes) -> Linearised:
    """Each series gets the same rounds, so that its path does not depend on the others."""
    state = Linearised(system, flow, nodes, first_path(system, nodes))
    is_linear = system.field.is_linear
    for turn, further in enumerate(_FURTHER_NOISE[-3 * is_linear :]):
        if turn in _SHOOTING_ROUNDS and not is_linear:
            state = replace(state, path=through_gaps(state))
        moving = np.diag(system.process_noise.diagonal() > 0)
        noise = system.process_noise + further * system.field.pace * moving
        state = replace(state, system=replace(system, process_noise=noise))
        state = Linearised(
            system,
            flow,
            nodes,
            state.smoothed,
            state.outliers(),
            1.0 if further else state.volatilities(),
        )
    return state


def first_path(system: FieldSystem, nodes: Nodes) -> Floats:
    """Straight lines between the values, with the hidden coordinates at 0."""
    grid, lines = nodes.grid, np.zeros(nodes.grid.y.shape)
    for target, values in enumerate(grid.y.T):
        before, after = replace(nodes, grid=replace(grid, y=values[:, None])).neighbours
        before, after = np.where(before < 0, after, before), np.where(after < 0, before, after)
        share = (np.arange(len(values)) - before) / np.maximum(after - before, 1)
        line = values[before] + share * (values[after] - values[before])
        lines[:, target] = np.where(before < 0, 0, line)
    return np.asarray(lines @ np.linalg.pinv(system.loadings).T)


def through_gaps(state: Linearised) -> Floats:
    """The path, with each long gap solved from its edge. A straight line may be far from it."""
    before, after = state.nodes.neighbours
    path = solved(state, state.path, (before >= 0) & (after - before > _SHORTEST_GAP))
    # Jumps cannot be taken backwards, and say more about the start than the path does.
    is_earlier = (before < 0) & (after >= 0) & (np.roll(state.nodes.intervals.duration, -1) > 0)
    return solved(state, path, is_earlier, direction=-1)


def solved(
    state: Linearised, path: Floats, is_open: Bools, direction: int = 1, is_free: bool = False
) -> Floats:
    """`path` with each run of open nodes solved from the node before it, or after it.

    Unless it `is_free`, it keeps to the limit: what decays forwards explodes backwards.
    """
    path, is_open = path.copy(), np.append(is_open, False)
    front = np.flatnonzero(is_open & ~np.roll(is_open, direction))
    while len(front):
        intervals = state.nodes.intervals.take(front + (direction < 0))
        if direction < 0:
            intervals = intervals._replace(
                start=intervals.start + intervals.duration, duration=-intervals.duration
            )
        limit = _FURTHEST_AHEAD if is_free else state.limit[front]
        path[front] = np.clip(state.flow.ends(intervals, path[front - direction]), -limit, limit)
        front = front[is_open[front + direction]] + direction
    return path
