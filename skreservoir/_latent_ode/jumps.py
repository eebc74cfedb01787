"""Changes of level that the robust filter takes for an endless run of outliers."""

import numpy as np

from skreservoir._data.panel import Panel
from skreservoir._latent_ode.linear import LinearPart
from skreservoir._latent_ode.profiles import scaled, series_mean
from skreservoir._typing import Floats

_ROWS_SEARCHED = 400
_LASTING = 7
_FAR = 2.0


def missed_jumps(part: LinearPart, rows: Panel) -> Floats:
    """For each series, the time since which it has lain to one side of its smoothed path, or NaN.

    That takes seven rows, most of them far from the path, so a few holidays do not count.
    """
    rows = rows.recent(_ROWS_SEARCHED)
    last = rows.recent(_LASTING)
    errors = _errors(part, rows, last)
    side = series_mean(last, np.sign(errors))
    is_missed = (np.abs(side) == 1) & (series_mean(last, np.abs(errors) > _FAR) > 0.5)
    times = np.full(rows.n_series, np.nan)
    for series in np.flatnonzero(is_missed & (rows.lengths > 2 * _LASTING)).tolist():
        one = rows.shard(series, series + 1)
        newest_first = side[series] * _errors(part.only(slice(series, series + 1)), one, one)[::-1]
        size = np.median(newest_first[:_LASTING])
        n_since = int(np.cumsum(np.minimum(newest_first, size) - size / 2).argmax()) + 1
        times[series] = one.time[-max(n_since, _LASTING)]
    return times


def _errors(part: LinearPart, rows: Panel, asked: Panel) -> Floats:
    """How far the `asked` rows lie from the smoothed path, in deviations."""
    mean, variance = part.moments(rows, asked)
    return (scaled(part.profiles, asked) - mean) / np.sqrt(variance)
