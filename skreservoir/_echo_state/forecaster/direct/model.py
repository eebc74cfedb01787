"""The direct strategy as a model of all targets, spread over shards of series."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from sklearn.utils.parallel import delayed

from skreservoir._data.history import Changes
from skreservoir._data.panel import Panel, batches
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
from skreservoir._echo_state.forecaster.settings import Settings, is_auto
from skreservoir._features.covariates import Encoding
from skreservoir._forecasting.model import Context
from skreservoir._forecasting.paths import Shocks
from skreservoir._reservoir import Reservoir
from skreservoir._reservoir.blas import one_blas_thread
from skreservoir._saving.records import record
from skreservoir._typing import Floats

_ALPHA = 1.0
_SHARD_ROWS = 2**18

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
def fit_direct(settings: Settings, history: Panel, context: Context) -> DirectModel:
    encoding = Encoding.fit(history, context.columns)
    history, seasons, calendar = encoding.dense(history), context.seasons, context.calendar
    n_regressors, alpha = (
        history.X.shape[1],
        _ALPHA if is_auto(settings.alpha) else float(settings.alpha),
    )
    bare = Setup(Seasonality(seasons, calendar), _reservoir(settings, N_INPUTS, _STEERING), None)
    responding = None
    if n_regressors:
        responding = _reservoir(settings, n_regressors + N_CLOCK_INPUTS, _RESPONDING)
    targets = []
    for column in range(history.y.shape[1]):
        past = _only(history, column)
        setup = with_shared_effects(past, bare, responding)
        targets.append(fit_target(past, setup, alpha, settings.solver, settings.n_jobs))
    return DirectModel(tuple(targets), encoding, alpha, settings.n_jobs)


@record("direct")
class DirectModel:
    """Only shared weights are kept: each forecast smooths its series' recent history afresh.

    Attributes
    ----------
    alpha : float
        The ridge penalty that was used.
    """

    targets: tuple[TargetModel, ...]
    encoding: Encoding
    alpha: float
    n_jobs: int | None

    def updated(self, history: Panel, changes: Changes) -> DirectModel:
        return self

    def predict(self, history: Panel, query: Panel) -> Floats:
        return np.hstack(self._answers(history, query, with_errors=False))

    def predictive(self, history: Panel, query: Panel) -> DirectPredictive:
        tables = self._answers(history, query, with_errors=True)
        return DirectPredictive(self.targets, list(map(Predictive.of, tables)), query)

    def _answers(self, history: Panel, query: Panel, with_errors: bool) -> list[Floats]:
        asked = np.flatnonzero(query.lengths)
        shards = [
            asked[batch] for batch in batches((history.lengths + query.lengths)[asked], _SHARD_ROWS)
        ]
        tables = []
        for column, target in enumerate(self.targets):
            past = _only(history, column)
            tasks = (
                delayed(target.answer)(
                    *map(self.encoding.dense, (past.select(series), query.select(series))),
                    with_errors,
                )
                for series in shards
            )
            tables.append(np.vstack(in_parallel(self.n_jobs if len(shards) > 1 else 1, tasks)))
        return tables


def _only(panel: Panel, column: int) -> Panel:
    return replace(panel, y=panel.y[:, column : column + 1])


@dataclass(frozen=True)
class DirectPredictive:
    targets: tuple[TargetModel, ...]
    parts: list[Predictive]
    query: Panel

    def values(self, scores: Floats) -> Floats:
        pairs = enumerate(zip(self.targets, self.parts, strict=True))
        return np.stack([t.uncertainty.values(part, scores[..., i]) for i, (t, part) in pairs], -1)

    def scores(self, shocks: Shocks) -> Floats:
        starts = self.query.bounds[:-1][self.query.lengths > 0]
        draws = [*(shocks.by_row() for _ in range(2)), *(shocks.by_series() for _ in range(3))]
        pairs = enumerate(zip(self.targets, self.parts, strict=True))
        return np.stack(
            [
                t.uncertainty.scores(part, starts, *(d[..., i].T for d in draws))
                for i, (t, part) in pairs
            ],
            -1,
        )


def _reservoir(settings: Settings, n_inputs: int, automatic: dict[str, float]) -> Reservoir | None:
    values = settings.left_open(automatic)
    n_units = (settings.reservoir | values)["n_units"]
    if "leak_rate" in values:
        # From the slowest rate up to 1, which a third of the units have.
        slowest = values["leak_rate"]
        values["leak_rate"] = np.minimum(np.geomspace(slowest, slowest**-0.5, n_units), 1)
    return settings.draw(n_inputs, include_inputs=False, **values) if n_units else None
