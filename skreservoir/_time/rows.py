"""Dates and sequences of row-wise estimators, which take each row as the next step."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from skreservoir._saving.records import record
from skreservoir._time.axis import (
    MISALIGNED,
    Axis,
    as_pandas,
    date_column,
    is_time_index,
    refuse_sequences,
)
from skreservoir._time.calendar import Calendar
from skreservoir._time.clock import Clock
from skreservoir._time.inference import infer_calendar
from skreservoir._typing import Bools, Floats, Ints
from skreservoir.exceptions import SkippedRowsWarning


@dataclass(frozen=True)
class SequenceRows:
    """The rows of X, grouped into sequences.

    Attributes
    ----------
    features : array-like
        X without its date column, in the user's row order and not yet validated.
    order : ndarray or slice
        Takes the user's rows to the grouped order.
    bounds : ndarray of shape (n_sequences + 1,), or None for one sequence
    ids : ndarray of shape (n_sequences,), or None for one sequence
    axis : Axis or None
        The times in grouped order, if X has any.
    """

    features: Any
    order: np.ndarray | slice
    bounds: Ints | None
    ids: np.ndarray | None
    axis: Axis | None


@record("row_times")
class RowTimes:
    """The span of each sequence that a model has seen, as offsets on `calendar`."""

    calendar: Calendar
    first: Floats
    last: Floats


def read_rows(X: Any, y: Any = None) -> SequenceRows:
    """Group X into sequences. Raises if its dates are out of order, or y's index differs."""
    X = as_pandas(X)
    refuse_sequences(X)
    X = pd.DataFrame(index=X) if isinstance(X, pd.Index) else X
    if not isinstance(X, pd.DataFrame) or not len(X):
        return SequenceRows(X, slice(None), None, None, None)
    if isinstance(y, pd.Series | pd.DataFrame) and not X.index.equals(y.index):
        # A frame that a transformer relabelled has no index left to compare.
        relabelled = not is_time_index(X.index) and is_time_index(y.index)
        if not relabelled:
            raise ValueError(MISALIGNED)
    index = X.index if is_time_index(X.index) else None
    if index is None and (column := date_column(X)) is not None:
        index, X = pd.Index(X[column]), X.drop(columns=column)
    if not X.shape[1]:
        raise ValueError(
            "X holds only times, but this estimator maps input columns to outputs. "
            "To forecast a series from its own past, use EchoStateForecaster."
        )
    if index is None:
        return SequenceRows(X, slice(None), None, None, None)

    axis = Axis.of(index)
    grouped = (axis.series[1:] >= axis.series[:-1]).all()
    order = slice(None) if grouped else np.argsort(axis.series, kind="stable")
    axis = axis.take(order)
    backwards = (axis.series[1:] == axis.series[:-1]) & (axis.codes[1:] <= axis.codes[:-1])
    if backwards.any():
        raise ValueError(
            f"The rows of X are out of order or repeated at {axis.describe(backwards.argmax() + 1)}"
            ". Sort them by time and do not shuffle; several sequences need a (sequence, time) "
            "index."
        )
    if axis.ids is None:
        return SequenceRows(X, order, None, None, axis)
    bounds = np.searchsorted(axis.series, np.arange(len(axis.ids) + 1))
    return SequenceRows(X, order, bounds, axis.ids.to_numpy(), axis)


def start_times(rows: SequenceRows) -> RowTimes | None:
    """The spans of the rows of a fit. Warns if rows were skipped."""
    if rows.axis is None:
        return None
    if len(rows.axis) > (1 if rows.ids is None else len(rows.ids)):
        calendar = infer_calendar(rows.axis)
    else:
        # Single rows show no step, but later rows can still be held to their order.
        calendar = Calendar(Clock.of(rows.axis.times), None, 0.0, 1.0, regular=False)
    return RowTimes(calendar, *_spans(rows, calendar))


def follow_times(
    rows: SequenceRows, seen: RowTimes | None, known: Ints, *, replay: bool = False
) -> tuple[RowTimes | None, Bools]:
    """Check that each sequence of `rows` continues where the model left it.

    Parameters
    ----------
    known : ndarray of shape (n_sequences,)
        The position of each sequence in `seen`, or -1 for one that starts afresh.
    replay : bool
        Allow a sequence to start again at its first time, as in ``fit(X, y).predict(X)``.

    Returns
    -------
    times : RowTimes or None
        The spans once these rows are taken in, with the fresh sequences appended in order.
    replayed : ndarray of shape (n_sequences,)
        The sequences that start again, and so must not start from the model's last state.
    """
    replayed = np.zeros(len(known), bool)
    if seen is None or rows.axis is None:
        return None, replayed
    first, last = _spans(rows, seen.calendar)
    old = known >= 0
    replayed = old & (first == seen.first[known]) & replay
    steps = np.where(old & ~replayed, (first - seen.last[known]) / seen.calendar.step, 1)
    if (steps <= 0).any():
        row = 0 if rows.bounds is None else rows.bounds[np.argmax(steps <= 0)]
        raise ValueError(
            f"The rows are out of order: X starts at {rows.axis.describe(row)}, which is not after "
            "the rows that the model has seen. Split with TimeSeriesSplit, or set start='fresh' "
            "for an unrelated sequence."
        )
    _warn_of_skips(steps, seen.calendar, "between the rows that the model has seen and X")
    ends = seen.last.copy()
    ends[known[old]] = last[old]
    spans = np.append(seen.first, first[~old]), np.append(ends, last[~old])
    return RowTimes(seen.calendar, *spans), replayed


def _spans(rows: SequenceRows, calendar: Calendar) -> tuple[Floats, Floats]:
    assert rows.axis is not None
    offsets = calendar.offsets(rows.axis.times)[rows.axis.codes]
    within = rows.axis.series[1:] == rows.axis.series[:-1]
    _warn_of_skips(np.diff(offsets)[within] / calendar.step, calendar, "within X")
    bounds = np.array([0, len(offsets)]) if rows.bounds is None else rows.bounds
    return offsets[bounds[:-1]], offsets[bounds[1:] - 1]


def _warn_of_skips(steps: Floats, calendar: Calendar, where: str) -> None:
    skipped = int(np.rint(steps[steps > 1.5] - 1).sum())
    if skipped and calendar.regular:
        warnings.warn(
            f"The times show {skipped} skipped row(s) {where}, but rows are treated as "
            "consecutive steps. Fill them in, or pass the missing rows to update.",
            SkippedRowsWarning,
            stacklevel=2,
        )
