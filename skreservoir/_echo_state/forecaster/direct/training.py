"""Learning the effects, and then the readout from a rolling-origin backtest."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from sklearn.utils.parallel import Parallel, delayed

from skreservoir._data.panel import Panel, batches, ranges
from skreservoir._data.selection import recent_sample, spaced
from skreservoir._echo_state.forecaster.direct.drive import N_OTHER_INPUTS
from skreservoir._echo_state.forecaster.direct.effects import N_BLOCKS, fit_effects
from skreservoir._echo_state.forecaster.direct.errors import ErrorProcess
from skreservoir._echo_state.forecaster.direct.features import (
    AdjustedRows,
    Ahead,
    Featuriser,
    own_columns,
    with_year,
)
from skreservoir._echo_state.forecaster.direct.forecasts import TargetModel
from skreservoir._echo_state.forecaster.direct.local import N_TRAITS
from skreservoir._echo_state.forecaster.direct.own import own_variances
from skreservoir._echo_state.forecaster.direct.profiles import pooled_profiles
from skreservoir._echo_state.forecaster.direct.readout import Features, SharedReadout, departure
from skreservoir._echo_state.forecaster.direct.tiles import WINDOW_ROWS, history_rows
from skreservoir._echo_state.forecaster.direct.uncertainty import Uncertainty
from skreservoir._echo_state.forecaster.direct.windows import BATCH_ROWS, Queries, Windows
from skreservoir._echo_state.forecaster.settings import Settings
from skreservoir._features.leading import Leading
from skreservoir._features.preparation import Prepared
from skreservoir._features.tuning import TUNING
from skreservoir._features.year import Year
from skreservoir._forecasting.backtest import Folds, expanding_folds
from skreservoir._forecasting.combination import earned_weight
from skreservoir._forecasting.model import Context
from skreservoir._progress import progress
from skreservoir._reservoir import Reservoir
from skreservoir._typing import Floats, Ints

# These bound the work, whatever the size of the history.
_MOST_ROWS, _MOST_ROWS_WITH_EFFECTS = 300_000, 90_000
_MOST_FOLD_ROWS, _FOLD_ROWS_PER_ROW = 1_000_000, 8
_MOST_ORIGINS = 10_000
_LEADS_OF_ORIGIN = 6
_LONGEST_LEAD = 64
_MOST_OWN_EFFECTS = 8
_MOST_HOURLY_TRIALS = 600
# Readouts by time of day that earn less are not worth their cost in each forecast.
_LEAST_HOURLY_WEIGHT = 0.1
# The errors of a fold that knows fewer would teach the readout only noise.
_FEWEST_OBSERVATIONS = 4

# What "auto" stands for in the reservoirs of the innovations and of the covariates.
_STEERING = {"spectral_radius": 0.9, "input_scaling": 1.0, "bias_scaling": 0.3}
_RESPONDING = {"spectral_radius": 0.1, "input_scaling": 1.2, "bias_scaling": 1.0}


def fit_target(history: Panel, settings: Settings, context: Context, alpha: float) -> TargetModel:
    """The work is bounded whatever the size of `history`, and its split ignores `n_jobs`."""
    has_effects = bool(history.X.shape[1] or context.regions)
    n_rows = max(history_rows(context.seasons), 8 * WINDOW_ROWS)
    panel = recent_sample(history, n_rows, _MOST_ROWS_WITH_EFFECTS if has_effects else _MOST_ROWS)
    rows = context.preparation(panel).fitted(panel)
    featuriser, adjusted = _fit_featuriser(rows, settings, alpha)
    readouts, uncertainty, weight = _backtest(featuriser, adjusted, alpha, settings.n_jobs)
    # The panel's profiles have seen the outcomes, so the backtest did without them.
    profiles = pooled_profiles(panel, adjusted.values, rows.seasons)
    return TargetModel(
        rows.preparation,
        replace(featuriser, profiles=profiles),
        readouts,
        uncertainty,
        weight,
        alpha,
    )


def _fit_featuriser(
    rows: Prepared, settings: Settings, alpha: float
) -> tuple[Featuriser, AdjustedRows]:
    """Also returned are the rows with effects that were learned without their own block."""
    panel, seasons, n_features = rows.panel, rows.seasons, rows.X.shape[1]
    effects, parts, year = None, np.zeros((len(panel.time), 2)), None
    if n_features or rows.events.table.shape[1]:
        n_inputs = n_features + N_OTHER_INPUTS
        reservoir = _reservoir(settings, n_inputs, _RESPONDING) if n_features else None
        blocks = ranges(0 * panel.lengths, panel.lengths) * N_BLOCKS // panel.by_row(panel.lengths)
        effects, parts = fit_effects(rows, reservoir, alpha, blocks)
    if seasons.year:
        year = Year.fit(panel, rows.values - parts.sum(axis=1) - rows.seasonal, seasons.year)
    adjusted = with_year(rows, parts, year)

    main = np.argsort(-np.abs(rows.X).mean(axis=0), kind="stable")[:_MOST_OWN_EFFECTS]
    variance = np.empty(0)
    if effects:
        windows = Windows(panel, panel.lengths, rows.is_intermittent).with_y(adjusted.values)
        columns = own_columns(adjusted.parts, rows.events.is_holiday, rows.X[:, main])
        variance = own_variances(windows, rows.isolation, columns)
    featuriser = Featuriser(
        effects=effects,
        year=year,
        reservoir=_reservoir(settings, 1 + N_TRAITS, _STEERING),
        longest_lead=min(max(_LONGEST_LEAD, 2 * seasons.first), int(panel.lengths.max()) // 3 + 1),
        seed=settings.seed,
        has_part=np.abs(adjusted.parts).max(axis=0) > 0,
        main=main,
        own_variance=variance,
        leading=Leading.fit(panel, rows.isolation, adjusted.values, max(14, seasons.first)),
    )
    return featuriser, adjusted


def _backtest(
    featuriser: Featuriser, adjusted: AdjustedRows, alpha: float, n_jobs: int | None
) -> tuple[dict[bool, SharedReadout], Uncertainty, float]:
    """A readout for smooth series and one for intermittent ones; what their errors show; and
    the weight that the readouts by time of day earn on those errors."""
    rows, panel = adjusted.rows, adjusted.rows.panel
    budget = min(_MOST_FOLD_ROWS, _FOLD_ROWS_PER_ROW * max(len(panel.time), WINDOW_ROWS))
    folds, ends = expanding_folds(
        panel, WINDOW_ROWS, featuriser.longest_lead, budget, TUNING.freshness
    )
    fold, queries, weights = _queries(rows, folds, ends, featuriser.longest_lead)
    if not len(fold):
        return {}, Uncertainty.unchecked(), 0.0

    forecast, spread, process, matrix, risks = _local_forecasts(
        featuriser, adjusted, folds, fold, queries, n_jobs
    )
    series = folds.series[fold]
    intermittent, varies = rows.is_intermittent[series], spread > 1e-7
    errors = (rows.actual[queries.target] - forecast) / spread
    excess = errors - np.clip(errors, -30, np.where(intermittent, 8, 30))
    errors -= excess
    if (is_slow := intermittent & varies).any():
        # Rare large orders are part of the mean, so what was cut off them is spread over all rows.
        errors[is_slow] += np.average(excess[is_slow], weights=spread[is_slow])
    lateness = (queries.origin - panel.bounds[series]) / panel.lengths[series]
    blocks = np.argsort(np.argsort(lateness, kind="stable")) * N_BLOCKS // len(lateness)
    weights *= np.exp(lateness - 1)
    readouts = {}
    for kind in np.unique(intermittent[varies]).tolist():
        is_used = varies & (intermittent == kind)
        used = slice(None) if is_used.all() else is_used
        parts = Features(matrix[used], risks[used]), errors[used], weights[used], blocks[used]
        readouts[kind], rest, sizes = SharedReadout.fit(*parts, alpha, kind, queries.worth)
        forecast[used] += spread[used] * (errors[used] - rest)
        spread[used], errors[used] = spread[used] * sizes, rest / sizes
    # Only the later origins have windows as long as those of real forecasts.
    late = np.flatnonzero(varies & (lateness >= 0.5))
    trials = queries.take(late), errors[late], intermittent[late], ErrorProcess(*process[late].T)
    weight, smooth = 0.0, late[~intermittent[late]]
    if featuriser.reservoir and rows.seasons.day > 1 and len(smooth):
        some = smooth[spaced(len(smooth), min(len(smooth) // 8 + 1, _MOST_HOURLY_TRIALS))]
        known = Ahead.stack([adjusted.at(queries.target[some])])
        hourly = featuriser.hourly(adjusted, queries.take(some), known, alpha)[:, 0]
        change = departure(hourly, forecast[some], spread[some])
        weight = earned_weight(errors[some], change, len(some) / 4)
    return readouts, Uncertainty.fit(*trials), weight if weight >= _LEAST_HOURLY_WEIGHT else 0.0


def _local_forecasts(
    featuriser: Featuriser,
    adjusted: AdjustedRows,
    folds: Folds,
    fold: Ints,
    queries: Queries,
    n_jobs: int | None,
) -> list[np.ndarray]:
    """Each query's forecast, spread and error process; then the readout's matrix and risks."""

    def of(batch: slice, asked: slice) -> tuple[np.ndarray, ...]:
        some = queries.take(asked)
        local, features = featuriser.features(
            adjusted, folds.take(batch), fold[asked] - batch.start, some, adjusted.at(some.target)
        )
        return local.forecast, local.spread, local.process, features.matrix, features.risks

    costs = folds.stops - folds.starts + 3 * np.bincount(fold, minlength=len(folds.cuts))
    tasks = []
    for batch in batches(costs, BATCH_ROWS):
        first, stop = np.searchsorted(fold, [batch.start, batch.stop])
        if stop > first:
            tasks.append(delayed(of)(batch, slice(first, stop)))
    # The work is bounded, and sending the rows to other machines would cost more than it.
    parallel = Parallel(n_jobs if len(tasks) > 1 else 1, require="sharedmem")
    results = parallel(progress(tasks, "Backtesting"))
    return [np.concatenate(parts) for parts in zip(*results, strict=True)]


def _queries(
    rows: Prepared, folds: Folds, ends: Ints, longest_lead: int
) -> tuple[Ints, Queries, Floats]:
    """Origins from each cut up to `ends`, with leads spread evenly in their log; and weights."""
    rng, n_later, panel = np.random.default_rng(0), ends - folds.cuts, rows.panel
    most = min(_MOST_ORIGINS, TUNING.origins * np.sqrt(panel.lengths).sum())
    n_origins = np.ceil(min(most / max(n_later.sum(), 1), 1) * n_later).astype(np.int64)
    fold = np.repeat(np.arange(len(ends)), n_origins)
    strides, series = (n_later / n_origins)[fold], folds.series[fold]
    places = ranges(0 * n_origins, n_origins) + rng.random(len(fold))
    origin = folds.cuts[fold] - 1 + (places * strides).astype(np.int64)
    # Forecasts tend to start at one time of day, so half the origins have that of the series' end.
    moved = origin + (panel.bounds[series + 1] - 1 - origin) % rows.seasons.day
    origin = np.where((rng.random(len(fold)) < 0.5) & (moved < ends[fold]), moved, origin)
    origin = origin[np.lexsort((origin, fold))]
    strata = np.arange(_LEADS_OF_ORIGIN) + rng.random((len(fold), _LEADS_OF_ORIGIN))
    strata /= _LEADS_OF_ORIGIN
    reach = np.minimum(longest_lead, panel.lengths[series] // 3 + 1)
    lead = ((reach[:, None] + 1) ** strata).astype(np.int64)

    target, n_known = origin[:, None] + lead, np.append(0, np.cumsum(rows.known))
    usable = (target < folds.stops[fold, None]) & ~np.isnan(rows.actual.take(target, mode="clip"))
    has_history = n_known[folds.cuts] - n_known[folds.starts] >= _FEWEST_OBSERVATIONS
    usable &= (rows.known[origin] & has_history[fold])[:, None]
    row, lead = usable.nonzero()[0], lead[usable]
    # Series of a panel share their shocks, and forecasts that overlap in time share their errors.
    weights = TUNING.row_weight / np.sqrt(panel.n_series + 100) * np.minimum(1, strides[row] / lead)
    return fold[row], Queries(origin[row], target[usable], lead), weights


def _reservoir(settings: Settings, n_inputs: int, automatic: dict[str, float]) -> Reservoir | None:
    values = settings.left_open(automatic | {"n_units": TUNING.n_units, "leak_rate": None})
    n_units = (settings.reservoir | values)["n_units"]
    if "leak_rate" in values:
        # From the slowest rate up to 1, which a third of the units have.
        slowest = TUNING.slowest_leak
        values["leak_rate"] = np.minimum(np.geomspace(slowest, slowest**-0.5, n_units), 1)
    return settings.draw(n_inputs, include_inputs=False, **values) if n_units else None
