"""Learning the linear part by marginal likelihood, before any gradient step is taken."""

from dataclasses import replace

import numpy as np
from scipy.special import expit

from skreservoir._data.history import Changes
from skreservoir._data.panel import Panel
from skreservoir._data.selection import medians, spread_sample
from skreservoir._features.scaling import POWERS, SCALING, log_slopes, standardised
from skreservoir._latent_ode.batching import batches, recent
from skreservoir._latent_ode.description import FEW_ROWS, blank_profiles, described, energy
from skreservoir._latent_ode.effects import shared_effects, with_variation
from skreservoir._latent_ode.forcing import Forcing
from skreservoir._latent_ode.jumps import Adjusted, missed_jumps
from skreservoir._latent_ode.linear import LinearPart
from skreservoir._latent_ode.profiles import (
    BREAKS,
    Profiles,
    common_profile,
    scaled,
    with_scale,
)
from skreservoir._latent_ode.variances import LOG_RANGE, OWN_SD, POOLED_SD, step, with_momentum
from skreservoir._progress import progress
from skreservoir._state_space.inference import Design, Filter
from skreservoir._state_space.structural import System
from skreservoir._typing import Floats, Ints

_ROWS_FOR_EFFECTS, _ROWS_FOR_VARIANCES = 100_000, 40_000
_ROUNDS, _OWN_ROUNDS = range(14), range(3, 11)
"""A series that starts from the panel's variances gets fewer rounds, with more momentum."""

_POWER_ROUND = 4
"""The round that chooses the Box-Cox power, and from which outliers count for less."""

_EFFECT_ROUNDS = (2, 6, 10)
_EPISODE_ROUNDS = 8
"""Episodes are set aside until the variances are too small to pass them off as a cycle."""
_STILL_ODDS = 2.0
"""The log likelihood that tuning gains by chance over a model that does not wander."""
_POWER_GAIN = 3.0
"""The log likelihood by which a transform must beat the plain scale."""


def fit_linear_part(
    known: Panel, system: System, forcing: Forcing, shared_scale: bool
) -> LinearPart:
    """Learn what the series share from a sample of them, and then each one's own variances."""
    rows = recent(known)
    common = common_profile(rows) if shared_scale else None
    profiles = blank_profiles(rows, system, forcing)
    unlearned = np.empty(0), np.zeros(1, SCALING), system.initial
    part = LinearPart(system, forcing, *unlearned, common, profiles, profiles)
    most = _ROWS_FOR_EFFECTS if forcing.kinds else _ROWS_FOR_VARIANCES
    sample = spread_sample(rows.lengths, most)
    part = _learned(part, rows.select(sample), pooled=True)
    profiles[sample] = part.profiles
    others = np.setdiff1d(np.arange(rows.n_series), sample)
    part = _refitted(replace(part, profiles=profiles), rows, others)
    part = _caught_up(part, known, np.arange(rows.n_series))
    return replace(part, trained=part.profiles)


def updated_linear_part(part: LinearPart, known: Panel, changes: Changes) -> LinearPart:
    """Advance the series that changed. One that is new or has shifted gets a new profile.

    So does one that has doubled its rows or what it has seen of a regressor, and one whose
    training rows were revised. After other revisions a series goes on from the profile of the
    fit, so that rows which were wrong leave no trace.
    """
    profiles, trained = np.zeros((2, known.n_series), part.profiles.dtype)
    old = changes.previous >= 0
    profiles[old], trained[old] = (p[changes.previous[old]] for p in (part.profiles, part.trained))
    trained[changes.since <= trained["last_time"]] = 0
    profiles[changes.revised] = trained[changes.revised]
    rows, changed = recent(known), np.flatnonzero(np.isfinite(changes.since) | ~old)
    has_doubled = rows.lengths >= 2 * profiles["n_rows"]
    has_doubled |= (energy(rows, part.forcing) > 2 * (profiles["energy"] + 1)).any(axis=1)
    stale = changed[has_doubled[changed]]
    part = replace(part, profiles=profiles, trained=trained)
    stale = np.union1d(stale, _newly_shifted(part, rows, np.setdiff1d(changed, stale)))
    part = _caught_up(_refitted(part, rows, stale), known, changed)
    # Until a series moves on, one array serves as both.
    is_same = part.profiles.tobytes() == trained.tobytes()
    return replace(part, trained=part.profiles) if is_same else part


