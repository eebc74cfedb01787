"""The Gaussian posterior of a linear stochastic ODE, exact for any times.

The state has variances ``prior`` at a series' first row. Its leading coordinates come in pairs
that follow ``dz/dt = [[-a, w], [-w, -b]] z``, with the noise that keeps them stationary; a row of
``blocks`` is ``(a, b, w)``. The other coordinates are random walks whose variance grows by
``process_noise`` per unit of ``elapsed``, and the first of them, the level, by ``leaps`` more.
Row ``t`` observes ``basis[t] @ z``, and an infinite
noise marks a row that is only asked about. Cycles turn inside ``basis``, so a row costs one
rank-one update. The updates of a run of rows wait for its end, where one matrix product applies
them all, several times faster than one by one.

Series lie end to end, as in a panel. The backward pass is that of Durbin and Koopman.
"""

import numpy as np

from skreservoir._jit import kernel
from skreservoir._typing import Floats, Ints

_VECTORISE = {"reassoc", "contract", "nsz"}
_RUN = 12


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
def _move_columns(F: Floats, P: Floats, transposed: bool) -> None:
    upper, lower = (2, 1) if transposed else (1, 2)
    for i in range(len(F)):
        f00, f01, f10, f11 = F[i, 0], F[i, upper], F[i, lower], F[i, 3]
        first, second = P[2 * i], P[2 * i + 1]
        for j in range(len(first)):
            x, v = first[j], second[j]
            first[j], second[j] = f00 * x + f01 * v, f10 * x + f11 * v


@kernel(fastmath=_VECTORISE)
def _sandwich(F: Floats, P: Floats, transposed: bool) -> None:
    """Multiply the symmetric P by the transition from both sides."""
    _move_columns(F, P, transposed)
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
def _steps(blocks: Floats, gap: Floats, known_gap: float, steps: Floats) -> float:
    """Write the transition over each `gap`. The last of `steps` is kept for `known_gap`."""
    for i in range(len(gap)):
        if gap[i] != known_gap:
            known_gap = gap[i]
            _transition(blocks, known_gap, steps[-1])
        for pair in range(len(blocks)):
            for j in range(4):
                steps[i, pair, j] = steps[-1, pair, j]
    return known_gap


@kernel(inline="always")
def _chain(A: Floats, B: Floats, out: Floats) -> None:
    """The product of two transitions."""
    for i in range(len(A)):
        out[i, 0] = A[i, 0] * B[i, 0] + A[i, 1] * B[i, 2]
        out[i, 1] = A[i, 0] * B[i, 1] + A[i, 1] * B[i, 3]
        out[i, 2] = A[i, 2] * B[i, 0] + A[i, 3] * B[i, 2]
        out[i, 3] = A[i, 2] * B[i, 1] + A[i, 3] * B[i, 3]


@kernel(fastmath=_VECTORISE)
def _start_run(
    blocks: Floats,
    gap: Floats,
    basis: Floats,
    first: int,
    known_gap: float,
    steps: Floats,
    since: Floats,
    views: Floats,
) -> float:
    """Write a run's `steps`, their products `since` its start, and how its rows see that start."""
    known_gap = _steps(blocks, gap[first : first + len(views)], known_gap, steps)
    for i in range(len(views)):
        _chain(steps[i], since[i], since[i + 1])
        for j in range(basis.shape[1]):
            views[i, j] = basis[first + i, j]
        _move(since[i + 1], views, i, True)
    return known_gap


