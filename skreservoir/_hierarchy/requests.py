"""The rows of items and totals that a hierarchy is asked about."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array, eye_array, vstack

from skreservoir._compat import safe_indexing
from skreservoir._data import limits
from skreservoir._data.history import History
from skreservoir._data.panel import Panel, batches, bounds_of
from skreservoir._data.queries import Query, matching_rows
from skreservoir._hierarchy.structure import ALL, Hierarchy
from skreservoir._time.axis import Axis, as_pandas
from skreservoir._time.calendar import GRID_TOLERANCE
from skreservoir._typing import Bools, Floats, Ints


@dataclass(frozen=True)
class Request:
    """Each row of a result is a sum of rows of items: of one, or of all those of a total.

    Attributes
    ----------
    query : Panel
        Of the items.
    summing : csr_array of shape (n_rows, n_query_rows)
    """

    query: Panel
    summing: csr_array

    @classmethod
    def of(
        cls, history: History, hierarchy: Hierarchy, nodes: Ints, time: Floats, given: Query | None
    ) -> Request:
        """For each of `nodes` at its `time`, with the regressors of `given`."""
        members = _members(hierarchy)[nodes]
        counts = np.diff(members.indptr)
        return cls._of_rows(
            history, hierarchy.items[members.indices], np.repeat(time, counts), counts, given
        )

    @classmethod
    def of_table(
        cls, history: History, hierarchy: Hierarchy, totals: TotalRows, given: Query | None
    ) -> Request:
        """For an X whose other rows, those of items, are `given`."""
        if given is not None and not totals.mask.any():
            return cls(given.panel, eye_array(len(given.panel.time), format="csr")[given.rows])
        members = hierarchy.summing[totals.nodes]
        counts = np.ones(len(totals.mask), np.int64)
        counts[totals.mask] = np.diff(members.indptr)
        series, time = np.empty(counts.sum(), np.int64), np.empty(counts.sum())
        is_summed = np.repeat(totals.mask, counts)
        series[is_summed] = hierarchy.items[members.indices]
        time[is_summed] = np.repeat(totals.time, counts[totals.mask])
        if given is not None:
            series[~is_summed] = given.panel.series[given.rows]
            time[~is_summed] = given.panel.time[given.rows]
        return cls._of_rows(history, series, time, counts, given)

    @classmethod
    def _of_rows(
        cls, history: History, series: Ints, time: Floats, counts: Ints, given: Query | None
    ) -> Request:
        moments, times = pd.factorize(time, sort=True)
        places, cells = pd.factorize(series * len(times) + moments, sort=True)
        series, time = cells // len(times), times[cells % len(times)]
        limits.check_reach(history.panel, history.timeline, series, time)
        X = np.empty((len(time), history.panel.X.shape[1]))
        if X.shape[1]:
            X = _regressors(history, series, time, given)
        query = Panel.of_rows(series, history.panel.n_series, time, X[:, :0], X)
        summing = csr_array(
            (np.ones(len(places)), places, bounds_of(counts)), (len(counts), len(time))
        )
        return cls(replace(query, static=history.modelled.static), summing)

    def summed(self, values: Floats) -> Floats:
        return (self.summing @ values.reshape(len(values), -1)).reshape(-1, *values.shape[1:])

    def take(self, rows: Ints) -> tuple[Ints, Request]:
        """The query rows that those `rows` of the result need, and the request for them."""
        summing = self.summing[rows]
        used = np.unique(summing.indices)
        lengths = np.bincount(self.query.series[used], minlength=self.query.n_series)
        return used, Request(self.query.take(bounds_of(lengths), used), summing[:, used])

    def parts(self, n_rows: int) -> Iterator[tuple[slice, Request]]:
        """Runs of whole series with about `n_rows` query rows, whose results add up to these."""
        by_column, bounds = self.summing.tocsc(), self.query.bounds
        for run in batches(self.query.lengths, n_rows):
            rows = slice(bounds[run.start], bounds[run.stop])
            if rows.stop > rows.start:
                query = self.query.take(np.clip(bounds, rows.start, rows.stop) - rows.start, rows)
                yield rows, Request(query, csr_array(by_column[:, rows]))


@dataclass(frozen=True)
class TotalRows:
    """Which rows of an X are totals, and the node and the time of each of those."""

    mask: Bools
    nodes: Ints
    time: Floats

    @classmethod
    def of(cls, history: History, hierarchy: Hierarchy, X: Any) -> TotalRows:
        columns, n_static = _labels(history, hierarchy, as_pandas(X)), hierarchy.n_static
        mask = np.zeros(np.shape(X)[0] if np.ndim(X) else 0, bool)
        if all(column is not None for column in columns[n_static:]):
            for i, key in enumerate(columns[n_static:-1], n_static):
                if key.dtype.kind not in "biufmM" and any(
                    i not in level for level in hierarchy.levels
                ):
                    mask |= key.isin([ALL])
        if not mask.any():
            return cls(mask, np.empty(0, np.int64), np.empty(0))
        everything = pd.Index([ALL] * mask.sum())
        *keys, times = (everything if column is None else column[mask] for column in columns)
        axis = Axis.of(times)
        time = history.timeline.steps(axis, axis.series)
        if (between := np.abs(time - np.rint(time)) > GRID_TOLERANCE).any():
            raise ValueError(
                f"{axis.describe(int(between.argmax()))} lies between the steps of the training "
                "data, where totals have no forecast. Drop such rows."
            )
        nodes = _find(hierarchy, pd.MultiIndex.from_arrays([key.astype(object) for key in keys]))
        return cls(mask, nodes, np.rint(time))

    def others(self, X: Any) -> Any:
        return safe_indexing(as_pandas(X), np.flatnonzero(~self.mask)) if self.mask.any() else X


def named_nodes(history: History, hierarchy: Hierarchy, series: Any) -> Ints:
    """The nodes that `series` names, by their labels or, for items, by their keys alone."""
    names, n_static = list(hierarchy.names), hierarchy.n_static
    if isinstance(series, pd.DataFrame):
        is_named = set(names[n_static:]) <= set(series)
        series = pd.MultiIndex.from_frame(
            series[[n for n in names if n in series]] if is_named else series
        )
    if isinstance(series, pd.MultiIndex) and set(series.names) <= set(names) - {None}:
        series = series.reorder_levels([name for name in names if name in series.names])
    is_one = not pd.api.types.is_list_like(series) or (isinstance(series, tuple) and len(names) > 1)
    labels = [
        each if isinstance(each, tuple) else (each,) for each in ([series] if is_one else series)
    ]
    if not labels:
        raise ValueError("series is empty. Name at least one, or pass None for all.")
    for label in labels:
        if len(label) not in (len(names), len(names) - n_static):
            raise ValueError(
                f"A series is named by {names}, but {label!r} has {len(label)} of them. Give all, "
                f"as a tuple, with {ALL!r} for those that a total sums over."
            )
    # Static columns follow from the keys of an item.
    keys = pd.MultiIndex.from_tuples([label[n_static - len(names) :] for label in labels])
    ids = history.timeline.ids
    assert ids is not None
    found = ids.get_indexer(keys if ids.nlevels > 1 else keys.get_level_values(0))
    nodes = item_nodes(history, hierarchy, found[found >= 0])
    totals = [
        (ALL,) * (len(names) - len(label)) + label
        for label, i in zip(labels, found, strict=True)
        if i < 0
    ]
    return np.union1d(
        nodes, _find(hierarchy, pd.MultiIndex.from_tuples(totals)) if totals else nodes
    )


def item_nodes(history: History, hierarchy: Hierarchy, series: Ints) -> Ints:
    """The nodes of the `series` of the history."""
    for ended in np.setdiff1d(series, hierarchy.items).tolist():
        last = history.timeline.describe(ended, history.panel.last_time[ended])
        raise ValueError(
            f"There is no row after {last}, so that item has ended and is in no total. Leave it "
            "out or, if it goes on, give update a recent row for it, with NaN for y."
        )
    return hierarchy.n_totals + np.searchsorted(hierarchy.items, series)


def with_their_totals(hierarchy: Hierarchy, nodes: Ints) -> Ints:
    """The `nodes` of items, and the totals that need no others."""
    is_lacking = np.ones(len(hierarchy.items))
    is_lacking[nodes - hierarchy.n_totals] = 0
    return np.append(np.flatnonzero(hierarchy.summing @ is_lacking == 0), nodes)


def series_under(hierarchy: Hierarchy, nodes: Ints) -> Ints:
    """The positions in the history of the items that `nodes` need."""
    return hierarchy.items[np.unique(_members(hierarchy)[nodes].indices)]


def _members(hierarchy: Hierarchy) -> csr_array:
    return csr_array(vstack([hierarchy.summing, eye_array(len(hierarchy.items))]))


def _find(hierarchy: Hierarchy, labels: pd.MultiIndex) -> Ints:
    known = hierarchy.labels[: hierarchy.n_totals].tolist()
    table = {label: node for node, label in enumerate(known)}
    nodes = np.array([table.get(label, -1) for label in labels], np.int64)
    if (nodes < 0).any():
        raise ValueError(
            f"Unknown series {labels[nodes < 0].unique()[:5].tolist()}. A total is named by "
            f"{list(hierarchy.names)}, such as {known[-1]!r}, and its level must be in levels. For "
            "a new item, pass its history to update first."
        )
    return nodes


def _labels(history: History, hierarchy: Hierarchy, X: Any) -> list[Any]:
    """An Index for each name of the hierarchy and for the time, or None where X lacks it."""
    index, layout = X if isinstance(X, pd.Index) else getattr(X, "index", None), history.layout
    if not isinstance(index, pd.Index):
        return [None] * (len(hierarchy.names) + 1)

    def find(place: int, name: Any) -> pd.Index | None:
        if name is not None and name in getattr(X, "columns", ()):
            return pd.Index(X[name])
        if name is not None and name in index.names:
            return index.get_level_values(name)
        if name is None and place in layout.in_index and index.nlevels == len(layout.in_index):
            return index.get_level_values(layout.in_index.index(place))
        return None

    names = enumerate([*hierarchy.names, history.timeline.names[-1]], -hierarchy.n_static)
    return [find(place, name) for place, name in names]


def _regressors(history: History, series: Ints, time: Floats, given: Query | None) -> Floats:
    absent, X = np.ones(len(time), bool), np.empty(0)
    if given is not None:
        rows, absent = matching_rows(given.panel, series, time)
        X = given.panel.X[rows]
    for row in np.flatnonzero(absent).tolist():
        raise ValueError(
            f"X has no row for {history.timeline.describe(series[row], time[row])}. A forecast "
            "needs the regressors of each item, and a total those of all its items, at times that "
            "follow the latest row of any series. Start from future_frame."
        )
    return X
