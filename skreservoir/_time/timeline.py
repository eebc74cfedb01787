"""Placing the rows of one series, or of a panel, on a calendar."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from skreservoir._saving.records import record
from skreservoir._time.axis import Axis
from skreservoir._time.calendar import GRID_TOLERANCE, Calendar
from skreservoir._time.inference import infer_calendar
from skreservoir._typing import Floats, Ints

_FLOAT_NOISE = 1e-7


@record("timeline")
class Timeline:
    """A calendar, and the series that are known on it.

    Attributes
    ----------
    ids : ndarray of shape (n_series,), or None for a single series
    phases : ndarray of shape (n_series,)
        How far each series lies off the calendar's steps: weeks may end on different days.
    names : tuple
        The names of the series level and of the time level.
    """

    calendar: Calendar
    ids: np.ndarray | None
    phases: Floats
    names: tuple[Hashable, Hashable]

    @classmethod
    def infer(cls, axis: Axis) -> Timeline:
        """From rows that are grouped by series and in time order."""
        calendar = infer_calendar(axis)
        ids = None if axis.ids is None else axis.ids.to_numpy()
        names = (None if axis.ids is None else axis.ids.name, axis.times.name)
        timeline = cls(calendar, ids, _phases(calendar, axis), names)
        if calendar.regular and off_grid(timeline.steps(axis, axis.series)).any():
            irregular = replace(calendar, regular=False)
            return cls(irregular, ids, np.zeros_like(timeline.phases), names)
        return timeline

    @cached_property
    def _id_index(self) -> pd.Index:
        return pd.Index(self.ids)

    def with_series_of(self, axis: Axis) -> Timeline:
        """Add the series of sorted `axis` that are not yet known."""
        if axis.ids is None or self.ids is None:
            return self
        new = self._id_index.get_indexer(axis.ids) < 0
        if not new.any():
            return self
        ids = self._id_index.append(axis.ids[new]).to_numpy()
        phases = np.append(self.phases, _phases(self.calendar, axis)[new])
        return replace(self, ids=ids, phases=phases)

    def series_of(self, axis: Axis) -> np.ndarray:
        """The position of each row's series among the known ones."""
        if (axis.ids is None) != (self.ids is None):
            raise ValueError(
                "The model was fitted on one series, but these rows have a (series, time) index."
                if self.ids is None
                else "The model was fitted on a panel, so rows need a (series, time) index."
            )
        if axis.ids is None:
            return axis.series
        positions = self._id_index.get_indexer(axis.ids)
        if (positions < 0).any():
            raise ValueError(
                f"Unknown series {axis.ids[positions < 0][:5].tolist()}. "
                "Pass their history to update first."
            )
        return positions[axis.series]

    def steps(self, axis: Axis, series: np.ndarray) -> Floats:
        """The time of each row in steps."""
        offsets = self.calendar.offsets(axis.times)
        shared = not self.phases.any()
        steps = offsets if shared else offsets[axis.codes] - self.phases[series]
        steps = steps / self.calendar.step
        whole = np.rint(steps)
        steps = np.where(np.abs(steps - whole) < _FLOAT_NOISE, whole, steps)
        return steps[axis.codes] if shared else steps

    def index(self, series: Ints, steps: Floats) -> pd.Index:
        """The pandas index of these rows: the inverse of `series_of` and `steps`."""
        offsets = steps * self.calendar.step + self.phases[series]
        if self.ids is None:
            times = self.calendar.clock.with_freq(self.calendar.times(offsets))
            return times.rename(self.names[1])
        codes, distinct = pd.factorize(offsets, sort=True)
        levels = [self._id_index, self.calendar.times(distinct)]
        return pd.MultiIndex(levels, [series, codes], names=self.names, verify_integrity=False)

    def describe(self, series: int, step: float) -> str:
        """Name a row in a message."""
        return Axis.of(self.index(np.array([series]), np.array([step]))).describe(0)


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
            "rows or, if they are different series, pass a panel: a (series, time) index."
        )
    return axis, order


def _phases(calendar: Calendar, axis: Axis) -> Floats:
    first_rows = np.flatnonzero(np.append(True, axis.series[1:] != axis.series[:-1]))
    if not calendar.regular:
        return np.zeros(len(first_rows))
    offsets = calendar.offsets(axis.times)[axis.codes[first_rows]]
    return np.where(off_grid(offsets / calendar.step), offsets % calendar.step, 0.0)