@kernel(fastmath=_VECTORISE)
def gains(
    bounds: Ints,
    gap: Floats,
    elapsed: Floats,
    leaps: Floats,
    basis: Floats,
    noise: Floats,
    blocks: Floats,
    prior: Floats,
    process_noise: Floats,
) -> tuple[Floats, Floats]:
    """Each row's covariance with the state, and its variance less noise, given earlier rows."""
    n, d = basis.shape
    cross, signal, m = np.empty((n, d)), np.empty(n), 2 * len(blocks)
    steps, since = np.empty((_RUN + 1, len(blocks), 4)), np.empty((_RUN + 1, len(blocks), 4))
    _transition(blocks, 0.0, since[0])
    waiting, update, known_gap = np.empty((_RUN, d)), np.empty((d, d)), -1.0
    for s in range(len(bounds) - 1):
        # Less the stationary variance of the pairs, the covariance moves without noise.
        P = np.zeros((d, d))
        for j in range(m, d):
            P[j, j] = prior[s, j]
        for first in range(bounds[s], bounds[s + 1], _RUN):
            size = min(_RUN, bounds[s + 1] - first)
            K, worn, leapt = waiting[:size], 0.0, 0.0
            known_gap = _start_run(blocks, gap, basis, first, known_gap, steps, since, K)
            np.dot(K, P, cross[first : first + size])
            for i in range(size):
                t, F = first + i, steps[i]
                _move(since[i + 1], cross, t, False)
                worn, leapt = worn + elapsed[t], leapt + leaps[t]
                for j in range(d):
                    cross[t, j] += basis[t, j] * (
                        prior[s, j] if j < m else process_noise[s, j] * worn
                    )
                cross[t, m] += basis[t, m] * leapt
                for earlier in range(i):
                    _move(F, K, earlier, False)
                for earlier in range(i):
                    overlap = _dot(K, earlier, basis, t)
                    for j in range(d):
                        cross[t, j] -= overlap * K[earlier, j]
                signal[t] = max(_dot(cross, t, basis, t), 0.0)
                weight = 1 / np.sqrt(signal[t] + noise[t])
                for j in range(d):
                    K[i, j] = weight * cross[t, j]
            _sandwich(since[size], P, False)
            np.dot(K.T, K, update)
            _add(P, update, -1.0)
            P[m, m] += leapt
            for j in range(m, d):
                P[j, j] += process_noise[s, j] * worn
    return cross, signal


@kernel(fastmath=_VECTORISE)
def _add(A: Floats, B: Floats, weight: float) -> None:
    a, b = A.reshape(-1), B.reshape(-1)
    for i in range(len(a)):
        a[i] += weight * b[i]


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
    """The one-step errors of each column, and the first column's state at each series' end.

    With `simulate`, the columns are one-step errors and the series that has them is returned.
    """
    d, n_columns = basis.shape[1], columns.shape[1]
    out, states = np.empty(columns.shape), np.empty((len(bounds) - 1, d))
    F, known_gap = np.empty((len(blocks), 4)), -1.0
    for s in range(len(bounds) - 1):
        Z = np.zeros((n_columns, d))
        for t in range(bounds[s], bounds[s + 1]):
            if gap[t] != known_gap:
                known_gap = gap[t]
                _transition(blocks, known_gap, F)
            for c in range(n_columns):
                _move(F, Z, c, False)
            for c in range(n_columns):
                expected = _dot(Z, c, basis, t)
                error = columns[t, c] if simulate else columns[t, c] - expected
                out[t, c] = expected + error if simulate else error
                weight = error * precision[t]
                for j in range(d):
                    Z[c, j] += weight * cross[t, j]
        for j in range(d):
            states[s, j] = Z[0, j]
    return out, states


