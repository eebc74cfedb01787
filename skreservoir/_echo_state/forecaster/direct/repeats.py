"""Series that repeat with a period of their own, which is not the season of their panel."""

from __future__ import annotations

import numpy as np

from skreservoir._echo_state.forecaster.direct.windows import Queries, Windows
from skreservoir._typing import Floats

_MIN_ROWS, _MAX_ROWS = 24, 96
_MIN_LAGS, _MAX_LAGS = 14, 64
# A period's error must be under this share of its rivals'.
_CLEARLY = 0.3
# The rise from one period to the next keeps this share of itself in each further period.
_FADING_RISE = 0.7


def repetition(
    windows: Windows, queries: Queries, season: int, to_beat: Floats
) -> tuple[np.ndarray, Floats, Floats]:
    """The queries that are best answered by repeating the last period, and those answers.

    A period counts if it explains the latest rows far better than the step before and the
    season do, and better than the error `to_beat`. Returned are the queries' positions, and
    their forecasts and spreads.
    """
    n_rows = int(np.clip(2 * season, _MIN_ROWS, _MAX_ROWS))
    lags = np.append(season, np.arange(1, np.clip(2 * season, _MIN_LAGS, _MAX_LAGS) + 1))
    y, starts = windows.y, windows.panel.bounds[:-1]
    rows = (starts + windows.n_known)[:, None, None] - np.arange(1, n_rows + 1)
    earlier = rows - lags[:, None]
    changes = y.take(rows, mode="clip") - y.take(earlier, mode="clip")
    changes[earlier < starts[:, None, None]] = np.nan
    n_pairs = np.isfinite(changes).sum(axis=2)
    errors = np.nansum(np.abs(changes), axis=2) / np.maximum(n_pairs, 1)
    errors[n_pairs < 0.8 * n_rows] = np.inf
    best = errors.argmin(axis=1)
    error, rivals = errors.min(axis=1), errors[:, :2].min(axis=1)
    repeats = (error < np.minimum(_CLEARLY * rivals, to_beat)) & ~windows.intermittent
    repeats &= np.isfinite(errors[:, 0])

    asked = np.flatnonzero(repeats[windows.owner[queries.origin]] & (queries.lead > 0))
    origin, lead = queries.origin[asked], queries.lead[asked]
    window = windows.owner[origin]
    period = lags[best[window]]
    turns = (lead - 1) // period + 1
    source = origin + lead - turns * period
    rises = np.nansum(changes[np.arange(len(best)), best], axis=1) / n_rows
    reach = _FADING_RISE * (1 - _FADING_RISE**turns) / (1 - _FADING_RISE)
    forecast = y.take(source, mode="clip") + rises[window] * reach
    usable = (source >= starts[window]) & np.isfinite(forecast)
    return asked[usable], forecast[usable], (error[window] * np.sqrt(turns))[usable]
