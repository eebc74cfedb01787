"""What the base forecaster asks of a fitted model."""

from typing import Protocol, Self

import numpy as np

from skreservoir._data.panel import Panel
from skreservoir._typing import Floats, Ints


class Model(Protocol):
    """An immutable record of what was learned. The estimator keeps the history beside it.

    A query has the history's series in the same order, with no rows for those not asked about.
    Its times are distinct and sorted within a series, and may lie before, inside or after the
    history. Results are in the user's units, and a row of them depends on no other query row,
    earlier rows' regressors aside.
    """

    def updated(self, history: Panel, n_seen: Ints) -> Self:
        """The same weights, brought up to date with a longer history.

        Only the first ``n_seen[i]`` rows of series ``i`` were seen before. New series come
        last, with a count of 0.
        """

    def predict(self, history: Panel, query: Panel) -> Floats:
        """Point forecasts of shape (n_rows, n_targets)."""

    def quantiles(self, history: Panel, query: Panel, levels: Floats) -> Floats:
        """Shape (n_levels, n_rows, n_targets), rising with the level."""

    def sample(
        self, history: Panel, query: Panel, n_paths: int, rng: np.random.Generator
    ) -> Floats:
        """Joint paths of shape (n_paths, n_rows, n_targets)."""
