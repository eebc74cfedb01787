"""A forecast as a sum of parts, in the units of y.

A model may work on a curved scale, where parts multiply. So it gives forecasts that take in one
part after another, and each part is what it adds to those before it.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from skreservoir._data.columns import KNOWN, PAST, Columns
from skreservoir._data.history import History
from skreservoir._data.panel import Panel, bounds_of
from skreservoir._data.selection import observed
from skreservoir._forecasting.model import Model
from skreservoir._jit import kernel
from skreservoir._typing import Bools, Floats, Ints

# Above one day in seven, so that a shop with a weekly closing day is usually open.
_OFTEN = 0.25


@dataclass(frozen=True)
class Scenarios:
    """Other regressors for a query, whose first `horizon` rows of each series are to be explained.

    Attributes
    ----------
    usual : ndarray of shape (n_series, n_known)
    keeps : ndarray of shape (n_scenarios, n_known)
        The columns that keep the query's values, while the others take the usual ones. The first
        scenario keeps none, each of the next lacks one, and the last is the query itself.
    seasons : tuple of float
        The seasons that moving averages will find in the steady forecast, shortest first.
    """

    horizon: int
    usual: Floats
    keeps: Bools
    seasons: tuple[float, ...]

    @classmethod
    def of(cls, history: History, query: Panel, seasons: tuple[float, ...]) -> Scenarios:
        usual = usual_values(history, query)
        differs = (query.by_row(usual) != query.X).any(axis=0)
        keeps = [~differs]
        # Where only one column differs, the first scenario is already the one that lacks it.
        if differs.sum() > 1:
            keeps.extend(~np.eye(len(differs), dtype=bool)[differs])
        if differs.any():
            keeps.append(np.ones_like(differs))
        return cls(int(query.lengths.max()), usual, np.array(keeps), seasons)

    def select(self, series: Ints) -> Scenarios:
        return replace(self, usual=self.usual[series])

    def regressors(self, series: Ints, X: Floats) -> Iterator[Floats]:
        """In each scenario, for rows of `series` that have `X`."""
        return (np.where(keep, X, self.usual[series]) for keep in self.keeps)

    def queries(self, query: Panel) -> Iterator[Panel]:
        return (replace(query, X=X) for X in self.regressors(query.series, query.X))

    def is_asked(self, query: Panel) -> Bools:
        return query.row_numbers < self.horizon

    def extended(self, history: History, query: Panel) -> Panel:
        """With the further steps that moving averages need, at the usual regressors."""
        if not self.seasons:
            return query
        n_rows = max(self.horizon, 1.5 * self.seasons[-1]) + sum(self.seasons) / 2
        n_rows, is_asked = int(n_rows) + len(self.seasons) + 1, query.lengths > 0
        time = history.calendar.steps_after(history.panel.last_time[is_asked], n_rows).ravel()
        X = np.repeat(self.usual[is_asked], n_rows, axis=0)
        longer = Panel(bounds_of(is_asked * n_rows), time, X[:, :0], X, static=query.static)
        X[self.is_asked(longer)] = query.X
        return longer


@dataclass(frozen=True)
class Components:
    """Point forecasts of shape (n_stages, n_rows, n_targets), each with one more part.

    The first is steady: it has the level and the seasons of the scenarios, at the usual regressors.
    The next ones add each of `seasons`, the dynamics, and each past covariate. Then come the
    scenarios, with their events.

    A model that has no level of its own gives one as `level`, of shape (n_rows, n_targets). What
    its steady forecast has beyond that and the seasons counts as dynamics.
    """

    stages: Floats
    seasons: tuple[float, ...] = ()
    level: Floats | None = None


def components_of(model: Model, history: Panel, query: Panel, scenarios: Scenarios) -> Components:
    """The model's own; or for one with a single state, the move from where the series stands."""
    if components := getattr(model, "components", lambda *_: None)(history, query, scenarios):
        return components
    forecasts = [model.predict(history, each) for each in scenarios.queries(query)]
    width, level = round(max(scenarios.seasons, default=1)), []
    for target in range(history.y.shape[1]):
        recent = observed(history, target).recent(width)
        level.append(recent.mean(recent.y[:, 0]))
    stages = np.array([*forecasts[:1] * (2 + history.past.shape[1]), *forecasts])
    return Components(stages, (), query.by_row(np.column_stack(level)))


def named_parts(
    components: Components, query: Panel, scenarios: Scenarios, columns: Columns
) -> dict[str, Floats]:
    """Arrays of shape (n_asked, n_targets), which add up to the last stage."""
    is_asked, n_scenarios = scenarios.is_asked(query), len(scenarios.keeps)
    stages, n_seasons = components.stages[:, is_asked], len(components.seasons)
    means = [each[is_asked] for each in _averages(components.stages[0], query, scenarios.seasons)]
    # What each stage adds: the seasons, the dynamics, the past covariates, and last the events.
    steps = np.diff(stages[: len(stages) - n_scenarios + 1], axis=0)
    seasons = dict(zip(scenarios.seasons, -np.diff(means, axis=0), strict=True))
    # A season can be in both: a series with no observation has its donors' in every stage.
    for length, step in zip(components.seasons, steps[:n_seasons], strict=True):
        seasons[length] = seasons.get(length, 0) + step
    level = means[-1] if components.level is None else components.level[is_asked]
    level = np.where(np.isnan(level), means[-1], level)

    differs = (query.by_row(scenarios.usual) != query.X)[is_asked]
    effects = {
        KNOWN: iter(_shares(stages[-n_scenarios:], scenarios.keeps, differs)),
        PAST: iter(steps[n_seasons + 1 : -1]),
    }
    parts = {"level": level}
    parts |= {f"season_{length:.5g}": seasons[length] for length in sorted(seasons)}
    parts["events"] = steps[-1]
    for column in columns.with_role(KNOWN, PAST):
        is_taken = column.name in parts or column.name == "dynamics"
        parts[f"{column.name}_regressor" if is_taken else column.name] = next(effects[column.role])  # type: ignore[index]
    return parts | {"dynamics": steps[n_seasons] + (means[-1] - level)}


