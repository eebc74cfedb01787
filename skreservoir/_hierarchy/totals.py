"""The history of the totals, like for like: as if today's items had always been observed."""

from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from skreservoir._data.columns import KNOWN, PAST, STATIC, Column
from skreservoir._data.history import History
from skreservoir._data.limits import check_size
from skreservoir._data.panel import Panel, bounds_of
from skreservoir._data.selection import kept
from skreservoir._hierarchy.structure import ALL, Hierarchy
from skreservoir._typing import Floats

# A total that is mostly filled in would show the other totals' movements, and not its own.
_LEAST_OBSERVED = 0.5
# An item is linked to the panel over this many of its observations on each side of a gap.
_LINKING_ROWS = 28
_INDEX_SWEEPS = 20


def totals_history(history: History, hierarchy: Hierarchy, holidays: str | None) -> History:
    """A series for each total. Items with no observation are left out of it.

    Its covariates are the means of the items', weighted by their sizes.
    """
    panel = history.modelled
    if len(hierarchy.items) < panel.n_series:
        panel = panel.select(hierarchy.items)
    if history.continuous:
        panel = kept(panel, panel.time == np.rint(panel.time))
    grid, summing = _Steps(panel), hierarchy.summing
    observed = history.observed[hierarchy.items]
    sums, sizes = zip(
        *(
            _sums(grid.dense(y), summing * seen)
            for y, seen in zip(panel.y.T, observed.T, strict=True)
        ),
        strict=True,
    )
    # Items that have sold nothing yet still describe their totals.
    weights = csr_array(summing * (sizes[0] + 1e-9 * (sizes[0].max() or 1)))

    def averaged(role: str, values: Floats) -> Floats:
        columns = history.columns.with_role(role)
        result = np.empty(
            (hierarchy.n_totals, 1 if role == STATIC else len(grid.time), len(columns))
        )
        for i, column in enumerate(columns):
            dense = values[:, [i]] if role == STATIC else grid.dense(values[:, i])
            least = 0.5 if role != STATIC else 0 if column.name == holidays else 1
            result[..., i] = _average(dense, weights, column, least)
        return result.reshape(result.shape[0] * result.shape[1], len(columns))

    whole = Panel(
        bounds_of(np.full(hierarchy.n_totals, len(grid.time))),
        np.tile(grid.time, hierarchy.n_totals),
        np.column_stack([each.ravel() for each in sums]),
        averaged(KNOWN, panel.X),
        averaged(PAST, panel.past),
        averaged(STATIC, panel.static),
    )
    n_leading = np.isfinite(sums).any(axis=0).argmax(axis=1)
    totals = whole.stretches(whole.bounds[:-1] + n_leading, whole.lengths - n_leading)
    timeline = replace(
        history.timeline,
        keys=(np.full(totals.n_series, ALL, object),) * len(history.timeline.keys),
        phases=np.full(totals.n_series, history.timeline.phases[0]),
    )
    return replace(history, timeline=timeline, panel=totals, stamps=None)


class _Steps:
    """Lays the rows of a panel out by series and step."""

    def __init__(self, panel: Panel) -> None:
        self.time = np.arange(panel.time.min(), panel.time.max() + 1)
        self._shape, self._cells = (panel.n_series, len(self.time)), None
        check_size(panel.n_series * len(self.time), "Summing these series")
        if (panel.lengths != len(self.time)).any():
            starts = np.arange(panel.n_series) * len(self.time) - self.time[0]
            self._cells = (panel.time + panel.by_row(starts)).astype(np.int64)

    def dense(self, values: Floats) -> Floats:
        if self._cells is None:
            return values.reshape(self._shape)
        result, known = np.full(self._shape, np.nan), ~np.isnan(values)
        result.ravel()[self._cells[known]] = values[known]
        return result


def _sums(y: Floats, summing: csr_array) -> tuple[Floats, Floats]:
    """The totals of `y`, of shape (n_items, n_times), and the size of each item.

    A missing value is the item's usual ratio to an index of the whole panel, times that index.
    """
    missing = np.isnan(y)
    if not missing.any():
        return summing @ y, np.abs(y).mean(axis=1)
    y, known = np.where(missing, 0, y), (~missing).astype(np.float64)
    by_item, by_time, index = np.abs(y).sum(axis=1), np.abs(y).sum(axis=0), np.ones(y.shape[1])
    # Size times index is fitted to the observed cells, so the mix of items does not move the index.
    for _ in range(_INDEX_SWEEPS):
        sizes = ratio(by_item, known @ index)
        index = ratio(by_time, sizes @ known)

    gappy = np.flatnonzero(missing.any(axis=1))
    seen = ~missing[gappy]
    counts = seen.sum(axis=1)
    item, time = np.nonzero(~seen)
    bounds = bounds_of(counts)
    # Among the observations of all items, end to end, each missing cell has this place.
    place = item * y.shape[1] + time - np.arange(len(item))
    low = np.maximum(place - _LINKING_ROWS, bounds[item])
    high = np.minimum(place + _LINKING_ROWS, bounds[item + 1])
    units = np.where(sizes[gappy] > 0, sizes[gappy], 1)
    own, common = (
        np.append(0, np.cumsum(values[seen]))
        for values in (y[gappy] / units[:, None], np.broadcast_to(index, seen.shape))
    )
    links = units[item] * ratio(own[high] - own[low], common[high] - common[low])
    y[gappy[item], time] = links * index[time]

    weights = summing * (sizes + 1e-9 * (sizes.max() or 1))
    shares = ratio(weights @ known, weights.sum(axis=1)[:, None])
    return np.where(shares >= _LEAST_OBSERVED - 1e-9, summing @ y, np.nan), sizes


def _average(values: Floats, weights: csr_array, column: Column, least_share: float) -> Floats:
    """The mean of numbers; or the commonest category, where it has `least_share` of the weight."""
    known = ~np.isnan(values)
    total = weights @ known
    if column.categories is None:
        means = ratio(weights @ np.where(known, values, 0), total)
        # Rounding must not make a flag that all items share into a fraction, or a constant vary.
        fractions, exponents = np.frexp(means)
        return np.where(total > 0, np.ldexp(np.rint(fractions * 2**40) / 2**40, exponents), np.nan)
    commonest, most = np.full(total.shape, np.nan), np.zeros(total.shape)
    for code in np.unique(values[known]):
        weight = weights @ (values == code)
        commonest[weight > most], most = code, np.maximum(weight, most)
    return np.where(most >= (least_share - 1e-9) * total, commonest, np.nan)


def ratio(numerator: Floats, denominator: Floats) -> Floats:
    """0 where the denominator is."""
    return numerator / np.where(denominator == 0, np.inf, denominator)
