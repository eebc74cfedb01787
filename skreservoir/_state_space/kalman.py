"""The Gaussian posterior of a linear stochastic ODE, exact for any times.

The state has variances ``prior`` at a series' first row. Its leading coordinates come in pairs
that follow ``dz/dt = [[-a, w], [-w, -b]] z``, with the noise that keeps them stationary; a row of
``blocks`` is ``(a, b, w)``. The other coordinates are random walks whose variance grows by
``process_noise`` per unit of ``elapsed``. Row ``t`` observes ``basis[t] @ z``, and an infinite
noise marks a row that is only asked about. Cycles turn inside ``basis``, so a row costs one
rank-one update.

Series lie end to end, as in a panel. The backward pass is that of Durbin and Koopman.
"""

import numpy as np

from skreservoir._jit import kernel
from skreservoir._typing import Floats, Ints

_VECTORISE = {"reassoc", "contract", "nsz"}


@kernel()
def _transition(blocks: Floats, dt: float, F: Floats) -> None:
    """Write the matrix exponential of each block over `dt` into the rows of F."""
    for i in range(len(blocks)):
        a, b, w = blocks[i, 0], blocks[i, 1], blocks[i, 2]
        if w == 0:
            F[i, 0], F[i, 1], F[i, 2], F[i, 3] = np.exp(-a * dt), 0.0, 0.0, np.exp(-b * dt)
            continue
        skew = (b - a) / 2
        turn = np.sqrt(max(w * w - skew * skew, 0.0))
        decay = np.exp(-(a + b) / 2 * dt)
        cos = decay * np.cos(turn * dt)
        sin = decay * (np.sin(turn * dt) / turn if turn > 0 else dt)
        F[i, 0], F[i, 1], F[i, 2], F[i, 3] = cos + skew * sin, w * sin, -w * sin, cos - skew * sin


@kernel(inline="always")
def _move(F: Floats, Z: Floats, row: int, transposed: bool) -> None:
    """Multiply one row of Z by the transition."""
    upper, lower = (2, 1) if transposed else (1, 2)
    for i in range(len(F)):
        x, v = Z[row, 2 * i], Z[row, 2 * i + 1]
        Z[row, 2 * i] = F[i, 0] * x + F[i, upper] * v
        Z[row, 2 * i + 1] = F[i, lower] * x + F[i, 3] * v


@kernel(fastmath=_VECTORISE)
def _sandwich(F: Floats, P: Floats, transposed: bool) -> None:
    """Multiply the symmetric P by the transition from both sides."""
    upper, lower = (2, 1) if transposed else (1, 2)
    for i in range(len(F)):
        f00, f01, f10, f11 = F[i, 0], F[i, upper], F[i, lower], F[i, 3]
        first, second = P[2 * i], P[2 * i + 1]
        for j in range(len(P)):
            x, v = first[j], second[j]
            first[j], second[j] = f00 * x + f01 * v, f10 * x + f11 * v
    for j in range(len(P)):
        _move(F, P, j, transposed)


@kernel(fastmath=_VECTORISE, inline="always")
def _dot(A: Floats, i: int, B: Floats, j: int) -> float:
    total = 0.0
    for k in range(A.shape[1]):
        total += A[i, k] * B[j, k]
    return total


@kernel()
def flow(blocks: Floats, states: Floats, lead: Floats) -> Floats:
    """The expected state `lead` after each of `states`."""
    moved = states.copy()
    F = np.empty((len(blocks), 4))
    for t in range(len(lead)):
        _transition(blocks, lead[t], F)
        _move(F, moved, t, False)
    return moved


@kernel(fastmath=_VECTORISE)
def gains(
    bounds: Ints,
    gap: Floats,
    elapsed: Floats,
    basis: Floats,
    noise: Floats,
    blocks: Floats,
    prior: Floats,
    process_noise: Floats,
) -> tuple[Floats, Floats]:
    """Each row's covariance with the state, and its variance less noise, given earlier rows."""
    n, d = basis.shape
    cross, signal = np.empty((n, d)), np.empty(n)
    F, known_gap = np.empty((len(blocks), 4)), -1.0
    for s in range(len(bounds) - 1):
        P = np.zeros((d, d))
        for j in range(d):
            P[j, j] = prior[s, j]
        for t in range(bounds[s], bounds[s + 1]):
            if gap[t] != known_gap:
                known_gap = gap[t]
                _transition(blocks, known_gap, F)
            for j in range(2 * len(F)):
                P[j, j] -= prior[s, j]
            _sandwich(F, P, False)
            for j in range(d):
                P[j, j] += prior[s, j] if j < 2 * len(F) else process_noise[s, j] * elapsed[t]
            for j in range(d):
                cross[t, j] = _dot(P, j, basis, t)
            signal[t] = max(_dot(cross, t, basis, t), 0.0)
            precision = 1 / (signal[t] + noise[t])
            k = cross[t]
            for i in range(d):
                gain, line = k[i] * precision, P[i]
                for j in range(d):
                    line[j] -= gain * k[j]
    return cross, signal


