"""The uncertainty of a closed loop, from the errors of its free runs on held-out rows."""

from __future__ import annotations

import numpy as np

from skreservoir._forecasting.calibration import Calibration
from skreservoir._saving.records import record
from skreservoir._typing import Floats, Ints

# Two unrelated points of a series differ by this many standard deviations.
_LOST = np.sqrt(2)
_ENOUGH_ERRORS = 5


@record("free_run_errors")
class FreeRunErrors:
    """Errors in standard deviations of the series.

    Attributes
    ----------
    sizes : ndarray of shape (n_leads, n_targets)
        The root mean square error at each measured lead.
    patterns : ndarray of shape (n_runs, n_leads, n_targets)
        The errors of each run, scaled to unit length across runs. Random sums of them have the
        errors' correlations between leads and between targets.
    """

    sizes: Floats
    patterns: Floats
    calibration: Calibration

    @classmethod
    def fit(cls, errors: Floats) -> FreeRunErrors:
        """From errors of shape (n_runs, n_leads, n_targets), NaN where they are unknown."""
        counts = np.isfinite(errors).sum(axis=0)
        squares = np.nansum(errors**2, axis=0)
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

    def draw_scores(
        self, series: Ints, leads: Ints, n_paths: int, rng: np.random.Generator
    ) -> Floats:
        """Normal scores of shape (n_paths, n_rows, n_targets), correlated within a series."""
        stretch, place = np.divmod(leads - 1, len(self.sizes))
        groups, group = np.unique(series * (stretch.max() + 1) + stretch, return_inverse=True)
        scores = np.zeros((n_paths, len(leads), self.sizes.shape[1]))
        for pattern in self.patterns:
            scores += rng.standard_normal((n_paths, len(groups), 1))[:, group] * pattern[place]
        return scores

    def _size(self, leads: Ints) -> Floats:
        """Past the measured leads, errors grow as they did, until the forecast is lost."""
        n_leads, last = len(self.sizes), self.sizes[-1]
        beyond = np.maximum(leads[:, None] / n_leads, 1)
        rate = 2 * np.log(last / self.sizes[n_leads // 2])
        growth = np.maximum(rate * (beyond - 1), np.log(beyond) / 2)
        room = np.log(np.maximum(_LOST / last, 1))
        return self.sizes[np.minimum(leads, n_leads) - 1] * np.exp(np.minimum(growth, room))
