"""Each variance is multiplied by its squared scores seen over those expected (MacKay, 1992)."""

from dataclasses import replace

import numpy as np

from skreservoir._latent_ode.field.likelihood import Sums
from skreservoir._latent_ode.field.smoothing import FieldSystem
from skreservoir._typing import Floats

_LARGEST_RATIO = 5.0
"""A variance changes by at most this in a step, so that the path tightens while the field forms."""

_SLACK = 0.5
"""Added to both scores, so that a variance of which the data say nothing stays as it is."""

_OVERRELAXATION = 0.8
"""Process noise falls slowly once it absorbs little, so its steps are then longer by up to this."""

_NOISE_BESIDE_PROCESS = 0.1
"""A poor field is best without any noise, and from there a better one would never find it."""

_LEAST_VARIANCE, _LEAST_PROCESS_NOISE = 1e-7, 1e-10


def with_variances(
    system: FieldSystem, sums: Sums, has_starts: bool, roughness: float
) -> FieldSystem:
    """`roughness` is the share of the values that the process noise absorbs."""
    is_moving, C = system.process_noise.diagonal() > 0, system.loadings
    power = 1 + _OVERRELAXATION * max(1 - 3 * roughness, 0)
    Q = _rescaled(system.process_noise, sums.process, power) * np.outer(is_moving, is_moving)
    Q += _LEAST_PROCESS_NOISE * system.field.pace * np.diag(is_moving)

    seen, expected = system.noise * sums.noise + _SLACK
    noise = system.noise * np.clip(seen / expected, 1 / _LARGEST_RATIO, _LARGEST_RATIO)
    noise = np.maximum(noise, _LEAST_VARIANCE + _NOISE_BESIDE_PROCESS * np.diag(C @ Q @ C.T))

    start = system.start
    if has_starts:
        start = _rescaled(start, sums.start) + _LEAST_VARIANCE * np.eye(len(start))
    if system.field.has_own_effect:
        # Its scale is that of its weights, whose prior would otherwise blow it up.
        scale = np.append(np.ones(len(start) - 1), start[-1, -1] ** -0.5)
        start = start * np.outer(scale, scale)
    return replace(system, process_noise=Q, start=start, noise=noise)


def _rescaled(covariance: Floats, scores: Floats, power: float = 1.0) -> Floats:
    root, limit = _power(covariance, 0.5), _LARGEST_RATIO ** (1 / power)
    seen, expected = root @ scores @ root + _SLACK * np.eye(len(covariance))
    whitening = _power(expected, -0.5)
    return np.asarray(root @ _power(whitening @ seen @ whitening, power, 1 / limit, limit) @ root)


def _power(matrix: Floats, power: float, low: float = 1e-300, high: float = np.inf) -> Floats:
    values, vectors = np.linalg.eigh(matrix)
    return np.asarray(vectors * np.clip(values, low, high) ** power @ vectors.T)
