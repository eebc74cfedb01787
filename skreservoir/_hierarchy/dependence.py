"""Shocks that the items of a total share, on top of any that all series share."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.optimize import nnls
from scipy.special import ndtri

from skreservoir._forecasting.paths import Shocks, normal_streams
from skreservoir._hierarchy.structure import Hierarchy, indicator
from skreservoir._hierarchy.totals import ratio
from skreservoir._typing import Floats, Ints

# Spreads are matched at the ends of this band, where a few wild errors do not count.
_BAND = 0.8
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
                shared = self.mixing @ normal_streams(
                    rng, totals, np.full(len(totals), len(steps)), shape
                )
                draws += np.sqrt(shares) * np.moveaxis(shared[owner * len(steps) + step], -1, 0)
        return draws


def shared_variances(
    hierarchy: Hierarchy, errors: Floats, spreads: Floats, loadings: Floats, least: float
) -> Floats:
    """The `shares` of one target that give each level's totals the size of their backtest errors.

    Parameters
    ----------
    errors : ndarray of shape (n_totals, n_times)
        NaN where a total was not forecast.
    spreads : ndarray of shape (n_items, n_times) or (n_items, 1)
    loadings : ndarray of shape (n_items, n_factors)
        Of the factors that the paths have already.
    least : float
        The variance of the highest totals grows by at least this share.
    """
    n_levels = len(hierarchy.levels)
    gains, wanted = np.zeros((n_levels, n_levels)), np.zeros(n_levels)
    for i, level in enumerate(hierarchy.levels):
        summing, misses = indicator(hierarchy.groups[i]), errors[hierarchy.level_of_total == i]
        implied = summing @ (spreads**2 * np.maximum(1 - np.sum(loadings**2, axis=1), 0)[:, None])
        for factor in loadings.T:
            implied += (summing @ (spreads * factor[:, None])) ** 2
        implied = np.broadcast_to(implied, misses.shape)
        if not (used := (implied > 0) & np.isfinite(misses) & (misses != 0)).any():
            continue
        for j, other in enumerate(hierarchy.levels):
            cells = hierarchy.groups_by([*level, *other])
            owner = hierarchy.groups[i][np.unique(cells, return_index=True)[1]]
            alone = indicator(owner) @ (indicator(cells) @ spreads) ** 2
            gains[i, j] = ratio(alone, implied)[used].mean() - 1
        scores = np.abs(misses[used]) / np.sqrt(implied[used])
        wanted[i] = (np.quantile(scores, _BAND) / ndtri(0.5 + _BAND / 2)) ** 2 - 1
    top, floor = np.bincount(hierarchy.level_of_total).argmin(), np.zeros(n_levels)
    floor[top] = least / max(gains[top, top], 1)
    scale = np.maximum(wanted + 1, 1)
    # Levels that coincide would make the system singular.
    system = np.vstack([gains / scale[:, None], 1e-3 * np.eye(n_levels)])
    shares = floor + nnls(system, np.append((wanted - gains @ floor) / scale, 0 * floor))[0]
    return shares * _MOST_SHARED / max(shares.sum(), _MOST_SHARED)
