"""The linearised likelihood: its value, and what a step on the weights and the variances needs."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from skreservoir._latent_ode.field.smoothing import Linearised
from skreservoir._state_space.coupled import Terms
from skreservoir._typing import Floats

_NUDGE = 1e-5


class Sums(NamedTuple):
    """Over series. The last three each stack the squared scores seen, and those expected."""

    misfit: float  # the negative log likelihood, less a constant
    gram: Floats  # (n_weights, n_weights)
    gradient: Floats  # (n_weights,), of the log likelihood
    process: Floats  # (2, d, d)
    start: Floats  # (2, d, d)
    noise: Floats  # (2, n_targets)

    @classmethod
    def total(cls, parts: list[Sums]) -> Sums:
        totals: list[Any] = [sum(values) for values in zip(*parts, strict=True)]
        return cls(*totals)

    @classmethod
    def of(cls, state: Linearised, is_exact: bool = True) -> Sums:
        """Unless it `is_exact`, the gradient takes the smoothed path for the true one."""
        nodes, posterior, costates = state.nodes, state.posterior, state.means.costates[..., 0]
        spread, starts = posterior.spread, costates[nodes.grid.bounds[:-1]][nodes.is_start]
        midway = (nodes.previous(state.smoothed) + state.smoothed) / 2
        by_own = state.flow.by_own_weight(nodes.intervals, midway)
        squares, gram = _products(state, midway, by_own)
        process = (costates.T * posterior.chain.elapsed) @ costates
        noise = state.means.residuals[:, 0] ** 2, spread.precisions
        return cls(
            squares / 2 + np.log(posterior.deviations).sum(),
            gram,
            _gradient(state, midway, by_own, is_exact),
            np.stack([process, spread.process_curvatures.sum(axis=0)]),
            np.stack([starts.T @ starts, spread.start_curvatures[nodes.is_start].sum(axis=0)]),
            np.stack([np.bincount(nodes.values[1], v, len(state.system.noise)) for v in noise]),
        )


def _products(state: Linearised, midway: Floats, by_own: Floats) -> tuple[float, Floats]:
    """The sum of the squared innovations, and the Gram matrix of their derivatives."""
    spec, posterior, n_own = state.system.field, state.posterior, by_own.shape[2]
    # The curvature is taken at a draw of the states. At their mean it would miss what a steep
    # field does to an uncertain state, and the steps would overshoot.
    deviations = np.sqrt(np.abs(posterior.spread.covariances.diagonal(axis1=1, axis2=2)))
    drawn = midway + deviations * np.random.default_rng(0).standard_normal(midway.shape)
    pushes, values = state.misses
    columns = posterior.whitened(
        np.dstack([pushes, posterior.chain.half @ by_own]),
        np.pad(values, [(0, 0), (0, n_own)]),
        Terms(state.flow.features(state.nodes.intervals, drawn), spec.coordinate, spec.feature),
    )
    products, order = columns.T @ columns, np.r_[1 + n_own : columns.shape[1], 1 : 1 + n_own]
    return products[0, 0], products[np.ix_(order, order)]


def _gradient(state: Linearised, midway: Floats, by_own: Floats, is_exact: bool) -> Floats:
    spec, flow, intervals = state.system.field, state.flow, state.nodes.intervals
    costates, features = state.means.costates[..., 0], flow.features(intervals, midway)
    readout, own = costates.T @ features, np.tensordot(costates, by_own, 2)
    # The likelihood also depends on the weights through the covariances. Without this term an
    # uncertain state would pass for a known one, and the field would come out too persistent.
    for i in range(spec.size * is_exact):
        nudged = midway + _NUDGE * state.posterior.spread.explained[:, i]
        readout[i] -= (flow.features(intervals, nudged) - features).sum(axis=0) / _NUDGE
        own -= (flow.by_own_weight(intervals, nudged) - by_own)[:, i].sum(axis=0) / _NUDGE
    return np.append(readout[spec.coordinate, spec.feature], own)
