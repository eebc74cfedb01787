"""What past covariates and the other targets say of a target's next steps."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from skreservoir._data.panel import Panel
from skreservoir._data.selection import observed, spread_sample
from skreservoir._features.leading import Leading
from skreservoir._features.seasons import Seasons
from skreservoir._latent_ode.batching import recent
from skreservoir._latent_ode.grid import StepGrid
from skreservoir._latent_ode.linear import LinearPart
from skreservoir._typing import Floats

_MOST_ROWS = 30_000
_LONGEST_LAG = 14


def fit_leading(part: LinearPart, known: Panel, target: int) -> Leading:
    """From the target's innovations, so that a leader gets no credit for what its past explains."""
    seasons = part.forcing.seasons
    if not seasons.calendar.regular or known.past.shape[1] + known.y.shape[1] < 2:
        return Leading.blank()
    known = recent(known)
    sample = spread_sample(observed(known, target).lengths, _MOST_ROWS)
    known, part = known.select(sample), part.only(sample)
    grid, rows = _grid(known, target, seasons), observed(known, target)
    filtered, places = part.filter(rows), grid.places[~np.isnan(known.y[:, target])]
    size = rows.by_row(part.profiles["scale"])[:, None]

    def whitened(columns: Floats) -> Floats:
        innovations = np.zeros((len(columns) + 1, columns.shape[1]))
        innovations[places] = filtered.whitened(np.nan_to_num(columns[places])) / size
        return innovations[:-1]

    values = np.zeros(len(grid.panel.time) + 1)
    values[places] = filtered.design.y * size[:, 0]
    return Leading.fit(grid.panel, whitened, values[:-1], max(_LONGEST_LAG, seasons.first))


def unled(leading: Leading, known: Panel, target: int, seasons: Seasons) -> Panel:
    """The observed rows of the target, less the effect of its leaders."""
    if len(leading.coef):
        y = known.y.copy()
        y[:, target] -= led(leading, known, target, seasons, known)[0].sum(axis=1)
        known = replace(known, y=y)
    return observed(replace(known, past=np.empty((0, 0))), target)


def led(
    leading: Leading, known: Panel, target: int, seasons: Seasons, query: Panel
) -> tuple[Floats, Floats]:
    """In the user's units: the mean effect of each leader, and the deviation of their sum."""
    panel, series = _grid(known, target, seasons).panel, query.series
    steps = np.rint(query.time - panel.first_time[series]).astype(np.int64)
    within = np.clip(steps, 0, panel.lengths[series] - 1)
    origins, rows = panel.bounds[series] + within, np.arange(len(panel.time))
    _, means, sd = leading.effects(
        panel, rows, panel.bounds, origins, np.maximum(steps - within, 0)
    )
    unit = known.mean(np.abs(known.y[:, target]))[series]
    return means * unit[:, None], sd * unit


def _grid(known: Panel, target: int, seasons: Seasons) -> StepGrid:
    """With the leaders as its past covariates, less their season, which the target has itself."""
    grid = StepGrid.of(replace(known, y=known.y[:, [target]]), seasons)
    others = np.delete(known.y, target, axis=1)
    past = grid.spread(np.hstack([known.past, others]) if known.past.shape[1] else others)
    for column in past.T:
        own = replace(grid, panel=replace(grid.panel, y=column[:, None]))
        column -= own.season(column)[grid.panel.series, own.isolation.places]
    return replace(grid, panel=replace(grid.panel, past=past))
