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


@record("leading")
class Leading:
    """Terms of a regression of y on `columns` of a panel's past covariates, at `lags`."""

    columns: Ints
    lags: Ints
    coef: Floats

    @classmethod
    def blank(cls) -> Leading:
        return cls(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))

    @classmethod
    def fit(
        cls, panel: Panel, isolated: Callable[[Floats], Floats], values: Floats, longest: int
    ) -> Leading:
        """`isolated` takes the level and the season out of columns."""
        if not panel.past.shape[1]:
            return cls.blank()
        rest = isolated(np.column_stack([np.nan_to_num(_relative(panel)), values]))
        past, target = rest[:, :-1], rest[:, -1]
        place = np.arange(len(target)) - panel.by_row(panel.bounds[:-1])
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
        return cls(columns, lags[lag], coef * unit)

    def departures(
        self, panel: Panel, source: Ints, bounds: Ints, origins: Ints, leads: Ints
    ) -> Floats:
        """What the terms that are known at each origin add, over their fast and slow averages.

        The windows at `bounds` hold the rows `source` of the panel.
        """
        if not len(self.coef):
            return np.empty((len(origins), 0))
        past, moves = _relative(panel)[source], np.zeros((len(origins), 2))
        for column, lag, coef in zip(self.columns, self.lags, self.coef, strict=True):
            # The smoothers have seen the term up to `lag` rows before the origin.
            first = bounds[np.searchsorted(bounds, origins, side="right") - 1]
            seen = fading_means(
                past[:, column], bounds, np.array([1.0, 0.02]), np.maximum(origins - lag, first)
            )
            value = past[np.clip(origins + leads - lag, first, origins), column]
            moves += (
                np.nan_to_num(coef * (value[:, None] - seen))
                * ((leads > 0) & (leads <= lag))[:, None]
            )
        return 2 * moves


def _relative(panel: Panel) -> Floats:
    size = panel.mean(np.abs(panel.past))
    return (panel.past - panel.by_row(panel.mean(panel.past))) / panel.by_row(
        np.where(size > 0, size, 1)
    )
