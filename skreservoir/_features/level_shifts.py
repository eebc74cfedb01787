"""Sudden, lasting changes of level."""

import numpy as np

from skreservoir._data.panel import Panel
from skreservoir._typing import Bools, Floats

LASTING = 7
"""Rows that a new level must last, so that a few holidays do not count."""

_FAR = 2.0


def dominant_shifts(rows: Panel, y: Floats, line_fit: Floats) -> Floats:
    """When each standardised series made one shift that dominates it, or NaN.

    `line_fit` is the share of its variance that a straight line explains.
    """
    series, n = rows.series, rows.lengths[rows.series]
    n_before = np.arange(len(y)) - rows.bounds[series]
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
