"""From forecasts and spreads to quantiles and paths, calibrated on backtest errors."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import gammainccinv, ndtr

from skreservoir._echo_state.forecaster.direct.errors import ErrorProcess
from skreservoir._forecasting.calibration import Calibration
from skreservoir._saving.records import record
from skreservoir._typing import Floats, Ints

N_ANSWER_COLUMNS = 8

_PRIOR_ERRORS = 50
_PRIOR_PAIRS = 1000
_SLIGHT_CORRELATION = 0.03
_LONGEST_TOTAL = 28
_MAX_PAIR_DISTANCE = 4
_MIN_SIZE_VARIANCE = 0.05


@dataclass(frozen=True)
class Predictive:
    """Forecasts, with what their distributions need, in columns of one table.

    `order_size` is the mean of the values that are not zero, or 0 unless demand is intermittent.
    """

    forecast: Floats
    spread: Floats
    order_size: Floats
    lead: Ints
    process: ErrorProcess

    @classmethod
    def of(cls, table: Floats) -> Predictive:
        forecast, spread, order_size, lead, *process = np.ascontiguousarray(table.T)
        lead = np.maximum(lead, 1).astype(np.int64)
        return cls(forecast, spread, order_size, lead, ErrorProcess(*process))


@dataclass(frozen=True)
class BacktestErrors:
    """Backtest errors in spreads, and how often two from one origin had the same sign.

    `agreement` holds the number of such pairs, the sum of the products of their signs, and the
    sum that their error processes would give.
    """

    leads: Ints
    errors: Floats
    intermittent: np.ndarray
    agreement: Floats

    @classmethod
    def of(
        cls,
        origins: Ints,
        leads: Ints,
        errors: Floats,
        intermittent: np.ndarray,
        process: ErrorProcess,
    ) -> BacktestErrors:
        agreement = np.zeros(3)
        for distance in range(1, _MAX_PAIR_DISTANCE + 1):
            early, late = slice(-distance), slice(distance, None)
            paired = (origins[early] == origins[late]) & (leads[early] < leads[late])
            rows = np.flatnonzero(paired & (leads[late] <= _LONGEST_TOTAL) & ~intermittent[early])
            correlation = process.take(rows).correlation(leads[rows], leads[rows + distance])
            signs = np.sign(errors[rows] * errors[rows + distance])
            agreement += len(rows), signs.sum(), np.arcsin(correlation).sum() / (np.pi / 2)
        return cls(leads, errors, intermittent, agreement)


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
    """

    calibration: Calibration
    intermittent_deviation: float
    independent: float
    common: float

    @classmethod
    def fit(cls, trials: Sequence[BacktestErrors]) -> Uncertainty:
        leads, errors, intermittent = np.hstack(
            [np.empty((3, 0)), *([part.leads, part.errors, part.intermittent] for part in trials)]
        )
        smooth, intermittent_errors = errors[intermittent == 0], errors[intermittent == 1]
        # These errors come before the readout, which takes out their bias.
        smooth -= np.median(smooth) if len(smooth) else 0
        variance = (np.sum(intermittent_errors**2) + _PRIOR_ERRORS) / (
            len(intermittent_errors) + _PRIOR_ERRORS
        )

        n_pairs, *sums = sum((part.agreement for part in trials), np.zeros(3))
        measured, implied = np.sin(np.pi / 2 * np.array(sums) / max(n_pairs, 1))
        excess = (measured - implied) * n_pairs / (n_pairs + _PRIOR_PAIRS)
        return cls(
            calibration=Calibration.fit(leads[intermittent == 0], smooth),
            intermittent_deviation=float(np.sqrt(variance)),
            independent=float(np.clip(-excess / (implied + _SLIGHT_CORRELATION), 0, 1)),
            common=float(excess / (1 - implied) if excess > 0 else 0),
        )

    def values(self, answers: Predictive, scores: Floats) -> Floats:
        """y for normal `scores`, which broadcast to (n, n_rows)."""
        errors = self.calibration.warp(answers.lead.astype(np.float64), scores)
        values = answers.forecast + answers.spread * errors
        if (intermittent := answers.order_size > 0).any():
            values[:, intermittent] = _orders(
                answers.forecast[intermittent],
                self.intermittent_deviation * answers.spread[intermittent],
                answers.order_size[intermittent],
                np.broadcast_to(scores, values.shape)[:, intermittent],
            )
        return values

    def scores(self, answers: Predictive, starts: Ints, *draws: Floats) -> Floats:
        """Normal paths over consecutive steps, with a new series at each of `starts`."""
        innovations, fresh, offsets, tilts, common = draws
        scores = answers.process.scores(answers.lead, starts, innovations, offsets, tilts)
        scores *= np.sqrt(max(1 - self.independent - self.common, 0))
        return (scores + np.sqrt(self.independent) * fresh + np.sqrt(self.common) * common).T


def _orders(mean: Floats, deviation: Floats, order_size: Floats, scores: Floats) -> Floats:
    """Demand that is either zero or of a gamma distribution, with this mean and deviation."""
    mean = np.maximum(mean / order_size, 1e-9)
    second_moment = (deviation / order_size) ** 2 + mean**2
    size = np.maximum(np.minimum(second_moment / mean / (1 + _MIN_SIZE_VARIANCE), 1), mean)
    shape = 1 / np.clip(second_moment / (mean * size) - 1, 1e-6, 4)
    tail = ndtr(-scores) * size / mean
    values, sold = np.zeros(scores.shape), np.nonzero(tail < 1)
    values[sold] = gammainccinv(shape[sold[1]], tail[sold])
    return values * order_size * size / shape