@kernel(fastmath=_VECTORISE)
def forward(
    bounds: Ints,
    gap: Floats,
    basis: Floats,
    blocks: Floats,
    cross: Floats,
    precision: Floats,
    columns: Floats,
    simulate: bool,
) -> tuple[Floats, Floats]:
    """The one-step errors of each column, and the first column's state after each row.

    With `simulate`, the columns are one-step errors and the series that has them is returned.
    """
    n, d = basis.shape
    out, states = np.empty(columns.shape), np.empty((n, d))
    F, known_gap = np.empty((len(blocks), 4)), -1.0
    for s in range(len(bounds) - 1):
        Z = np.zeros((columns.shape[1], d))
        for t in range(bounds[s], bounds[s + 1]):
            if gap[t] != known_gap:
                known_gap = gap[t]
                _transition(blocks, known_gap, F)
            k = cross[t]
            for c in range(len(Z)):
                _move(F, Z, c, False)
                expected = _dot(Z, c, basis, t)
                error = columns[t, c] if simulate else columns[t, c] - expected
                out[t, c] = expected + error if simulate else error
                weight, z = error * precision[t], Z[c]
                for j in range(d):
                    z[j] += weight * k[j]
            for j in range(d):
                states[t, j] = Z[0, j]
    return out, states


@kernel(fastmath=_VECTORISE)
def backward(
    bounds: Ints,
    gap: Floats,
    elapsed: Floats,
    basis: Floats,
    blocks: Floats,
    cross: Floats,
    precision: Floats,
    errors: Floats,
) -> tuple[Floats, Floats, Floats, Floats]:
    """What later rows add to each row's mean and take from its variance; costates; evidence.

    The evidence has shape (2, n_series, 2 * d), over prior variances, then process noises.
    Half its first part less its second is the gradient of the log likelihood.
    """
    n, d = basis.shape
    pull, shrink, costates = np.empty(n), np.empty(n), np.empty((n, d))
    evidence = np.zeros((2, len(bounds) - 1, 2 * d))
    F, known_gap, m = np.empty((len(blocks), 4)), -1.0, 2 * len(blocks)
    for s in range(len(bounds) - 1):
        r, N, Nk = np.zeros((1, d)), np.zeros((d, d)), np.empty((1, d))
        seen, expected, g = evidence[0, s], evidence[1, s], Nk[0]
        for t in range(bounds[s + 1] - 1, bounds[s] - 1, -1):
            for j in range(d):
                g[j] = _dot(N, j, cross, t)
            pull[t], shrink[t] = _dot(cross, t, r, 0), _dot(cross, t, Nk, 0)
            p, h = precision[t], basis[t]
            residual, half = p * (errors[t] - pull[t]), (p + p * p * shrink[t]) / 2
            for j in range(d):
                r[0, j] += residual * h[j]
                costates[t, j] = r[0, j]
                g[j] = half * h[j] - p * g[j]
            for i in range(d):
                hi, gi, line = h[i], g[i], N[i]
                for j in range(d):
                    line[j] += hi * g[j] + gi * h[j]
            for j in range(d):
                at, weight = (j, 1.0) if j < m else (d + j, elapsed[t])
                seen[at] += weight * r[0, j] ** 2
                expected[at] += weight * N[j, j]
            if gap[t] != known_gap:
                known_gap = gap[t]
                _transition(blocks, known_gap, F)
            _move(F, r, 0, True)
            _sandwich(F, N, True)
            for j in range(m):
                seen[j] -= r[0, j] ** 2
                expected[j] -= N[j, j]
        for j in range(d):
            seen[j] += r[0, j] ** 2
            expected[j] += N[j, j]
    return pull, shrink, costates, evidence


@kernel()
def smoothed_states(
    bounds: Ints,
    gap: Floats,
    elapsed: Floats,
    blocks: Floats,
    prior: Floats,
    process_noise: Floats,
    costates: Floats,
) -> Floats:
    """The mean state at each row, given all rows."""
    states, earlier = np.empty(costates.shape), costates.copy()
    F, m = np.empty((len(blocks), 4)), 2 * len(blocks)
    for s in range(len(bounds) - 1):
        for t in range(bounds[s], bounds[s + 1]):
            _transition(blocks, gap[t], F)
            _move(F, earlier, t, True)
            for j in range(costates.shape[1]):
                last = states[t - 1, j] if t > bounds[s] else prior[s, j] * costates[t, j]
                states[t, j] = last - prior[s, j] * earlier[t, j] if j < m else last
            _move(F, states, t, False)
            for j in range(costates.shape[1]):
                states[t, j] += costates[t, j] * (
                    prior[s, j] if j < m else process_noise[s, j] * elapsed[t]
                )
    return states
