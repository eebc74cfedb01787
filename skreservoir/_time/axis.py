"""Finding the time axis in what the user passed."""

from __future__ import annotations

import re
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

MISALIGNED = (
    "X and y have different indexes, so their rows may not belong together. "
    "Align them first, for example with X.loc[y.index]."
)

_ISO_DATE = re.compile(r"\d{4}-\d\d")
_DATE_OBJECTS = {"date", "datetime", "datetime64"}


@dataclass(frozen=True)
class Axis:
    """When each row was observed and, in a panel, which series it belongs to.

    Row ``i`` is at ``times[codes[i]]`` in series ``ids[series[i]]``. A panel repeats few times
    over many rows, so all work on dates is done on `times`, which is sorted and distinct.
    """

    times: pd.Index
    codes: np.ndarray
    series: np.ndarray
    ids: pd.Index | None = None

    @classmethod
    def of(cls, index: pd.Index) -> Axis:
        """Read a time index, or a two-level index of series and time."""
        if not isinstance(index, pd.MultiIndex):
            return cls(*_sorted_level(as_times(index)), np.zeros(len(index), np.int8))
        if index.nlevels != 2:
            raise ValueError(
                f"The index has {index.nlevels} levels, but a panel has two: (series, time). "
                "Join the levels that name a series into one."
            )
        if min(index.codes[1].min(initial=0), index.codes[0].min(initial=0)) < 0:
            raise ValueError("The index has missing series ids or times (NaT). Drop those rows.")
        times, codes = _used_level(index.levels[1], index.codes[1])
        ids, series = _used_level(index.levels[0], index.codes[0])
        times, codes = _sorted_level(as_times(times), codes)
        ids, series = _sorted_level(pd.Index(np.asarray(ids), name=ids.name), series)
        return cls(times, codes, series, ids)

    def __len__(self) -> int:
        return len(self.codes)

    def take(self, rows: np.ndarray | slice) -> Axis:
        return replace(self, codes=self.codes[rows], series=self.series[rows])

    def describe(self, row: int) -> str:
        """Name a row in a message."""
        time = self.times[self.codes[row]]
        return f"{time}" if self.ids is None else f"{time} in series '{self.ids[self.series[row]]}'"

    def same_rows(self, other: Axis) -> bool:
        if self.ids is not None and other.ids is not None:
            same_ids = self.ids.equals(other.ids) and np.array_equal(self.series, other.series)
            if not same_ids:
                return False
        return (
            len(self.times) == len(other.times)
            and bool((self.times == other.times).all())
            and np.array_equal(self.codes, other.codes)
        )


def as_pandas(data: Any) -> Any:
    """Polars and Arrow data as pandas; anything else as it is."""
    return data.to_pandas() if hasattr(data, "to_pandas") else data


def holds_dates(values: pd.Index | pd.Series) -> bool:
    """Whether these are timestamps, periods, durations, date objects or ISO text."""
    if values.dtype.kind in "Mm" or isinstance(values.dtype, pd.PeriodDtype):
        return True
    if values.dtype.kind in "biufc" or isinstance(values, pd.MultiIndex) or not len(values):
        return False
    first = np.asarray(values.array[:1], dtype=object)
    if isinstance(first[0], str):
        return bool(_ISO_DATE.match(first[0]))
    return infer_dtype(first) in _DATE_OBJECTS


def is_time_index(index: pd.Index) -> bool:
    """Unnamed integers are row labels, and so is text that is not an ISO date."""
    if isinstance(index, pd.MultiIndex) or index.dtype.kind == "f" or holds_dates(index):
        return True
    return index.dtype.kind in "iu" and index.name is not None


def date_column(X: pd.DataFrame) -> Hashable | None:
    """The name of the one column that holds dates, if there is exactly one."""
    candidates = [name for name, dtype in X.dtypes.items() if dtype.kind not in "biuf"]
    names = [name for name in candidates if holds_dates(X[name])]
    return names[0] if len(names) == 1 else None


def as_times(values: Any) -> pd.Index:
    """A datetime, period, timedelta, int64 or float64 index without missing values."""
    index = pd.Index(values)
    if isinstance(index, pd.CategoricalIndex):
        index = index.astype(index.categories.dtype)
    if index.hasnans or (index.dtype.kind == "f" and np.isinf(index).any()):
        raise ValueError("The times hold missing values (NaT, NaN or inf). Drop those rows.")
    if isinstance(index, pd.DatetimeIndex | pd.PeriodIndex | pd.TimedeltaIndex):
        return index
    if index.dtype.kind in "iuf":
        return index.astype(np.float64 if index.dtype.kind == "f" else np.int64, copy=False)
    if index.dtype.kind == "m":
        return pd.TimedeltaIndex(index.to_numpy(), name=index.name)
    advice = (
        f"Cannot read {index[0]!r} and the values after it as times. Only ISO dates in one time "
        "zone are unambiguous: parse others with pd.to_datetime, giving format= or utc=True."
    )
    if not holds_dates(index):
        raise ValueError(advice)
    try:
        return pd.DatetimeIndex(pd.to_datetime(index.astype(object), format="ISO8601"))
    except (ValueError, TypeError) as error:
        raise ValueError(advice) from error


def refuse_disguised_dates(axis: Axis) -> None:
    """Refuse dates that would pass for series ids, or for numbers with false gaps."""
    times, ids = axis.times, axis.ids
    if ids is not None and not holds_dates(times):
        if holds_dates(ids):
            raise ValueError("A panel's index is (series, time), in that order. Use swaplevel().")
        if str(ids.name).lower() == "year":
            raise ValueError(
                "A two-level index means (series, time), so each year would be a series. "
                "Join the levels into dates with pd.to_datetime."
            )
    if times.dtype.kind != "i" or times[-1] - times[0] < len(times):
        return
    numbers = times.to_numpy()
    # The digits after the year, and the largest month, day or week that each pair can hold.
    for form, limits in (("%Y%m%d", (31, 12)), ("%Y%m", (12,)), ("%G%V", (53,))):
        year = numbers // 100 ** len(limits)
        pairs = ((numbers // 100**place % 100, limit) for place, limit in enumerate(limits))
        if 1700 <= year[0] <= year[-1] < 2300 and all(
            pair.min() >= 1 and pair.max() <= limit for pair, limit in pairs
        ):
            raise ValueError(
                f"The times look like dates written as numbers, such as {times[0]} in the form "
                f"{form}. Parse them with pd.to_datetime."
            )


def _used_level(level: pd.Index, codes: np.ndarray) -> tuple[pd.Index, np.ndarray]:
    """Slices of a MultiIndex keep the values that they no longer use."""
    used = np.zeros(len(level), bool)
    used[codes] = True
    if used.all():
        return level, codes
    return level[used], (np.cumsum(used) - 1).astype(codes.dtype)[codes]


def _sorted_level(level: pd.Index, codes: np.ndarray | None = None) -> tuple[pd.Index, np.ndarray]:
    if level.is_monotonic_increasing and level.is_unique:
        return level, np.arange(len(level)) if codes is None else codes
    ranks, distinct = level.factorize(sort=True)
    return distinct.rename(level.name), ranks if codes is None else ranks.astype(codes.dtype)[codes]
