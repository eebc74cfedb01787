"""The weight of each part of a forecast, from its gain on rolling origins."""

import numpy as np

from skreservoir._typing import Floats

_WEIGHTS = np.linspace(0, 1, 21)
_KEENNESS = 4


def earned_weight(errors: Floats, change: Floats, n_independent: float) -> float:
    """How much of `change` to add, given the standardised `errors` without it.

    The best weight is shrunk towards 0 unless its gain is more than chance would give.
    """
    losses = np.array([np.sqrt(1 + (errors - w * change) ** 2).mean() for w in _WEIGHTS])
    evidence = (_KEENNESS * n_independent * np.log(losses[0] / losses.min())) ** 4
    return float(_WEIGHTS[losses.argmin()] * evidence / (1 + evidence))


def log_weights(losses: Floats, counts: Floats) -> Floats:
    """For forecasts along the last axis, from mean absolute `losses` on `counts` origins.

    They are log likelihoods under Laplace errors, of at most 60 origins so that none takes all.
    """
    excess = np.log(losses / losses.min(axis=-1, keepdims=True))
    return -excess * np.minimum(counts, 60)[..., None]
