"""Splitting a forecaster's X and y into times, regressors and targets."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import issparse

from skreservoir._time.axis import (
    MISALIGNED,
    Axis,
    as_pandas,
    date_column,
    is_time_index,
    refuse_disguised_dates,
)


@dataclass(frozen=True)
class Table:
    """`axis` is None for undated rows, and `regressors` is None where X holds only times."""

    axis: Axis | None
    regressors: Any
    n_rows: int
    time_column: Hashable | None = None


def read_table(X: Any, y: Any, time_column: Hashable | None, *, fitting: bool = False) -> Table:
    """Find the time of each row. `y` may be None; only its index is read.

    When `fitting`, `time_column` must exist, and a lone increasing column can be the time.
    Later, `time_column` is the one that the fit used, and is taken if X has it.
    """
    X = _as_index_or_rows(as_pandas(X))
    y_index = y.index if isinstance(y, pd.Series | pd.DataFrame) else None
    y_is_timed = y_index is not None and _is_timed(y_index)
    index, regressors, column = _split(X, time_column, fitting)
    n_rows = len(y) if X is None else np.shape(X)[0]
    if y is not None and len(y) != n_rows:
        raise ValueError(
            f"X and y have inconsistent numbers of samples: {n_rows} and {len(y)}. "
            "X has a row for each row of y."
        )
    if not n_rows:
        raise ValueError("X has 0 samples, but at least one row is needed.")
    X_index = X.index if isinstance(X, pd.DataFrame) else X if isinstance(X, pd.Index) else None
    aligned = X_index is not None and y_index is not None and X_index.equals(y_index)
    if isinstance(X, pd.DataFrame) and y_index is not None and not aligned:
        # Indexes that give the time are compared as times below. Row labels have no other form.
        same_kind = y_is_timed == _is_timed(X.index)
        if same_kind and (column is not None or not y_is_timed):
            raise ValueError(MISALIGNED)

    if index is None and not y_is_timed and fitting and _is_one_rising_column(regressors):
        index, regressors, column = _split(X, _column_names(X)[0], fitting)
    axis = None if index is None else Axis.of(index)
    if y_is_timed and not aligned:
        y_axis = Axis.of(y_index)
        if axis is not None and not axis.same_rows(y_axis):
            raise ValueError(MISALIGNED)
        if axis is None or y_axis.ids is not None:
            axis = y_axis
    if axis is not None and fitting:
        refuse_disguised_dates(axis)
    return Table(axis, regressors, n_rows, column)


def numbered(table: Table, y: Any) -> Axis:
    """Equal steps for undated rows, numbered like y's rows if those count up by one."""
    first = first_label(y) or 0
    return Axis.of(pd.RangeIndex(first, first + table.n_rows))


def first_label(y: Any) -> int | None:
    """The first of y's row labels, if they count up by one."""
    labels = y.index if isinstance(y, pd.Series | pd.DataFrame) else pd.RangeIndex(0)
    if not len(labels) or labels.dtype.kind != "i":
        return None
    first = int(labels[0])
    return first if labels.equals(pd.RangeIndex(first, first + len(labels))) else None


def _as_index_or_rows(X: Any) -> Any:
    if X is None or isinstance(X, pd.Index | pd.DataFrame):
        return X
    if issparse(X):
        return X.toarray()
    if isinstance(X, pd.Series):
        return X.to_frame()
    values = np.asarray(X)
    if values.ndim < 2 and values.dtype.kind in "MmOU":
        return pd.Index(list(values.ravel()) if values.dtype.kind == "O" else values.ravel())
    if values.ndim != 2:
        raise ValueError(
            f"Expected 2D X, got shape {values.shape}. Reshape your data with X.reshape(-1, 1), "
            "or pass times as a pandas Index."
        )
    return pd.DataFrame(values) if values.dtype.kind in "Mm" else values


def _split(
    X: Any, time_column: Hashable | None, fitting: bool
) -> tuple[pd.Index | None, Any, Hashable | None]:
    """X's times, the other columns, and the name of the column that held the times."""
    if X is None or isinstance(X, pd.Index):
        return X, None, None
    names = _column_names(X)
    column = time_column if time_column in names else None
    in_index = isinstance(X, pd.DataFrame) and time_column == X.index.names[-1]
    if column is None and time_column is not None and fitting and not in_index:
        raise ValueError(f"time_column={time_column!r} is not among X's columns, {names}.")
    if isinstance(X, np.ndarray):
        if column is None:
            return None, X, None
        X = pd.DataFrame(X).infer_objects()
    index = X.index if _is_timed(X.index) else None
    if column is None:
        column = date_column(X)
        # Beside a time index, a date column is the time only if it repeats that index.
        both = column is not None and is_time_index(X.index)
        if both and not X.index.get_level_values(-1).equals(pd.Index(X[column])):
            column = None
    if column is not None:
        index = pd.Index(X[column]).rename(column if isinstance(column, str) else None)
        if isinstance(X.index, pd.MultiIndex):
            index = pd.MultiIndex.from_arrays([X.index.droplevel(-1), index])
        X = X.drop(columns=column)
    _refuse_text(X)
    return index, X if X.shape[1] else None, column


def _column_names(X: Any) -> list[Hashable]:
    return list(X.columns if isinstance(X, pd.DataFrame) else range(X.shape[1]))


def _is_timed(index: pd.Index) -> bool:
    """Any text counts, so that dates such as 03/04/2024 are refused instead of ignored."""
    return is_time_index(index) or index.dtype.kind == "O"


def _is_one_rising_column(X: Any) -> bool:
    if X is None or X.shape[1] != 1:
        return False
    values = np.asarray(X)[:, 0]
    return values.dtype.kind in "iuf" and bool((values[1:] > values[:-1]).all())


def _refuse_text(X: pd.DataFrame) -> None:
    for name, dtype in X.dtypes.items():
        if dtype.kind in "biufc":
            continue
        values = pd.Series(np.asarray(X[name], dtype=object)).dropna().infer_objects()
        if values.dtype.kind not in "biuf":
            raise ValueError(
                f"Column {name!r} of X holds text or dates, but regressors must be numbers. Encode "
                "or drop it. If it is the time, name it in time_column, and parse it with "
                "pd.to_datetime if it is text."
            )
