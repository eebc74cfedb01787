"""Finding the time axis in what the user passed."""

from __future__ import annotations

import re
from collections.abc import Collection, Hashable, Sequence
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
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_ANY_DATE = re.compile(
    rf"^\d{{1,4}}([./-])\d{{1,2}}\1\d{{1,4}}\b|^\d\d?[./]\d{{4}}$|^\d{{4}}[ /-]?[QW]\d\d?$"
    rf"|\b{_MONTH}[ .-]+(\d\d?,? \d{{4}}|\d{{4}}|\d\d)\b",
    re.IGNORECASE,
)
_DATE_OBJECTS = {"date", "datetime", "datetime64"}

# The base of the digits after the year, the largest value of each from the right, and the cure.
_NUMBERED_DATES = {
    "%Y%m%d": (100, (31, 12), "pd.to_datetime(times.astype(str), format='%Y%m%d')"),
    "%Y%m": (100, (12,), "pd.to_datetime(times.astype(str), format='%Y%m')"),
    "%G%V": (100, (53,), "pd.to_datetime(times.astype(str) + '1', format='%G%V%u')"),
    "%Y%q": (10, (4,), "pd.PeriodIndex([f'{t // 10}Q{t % 10}' for t in times], freq='Q')"),
}


@dataclass(frozen=True)
class Axis:
    """When each row was observed and, in a panel, which series it belongs to.

    Row ``i`` is at ``times[codes[i]]`` in series ``ids[series[i]]``. A panel repeats few times
    over many rows, so all work on dates is done on `times`, which is sorted and distinct.
    With several keys, `ids` is a MultiIndex.
    """

    times: pd.Index
    codes: np.ndarray
    series: np.ndarray
    ids: pd.Index | None = None

    @classmethod
    def of(cls, index: pd.Index, time_level: int | None = None) -> Axis:
        """Read a time index, or one whose other levels are the keys of a series."""
        if not isinstance(index, pd.MultiIndex):
            return cls(*_sorted_level(as_times(index)), np.zeros(len(index), np.int8))
        if min(codes.min(initial=0) for codes in index.codes) < 0:
            raise ValueError("Some rows have missing series ids or times (NaT). Drop those rows.")
        levels = list(map(_used_level, index.levels, index.codes))
        times, codes = levels.pop(time_level_of(index) if time_level is None else time_level)
        times, codes = _sorted_level(as_times(times), codes)
        if not levels:
            return cls(times, codes, np.zeros(len(index), np.int8))
        keys = [_sorted_level(_plain(level), places) for level, places in levels]
        ids, series = keys[0] if len(keys) == 1 else _combined(keys)
        return cls(times, codes, series, ids)

    def __len__(self) -> int:
        return len(self.codes)

    def take(self, rows: np.ndarray | slice) -> Axis:
        return replace(self, codes=self.codes[rows], series=self.series[rows])

    def describe(self, row: int) -> str:
        """Name a row in a message."""
        time = self.times[self.codes[row]]
        if self.ids is None:
            return f"{time}"
        return f"{time} in series {self.ids[[self.series[row]]].tolist()[0]!r}"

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


def time_level_of(index: pd.MultiIndex, among: Sequence[int] | None = None) -> int:
    """The last level that holds dates, or else the last that holds numbers."""
    levels = {i: _plain(index.levels[i][:1]) for i in among or range(index.nlevels)}
    # Text that is meant as dates must be refused as such, even beside numbered series.
    dated = [i for i, level in levels.items() if holds_dates(level)]
    unread = [i for i, level in levels.items() if looks_like_dates(level)]
    counted = [i for i, level in levels.items() if level.dtype.kind in "iuf"]
    return (dated or max(unread[-1:], counted[-1:]) or list(levels))[-1]


def looks_like_dates(values: pd.Index) -> bool:
    """Whether the first value is text such as 03/04/2024 or 4 March 2024."""
    return len(values) > 0 and isinstance(values[0], str) and bool(_ANY_DATE.search(values[0]))


