"""Learning the readout from forecasts that are backtest at earlier cuts of the history."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import reduce

import numpy as np
from sklearn.utils.parallel import Parallel, delayed

from skreservoir._data.panel import Panel
from skreservoir._echo_state.forecaster.direct.errors import ErrorProcess
from skreservoir._echo_state.forecaster.direct.folds import Folds, backtest_folds, sampled
from skreservoir._echo_state.forecaster.direct.forecasts import Setup, TargetModel
from skreservoir._echo_state.forecaster.direct.local import local_forecast
from skreservoir._echo_state.forecaster.direct.readout import Features, n_features
from skreservoir._echo_state.forecaster.direct.regressors import Response
from skreservoir._echo_state.forecaster.direct.uncertainty import BacktestErrors, Uncertainty
from skreservoir._echo_state.forecaster.direct.windows import Windows
from skreservoir._features.outliers import without_outliers
from skreservoir._reservoir import Accumulator, Moments, Reservoir

_MAX_SHARED_ROWS = 100_000
_SOFTNESS = 0.5
_STEP = 1.2
_NO_SPREAD = 1e-7
_MAX_ERROR = 30.0
_MAX_INTERMITTENT_ERROR = 8.0


def with_shared_effects(history: Panel, setup: Setup, reservoir: Reservoir | None) -> Setup:
    """Add the response to regressors, which `reservoir` bends, and the panel's profiles.

    Both come from the recent rows of a bounded set of series.
    """
    has_regressors, effect = history.X.shape[1] > 0, np.zeros(1)
    if history.n_series == 1 and not has_regressors:
        return setup
    lengths = np.minimum(history.lengths, min(8 * setup.window_rows, _MAX_SHARED_ROWS))
    series = np.flatnonzero(sampled(history.n_series, _MAX_SHARED_ROWS / lengths.sum()))
    panel = history.stretches((history.bounds[1:] - lengths)[series], lengths[series])
    windows = Windows(without_outliers(panel, setup.cycles.seasons), lengths[series])
    response = None
    if has_regressors:
        cycles = setup.cycles.at(panel.time)
        response = Response.fit(reservoir, windows, cycles)
        effect = response.shared(windows, panel.X, cycles)[:, 0]
    return Setup(setup.cycles.pooled(windows, effect), setup.reservoir, response)


def fit_target(
    history: Panel, setup: Setup, alpha: float, solver: str, n_jobs: int | None
) -> TargetModel:
    """The work is bounded whatever the size of `history`, and its split ignores `n_jobs`."""
    tasks = (
        delayed(_statistics)(part, setup, alpha, solver) for part in backtest_folds(history, setup)
    )
    results = in_parallel(n_jobs, tasks)
    coef = np.zeros((2, n_features(setup.reservoir)))
    for intermittent in (0, 1):
        if parts := [moments[intermittent] for moments, _ in results if intermittent in moments]:
            coef[intermittent] = (
                reduce(Moments.merged, parts).solve(alpha, fit_intercept=False).coef[0]
            )
    return TargetModel(setup, coef, Uncertainty.fit([trials for _, trials in results]))


def in_parallel(n_jobs: int | None, tasks: Iterator[tuple]) -> list:
    return Parallel(n_jobs, prefer="threads")(tasks)


def _statistics(
    folds: Folds, setup: Setup, alpha: float, solver: str
) -> tuple[dict[int, Moments], BacktestErrors]:
    """One shard's moments for smooth series (0) and for intermittent ones (1), and its errors."""
    windows, queries = folds.windows, folds.queries
    # The panel's profiles have seen the answers, so a backtest does without them.
    local = local_forecast(windows, queries, replace(setup.cycles, shared=()), setup.response)
    first_origins = windows.panel.bounds[:-1] + windows.n_known - 1
    features = Features.of(setup.reservoir, windows, queries, local, first_origins).matrix()
    window = windows.owner[queries.origin]
    errors = (windows.y[queries.target] / windows.size[window] - local.forecast) / local.spread
    intermittent, varies = (
        windows.intermittent[window],
        (windows.zeros[window] < 1) & (local.spread > _NO_SPREAD),
    )

    errors = np.clip(
        errors, -_MAX_ERROR, np.where(intermittent, _MAX_INTERMITTENT_ERROR, _MAX_ERROR)
    )
    # Least squares on this bounded score is one Newton step on the absolute error.
    scores = np.where(intermittent, errors, _STEP * errors / np.hypot(errors, _SOFTNESS))
    moments = {}
    for group in np.unique(intermittent[varies]):
        rows = varies & (intermittent == group)
        accumulator = Accumulator(features.shape[1], 1, solver=solver, alpha=alpha)
        accumulator.add(features[rows], scores[rows], folds.weights[rows])
        moments[int(group)] = accumulator.moments()
    rows = varies & folds.typical
    process = ErrorProcess(*local.process[window[rows]].T)
    origins, leads = queries.origin[rows], queries.lead[rows]
    return moments, BacktestErrors.of(origins, leads, errors[rows], intermittent[rows], process)
