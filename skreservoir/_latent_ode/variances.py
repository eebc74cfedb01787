"""The fixed-point iteration that maximises the marginal likelihood of log variances."""

import numpy as np

from skreservoir._typing import Floats

LOG_RANGE = (-24.0, 5.0)
POOLED_SD, OWN_SD = 2.5, 1.0
"""The prior deviations of a panel's log variances, and of a series' departure from them."""


def step(seen: Floats, expected: Floats, departure: Floats, prior_sd: float) -> Floats:
    """A fixed-point step for log variances, under a prior that has exponential tails."""
    pull = -2 * departure / np.hypot(prior_sd, departure / 2) / prior_sd
    slack = 2 / prior_sd**2
    ratio = (seen + np.maximum(pull, 0) + slack) / (expected + np.maximum(-pull, 0) + slack)
    return np.clip(np.log(ratio), -2.0, 2.0)


def with_momentum(change: Floats, last: Floats, momentum: float = 0.5) -> Floats:
    """Faded out as the step falls to nothing, so that a rounding error cannot tip the result."""
    sign = np.sign(change)
    return change + momentum * np.clip(last * sign, 0, 4 * np.abs(change)) * sign
