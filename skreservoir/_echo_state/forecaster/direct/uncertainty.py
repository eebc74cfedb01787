"""From forecasts and spreads to quantiles and paths, calibrated on backtest errors."""

from __future__ import annotations

import numpy as np
from scipy.special import ndtri

from skreservoir._echo_state.forecaster.direct.errors import ErrorProcess
from skreservoir._echo_state.forecaster.direct.windows import Queries
from skreservoir._features.closures import scores_if_open, zero_if_closed
from skreservoir._features.intermittency import order_quantiles
from skreservoir._features.level_shifts import other_outcomes
from skreservoir._features.scaling import SCALING, from_scaled
from skreservoir._forecasting.calibration import Calibration
from skreservoir._saving.records import record
from skreservoir._typing import Bools, Floats, Ints

MARGINALS = [
    *SCALING,
    *((name, float) for name in ("location", "spread", "order_size", "closed")),
    *((name, float) for name in ("doubt", "lower", "upper")),
    *((name, bool) for name in ("is_whole", "is_count")),
    ("lead", int),
    ("process", float, (4,)),
]
"""The distribution of one row: a `location` and a `spread` on the scale of its series.

With the probability `closed` it is zero. With the probability `doubt` each, it lies `lower` or
`upper` from there. `order_size` is the mean of the values that are not zero, or 0 unless demand is
intermittent.
"""

# The error processes' own account counts for so many backtest errors, and pairs of them.
_PRIOR_ERRORS, _PRIOR_PAIRS = 50, 1000
_SLIGHT_CORRELATION = 0.03
_LONGEST_TOTAL = 28
_MAX_PAIR_DISTANCE = 4
_EVEN_SCORES = ndtri((np.arange(24) + 0.5) / 24)[:, None]


@record("direct_uncertainty")
class Uncertainty:
    """What the backtest showed about the spreads and the error processes.

    Attributes
    ----------
    calibration : Calibration
        For series that are not intermittent.
    intermittent_deviation : float
        The standard deviation of an intermittent series' errors, in spreads.
    independent, common : float
        The shares of a path's variance that come from fresh noise at each step, and from one
        draw for all steps. The error process gives the rest.
    median : float
        Of the errors, in spreads. The calibration is of the errors less this.
    """

    calibration: Calibration
    intermittent_deviation: float
    independent: float
    common: float
    median: float = 0.0

    @classmethod
    def unchecked(cls) -> Uncertainty:
        return cls(Calibration.unchecked(), 1.0, 0.0, 0.0)

    @classmethod
    def fit(
        cls, queries: Queries, errors: Floats, intermittent: Bools, process: ErrorProcess
    ) -> Uncertainty:
        """From backtest errors in spreads."""
        smooth, intermittent_errors = errors[~intermittent], errors[intermittent]
        median = float(np.median(smooth)) if len(smooth) else 0.0
        variance = (np.sum(intermittent_errors**2) + _PRIOR_ERRORS) / (
            len(intermittent_errors) + _PRIOR_ERRORS
        )

        n_pairs, *sums = _agreement(queries, errors * ~intermittent, process)
        measured, implied = np.sin(np.pi / 2 * np.array(sums) / max(n_pairs, 1))
        excess = (measured - implied) * n_pairs / (n_pairs + _PRIOR_PAIRS)
        return cls(
            calibration=Calibration.fit(
                queries.lead[~intermittent], smooth - median, queries.worth
            ),
            intermittent_deviation=float(np.sqrt(variance)),
            independent=float(np.clip(-excess / (implied + _SLIGHT_CORRELATION), 0, 1)),
            common=float(excess / (1 - implied) if excess > 0 else 0),
            median=median,
        )

    def values(self, marginals: np.ndarray, scores: Floats) -> Floats:
        """y for normal `scores` of shape (n, n_rows)."""
        rows = np.arange(len(marginals))
        scores, is_closed = scores_if_open(marginals["closed"], scores)
        errors = self.calibration.warp(marginals["lead"].astype(np.float64), scores)
        others = other_outcomes(marginals["doubt"], marginals["lower"], marginals["upper"], scores)
        values = from_scaled(
            marginals, rows, marginals["location"] + marginals["spread"] * errors + others
        )
        if (intermittent := marginals["order_size"] > 0).any():
            some = marginals[intermittent]
            deviation = self.intermittent_deviation * some["spread"] * some["unit"]
            orders = order_quantiles(
                some["unit"] * (1 + some["location"]),
                deviation,
                some["order_size"],
                scores[:, intermittent],
            )
            values[:, intermittent] = np.where(some["is_whole"], np.rint(orders), orders)
        return np.where(is_closed, 0, values)

    def points(self, marginals: np.ndarray) -> Floats:
        """The median; but for counts and intermittent demand, which get summed, the mean."""
        values = from_scaled(marginals, np.arange(len(marginals)), marginals["location"])
        if len(counts := np.flatnonzero(marginals["is_count"])):
            some = marginals[counts]
            errors = self.calibration.warp(some["lead"].astype(np.float64), _EVEN_SCORES)
            outcomes = from_scaled(
                marginals, counts, some["location"] + some["spread"] * (errors + self.median)
            )
            values[counts] = np.maximum(outcomes, 0).mean(axis=0)
        return zero_if_closed(marginals["closed"], values)

    def scores(self, marginals: np.ndarray, starts: Ints, *draws: Floats) -> Floats:
        """Normal paths over consecutive steps, with a new series at each of `starts`."""
        innovations, fresh, offsets, tilts, common = draws
        scores = ErrorProcess(*np.ascontiguousarray(marginals["process"].T)).scores(
            marginals["lead"], starts, innovations, offsets, tilts
        )
        scores *= np.sqrt(max(1 - self.independent - self.common, 0))
        return (scores + np.sqrt(self.independent) * fresh + np.sqrt(self.common) * common).T


def _agreement(queries: Queries, errors: Floats, process: ErrorProcess) -> Floats:
    """For pairs of errors from one origin: their number, and how far their signs agree, in fact
    and as their error processes imply."""
    origins, leads, agreement = queries.origin, queries.lead, np.zeros(3)
    for distance in range(1, _MAX_PAIR_DISTANCE + 1):
        early, late = slice(-distance), slice(distance, None)
        paired = (origins[early] == origins[late]) & (leads[early] < leads[late])
        rows = np.flatnonzero(paired & (leads[late] <= _LONGEST_TOTAL) & (errors[early] != 0))
        correlation = process.take(rows).correlation(leads[rows], leads[rows + distance])
        signs = np.sign(errors[rows] * errors[rows + distance])
        agreement += len(rows), signs.sum(), np.arcsin(correlation).sum() / (np.pi / 2)
    return agreement
