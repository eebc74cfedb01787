"""Ridge regression whose penalties maximise the marginal likelihood (MacKay, 1992)."""

from typing import NamedTuple

import numpy as np

from skreservoir._typing import Floats, Ints

_ROUNDS = 10
_FIRST_VARIANCE = 0.01
_MOST_VARIANCE = 10.0
_SCEPTICISM = 4.0
"""Further degrees of freedom, which switch off a group of effects that chance would explain."""


class Evidence(NamedTuple):
    """The posterior mean, and the prior variance of each coefficient: (n_features,) each."""

    coef: Floats
    variance: Floats


def evidence_ridge(gram: Floats, moments: Floats, groups: Ints) -> Evidence:
    """From ``X'X`` and ``X'y``, for noise of unit variance. Each group has one prior variance."""
    variance = np.full(groups.max() + 1, _FIRST_VARIANCE) / np.maximum(np.bincount(groups), 1)
    for _ in range(_ROUNDS):
        sd = np.sqrt(variance[groups])
        covariance = np.linalg.inv(np.eye(len(sd)) + sd[:, None] * gram * sd)
        scores = covariance @ (sd * moments)
        seen = np.bincount(groups, scores**2)
        expected = np.bincount(groups, 1 - covariance.diagonal())
        freedom = expected + _SCEPTICISM * expected / (expected + 0.1) + 1e-9
        variance = np.clip(variance * seen / freedom, 1e-12, _MOST_VARIANCE)
    return Evidence(sd * scores, sd**2)
