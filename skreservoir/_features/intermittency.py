"""Series that are often zero, such as the demand for a slow item."""

import numpy as np
from scipy.special import gammainccinv, ndtr

from skreservoir._data.panel import Panel
from skreservoir._features.tuning import TUNING
from skreservoir._typing import Bools, Floats

_MIN_SIZE_VARIANCE = 0.05
# Whole numbers that often come this near zero are counts, whose median is well under their mean.
_SMALL_COUNT, _SMALL_SHARE = 3, 0.01


def is_intermittent(panel: Panel) -> Bools:
    """For one target. Such a series needs its mean, so its large values must keep their weight."""
    y = panel.y[:, 0]
    return panel.mean(np.where(np.isnan(y), np.nan, y == 0)) >= TUNING.intermittent


def is_whole(panel: Panel) -> Bools:
    y = panel.y[:, 0]
    return panel.reduce(np.fmax, y - np.floor(y)) == 0


def is_count(panel: Panel) -> Bools:
    """For one target. Such series get summed, so their points should be means."""
    y = panel.y[:, 0]
    is_small = panel.mean(np.where(np.isnan(y), np.nan, y <= _SMALL_COUNT)) > _SMALL_SHARE
    return is_small & is_whole(panel) & (panel.reduce(np.fmin, y) >= 0)


def order_quantiles(mean: Floats, deviation: Floats, order_size: Floats, scores: Floats) -> Floats:
    """Demand that is either zero or of a gamma distribution, with this mean and deviation.

    It is taken at the normal `scores`, of shape (n, n_rows).
    """
    mean = np.maximum(mean / order_size, 1e-9)
    second_moment = (deviation / order_size) ** 2 + mean**2
    size = np.maximum(np.minimum(second_moment / mean / (1 + _MIN_SIZE_VARIANCE), 1), mean)
    shape = 1 / np.clip(second_moment / (mean * size) - 1, 1e-6, 4)
    tail = ndtr(-scores) * size / mean
    values, sold = np.zeros(scores.shape), np.nonzero(tail < 1)
    values[sold] = gammainccinv(shape[sold[1]], tail[sold])
    return values * order_size * size / shape
