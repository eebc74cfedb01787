"""What is known ahead, and acts on all series alike: regressors and the calendar."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from skreservoir._data.panel import Panel
from skreservoir._features.events import Events
from skreservoir._jit import kernel
from skreservoir._saving.records import record
from skreservoir._time.calendar import Calendar
from skreservoir._typing import Floats, Ints

_KNOTS = (0.08, 0.3, 0.5, 0.7, 0.92)
_MOST_FEATURES = 400
_ROWS_PER_FEATURE = 5
_YEAR_HARMONICS = 32
_MONTH_HARMONICS = 8
_SHAPE_HARMONICS = 4


def with_lags(known: Panel, rows: Panel, seasons: tuple[float, ...]) -> Panel:
    """`rows` with further regressors: states ``dx/dt = (u - x) / lag`` that remember the first."""
    if not rows.X.shape[1]:
        return rows
    day = seasons[0] if seasons else 0
    lags = (day / 10, day) if 20 < day < 300 else (2.0,)
    arrays = known.bounds, known.time, known.X, rows.bounds, rows.time, rows.X
    copies = [np.array(array, order="C") for array in arrays]
    return replace(rows, X=np.hstack([rows.X, *(_lagged(*copies, lag) for lag in lags)]))


@kernel()
def _lagged(
    known_bounds: Ints,
    known_time: Floats,
    known: Floats,
    bounds: Ints,
    time: Floats,
    asked: Floats,
    lag: float,
) -> Floats:
    """A row's regressors act for the step that it ends, and between rows they are average."""
    out = np.empty(asked.shape)
    for s in range(len(bounds) - 1):
        state, now, i, t = np.zeros(asked.shape[1]), -np.inf, known_bounds[s], bounds[s]
        while t < bounds[s + 1]:
            is_known = i < known_bounds[s + 1] and known_time[i] <= time[t]
            gap = (known_time[i] if is_known else time[t]) - now
            now = known_time[i] if is_known else time[t]
            kept, gained = np.exp(-gap / lag), 1 - np.exp(-min(gap, 1.0) / lag)
            for j in range(len(state)):
                state[j] = kept * state[j] + gained * (known[i, j] if is_known else asked[t, j])
                out[t, j] = state[j]
            i, t = (i + 1, t) if is_known else (i, t + 1)
    return out


@record("ode_forcing")
class Forcing:
    """Features of the inputs and the date. Richer ones come in as the rows allow.

    Attributes
    ----------
    low, high : ndarray of shape (n_inputs,)
        The range seen in training. Only straight lines continue beyond it.
    curved : ndarray of shape (n_curved,)
        The inputs that get a spline.
    knots : ndarray of shape (n_curved, n_knots)
    n_paired : int
        So many leading inputs are multiplied in pairs.
    day, year : float
        A short season whose shape depends on the inputs, and a long one. 0 for none.
    has_months : bool
    events : tuple of Events
        Those of each target.
    """

    low: Floats
    high: Floats
    curved: Ints
    knots: Floats
    n_paired: int
    day: float
    year: float
    has_months: bool
    events: tuple[Events, ...]

    @classmethod
    def of(
        cls,
        rows: Panel,
        n_regressors: int,
        calendar: Calendar,
        seasons: tuple[float, ...],
        events: tuple[Events, ...],
    ) -> Forcing:
        X, budget = rows.X, min(len(rows.X) // _ROWS_PER_FEATURE, _MOST_FEATURES)
        budget -= X.shape[1]
        varied = [j for j in range(X.shape[1]) if len(np.unique(X[:, j % n_regressors])) > 8]
        curved = np.array(varied[: max(budget, 0) // len(_KNOTS)], dtype=np.int64)
        budget -= len(curved) * len(_KNOTS)
        n_paired = n_regressors if n_regressors * (n_regressors - 1) // 2 <= budget else 0
        n_shaped = (X.shape[1] + len(curved) * len(_KNOTS) + 4) * 2 * _SHAPE_HARMONICS
        day = seasons[0] if seasons and seasons[0] > 6 and n_shaped <= budget else 0.0
        year = seasons[-1] if len(seasons) > 1 and seasons[-1] > 8 * seasons[-2] else 0.0
        dates = calendar.month_position(rows.time)
        has_months = (
            dates is not None and np.bincount(dates[0].astype(int), minlength=29)[1:29].min() >= 3
        )
        knots = np.quantile(X[:, curved], _KNOTS, axis=0).T.reshape(len(curved), len(_KNOTS))
        return cls(
            X.min(axis=0),
            X.max(axis=0),
            curved,
            knots,
            n_paired,
            day,
            year,
            bool(has_months),
            events,
        )

    def features(self, calendar: Calendar, time: Floats, X: Floats, regions: Ints) -> list[Floats]:
        """Groups of columns. The effects within a group have one prior variance."""
        inside = np.clip(X, self.low, self.high)
        groups = [X[:, [j]] for j in range(X.shape[1])]
        for j, knots in zip(self.curved, self.knots, strict=True):
            groups.append(np.abs(inside[:, [j]] - knots) - np.abs(knots))
        wall_time = calendar.wall_time(time)
        if self.day:
            shape = _waves(wall_time / self.day, 1, min(_SHAPE_HARMONICS, int(self.day / 2)))
            year = [_waves(wall_time / self.year, 1, 2)] if self.year else []
            groups += [
                (group[:, :, None] * shape[:, None]).reshape(len(time), -1)
                for group in groups + year
            ]
        if self.n_paired > 1:
            first, second = np.triu_indices(self.n_paired, 1)
            groups.append(inside[:, first] * inside[:, second])
        if self.year:
            groups += _octaves(wall_time / self.year, _YEAR_HARMONICS)
        if self.has_months and (dates := calendar.month_position(time)):
            groups += _octaves((dates[0] - 1) / dates[1], _MONTH_HARMONICS)
        for events in self.events:
            on, labels = events.on(time, regions), events.groups
            groups += [on.table[:, labels == label][on.rows] for label in np.unique(labels)]
        return groups


def _waves(turns: Floats, first: int, last: int) -> Floats:
    phases = 2 * np.pi * turns[:, None] * np.arange(first, last + 1)
    return np.hstack([np.cos(phases), np.sin(phases)])


def _octaves(turns: Floats, n_harmonics: int) -> list[Floats]:
    tops = [2**octave for octave in range(1, n_harmonics.bit_length())]
    return [_waves(turns, 1 if top == 2 else top // 2 + 1, top) for top in tops]
