"""The direct strategy as a model of all targets, spread over shards of series."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
from scipy.special import ndtri
from sklearn.utils.parallel import delayed

from skreservoir._data.panel import Panel, batches
from skreservoir._echo_state.base import reservoir_of, seed_from
from skreservoir._echo_state.forecaster.direct.forecasts import Setup, TargetModel
from skreservoir._echo_state.forecaster.direct.readout import N_INPUTS
from skreservoir._echo_state.forecaster.direct.regressors import N_CLOCK_INPUTS
from skreservoir._echo_state.forecaster.direct.seasonality import Seasonality
from skreservoir._echo_state.forecaster.direct.training import (
    fit_target,
    in_parallel,
    with_shared_effects,
)
from skreservoir._echo_state.forecaster.direct.uncertainty import Predictive
from skreservoir._reservoir import Reservoir
from skreservoir._reservoir.blas import one_blas_thread
from skreservoir._saving.records import record
from skreservoir._time.calendar import Calendar
from skreservoir._typing import Floats, Ints

_ALPHA = 1.0
_SHARD_ROWS = 2**18
_CORRELATION_ROWS = 500
_CORRELATION_SERIES = 20

# What "auto" stands for in the reservoir that steers the readout, and in that of the regressors.
_STEERING = {
    "n_units": 100,
    "leak_rate": 0.05,
    "spectral_radius": 0.9,
    "input_scaling": 1.0,
    "bias_scaling": 0.3,
}
_RESPONDING = {
    "n_units": 200,
    "leak_rate": 0.05,
    "spectral_radius": 0.1,
    "input_scaling": 1.2,
    "bias_scaling": 1.0,
}


# The matrices are small, and BLAS threads more than double the time of a short fit.
@one_blas_thread()
def fit_direct(
    estimator: Any, history: Panel, calendar: Calendar, seasons: tuple[float, ...]
) -> DirectModel:
    """Fit the model that the estimator's parameters describe."""
    seed, n_regressors = seed_from(estimator.random_state), history.X.shape[1]
    alpha = _ALPHA if isinstance(estimator.alpha, str) else float(estimator.alpha)
    bare = Setup(
        Seasonality(seasons, calendar), _reservoir(estimator, N_INPUTS, _STEERING, seed), None
    )
    responding = None
    if n_regressors:
        responding = _reservoir(estimator, n_regressors + N_CLOCK_INPUTS, _RESPONDING, seed)
    targets = []
    for column in range(history.y.shape[1]):
        past = _only(history, column)
        setup = with_shared_effects(past, bare, responding)
        targets.append(fit_target(past, setup, alpha, estimator.solver, estimator.n_jobs))
    model = DirectModel(tuple(targets), np.eye(len(targets)), alpha, estimator.n_jobs)
    return replace(model, mixing=_mixing(model, history)) if len(targets) > 1 else model


@record("direct")
class DirectModel:
    """Only shared weights are kept: each forecast smooths its series' recent history afresh.

    Attributes
    ----------
    mixing : ndarray of shape (n_targets, n_targets)
        A square root of the correlation between the targets' one-step errors.
    alpha : float
        The ridge penalty that was used.
    """

    targets: tuple[TargetModel, ...]
    mixing: Floats
    alpha: float
    n_jobs: int | None

    def updated(self, history: Panel, n_seen: Ints) -> DirectModel:
        return self

    def predict(self, history: Panel, query: Panel) -> Floats:
        return np.hstack(self._answers(history, query, with_errors=False))

    def quantiles(self, history: Panel, query: Panel, levels: Floats) -> Floats:
        tables, scores = self._answers(history, query, with_errors=True), ndtri(levels)[:, None]
        pairs = zip(self.targets, map(Predictive.of, tables), strict=True)
        return np.stack([one.uncertainty.values(answers, scores) for one, answers in pairs], -1)

    def sample(
        self, history: Panel, query: Panel, n_paths: int, rng: np.random.Generator
    ) -> Floats:
        """The query holds consecutive steps."""
        starts, paths = query.bounds[:-1][query.lengths > 0], []
        tables = self._answers(history, query, with_errors=True)
        seeds = rng.integers(2**63, size=len(tables))
        for target, table, weights in zip(self.targets, tables, self.mixing, strict=True):
            draw = _mixed_normals(seeds, weights, n_paths)
            paths.append(target.uncertainty.paths(Predictive.of(table), starts, draw))
        return np.stack(paths, -1)

    def _answers(self, history: Panel, query: Panel, with_errors: bool) -> list[Floats]:
        asked = np.flatnonzero(query.lengths)
        shards = [
            asked[batch] for batch in batches((history.lengths + query.lengths)[asked], _SHARD_ROWS)
        ]
        tables = []
        for column, target in enumerate(self.targets):
            past = _only(history, column)
            tasks = (
                delayed(target.answer)(past.select(series), query.select(series), with_errors)
                for series in shards
            )
            tables.append(np.vstack(in_parallel(self.n_jobs if len(shards) > 1 else 1, tasks)))
        return tables


def _only(panel: Panel, column: int) -> Panel:
    return replace(panel, y=panel.y[:, column : column + 1])


def _reservoir(
    estimator: Any, n_inputs: int, automatic: dict[str, float], seed: int
) -> Reservoir | None:
    given = {name: getattr(estimator, name) for name in automatic}
    settings: dict[str, Any] = {
        name: automatic[name] if isinstance(value, str) else value for name, value in given.items()
    }
    if not settings["n_units"]:
        return None
    if isinstance(given["leak_rate"], str):
        # From the slowest rate up to 1, which a third of the units have.
        rates = np.geomspace(
            automatic["leak_rate"], automatic["leak_rate"] ** -0.5, settings["n_units"]
        )
        settings["leak_rate"] = np.minimum(rates, 1)
    return reservoir_of(estimator, n_inputs, seed=seed, include_inputs=False, **settings)


def _mixed_normals(seeds: Ints, weights: Floats, n_paths: int) -> Callable[[int], Floats]:
    """A source of normal numbers. Those with the same seeds correlate as their weights do."""
    streams = [
        (w, np.random.default_rng(seed)) for w, seed in zip(weights, seeds, strict=True) if w
    ]
    return lambda n: reduce(np.add, (w * rng.standard_normal((n, n_paths)) for w, rng in streams))


def _mixing(model: DirectModel, history: Panel) -> Floats:
    past = history.shard(0, min(history.n_series, _CORRELATION_SERIES))
    query = past.recent(_CORRELATION_ROWS)
    tables = np.stack(model._answers(past, query, with_errors=True), axis=-1)
    with np.errstate(invalid="ignore", divide="ignore"):
        errors = np.nan_to_num((query.y - tables[:, 0]) / tables[:, 1]).clip(-4, 4)
    covariance = errors.T @ errors + np.eye(errors.shape[1])
    norms = np.sqrt(covariance.diagonal())
    return np.linalg.cholesky(covariance / norms / norms[:, None])
