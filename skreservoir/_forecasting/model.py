"""What the base forecaster asks of a fitted model."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol, Self

from skreservoir._data.columns import Columns
from skreservoir._data.history import Changes
from skreservoir._data.panel import Panel
from skreservoir._time.calendar import Calendar
from skreservoir._typing import Floats

if TYPE_CHECKING:
    from skreservoir._forecasting.paths import Shocks


@dataclass(frozen=True)
class Context:
    """What a fit knows beside the panel.

    Attributes
    ----------
    seasons : tuple of float
        Cycle lengths in steps, shortest first.
    seasons_given : bool
        Whether the user set them, so that no others are looked for.
    is_repeat : bool
        Whether the forecaster is training again by itself, and not in `fit`.
    """

    calendar: Calendar
    columns: Columns
    seasons: tuple[float, ...]
    seasons_given: bool
    is_repeat: bool


class Model(Protocol):
    """An immutable record of what was learned. The estimator keeps the history beside it.

    Each series of the history has an observation of some target. A query has the same series in
    the same order, with no rows for those not asked about. Its times are distinct and sorted within
    a series, and may lie before, inside or after the history. Results are in the user's units, and
    a row of them depends on no other query row, nearby rows' regressors aside.
    """

    def updated(self, history: Panel, changes: Changes) -> Self:
        """The same weights, brought up to date with a history that has changed."""

    def predict(self, history: Panel, query: Panel) -> Floats:
        """Point forecasts of shape (n_rows, n_targets)."""

    def predictive(self, history: Panel, query: Panel) -> Predictive: ...


class Predictive(Protocol):
    """The predictive distribution of a query, as marginals and a Gaussian copula."""

    def values(self, scores: Floats) -> Floats:
        """y at standard normal `scores` of shape (n, n_rows, n_targets), rising with them."""

    def scores(self, shocks: Shocks) -> Floats:
        """Standard normal paths, with the dependence between the next steps of a series."""