def _newly_shifted(part: LinearPart, rows: Panel, series: Ints) -> Ints:
    """Those of `series` with a shift later than any in their profile. Episodes are written in."""
    is_new = np.zeros(len(series), bool)
    for a, b in batches(rows.lengths[series]) if part.forcing.seasons.calendar.regular else ():
        some, own = part.only(series[a:b]), rows.select(series[a:b])
        latest = np.nan_to_num(some.profiles["shifts"][:, 0], nan=-np.inf)
        _write_breaks(some, own, some.forced(own))
        is_new[a:b] = some.profiles["shifts"][:, 0] > latest
        for name in BREAKS[1:]:
            part.profiles[name][series[a:b]] = some.profiles[name]
    return series[is_new]


def _write_breaks(part: LinearPart, rows: Panel, forced: Floats) -> None:
    for name, times in Adjusted.of(part, rows, forced.sum(axis=1)).breaks()._asdict().items():
        part.profiles[name] = times


def _caught_up(part: LinearPart, known: Panel, series: Ints) -> LinearPart:
    """Advance `series`, and learn those again whose new level the filter does not follow."""
    _advance(part, known, series)
    series, rows = series[part.profiles["is_astray"][series]], recent(known)
    jumps = missed_jumps(part.only(series), rows.select(series))
    missed = ~np.isnan(jumps)
    part = _refitted(part, rows, series[missed], jumps[missed])
    _advance(part, known, series[missed])
    return part


def _advance(part: LinearPart, known: Panel, series: Ints) -> None:
    part.profiles[series] = part.only(series).advanced(known.select(series)).profiles


def _refitted(
    part: LinearPart, rows: Panel, series: Ints, jumps: Floats | None = None
) -> LinearPart:
    profiles = part.profiles.copy()
    for a, b in progress(batches(rows.lengths[series]), "Fitting each series"):
        given = None if jumps is None else jumps[a:b]
        profiles[series[a:b]] = _learned(part, rows.select(series[a:b]), False, given).profiles
    return replace(part, profiles=profiles)


