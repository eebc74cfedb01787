"""Choosing rows and series of a panel."""

from dataclasses import replace

import numpy as np

from skreservoir._data.panel import Panel, bounds_of, ranges
from skreservoir._jit import kernel
from skreservoir._typing import Bools, Floats, Ints


def kept(panel: Panel, keep: Bools) -> Panel:
    bounds = bounds_of(np.bincount(panel.series[keep], minlength=panel.n_series))
    return panel.take(bounds, keep)


def observed(panel: Panel, target: int | None = None) -> Panel:
    """The rows in which any target is observed, or those of one target alone."""
    if target is not None:
        panel = replace(panel, y=panel.y[:, [target]])
    return kept(panel, np.isfinite(panel.y).sum(axis=1) > 0)


def rows_up_to(panel: Panel, series: Ints, time: Floats) -> Ints:
    """For each time, the position in `panel` after the last row of its series up to then."""
    arrays = panel.bounds, panel.time, series.astype(np.int64), time
    return _bisect(*(np.ascontiguousarray(array) for array in arrays))


@kernel()
def _bisect(bounds: Ints, times: Floats, series: Ints, asked: Floats) -> Ints:
    places = np.empty(len(asked), np.int64)
    for i in range(len(asked)):
        low, high = bounds[series[i]], bounds[series[i] + 1]
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if times[middle] <= asked[i] else (low, middle)
        places[i] = low
    return places


def distinct(values: Ints) -> tuple[Ints, Ints]:
    """`np.unique` with its inverse, for steps or days, which lie close enough to need no sort."""
    first = values.min()
    is_present = np.bincount(values - first) > 0
    return first + np.flatnonzero(is_present), (np.cumsum(is_present) - 1)[values - first]


def medians(panel: Panel, values: Floats) -> Floats:
    """The lower median of each series, or 0."""
    ordered = np.append(values[np.lexsort((values, panel.series))], 0)
    return ordered[np.where(panel.lengths, panel.bounds[:-1] + (panel.lengths - 1) // 2, -1)]


def thinned(panel: Panel, starts: Ints, stops: Ints, most: int) -> Panel:
    """A series for each range of rows, with at most `most` of them, evenly spaced."""
    counts = np.minimum(stops - starts, most)
    stride = np.repeat((stops - starts - 1) / np.maximum(counts - 1, 1), counts)
    places = ranges(np.zeros(len(counts), np.int64), counts)
    rows = np.repeat(starts, counts) + np.rint(places * stride).astype(np.int64)
    owners = np.searchsorted(panel.bounds[:-1], starts, side="right") - 1
    return panel.take(bounds_of(counts), rows, owners)


def spread_sample(lengths: Ints, most_rows: int) -> Ints:
    """Evenly spaced series that together have about `most_rows` rows."""
    filled = np.flatnonzero(lengths)
    count = int(np.clip(len(filled) * most_rows // max(lengths.sum(), 1), 1, len(filled)))
    return filled[np.linspace(0, len(filled) - 1, count).astype(int)]


def spaced(count: int, most: int) -> Ints:
    """At most `most` positions below `count`, spread in a way that locks on to no season."""
    if count <= most:
        return np.arange(count)
    jitter = np.arange(most) * (np.sqrt(5) - 1) / 2 % 1
    return np.unique(((np.arange(most) + jitter) * count / most).astype(np.int64))


def recent_sample(panel: Panel, n_rows: int, most_rows: int) -> Panel:
    """The last `n_rows` of as many series with observations as have about `most_rows` in all."""
    series = np.flatnonzero(~np.isnan(panel.reduce(np.fmax, panel.y[:, 0])))
    lengths = np.minimum(panel.lengths[series], n_rows)
    chosen = spaced(len(series), max(len(series) * most_rows // lengths.sum(), 1))
    series, lengths = series[chosen], lengths[chosen]
    stops = panel.bounds[series + 1]
    # A long unobserved end must not crowd out the observations.
    for i in np.flatnonzero(lengths < panel.lengths[series]):
        seen = np.flatnonzero(~np.isnan(panel.y[panel.bounds[series[i]] : stops[i], 0]))
        stops[i] = panel.bounds[series[i]] + max(seen[-1] + 1, lengths[i])
    return panel.take(bounds_of(lengths), ranges(stops - lengths, lengths), series)


def mean_by_time(panel: Panel, values: Floats, most_steps: int) -> Panel:
    """One series with the mean of `values` at the last steps, in which noisy series count less."""
    power = panel.mean(values**2).sum(axis=1)
    weights = panel.by_row((power > 1e-18) / (power + np.median(power) + 1e-30))
    weights *= ~np.isnan(values[:, 0])
    first = max(panel.time.min(), panel.time.max() + 1 - most_steps)
    steps = np.maximum(panel.time - first + 1, 0).astype(np.int64)
    totals = np.bincount(steps, weights)[1:]
    # Times that few series cover would bring in those series' noise.
    totals[totals <= 0.25 * totals.max()] = np.nan
    sums = np.column_stack([np.bincount(steps, weights * np.nan_to_num(v))[1:] for v in values.T])
    time = first + np.arange(len(sums), dtype=np.float64)
    return Panel(np.array([0, len(sums)]), time, sums / totals[:, None], np.empty((len(sums), 0)))
