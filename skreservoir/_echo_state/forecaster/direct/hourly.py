"""A readout of its own for each time of day, where a day has many rows.

What a morning says of the evening is not what an evening says of the next morning, and one shared
readout cannot hold all of that. So each query gets a ridge regression on its series' earlier days,
from the same time of day at the same lead. Its inputs are a delay line and fading memories of the
series and its covariates.
"""

from __future__ import annotations

import numpy as np

from skreservoir._data.panel import Panel, batches
from skreservoir._echo_state.forecaster.direct.windows import BATCH_ROWS, TINY, Queries
from skreservoir._features.tuning import TUNING
from skreservoir._smoothing.averages import fading_means
from skreservoir._typing import Floats, Ints

_FEWEST_DAYS = 14
_REWEIGHTINGS = 3


def hourly_forecasts(
    panel: Panel, past: Floats, ahead: Floats, queries: Queries, day: int, alpha: float
) -> Floats:
    """The first column of `past` at each target, or NaN where too few days are known.

    Its other columns are covariates, whose values at the targets are `ahead`. That and the result
    have a second axis over variants of a query. Rows lie on consecutive steps up to each origin.
    """
    n_before = queries.origin - panel.bounds[panel.series[queries.origin]]
    # The first week only fills the weekly memory.
    n_days = np.minimum(n_before // day - 7, TUNING.hourly_days)
    result = np.full(ahead.shape[:2], np.nan)
    usable = np.flatnonzero(n_days - queries.lead // day > _FEWEST_DAYS)
    if not len(usable):
        return result
    usable, memories = usable[np.argsort(n_days[usable])], _memories(panel, past, day)
    for batch in batches(n_days[usable], BATCH_ROWS // 4):
        some = usable[batch]
        asked = queries.take(some), ahead[some], n_days[some]
        result[some] = _forecasts(memories, past, *asked, day, alpha)
    return result


def _memories(panel: Panel, past: Floats, day: int) -> list[Floats]:
    """Of every column at every row: over the last rows, and by the time of day and of week."""
    rows = np.arange(len(past))

    def over(period: int, *rates: float) -> Floats:
        keys = rows % period
        return np.hstack(
            [fading_means(each, panel.bounds, np.array(rates), rows, keys, keys) for each in past.T]
        )

    return [over(1, 1, min(2 / day, 0.5)), over(day, 0.12, 1), over(7 * day, 0.3)]


def _forecasts(
    memories: list[Floats],
    past: Floats,
    queries: Queries,
    ahead: Floats,
    n_days: Ints,
    day: int,
    alpha: float,
) -> Floats:
    """Arrays have an axis of queries and one of days ago, which begins with the variants."""
    now, lead = slice(ahead.shape[1]), queries.lead[:, None]
    ago = np.maximum(np.arange(1 - now.stop, n_days.max()), 0)
    origins = queries.origin[:, None] - day * np.minimum(ago, n_days[:, None] - 1)
    targets = origins + lead
    # Each memory is read at the target's phase, in the last period that the origin has seen.
    recent, daily, weekly = (
        memory[targets - period * -(-lead // period)]
        for memory, period in zip(memories, (1, day, 7 * day), strict=True)
    )
    outcomes = past.take(targets, axis=0, mode="clip")
    outcomes[:, now, 1:] = ahead
    usual, covariates = daily[..., 0], np.nan_to_num(outcomes[..., 1:])
    y = outcomes[..., 0] - usual
    known = (targets <= queries.origin[:, None]) & (ago < n_days[:, None]) & ~np.isnan(y)
    y, recency = np.where(known, y, 0), known * np.exp(-ago / TUNING.hourly_days)
    shares = recency / (recency.sum(axis=1, keepdims=True) + TINY)

    X = np.concatenate([recent, daily, weekly, covariates, covariates**2], axis=2)
    X -= shares[:, None] @ X
    X /= np.sqrt(shares[:, None] @ X**2) + 1e-6
    weekdays = np.broadcast_to(np.eye(7)[ago % 7], (*y.shape, 7))
    X = np.concatenate([np.clip(X, -6, 6), weekdays, np.ones((*y.shape, 1))], axis=2)
    penalty, weights = (alpha + 1e-3) * TUNING.hourly_penalty * np.eye(X.shape[2]), recency
    # Reweighted towards the median.
    for _ in range(_REWEIGHTINGS):
        weighted = (X * weights[..., None]).transpose(0, 2, 1)
        fitted = (X @ np.linalg.solve(weighted @ X + penalty, weighted @ y[..., None]))[..., 0]
        sizes = np.abs(y - fitted)
        weights = recency / np.maximum(sizes / ((shares * sizes).sum(1, keepdims=True) + TINY), 0.5)
    has_days = known.sum(axis=1, keepdims=True) >= _FEWEST_DAYS
    return np.where(has_days, usual[:, now] + fitted[:, now], np.nan)
