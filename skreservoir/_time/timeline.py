"""Placing the rows of one series, or of a panel, on a calendar."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from skreservoir._saving.records import record
from skreservoir._time.axis import Axis
from skreservoir._time.calendar import GRID_TOLERANCE, Calendar
from skreservoir._time.inference import infer_calendar
from skreservoir._typing import Bools, Floats, Ints

_FLOAT_NOISE = 1e-7


@record("timeline")
class Timeline:
    """A calendar, and the series that are known on it.

    Attributes
    ----------
    keys : tuple of ndarray of shape (n_series,)
        What identifies each series. A single series has none.
    phases : ndarray of shape (n_series,)
        How far each series lies off the calendar's steps: weeks may end on different days.
    names : tuple
        The names of the keys, and then of the time.
    """

    calendar: Calendar
    keys: tuple[np.ndarray, ...]
    phases: Floats
    names: tuple[Hashable, ...]

    @classmethod
    def infer(cls, axis: Axis) -> Timeline:
        """From rows that are grouped by series and in time order."""
        calendar = infer_calendar(axis)
        names = (*([] if axis.ids is None else axis.ids.names), axis.times.name)
        timeline = cls(calendar, keys_of(axis.ids), _phases(calendar, axis), names)
        if (
            calendar.regular
            and timeline.between_steps(axis, timeline.steps(axis, axis.series)).any()
        ):
            irregular = replace(calendar, regular=False)
            return replace(timeline, calendar=irregular, phases=np.zeros_like(timeline.phases))
        return timeline

    @cached_property
    def ids(self) -> pd.Index | None:
        return ids_of(self.keys, self.names[:-1]) if self.keys else None

    def with_series_of(self, axis: Axis) -> Timeline:
        """Add the series of sorted `axis` that are not yet known."""
        if self.ids is None or axis.ids is None:
            return self
        ids = self._as_ids(axis.ids)
        new = self.ids.get_indexer(ids) < 0
        if not new.any():
            return self
        phases = np.append(self.phases, _phases(self.calendar, axis)[new])
        return replace(self, keys=keys_of(self.ids.append(ids[new])), phases=phases)

    def only(self, series: Ints) -> Timeline:
        keys = tuple(key[series] for key in self.keys)
        return replace(self, keys=keys, phases=self.phases[series])

    def series_of(self, axis: Axis) -> np.ndarray:
        """The position of each row's series among the known ones."""
        if axis.ids is None and self.ids is not None:
            raise ValueError(
                f"The model was fitted on a panel, so rows need its keys {list(self.names[:-1])}, "
                "as columns or in a (series, time) index."
            )
        return axis.series if axis.ids is None else self.positions(axis.ids)[axis.series]

    def positions(self, ids: Any) -> Ints:
        """Where the given series lie among the known ones: one id, several, or a table of keys."""
        if self.ids is None:
            raise ValueError("The model was fitted on one series, so there are no series to name.")
        ids = self._as_ids(ids)
        positions = self.ids.get_indexer(ids) if len(ids) else np.empty(0, np.int64)
        if (positions < 0).any():
            raise ValueError(
                f"Unknown series {ids[positions < 0][:5].tolist()}. "
                f"Pass their history to update first or, in a search, use {self.split_advice()}."
            )
        return positions

    def split_advice(self) -> str:
        """Without the keys, the splitter would test a series that starts late before its start."""
        keys, time = list(self.names[:-1]), self.names[-1]
        names = [f"series_columns={keys}"] * (None not in keys)
        names += [f"time_column={time!r}"] * (time is not None)
        return f"`cv=PanelTimeSeriesSplit({', '.join(names)})` from skreservoir.model_selection"

    def between_steps(self, axis: Axis, steps: Floats) -> Bools:
        """The rows that lie on no step, strays on a closed day or hour aside."""
        between = off_grid(steps)
        return (
            between & ~self.calendar.is_closed(axis.times)[axis.codes] if between.any() else between
        )

    def steps(self, axis: Axis, series: np.ndarray) -> Floats:
        """The time of each row in steps."""
        offsets = self.calendar.offsets(axis.times)
        shared = not self.phases.any()
        steps = offsets if shared else offsets[axis.codes] - self.phases[series]
        steps = steps / self.calendar.step
        whole = np.rint(steps)
        steps = np.where(np.abs(steps - whole) < _FLOAT_NOISE, whole, steps)
        return steps[axis.codes] if shared else steps

    def index(self, series: Ints, steps: Floats, stamps: np.ndarray | None = None) -> pd.Index:
        """The pandas index of these rows: the inverse of `series_of` and `steps`.

        `stamps` are the rows' own times, which rounding may have set apart from their steps.
        """
        clock, offsets = self.calendar.clock, steps * self.calendar.step + self.phases[series]
        write = self.calendar.times if stamps is None else clock.from_stamps
        times = offsets if stamps is None else stamps
        if self.ids is None:
            return clock.with_freq(write(times)).rename(self.names[-1])
        codes, distinct = pd.factorize(times, sort=True)
        if isinstance(self.ids, pd.MultiIndex):
            levels, places = self.ids.levels, [each[series] for each in self.ids.codes]
        else:
            levels, places = [self.ids], [series]
        return pd.MultiIndex(
            [*levels, write(distinct)], [*places, codes], names=self.names, verify_integrity=False
        )

    def describe(self, series: int, step: float) -> str:
        """Name a row in a message."""
        return Axis.of(self.index(np.array([series]), np.array([step])), -1).describe(0)

    def _as_ids(self, ids: Any) -> pd.Index:
        names = list(self.names[:-1])
        if isinstance(ids, pd.DataFrame):
            ids = ids.set_index(names if set(names) <= set(ids) else list(ids)).index
        elif not isinstance(ids, pd.Index):
            is_one = not pd.api.types.is_list_like(ids) or (
                isinstance(ids, tuple) and len(names) > 1
            )
            ids = pd.Index([ids] if is_one else list(ids), tupleize_cols=len(names) > 1)
        if len(ids) and ids.nlevels != len(names):
            raise ValueError(
                f"A series is named by {len(names)} key(s), {names}, but {ids[0]!r} has "
                f"{ids.nlevels}. Give all keys, as a tuple if there are several."
            )
        is_permuted = list(ids.names) != names and set(ids.names) == set(names)
        return ids.reorder_levels(names) if is_permuted else ids


