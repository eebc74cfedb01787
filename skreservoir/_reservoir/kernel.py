"""The compiled recurrence: one loop serves training, prediction and the closed loop."""

from functools import cache
from typing import Any

import numpy as np
from numba import types

from skreservoir._jit import kernel
from skreservoir._reservoir.weights import BANDS_PER_PASS
from skreservoir._typing import Floats, Ints

ACTIVATIONS = ("tanh", "relu", "identity")
_TANH, _RELU = 0, 1


@kernel(fastmath={"contract"}, forceinline=True)
def _tanh(x: float) -> float:
    """Good to a few units in the last place and, unlike the C library's, open to vectorising."""
    z = min(max(x, -20.0), 20.0) * 0.125
    s = z * z
    # A Pade fraction p / q for tanh(x / 8), whose argument is then doubled three times.
    p = z * (135135.0 + s * (17325.0 + s * (378.0 + s)))
    q = 135135.0 + s * (62370.0 + s * (3150.0 + s * 28.0))
    p, q = (p + p) * q, p * p + q * q
    p, q = (p + p) * q, p * p + q * q
    return (p + p) * q / (p * p + q * q)


@kernel(fastmath={"contract"}, forceinline=True)
def _add_product(
    total: Floats, x: Floats, gather: np.ndarray, stride: int, values: Floats, gathered: Floats
) -> None:
    for i in range(len(gather)):
        gathered[i] = x[gather[i]]
    for band in range(0, len(values), BANDS_PER_PASS):
        g0, g1 = gathered[band * stride :], gathered[(band + 1) * stride :]
        g2, g3 = gathered[(band + 2) * stride :], gathered[(band + 3) * stride :]
        v0, v1, v2, v3 = values[band], values[band + 1], values[band + 2], values[band + 3]
        for i in range(len(total)):
            total[i] = total[i] + v0[i] * g0[i] + v1[i] * g1[i] + v2[i] * g2[i] + v3[i] * g3[i]


@kernel(fastmath={"contract", "reassoc"}, forceinline=True)
def _dot(a: Floats, b: Floats) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


def _advance(
    gather: np.ndarray,
    stride: int,
    values: Floats,
    link_gather: np.ndarray,
    link_stride: int,
    link_values: Floats,
    relay_from: Floats,
    relay_to: Floats,
    input_weights: Floats,
    bias: Floats,
    leak: Floats,
    center: Floats,
    scale: Floats,
    reach: Floats,
    activation: int,
    leak_inside: bool,
    squared: bool,
    with_inputs: bool,
    inputs: Floats,
    bounds: Ints,
    states: Floats,
    features: Floats,
    first_column: int,
    state_noise: Floats,
    coef: Floats,
    intercept: Floats,
    limits: Floats,
    outputs: Floats,
) -> None:
    """Step `states` through their sequences, writing `features` and `outputs`.

    An array with no rows switches its part off, and `features` with a single row is scratch space.
    """
    n_layers, n_units = bias.shape
    n_states, n_inputs = n_layers * n_units, inputs.shape[1]
    scratch = np.empty(n_units + n_inputs + max(gather.shape[1], link_gather.shape[1]))
    drive, u = scratch[:n_units], scratch[n_units : n_units + n_inputs]
    gathered = scratch[n_units + n_inputs :]

    for sequence in range(len(states)):
        state = states[sequence]
        for row in range(bounds[sequence], bounds[sequence + 1]):
            for j in range(n_inputs):
                value = inputs[row, j]
                if value != value:
                    fed_back = j < len(coef) and row > bounds[sequence]
                    value = outputs[row - 1, j] if fed_back else center[j]
                u[j] = (value - center[j]) / scale[j]
                if len(reach) and abs(u[j]) > reach[j]:
                    u[j] = 0.0

            for layer in range(n_layers):
                x, a, b = state[layer * n_units :], leak[layer], bias[layer]
                for i in range(n_units):
                    drive[i] = b[i]
                if layer == 0:
                    for j in range(n_inputs):
                        weights, value = input_weights[j], u[j]
                        for i in range(n_units):
                            drive[i] += weights[i] * value
                    for j in range(len(relay_from)):
                        weights, value = relay_to[j], _dot(relay_from[j], x)
                        for i in range(n_units):
                            drive[i] += weights[i] * value
                else:
                    below, k = state[(layer - 1) * n_units :], layer - 1
                    _add_product(
                        drive, below, link_gather[k], link_stride, link_values[k], gathered
                    )
                _add_product(drive, x, gather[layer], stride, values[layer], gathered)

                if leak_inside:
                    for i in range(n_units):
                        drive[i] = (1.0 - a[i]) * x[i] + a[i] * drive[i]
                if activation == _TANH:
                    for i in range(n_units):
                        drive[i] = _tanh(drive[i])
                elif activation == _RELU:
                    for i in range(n_units):
                        drive[i] = 0.0 if drive[i] < 0.0 else drive[i]
                if leak_inside:
                    for i in range(n_units):
                        x[i] = drive[i]
                else:
                    for i in range(n_units):
                        x[i] = (1.0 - a[i]) * x[i] + a[i] * drive[i]

            if len(state_noise):
                for i in range(n_states):
                    state[i] += state_noise[row, i]

            feature = features[min(row, len(features) - 1), first_column:]
            for i in range(n_states):
                feature[i] = state[i]
            rest = feature[n_states:]
            if squared:
                for i in range(n_states):
                    rest[i] = state[i] * state[i]
                rest = rest[n_states:]
            if with_inputs:
                for j in range(n_inputs):
                    rest[j] = u[j]

            for j in range(len(coef)):
                value = intercept[j] + _dot(coef[j], feature)
                if len(limits):
                    value = min(max(value, limits[sequence, 0, j]), limits[sequence, 1, j])
                outputs[row, j] = value


@cache
def compiled_advance() -> Any:
    """`_advance` with one signature, so that read-only arrays cause no second compilation."""

    def given(ndim: int, dtype: Any = types.float64) -> Any:
        return types.Array(dtype, ndim, "C", readonly=True)

    written, whole, flag = types.float64[:, ::1], types.int64, types.boolean
    bands = given(2, types.uint32), whole, given(3)
    signature = (
        *(*bands, *bands, given(2), given(2)),
        *(given(2), given(2), given(2), given(1), given(1), given(1)),
        *(whole, flag, flag, flag),
        *(given(2), given(1, whole), written, written, whole, given(2)),
        *(given(2), given(1), given(3), written),
    )
    return kernel(signature, fastmath={"contract"})(_advance)
