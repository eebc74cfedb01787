"""Refusing, before any work, histories and queries that are past a size limit."""

from numbers import Real
from typing import Any

import numpy as np

from skreservoir._data.panel import Panel
from skreservoir._limits import MAX_GRID_ROWS, MAX_HORIZON, MAX_SERIES_STEPS
from skreservoir._time.timeline import Timeline
from skreservoir._typing import Floats

_STRAY_YEARS = 20


def check_horizon(horizon: Any, n_series: int) -> int:
    is_number = isinstance(horizon, Real)
    if not is_number or horizon < 1 or horizon % 1:
        raise ValueError(
            f"horizon must be a positive number of steps, not {horizon!r}. "
            "For given times, use predict."
        )
    if horizon > MAX_HORIZON:
        raise ValueError(f"The horizon {horizon:,} is past the limit of {MAX_HORIZON:,} steps.")
    check_size(int(horizon) * n_series, "This forecast")
    return int(horizon)


def check_reach(panel: Panel, timeline: Timeline, series: np.ndarray, time: Floats) -> None:
    first, last = panel.first_time[series], panel.last_time[series]
    # The step of irregular data is its median gap, which bursts make tiny.
    limit = MAX_HORIZON if timeline.calendar.regular else np.maximum(MAX_HORIZON, last - first)
    distance = np.maximum(time - last, first - time)
    if (distance > limit).any():
        raise ValueError(
            f"X asks for a time {distance.max():,.0f} steps from the data, past the limit of "
            f"{MAX_HORIZON:,}. Check the times and their unit."
        )


def check_spans(panel: Panel, timeline: Timeline) -> None:
    """Refuse series that only a mistyped time would stretch so far."""
    spans = panel.last_time - panel.first_time
    if timeline.calendar.clock.dated:
        _check_ends(panel, spans, timeline)
    for series in np.flatnonzero(spans > MAX_HORIZON).tolist():
        time = panel.shard(series, series + 1).time
        gaps = np.diff(time)
        if gaps.max() > MAX_HORIZON or spans[series] > MAX_SERIES_STEPS:
            before, after = (timeline.describe(series, t) for t in time[gaps.argmax() :][:2])
            raise ValueError(
                f"A series spans {spans[series]:,.0f} steps, with its longest gap from {before} "
                f"to {after}. The limits are {MAX_SERIES_STEPS:,} steps for a series and "
                f"{MAX_HORIZON:,} for a gap. Correct mistyped times, or resample."
            )


def _check_ends(panel: Panel, spans: Floats, timeline: Timeline) -> None:
    """One row that lies decades from all the others has a mistyped year, or a placeholder."""
    longest_gap = _STRAY_YEARS * (timeline.calendar.year or 0)
    series = np.flatnonzero((spans > longest_gap) & (panel.lengths > 2))
    for rows, inwards in ((panel.bounds[series], 1), (panel.bounds[series + 1] - 1, -1)):
        gaps = np.abs(panel.time[rows] - panel.time[rows + inwards])
        for i in np.flatnonzero(gaps > np.maximum(longest_gap, 10 * (spans[series] - gaps))):
            raise ValueError(
                f"{timeline.describe(series[i], panel.time[rows[i]])} lies alone, past the limit "
                f"of {_STRAY_YEARS} years from the rest of its series. Correct or drop that row."
            )


def check_size(n_values: int, subject: str) -> None:
    if n_values > MAX_GRID_ROWS:
        raise ValueError(
            f"{subject} needs {n_values:,} values, past the limit of {MAX_GRID_ROWS:,}. "
            "Work on fewer series or steps at a time."
        )
