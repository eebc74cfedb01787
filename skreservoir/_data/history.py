"""The rows that a forecaster was given: the durable part of it, from which all else is derived."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from skreservoir._data import limits
from skreservoir._data.columns import KNOWN, PAST, STATIC, Columns
from skreservoir._data.panel import Panel, bounds_of, ranges
from skreservoir._data.selection import kept, rows_up_to
from skreservoir._data.table import Layout, Table, first_label, numbered
from skreservoir._data.targets import Targets
from skreservoir._saving.records import record
from skreservoir._time.axis import Axis
from skreservoir._time.calendar import Calendar
from skreservoir._time.patterns import WeekPattern
from skreservoir._time.timeline import Timeline, off_grid, sort_rows, time_order
from skreservoir._typing import Bools, Floats, Ints

_ZEROS_THAT_COUNT = 7

USE_LATENT_ODE = "LatentODEForecaster works in continuous time."


@dataclass(frozen=True)
class Changes:
    """How each series of a history differs from the one before.

    Attributes
    ----------
    previous : ndarray of shape (n_series,)
        Its earlier position, or -1 if it is new.
    end : ndarray of shape (n_series,)
        Its earlier last time, or -inf.
    rows : Panel
        The times at which rows were added, or replaced by others.
    """

    previous: Ints
    end: Floats
    rows: Panel

    @cached_property
    def since(self) -> Floats:
        """The first time that changed, or inf."""
        return self.rows.reduce(np.minimum, self.rows.time, np.inf)

    @property
    def revised(self) -> Bools:
        """Whether rows changed up to the earlier end, and not only after it."""
        return self.since <= self.end


@record("history")
class History:
    """Rows in the user's units, and what is needed to read more of them and to label results.

    Attributes
    ----------
    panel : Panel
        A stray row, on a day or at an hour that is closed, has a time between two steps.
    continuous : bool
        Whether the model takes any times, or needs a row at every step.
    stamps : ndarray of shape (n_rows,) or None
        For a continuous model, each row's time as it was given.
    first_label : int or None
        The label of the first row, if rows are undated and their labels count up by one.
    """

    timeline: Timeline
    layout: Layout
    columns: Columns
    targets: Targets
    panel: Panel
    continuous: bool
    stamps: np.ndarray | None
    first_label: int | None

    @classmethod
    def of(cls, table: Table, y: Any, past: Sequence[Hashable], continuous: bool) -> History:
        targets = Targets.of(y)
        values = targets.read(y)
        axis, order = sort_rows(table.axis or numbered(table, y))
        X = frame_of(table)
        columns, covariates = Columns.of(X, past).read(X)
        timeline = Timeline.infer(axis)
        if not continuous and not timeline.calendar.regular:
            row = int(off_grid(timeline.steps(axis, axis.series)).argmax())
            raise ValueError(
                f"The times are irregular, first at {axis.describe(row)}, but this forecaster "
                "needs a common step. Resample them, do not let a halving search thin them out "
                f'(give it resource="n_units"), or note that {USE_LATENT_ODE}'
            )
        time = _snapped(timeline, axis, axis.series, continuous)
        rows = time, values[order], covariates[order]
        wide = Panel.of_rows(axis.series, len(timeline.phases), *rows)
        is_static = _constants(wide)[1] & ~_are_doses(wide)
        columns = columns.with_static(is_static).with_keys(timeline.ids)[0]
        columns.refuse_unparsed(table.n_rows)
        stamps = timeline.calendar.clock.stamps(axis.times)[axis.codes] if continuous else None
        label = None if table.axis else first_label(y)
        parts = timeline, table.layout, columns, targets, _by_role(wide, columns)
        return cls(*parts, continuous, stamps, label)._checked()

    @property
    def calendar(self) -> Calendar:
        return self.timeline.calendar

    @cached_property
    def modelled(self) -> Panel:
        """The panel without stray rows and, unless continuous, with a row at every step.

        Its static covariates end with the keys.
        """
        panel, strays = self.panel, self.strays
        if self.columns.keys:
            codes = self.columns.with_keys(self.timeline.ids)[1]
            static = np.hstack([panel.static, codes]) if panel.static.shape[1] else codes
            panel = replace(panel, static=static)
        if self.continuous:
            return (
                replace(panel, y=np.where(strays[:, None], np.nan, panel.y))
                if strays.any()
                else panel
            )
        first = np.floor(panel.first_time)
        lengths = (np.floor(panel.last_time) - first).astype(np.int64) + 1
        if (lengths == panel.lengths).all() and not strays.any():
            return panel
        limits.check_size(lengths.sum(), "Filling the absent times of these series")
        bounds = bounds_of(lengths)
        rows = (panel.time + panel.by_row(bounds[:-1] - first))[~strays].astype(np.int64)

        def filled(values: Floats) -> Floats:
            result = np.full((bounds[-1], values.shape[1]), np.nan)
            if values.shape[1]:
                result[rows] = values[~strays]
            return result

        columns = map(filled, (panel.y, panel.X, panel.past))
        return Panel(bounds, ranges(first, lengths), *columns, panel.static)  # type: ignore[call-arg]

    @cached_property
    def observed(self) -> Bools:
        """Whether each series has an observation of each target.

        A few zeros before a first sale say nothing of its size, if other series have sales.
        """
        panel = self.modelled
        observed = ~np.logical_and.reduceat(np.isnan(panel.y), panel.bounds[:-1])
        short = np.flatnonzero(panel.lengths < _ZEROS_THAT_COUNT)
        if len(short) and len(short) < panel.n_series:
            some = panel.select(short)
            observed[short] &= some.reduce(np.fmax, np.abs(some.y)) > 0
        return observed

    @property
    def is_started(self) -> Bools:
        """Whether each series has any observation."""
        return np.asarray(self.observed.any(axis=1))

    @property
    def strays(self) -> Bools:
        time = self.panel.time
        strays = np.zeros(len(time), bool)
        if isinstance(self.calendar.pattern, WeekPattern):
            rows = np.flatnonzero(time != np.rint(time))
            if self.continuous and len(rows):
                times = self.index()[rows].get_level_values(-1)
                rows = rows[self.calendar.is_closed(times)]
            strays[rows] = True
        return strays

    def index(self) -> pd.Index:
        return self.timeline.index(self.panel.series, self.panel.time, self.stamps)

    def updated(self, table: Table, y: Any, given: Bools) -> tuple[History, Changes]:
        """With further rows, each of which replaces any row for its series and time.

        `given` says which of X's columns the table has. The others keep their values.
        """
        history, old = self, self.panel
        if table.axis is not None:
            history = replace(self, timeline=self.timeline.with_series_of(sort_rows(table.axis)[0]))
        elif self.first_label is not None:
            expected = self.first_label + int(old.last_time[0]) + 1
            if first_label(y) not in (None, 0, expected):
                raise ValueError(
                    f"Undated rows are the next steps, but y starts at row {first_label(y)} and "
                    f"the next row is {expected}. Pass the rows that follow, or give them times."
                )
        history, changed = history._with_rows(table, self.targets.read(y), given)
        if table.axis is not None and self.calendar.is_closed(table.axis.times).any():
            history = history._with_calendar_inferred_again()
        n_new = history.panel.n_series - old.n_series
        previous = np.append(np.arange(old.n_series), np.full(n_new, -1))
        end = np.append(self.modelled.last_time, np.full(n_new, -np.inf))
        return history._checked(), Changes(previous, end, changed)

    def with_unseen_series(self, table: Table, given: Bools) -> History:
        """With one unobserved row for each series of `table` that is new, or else itself."""
        if (axis := table.axis) is None:
            return self
        timeline = self.timeline.with_series_of(axis.take(time_order(axis.series, axis.codes)))
        if timeline is self.timeline:
            return self
        series, rows = np.unique(timeline.series_of(axis), return_index=True)
        rows = rows[series >= self.panel.n_series]
        first = Table(axis.take(rows), frame_of(table).iloc[rows], len(rows), table.layout)
        y = np.full((len(rows), self.targets.n_targets), np.nan)
        return replace(self, timeline=timeline)._with_rows(first, y, given)[0]

    def only(self, series: Ints) -> tuple[History, Changes]:
        rows = ranges(self.panel.bounds[series], self.panel.lengths[series])
        history = replace(
            self,
            timeline=self.timeline.only(series),
            panel=self.panel.select(series),
            stamps=None if self.stamps is None else self.stamps[rows],
        )
        unchanged = history.panel.recent(0)
        return history._checked(), Changes(series, self.modelled.last_time[series], unchanged)

    def place(self, table: Table, snap: bool) -> tuple[np.ndarray, Floats, np.ndarray | None]:
        """The series of each row, its time in steps, and for a continuous model its stamp.

        With `snap`, times that jitter about a step are moved to it.
        """
        timeline, axis = self.timeline, table.axis
        if axis is None:
            if timeline.keys or not self.calendar.regular:
                raise ValueError(
                    "These rows carry no times, and a panel or an irregular series has no single "
                    "run of next steps. Keep the index on X; in a Pipeline, call "
                    'set_output(transform="pandas").'
                )
            n_rows = limits.check_horizon(table.n_rows, 1)
            series = np.zeros(n_rows, np.int64)
            time = self.calendar.steps_after(self.panel.last_time, n_rows)[0]
            axis = Axis.of(timeline.index(series, time)) if self.continuous else None
        else:
            series = timeline.series_of(axis)
            if snap or not self.continuous:
                time = _snapped(timeline, axis, series, self.continuous)
            else:
                time = timeline.steps(axis, series)
        if axis is None or not self.continuous:
            return series, time, None
        return series, time, self.calendar.clock.stamps(axis.times)[axis.codes]

    def _with_rows(self, table: Table, y: Floats, given: Bools) -> tuple[History, Panel]:
        """As `_merged`, for a table whose series the timeline already has."""
        series, time, stamps = self.place(table, snap=True)
        order, n_series = time_order(series, time), len(self.timeline.phases)
        columns, covariates = self.columns.read(frame_of(table))
        covariates[:, ~given] = np.nan
        later = Panel.of_rows(series[order], n_series, time[order], y[order], covariates[order])
        history = replace(self, columns=columns.with_keys(self.timeline.ids)[0])._padded(n_series)
        return history._merged(later, None if stamps is None else stamps[order], given)

    def _padded(self, n_series: int) -> History:
        """With new series that have no rows yet."""
        panel, n_new = self.panel, n_series - self.panel.n_series
        static = panel.static
        if static.shape[1]:
            static = np.pad(static, ((0, n_new), (0, 0)), constant_values=np.nan)
        bounds = np.pad(panel.bounds, (0, n_new), mode="edge")
        return replace(self, panel=replace(panel, bounds=bounds, static=static))

    def _merged(
        self, later: Panel, stamps: np.ndarray | None, given: Bools
    ) -> tuple[History, Panel]:
        """The history with the rows of `later`, whose X has all columns; and those that differ."""
        old, columns = self.panel, self.columns
        is_static = columns.mask(STATIC)
        described, is_constant = _constants(replace(later, X=later.X[:, is_static]))
        if is_static.any() and not (is_constant.all() and _agree(old.static, described).all()):
            # A static column has moved, so the roles are worked out again from all rows.
            roles = columns.with_static(np.zeros(len(is_static), bool))
            known = replace(self, columns=roles, panel=_by_role(_wide(old, columns), roles))
            merged, differing = known._merged(later, stamps, given)
            wide = _wide(merged.panel, roles)
            columns = columns.with_static(is_static & _constants(wide)[1])
            return replace(merged, columns=columns, panel=_by_role(wide, columns)), differing

        series = later.series
        places = rows_up_to(old, series, later.time)
        replaces = (places > old.bounds[series]) & (old.time[places - 1] == later.time)
        added = places[~replaces]
        targets = places[replaces] - 1
        targets += np.searchsorted(added, targets, side="right")
        changed = ~replaces

        def merge(before: np.ndarray, rows: np.ndarray, is_given: Any = True) -> np.ndarray:
            if not rows.size:
                return np.empty((len(old.time) + len(added), 0))
            result = np.insert(
                before.astype(np.result_type(before, rows), copy=False),
                added,
                rows[~replaces],
                axis=0,
            )
            revision = np.where(is_given, rows[replaces], result[targets])
            if rows.ndim == 2:
                is_same = (revision == result[targets]) | (
                    np.isnan(revision) & np.isnan(result[targets])
                )
                changed[replaces] |= ~is_same.all(axis=1)
            result[targets] = revision
            return result

        panel = Panel(
            old.bounds + bounds_of(np.bincount(series[~replaces], minlength=old.n_series)),
            merge(old.time, later.time),
            merge(old.y, later.y),
            merge(old.X, later.X[:, columns.mask(KNOWN)], given[columns.mask(KNOWN)]),
            merge(old.past, later.X[:, columns.mask(PAST)], given[columns.mask(PAST)]),
            np.where(np.isnan(old.static), described, old.static)
            if is_static.any()
            else old.static,
        )
        stamps = None if self.stamps is None or stamps is None else merge(self.stamps, stamps)
        return replace(self, panel=panel, stamps=stamps), kept(later, changed)

    def _with_calendar_inferred_again(self) -> History:
        """Rows on a closed day are strays until they recur, and then it is a working day."""
        index, panel = self.index(), self.panel
        axis = replace(Axis.of(index, -1), series=panel.series, ids=self.timeline.ids)
        timeline = Timeline.infer(axis)
        n_strays = timeline.calendar.is_closed(axis.times)[axis.codes].sum()
        if not timeline.calendar.regular or n_strays >= self.strays.sum():
            return self
        time = _snapped(timeline, axis, axis.series, self.continuous)
        return replace(self, timeline=timeline, panel=replace(panel, time=time))

    def _checked(self) -> History:
        if self.calendar.regular and (not self.continuous or self.calendar.clock.dated):
            limits.check_spans(self.panel, self.timeline)
        for target in np.flatnonzero(~self.observed.any(axis=0)).tolist():
            name = "y" if self.targets.flat else f"Target {self.targets.labels[target]!r}"
            raise ValueError(f"{name} has no observation: it is all NaN. Drop it.")
        return self


def frame_of(table: Table) -> pd.DataFrame:
    X = table.covariates
    if X is None:
        return pd.DataFrame(index=pd.RangeIndex(table.n_rows))
    return X if isinstance(X, pd.DataFrame) else pd.DataFrame(X).infer_objects()


def _snapped(timeline: Timeline, axis: Axis, series: np.ndarray, continuous: bool) -> Floats:
    """Times in steps, whole for all rows that lie on one."""
    time = timeline.steps(axis, series)
    if not timeline.calendar.regular:
        return time
    between = timeline.between_steps(axis, time)
    if between.any() and not continuous:
        raise ValueError(
            f"{axis.describe(int(between.argmax()))} lies between the steps of the training "
            f"data. Drop such rows, fit on data that has such times, or note that {USE_LATENT_ODE}"
        )
    between |= timeline.calendar.is_closed(axis.times)[axis.codes]
    return np.rint(time, out=time, where=~between)


def _are_doses(panel: Panel) -> Bools:
    """Columns given again and again, but never beside an observation, describe no series."""
    is_seen = ~np.isnan(panel.y).all(axis=1)
    if is_seen.all():
        return np.zeros(panel.X.shape[1], bool)
    is_given = ~np.isnan(panel.X)
    return np.asarray(~is_given[is_seen].any(axis=0) & (is_given.sum(axis=0) > panel.n_series))


def _constants(panel: Panel) -> tuple[Floats, Bools]:
    """Each series' value of each column of X, and whether no series has a second value."""
    low, high = (panel.reduce(extreme, panel.X) for extreme in (np.fmin, np.fmax))
    return low, np.asarray(_agree(low, high).all(axis=0))


def _agree(first: Floats, second: Floats) -> Bools:
    return ~(np.abs(first - second) > 0)


def _by_role(wide: Panel, columns: Columns) -> Panel:
    """From a panel whose X has all columns."""
    known, past, static = (
        np.ascontiguousarray(wide.X[:, columns.mask(role)]) for role in (KNOWN, PAST, STATIC)
    )
    return replace(wide, X=known, past=past, static=wide.reduce(np.fmin, static))


def _wide(panel: Panel, columns: Columns) -> Panel:
    """Undo `_by_role`."""
    X = np.empty((len(panel.time), len(columns.all)))
    X[:, columns.mask(KNOWN)] = panel.X
    if panel.past.shape[1]:
        X[:, columns.mask(PAST)] = panel.past
    if panel.static.shape[1]:
        X[:, columns.mask(STATIC)] = panel.by_row(panel.static)
    return Panel(panel.bounds, panel.time, panel.y, X)
