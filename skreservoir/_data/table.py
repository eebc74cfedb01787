"""Splitting a forecaster's X and y into series, times and the other columns."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import pandas as pd
from scipy.sparse import issparse

from skreservoir._saving.records import record
from skreservoir._time.axis import (
    MISALIGNED,
    Axis,
    as_pandas,
    date_column,
    holds_dates,
    is_time_index,
    refuse_disguised_dates,
    refuse_numbered_dates,
    refuse_sequences,
    refuse_shuffled_labels,
    time_level_of,
)


@record("layout")
class Layout:
    """Where X had its keys and its time, which count from 0 with the time last.

    Attributes
    ----------
    columns : tuple
        All of X's columns, in order.
    in_columns : dict
        From each column that held a key or the time, to which.
    in_index : tuple of int
        Those that the index held, in its order.
    time_column : label or None
    """

    columns: tuple[Hashable, ...]
    in_columns: dict[Hashable, int]
    in_index: tuple[int, ...]
    time_column: Hashable | None


@dataclass(frozen=True)
class Table:
    """`axis` is None for undated rows, and `covariates` is None where X has no other columns."""

    axis: Axis | None
    covariates: Any
    n_rows: int
    layout: Layout


def labels(names: Any) -> tuple[Hashable, ...]:
    """None, one column name or several, as a tuple."""
    if names is None:
        return ()
    return tuple(pd.Index(names).tolist()) if pd.api.types.is_list_like(names) else (names,)


def read_table(
    X: Any,
    y: Any,
    time_column: Hashable | None,
    keys: Sequence[Hashable] = (),
    *,
    fitting: bool = False,
) -> Table:
    """Find the series and the time of each row. `y` may be None; only its index is read.

    When `fitting`, `time_column` and the `keys` must exist, and a lone increasing column can be
    the time. Later they are those that the fit used, and are taken where X has them.
    """
    X = _as_index_or_rows(as_pandas(X))
    n_rows = len(y) if X is None else np.shape(X)[0]
    if y is not None and len(y) != n_rows:
        raise ValueError(
            f"X and y have inconsistent numbers of samples: {n_rows} and {len(y)}. "
            "X has a row for each row of y."
        )
    if not n_rows:
        raise ValueError("X has 0 samples, but at least one row is needed.")
    X_index = X.index if isinstance(X, pd.DataFrame) else X if isinstance(X, pd.Index) else None
    y_index = y.index if isinstance(y, pd.Series | pd.DataFrame) else None
    y_times = y_index if y_index is not None and _is_timed(y_index) else None
    aligned = X_index is not None and y_index is not None and X_index.equals(y_index)
    own_times = X_index is not None and (X is X_index or _is_timed(X_index))
    columns = _column_names(X)

    column = time_column if time_column in columns else None
    if column is None and isinstance(X, pd.DataFrame):
        column = time_column_of(X, time_column, keys)
    if isinstance(X, pd.DataFrame) and y_index is not None and not aligned:
        # Indexes that give the time are compared as times below. Row labels have no other form.
        same_kind = (y_times is not None) == own_times
        if same_kind and (column is not None or y_times is None):
            raise ValueError(MISALIGNED)
    index = X_index if own_times or (X_index is not None and X_index.name in keys) else y_times
    if fitting:
        _check_names(time_column, keys, columns, [index, y_index])
        if column is None and index is None and _is_one_rising_column(X):
            column = columns[0]
    if isinstance(X, np.ndarray) and {column, *keys} & set(columns):
        X = pd.DataFrame(X).infer_objects()

    axis, layout = _axis(X, index, column, time_column, keys, fitting)
    if y_times is not None and not aligned and (index is not y_times or column is not None):
        y_axis = _axis(None, y_times, None, time_column, keys, fitting)[0]
        assert axis is not None
        assert y_axis is not None
        if not axis.same_rows(y_axis):
            raise ValueError(MISALIGNED)
        if axis.ids is None and y_axis.ids is not None:
            axis, layout = y_axis, replace(layout, in_index=tuple(range(y_times.nlevels)))
    if axis is not None and fitting:
        refuse_disguised_dates(axis)
    if axis is None and y_index is not None:
        if fitting:
            refuse_numbered_dates(y_index, may_be_labels=True)
        refuse_shuffled_labels(y_index)
    others = X.drop(columns=list(layout.in_columns)) if layout.in_columns else X
    # An array without columns is left for scikit-learn's validation to refuse.
    has_others = isinstance(X, np.ndarray) or len(columns) > len(layout.in_columns)
    return Table(axis, others if has_others else None, n_rows, layout)


def read_times(X: Any, y: Any, time_column: Hashable | None, series_columns: Any) -> Table:
    """Find the series and the times alone. A lone column of numbers is no time here."""
    X, y, keys = as_pandas(X), as_pandas(y), labels(series_columns)
    if isinstance(X, pd.Series):
        X = X.to_frame()
    if isinstance(X, pd.DataFrame):
        X = X.loc[:, X.columns.isin([time_column, date_column(X, but=keys), *keys])]
    elif not isinstance(X, pd.Index) and np.ndim(X) == 2 and time_column is None:
        X = np.empty((np.shape(X)[0], 0))
    return read_table(X, y, time_column, keys, fitting=True)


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


def _axis(
    X: Any,
    index: pd.Index | None,
    column: Hashable | None,
    time_name: Hashable | None,
    keys: Sequence[Hashable],
    fitting: bool,
) -> tuple[Axis | None, Layout]:
    """From the time `column`, the columns among `keys`, and the levels of `index`."""
    columns, names = _column_names(X), [] if index is None else list(index.names)
    key_columns = [key for key in keys if key in columns]
    levels = [i for i, name in enumerate(names) if name is None or name not in key_columns]
    time_level = None if index is None else _time_level(index, column, time_name, keys, fitting)
    levels = [i for i in levels if i != time_level]
    if keys and not fitting and set(keys) <= {*key_columns, *names}:
        levels = [i for i in levels if names[i] in keys]
    if column is None and time_level is None:
        if key_columns or levels:
            raise ValueError(
                "The rows name their series, but not their times. Add a column of dates, or name "
                "a column of steps in time_column. Parse text with pd.to_datetime."
            )
        return None, Layout(tuple(columns), {}, (), None)

    # Keys come in the order of the index, and then in that of `keys`.
    n_keys = len(levels) + len(key_columns)
    in_columns = dict(zip(key_columns, range(len(levels), n_keys), strict=True))
    in_index = {level: place for place, level in enumerate(levels)}
    if column is not None:
        in_columns[column] = n_keys
    if index is not None and time_level is not None and (column is None or _has_dates(index)):
        in_index[time_level] = n_keys
    layout = Layout(
        tuple(columns), in_columns, tuple(in_index[i] for i in sorted(in_index)), column
    )
    if not in_columns and len(levels) + 1 == len(names):
        return Axis.of(index, time_level), layout

    def level(i: int | None) -> pd.Index:
        return cast(pd.Index, index).get_level_values(i)

    times = level(time_level) if column is None else pd.Index(X[column])
    times = times if column is None or isinstance(column, str) else times.rename(None)
    parts = [*map(level, levels), *(X[key] for key in key_columns), times]
    return Axis.of(pd.MultiIndex.from_arrays(parts) if n_keys else times, -1), layout


def _has_dates(index: pd.Index) -> bool:
    return any(map(holds_dates, getattr(index, "levels", [index])))


def _time_level(
    index: pd.Index,
    column: Hashable | None,
    time_name: Hashable | None,
    keys: Sequence[Hashable],
    fitting: bool,
) -> int | None:
    """The level that is no key: the time or, beside a time column, one that labels the rows."""
    names = list(index.names)
    free = [i for i, name in enumerate(names) if name is None or name not in keys]
    if time_name is not None and time_name in names:
        return names.index(time_name)
    if len(free) < 2 and not (column is not None and index.nlevels > 1):
        return free[0] if free else None
    level = time_level_of(index, free) if free else None
    if column is None or level is None or holds_dates(index.levels[level]):
        return level
    is_label = names[-1] is None or not fitting or index.is_unique
    return index.nlevels - 1 if is_label and index.nlevels - 1 in free else None


def time_column_of(
    X: pd.DataFrame, time_name: Hashable | None, keys: Sequence[Hashable]
) -> Hashable | None:
    """Beside dates in the index, a date column is the time only if it repeats them."""
    column = date_column(X, but=keys)
    if column is None:
        return None
    levels = map(X.index.get_level_values, range(X.index.nlevels))
    times = [
        level
        for level in levels
        if level.name not in keys
        and (holds_dates(level) or (time_name is not None and level.name == time_name))
    ]
    return column if not times or times[-1].equals(pd.Index(X[column])) else None


def _check_names(
    time_column: Hashable | None, keys: Sequence[Hashable], columns: list, indexes: list
) -> None:
    levels = [name for index in indexes if index is not None for name in index.names]
    for parameter, names in (("time_column", labels(time_column)), ("series_columns", keys)):
        if absent := [name for name in names if name not in columns + levels]:
            raise ValueError(f"{parameter}={absent[0]!r} is not among X's columns or index levels.")
    if len({time_column, *keys}) <= len(keys):
        raise ValueError("series_columns must name distinct columns, other than time_column.")


def _as_index_or_rows(X: Any) -> Any:
    if X is None or isinstance(X, pd.Index | pd.DataFrame):
        return X
    if issparse(X):
        return X.toarray()
    if isinstance(X, pd.Series):
        return X.to_frame()
    refuse_sequences(X)
    values = np.asarray(X)
    if values.ndim < 2 and values.dtype.kind in "MmOU":
        return pd.Index(list(values.ravel()) if values.dtype.kind == "O" else values.ravel())
    if values.ndim != 2:
        raise ValueError(
            f"Expected 2D X, got shape {values.shape}. Reshape your data with X.reshape(-1, 1), "
            "or pass times as a pandas Index."
        )
    return pd.DataFrame(values) if values.dtype.kind in "Mm" else values


def _column_names(X: Any) -> list[Hashable]:
    if X is None or isinstance(X, pd.Index):
        return []
    return list(X.columns if isinstance(X, pd.DataFrame) else range(X.shape[1]))


def _is_timed(index: pd.Index) -> bool:
    """Any text counts, so that dates such as 03/04/2024 are refused instead of ignored."""
    return is_time_index(index) or index.dtype.kind == "O"


def _is_one_rising_column(X: Any) -> bool:
    if X is None or X.shape[1] != 1:
        return False
    values = np.asarray(X)[:, 0]
    return values.dtype.kind in "iuf" and bool((values[1:] > values[:-1]).all())
