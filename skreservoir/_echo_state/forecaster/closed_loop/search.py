"""Choosing the settings left at "auto" by free runs on the held-out end of the training data.

One-step errors cannot make this choice: the readout that predicts one step best is often
unstable once its output is fed back.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.interpolate import make_interp_spline

from skreservoir._data.panel import Panel, ranges
from skreservoir._echo_state.base import washout_rows
from skreservoir._echo_state.forecaster.closed_loop.loop import (
    Position,
    fenced,
    lagged_inputs,
    run,
    unobserved,
)
from skreservoir._echo_state.forecaster.settings import Settings, is_auto
from skreservoir._forecasting.backtest import rolling_origins
from skreservoir._reservoir import Accumulator, Readout, Reservoir, accumulate
from skreservoir._typing import Floats, Ints

_SHARED = {"n_units": 200, "bias_scaling": 0.5}
_CANDIDATES = [
    # A memory of many cycles, over which to average noise.
    {"leak_rate": 1.0, "spectral_radius": 0.98, "input_scaling": 0.05, "bias_scaling": 0.0},
    # Almost linear: trends and sums of cycles.
    {"leak_rate": 1.0, "spectral_radius": 0.95, "input_scaling": 1e-4},
    # A short memory: maps, and flows whose whole state is observed.
    {"leak_rate": 1.0, "spectral_radius": 0.3, "input_scaling": 0.15},
    # Slow, mildly and strongly nonlinear: delay equations and partly observed flows.
    {"leak_rate": 0.3, "spectral_radius": 0.9, "input_scaling": 0.15},
    {"leak_rate": 0.3, "spectral_radius": 0.9, "input_scaling": 0.6},
]
_RELATIVE_ALPHAS = 10.0 ** np.array([0, -1, -2, -3, *range(-4, -31, -2)])

_MOST_HELD_OUT = 1000
_LONGEST_LEAD = 200
_SCORED_RUNS = 10
_CALIBRATION_RUNS = 48
_TRIAL_RUN_STEPS = 1000
_MOST_SEARCHED_ROWS = 20_000
_RUN_UP = 100
_GAP_ROUNDS = 2
# Scores are in decades of error.
_ESCAPE_PENALTY = 2.0
_DERAILMENT_PENALTY = 20.0
_EXACT_SCORE = -4.0


@dataclass(frozen=True)
class Choice:
    """A readout that was fitted to all rows, and `held_out_readout`, which saw none of the end."""

    candidate: dict[str, Any]
    reservoir: Reservoir
    alpha: float
    readout: Readout
    held_out_readout: Readout
    score: float
    penalty: float


def choose(settings: Settings, panel: Panel) -> Choice:
    """The best closed loop for the scaled `panel` that the settings allow."""
    candidates: list[dict[str, Any]] = []
    for candidate in _CANDIDATES:
        if (open_values := settings.left_open(_SHARED | candidate)) not in candidates:
            candidates.append(open_values)

    def best(candidates: list[dict[str, Any]], panel: Panel, filled: Panel) -> Choice:
        trials = (_trial(settings, candidate, panel, filled) for candidate in candidates)
        return min(trials, key=_loss)

    sample = _sample(panel)
    choice = best(candidates, sample, _interpolated(sample))
    for _ in range(_GAP_ROUNDS if np.isnan(sample.y).any() else 0):
        choice = min(choice, best(candidates, sample, _filled(choice, sample)), key=_loss)
    return choice if sample is panel else best([choice.candidate], panel, _filled(choice, panel))


def held_out_errors(choice: Choice, panel: Panel) -> Floats:
    """Errors of many free runs, of shape (n_runs, n_leads, n_targets), NaN past the data."""
    runs = _FreeRuns(choice.reservoir, panel, _filled(choice, panel), _CALIBRATION_RUNS)
    return runs.errors(choice.held_out_readout)


def follows_growth(choice: Choice, panel: Panel) -> bool:
    """Whether the held-out rows left the range of the earlier ones, and free runs kept up."""
    earlier = panel.select(np.arange(panel.n_series), panel.lengths - _held_out(panel))
    before, after = (np.ptp(fenced(part, 0.0), axis=1) for part in (earlier, panel))
    return bool(choice.score < _EXACT_SCORE and (after > 1.1 * before).any())


def _loss(choice: Choice) -> float:
    return choice.score + choice.penalty


def _trial(settings: Settings, candidate: dict[str, Any], panel: Panel, filled: Panel) -> Choice:
    """The best alpha for one reservoir. `filled` is `panel` with stand-ins for its gaps."""
    n_targets = panel.y.shape[1]
    reservoir = settings.draw(n_targets + panel.X.shape[1], **candidate)
    searched = is_auto(settings.alpha)
    accumulator = Accumulator(
        reservoir.n_features,
        n_targets,
        solver=settings.solver,
        alpha=0.0 if searched else settings.alpha,
    )
    inputs, rng = lagged_inputs(filled), np.random.default_rng(settings.seed)
    moments = []
    for weights in _early_and_late_rows(settings.washout, reservoir, panel):
        accumulate(
            *(reservoir, accumulator, inputs, panel.y, panel.bounds),
            weights=weights.astype(np.float64),
            noise=settings.state_noise,
            rng=rng,
        )
        moments.append(accumulator.moments())
    if not np.isfinite(moments[1].matrix).all():
        raise ValueError("The states overflowed. Lower spectral_radius, or use activation='tanh'.")
    alphas = (moments[0].trace or 1.0) * _RELATIVE_ALPHAS if searched else [settings.alpha]
    held_out, final = (m.solve_path(alphas, settings.fit_intercept) for m in moments)

    runs = _FreeRuns(reservoir, panel, filled, _SCORED_RUNS)
    # With few rows held out the scores are mostly luck, so a lighter penalty has to earn its place.
    caution = 0.1 / np.sqrt(1 + _held_out(panel).sum()) * np.arange(len(alphas))
    scores = caution + [_score(runs.errors(readout)) for readout in held_out]

    longest = panel.select(panel.lengths.argmax(axis=0, keepdims=True))
    penalties = np.zeros(len(alphas))
    for i in np.argsort(scores):
        penalties[i] = _instability(reservoir, final[i], longest)
        if not penalties[i]:
            break
    i = (scores + penalties).argmin()
    return Choice(
        candidate, reservoir, float(alphas[i]), final[i], held_out[i], scores[i], penalties[i]
    )


def _instability(reservoir: Reservoir, readout: Readout, series: Panel) -> float:
    """A penalty for reaching the limits while bridging the gaps of `series`, or far beyond it."""
    limits, n_rows = fenced(series), min(len(series.y), _MOST_SEARCHED_ROWS)
    past = series.stretches(series.bounds[1:] - n_rows, np.array([n_rows]))
    fitted, end = run(reservoir, readout, past, Position.at_rest(reservoir, past), limits)
    ahead = unobserved(np.array([_TRIAL_RUN_STEPS]), past.y.shape[1], past.X.shape[1])
    future = run(reservoir, readout, ahead, end, limits)[0]
    varies = limits[0, 0] < limits[0, 1]
    if np.isin(fitted[n_rows // 2 :, varies], limits).any():
        return _DERAILMENT_PENALTY
    return _ESCAPE_PENALTY * np.isin(future[:, varies], limits).any()


class _FreeRuns:
    """Runs from origins that are spread evenly over the held-out rows.

    Where there are gaps, each run first has to bridge those before its origin by itself.
    """

    def __init__(self, reservoir: Reservoir, panel: Panel, filled: Panel, n_runs: int) -> None:
        held_out = _held_out(panel)
        self._n_leads = int(np.clip(held_out.max() * 2 // 3, 1, _LONGEST_LEAD))
        run_up, everyone = _RUN_UP if np.isnan(panel.y).any() else 0, np.arange(panel.n_series)
        folds = rolling_origins(
            panel, everyone, held_out, n_runs, self._n_leads, run_up, n_last=self._n_leads // 2
        )
        series, origins, stops = folds.series, folds.cuts, folds.stops
        starts = np.maximum(folds.starts, panel.bounds[series] + 1)

        self._reservoir, self._limits = reservoir, fenced(panel)[series]
        self._start = Position(_states_at(reservoir, filled, series, starts), filled.y[starts - 1])
        self._runs = panel.stretches(starts, stops - starts)
        self._free = ranges(starts - origins, stops - starts) >= 0
        self._measured = np.arange(self._n_leads) < (stops - origins)[:, None]
        self._actual = self._runs.y[self._free]
        self._runs.y[self._free] = np.nan

    def errors(self, readout: Readout) -> Floats:
        outputs = run(self._reservoir, readout, self._runs, self._start, self._limits)[0]
        errors = np.full((*self._measured.shape, outputs.shape[1]), np.nan)
        errors[self._measured] = self._actual - outputs[self._free]
        return errors


def _states_at(reservoir: Reservoir, panel: Panel, series: Ints, rows: Ints) -> Floats:
    """The state on reaching each of `rows`, which are sorted."""
    inputs, states = lagged_inputs(panel), np.empty((len(rows), reservoir.n_states))
    for i, row in enumerate(rows):
        if i and series[i] == series[i - 1]:
            states[i] = reservoir.advance(inputs[rows[i - 1] : row], None, states[i - 1])
        else:
            states[i] = reservoir.advance(inputs[panel.bounds[series[i]] : row])
    return states


def _score(errors: Floats) -> float:
    """A mean over leads of the logarithm of the error, so that every lead has a say."""
    counts = np.isfinite(errors).sum(axis=(0, 2))
    leads = np.flatnonzero(counts)
    if not len(leads):
        return 0.0
    squares = np.nansum(errors**2, axis=(0, 2))[leads] / counts[leads]
    return float(np.average(np.log10(squares + 1e-28) / 2, weights=(leads + 1) ** -0.5))


def _held_out(panel: Panel) -> Ints:
    return np.minimum(panel.lengths // 5, _MOST_HELD_OUT)


def _early_and_late_rows(
    washout: int | str, reservoir: Reservoir, panel: Panel
) -> tuple[np.ndarray, np.ndarray]:
    """Masks of the rows to learn from, before the held-out end and within it."""
    skipped = washout_rows(washout, reservoir, panel.lengths)
    if washout == "auto":
        # What is left of the start limits the readout's precision, so it gets longer to fade.
        skipped = np.minimum(4 * skipped, panel.lengths // 5)
    place = ranges(np.zeros(panel.n_series, np.int64), panel.lengths)
    observed = np.isnan(panel.y).sum(axis=1) == 0
    if not observed.any():
        raise ValueError(
            "strategy='recursive' needs rows in which every target is observed. "
            "Use strategy='direct', or forecast the targets one by one."
        )
    usable = observed & (place >= np.repeat(skipped, panel.lengths))
    usable = usable if usable.any() else observed
    early = usable & (place < np.repeat(panel.lengths - _held_out(panel), panel.lengths))
    early = early if early.any() else usable
    return early, usable & ~early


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


def _filled(choice: Choice, panel: Panel) -> Panel:
    """Each gap holds the closed loop's own predictions, as it will in use."""
    gaps = np.isnan(panel.y)
    if not gaps.any():
        return panel
    start = Position.at_rest(choice.reservoir, panel)
    outputs = run(choice.reservoir, choice.readout, panel, start, fenced(panel))[0]
    return replace(panel, y=np.where(gaps, outputs, panel.y))