def date_column(X: pd.DataFrame, but: Collection[Hashable] = ()) -> Hashable | None:
    """The name of the one column that holds dates, if there is exactly one."""
    candidates = [name for name, dtype in X.dtypes.items() if dtype.kind not in "biuf"]
    names = [name for name in candidates if name not in but and holds_dates(X[name])]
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
    if ids is not None and not holds_dates(times) and "year" in map(str.lower, map(str, ids.names)):
        raise ValueError(
            "The levels beside the time name a series, so each year would be a series. "
            "Join the year and the time into dates with pd.to_datetime."
        )
    refuse_numbered_dates(times)


def refuse_numbered_dates(times: pd.Index, *, may_be_labels: bool = False) -> None:
    """Refuse numbers such as 202252.

    A slice of a long table has such row labels by chance. So numbers that `may_be_labels` must
    also reach both ends of their cycle, as a whole year or the turn of one does.
    """
    if times.dtype.kind != "i" or len(times) < 5 or times.hasnans:
        return
    numbers = times.to_numpy()
    for form, (base, limits, cure) in _NUMBERED_DATES.items():
        year = numbers // base ** len(limits)
        parts = [numbers // base**place % base for place in range(len(limits))]
        fits = all(1 <= p.min() <= p.max() <= top for p, top in zip(parts, limits, strict=True))
        if may_be_labels:
            fits = fits and parts[0].min() == 1 and parts[0].max() >= limits[0] - 1
        if fits and 1700 <= year.min() <= year.max() < 2300 and (base == 100 or np.ptp(parts[0])):
            raise ValueError(
                f"The times look like dates written as numbers, such as {times[0]} in the form "
                f"{form}. Replace them with `{cure}`."
                + " If they are row labels, call reset_index(drop=True)."
                * may_be_labels
            )


def refuse_sequences(data: Any, name: str = "X") -> None:
    """Refuse a 3-D array, or a list of sequences, where rows of one table are wanted."""
    is_list = isinstance(data, list | tuple) and len(data) > 0
    ragged = is_list and np.ndim(data[0]) == 1 and len(set(map(np.size, data))) > 1
    if ragged or (np.ndim(data[0]) == 2 if is_list else getattr(data, "ndim", 0) == 3):
        raise ValueError(
            f"{name} holds several sequences, but they must be one table with a (sequence, time) "
            f"index: `pd.concat(dict(enumerate(map(pd.DataFrame, {name}))))`. X and y both need "
            "that form."
        )


def refuse_shuffled_labels(labels: pd.Index) -> None:
    """Undated rows are taken in their order, which is lost if their labels go up and down."""
    if labels.dtype.kind == "i" and not labels.is_monotonic_increasing and len(labels) > 8:
        falls = np.mean(np.diff(labels) < 0)
        if 0.25 < falls < 0.75:
            raise ValueError(
                "The rows have no times, and their labels show that they were shuffled, as a "
                "halving search or train_test_split does. Keep them in order, and give a halving "
                'search another resource, such as resource="n_units". If they are in time order, '
                "call reset_index(drop=True)."
            )


def _plain(level: pd.Index) -> pd.Index:
    """Without a categorical or nullable dtype, which would sort and compare in its own way."""
    return level if holds_dates(level) else pd.Index(np.asarray(level), name=level.name)


def _combined(keys: list[tuple[pd.Index, np.ndarray]]) -> tuple[pd.MultiIndex, np.ndarray]:
    """The distinct combinations of sorted keys, in order, and the combination of each row."""
    series, places = np.zeros(len(keys[0][1]), np.int64), np.zeros((1, 0), np.int64)
    for level, codes in keys:
        series, pairs = pd.factorize(series * len(level) + codes, sort=True)
        places = np.column_stack([places[pairs // len(level)], pairs % len(level)])
    levels = [level for level, _ in keys]
    return pd.MultiIndex(levels, list(places.T), names=[level.name for level in levels]), series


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
