"""Shocks that the items of a total share, beyond those that the forecaster's own paths have."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.optimize import nnls

from skreservoir._forecasting.paths import Shocks, _streams
from skreservoir._hierarchy.structure import Hierarchy, indicator
from skreservoir._hierarchy.totals import ratio
from skreservoir._typing import Floats, Ints

_MOST_SHARED = 0.95


@dataclass(frozen=True)
class SharedShocks(Shocks):
    """Each series keeps its own distribution, and only its dependence on others changes.

    Attributes
    ----------
    groups : ndarray of shape (n_levels, n_series)
    shares : ndarray of shape (n_levels, n_targets)
        Of the variance, which comes from one draw for each total of a level.
    """

    groups: Ints
    shares: Floats

    def _draw(self, lengths: Ints, time: Floats) -> Floats:
        draws = super()._draw(lengths, time) * np.sqrt(1 - self.shares.sum(axis=0))
        shape = len(self.mixing), self.n_paths
        for groups, shares, rng in zip(
            self.groups, self.shares, self.rng.spawn(len(self.groups)), strict=True
        ):
            if shares.any():
                # Items are asked for the same times, so their nth rows share a draw.
                totals, owner = np.unique(np.repeat(groups, lengths), return_inverse=True)
                steps, step = np.unique(time, return_inverse=True)
                shared = self.mixing @ _streams(
                    rng, totals, np.full(len(totals), len(steps)), shape
                )
                draws += np.sqrt(shares) * np.moveaxis(shared[owner * len(steps) + step], -1, 0)
        return draws


def shared_variances(
    hierarchy: Hierarchy, errors: Floats, spreads: Floats, loadings: Floats
) -> Floats:
    """The `shares` of one target that give each level's totals the size of their backtest errors.

    `errors` and `spreads` have the shape (n_items, n_times), and are 0 where unobserved. `loadings`
    are those of the forecaster's own paths.
    """
    n_levels = len(hierarchy.levels)
    gains, wanted = np.zeros((n_levels, n_levels)), np.zeros(n_levels)
    for i, level in enumerate(hierarchy.levels):
        summing = indicator(hierarchy.groups[i])
        implied = summing @ (spreads**2 * np.maximum(1 - np.sum(loadings**2, axis=1), 0)[:, None])
        for factor in loadings.T:
            implied += (summing @ (spreads * factor[:, None])) ** 2
        if not (used := implied > 0).any():
            continue
        for j, other in enumerate(hierarchy.levels):
            cells = hierarchy.groups_by([*level, *other])
            owner = hierarchy.groups[i][np.unique(cells, return_index=True)[1]]
            alone = indicator(owner) @ (indicator(cells) @ spreads) ** 2
            gains[i, j] = ratio(alone, implied)[used].mean() - 1
        scores = np.abs(summing @ errors)[used] / np.sqrt(implied[used])
        wanted[i] = (np.quantile(scores, 0.8) / 1.2816) ** 2 - 1
    scale = np.maximum(wanted + 1, 1)
    shares = nnls(gains / scale[:, None], wanted / scale)[0] if gains.any() else 0 * wanted
    return shares * _MOST_SHARED / max(shares.sum(), _MOST_SHARED)
