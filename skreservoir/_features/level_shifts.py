"""Sudden, lasting changes of level."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from skreservoir._data.panel import Panel
from skreservoir._features.tuning import TUNING
from skreservoir._jit import kernel
from skreservoir._typing import Bools, Floats, Ints

LASTING = 7
"""Rows that a new level must last, so that a few holidays do not count."""

_FAR = 2.0


def dominant_shifts(rows: Panel, y: Floats, line_fit: Floats) -> Floats:
    """When each standardised series made one shift that dominates it, or NaN.

    `line_fit` is the share of its variance that a straight line explains.
    """
    series, n = rows.series, rows.lengths[rows.series]
    n_before = rows.row_numbers
    pairs = np.maximum(n_before * (n - n_before), 1)
    # Each series sums to 0, so the running sum starts afresh with each.
    total = y - np.cumsum(y)
    size, fit = total * n / pairs, total**2 / pairs
    is_sudden = np.diff(y, prepend=0.0) * size > size**2 / 2
    is_lasting = (np.minimum(n_before, n - n_before) >= 5) & (n >= 30)
    is_dominant = (fit > 0.7) & (1 - fit < (1 - line_fit[series]) / 3)
    found = is_sudden & is_lasting & is_dominant & (fit == rows.reduce(np.maximum, fit)[series])
    times = np.full(rows.n_series, np.nan)
    times[series[found]] = rows.time[found]
    return times


def has_shifted(last: Panel, errors: Floats) -> Bools:
    """Whether a model's standardised `errors` all lie to one side, most of them far."""
    return (np.abs(last.mean(np.sign(errors))) == 1) & (last.mean(np.abs(errors) > _FAR) > 0.5)


def shift_times(rows: Panel, errors: Floats) -> Floats:
    """For series that have shifted, the time at which the run of large `errors` began."""
    times = np.empty(rows.n_series)
    for series, stop in enumerate(rows.bounds[1:]):
        newest_first = np.sign(errors[stop - 1]) * errors[rows.bounds[series] : stop][::-1]
        size = np.median(newest_first[:LASTING])
        n_since = int(np.cumsum(np.minimum(newest_first, size) - size / 2).argmax()) + 1
        times[series] = rows.time[stop - max(n_since, LASTING)]
    return times


class Shifts(NamedTuple):
    """`offsets` is each row's level over that of the last row before its series' cut.

    For each series, `jump` is the size of the latest shift, and `age` its rows before the cut.
    One that is younger than a lasting shift is not in the offsets.
    """

    offsets: Floats
    jump: Floats
    age: Floats

    def doubt(self, day: int) -> Floats:
        """The chance that each series ends up on the other side of its latest shift."""
        days = self.age / day
        return 0.3 * np.exp(-np.maximum(days - LASTING, 0) / 10) * (days >= 2)


def other_outcomes(doubt: Floats, lower: Floats, upper: Floats, scores: Floats) -> Floats:
    """`lower` and `upper` for the normal `scores` in either tail of probability `doubt`, else 0."""
    edge = ndtri(doubt)
    return (scores < edge) * lower + (scores > -edge) * upper


def find_shifts(values: Floats, bounds: Ints, n_known: Ints, lasting: int) -> Shifts:
    """Steps in seasonally adjusted `values` that dwarf both the noise and the usual wandering."""
    shifts = Shifts(np.zeros(len(values)), np.zeros(len(n_known)), np.zeros(len(n_known)))
    _find_shifts(
        values, np.array(bounds), n_known, lasting, TUNING.least_shift, TUNING.least_jump, *shifts
    )
    return shifts


@kernel()
def _find_shifts(
    values: Floats,
    bounds: Ints,
    n_known: Ints,
    lasting: int,
    least: float,
    over_noise: float,
    offsets: Floats,
    jump: Floats,
    age: Floats,
) -> None:
    width = 2 * lasting
    for series in range(len(n_known)):
        rows, y, n = np.empty(n_known[series], np.int64), np.empty(n_known[series]), 0
        for row in range(bounds[series], bounds[series] + n_known[series]):
            rows[n], y[n] = row, values[row]
            n += not np.isnan(values[row])
        if n < 2 * width:
            continue
        y, sums, steps, strength = y[:n], np.zeros(n + 1), np.zeros(n), np.zeros(n)
        for t in range(n):
            sums[t + 1] = sums[t] + (y[t] - y[0])
        for t in range(lasting, n):
            before, after = min(width, t), min(width, n - t)
            steps[t] = (sums[t + after] - sums[t]) / after - (sums[t] - sums[t - before]) / before
        stride = 1 + n // 128
        some = steps[lasting::stride].copy()
        drift, noise = np.median(some), np.median(np.abs(y[1::stride] - y[:-1:stride]))
        usual = max(np.median(np.abs(some - drift)), noise / np.sqrt(width), 1e-9)
        for t in range(lasting, n):
            strength[t] = abs(steps[t] - drift) * (np.sqrt((n - t) / width) if n - t < width else 1)
        while strength.max() > least * usual:
            t = int(strength.argmax())
            strength[max(t - lasting, 0) : t + lasting] = 0
            size = np.median(y[t : t + width]) - np.median(y[max(t - width, 0) : t])
            sudden = np.mean(y[t : t + 2]) - np.mean(y[t - 2 : t])
            beyond = (y[t : t + lasting] - np.median(y[max(t - width, 0) : t])) / size
            if (
                abs(size) > max(least * usual, over_noise * noise)
                and sudden / size > 0.6
                and beyond.min() > 0.3
            ):
                for row in range(bounds[series], rows[t] if n - t >= lasting else 0):
                    offsets[row] -= size
                if not age[series] or n - t < age[series]:
                    jump[series], age[series] = size, n - t
