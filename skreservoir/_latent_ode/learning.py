"""Learning the linear part by marginal likelihood, before any gradient step is taken."""

from dataclasses import replace

import numpy as np
from scipy.special import expit

from skreservoir._data.history import Changes
from skreservoir._data.panel import Panel
from skreservoir._data.selection import observed, spread_sample
from skreservoir._features.events import Events
from skreservoir._features.periods.periodogram import Periods, own_frequencies
from skreservoir._features.scaling import POWERS, fit_scaling, log_slopes
from skreservoir._latent_ode.batching import batches, recent
from skreservoir._latent_ode.forcing import Forcing
from skreservoir._latent_ode.jumps import missed_jumps
from skreservoir._latent_ode.linear import LinearPart
from skreservoir._latent_ode.profiles import (
    Profiles,
    common_profile,
    new_profiles,
    scaled,
    with_scale,
)
from skreservoir._reservoir.evidence import evidence_ridge
from skreservoir._state_space.inference import Design, Filter
from skreservoir._state_space.structural import System, build_system
from skreservoir._time.calendar import Calendar
from skreservoir._typing import Floats, Ints

_POOLED_ROWS = 100_000
_ROUNDS = 14
_OWN_ROUNDS = 14
_POWER_ROUND = 4
_EFFECT_ROUNDS = (2, 6, 10)
_POOLED_SD = 2.5
_OWN_SD = 1.0
_MOMENTUM = 0.5
_STILL_ODDS = 2.0
"""The log likelihood that tuning gains by chance over a model that does not wander."""
_LOG_RANGE = (-24.0, 5.0)
_POWER_GAIN = 3.0
"""The log likelihood by which a transform must beat the plain scale."""


def fit_linear_parts(
    known: Panel,
    calendar: Calendar,
    cycles: Periods,
    n_regressors: int,
    events: tuple[Events, ...],
    shared_scale: bool,
) -> tuple[LinearPart, ...]:
    """One for each target."""
    rows = recent(known)
    span, n_rows = np.quantile([rows.last_time - rows.first_time, rows.lengths], 0.75, axis=1)
    system = build_system(
        cycles.seasons,
        cycles.found,
        cycles.stochastic,
        cycles.vary,
        n_regressors,
        span,
        int(n_rows),
    )
    forcing = Forcing.of(rows, n_regressors, calendar, cycles.seasons, events)
    return tuple(
        fit_linear_part(observed(known, target), calendar, system, forcing, shared_scale)
        for target in range(known.y.shape[1])
    )


def fit_linear_part(
    known: Panel, calendar: Calendar, system: System, forcing: Forcing, shared_scale: bool
) -> LinearPart:
    """Learn what the series share from a sample of them, and then each one's own variances."""
    rows = recent(known)
    common = common_profile(rows) if shared_scale else None
    profiles = new_profiles(rows, len(system.initial), system.size)
    part = LinearPart(
        calendar, system, forcing, np.empty(0), system.initial, common, profiles, profiles
    )
    sample = spread_sample(rows.lengths, _POOLED_ROWS)
    part = _learned(part, rows.select(sample), pooled=True)
    profiles[sample] = part.profiles
    others = np.setdiff1d(np.arange(rows.n_series), sample)
    part = _refitted(replace(part, profiles=profiles), rows, others)
    part = _caught_up(part, rows, np.arange(rows.n_series)).advanced(known)
    return replace(part, trained=part.profiles)


def updated_linear_part(part: LinearPart, known: Panel, changes: Changes) -> LinearPart:
    """Advance the series that changed. One that is new, or has doubled, gets a new profile.

    So does one whose training rows were revised. After other revisions a series goes on from
    the profile of the fit, so that rows which were wrong leave no trace.
    """
    profiles, trained = np.zeros((2, known.n_series), part.profiles.dtype)
    old = changes.previous >= 0
    profiles[old], trained[old] = (p[changes.previous[old]] for p in (part.profiles, part.trained))
    trained[changes.since <= trained["last_time"]] = 0
    profiles[changes.revised] = trained[changes.revised]
    rows, changed = recent(known), np.flatnonzero(np.isfinite(changes.since) | ~old)
    stale = changed[rows.lengths[changed] >= 2 * profiles["n_rows"][changed]]
    part = replace(part, profiles=profiles, trained=trained)
    part = _caught_up(_refitted(part, rows, stale), rows, changed)
    part.profiles[changed] = part.only(changed).advanced(known.select(changed)).profiles
    return part


def _caught_up(part: LinearPart, rows: Panel, series: Ints) -> LinearPart:
    """Learn those of `series` again that have moved to a level which the filter does not follow."""
    jumps = missed_jumps(part.only(series), rows.select(series))
    missed = ~np.isnan(jumps)
    return _refitted(part, rows, series[missed], jumps[missed])


def _refitted(
    part: LinearPart, rows: Panel, series: Ints, jumps: Floats | None = None
) -> LinearPart:
    profiles = part.profiles.copy()
    for a, b in batches(rows.lengths[series]):
        given = None if jumps is None else jumps[a:b]
        profiles[series[a:b]] = _learned(part, rows.select(series[a:b]), False, given).profiles
    return replace(part, profiles=profiles)


