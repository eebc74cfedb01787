"""Ridge regression whose penalties maximise the marginal likelihood (MacKay, 1992)."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_solve, lapack

from skreservoir._typing import Floats, Ints

_ROUNDS = 10
_FIRST_VARIANCE = 0.01
_MOST_VARIANCE = 10.0
_NEGLIGIBLE = 0.003
_SINGLE_ROUNDING = 1e-6
SCEPTICISM = 4.0
"""Further degrees of freedom, which switch off a group of effects that chance would explain."""


class Evidence(NamedTuple):
    """The posterior mean, and the prior variance of each coefficient: (n_features,) each."""

    coef: Floats
    variance: Floats


def evidence_ridge(
    gram: Floats,
    moments: Floats,
    groups: Ints,
    first: Floats | float = _FIRST_VARIANCE,
    scepticism: Floats | float = SCEPTICISM,
    n_rounds: int = _ROUNDS,
    rounding: float = _SINGLE_ROUNDING,
) -> Evidence:
    """From ``X'X`` and ``X'y``, for noise of unit variance. Each group has one prior variance.

    The search starts from `first`, shared out over a group. A group that dies out gets exactly 0.
    `first` and `scepticism` may differ by group. `rounding` is the relative error of `gram`.
    """
    n_groups = groups.max() + 1
    variance = first / np.maximum(np.bincount(groups), 1)
    for _ in range(n_rounds):
        sd, coef = np.sqrt(variance[groups]), np.zeros(len(groups))
        live = np.flatnonzero(sd)
        if not len(live):
            break
        inverse = lapack.dtrtri(posterior_factor(gram, sd, live, rounding), lower=True)[0]
        scores = inverse.T @ (inverse @ (sd * moments)[live])
        coef[live] = sd[live] * scores
        seen = np.bincount(groups[live], scores**2, n_groups)
        expected = np.bincount(groups[live], 1 - np.einsum("ij,ij->j", inverse, inverse), n_groups)
        freedom = expected + scepticism * expected / (expected + 0.1) + 1e-9
        is_dead = (expected < _NEGLIGIBLE) & (seen < freedom)
        variance = np.where(is_dead, 0, np.minimum(variance * seen / freedom, _MOST_VARIANCE))
    return Evidence(coef, sd**2)


def ridge(gram: Floats, moments: Floats, variance: Floats) -> Floats:
    """The posterior mean under the given prior variances, of which some may be 0."""
    sd, live, coef = np.sqrt(variance), np.flatnonzero(variance), np.zeros(len(variance))
    if len(live):
        coef[live] = sd[live] * cho_solve(
            (posterior_factor(gram, sd, live), True), (sd * moments)[live]
        )
    return coef


def posterior_factor(
    gram: Floats, sd: Floats, live: Ints, rounding: float = _SINGLE_ROUNDING
) -> Floats:
    """The lower Cholesky factor of the posterior precision of the coefficients over their `sd`."""
    precision = gram[live][:, live] * sd[live] * sd[live, None]
    # The share of the largest entry keeps a rounded Gram matrix positive definite.
    precision[np.diag_indices(len(live))] += 1 + rounding * precision.diagonal().max()
    return np.asarray(np.linalg.cholesky(precision), np.float64)
