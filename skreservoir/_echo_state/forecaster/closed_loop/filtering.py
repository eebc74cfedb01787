"""A closed loop behind an extended Kalman filter, for a whole state that is seen through noise.

    z[t] = readout(reservoir(z[t - 1], X[t])) + process noise,      y[t] = z[t] + noise

The reservoir has no recurrence here: the filter is the memory. A regression of each noisy row on
the one before is biased, so the readout minimises the filter's innovations instead.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from skreservoir._data.panel import Panel, batches, ranges
from skreservoir._echo_state.forecaster.closed_loop.loop import (
    Position,
    fenced,
    from_rest,
    lagged_inputs,
)
from skreservoir._jit import kernel
from skreservoir._reservoir import Accumulator, Readout, Reservoir, accumulate
from skreservoir._saving.records import record
from skreservoir._typing import Floats, Ints

# Process noise over observation noise, in variance. Each fit starts the next within its reach.
_ANNEALING = (1.0, 0.1, 0.01, 1e-3, 1e-4, 1e-4)
# The precision of each weight's prior.
_PRECISION = 0.05
# A larger innovation, in deviations, is put down to the model, and the filter follows the data.
_WILD = 4.0
# The filter has forgotten its start after so many rows.
_RUN_UP = 100
# Derivatives are held for so many rows at a time.
_STRETCH = 1000


@record("filtered_loop")
class FilteredLoop:
    """A position's `latest` is the filtered state, and its `states` are that state's covariance.

    Attributes
    ----------
    noise : ndarray of shape (n_targets,)
        The variance of the observation noise.
    process_share : float
        The variance of the process noise, over `noise`.
    """

    reservoir: Reservoir
    readout: Readout
    noise: Floats
    process_share: float

    @property
    def alpha(self) -> float:
        """The ridge penalty that the prior amounts to."""
        return _PRECISION * float(self.noise.mean())

    def at_rest(self, n_runs: int) -> Position:
        n_targets = len(self.noise)
        return Position(np.full((n_runs, n_targets**2), np.nan), np.zeros((n_runs, n_targets)))

    def run(self, panel: Panel, start: Position, limits: Floats) -> tuple[Floats, Position]:
        outputs, _, _, end = self._filter(panel, start, limits)
        return outputs, end

    def reaching(self, panel: Panel, series: Ints, rows: Ints) -> Position:
        starts = np.maximum(rows - _RUN_UP, panel.bounds[series])
        return from_rest(self, panel.stretches(starts, rows - starts), fenced(panel)[series])[1]

    def improved(self, panel: Panel) -> tuple[FilteredLoop, float]:
        """After a Gauss-Newton step on the innovations, with the deviance that it reaches."""
        weights = np.column_stack([self.readout.coef, self.readout.intercept])
        accumulator = Accumulator(weights.size, 1)
        counts = -(-panel.lengths // _STRETCH)
        owners = np.repeat(np.arange(panel.n_series), counts)
        starts = panel.bounds[owners] + _STRETCH * ranges(0 * counts, counts)
        lengths, limits = np.minimum(panel.bounds[owners + 1] - starts, _STRETCH), fenced(panel)
        for batch in batches(lengths, _STRETCH):
            part = panel.stretches(starts[batch], lengths[batch])
            _, errors, slopes, _ = self._filter(
                part, self.at_rest(part.n_series), limits[owners[batch]], weights.size
            )
            scores = np.nan_to_num(errors[0].ravel())
            accumulator.add(slopes, scores + slopes @ weights.ravel(), _student_weights(scores))
        best = accumulator.moments().solve(_PRECISION, False).coef.reshape(weights.shape)
        steps = (best, (best + weights) / 2)
        loops = (replace(self, readout=Readout(w[:, :-1].copy(), w[:, -1].copy())) for w in steps)
        return min((loop._with_noise_of(panel) for loop in loops), key=lambda pair: pair[1])

    def _with_noise_of(self, panel: Panel) -> tuple[FilteredLoop, float]:
        """With the noise that the innovations show, and their mean deviance under it."""
        scores, variances = self._filter(panel, self.at_rest(panel.n_series), fenced(panel))[1]
        counts = np.maximum(np.isfinite(scores).sum(axis=0), 1)
        ratio = np.maximum(np.nansum(scores**2, axis=0) / counts, 1e-2)
        deviance = np.sum(np.nansum(np.log(variances), axis=0) / counts + np.log(ratio))
        return replace(self, noise=self.noise * ratio), float(np.nan_to_num(deviance, nan=np.inf))

    def _filter(
        self, panel: Panel, start: Position, limits: Floats, n_weights: int = 0
    ) -> tuple[Floats, Floats, Floats, Position]:
        """Predictions; standardised innovations and their variances; their slopes; the end."""
        end = Position(np.array(start.states), np.array(start.latest))
        outputs, errors = np.empty(panel.y.shape), np.full((2, *panel.y.shape), np.nan)
        slopes = np.zeros((panel.y.size, n_weights))
        # Copies are writable and contiguous, so the kernel is compiled only once.
        arrays = (
            *(self.reservoir.input_weights, self.reservoir.bias[0]),
            np.column_stack([self.readout.coef, self.readout.intercept]),
            *(self.noise, self.process_share * self.noise, panel.y, panel.X, panel.bounds, limits),
        )
        _filter(
            *(np.array(array, order="C") for array in arrays),
            *(end.latest, end.states, outputs, errors, slopes),
        )
        return outputs, errors, slopes, end


def fit_filtered(reservoir: Reservoir, panel: Panel, filled: Panel, noise: Floats) -> FilteredLoop:
    """Lower the process noise for as long as the likelihood rises. `noise` is a first guess."""
    accumulator = Accumulator(reservoir.n_features, len(noise))
    is_whole = np.isnan(panel.y).sum(axis=1) == 0
    inputs = lagged_inputs(filled)
    accumulate(reservoir, accumulator, inputs, panel.y, panel.bounds, washout=1, weights=is_whole)
    readout = accumulator.moments().solve(_PRECISION * noise.mean())
    loop, least = FilteredLoop(reservoir, readout, noise, _ANNEALING[0]), np.inf
    for share in _ANNEALING:
        trial, deviance = replace(loop, process_share=share).improved(panel)
        if deviance >= least:
            break
        loop, least = trial, deviance
    return loop


def _student_weights(scores: Floats) -> Floats:
    return 1 / (1 + (scores / _WILD) ** 2)


@kernel(fastmath={"contract", "reassoc"})
def _filter(
    input_weights: Floats,
    bias: Floats,
    weights: Floats,
    noise: Floats,
    process_noise: Floats,
    y: Floats,
    X: Floats,
    bounds: Ints,
    limits: Floats,
    states: Floats,
    covariances: Floats,
    outputs: Floats,
    errors: Floats,
    slopes: Floats,
) -> None:
    """Advance `states` and `covariances`, which are NaN until a row has been observed.

    `slopes` receives the derivative of each prediction by the weights, over the innovation's
    deviation. The gains are taken as fixed.
    """
    (n_inputs, n_units), (m, n_features) = input_weights.shape, weights.shape
    n_weights = slopes.shape[1]
    features, gain = np.ones(n_features), np.empty(m)
    jacobian, product = np.empty((m, m)), np.empty((m, m))
    tangent, moved = np.empty((m, n_weights)), np.empty((m, n_weights))
    for series in range(len(states)):
        z, covariance = states[series], covariances[series].reshape(m, m)
        tangent[:] = 0.0
        for row in range(bounds[series], bounds[series + 1]):
            for j in range(n_inputs):
                features[n_units + j] = z[j] if j < m else X[row, j - m]
            for i in range(n_units):
                drive = bias[i]
                for j in range(n_inputs):
                    drive += input_weights[j, i] * features[n_units + j]
                features[i] = np.tanh(drive)
            for j in range(m):
                value = 0.0
                for i in range(n_features):
                    value += weights[j, i] * features[i]
                outputs[row, j] = z[j] = min(max(value, limits[series, 0, j]), limits[series, 1, j])
                for k in range(m):
                    value = weights[j, n_units + k]
                    for i in range(n_units):
                        value += weights[j, i] * (1 - features[i] ** 2) * input_weights[k, i]
                    jacobian[j, k] = value

            _multiply(jacobian, covariance, product)
            _multiply(product, jacobian.T.copy(), covariance)
            is_lost = False
            for j in range(m):
                # Chaos would amplify any asymmetry that rounding leaves.
                for k in range(j):
                    covariance[j, k] = covariance[k, j]
                covariance[j, j] += process_noise[j]
                is_lost |= not covariance[j, j] < (limits[series, 1, j] - limits[series, 0, j]) ** 2
            if n_weights:
                _multiply(jacobian, tangent, moved)
                tangent, moved = moved, tangent
                for j in range(m):
                    for i in range(n_features):
                        tangent[j, j * n_features + i] += features[i]
            if is_lost:
                # The state could be anywhere, and a linearisation says nothing about it.
                covariance[:], tangent[:] = 0.0, 0.0
                for j in range(m):
                    covariance[j, j] = (limits[series, 1, j] - limits[series, 0, j]) ** 2

            for j in range(m):
                innovation = y[row, j] - z[j]
                if np.isnan(innovation):
                    continue
                covariance[j, j] += max((innovation / _WILD) ** 2 - covariance[j, j] - noise[j], 0)
                variance = covariance[j, j] + noise[j]
                deviation, slope = np.sqrt(variance), slopes[row * m + j]
                errors[0, row, j], errors[1, row, j] = innovation / deviation, variance
                for i in range(n_weights):
                    slope[i] = tangent[j, i] / deviation
                for k in range(m):
                    gain[k] = covariance[j, k] / variance
                for k in range(m):
                    z[k] += gain[k] * innovation
                    for i in range(m):
                        covariance[k, i] -= gain[k] * gain[i] * variance
                    for i in range(n_weights):
                        tangent[k, i] -= gain[k] * deviation * slope[i]


@kernel(fastmath={"contract"})
def _multiply(left: Floats, right: Floats, result: Floats) -> None:
    result[:] = 0.0
    for j in range(len(left)):
        for k in range(len(right)):
            for i in range(right.shape[1]):
                result[j, i] += left[j, k] * right[k, i]
