"""What the base forecaster asks of a fitted model."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol, Self

from skreservoir._data.columns import Columns
from skreservoir._data.history import Changes
from skreservoir._data.panel import Panel
from skreservoir._features.covariates import Encoding
from skreservoir._features.events import Events
from skreservoir._features.preparation import Preparation
from skreservoir._features.seasons import Seasons
from skreservoir._time.calendar import Calendar
from skreservoir._typing import Floats

if TYPE_CHECKING:
    from skreservoir._forecasting.paths import Shocks


@dataclass(frozen=True)
class Context:
    """What a fit knows beside the panel.

    Attributes
    ----------
    season_lengths : tuple of float
        Cycle lengths in steps, shortest first.
    seasons_given : bool
        Whether the user set them, so that no others are looked for.
    is_repeat : bool
        Whether the forecaster is training again by itself, and not in `fit`.
    regions : tuple of str
        The codes of the holidays: one, or one for each category of the static `region_column`.
    """

    calendar: Calendar
    columns: Columns
    season_lengths: tuple[float, ...]
    seasons_given: bool
    is_repeat: bool
    regions: tuple[str, ...]
    region_column: int | None

    @property
    def seasons(self) -> Seasons:
        return Seasons.of(self.season_lengths, self.calendar, self.seasons_given)

    def preparation(self, history: Panel) -> Preparation:
        """With the named holidays, and before any event or closure is found in the data."""
        events = Events.named(self.calendar, self.regions, self.region_column, history)
        return Preparation(Encoding.fit(history, self.columns), self.seasons, events)


class Model(Protocol):
    """An immutable record of what was learned. The estimator keeps the history beside it.

    Each series of the history has an observation of some target. A query has the same series in
    the same order, with no rows for those not asked about. Its times are distinct and sorted within
    a series, and may lie before, inside or after the history. Results are in the user's units, and
    a row of them depends on no other query row, nearby rows' regressors aside.

    A model that is a sum of parts also has a method ``components``, which `components_of` calls.
    """

    def updated(self, history: Panel, changes: Changes) -> Self:
        """The same weights, brought up to date with a history that has changed."""

    def predict(self, history: Panel, query: Panel) -> Floats:
        """Point forecasts of shape (n_rows, n_targets)."""

    def predictive(self, history: Panel, query: Panel) -> Predictive: ...


def is_population(model: Model) -> bool:
    """Whether its series are runs of one system, in the same units.

    Such a model also answers for series and targets with no observation. They share their bounds.
    """
    return bool(getattr(model, "shares_units", False))


class Predictive(Protocol):
    """The predictive distribution of a query, as marginals and a Gaussian copula."""

    def values(self, scores: Floats) -> Floats:
        """y at standard normal `scores` of shape (n, n_rows, n_targets), rising with them."""

    def scores(self, shocks: Shocks) -> Floats:
        """Standard normal paths, with the dependence between the next steps of a series."""
