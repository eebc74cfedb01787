"""Filtering and smoothing one target of a batch of series, given their variances."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from skreservoir._state_space import kalman
from skreservoir._state_space.structural import System
from skreservoir._typing import Bools, Floats, Ints

_OUTLIER = 1.7
"""Standard deviations from what the other rows imply, past which a row counts for less."""

_FEW_ROWS = 40
"""A short series shows its spread poorly, so its limit is higher by this over its length."""

_ROUNDS = 2
"""An outlier makes its neighbours look like outliers too, until it has been set aside."""

_LEAP = 10.0
"""The variance of a jump of the level: so far above a series' own that its size is free."""


class Design:
    """Rows as the linear part sees them. `y` is scaled, free of forcing, and NaN where asked.

    `shifts` has a row for each series, with the times at which its level is free to jump, or NaN.
    `own_noise` is a variance that each row has beside that of its series.
    """

    def __init__(
        self,
        system: System,
        bounds: Ints,
        time: Floats,
        basis: Floats,
        y: Floats,
        first_time: Floats,
        shifts: Floats,
    ) -> None:
        self.system, self.basis, self.y = system, basis, y
        self.bounds = bounds.copy()
        self.series = np.repeat(np.arange(len(bounds) - 1), np.diff(bounds))
        is_later = np.diff(self.series, prepend=-1) == 0
        self.gap = np.diff(time, prepend=0.0) * is_later
        # Random walks start at the first observation, and run away from it in both directions.
        since = time - first_time[self.series]
        self.elapsed = np.diff(np.maximum(since, 0), prepend=0.0) * is_later
        self.before = np.maximum(-since, 0)
        self.time, self.is_later = time, is_later
        self.own_noise: Floats | float = 0.0
        self.shift(shifts)

    def shift(self, shifts: Floats) -> None:
        """Put other shifts in the place of the present ones."""
        n_passed = np.zeros(len(self.time))
        for times in shifts.T[~np.isnan(shifts).all(axis=0)]:
            n_passed += self.time >= times[self.series]
        self.leaps = _LEAP * np.diff(n_passed, prepend=0.0) * self.is_later

    @property
    def forced(self) -> Floats:
        return self.basis[:, self.system.forcing]

    def force(self, forced: Floats) -> None:
        """Put another forcing in the place of the present one."""
        self.y = self.y + (self.forced - forced).sum(axis=1)
        self.basis[:, self.system.forcing] = forced

    def total(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.series, values, len(self.bounds) - 1)


class Filter:
    """The forward pass. `outlier_variance` adds to each row's noise."""

    def __init__(
        self, design: Design, log_variances: Floats, outlier_variance: Floats | float = 0.0
    ) -> None:
        self.design = design
        self.blocks = design.system.blocks.copy()
        self.outlier_variance = outlier_variance
        self.prior, self.process_noise, self.noise = design.system.variances(log_variances)
        self.row_noise = self.noise[design.series] + design.own_noise
        noise = np.where(np.isnan(design.y), np.inf, self.row_noise + outlier_variance)
        self.cross, self.signal = kalman.gains(
            design.bounds,
            design.gap,
            design.elapsed,
            design.leaps,
            design.basis,
            noise,
            self.blocks,
            self.prior,
            self.process_noise,
        )
        self.precision = 1 / (self.signal + noise)

    @property
    def variance(self) -> Floats:
        """Of each row, given the observations before it."""
        return self.signal + self.row_noise

    def simulated(self, rows: Ints, shocks: Floats) -> Floats:
        """Departures from the forecast in `rows`, which must come last in each series.

        `shocks` are standard normal, of shape (n_rows, n_paths).
        """
        errors = shocks / np.sqrt(self.precision[rows, None])
        design = self.design
        return kalman.forward(
            np.searchsorted(rows, design.bounds),
            design.gap[rows],
            design.basis[rows],
            self.blocks,
            self.cross[rows],
            self.precision[rows],
            errors,
            True,
        )[0]

    def whitened(self, columns: Floats, overwrite: bool = False) -> Floats:
        """The innovations of each column, in deviations."""
        errors = np.ascontiguousarray(columns) if overwrite else np.array(columns, order="C")
        kalman.whiten(*self._arrays, errors)
        return errors

    @cached_property
    def _pass(self) -> tuple[Floats, Floats]:
        return kalman.forward(*self._arrays, np.nan_to_num(self.design.y)[:, None].copy(), False)

    @property
    def _arrays(self) -> tuple[Ints, Floats, Floats, Floats, Floats, Floats]:
        design = self.design
        return design.bounds, design.gap, design.basis, self.blocks, self.cross, self.precision

    @property
    def innovations(self) -> Floats:
        """Each row less its forecast from the rows before. An asked row counts as 0."""
        return self._pass[0][:, 0]

    @property
    def last_states(self) -> Floats:
        """The mean state of each series after its last row."""
        return self._pass[1]

    def smoothed(self, with_states: bool = False) -> Smoothed:
        design, errors = self.design, self.innovations
        pull, shrink, costates, evidence = kalman.backward(
            design.bounds,
            design.gap,
            design.elapsed,
            design.basis,
            self.blocks,
            self.cross,
            self.precision,
            errors,
            with_states,
        )
        return Smoothed(self, errors, pull, shrink, costates, evidence)


