"""Building panels from rows: histories, their extensions, and queries."""

import numpy as np

from skreservoir._data.panel import Panel, bounds_of, ranges
from skreservoir._limits import MAX_GRID_ROWS, MAX_HORIZON, MAX_SERIES_STEPS
from skreservoir._time.timeline import Timeline, repeats, time_order
from skreservoir._typing import Floats, Ints

_STRAY_YEARS = 20


def panel_of(series: np.ndarray, n_series: int, time: Floats, y: Floats, X: Floats) -> Panel:
    """From rows that are sorted by series and time."""
    first_rows = np.searchsorted(series, np.arange(n_series, dtype=series.dtype))
    return Panel(np.append(first_rows, len(series)), time, y, X)


def extended(history: Panel, later: Panel, timeline: Timeline) -> tuple[Panel, Ints]:
    """The history with `later` appended series by series, and the rows that it had before."""
    continued = np.flatnonzero(later.lengths[: history.n_series])
    early = later.time[later.bounds[continued]] <= history.last_time[continued]
    if early.any():
        series = continued[early.argmax()]
        raise ValueError(
            f"update takes only later rows, but the model has seen up to "
            f"{timeline.describe(series, history.last_time[series])}. "
            "Drop the earlier rows, or fit again to revise the past."
        )
    n_seen = np.pad(history.lengths, (0, later.n_series - history.n_series))
    places = np.repeat(bounds_of(n_seen)[1:], later.lengths)
    columns = zip(_columns(history), _columns(later), strict=True)
    joined = (np.insert(old, places, new, axis=0) for old, new in columns)
    return Panel(bounds_of(n_seen + later.lengths), *joined), n_seen


def on_grid(panel: Panel) -> Panel:
    """Give each absent step an unobserved row."""
    lengths = (panel.last_time - panel.first_time).astype(np.int64) + 1
    if (lengths == panel.lengths).all():
        return panel
    check_size(lengths.sum(), "Filling the absent times of these series")
    bounds = bounds_of(lengths)
    rows = (panel.time + np.repeat(bounds[:-1] - panel.first_time, panel.lengths)).astype(np.int64)
    y = np.full((bounds[-1], panel.y.shape[1]), np.nan)
    X = np.zeros((bounds[-1], panel.X.shape[1]))
    y[rows], X[rows] = panel.y, panel.X
    return Panel(bounds, ranges(panel.first_time, lengths), y, X)


def query_of(
    series: np.ndarray, n_series: int, time: Floats, X: Floats
) -> tuple[Panel, np.ndarray]:
    """The sorted, distinct rows as a query, and where each given row lies in it."""
    order = time_order(series, time)
    series, time, X = series[order], time[order], X[order]
    repeated = repeats(series, time)
    if (X[repeated] != X[np.flatnonzero(repeated) - 1]).any():
        raise ValueError(
            "X repeats a time with different regressors. Ask for each scenario in its own call."
        )
    rows = np.empty(len(time), np.int64)
    rows[order] = np.cumsum(~repeated) - 1
    series, time, X = series[~repeated], time[~repeated], X[~repeated]
    return panel_of(series, n_series, time, np.empty((len(time), 0)), X), rows


def next_steps(history: Panel, horizon: int) -> tuple[Ints, Floats]:
    """The series and the time of the `horizon` rows that follow each series."""
    if horizon > MAX_HORIZON:
        raise ValueError(f"The horizon {horizon:,} is past the limit of {MAX_HORIZON:,} steps.")
    check_size(horizon * history.n_series, "This forecast")
    series = np.repeat(np.arange(history.n_series), horizon)
    return series, (history.last_time[:, None] + np.arange(1, horizon + 1)).ravel()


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


def _columns(panel: Panel) -> tuple[Floats, Floats, Floats]:
    return panel.time, panel.y, panel.X
