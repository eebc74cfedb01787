"""The readout that all series share: the reservoir sets the weight of each departure."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from skreservoir._echo_state.forecaster.direct.effects import N_BLOCKS, with_each_left_out
from skreservoir._features.tuning import TUNING
from skreservoir._saving.records import record
from skreservoir._typing import Floats, Ints

MOST_SPREADS = 6.0
"""The bound on a departure and on a correction."""

_MOST_STEPS = 8
# The absolute error is rounded off within about so many spreads of 0.
_SOFTNESS = 0.5


def bounded(spreads: np.ndarray) -> np.ndarray:
    return MOST_SPREADS * np.tanh(spreads / MOST_SPREADS)


def departure(other: Floats, forecast: Floats, spread: Floats) -> Floats:
    """From a forecast to another, in bounded spreads; 0 where the other is NaN."""
    return bounded(np.nan_to_num(other - forecast) / spread)


@dataclass(frozen=True)
class Features:
    """For each query: the `matrix` of the correction, and the `risks` that its error depends on."""

    matrix: np.ndarray
    risks: np.ndarray


def gated(
    departures: np.ndarray,
    n_local: int,
    trends: list[int],
    lead: Floats,
    states: np.ndarray,
    query: Floats,
    seed: int,
) -> np.ndarray:
    """Each departure, and then its products with the lead and with the reservoir's units.

    Each unit scales one departure: one of `trends` by its state at the origin, or one after
    the first `n_local` by its state after one more step, which takes in the `query`.
    """
    n_departures, n_units = departures.shape[1], states.shape[1]
    others = np.arange(n_local, n_departures)
    n_trend_units = n_units * len(trends) // (len(trends) + len(others))
    plain, gates = np.split(states, [n_trend_units], axis=1)
    shape = query.shape[1], gates.shape[1]
    weights = np.random.default_rng(seed).standard_normal(shape, np.float32)
    gates = np.tanh(gates + np.float32(query * 1.5 / np.sqrt(query.shape[1])) @ weights)
    columns = [departures, departures[:, n_local:] * lead[:, None].astype(np.float32)]
    for units, moves, size in (
        (plain, trends, TUNING.trend_gates),
        (gates, others, TUNING.query_gates),
    ):
        size *= np.sqrt(min(len(moves) / max(units.shape[1], 1), 1))
        scaled = np.float32(size) * departures
        columns.append(units * scaled[:, np.resize(moves, units.shape[1])])
    return np.hstack(columns)


@record("direct_readout")
class SharedReadout:
    """Coefficients of the correction in spreads, and of the log of the size of what is left."""

    coef: Floats
    risk_coef: Floats

    @classmethod
    def fit(
        cls,
        features: Features,
        errors: Floats,
        weights: Floats,
        blocks: Ints,
        alpha: float,
        for_mean: bool,
        worth: float,
    ) -> tuple[SharedReadout, Floats, Floats]:
        """Also returned are the errors of fits that left out their block, and their sizes."""
        coef, corrections = _regression(features.matrix, errors, weights, blocks, alpha, for_mean)
        errors = errors - np.clip(corrections, -MOST_SPREADS, MOST_SPREADS)
        risks = features.risks.astype(np.float64)
        weights = weights * worth / TUNING.row_weight
        risk_coef = _log_sizes(risks, np.minimum(np.abs(errors), 10), weights)
        return cls(coef, risk_coef), errors, np.exp(risks @ risk_coef)

    def __call__(self, features: Features) -> tuple[Floats, Floats]:
        """The correction, and the factor on the spread. No row depends on the others given."""
        correction = np.einsum("ij,j->i", features.matrix, self.coef)
        factor = np.exp(np.einsum("ij,j->i", features.risks, self.risk_coef))
        return np.clip(correction, -MOST_SPREADS, MOST_SPREADS), factor


def _regression(
    matrix: np.ndarray, errors: Floats, weights: Floats, blocks: Ints, alpha: float, for_mean: bool
) -> tuple[Floats, Floats]:
    """Ridge for the mean, or Newton steps towards the median while they gain on held-out blocks.

    The fit on all rows and those without each block run side by side, as columns.
    """
    roots = np.sqrt(weights, dtype=np.float32)[:, None]
    parts = (matrix[blocks == block] * roots[blocks == block] for block in range(N_BLOCKS))
    grams = with_each_left_out(np.array([part.T @ part for part in parts], np.float64))
    alpha += 1e-5 * grams[0].diagonal().max() + 1e-12  # Clear of single precision's rounding.
    factors = [cho_factor(gram + alpha * np.eye(len(gram)), check_finite=False) for gram in grams]
    counted = weights[:, None] * (blocks[:, None] != np.arange(-1, N_BLOCKS))
    held_out = np.arange(len(blocks)), blocks + 1
    coef, fitted = np.zeros((matrix.shape[1], len(grams))), np.zeros(counted.shape)
    for turn in range(1 if for_mean else _MOST_STEPS):
        rest = errors[:, None] - fitted
        # A quadratic with this curvature lies above the smoothed absolute error.
        curvature = counted if for_mean else counted * 1.2 / np.hypot(rest, _SOFTNESS)
        gradient = matrix.T @ np.float32(curvature * rest) - alpha * coef
        step = np.column_stack([cho_solve(*pair) for pair in zip(factors, gradient.T, strict=True)])
        change = matrix @ np.float32(step)
        if turn:
            bend = (curvature * change**2).sum(axis=0) + alpha * (step**2).sum(axis=0) + 1e-300
            length = 1.4 * (gradient * step).sum(axis=0) / bend
            step, change = length * step, length * change
            before, after = (weights @ np.abs(each[held_out]) for each in (rest, rest - change))
            if not after < (1 - TUNING.least_gain) * before:
                break
        coef, fitted = coef + step, fitted + change
    return coef[:, 0], fitted[held_out]


def _log_sizes(risks: Floats, sizes: Floats, weights: Floats) -> Floats:
    """A ridge-penalised gamma regression with a log link, by Fisher scoring."""
    inverse = np.linalg.inv(risks.T @ (risks * weights[:, None]) + np.eye(risks.shape[1]))
    coef = np.zeros(risks.shape[1])
    for _ in range(5):
        ratio = np.minimum(sizes / np.exp(risks @ coef), 8)
        coef += inverse @ (risks.T @ (weights * (ratio - 1)) - coef)
    return coef
