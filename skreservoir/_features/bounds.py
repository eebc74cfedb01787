"""The floor and the ceiling that no result of a series may pass."""

from numbers import Real
from typing import Any

import numpy as np

from skreservoir._data.panel import Panel
from skreservoir._features.tuning import ClosureTuning
from skreservoir._jit import kernel
from skreservoir._typing import Floats, Ints

# Fewer rows than this tie at the top by chance, and fewer visits are a plateau of a rising series.
_ROWS_AT_CEILING = 5
_VISITS_TO_CEILING = 3


def find_bounds(bounds: Any, panel: Panel) -> Floats:
    """For the parameter `bounds`, an array of shape (2, n_series, n_targets)."""
    limits = np.empty((2, panel.n_series, panel.y.shape[1]))
    if isinstance(bounds, str):
        _automatic(panel.bounds, panel.y, ClosureTuning().returns, limits)
        # A series with no observation yet has the floor that all others have.
        unobserved = np.isnan(limits[0])
        limits[0] = np.where(unobserved, np.nanmin(limits[0], axis=0), limits[0])
    else:
        limits[0], limits[1] = given_bounds(bounds)
    return limits


def given_bounds(bounds: Any) -> tuple[float, float]:
    ends = [None, None] if bounds is None else list(bounds)
    if len(ends) == 2 and all(end is None or isinstance(end, Real) for end in ends):
        low = -np.inf if ends[0] is None else float(ends[0])
        high = np.inf if ends[1] is None else float(ends[1])
        if low < high:
            return low, high
    raise ValueError(f"bounds must be 'auto' or (low, high) with low < high, not {bounds!r}.")


@kernel()
def takes_both_signs(values: Floats, returns: float) -> bool:
    """Whether negative values are too many, or come too often in runs, to be returns of sales."""
    is_negative = values[~np.isnan(values)] < 0
    n_negative, n_following = is_negative.sum(), (is_negative[1:] & is_negative[:-1]).sum()
    return bool(n_negative > returns * len(is_negative) or n_following > 1 + returns * n_negative)


@kernel()
def _automatic(bounds: Ints, y: Floats, returns: float, limits: Floats) -> None:
    """A tail thins out towards its highest value, but values that were cut off pile up there."""
    for series in range(len(bounds) - 1):
        for target in range(y.shape[1]):
            lowest, top, second, n_top, n_second, n_visits = np.inf, -np.inf, -np.inf, 0, 0, 0
            values, before = y[bounds[series] : bounds[series + 1], target], np.nan
            for value in values:
                if np.isnan(value):
                    continue
                lowest = min(lowest, value)
                if value > top:
                    top, second, n_top, n_second, n_visits = value, top, 0, n_top, 0
                elif second < value < top:
                    second, n_second = value, 0
                n_top += value == top
                n_second += value == second
                n_visits += value == top and before != top
                before = value
            # Sales that stop at zero keep that floor despite returns, as closures assume.
            if (
                lowest < 0 <= before
                and (values == 0).any()
                and not takes_both_signs(values, returns)
            ):
                lowest = 0.0
            piles_up = n_top >= _ROWS_AT_CEILING and n_top > 2 * n_second
            limits[0, series, target] = np.nan if not n_top else 0.0 if lowest >= 0 else -np.inf
            limits[1, series, target] = (
                top if piles_up and n_visits >= _VISITS_TO_CEILING else np.inf
            )
