"""Choosing the settings left at "auto" by free runs on the held-out end of the training data.

One-step errors cannot make this choice: the readout that predicts one step best is often
unstable once its output is fed back.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy.interpolate import make_interp_spline

from skreservoir._data.panel import Panel
from skreservoir._echo_state.base import is_auto
from skreservoir._echo_state.forecaster.closed_loop.filtering import FilteredLoop
from skreservoir._echo_state.forecaster.closed_loop.loop import filled
from skreservoir._echo_state.forecaster.closed_loop.noise import Noise
from skreservoir._echo_state.forecaster.closed_loop.trials import Candidate, JudgedLoop, Trials
from skreservoir._echo_state.forecaster.settings import Settings

_SEARCHED_UNITS, _MOST_UNITS, _ROWS_PER_UNIT = 200, 800, 3
_NAMES = "leak_rate", "spectral_radius", "input_scaling", "bias_scaling"
# Flows that are noisy or partly observed.
_GENERAL, _SATURATED = (0.5, 0.7, 0.6, 1.0), (0.4, 0.8, 1.5, 1.0)
_RESERVOIRS = [
    _SATURATED,
    _GENERAL,
    # A memory of many cycles, over which to average noise.
    (1.0, 0.98, 0.05, 0.0),
    # Almost linear: trends and sums of cycles.
    (1.0, 0.95, 1e-4, 0.5),
    # Hardly any memory: maps, and flows whose whole state is observed.
    (1.0, 0.3, 0.15, 0.5),
    (1.0, 0.02, 0.6, 1.0),
    # Slow, mildly and strongly nonlinear: delay equations and quasi-cycles.
    (0.3, 0.9, 0.15, 0.5),
    (0.3, 0.9, 0.6, 0.5),
]
# Behind a filter, with their units: for mildly and for strongly nonlinear rules.
_MEMORYLESS = ((1.0, 0.0, 0.5, 1.0), 120), ((1.0, 0.0, 1.2, 1.0), 200)
_PULLS = 1e-5, 1e-4, 1e-3, 1e-2, 5e-2
_GAP_ROUNDS = 2
# These bound the work.
_MOST_SEARCHED_ROWS, _MOST_FILTERED_TARGETS = 20_000, 6


def choose(settings: Settings, panel: Panel) -> JudgedLoop:
    """The best closed loop for the scaled `panel` that the settings allow."""
    sample = _sample(panel)
    trials = _trials(settings, sample, _interpolated(sample))
    small = [_candidate(settings, values) for values in _RESERVOIRS]
    best = trials.best(small)
    for _ in range(_GAP_ROUNDS if np.isnan(sample.y).any() else 0):
        trials = _trials(settings, sample, filled(best.loop, sample))
        best = trials.best(small, best)
    if not (best.is_exact or trials.noise.is_large):
        best = _refined(settings, trials, best)
    if sample is panel or isinstance(best.loop, FilteredLoop):
        return best
    return Trials(settings, panel, filled(best.loop, panel), trials.noise).best([best.candidate])


def first_error(settings: Settings, panel: Panel) -> float:
    """The log10 of one general reservoir's error, by which to compare forms of the same rows."""
    sample = _sample(panel)
    trials = _trials(settings, sample, _interpolated(sample))
    return trials.best([_candidate(settings, _GENERAL)]).score + float(np.log10(trials.noise.unit))


def _trials(settings: Settings, sample: Panel, filled: Panel) -> Trials:
    return Trials(settings, sample, filled, Noise.of(sample, filled))


def _refined(settings: Settings, trials: Trials, best: JudgedLoop) -> JudgedLoop:
    """Try jittered rows, and then, if there are rows enough, more units and a filter."""
    general, saturated = (_candidate(settings, each) for each in (_GENERAL, _SATURATED))
    pulls = [0.0]
    if is_auto(settings.alpha) and not settings.state_noise:
        # A pull far under the one-step errors changes nothing.
        pulls += [pull for pull in _PULLS if (100 * pull) ** 2 > trials.noise.variances.min()]
    best = trials.best([replace(general, pull=pull) for pull in pulls], best)
    n_rows, n_targets = trials.panel.y.shape
    n_units = min(n_rows // _ROWS_PER_UNIT, _MOST_UNITS)
    if best.is_exact or n_units <= _SEARCHED_UNITS:
        return best

    def large(candidate: Candidate, pull: float) -> Candidate:
        return Candidate(candidate.values | settings.left_open({"n_units": n_units}), pull)

    kinds = best.candidate, general, saturated
    best = trials.best([large(kind, best.candidate.pull) for kind in kinds], best)
    if n_targets <= _MOST_FILTERED_TARGETS and settings.allow_filter():
        for kind in _MEMORYLESS:
            best = trials.filtered(_candidate(settings, *kind), best)
        if isinstance(best.loop, FilteredLoop):
            return best
    # Each round moves the pull by a step at most, and no candidate is tried twice.
    for _ in pulls:
        place = pulls.index(best.candidate.pull)
        nearby = pulls[max(place - 1, 0) : place + 2]
        best = trials.best([large(best.candidate, pull) for pull in nearby], best)
    steadiest = [large(saturated, pull) for pull in pulls[-2:]]
    return trials.best(steadiest, best) if best.penalty else best


def _candidate(
    settings: Settings, values: tuple[float, ...], n_units: int = _SEARCHED_UNITS
) -> Candidate:
    named = dict(zip(_NAMES, values, strict=True))
    return Candidate(settings.left_open(named | {"n_units": n_units}))


def _sample(panel: Panel) -> Panel:
    """Enough rows to choose a reservoir by."""
    every = -(-len(panel.y) // _MOST_SEARCHED_ROWS)
    if every == 1:
        return panel
    series = np.argsort(-panel.lengths, kind="stable")[::every]
    lengths = np.minimum(panel.lengths[series], _MOST_SEARCHED_ROWS)
    sample = panel.stretches(panel.bounds[series + 1] - lengths, lengths)
    return panel if np.isnan(sample.y).any(axis=1).all() else sample


def _interpolated(panel: Panel) -> Panel:
    """A first guess at the gaps, from a spline through each target."""
    y = panel.y.copy()
    for column in y.T:
        known, gaps = np.flatnonzero(~np.isnan(column)), np.flatnonzero(np.isnan(column))
        if len(gaps):
            spline = make_interp_spline(known, column[known], k=min(3, len(known) - 1))
            guesses = spline(np.clip(gaps, known[0], known[-1]))
            column[gaps] = np.clip(guesses, column[known].min(), column[known].max())
    return replace(panel, y=y)
