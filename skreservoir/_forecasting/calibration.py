"""Calibrating a model's uncertainty on its errors out of sample."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy.special import ndtr, stdtrit

from skreservoir._saving.records import record
from skreservoir._typing import Floats

_SCORES = np.linspace(-4, 4, 33)
_PRIOR_ERRORS, _PRIOR_FREEDOM = 8, 3
_PRIOR_ERRORS_IN_TAIL = 5


@record("calibration")
class Calibration:
    """Maps standard normal scores to errors, in units of the model's own standard deviation.

    `spreads` corrects that deviation at each of `leads`. `shape` holds the quantiles of the
    corrected errors at a fixed grid of normal scores.
    """

    leads: Floats
    spreads: Floats
    shape: Floats

    @classmethod
    def fit(cls, leads: np.ndarray, errors: Floats, worth: float = 1.0) -> Calibration:
        """From (actual - forecast) / deviation, each `leads` steps from its origin. NaN is skipped.

        With few errors the result leans on a Student t, and so is wide. Each error counts for
        `worth` of an independent one.
        """
        known = np.isfinite(errors)
        leads, errors = np.maximum(leads[known], 1), errors[known]
        bins = np.rint(2 * np.log2(leads)).astype(np.int64)
        counts = worth * np.bincount(bins, minlength=1)
        sizes = np.bincount(bins, np.minimum(np.abs(errors), 10), minlength=1) / np.sqrt(2 / np.pi)
        sizes *= worth
        overall = (sizes.sum() + _PRIOR_ERRORS) / (counts.sum() + _PRIOR_ERRORS)
        spreads = (sizes + 4 * _PRIOR_ERRORS * overall) / (counts + 4 * _PRIOR_ERRORS)
        used = counts > 0 if len(errors) else np.ones(1, bool)

        levels = ndtr(_SCORES)
        shape = stdtrit(min(_PRIOR_FREEDOM + counts.sum() / 4, 8), levels)
        if len(errors):
            in_tail = counts.sum() * np.minimum(levels, 1 - levels)
            weight = in_tail / (in_tail + _PRIOR_ERRORS_IN_TAIL)
            shape += weight * (np.quantile(errors / spreads[bins], levels) - shape)
        return cls(2 ** (np.flatnonzero(used) / 2), spreads[used], np.sort(shape))

    @classmethod
    def unchecked(cls, n_rows: float = np.inf) -> Calibration:
        """For a model with no errors out of sample, whose deviation rests on `n_rows`."""
        freedom = np.clip(n_rows - 1, 1, _PRIOR_FREEDOM)
        wider = stdtrit(freedom, 0.9) / stdtrit(_PRIOR_FREEDOM, 0.9)
        return replace(cls.fit(np.empty(0), np.empty(0)), spreads=np.array([wider]))

    def warp(self, leads: Floats, scores: Floats) -> Floats:
        """Calibrated errors for normal `scores`, rising with them. `leads` is broadcast."""
        return np.interp(leads, self.leads, self.spreads) * np.interp(scores, _SCORES, self.shape)