def off_grid(steps: Floats) -> np.ndarray:
    distance = np.rint(steps)
    distance -= steps
    return np.abs(distance, out=distance) > GRID_TOLERANCE


def time_order(series: np.ndarray, time: np.ndarray) -> np.ndarray | slice:
    """What sorts rows by series and then by time: a plain slice if they are sorted already."""
    same_series = series[1:] == series[:-1]
    if ((series[1:] > series[:-1]) | (same_series & (time[1:] >= time[:-1]))).all():
        return slice(None)
    return np.lexsort((time, series))


def repeats(series: np.ndarray, time: np.ndarray) -> np.ndarray:
    """Which sorted rows have the series and the time of the row before."""
    return np.append(False, (series[1:] == series[:-1]) & (time[1:] == time[:-1]))


def sort_rows(axis: Axis) -> tuple[Axis, np.ndarray | slice]:
    """The sorted axis, and the rows that sort it. A series has at most one row for a time."""
    order = time_order(axis.series, axis.codes)
    axis = axis.take(order)
    repeated = repeats(axis.series, axis.codes)
    if repeated.any():
        raise ValueError(
            f"The time {axis.describe(int(repeated.argmax()))} is repeated. Aggregate duplicate "
            "rows or, if they are different series, pass a panel: name the keys in "
            "series_columns, or use a (series, time) index."
        )
    return axis, order


def ids_of(keys: Sequence[np.ndarray], names: Sequence[Hashable]) -> pd.Index:
    """Undo `keys_of`."""
    if len(keys) > 1:
        return pd.MultiIndex.from_arrays(keys, names=names)
    return pd.Index(keys[0], name=names[0], tupleize_cols=False)


def keys_of(ids: pd.Index | None) -> tuple[np.ndarray, ...]:
    """A plain array for each level, which can be saved."""
    levels = () if ids is None else map(ids.get_level_values, range(ids.nlevels))
    return tuple(level.to_numpy() for level in levels)


def _phases(calendar: Calendar, axis: Axis) -> Floats:
    first_rows = np.flatnonzero(np.append(True, axis.series[1:] != axis.series[:-1]))
    if not calendar.regular:
        return np.zeros(len(first_rows))
    offsets = calendar.offsets(axis.times)[axis.codes[first_rows]]
    is_stray = calendar.is_closed(axis.times)[axis.codes[first_rows]]
    return np.where(off_grid(offsets / calendar.step) & ~is_stray, offsets % calendar.step, 0.0)