@dataclass(frozen=True)
class Smoothed:
    """Both passes, over n rows of a state with d coordinates.

    Attributes
    ----------
    errors : ndarray of shape (n,)
        The innovations.
    pull, shrink : ndarray of shape (n,)
        What the later rows add to each row's mean, and take from its variance.
    costates : ndarray of shape (n, d)
        Durbin and Koopman's r. It has no rows unless it is kept for `states`.
    state_evidence : ndarray of shape (2, n_series, 2 * d)
        Squared scores seen and expected, for the prior variances and then the process noises.
    """

    filter: Filter
    errors: Floats
    pull: Floats
    shrink: Floats
    costates: Floats
    state_evidence: Floats

    def _deletion(self) -> tuple[Floats, Floats]:
        """Each row's error when it is left out, times that error's precision; and the precision."""
        precision = self.filter.precision
        return precision * (self.errors - self.pull), precision + precision**2 * self.shrink

    def loss(self) -> float:
        """The mean negative log likelihood of the observed rows, less a constant."""
        precision = self.filter.precision
        terms = precision * self.errors**2 - np.log(np.where(precision > 0, precision, 1))
        return float(terms.sum() / 2 / max(np.count_nonzero(precision), 1))

    def evidence(self) -> Floats:
        """Squared scores seen and expected for each variance: (2, n_series, 2 * d + 1)."""
        f = self.filter
        residual, precision = self._deletion()
        noise = np.stack([f.design.total(residual**2), f.design.total(precision)])
        evidence = np.concatenate([self.state_evidence, noise[..., None]], axis=2)
        return np.maximum(evidence, 0) * np.column_stack([f.prior, f.process_noise, f.noise])

    def outlier_variance(self, is_robust: Bools) -> Floats:
        """The further noise that would make each outlier an ordinary row."""
        residual, precision = self._deletion()
        precision = np.maximum(precision, 1e-300)
        design = self.filter.design
        n_rows = np.maximum(design.total(~np.isnan(design.y)), 1)
        limit = (_OUTLIER + _FEW_ROWS / n_rows)[design.series]
        excess = (residual / precision / limit) ** 2 - (
            1 / precision - self.filter.outlier_variance
        )
        return np.maximum(excess, 0) * is_robust[design.series]

    def moments(self) -> tuple[Floats, Floats]:
        """The mean and variance of an observation at each asked row."""
        f, design = self.filter, self.filter.design
        variance = np.maximum(f.signal - self.shrink, 0) + f.row_noise
        past = np.flatnonzero(design.before)
        process_noise = np.einsum(
            "ij,ij->i", design.basis[past] ** 2, f.process_noise[design.series[past]]
        )
        variance[past] += process_noise * design.before[past]
        return self.pull - self.errors, variance

    def states(self) -> Floats:
        f, design = self.filter, self.filter.design
        return kalman.smoothed_states(
            design.bounds,
            design.gap,
            design.elapsed,
            design.leaps,
            f.blocks,
            f.prior,
            f.process_noise,
            self.costates,
        )


def robust_filter(
    design: Design, log_variances: Floats, is_robust: Bools, suspected: Floats
) -> Filter:
    """A filter in which outliers count for less. The search starts from a `suspected` variance."""
    filtered = Filter(design, log_variances, suspected)
    for _ in range(_ROUNDS if is_robust.any() else 0):
        filtered = Filter(design, log_variances, filtered.smoothed().outlier_variance(is_robust))
    return filtered
