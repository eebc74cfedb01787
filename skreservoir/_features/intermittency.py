"""Series that often rest at their lowest value, such as the demand for a slow item."""

import numpy as np

from skreservoir._data.panel import Panel
from skreservoir._typing import Bools, Floats

# Just over one day in seven, so that a shop which is closed on Sundays does not count.
_SHARE_AT_REST = 0.15


def is_intermittent(panel: Panel, y: Floats) -> Bools:
    """Such a series must keep its large values: down-weighting them would lose its rate."""
    at_rest = np.where(np.isnan(y), np.nan, y == panel.by_row(panel.reduce(np.fmin, y)))
    return panel.mean(at_rest) >= _SHARE_AT_REST
