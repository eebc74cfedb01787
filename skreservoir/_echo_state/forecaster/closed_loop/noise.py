"""How much of a series follows a rule, from one-step errors on its held-out rows."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from skreservoir._data.panel import Panel, ranges
from skreservoir._echo_state.forecaster.closed_loop.free_runs import n_held_out
from skreservoir._echo_state.forecaster.closed_loop.loop import lagged_inputs
from skreservoir._reservoir import Accumulator, make_reservoir
from skreservoir._typing import Floats

_N_UNITS, _WASHOUT = 200, 50
_ALPHAS = [10.0**power for power in range(-14, 3, 2)]
# From this error, in deviations, a series is driven more by noise than by a rule.
_NOISY = 0.25
# A linear rule has no attractor. One is taken to hold unless a nonlinear one cuts its error so.
_NONLINEAR = 0.9


@dataclass(frozen=True)
class Noise:
    """The variance of each target's errors under the better of two rules, and the linear one.

    Both are over the square of `unit`, which is the deviation of the panel's values.
    """

    unit: float
    variances: Floats
    linear_variances: Floats

    @classmethod
    def of(cls, panel: Panel, filled: Panel) -> Noise:
        """`filled` is the scaled `panel` with stand-ins for its gaps."""
        center = panel.mean(panel.y).mean(axis=0)
        unit = float(np.nanstd(panel.y - center) or 1)
        y, inputs = (panel.y - center) / unit, lagged_inputs(filled)
        inputs[:, : y.shape[1]] = (inputs[:, : y.shape[1]] - center) / unit
        is_whole = np.isnan(y).sum(axis=1) == 0
        is_late = ranges(n_held_out(panel) - panel.lengths, panel.lengths) >= 0
        is_warm = ranges(-np.minimum(panel.lengths // 5, _WASHOUT), panel.lengths) >= 0
        learned, judged = is_whole & is_warm & ~is_late, is_whole & is_late
        variances = np.ones((2, y.shape[1]))
        for i, activation in enumerate(("identity", "tanh") if judged.any() else ()):
            reservoir = make_reservoir(
                inputs.shape[1],
                n_units=_N_UNITS,
                leak_rate=0.5,
                spectral_radius=0.7,
                bias_scaling=1.0,
                activation=activation,
                include_inputs=True,
            )
            features = reservoir.features(inputs, panel.bounds)[0]
            accumulator = Accumulator(reservoir.n_features, y.shape[1], solver="qr")
            accumulator.add(features[learned], y[learned])
            features, readouts = features[judged], accumulator.moments().solve_path(_ALPHAS)
            squares = [np.mean((each(features) - y[judged]) ** 2, axis=0) for each in readouts]
            variances[i] = np.min(squares, axis=0)
        return cls(unit, variances.min(axis=0), variances[0])

    @property
    def is_large(self) -> bool:
        return bool(self.variances.mean() > _NOISY**2)

    @property
    def allows_fading(self) -> bool:
        """Whether forecasts may fade to the mean, as those of a noisy or linear process should."""
        is_linear = self.variances.mean() > _NONLINEAR**2 * self.linear_variances.mean()
        return self.is_large or bool(is_linear)
