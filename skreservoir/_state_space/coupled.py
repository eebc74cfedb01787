"""The Kalman filter and smoother of a state with any transitions, and several observed targets.

At node ``k`` the state moves by ``half[k]``, takes noise of covariance ``elapsed[k] * Q``, moves by
``half[k]`` again and is pushed. Then it is observed, one value at a time: the values
``first_value[k]:first_value[k + 1]``, each ``loadings[target] @ z`` with noise. Before its first
node a series has the mean 0. The backward passes are those of Durbin and Koopman (2012), which
hold for a singular ``Q`` too.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from skreservoir._jit import kernel
from skreservoir._typing import Floats, Ints

MOST_VARIANCE = 100.0
"""Of a standardised coordinate. The linearisation of an unstable flow would grow without end."""


class Chain(NamedTuple):
    """Series end to end, of n nodes with d coordinates, and m values of k targets."""

    bounds: Ints  # (n_series + 1,)
    half: Floats  # (n, d, d)
    elapsed: Floats  # (n,)
    first_value: Ints  # (n + 1,)
    target: Ints  # (m,)
    loadings: Floats  # (k, d)


class Terms(NamedTuple):
    """Weights, of which each pushes one coordinate by one feature, midway through a transition."""

    features: Floats  # (n, n_features)
    coordinate: Ints  # (n_weights,)
    feature: Ints  # (n_weights,)


class Spread(NamedTuple):
    """What does not depend on the values. A curvature is the covariance of a costate."""

    covariances: Floats  # (n, d, d), given all values
    explained: Floats  # (n, d, d), the midway curvature times the midway covariance
    process_curvatures: Floats  # (n_series, d, d), summed over the elapsed time
    start_curvatures: Floats  # (n_series, d, d)
    precisions: Floats  # (m,), of each value given all the others


class Means(NamedTuple):
    """For each of c columns."""

    states: Floats  # (n, d, c), given all values
    costates: Floats  # (n, d, c), midway
    residuals: Floats  # (m, c), each value's error when it is left out, times its precision


@dataclass(frozen=True)
class Posterior:
    """`priors` has a covariance for each series, and `noise` a variance for each value."""

    chain: Chain
    priors: Floats
    process_noise: Floats
    noise: Floats

    def whitened(self, pushes: Floats, values: Floats, terms: Terms | None = None) -> Floats:
        """The standardised innovations of each column, and then their change with each weight.

        `pushes` has the shape (n, d, c), and `values` (m, c).
        """
        innovations, _ = self._forward(pushes, values, terms, False)
        innovations /= self.deviations[:, None]
        return innovations

    @property
    def deviations(self) -> Floats:
        """Of the innovations."""
        return np.sqrt(self._gains[1])

    def means(self, pushes: Floats, values: Floats) -> Means:
        innovations, states = self._forward(pushes, values, None, True)
        return Means(states, *_backward(*self.chain, *self._gains, innovations, states))

    def simulated(self, asked: Ints, shocks: Floats) -> Floats:
        """Joint draws of the values `asked`, given the earlier ones, each of unit variance.

        `shocks` are their standard normal innovations, of shape (n_asked, n_paths).
        """
        places = np.full(len(self.noise), -1)
        places[asked] = np.arange(len(asked))
        return _simulated(*self.chain, *self._gains[:2], places, np.ascontiguousarray(shocks))

    @cached_property
    def spread(self) -> Spread:
        return Spread(*_spread(*self.chain, *self._gains, self.priors, self.process_noise))

    @cached_property
    def _gains(self) -> tuple[Floats, Floats, Floats]:
        return _gains(*self.chain, self.priors, self.process_noise, self.noise)

    def _forward(
        self, pushes: Floats, values: Floats, terms: Terms | None, keeps_states: bool
    ) -> tuple[Floats, Floats]:
        terms = terms or Terms(np.empty((0, 0)), *np.empty((2, 0), np.int64))
        arrays = map(np.ascontiguousarray, (pushes, values, *terms))
        return _forward(*self.chain, self._gains[0], *arrays, keeps_states)


@kernel()
def _sandwich(A: Floats, P: Floats, work: Floats) -> None:
    """``P = A P A'``, for a symmetric P."""
    np.dot(A, P, work)
    np.dot(work, A.T, P)


