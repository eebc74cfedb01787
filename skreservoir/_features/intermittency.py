"""Series that are often zero, such as the demand for a slow item."""

import numpy as np

from skreservoir._data.panel import Panel
from skreservoir._features.tuning import TUNING
from skreservoir._typing import Bools


def is_intermittent(panel: Panel) -> Bools:
    """For one target. Such a series needs its mean, so its large values must keep their weight."""
    y = panel.y[:, 0]
    return panel.mean(np.where(np.isnan(y), np.nan, y == 0)) >= TUNING.intermittent