def usual_values(history: History, query: Panel) -> Floats:
    """For each series asked about, each regressor's median or commonest category in its history.

    A number that is often 0, such as a flag or a discount, is usually off. A series that has no
    value takes that of the others.
    """
    panel, known = history.panel, history.columns.with_role(KNOWN)
    usual, asked = np.full((panel.n_series, len(known)), np.nan), np.flatnonzero(query.lengths)
    for i, column in enumerate(known):
        values, is_category = panel.X[:, i].copy(), column.categories is not None
        usual[asked, i] = _usual(values, panel.bounds[asked], panel.bounds[asked + 1], is_category)
        if len(lacking := asked[np.isnan(usual[asked, i])]):
            ends = panel.bounds[:1].copy(), panel.bounds[-1:].copy()
            usual[lacking, i] = np.nan_to_num(_usual(values, *ends, is_category))
    return usual


@kernel()
def _usual(values: Floats, starts: Ints, stops: Ints, is_category: bool) -> Floats:
    usual = np.full(len(starts), np.nan)
    for series in range(len(starts)):
        own = values[starts[series] : stops[series]]
        own = own[~np.isnan(own)]
        if len(own) and is_category:
            usual[series] = np.bincount(own.astype(np.int64)).argmax()
        elif len(own) and (own == 0).mean() >= _OFTEN:
            usual[series] = 0
        elif len(own):
            # The lower median is a value that was seen, such as a price on the shelf.
            usual[series] = np.partition(own, (len(own) - 1) // 2)[(len(own) - 1) // 2]
    return usual


def _shares(forecasts: Floats, keeps: Bools, differs: Bools) -> Floats:
    """What the forecast would lose without each regressor: (n_known, n_rows, n_targets).

    Where effects overlap or multiply, the difference from their joint effect is spread by size.
    """
    shares, joint = np.zeros((keeps.shape[1], *forecasts.shape[1:])), forecasts[-1] - forecasts[0]
    lacking = slice(1, -1) if len(keeps) > 2 else slice(-1)
    shares[~keeps[0]] = forecasts[-1] - forecasts[lacking]
    sizes = np.abs(shares)
    # Each of two flags may close a day alone, and then neither is missed.
    sizes += ~sizes.any(axis=0) * differs.T[..., None]
    return shares + sizes * ((joint - shares.sum(axis=0)) / np.maximum(sizes.sum(axis=0), 1e-300))


def _averages(values: Floats, query: Panel, seasons: tuple[float, ...]) -> Iterator[Floats]:
    """`values`, and then their centred moving average over each season in turn.

    A window that would start before the first row is taken a cycle later, less that cycle's growth.
    So no row depends on the horizon, as it would with the slope of the whole in `moving_average`.
    """
    yield values
    if not seasons:
        return
    cycles = [max(longer for longer in seasons if longer % length == 0) for length in seasons]
    means, is_row = _at_every_step(values, query, round(cycles[0]))
    for length, cycle in zip(seasons, cycles, strict=True):
        sums = np.cumsum(np.pad(means, ((0, 0), (1, 0), (0, 0))), axis=1)
        growth = np.diff(_between(sums, cycle * np.arange(3.0)), n=2, axis=1) / cycle
        starts = np.arange(means.shape[1]) + 0.5 - length / 2
        is_early = starts < 0
        starts += cycle * is_early
        means = (_between(sums, starts + length) - _between(sums, starts)) / length
        means -= growth * is_early[:, None]
        yield means[is_row]


def _at_every_step(values: Floats, query: Panel, cycle: int) -> tuple[Floats, Bools]:
    """`values` in the shape (n_asked_series, n_steps, n_targets), and which steps are rows.

    A calendar may skip its holidays. Those take the nearest value at their place in the `cycle`.
    """
    time = query.time.reshape(-1, query.lengths.max())
    steps = np.rint(time - time[:, :1]).astype(np.int64)
    is_row = np.zeros((len(steps), steps.max() + 1), bool)
    np.put_along_axis(is_row, steps, True, axis=1)
    filled = np.empty((*is_row.shape, values.shape[1]))
    filled[is_row] = values
    for series, step in np.argwhere(~is_row):
        distances = np.abs(steps[series] - step)
        nearest = np.lexsort((distances, distances % cycle > 0))[0]
        filled[series, step] = filled[series, steps[series, nearest]]
    return filled, is_row


def _between(values: Floats, places: Floats) -> Floats:
    """Linear interpolation along the second axis."""
    lower = np.clip(places.astype(np.int64), 0, values.shape[1] - 2)
    return values[:, lower] + (places - lower)[:, None] * (values[:, lower + 1] - values[:, lower])
