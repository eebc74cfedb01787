"""The rows that a forecaster is asked about."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from skreservoir._data import limits
from skreservoir._data.columns import KNOWN, STATIC, Column
from skreservoir._data.history import USE_LATENT_ODE, History, frame_of
from skreservoir._data.panel import Panel
from skreservoir._data.selection import rows_up_to
from skreservoir._data.table import Table
from skreservoir._time.calendar import GRID_TOLERANCE
from skreservoir._time.timeline import repeats, time_order
from skreservoir._typing import Bools, Floats, Ints


@dataclass(frozen=True)
class Query:
    """Sorted, distinct rows for each series of a history. Those not asked about have none.

    Attributes
    ----------
    rows : ndarray or slice
        Where each row that the user gave lies in `panel`.
    stamps : ndarray or None
        The times of `panel` as they were given.
    unseen : tuple of str
        A message for each column with values that the model cannot act on.
    """

    history: History
    panel: Panel
    rows: Ints | slice
    stamps: np.ndarray | None = None
    unseen: tuple[str, ...] = ()

    def index(self) -> pd.Index:
        return self.history.timeline.index(self.panel.series, self.panel.time, self.stamps)


def given_rows(history: History, table: Table, given: Bools, trained: list[Column]) -> Query:
    """The rows of `table`, whose regressors may still be unknown.

    `given` says which of X's columns it has, and `trained` are the known columns as they were in
    training.
    """
    series, asked, stamps = history.place(table, snap=False)
    limits.check_reach(history.panel, history.timeline, series, asked)
    time = asked if history.continuous else _open_times(history, series, asked)
    columns, values = history.columns.read(frame_of(table))
    values[:, ~given] = np.nan
    X = values[:, columns.mask(KNOWN)]
    unseen = (
        *_new_categories(X, columns.with_role(KNOWN), trained),
        *_changed_statics(history, series, values[:, columns.mask(STATIC)]),
    )

    order = np.arange(len(time))[time_order(series, time)]
    repeated = repeats(series[order], time[order])
    twins = order[repeated], order[np.flatnonzero(repeated) - 1]
    first, second = (
        X[rows[(time == asked)[twins[0]] & (time == asked)[twins[1]]]] for rows in twins
    )
    if not np.array_equal(first, second, equal_nan=True):
        raise ValueError(
            "X repeats a time with different regressors. Ask for each scenario in its own call."
        )
    rows = np.empty(len(time), np.int64)
    rows[order] = np.cumsum(~repeated) - 1
    kept = order[~repeated]
    panel = _panel(history, series[kept], time[kept], X[kept])
    return Query(history, panel, rows, None if stamps is None else stamps[kept], unseen)


def next_steps(history: History, horizon: int, series: Ints) -> Query:
    """The steps after the end of each of the sorted `series`, with unknown regressors."""
    horizon = limits.check_horizon(horizon, len(series))
    if not history.calendar.regular:
        raise _no_next_steps(horizon)
    time = history.calendar.steps_after(history.panel.last_time[series], horizon).ravel()
    X = np.full((len(time), history.panel.X.shape[1]), np.nan)
    return Query(history, _panel(history, np.repeat(series, horizon), time, X), slice(None))


def next_steps_in(given: Query, horizon: int, series: Ints) -> Query:
    """The same with the regressors of `given`, which for irregular data also sets the times."""
    history, offered = given.history, given.panel
    if not history.calendar.regular:
        if (offered.lengths[series] != limits.check_horizon(horizon, len(series))).any():
            raise _no_next_steps(horizon)
        kept = np.isin(offered.series, series)
        panel = _panel(history, offered.series[kept], offered.time[kept], offered.X[kept])
        stamps = None if given.stamps is None else given.stamps[kept]
        return replace(given, panel=panel, rows=slice(None), stamps=stamps)
    query = next_steps(history, horizon, series)
    owner, time = query.panel.series, query.panel.time
    rows, absent = matching_rows(offered, owner, time)
    if absent.any():
        row = int(absent.argmax())
        raise ValueError(
            f"X has no row for {history.timeline.describe(owner[row], time[row])}, one of the next "
            f"{horizon} times. Start from future_frame, or use predict for the times that X has."
            + " Leave out a series that has ended or is late."
            * bool(history.timeline.keys)
        )
    return replace(query, panel=replace(query.panel, X=offered.X[rows]), unseen=given.unseen)


def matching_rows(offered: Panel, series: Ints, time: Floats) -> tuple[Ints, Bools]:
    """The row for each series and time, and where there is none."""
    rows = rows_up_to(offered, series, time + GRID_TOLERANCE) - 1
    return rows, (rows < offered.bounds[series]) | (offered.time[rows] < time - GRID_TOLERANCE)


def require_regressors(query: Query) -> None:
    unknown = np.isnan(query.panel.X).any(axis=0)
    if unknown.any():
        known = query.history.columns.with_role(KNOWN)
        raise ValueError(
            f"X contains NaN in the regressors {[known[i].name for i in np.flatnonzero(unknown)]}. "
            "They must be known at the times asked for: fill them in, or if they cannot be known "
            "ahead, name them in past_features."
        )


def as_frame(query: Query) -> pd.DataFrame:
    """The query in the layout of the X of the fit, with NaN for all but its static columns."""
    history, index = query.history, query.index()
    layout, covariates = history.layout, iter(history.columns.all)
    static = iter(history.panel.static.T)
    columns = []
    for name in layout.columns:
        if name in layout.in_columns:
            columns.append(pd.Series(index.get_level_values(layout.in_columns[name])))
            continue
        column = next(covariates)
        is_static = column.role == STATIC
        values = query.panel.by_row(next(static)) if is_static else np.full(len(index), np.nan)
        columns.append(column.decoded(values))
    frame = pd.DataFrame(dict(enumerate(columns)), pd.RangeIndex(len(index)))
    frame = frame.set_axis(list(layout.columns), axis=1)
    levels = layout.in_index or (() if layout.in_columns else (0,))
    if len(levels) > 1:
        index = index.reorder_levels(
            [*levels, *(i for i in range(index.nlevels) if i not in levels)]
        )
        return frame.set_axis(index.droplevel(list(range(len(levels), index.nlevels))))
    return frame.set_axis(index.get_level_values(levels[0])) if levels else frame


def _panel(history: History, series: np.ndarray, time: Floats, X: Floats) -> Panel:
    panel = Panel.of_rows(series, history.panel.n_series, time, np.empty((len(time), 0)), X)
    return replace(panel, static=history.modelled.static)


def _no_next_steps(horizon: int) -> ValueError:
    return ValueError(
        "The training times are irregular, so there are no next steps. Pass "
        f"{horizon} times for each series as X, or any times to predict."
    )


def _open_times(history: History, series: np.ndarray, time: Floats) -> Floats:
    """A stray row of the history gets the fitted value of the step before it."""
    closed = (time != np.rint(time)) & (time > history.panel.last_time[series])
    for row in np.flatnonzero(closed).tolist():
        raise ValueError(
            f"{history.timeline.describe(series[row], time[row])} falls on a day or at an hour "
            "that is closed in the training data. Drop such rows, fit on data that has such "
            f"times, or note that {USE_LATENT_ODE}"
        )
    return np.floor(time)


def _new_categories(X: Floats, columns: list[Column], trained: list[Column]) -> Iterator[str]:
    for codes, column, before in zip(X.T, columns, trained, strict=True):
        if column.categories is not None and before.categories is not None:
            new = np.unique(codes[codes >= len(before.categories)]).astype(np.int64)
            if len(new):
                yield (
                    f"Column {column.name!r} had no {[column.categories[i] for i in new[:5]]} in "
                    "training, so they act as an unknown category. Fit again once rows have them."
                )


def _changed_statics(history: History, series: np.ndarray, values: Floats) -> Iterator[str]:
    for i, column in enumerate(history.columns.with_role(STATIC)):
        if (np.abs(values[:, i] - history.panel.static[series, i]) > 0).any():
            yield (
                f"Column {column.name!r} has never changed within a series, so its new values "
                "have no effect until update has brought such rows."
            )
