"""Bringing series and columns to unit size, and back."""

import numpy as np

from skreservoir._data.panel import Panel
from skreservoir._jit import kernel
from skreservoir._typing import Floats, Ints

Scaling = np.ndarray
"""A structured array with the fields of `SCALING`, and an entry for each series.

Values are divided by `unit`, given the Box-Cox `power` between `low` and `high`, and standardised
by `center` and `scale`. Beyond those limits the transform goes on straight, so that it takes any
value and its inverse cannot explode.
"""

SCALING = [(name, float) for name in ("unit", "power", "low", "high", "center", "scale")]
POWERS = (1.0, 0.5, 0.0)

_ROUNDING = 1e-12
_NEAR_ZERO = 1e-30


def fit_scaling(panel: Panel, power: Floats | float = 1.0, standardise: bool = True) -> Scaling:
    """For each target of each series, with a `power` from 0 to 1: (n_series, n_targets).

    Unless it is to `standardise`, a change of 0.01 is one of 1% at the series' usual size.
    """
    scaling = np.zeros((panel.n_series, panel.y.shape[1]), SCALING)
    unit = panel.mean(np.abs(panel.y))
    scaling["unit"] = unit = np.where(unit > 0, unit, 1.0)
    lowest, highest = (np.nan_to_num(panel.reduce(f, panel.y)) / unit for f in (np.fmin, np.fmax))
    scaling["low"], scaling["high"] = np.clip(lowest / 2, 0.02, 0.5), np.maximum(2 * highest, 2)
    scaling["power"], scaling["scale"] = power, 1.0
    return standardised(scaling, panel) if standardise else scaling


def standardised(scaling: Scaling, panel: Panel) -> Scaling:
    """An unstandardised `scaling`, with the center and the scale that `panel` has under it."""
    scaling = scaling.copy()
    values = to_scaled(scaling, panel.series, panel.y)
    scaling["center"] = panel.mean(values)
    spread = np.sqrt(panel.mean((values - panel.by_row(scaling["center"])) ** 2))
    scaling["scale"] = np.where(spread > _ROUNDING, spread, 1.0)
    return scaling


def power_evidence(panel: Panel, lag: int) -> Floats:
    """The mean log likelihood of the changes over `lag` rows under each of `POWERS`."""
    y = panel.y[:, 0]
    earlier = np.where(panel.row_numbers >= lag, np.roll(y, lag), np.nan)
    sizes = np.maximum(y + earlier, panel.by_row(0.2 * panel.mean(y)))
    is_positive = ~(panel.reduce(np.fmin, sizes) <= 0)
    sizes[sizes <= 0] = np.nan
    changes, roots, errors = y - earlier, np.sqrt(sizes), []
    for _ in POWERS:
        errors.append(_robust_sizes(changes, np.array(panel.bounds)))
        changes = changes / roots
    evidence = -np.log(errors).T - np.outer(panel.mean(np.log(roots)), np.arange(len(POWERS)))
    return np.where((is_positive[:, None]) & ~np.isnan(evidence), evidence, 0)


@kernel(fastmath={"reassoc"})
def _robust_sizes(changes: Floats, bounds: Ints) -> Floats:
    """Each series' mean absolute deviation, or NaN if it has under two values.

    The few large changes that events and shifts bring must not decide.
    """
    sizes, buffer = np.full(len(bounds) - 1, np.nan), np.empty(len(changes))
    for series in range(len(sizes)):
        n = 0
        for value in changes[bounds[series] : bounds[series + 1]]:
            buffer[n] = value
            n += not np.isnan(value)
        if n > 1:
            values, center = buffer[:n], 0.0
            limit = 3 * _robust_mean(values, 0.0)
            for i in range(n):
                center += min(max(values[i], -limit), limit) / n
            floor = 1e-9 * _capped_mean(values, 0.0, np.inf) + 1e-300
            sizes[series] = _robust_mean(values, center) + floor
    return sizes


@kernel()
def _robust_mean(values: Floats, center: float) -> float:
    mean = np.inf
    for _ in range(3):
        mean = _capped_mean(values, center, 3 * mean)
    return mean


@kernel(fastmath={"reassoc"})
def _capped_mean(values: Floats, center: float, cap: float) -> float:
    total = 0.0
    for i in range(len(values)):
        total += min(abs(values[i] - center), cap)
    return total / len(values)


def to_scaled(scaling: Scaling, series: np.ndarray, y: Floats) -> Floats:
    unit, power, low, high, center, scale = (scaling[name][series] for name, _ in SCALING)
    y = y / unit
    if (scaling["power"] == 1).all():
        return (y - 1 - center) / scale
    inside = np.where(power == 1, 1.0, np.clip(y, low, high))
    return (_box_cox(inside, power) + (y - inside) * inside ** (power - 1) - center) / scale


def from_scaled(scaling: Scaling, series: np.ndarray, values: Floats) -> Floats:
    unit, power, low, high, center, scale = (scaling[name][series] for name, _ in SCALING)
    values = center + scale * values
    curve = np.clip(values, *_box_cox(np.where(power == 1, 1.0, [low, high]), power))
    inside = np.exp(np.log1p((power + _NEAR_ZERO) * curve) / (power + _NEAR_ZERO))
    return unit * (inside + (values - curve) * inside ** (1 - power))


def deviation(scaling: Scaling) -> Floats:
    """For the power 1: each series' standard deviation, or its size if it is constant."""
    return scaling["unit"] * scaling["scale"]


def log_slopes(scaling: Scaling, panel: Panel) -> Floats:
    """The mean log slope of `to_scaled` over each series of one target."""
    y = np.maximum(panel.y[:, 0] / panel.by_row(scaling["unit"]), panel.by_row(scaling["low"]))
    return (scaling["power"] - 1) * panel.mean(np.log(y)) - np.log(scaling["scale"])


def standardisation(inputs: np.ndarray) -> tuple[Floats, Floats]:
    """Each column's mean and standard deviation.

    A constant column gets an infinite scale: nothing is learned about it, so it must not move
    the states when it changes later.
    """
    origin = inputs[0].astype(np.float64)
    total, squares = np.zeros((2, inputs.shape[1]))
    step = 1 + 2**18 // max(inputs.shape[1], 1)
    for start in range(0, len(inputs), step):
        offsets = np.subtract(inputs[start : start + step], origin, order="F")
        total += np.einsum("ij->j", offsets)
        squares += np.einsum("ij,ij->j", offsets, offsets)
    shift = total / len(inputs)
    deviation = np.sqrt(np.maximum(squares / len(inputs) - shift**2, 0))
    return origin + shift, np.where(deviation > 1e-14 * np.abs(origin), deviation, np.inf)


def _box_cox(y: Floats, power: Floats) -> Floats:
    return np.expm1((power + _NEAR_ZERO) * np.log(y)) / (power + _NEAR_ZERO)
