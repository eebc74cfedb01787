"""Whether a series is a run of one system in common units, or has a scale of its own."""

from dataclasses import replace

import numpy as np

from skreservoir._data.panel import Panel
from skreservoir._echo_state.forecaster.closed_loop.loop import Loop, from_rest
from skreservoir._echo_state.forecaster.closed_loop.search import first_error
from skreservoir._echo_state.forecaster.settings import Settings
from skreservoir._features.scaling import Scaling, deviation, fit_scaling, to_scaled
from skreservoir._typing import Bools, Floats

# Runs of one system cover much of its range. This only saves a trial on series that do not.
_WIDEST_POOL = 5.0


def scaled(panel: Panel, scaling: Scaling) -> Panel:
    return replace(panel, y=to_scaled(scaling, panel.series, panel.y))


def pooled_scaling(panel: Panel) -> Scaling:
    """Of all rows together, shaped (1, n_targets)."""
    return fit_scaling(panel.pooled())


def share_units(settings: Settings, history: Panel, own: Scaling, pooled: Scaling) -> bool:
    """Whether a loop learns the series better on one scale than each on its own."""
    if history.n_series == 1:
        return True
    ratios = deviation(pooled) / deviation(own)
    if np.median(ratios, axis=0).max() > _WIDEST_POOL:
        return False
    apart, together = (
        first_error(settings, scaled(history, np.broadcast_to(scaling, own.shape)))
        for scaling in (own, pooled)
    )
    return bool(together + np.log10(ratios).mean() < apart)


def fit_common_units(
    loop: Loop, panel: Panel, own: Scaling, pooled: Scaling, limits: Floats
) -> Bools:
    """For each series, whether `loop` predicts its later half better in the units of training."""
    is_late = panel.time > panel.by_row((panel.first_time + panel.last_time) / 2)
    limits = np.broadcast_to(limits, (panel.n_series, *limits.shape))

    def misfit(scaling: Scaling) -> Floats:
        rows = scaled(panel, scaling)
        errors = rows.y - from_rest(loop, rows, limits)[0]
        sizes = panel.mean(np.where(is_late[:, None], np.abs(errors), np.nan))
        return np.log(sizes * deviation(scaling) + 1e-300).sum(axis=1)

    return misfit(np.broadcast_to(pooled, own.shape)) < misfit(own)