def _learned(
    part: LinearPart, rows: Panel, pooled: bool, jumps: Floats | None = None
) -> LinearPart:
    """Profiles for `rows`, and if `pooled` also the effects and the typical variances."""
    system, typical = part.system, part.typical
    profiles = with_scale(new_profiles(rows, len(typical), system.size), part.common)
    if jumps is not None:
        profiles["jump"] = jumps
    if part.forcing.events:
        profiles["region"] = part.forcing.events[0].region_codes(rows)
    if system.n_own:
        profiles["frequency"] = own_frequencies(rows, list(system.periods))
    part = replace(part, profiles=profiles)
    design = part.design(rows)
    features = part.features(rows) if pooled else []
    membership = np.eye(len(typical))[system.groups]
    own, own_pace = np.zeros((2, rows.n_series, len(typical)))
    pace, outlier_variance = np.zeros(len(typical)), np.zeros(len(rows.time))
    for turn in range(_ROUNDS if pooled else _OWN_ROUNDS):
        log_variances = np.clip(typical + own, *_LOG_RANGE)
        if turn == _POWER_ROUND and part.common is None:
            filtered = Filter(design, log_variances, outlier_variance)
            part = replace(part, profiles=_best_powers(part.profiles, rows, filtered))
            design.y = scaled(part.profiles, rows) - design.forced
        if turn in _EFFECT_ROUNDS and features:
            part = replace(
                part, effects=_effects(design, features, log_variances, outlier_variance)
            )
            design.force(np.hstack(features) @ part.effects)
        smoothed = Filter(design, log_variances, outlier_variance).smoothed()
        if turn >= _POWER_ROUND:
            outlier_variance = smoothed.outlier_variance(part.profiles["is_robust"])

        seen, expected = smoothed.evidence() @ membership
        step = _step(seen, expected, own, _OWN_SD)
        if pooled:
            step -= (own + step).mean(axis=0)
            departure = typical - system.initial
            shift = _step(seen.sum(axis=0), expected.sum(axis=0), departure, _POOLED_SD)
            pace = _with_momentum(shift, pace)
            typical = np.clip(typical + pace, *_LOG_RANGE)
        own_pace = _with_momentum(step, own_pace)
        own = own + own_pace
    if pooled:
        typical = _hedged(design, typical, own)
    part.profiles["log_variances"] = np.clip(typical + own, *_LOG_RANGE)
    return replace(part, typical=typical)


def _hedged(design: Design, typical: Floats, own: Floats) -> Floats:
    """Drawn towards a fixed level with noise, as far as the data leave that likely."""
    system, tuned = design.system, np.exp(typical)
    still, noise = tuned.copy(), system.groups[-1]
    wandering = system.groups[np.r_[: system.level, system.level + np.array([1, 2, system.size])]]
    still[noise] += tuned[system.groups[: system.level : 2]].sum()
    still[wandering] *= 1e-4
    likelihoods, scales = [], []
    for variances in (tuned, still):
        filtered = Filter(design, np.clip(np.log(variances) + own, *_LOG_RANGE))
        scales.append(np.mean(filtered.whitened(design.y[:, None]) ** 2) + 1e-12)
        likelihoods.append(np.log(filtered.precision / scales[-1]).sum() / 2)
    weight = expit(likelihoods[1] - likelihoods[0] + _STILL_ODDS)
    return np.log((1 - weight) * tuned + weight * scales[1] * still)


def _effects(
    design: Design, features: list[Floats], log_variances: Floats, outlier_variance: Floats
) -> Floats:
    # A series' own gain on the old forcing would hide what the new one has to explain.
    design.force(np.zeros(len(design.y)))
    errors = Filter(design, log_variances, outlier_variance).whitened(
        np.column_stack([design.y, *features])
    )
    groups = np.repeat(np.arange(len(features)), [group.shape[1] for group in features])
    products = errors.T @ errors
    return evidence_ridge(products[1:, 1:], products[1:, 0], groups).coef


def _step(seen: Floats, expected: Floats, departure: Floats, prior_sd: float) -> Floats:
    """A fixed-point step for log variances, under a prior that has exponential tails."""
    pull = -2 * departure / np.hypot(prior_sd, departure / 2) / prior_sd
    slack = 2 / prior_sd**2
    ratio = (seen + np.maximum(pull, 0) + slack) / (expected + np.maximum(-pull, 0) + slack)
    return np.clip(np.log(ratio), -2.0, 2.0)


def _with_momentum(step: Floats, last: Floats) -> Floats:
    """Faded out as the step falls to nothing, so that a rounding error cannot tip the result."""
    return step + _MOMENTUM * np.clip(last * np.sign(step), 0, 4 * np.abs(step)) * np.sign(step)


def _best_powers(profiles: Profiles, rows: Panel, filtered: Filter) -> Profiles:
    """The Box-Cox power under which each series' one-step errors are most likely."""
    options = [with_scale(profiles, fit_scaling(rows, power)[:, 0]) for power in POWERS]
    forced = filtered.design.forced
    errors = filtered.whitened(np.column_stack([scaled(o, rows) - forced for o in options]))
    scores = np.empty((len(options), rows.n_series))
    for i, option in enumerate(options):
        squares = filtered.design.total(errors[:, i] ** 2) + 1e-300
        scores[i] = rows.lengths * (log_slopes(option, rows) - np.log(squares) / 2)
    scores[0] += np.where(
        profiles["is_robust"] & (rows.reduce(np.minimum, rows.y[:, 0], 0.0) >= 0),
        _POWER_GAIN,
        np.inf,
    )
    return np.stack(options)[scores.argmax(axis=0), np.arange(rows.n_series)]
