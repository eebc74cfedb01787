"""Leading indicators: past-only columns and other targets that y follows some steps later."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from skreservoir._data.panel import Panel
from skreservoir._reservoir.evidence import evidence_ridge
from skreservoir._saving.records import record
from skreservoir._smoothing.averages import fading_means
from skreservoir._typing import Floats, Ints

_MOST_TERMS = 8
_LEAST_SCORE = 4.0
_RATES = np.array([1.0, 0.02])


@record("leading")
class Leading:
    """Terms of a regression of y on `columns` of a panel's past covariates, at `lags`.

    `persistence` and `variance` are those of each column about its slow average.
    """

    columns: Ints
    lags: Ints
    coef: Floats
    persistence: Floats
    variance: Floats

    @classmethod
    def blank(cls) -> Leading:
        return cls(np.empty(0, np.int64), np.empty(0, np.int64), *np.empty((3, 0)))

    @classmethod
    def fit(
        cls, panel: Panel, isolated: Callable[[Floats], Floats], values: Floats, longest: int
    ) -> Leading:
        """`isolated` takes the level and the season out of columns."""
        if not panel.past.shape[1]:
            return cls.blank()
        relative = _relative(panel)
        rest = isolated(np.column_stack([np.nan_to_num(relative), values]))
        past, target = rest[:, :-1], rest[:, -1]
        place = panel.row_numbers
        lags = np.arange(1, min(longest, len(target) - 1) + 1)
        products = np.array([(target * (place >= lag))[lag:] @ past[:-lag] for lag in lags])
        noise = np.mean(target**2) * np.sqrt(panel.n_series) + 1e-300
        scores = np.abs(products) / np.sqrt(noise * (past**2).sum(axis=0) + 1e-300)
        best = np.argsort(-scores, axis=None)[:_MOST_TERMS]
        lag, columns = np.unravel_index(best[scores.flat[best] > _LEAST_SCORE], scores.shape)
        if not len(columns):
            return cls.blank()
        terms = np.column_stack(
            [np.roll(past[:, j], k) * (place >= k) for j, k in zip(columns, lags[lag], strict=True)]
        )
        unit = np.sqrt(np.mean(target**2) / np.mean(terms**2, axis=0))
        terms *= unit
        coef = evidence_ridge(
            terms.T @ terms / noise, target @ terms / noise, np.arange(len(unit))
        ).coef
        rows = np.arange(len(target))
        memories = (fading_means(relative[:, j], panel.bounds, _RATES, rows) for j in columns)
        departures = np.column_stack([each[:, 0] - each[:, 1] for each in memories])
        variance = np.mean(departures**2, axis=0) + 1e-300
        persistence = np.clip(np.mean(departures[1:] * departures[:-1], axis=0) / variance, 0, 1)
        return cls(columns, lags[lag], coef * unit, persistence, variance)

    def effects(
        self, panel: Panel, source: Ints, bounds: Ints, origins: Ints, leads: Ints
    ) -> tuple[Floats, Floats, Floats]:
        """The effect on each row; and at each lead from an origin, its mean and its deviation.

        The mean has a column for each past covariate.

        The windows at `bounds` hold the rows `source` of the panel. Past its lag, a term is not
        known yet, and returns to its slow average as an autoregression would.
        """
        past, rows = _relative(panel)[source], np.arange(len(source))
        earliest = np.repeat(bounds[:-1], np.diff(bounds))
        effect, variance = np.zeros(len(rows)), np.zeros(len(origins))
        mean = np.zeros((len(origins), past.shape[1]))
        terms = self.columns, self.lags, self.coef, self.persistence, self.variance
        for column, lag, coef, persistence, size in zip(*terms, strict=True):
            last, slow = fading_means(past[:, column], bounds, _RATES, rows).T
            effect += coef * last[np.maximum(rows - lag, earliest)]
            known = np.clip(origins + leads - lag, earliest[origins], origins)
            kept = persistence ** np.maximum(leads - lag, 0)
            mean[:, column] += coef * (slow[known] + kept * (last[known] - slow[known]))
            variance += coef**2 * size * (1 - kept**2)
        return effect, mean, np.sqrt(variance)


def _relative(panel: Panel) -> Floats:
    centred = panel.past - panel.by_row(panel.mean(panel.past))
    size = panel.mean(np.abs(panel.past))
    return centred / panel.by_row(np.where(size > 0, size, 1))
