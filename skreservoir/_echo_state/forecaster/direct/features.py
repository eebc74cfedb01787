"""From rows to the readout's features, the same way in the backtest and in a forecast."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from skreservoir._data.panel import Panel, bounds_of, ranges
from skreservoir._echo_state.forecaster.direct.effects import Effects
from skreservoir._echo_state.forecaster.direct.hourly import hourly_forecasts
from skreservoir._echo_state.forecaster.direct.local import TRENDS, LocalForecast, local_forecast
from skreservoir._echo_state.forecaster.direct.own import own_coefficients, recent_slopes
from skreservoir._echo_state.forecaster.direct.readout import Features, bounded, gated
from skreservoir._echo_state.forecaster.direct.windows import Queries, Windows
from skreservoir._features.isolation import Isolation
from skreservoir._features.leading import Leading
from skreservoir._features.preparation import Prepared
from skreservoir._features.seasons import clock
from skreservoir._features.year import Year
from skreservoir._forecasting.backtest import Folds
from skreservoir._reservoir import Reservoir
from skreservoir._saving.records import record
from skreservoir._typing import Bools, Floats, Ints

EVENTS, COVARIATES, YEAR = range(3)

# These bound the work: rows that drive the reservoir up to an origin, and covariates whose recent
# slopes are followed.
_WARM_UP_ROWS = 16
_MOST_SLOPES = 4


@dataclass(frozen=True)
class Ahead:
    """What is known of the target of each query: see `AdjustedRows.at`."""

    parts: Floats
    X: Floats
    is_event: Bools
    is_holiday: Floats

    @classmethod
    def stack(cls, variants: Sequence[Ahead]) -> Ahead:
        """With a second axis over variants of the same queries."""
        fields = zip(*(vars(each).values() for each in variants), strict=True)
        return cls(*(np.stack(values, axis=1) for values in fields))

    def take(self, queries: Any) -> Ahead:
        return Ahead(*(values[queries] for values in vars(self).values()))


@dataclass(frozen=True)
class AdjustedRows:
    """Rows with their effects: of events, of covariates and of the year, as columns of `parts`."""

    rows: Prepared
    parts: Floats

    @cached_property
    def values(self) -> Floats:
        return self.rows.values - sum(self.parts.T)

    def at(self, targets: Ints) -> Ahead:
        rows, events = self.rows, self.rows.events
        return Ahead(
            self.parts[targets],
            rows.X[targets],
            events.keys[targets] >= 0,
            events.is_holiday[targets],
        )


@record("direct_featuriser")
class Featuriser:
    """All that is learned before the readout.

    Attributes
    ----------
    has_part : ndarray of shape (3,)
        Whether training saw an effect of events, of covariates and of the year.
    main : ndarray of shape (n_main,)
        The features of the covariates for which each window gets an effect of its own.
    own_variance : ndarray of shape (3 + n_main,)
        The prior of those, after that of its multiples of the shared effects and of any holiday.
    profiles : tuple of ndarray
        The panel's profile of each season, or nothing.
    """

    effects: Effects | None
    year: Year | None
    reservoir: Reservoir | None
    longest_lead: int
    seed: int
    has_part: Bools
    main: Ints
    own_variance: Floats
    leading: Leading
    profiles: tuple[Floats, ...] = ()

    def adjusted(self, rows: Prepared) -> AdjustedRows:
        effects = self.effects.parts(rows) if self.effects else np.zeros((len(rows.X), 2))
        return with_year(rows, effects, self.year)

    def features(
        self,
        adjusted: AdjustedRows,
        folds: Folds,
        fold: Ints,
        queries: Queries,
        known: Ahead,
    ) -> tuple[LocalForecast, Features]:
        """`queries` are in rows of the adjusted panel, sorted by their `fold` and origin."""
        rows, seasons, lengths = adjusted.rows, adjusted.rows.seasons, folds.stops - folds.starts
        source, bounds, target = ranges(folds.starts, lengths), bounds_of(lengths), queries.target
        y = adjusted.values[source, None]
        panel = Panel(bounds, rows.panel.time[source], y, rows.X[source, :0])
        windows = Windows(panel, folds.cuts - folds.starts, rows.is_intermittent[folds.series])
        shift = (bounds[:-1] - folds.starts)[fold]
        inside = Queries(queries.origin + shift, target + shift, queries.lead)
        cycles = seasons.at(panel.time)

        past, ahead = adjusted.parts[source], known.parts.copy()
        past_X, ahead_X = rows.X[:, self.main][source], known.X[:, self.main]
        if self.effects:
            # Each window's own effects come out of its past, and go into its targets.
            columns = own_columns(past, rows.events.is_holiday[source], past_X)
            isolation = Isolation.of(panel, windows.known, cycles)
            coef = own_coefficients(windows, isolation, columns, self.own_variance)
            kinds = np.eye(3)[[EVENTS, COVARIATES, EVENTS, *[COVARIATES] * len(self.main)]]
            own = (columns * panel.by_row(coef)) @ kinds
            planned = own_columns(ahead, known.is_holiday, ahead_X)
            ahead += (planned * coef[fold]) @ kinds
            past += own
            windows = windows.with_y(windows.y - own.sum(axis=1))
        led: Floats = np.zeros((len(target), 0))
        if len(self.leading.coef):
            effect, means, unknown = self.leading.effects(
                rows.panel, source, bounds, inside.origin, inside.lead
            )
            windows = windows.with_y(windows.y - effect)
            mean = means.sum(axis=1)
            led = 0.5 * (mean[:, None] - windows.fading_means(effect, np.array([0.1]), inside))
        power = rows.scaling["power"][folds.series]
        local = local_forecast(windows, inside, seasons, cycles, self.profiles, power)
        if len(self.leading.coef):
            spread = np.hypot(local.spread, np.sqrt(2 / np.pi) * unknown)
            local = replace(local, forecast=local.forecast + mean, spread=spread, led=means)

        # The ways in which the readout may move the forecast.
        rate = np.array([1.5 / max(seasons.longest, 7)])
        changes = ahead.copy()
        for part in np.flatnonzero([each.any() for each in past.T]):
            changes[:, part] -= windows.fading_means(past[:, part], rate, inside)[:, 0]
        moves = [0.5 * changes[:, self.has_part], led]
        if self.reservoir:
            moves += self._memories(windows, inside, local, cycles)
        if self.reservoir and self.effects and self.effects.has_covariates:
            seen = np.column_stack([past[:, COVARIATES], past_X[:, :_MOST_SLOPES]])
            planned = np.column_stack([ahead[:, COVARIATES], ahead_X[:, :_MOST_SLOPES]])
            moves += recent_slopes(
                windows, inside, local, seen, planned, seasons.day, self._rates[[0, 2]]
            )
        departures = np.column_stack([*local.departures.values(), *moves])
        departures = bounded((departures / local.spread[:, None]).astype(np.float32))

        # The log of the lead, from -1 to 1.
        lead = 2 * np.minimum(np.log(np.abs(queries.lead)) / np.log(self.longest_lead + 1), 1) - 1
        # Errors depend on the hour at which a forecast starts, as at the end of an auction's day.
        hands = (
            clock(rows.cycles, target),
            clock(rows.cycles, queries.origin)[:, : 2 * (seasons.day > 1)],
        )
        calendar = np.column_stack([*hands, known.is_event, known.is_holiday])
        effects = changes / local.spread[:, None]
        risks = np.column_stack(
            [
                np.ones(len(lead)),
                lead,
                lead**2,
                local.unrest,
                local.unrest * lead[:, None],
                calendar / 2,
                np.log1p(np.abs(effects)),
                np.tanh(effects / 3),
                local.traits[fold] / 2,
                np.log1p(np.abs(departures).mean(axis=1)),
                np.tanh(local.height + changes.sum(axis=1)),
            ]
        )
        states = self._states(windows, local, inside.origin)
        query = np.column_stack([2 * lead, calendar, ahead_X / 2])
        trends = [list(local.departures).index(name) for name in TRENDS]
        matrix = gated(departures, len(local.departures), trends, lead, states, query, self.seed)
        forecast = local.forecast + ahead.sum(axis=1)
        return replace(local, forecast=forecast), Features(matrix, risks.astype(np.float32))

    def hourly(
        self, adjusted: AdjustedRows, queries: Queries, known: Ahead, alpha: float
    ) -> Floats:
        """The readouts by time of day, which weigh the effects afresh, for a stack of variants."""
        rows, main = adjusted.rows, self.main[:_MOST_SLOPES]
        parts = np.flatnonzero(self.has_part[:YEAR])
        past = np.column_stack([rows.values, rows.X[:, main], adjusted.parts[:, parts]])
        ahead = np.concatenate([known.X[..., main], known.parts[..., parts]], axis=2)
        return hourly_forecasts(rows.panel, past, ahead, queries, rows.seasons.day, alpha)

    @property
    def _rates(self) -> Floats:
        """The leak rates of the linear memories, which span those of the reservoir."""
        assert self.reservoir is not None
        return np.geomspace(self.reservoir.leak.min() / 2, self.reservoir.leak.max(), 5)

    def _memories(
        self, windows: Windows, queries: Queries, local: LocalForecast, cycles: list
    ) -> list[Floats]:
        """Fading averages of the series at the target's place in each season, less its level."""
        rates = self._rates[2:]
        level = windows.fading_means(local.adjusted, rates[:1], queries)
        return [
            0.3 * (windows.fading_means(local.adjusted, rates, queries, cycle.bins) - level)
            for cycle in cycles
            if cycle.evolving
        ]

    def _states(self, windows: Windows, local: LocalForecast, origins: Ints) -> np.ndarray:
        """The reservoir's state once it has followed the innovations up to each origin."""
        if not self.reservoir:
            return np.empty((len(origins), 0), np.float32)
        origins, origin = np.unique(origins, return_inverse=True)
        window = windows.owner[origins]
        starts = np.maximum(origins + 1 - _WARM_UP_ROWS, windows.panel.bounds[window])
        lengths = origins + 1 - starts
        traits = np.repeat(local.traits[window], lengths, axis=0)
        inputs = np.column_stack([1.5 * local.innovations[ranges(starts, lengths)], traits])
        states = self.reservoir.advance(inputs, bounds_of(lengths)).astype(np.float32)
        return (np.hstack([states, states**2]) if self.reservoir.squared else states)[origin]


def with_year(rows: Prepared, effects: Floats, year: Year | None) -> AdjustedRows:
    parts = np.column_stack([effects, np.zeros(len(effects))])
    if year:
        parts[:, YEAR] = year.shape(rows.panel, rows.values - sum(effects.T) - rows.seasonal)
    return AdjustedRows(rows, parts)


def own_columns(parts: Floats, is_holiday: Floats, X: Floats) -> Floats:
    return np.column_stack([parts[:, :YEAR], is_holiday, X])
