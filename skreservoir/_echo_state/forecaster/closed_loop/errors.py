"""The uncertainty of a closed loop, from the errors of its free runs on held-out rows."""

from __future__ import annotations

import numpy as np
from scipy.special import ndtri

from skreservoir._data.panel import ranges
from skreservoir._forecasting.calibration import Calibration
from skreservoir._saving.records import record
from skreservoir._typing import Floats, Ints

# Two unrelated points of a series differ by this many standard deviations.
_LOST = np.sqrt(2)
_ENOUGH_ERRORS = 5
_USUAL = 0.8
# There are fewer runs than leads, so their correlations need this share of independent noise.
_OWN = 1e-3


@record("free_run_errors")
class FreeRunErrors:
    """Errors in standard deviations of the series.

    Attributes
    ----------
    sizes : ndarray of shape (n_leads, n_targets)
        At each measured lead, the deviation of a normal law that matches the usual errors.
    patterns : ndarray of shape (n_runs, n_leads, n_targets)
        The errors of each run, scaled to unit length across runs. Their products are the
        errors' correlations between leads.
    """

    sizes: Floats
    patterns: Floats
    calibration: Calibration

    @classmethod
    def fit(cls, errors: Floats) -> FreeRunErrors:
        """From errors of shape (n_runs, n_leads, n_targets), NaN where they are unknown."""
        counts = np.isfinite(errors).sum(axis=0)
        errors = errors if len(errors) else np.full((1, *errors.shape[1:]), np.nan)
        # A few runs meet a rare part of the attractor, and would set a mean square by themselves.
        usual = np.nanquantile(np.where(counts, np.abs(errors), 0), _USUAL, axis=0)
        squares = counts * (usual / ndtri((1 + _USUAL) / 2)) ** 2
        squares = np.where(squares, squares, np.nansum(errors**2, axis=0))
        # Too few errors say little, so the rest are taken to be those of a lost forecast.
        lacking = np.maximum(_ENOUGH_ERRORS - counts.max(), 0)
        sizes = np.sqrt((squares + lacking * _LOST**2) / np.maximum(counts + lacking, 1))
        sizes = np.maximum(np.maximum.accumulate(sizes), 1e-15)
        patterns = np.concatenate([np.nan_to_num(errors), [squares == 0]])
        patterns /= np.linalg.norm(patterns, axis=0)
        leads = np.broadcast_to(np.arange(1.0, len(sizes) + 1)[:, None], errors.shape)
        return cls(sizes, patterns, Calibration.fit(leads.ravel(), (errors / sizes).ravel()))

    def at(self, leads: Ints, scores: Floats) -> Floats:
        """The errors for normal `scores`, which broadcast to (..., n_rows, n_targets)."""
        return self._size(leads) * self.calibration.warp(leads[:, None].astype(np.float64), scores)

    def correlated(self, draws: Floats, lengths: Ints) -> Floats:
        """Independent `draws` for the next `lengths` rows of each series, given the errors'
        correlation between leads. Their shape is (n_paths, n_rows, n_targets)."""
        n_leads = min(len(self.sizes), lengths.max())
        place = ranges(0 * lengths, lengths) % n_leads
        stretch = np.cumsum(place == 0) - 1
        scores, table = np.empty(draws.shape), np.zeros((len(draws), stretch[-1] + 1, n_leads))
        for target, pattern in enumerate(self.patterns[:, :n_leads].T):
            # A triangular root keeps a shorter horizon the start of a longer one.
            root = np.linalg.cholesky((pattern @ pattern.T + _OWN * np.eye(n_leads)) / (1 + _OWN))
            table[:, stretch, place] = draws[..., target]
            scores[..., target] = (table @ root.T)[:, stretch, place]
        return scores

    def _size(self, leads: Ints) -> Floats:
        """Past the measured leads, errors grow as they did, until the forecast is lost."""
        n_leads, last = len(self.sizes), self.sizes[-1]
        beyond = np.maximum(leads[:, None] / n_leads, 1)
        rate = 2 * np.log(last / self.sizes[n_leads // 2])
        growth = np.maximum(rate * (beyond - 1), np.log(beyond) / 2)
        room = np.log(np.maximum(_LOST / last, 1))
        return self.sizes[np.minimum(leads, n_leads) - 1] * np.exp(np.minimum(growth, room))
