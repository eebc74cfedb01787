"""The posterior of a field at the times of a query, which are no nodes of its grid."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from skreservoir._data.panel import Panel, batches, ranges
from skreservoir._data.selection import kept, rows_up_to
from skreservoir._latent_ode.batching import interleaved, segments
from skreservoir._latent_ode.field.encoding import FieldInputs
from skreservoir._latent_ode.field.nodes import BATCH_NUMBERS, MOST_STEPS, Knots, Nodes
from skreservoir._latent_ode.field.smoothing import Linearised, solved
from skreservoir._state_space.coupled import MOST_VARIANCE
from skreservoir._typing import Bools, Floats, Ints

_LEAST_COST = 100
"""The numbers that each node is taken to need in memory, however small the state."""


def pieces(
    inputs: FieldInputs, step: float, cost: int, history: Panel, query: Panel, every_row: bool
) -> Iterator[tuple[Nodes, Panel]]:
    """Grids and the parts of the query that each serves, in the query's order.

    Later rows are knots where their regressors change, or if `every_row` is.
    """
    history = inputs.joint(history)
    scalings, origins = inputs.scalings(history), inputs.origins(history)
    for series, context, asked in segments(history, query):
        is_start = context.first_time == history.first_time[series]
        origin = np.where(is_start, origins[series], context.first_time)
        rows = _continued(context, asked, inputs, step, every_row)
        span = rows.last_time - np.minimum(origin, asked.first_time)
        sizes = rows.lengths + np.minimum(span / step, 2 * MOST_STEPS + rows.lengths / step)
        for some in batches(max(cost, _LEAST_COST) * sizes, BATCH_NUMBERS):
            knots = inputs.knots(
                rows.shard(some.start, some.stop),
                scalings[series[some]],
                origin[some],
                is_start[some],
            )
            yield Nodes.of(knots, step), asked.shard(some.start, some.stop)


def _continued(
    context: Panel, asked: Panel, inputs: FieldInputs, step: float, every_row: bool
) -> Panel:
    """`context` with the later rows of the query that matter, and a last one beyond them all."""
    later = kept(asked, asked.time > asked.by_row(context.last_time))
    if not every_row:
        before = np.roll(later.X, 1, axis=0)
        has_later = later.lengths > 0
        before[later.bounds[:-1][has_later]] = context.X[context.bounds[1:][has_later] - 1]
        has_dose = np.nan_to_num(inputs.encoding.features(later.X)[:, inputs.doses]).any(axis=1)
        later = kept(later, has_dose | (before != later.X).any(axis=1))
    rows = interleaved(context, later)[0]
    n_steps = np.floor(np.maximum(asked.last_time - rows.last_time, 0) / step) + 2
    end = rows.last_time + step * n_steps
    unknown = np.full((len(end), rows.X.shape[1]), np.nan)
    return interleaved(rows, Panel(np.arange(len(end) + 1), end, unknown[:, :0], unknown))[0]


@dataclass(frozen=True)
class QueryPosterior:
    """Standardised results for the rows of `asked`, from the smoothed `state` of their series."""

    state: Linearised
    asked: Panel

    @cached_property
    def node(self) -> Ints:
        """The last one up to each row."""
        grid = self.state.nodes.grid
        return np.maximum(
            rows_up_to(grid, self.asked.series, self.asked.time) - 1,
            self.asked.by_row(grid.bounds[:-1]),
        )

    @cached_property
    def share(self) -> Floats:
        """Of the way to the next node."""
        nodes = self.state.nodes
        length = np.maximum(np.abs(nodes.intervals.duration[self.node + 1]), 1e-300)
        return np.clip(self.asked.time - nodes.grid.time[self.node], 0, length) / length

    @cached_property
    def is_past(self) -> Bools:
        """Whether each row lies before its series' origin."""
        return np.asarray(self.asked.time < self.asked.by_row(self.state.nodes.grid.first_time))

    @cached_property
    def past(self) -> tuple[Floats, Floats]:
        """The mean and covariance of the state in those rows.

        The field is solved backwards from the origin. Where that magnifies the doubt, the state
        gives way to its usual distribution, which is standard normal.
        """
        state, asked, step = self.state, kept(self.asked, self.is_past), self.state.system.step
        series, grid = np.flatnonzero(asked.lengths), state.nodes.grid
        asked, first, origins = asked.select(series), grid.bounds[series], grid.first_time[series]
        asked = replace(asked, time=asked.by_row(origins) - asked.time)
        # Start after the jump at the origin, if there is one.
        first = first + state.nodes.intervals.kicks[first + 1].any(axis=1)
        # Two knots for each series, in a time that runs backwards from its origin.
        time = np.column_stack([0 * origins, step * (asked.first_time // step + 2)]).ravel()
        ends = state.nodes.intervals.take(np.repeat(first, 2))
        rows = Panel(
            2 * np.arange(len(series) + 1),
            time,
            np.full((len(time), grid.y.shape[1]), np.nan),
            ends.held,
        )
        nodes = Nodes.of(Knots(rows, 0 * ends.kicks, np.zeros(len(series), bool)), step)
        start = nodes.grid.by_row(origins) - nodes.intervals.start
        duration = -nodes.intervals.duration
        nodes = replace(nodes, intervals=nodes.intervals._replace(start=start, duration=duration))
        path = nodes.grid.by_row(state.path[first])
        back = Linearised(
            state.system,
            state.flow,
            nodes,
            path,
            volatility=np.broadcast_to(state.volatility, grid.n_series)[series],
            priors=state.posterior.spread.covariances[first],
        )
        back = replace(back, path=solved(back, path, duration < 0))
        solution, one = QueryPosterior(back, asked), np.eye(path.shape[1])
        shrink = np.linalg.inv(one + solution.between(back.posterior.spread.covariances))
        return np.einsum("nij,nj->ni", shrink, solution.states()), one - shrink

    def copy(self) -> QueryPosterior:
        """Without what has been cached, which includes a covariance for each node."""
        return QueryPosterior(replace(self.state), self.asked)

    def between(self, values: Floats) -> Floats:
        """`values` of the nodes, interpolated to the rows."""
        share = self.share.reshape(-1, *[1] * (values.ndim - 1))
        return np.asarray((1 - share) * values[self.node] + share * values[self.node + 1])

    def states(self) -> Floats:
        state, following = self.state, self.node + 1
        intervals = state.nodes.intervals.take(following)
        part = intervals._replace(
            duration=self.share * intervals.duration, kicks=0 * intervals.kicks
        )
        # The process noise that the smoother infers comes in evenly over the interval.
        noise = self.share[:, None] * (state.path - state.ends)[following]
        states = state.flow.ends(part, state.path[self.node]) + noise
        if self.is_past.any():
            states[self.is_past] = self.past[0]
        return states

    def leads(self) -> Floats:
        """The steps to the nearest observed row, or without one from the origin."""
        nodes, time = self.state.nodes, self.asked.time
        sides = np.stack([nodes.neighbours[0][self.node], nodes.neighbours[1][self.node + 1]])
        leads = np.where(sides < 0, np.inf, np.abs(nodes.grid.time[sides] - time)).min(axis=0)
        return np.where(
            np.isinf(leads), np.abs(time - self.asked.by_row(nodes.grid.first_time)), leads
        )

    def variances(self, weight_draws: Floats) -> Floats:
        """Of y given the weights, and from their uncertainty: (2, n_rows, n_targets)."""
        system, posterior = self.state.system, self.state.posterior
        box, C, share = system.field.box, system.loadings, self.share[:, None]
        most = np.inf if box is None else (np.ptp(box, axis=0) / 3) ** 2 @ C.T**2
        given = np.einsum("ki,nij,kj->nk", C, posterior.spread.covariances, C, optimize=True)
        uncertain = np.fmin(self._from_weights(weight_draws), np.minimum(most, MOST_VARIANCE))
        if box is not None:
            # Beyond the states seen, the field is a guess that the weights know nothing of.
            path = self.state.path
            uncertain += ((path - np.clip(path, *box)) @ C.T / 2) ** 2
        both = np.stack([self.between(np.clip(given, 0, most)), self.between(uncertain)])
        if self.is_past.any():
            both[0, self.is_past] = np.einsum("ki,nij,kj->nk", C, self.past[1], C)
        # Between nodes that the values pin down, the process noise makes a Brownian bridge.
        pinned = (
            np.einsum("nii->n", posterior.spread.explained).clip(0, 1) * posterior.chain.elapsed
        )
        bridge = share * (1 - share) * pinned[self.node + 1, None]
        both[0] += system.noise + bridge * np.einsum("ki,ij,kj->k", C, system.process_noise, C)
        return both

    def _from_weights(self, weight_draws: Floats) -> Floats:
        """The mean square by which the draws move each node's y, to first order."""
        state, spec, posterior = self.state, self.state.system.field, self.state.posterior
        at = state.nodes.intervals, state.midway
        changes = np.tensordot(state.flow.features(*at), spec.readouts(weight_draws), 1)
        changes += state.flow.by_own_weight(*at) @ weight_draws[len(spec.feature) :]
        no_values = np.zeros((len(posterior.noise), weight_draws.shape[1]))
        with np.errstate(all="ignore"):
            moves = posterior.means(posterior.chain.half @ changes, no_values).states
            return np.mean((state.system.loadings @ moves) ** 2, axis=2)

    def simulated(self, shocks: Floats) -> Floats:
        """Joint draws of unit variance, shaped like `shocks`: (n_rows, n_targets, n_paths)."""
        nodes = self.state.nodes
        asked, first, inverse = np.unique(self.node, return_index=True, return_inverse=True)
        y = nodes.grid.y.copy()
        y[asked], n_targets = np.nan, shocks.shape[1]
        y[asked, :n_targets] = 0
        nodes = replace(nodes, grid=replace(nodes.grid, y=y))
        posterior = replace(self.state, nodes=nodes, outlier_variance=0.0).posterior
        values = ranges(posterior.chain.first_value[asked], np.full(len(asked), n_targets))
        draws = posterior.simulated(values, shocks[first].reshape(len(values), -1))
        return draws.reshape(len(asked), *shocks.shape[1:])[inverse]
