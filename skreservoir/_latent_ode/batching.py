"""Cutting a panel into pieces, so that the work on any one piece is bounded."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from skreservoir._data.panel import Panel, bounds_of
from skreservoir._data.panel import batches as runs_of
from skreservoir._data.selection import rows_up_to
from skreservoir._typing import Bools, Floats, Ints

CONTEXT_ROWS = 20_000
"""The most rows of a series on which one prediction rests."""

_MARGIN = 2_000
_BATCH_ROWS = 60_000


def recent(panel: Panel) -> Panel:
    return panel.recent(CONTEXT_ROWS)


def batches(lengths: Ints) -> Iterator[tuple[int, int]]:
    """Ranges of series, each small enough to have a state for every row in memory."""
    return ((run.start, run.stop) for run in runs_of(lengths, _BATCH_ROWS))


def chunks(query: Panel, keep: Bools) -> Iterator[tuple[Ints, Panel, Ints]]:
    """The rows to `keep`, some at a time: their series, a panel of just those, their places."""
    chosen, series = np.flatnonzero(keep), query.series
    for first in range(0, len(chosen), CONTEXT_ROWS):
        rows = chosen[first : first + CONTEXT_ROWS]
        present, lengths = np.unique(series[rows], return_counts=True)
        yield (
            present,
            Panel(bounds_of(lengths), query.time[rows], query.y[rows], query.X[rows]),
            rows,
        )


def distance_to_data(known: Panel, query: Panel) -> Floats:
    """The steps from each row of the query to the nearest known row of its series."""
    after = rows_up_to(known, query.series, query.time)
    sides = np.clip(
        [after - 1, after], known.bounds[query.series], known.bounds[query.series + 1] - 1
    )
    return np.abs(known.time[sides] - query.time).min(axis=0)


def segments(known: Panel, query: Panel) -> Iterator[tuple[Ints, Panel, Panel]]:
    """Batches of series numbers, contexts and parts of the query, in the query's order.

    A row's context depends on its own time alone.
    """
    series, stride = query.series, CONTEXT_ROWS - 2 * _MARGIN
    if not len(series):
        return
    stops = known.bounds[1:][series]
    tile = np.maximum(stops - rows_up_to(known, series, query.time) - _MARGIN, 0) // stride
    keys = np.stack([series, tile, np.arange(len(series)) // CONTEXT_ROWS])
    first = np.flatnonzero(np.diff(keys, prepend=-1).any(axis=0))
    asked = replace(query, bounds=np.append(first, len(series)))
    stops = stops[first] - tile[first] * stride
    starts = np.maximum(known.bounds[series[first]], stops - CONTEXT_ROWS)
    lengths = stops - starts
    for a, b in batches(lengths + asked.lengths):
        yield series[first[a:b]], known.stretches(starts[a:b], lengths[a:b]), asked.shard(a, b)


def interleaved(known: Panel, asked: Panel) -> tuple[Panel, Ints]:
    """One panel in time order with NaN for y in the asked rows, and where those rows are."""
    before = rows_up_to(known, asked.series, asked.time)
    merged = Panel(
        known.bounds + asked.bounds,
        np.insert(known.time, before, asked.time),
        np.insert(known.y, before, np.nan, axis=0),
        np.insert(known.X, before, asked.X, axis=0),
        static=known.static,
    )
    return merged, before + np.arange(len(before))
