"""Changes of level that the robust filter takes for an endless run of outliers."""

import numpy as np

from skreservoir._data.panel import Panel
from skreservoir._features.level_shifts import LASTING, has_shifted, shift_times
from skreservoir._latent_ode.linear import LinearPart
from skreservoir._latent_ode.profiles import scaled
from skreservoir._typing import Floats

_ROWS_SEARCHED = 400


def missed_jumps(part: LinearPart, rows: Panel) -> Floats:
    """For each series, the time since which it has lain to one side of its path, or NaN."""
    rows = rows.recent(_ROWS_SEARCHED)
    last = rows.recent(LASTING)
    times = np.full(rows.n_series, np.nan)
    suspects = np.flatnonzero(
        has_shifted(last, _errors(part, rows, last)) & (rows.lengths > 2 * LASTING)
    )
    if len(suspects):
        rows = rows.select(suspects)
        times[suspects] = shift_times(rows, _errors(part.only(suspects), rows, rows))
    return times


def _errors(part: LinearPart, rows: Panel, asked: Panel) -> Floats:
    """How far the `asked` rows lie from the smoothed path, in deviations."""
    mean, variance = part.moments(rows, asked)
    return (scaled(part.profiles, asked) - mean) / np.sqrt(variance)