@kernel()
def _saturate(P: Floats) -> float:
    """Scale P down to the most variance, and return the factor."""
    factor = min(MOST_VARIANCE * len(P) / (np.trace(P) + 1e-300), 1.0)
    for i in range(len(P) * (factor < 1)):
        for j in range(len(P)):
            P[i, j] *= factor
    return float(factor)


@kernel(inline="always")
def _add_outer(A: Floats, weight: float, left: Floats, right: Floats) -> None:
    for i in range(len(left)):
        factor = weight * left[i]
        if factor != 0:
            line = A[i]
            for j in range(len(right)):
                line[j] += factor * right[j]


@kernel(inline="always")
def _add_rows(total: Floats, weight: float, shares: Floats, A: Floats) -> None:
    for i in range(len(shares)):
        factor = weight * shares[i]
        if factor != 0:
            line = A[i]
            for j in range(len(total)):
                total[j] += factor * line[j]


@kernel()
def _gains(
    bounds: Ints,
    half: Floats,
    elapsed: Floats,
    first_value: Ints,
    target: Ints,
    loadings: Floats,
    priors: Floats,
    Q: Floats,
    noise: Floats,
) -> tuple[Floats, Floats, Floats]:
    """Each value's gain and innovation variance, and each node's filtered covariance.

    Where the covariance saturates, `half` is damped in place, so that the means saturate too.
    """
    d = len(Q)
    gains, variances = np.zeros((len(target), d)), noise.copy()
    filtered, work, P = np.empty(half.shape), np.empty((d, d)), np.empty((d, d))
    for s in range(len(bounds) - 1):
        for k in range(bounds[s], bounds[s + 1]):
            before = filtered[k - 1] if k > bounds[s] else priors[s]
            for i in range(d):
                for j in range(d):
                    P[i, j] = before[i, j]
            _sandwich(half[k], P, work)
            for i in range(d):
                for j in range(d):
                    P[i, j] += elapsed[k] * Q[i, j]
            _sandwich(half[k], P, work)
            damping = _saturate(P)
            if damping < 1:
                half[k] *= damping**0.25
            for v in range(first_value[k], first_value[k + 1]):
                c, gain, signal = loadings[target[v]], gains[v], 0.0
                _add_rows(gain, 1.0, c, P)
                for i in range(d):
                    signal += c[i] * gain[i]
                variances[v] += max(signal, 0.0)
                for i in range(d):
                    gain[i] /= variances[v]
                _add_outer(P, -variances[v], gain, gain)
            # Rounding leaves a skew part, which an unstable flow would blow up.
            for i in range(d):
                for j in range(d):
                    filtered[k, i, j] = (P[i, j] + P[j, i]) / 2
    return gains, variances, filtered


@kernel()
def _forward(
    bounds: Ints,
    half: Floats,
    elapsed: Floats,
    first_value: Ints,
    target: Ints,
    loadings: Floats,
    gains: Floats,
    pushes: Floats,
    values: Floats,
    features: Floats,
    coordinate: Ints,
    feature: Ints,
    keeps_states: bool,
) -> tuple[Floats, Floats]:
    """Innovations and filtered states, for the given columns and then one for each weight."""
    n, d, n_given = pushes.shape
    n_columns = n_given + len(feature)
    innovations = np.zeros((len(target), n_columns))
    states = np.empty((n * keeps_states, d, n_given))
    work = np.empty((d, n_columns))
    for s in range(len(bounds) - 1):
        Z = np.zeros((d, n_columns))
        for k in range(bounds[s], bounds[s + 1]):
            np.dot(half[k], Z, work)
            for w in range(len(feature)):
                work[coordinate[w], n_given + w] += features[k, feature[w]]
            np.dot(half[k], work, Z)
            for i in range(d):
                for j in range(n_given):
                    Z[i, j] += pushes[k, i, j]
            for v in range(first_value[k], first_value[k + 1]):
                for j in range(n_given):
                    innovations[v, j] = values[v, j]
                _add_rows(innovations[v], -1.0, loadings[target[v]], Z)
                _add_outer(Z, 1.0, gains[v], innovations[v])
            for i in range(d * keeps_states):
                for j in range(n_given):
                    states[k, i, j] = Z[i, j]
    return innovations, states