@kernel(fastmath=_VECTORISE)
def whiten(
    bounds: Ints,
    gap: Floats,
    basis: Floats,
    blocks: Floats,
    cross: Floats,
    precision: Floats,
    columns: Floats,
) -> None:
    """Overwrite many `columns` with their one-step errors, in deviations."""
    d, width = basis.shape[1], columns.shape[1]
    steps, since = np.empty((_RUN + 1, len(blocks), 4)), np.empty((_RUN + 1, len(blocks), 4))
    _transition(blocks, 0.0, since[0])
    waiting, forecasts = np.empty((_RUN, d)), np.empty((_RUN, width))
    update, known_gap = np.empty((d, width)), -1.0
    for s in range(len(bounds) - 1):
        Z = np.zeros((d, width))
        for first in range(bounds[s], bounds[s + 1], _RUN):
            size = min(_RUN, bounds[s + 1] - first)
            K, errors = waiting[:size], columns[first : first + size]
            known_gap = _start_run(blocks, gap, basis, first, known_gap, steps, since, K)
            np.dot(K, Z, forecasts[:size])
            for i in range(size):
                t, error = first + i, errors[i]
                _add(error, forecasts[i], -1.0)
                for earlier in range(i):
                    _move(steps[i], K, earlier, False)
                    _add(error, errors[earlier], -_dot(K, earlier, basis, t))
                weight = np.sqrt(precision[t])
                error *= weight
                for j in range(d):
                    K[i, j] = weight * cross[t, j]
            _move_columns(since[size], Z, False)
            np.dot(K.T, errors, update)
            _add(Z, update, 1.0)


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
    keep_costates: bool,
) -> tuple[Floats, Floats, Floats, Floats]:
    """What later rows add to each row's mean and take from its variance; costates; evidence.

    The evidence has shape (2, n_series, 2 * d), over prior variances, then process noises.
    Half its first part less its second is the gradient of the log likelihood.
    """
    n, d = basis.shape
    pull, shrink, costates = np.empty(n), np.empty(n), np.empty((n * keep_costates, d))
    evidence, m = np.zeros((2, len(bounds) - 1, 2 * d)), 2 * len(blocks)
    steps, until = np.empty((_RUN + 1, len(blocks), 4)), np.empty((_RUN + 1, len(blocks), 4))
    waiting, swapped = np.empty((2 * _RUN, d)), np.empty((2 * _RUN, d))
    update, known_gap = np.empty((d, d)), -1.0
    for s in range(len(bounds) - 1):
        r, N = np.zeros((1, d)), np.zeros((d, d))
        # The evidence needs these entries of N at every row: its diagonal, and each pair's corner.
        diagonal, corner = np.zeros(d), np.zeros(len(blocks))
        seen, expected = evidence[0, s], evidence[1, s]
        for stop in range(bounds[s + 1], bounds[s], -_RUN):
            size = min(_RUN, stop - bounds[s])
            first, H, G = stop - size, waiting[:size], waiting[size : 2 * size]
            known_gap = _steps(blocks, gap[first:stop], known_gap, steps)
            until[size, :, 0], until[size, :, 1:3], until[size, :, 3] = 1.0, 0.0, 1.0
            for i in range(size - 1, -1, -1):
                _chain(until[i + 1], steps[i], until[i])
                for j in range(d):
                    H[i, j] = cross[first + i, j]
                _move(until[i + 1], H, i, False)
            np.dot(H, N, G)
            for i in range(size - 1, -1, -1):
                t, F = first + i, steps[i]
                _move(until[i + 1], G, i, True)
                g = G[i]
                for later in range(i + 1, size):
                    of_h, of_g = 0.0, 0.0
                    for j in range(d):
                        of_h += H[later, j] * cross[t, j]
                        of_g += G[later, j] * cross[t, j]
                    for j in range(d):
                        g[j] += of_h * G[later, j] + of_g * H[later, j]
                pull[t], shrink[t] = _dot(cross, t, r, 0), _dot(cross, t, G, i)
                p = precision[t]
                residual, half = p * (errors[t] - pull[t]), (p + p * p * shrink[t]) / 2
                for j in range(d):
                    H[i, j] = h = basis[t, j]
                    r[0, j] += residual * h
                    g[j] = half * h - p * g[j]
                    diagonal[j] += 2 * h * g[j]
                for j in range(d * keep_costates):
                    costates[t, j] = r[0, j]
                for j in range(d):
                    seen[d + j] += elapsed[t] * r[0, j] ** 2
                    expected[d + j] += elapsed[t] * diagonal[j]
                for j in range(m):
                    seen[j] += r[0, j] ** 2
                    expected[j] += diagonal[j]
                for pair in range(len(F)):
                    x, v = 2 * pair, 2 * pair + 1
                    a, b, c = diagonal[x], corner[pair], diagonal[v]
                    b += H[i, x] * g[v] + H[i, v] * g[x]
                    f00, f01, f10, f11 = F[pair, 0], F[pair, 1], F[pair, 2], F[pair, 3]
                    diagonal[x] = f00 * (a * f00 + b * f10) + f10 * (b * f00 + c * f10)
                    corner[pair] = f01 * (a * f00 + b * f10) + f11 * (b * f00 + c * f10)
                    diagonal[v] = f01 * (a * f01 + b * f11) + f11 * (b * f01 + c * f11)
                _move(F, r, 0, True)
                for later in range(i, size):
                    _move(F, H, later, True)
                    _move(F, G, later, True)
                for j in range(m):
                    seen[j] -= r[0, j] ** 2
                    expected[j] -= diagonal[j]
            _sandwich(until[0], N, True)
            for i in range(size):
                for j in range(d):
                    swapped[i, j], swapped[size + i, j] = G[i, j], H[i, j]
            np.dot(waiting[: 2 * size].T, swapped[: 2 * size], update)
            _add(N, update, 1.0)
        seen[d : d + m], expected[d : d + m] = 0.0, 0.0
        for j in range(d):
            seen[j] += r[0, j] ** 2
            expected[j] += diagonal[j]
    return pull, shrink, costates, evidence


@kernel()
def smoothed_states(
    bounds: Ints,
    gap: Floats,
    elapsed: Floats,
    leaps: Floats,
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
            states[t, m] += costates[t, m] * leaps[t]
    return states
