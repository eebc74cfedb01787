"""The direct strategy as a model of all targets, spread over shards of series."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from sklearn.utils.parallel import Parallel, delayed

from skreservoir._data.history import Changes
from skreservoir._data.panel import Panel, batches
from skreservoir._echo_state.base import is_auto
from skreservoir._echo_state.forecaster.direct.forecasts import TargetModel
from skreservoir._echo_state.forecaster.direct.stages import stages
from skreservoir._echo_state.forecaster.direct.training import fit_target
from skreservoir._echo_state.forecaster.settings import Settings
from skreservoir._forecasting.components import Components, Scenarios
from skreservoir._forecasting.model import Context
from skreservoir._forecasting.paths import Shocks
from skreservoir._progress import progress
from skreservoir._reservoir.blas import one_blas_thread
from skreservoir._saving.records import record
from skreservoir._typing import Floats, Ints

_SHARD_ROWS = 2**18


# The matrices are small, and BLAS threads more than double the time of a short fit.
@one_blas_thread()
def fit_direct(settings: Settings, history: Panel, context: Context) -> DirectModel:
    alpha = 1.0 if is_auto(settings.alpha) else float(settings.alpha)
    columns = range(history.y.shape[1])
    targets = tuple(fit_target(_only(history, i), settings, context, alpha) for i in columns)
    return DirectModel(targets, alpha, settings.n_jobs)


@record("direct")
class DirectModel:
    """Only shared weights are kept: each forecast smooths its series' recent history afresh."""

    targets: tuple[TargetModel, ...]
    alpha: float
    n_jobs: int | None

    def updated(self, history: Panel, changes: Changes) -> DirectModel:
        return self

    def predict(self, history: Panel, query: Panel) -> Floats:
        pairs = zip(self.targets, self._marginals(history, query, False), strict=True)
        return np.column_stack([target.uncertainty.points(part) for target, part in pairs])

    def predictive(self, history: Panel, query: Panel) -> DirectPredictive:
        return DirectPredictive(self.targets, self._marginals(history, query, True), query)

    def components(self, history: Panel, query: Panel, scenarios: Scenarios) -> Components:
        n_past, year = history.past.shape[1], self.targets[0].preparation.seasons.year
        parts = self._by_shard(
            stages, history, query, lambda series: (scenarios.select(series), n_past)
        )
        return Components(np.stack(list(map(np.hstack, parts)), axis=-1), (year,) if year else ())

    def _marginals(self, history: Panel, query: Panel, with_bands: bool) -> list[np.ndarray]:
        parts = self._by_shard(TargetModel.marginals, history, query, lambda _: (with_bands,))
        return list(map(np.concatenate, parts))

    @one_blas_thread()
    def _by_shard(
        self, method: Callable, history: Panel, query: Panel, others: Callable[[Ints], tuple]
    ) -> list[list[np.ndarray]]:
        """The results for each target and shard. `others` gives a shard's further arguments."""
        asked = np.flatnonzero(query.lengths)
        shards = [
            asked[run] for run in batches((history.lengths + query.lengths)[asked], _SHARD_ROWS)
        ]
        parallel = Parallel(self.n_jobs if len(shards) > 1 else 1, prefer="threads")
        return [
            parallel(
                delayed(method)(target, _only(history.select(s), i), query.select(s), *others(s))
                for s in progress(shards, "Forecasting")
            )
            for i, target in enumerate(self.targets)
        ]


@dataclass(frozen=True)
class DirectPredictive:
    targets: tuple[TargetModel, ...]
    marginals: list[np.ndarray]
    query: Panel

    def values(self, scores: Floats) -> Floats:
        pairs = enumerate(zip(self.targets, self.marginals, strict=True))
        return np.stack([t.uncertainty.values(part, scores[..., i]) for i, (t, part) in pairs], -1)

    def scores(self, shocks: Shocks) -> Floats:
        starts = self.query.bounds[:-1][self.query.lengths > 0]
        draws = [*(shocks.by_row() for _ in range(2)), *(shocks.by_series() for _ in range(3))]
        pairs = enumerate(zip(self.targets, self.marginals, strict=True))
        return np.stack(
            [
                t.uncertainty.scores(part, starts, *(d[..., i].T for d in draws))
                for i, (t, part) in pairs
            ],
            -1,
        )


def _only(panel: Panel, column: int) -> Panel:
    """One target, with the others among its past covariates."""
    if panel.y.shape[1] == 1:
        return panel
    others = np.delete(panel.y, column, axis=1)
    past = np.hstack([panel.past, others]) if panel.past.shape[1] else others
    return replace(panel, y=panel.y[:, column : column + 1], past=past)