@kernel()
def _simulated(
    bounds: Ints,
    half: Floats,
    elapsed: Floats,
    first_value: Ints,
    target: Ints,
    loadings: Floats,
    gains: Floats,
    variances: Floats,
    places: Ints,
    shocks: Floats,
) -> Floats:
    d, draws = loadings.shape[1], np.empty(shocks.shape)
    work = np.empty((d, d))
    for s in range(len(bounds) - 1):
        Z, P = np.zeros((d, shocks.shape[1])), np.zeros((d, d))
        for k in range(bounds[s], bounds[s + 1]):
            if P.any():
                whole = half[k] @ half[k]
                _sandwich(whole, P, work)
                Z = np.sqrt(_saturate(P)) * whole @ Z
            for v in range(first_value[k], first_value[k + 1]):
                if places[v] >= 0:
                    c, errors = loadings[target[v]], np.sqrt(variances[v]) * shocks[places[v]]
                    draws[places[v]] = (c @ Z + errors) / np.sqrt(c @ P @ c + variances[v])
                    _add_outer(Z, 1.0, gains[v], errors)
                    _add_outer(P, variances[v], gains[v], gains[v])
    return draws


@kernel()
def _backward(
    bounds: Ints,
    half: Floats,
    elapsed: Floats,
    first_value: Ints,
    target: Ints,
    loadings: Floats,
    gains: Floats,
    variances: Floats,
    filtered: Floats,
    innovations: Floats,
    states: Floats,
) -> tuple[Floats, Floats]:
    """Smooths `states` in place. Returns the costates and the residuals of `Means`."""
    costates, residuals = np.empty(states.shape), np.empty(innovations.shape)
    for s in range(len(bounds) - 1):
        r = np.zeros((loadings.shape[1], innovations.shape[1]))
        for k in range(bounds[s + 1] - 1, bounds[s] - 1, -1):
            for i in range(len(r)):
                _add_rows(states[k, i], 1.0, filtered[k, i], r)
            for v in range(first_value[k + 1] - 1, first_value[k] - 1, -1):
                for j in range(r.shape[1]):
                    residuals[v, j] = innovations[v, j] / variances[v]
                _add_rows(residuals[v], -1.0, gains[v], r)
                _add_outer(r, 1.0, loadings[target[v]], residuals[v])
            np.dot(half[k].T, r, costates[k])
            np.dot(half[k].T, costates[k], r)
    return costates, residuals


@kernel()
def _spread(
    bounds: Ints,
    half: Floats,
    elapsed: Floats,
    first_value: Ints,
    target: Ints,
    loadings: Floats,
    gains: Floats,
    variances: Floats,
    filtered: Floats,
    priors: Floats,
    Q: Floats,
) -> tuple[Floats, Floats, Floats, Floats, Floats]:
    d = len(Q)
    covariances, explained = np.empty(half.shape), np.empty(half.shape)
    total, starts, precisions = np.zeros(priors.shape), np.zeros(priors.shape), 1 / variances
    work, P, pull = np.empty((d, d)), np.empty((d, d)), np.empty(d)
    for s in range(len(bounds) - 1):
        N = starts[s]
        for k in range(bounds[s + 1] - 1, bounds[s] - 1, -1):
            np.dot(filtered[k], N, work)
            np.dot(work, filtered[k], P)
            before = filtered[k - 1] if k > bounds[s] else priors[s]
            for i in range(d):
                for j in range(d):
                    covariances[k, i, j] = filtered[k, i, j] - P[i, j]
                    P[i, j] = before[i, j]
            for v in range(first_value[k + 1] - 1, first_value[k] - 1, -1):
                c = loadings[target[v]]
                pull.fill(0.0)
                _add_rows(pull, 1.0, gains[v], N)
                for i in range(d):
                    precisions[v] += gains[v, i] * pull[i]
                for i in range(d):
                    pull[i] -= precisions[v] / 2 * c[i]
                _add_outer(N, -1.0, c, pull)
                _add_outer(N, -1.0, pull, c)
            _sandwich(half[k].T, N, work)
            _sandwich(half[k], P, work)
            for i in range(d):
                for j in range(i):
                    N[i, j] = N[j, i] = (N[i, j] + N[j, i]) / 2
            for i in range(d):
                for j in range(d):
                    total[s, i, j] += elapsed[k] * N[i, j]
                    P[i, j] += elapsed[k] / 2 * Q[i, j]
            np.dot(N, P, explained[k])
            _sandwich(half[k].T, N, work)
    return covariances, explained, total, starts, precisions