def _learned(
    part: LinearPart, rows: Panel, pooled: bool, jumps: Floats | None = None
) -> LinearPart:
    """Profiles for `rows`, and if `pooled` also the effects and the typical variances.

    Each round smooths once, and takes a step on the log variances: a series' are `typical` plus
    its `own` departure, and each `pace` is the last step. Certain rounds first settle the power,
    the effects and their variation, or the breaks, given the variances so far.
    """
    system, typical, forcing = part.system, part.typical, part.forcing
    part = described(part, rows, pooled)
    if jumps is not None:
        part.profiles["jump"] = jumps
    has_power = forcing.is_dated and (forcing.is_panel or forcing.seasons.is_coarse)
    design, membership = part.design(rows), system.membership
    design.own_noise = 0.0  # Until the series' usual effects are known.
    own, own_pace = np.zeros((2, rows.n_series, len(typical)))
    pace = np.zeros(len(typical))
    outlier_variance, set_aside = np.zeros((2, len(rows.time)))
    turns = _ROUNDS if pooled else _OWN_ROUNDS
    losses = []
    for turn in progress(turns, "Fitting what series share") if pooled else turns:
        log_variances = _log_variances(system, rows, typical + own)
        if turn == _POWER_ROUND and part.common is None and not has_power:
            filtered = Filter(design, log_variances, outlier_variance)
            part = replace(part, profiles=_best_powers(part.profiles, rows, filtered))
            design.y = scaled(part.profiles, rows) - design.forced.sum(axis=1)
            design.force(part.forced(rows))
        if turn in _EFFECT_ROUNDS and pooled and forcing.kinds:
            effects = shared_effects(part, rows, design, log_variances, outlier_variance)
            part = replace(part, effects=effects)
            design.force(part.forced(rows))
        # The error of the first, rough effects would pass for their variation.
        is_due = turn in _EFFECT_ROUNDS[1:] if pooled else turn == _POWER_ROUND
        if is_due and (forcing.events or forcing.regressors.n_features):
            filtered = Filter(design, log_variances, outlier_variance)
            part.profiles["gains"] = filtered.last_states[:, system.forcing.start :]
            part.profiles["usual_effect"] = medians(rows, part.effect(rows, design.forced))
            part = with_variation(part, rows, filtered) if pooled else part
            design.own_noise = part.own_noise(rows, design.forced)
        if turn == max(_EFFECT_ROUNDS[0], turns[0]) and forcing.seasons.calendar.regular:
            _write_breaks(part, rows, design.forced)
            design.shift(part.shifts)
            set_aside = part.set_aside(rows)
        noise = np.maximum(outlier_variance, set_aside * (turn <= _EPISODE_ROUNDS))
        smoothed = Filter(design, log_variances, noise).smoothed()
        is_robust = part.profiles["is_robust"]
        outlier_variance = smoothed.outlier_variance(is_robust) if turn >= _POWER_ROUND else noise

        seen, expected = smoothed.evidence() @ membership
        change = step(seen, expected, own, OWN_SD)
        if pooled:
            losses.append(smoothed.loss())
            change -= (own + change).mean(axis=0)
            departure = typical - system.initial
            shift = step(seen.sum(axis=0), expected.sum(axis=0), departure, POOLED_SD)
            pace = with_momentum(shift, pace)
            typical = np.clip(typical + pace, *LOG_RANGE)
        own_pace = with_momentum(change, own_pace, 0.5 if pooled else 0.7)
        own = own + own_pace
    if pooled:
        typical = _hedged(design, typical, own)
    part.profiles["log_variances"] = _log_variances(system, rows, typical + own)
    return replace(part, typical=typical, loss_curve=tuple(losses) or part.loss_curve)


def _log_variances(system: System, rows: Panel, learned: Floats) -> Floats:
    """The level's learned prior says that a series' mean is known, as it is not from few rows."""
    log_variances = np.minimum(np.clip(learned, *LOG_RANGE), system.ceiling)
    log_variances[rows.lengths < FEW_ROWS, system.groups[system.level]] = 0
    return log_variances


def _hedged(design: Design, typical: Floats, own: Floats) -> Floats:
    """Drawn towards a fixed level with noise, as far as the data leave that likely."""
    system, tuned = design.system, np.exp(typical)
    still, noise = tuned.copy(), system.groups[-1]
    wandering = system.groups[np.r_[: system.level, system.level + np.array([1, 2, system.size])]]
    still[noise] += tuned[system.groups[: system.level : 2]].sum()
    still[wandering] *= 1e-4
    likelihoods, scales = [], []
    for variances in (tuned, still):
        filtered = Filter(design, np.clip(np.log(variances) + own, *LOG_RANGE))
        scales.append(np.mean(filtered.innovations**2 * filtered.precision) + 1e-12)
        likelihoods.append(np.log(filtered.precision / scales[-1]).sum() / 2)
    weight = expit(likelihoods[1] - likelihoods[0] + _STILL_ODDS)
    return np.log((1 - weight) * tuned + weight * scales[1] * still)


def _best_powers(profiles: Profiles, rows: Panel, filtered: Filter) -> Profiles:
    """The Box-Cox power under which each series' one-step errors are most likely."""
    options, scaling = [], with_scale(np.zeros(len(profiles), SCALING), profiles)[:, None]
    for power in POWERS:
        scaling["power"], scaling["center"], scaling["scale"] = power, 0, 1
        options.append(with_scale(profiles, standardised(scaling, rows)[:, 0]))
    forced = filtered.design.forced.sum(axis=1)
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
    best = np.stack(options)[scores.argmax(axis=0), np.arange(rows.n_series)]
    return np.where(best["power"] == profiles["power"], profiles, best)
