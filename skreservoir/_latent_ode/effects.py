"""The effects of the forcing, by generalised least squares under the filter's covariance."""

from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array
from scipy.special import softmax

from skreservoir._data.panel import Panel
from skreservoir._features.tuning import TUNING
from skreservoir._latent_ode.forcing import EVENTS, REST
from skreservoir._latent_ode.linear import LinearPart
from skreservoir._reservoir.evidence import SCEPTICISM, evidence_ridge, ridge
from skreservoir._state_space.inference import Design, Filter
from skreservoir._typing import Floats

_VARIATIONS = np.linspace(0, 1, 11)
_MOST_SHARED = 0.9
"""Series that are copies of each other would leave the precision singular."""
_TIED = 10.0
"""A fall in log variance that leaves a coordinate no room."""


def shared_effects(
    part: LinearPart, rows: Panel, design: Design, log_variances: Floats, outlier_variance: Floats
) -> Floats:
    """This takes the present forcing out of `design`."""
    forcing = part.forcing
    if forcing.events:
        of_events = (TUNING.variation * design.forced[:, -1]) ** 2
        outlier_variance = outlier_variance + np.maximum(of_events - design.own_noise, 0)
    if not len(part.effects) and rows.n_series > 1:
        log_variances = _tied(part, log_variances)
    # A series' own gain on the old forcing would hide what the new one has to explain.
    design.force(np.zeros(design.forced.shape))
    filtered = Filter(design, log_variances, outlier_variance)
    features, groups, kinds = forcing.features(rows, part.profiles, part.exposure(rows))
    features = filtered.whitened(features, overwrite=True)
    errors = filtered.innovations * np.sqrt(filtered.precision)
    gram, moments = features.T @ features, errors @ features
    if len(part.effects) and rows.n_series > 1:
        by_time, own = _by_time(rows.time, errors - features @ part.effects)
        sums = by_time @ features
        gram, moments = (gram - sums.T @ sums) / own, (moments - (by_time @ errors) @ sums) / own

    scepticism = np.full(groups.max() + 1, SCEPTICISM)
    scepticism[groups[kinds >= EVENTS]] = TUNING.holiday_scepticism
    coef, variance = evidence_ridge(gram, moments, groups, scepticism=scepticism)
    # An event that moves its day away from a day of rest does so on any weekday.
    is_kept = (kinds != REST) | (coef >= 0)
    if not is_kept.all():
        gram, moments = gram * is_kept * is_kept[:, None], moments * is_kept
        variance = evidence_ridge(gram, moments, groups, scepticism=scepticism).variance
    # None goes much further than all the way.
    return ridge(gram, moments, np.where(kinds == REST, np.minimum(variance, 1), variance))


def with_variation(part: LinearPart, rows: Panel, filtered: Filter) -> LinearPart:
    """With the posterior mean of its `variation`, given the innovations of the present one."""
    design = filtered.design
    squares = replace(part, variation=1.0).own_noise(rows, design.forced)
    if not squares.any():
        return part
    variances = filtered.variance - design.own_noise + _VARIATIONS[:, None] ** 2 * squares
    # Laplace errors, of any overall size. Rows at one time share their shocks.
    sizes = np.mean(np.abs(filtered.innovations) / np.sqrt(variances), axis=1) + 1e-300
    losses = np.log(sizes) + np.log(variances).mean(axis=1) / 2
    scores = -len(rows.time) / np.sqrt(rows.n_series) * losses - _VARIATIONS / TUNING.variation
    return replace(part, variation=float(softmax(scores) @ _VARIATIONS))


def _by_time(time: Floats, residuals: Floats) -> tuple[csr_array, float]:
    """W and v: rows that share a shock at each time have the precision ``(I - W.T @ W) / v``."""
    _, steps, counts = np.unique(time, return_inverse=True, return_counts=True)
    squares = residuals @ residuals
    products = np.sum(np.bincount(steps, residuals) ** 2) - squares
    shared = float(products / np.maximum(counts @ (counts - 1), 1) / (squares / len(time) + 1e-300))
    shared = min(max(shared, 0), _MOST_SHARED)
    weights = np.sqrt(shared / (1 + (counts - 1) * shared))
    return csr_array((weights[steps], (steps, np.arange(len(time))))), 1 - shared


def _tied(part: LinearPart, log_variances: Floats) -> Floats:
    """Without the series' own gains and seasons, which so far hold what they share as well."""
    system, tied = part.system, log_variances.copy()
    own = system.groups[system.forcing.stop + 2 * system.n_own : system.size]
    if part.forcing.season:
        orders = system.frequencies * part.forcing.season / (2 * np.pi)
        own = np.append(own, system.groups[system.cosines][np.isclose(orders, np.rint(orders))])
    tied[:, own] -= _TIED
    return tied
