"""How large a series' innovations are now, against their size in training."""

import numpy as np
from scipy.special import softmax

from skreservoir._data.panel import Panel
from skreservoir._state_space.inference import Filter
from skreservoir._typing import Floats

_WINDOWS = np.arange(8, 513)
_FLOOR = 0.01
"""In deviations. It keeps an error that is nearly zero by chance from having a huge log."""

_ROW_VARIANCE = 2.5
"""That of the log size of a Gaussian error, doubled since large errors come in clusters."""

_PRIOR = 0.05
"""The odds of a change within a window's last e-fold of rows."""

_CHANGE_VARIANCE = 2.0
"""The prior of a change, for which a tenfold one is large but plausible."""


def log_sizes(filtered: Filter) -> Floats:
    """Of each row's innovation in deviations. In logs, one outlier cannot pass for more noise."""
    return np.log(np.abs(filtered.innovations) / np.sqrt(filtered.variance) + _FLOOR)


def volatility(rows: Panel, excess: Floats) -> Floats:
    """The posterior ratio, if the mean of the log sizes' `excess` may have changed from 0 once."""
    sums, stops = np.append(0, np.cumsum(excess)), rows.bounds[1:, None]
    counts = np.minimum(_WINDOWS, rows.lengths[:, None])
    totals = sums[stops] - sums[stops - counts]
    change = totals / (counts + _ROW_VARIANCE / _CHANGE_VARIANCE)
    evidence = (
        change * totals / _ROW_VARIANCE - np.log1p(counts * _CHANGE_VARIANCE / _ROW_VARIANCE)
    ) / 2
    odds = np.where(counts < _WINDOWS, -np.inf, evidence + np.log(_PRIOR / _WINDOWS))
    odds = np.column_stack([odds, np.zeros(rows.n_series)])
    return np.exp((softmax(odds, axis=1)[:, :-1] * change).sum(axis=1))
