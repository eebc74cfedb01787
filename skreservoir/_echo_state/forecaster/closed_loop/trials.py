"""Training a candidate for the closed loop, and judging it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from skreservoir._data.panel import Panel, ranges
from skreservoir._echo_state.base import is_auto, refuse_overflow, washout_rows
from skreservoir._echo_state.forecaster.closed_loop.filtering import fit_filtered
from skreservoir._echo_state.forecaster.closed_loop.free_runs import (
    FreeRuns,
    LongRun,
    n_held_out,
    score,
)
from skreservoir._echo_state.forecaster.closed_loop.loop import (
    Loop,
    PlainLoop,
    Position,
    lagged_inputs,
    whole_extent,
    widened,
)
from skreservoir._echo_state.forecaster.closed_loop.noise import Noise
from skreservoir._echo_state.forecaster.settings import Settings
from skreservoir._progress import progress
from skreservoir._reservoir import Accumulator, Moments, Reservoir, accumulate

_RELATIVE_ALPHAS = 10.0 ** np.array([0, -1, -2, -3, *range(-4, -31, -2)])
_SCORED_RUNS = 24
# Clean rows never leave the attractor, so they do not teach the way back to it. A copy does, whose
# inputs have this much noise.
_JITTER = 0.1
# Scores are in decades of error, and a stable loop this near needs no more.
_EXACT_SCORE = -4.0
# A few free runs of a noisy process are mostly luck, so its one-step errors count too.
_ONE_STEP_WEIGHT, _ROUNDING = 3.0, 1e-6
# A series grows if the held-out rows widen its range by this factor. Exact loops may follow that.
_GROWTH, _WIDTHS_FOR_GROWTH = 1.1, 1e6
# A rule that has kept a series within a range will go on doing so, and strays are turned back.
_WIDTHS_OF_ATTRACTOR = 0.05


@dataclass(frozen=True)
class Candidate:
    """The reservoir's settings that were left open.

    A jittered copy of the rows is weighted to regularise as input noise of the size `pull` would.
    """

    values: dict[str, Any]
    pull: float = 0.0


@dataclass(frozen=True)
class JudgedLoop:
    """A loop that was fitted to all rows, and `held_out_loop`, which saw none of the end.

    `widths` is how far it may leave the range of a series, in widths of that range.
    """

    candidate: Candidate
    alpha: float
    loop: Loop
    held_out_loop: Loop
    score: float
    penalty: float
    widths: float

    @property
    def loss(self) -> float:
        return self.score + self.penalty

    @property
    def is_exact(self) -> bool:
        return self.score < _EXACT_SCORE and not self.penalty


class Trials:
    """On one scaled `panel`, of which `filled` is a copy with stand-ins for the gaps."""

    def __init__(self, settings: Settings, panel: Panel, filled: Panel, noise: Noise) -> None:
        self.panel, self.noise, self._settings, self._filled = panel, noise, settings, filled
        self._tried: list[Candidate] = []
        self._runs, self._long_run = FreeRuns(panel, _SCORED_RUNS), LongRun(panel)
        self._extent = whole_extent(panel)
        before = np.diff(whole_extent(_earlier(panel)), axis=0)
        self._grows = bool((np.diff(self._extent, axis=0) > _GROWTH * before).any())

    def best(self, candidates: list[Candidate], best: JudgedLoop | None = None) -> JudgedLoop:
        """Of the `candidates` that are new, each with its best alpha, and of `best`."""
        for candidate in progress(candidates, "Trying reservoirs"):
            if candidate not in self._tried:
                self._tried.append(candidate)
                best = self._plain(candidate, best)
        assert best is not None
        return best

    def filtered(self, candidate: Candidate, best: JudgedLoop) -> JudgedLoop:
        """The better of `best` and the candidate behind a Kalman filter."""
        # One-step errors hold the noise of the row that is predicted, and of those before it.
        noise = self.noise.unit**2 * self.noise.variances / 2
        held_out = fit_filtered(
            self._reservoir(candidate), _earlier(self.panel), _earlier(self._filled), noise
        )
        value = self._score(held_out, self._runs.start(held_out, self._filled))
        if not value < best.loss:
            return best
        loop = held_out.improved(self.panel)[0].improved(self.panel)[0]
        choice = self._choice(candidate, loop.alpha, loop, held_out, value)
        return choice if choice.loss < best.loss else best

    def _plain(self, candidate: Candidate, best: JudgedLoop | None) -> JudgedLoop:
        settings, reservoir = self._settings, self._reservoir(candidate)
        early, whole = self._moments(reservoir, candidate.pull)
        alphas = [settings.alpha]
        if is_auto(settings.alpha):
            alphas = list((early.trace or 1.0) * _RELATIVE_ALPHAS)
        readouts = early.solve_path(alphas, settings.fit_intercept)
        loops = [PlainLoop(reservoir, readout) for readout in readouts]
        start = self._runs.start(loops[0], self._filled)
        # With few rows held out scores are mostly luck, so a lighter penalty has to earn its place.
        caution = 0.1 / np.sqrt(1 + n_held_out(self.panel).sum()) * np.arange(len(alphas))
        scores, final = caution + [self._score(loop, start) for loop in loops], None
        for i in np.argsort(scores):
            if best is not None and not scores[i] < best.loss:
                break
            final = final or whole.solve_path(alphas, settings.fit_intercept)
            loop = PlainLoop(reservoir, final[i])
            choice = self._choice(candidate, float(alphas[i]), loop, loops[i], scores[i])
            best = choice if best is None or choice.loss < best.loss else best
        assert best is not None
        return best

    def _reservoir(self, candidate: Candidate) -> Reservoir:
        n_inputs = self.panel.y.shape[1] + self.panel.X.shape[1]
        return self._settings.draw(n_inputs, **candidate.values)

    def _moments(self, reservoir: Reservoir, pull: float) -> list[Moments]:
        """Of the rows before the held-out end, and of all."""
        settings, panel = self._settings, self.panel
        accumulator = Accumulator(
            reservoir.n_features,
            panel.y.shape[1],
            solver=settings.solver,
            alpha=0.0 if is_auto(settings.alpha) else settings.alpha,
        )
        rng, copies = np.random.default_rng(settings.seed), [(self._filled.y, 1.0)]
        if pull:
            jitter = _JITTER * self.noise.unit * rng.standard_normal(panel.y.shape)
            copies.append((self._filled.y + jitter, (pull / _JITTER) ** 2))
        moments = []
        for rows in _early_and_late_rows(settings.washout, reservoir, panel):
            for y, weight in copies:
                inputs = lagged_inputs(replace(panel, y=y))
                accumulate(
                    *(reservoir, accumulator, inputs, panel.y, panel.bounds),
                    weights=weight * rows,
                    noise=settings.state_noise,
                    rng=rng,
                )
            moments.append(accumulator.moments())
        refuse_overflow(moments[1].matrix)
        return moments

    def _score(self, loop: Loop, start: Position) -> float:
        limits, noise = widened(self._extent), self.noise
        value = score(self._runs.errors(loop, start, limits) / noise.unit)
        if noise.allows_fading and noise.variances.mean() > _ROUNDING:
            errors = self._runs.errors(loop, start, limits, is_free=False) / noise.unit
            if np.isfinite(errors).any():
                excess = np.nanmean(errors**2) / noise.variances.mean()
                value += _ONE_STEP_WEIGHT * float(np.log10(excess + _ROUNDING)) / 2
        return value

    def _choice(
        self, candidate: Candidate, alpha: float, loop: Loop, held_out: Loop, value: float
    ) -> JudgedLoop:
        may_fade = self.noise.allows_fading or self._grows
        is_free = may_fade or self.panel.X.shape[1] or value < _EXACT_SCORE
        widths = 1.0 if is_free else _WIDTHS_OF_ATTRACTOR
        penalty = self._long_run.penalty(loop, widths, may_fade)
        widths = _WIDTHS_FOR_GROWTH if self._grows and value < _EXACT_SCORE else widths
        return JudgedLoop(candidate, alpha, loop, held_out, value, penalty, widths)


def _earlier(panel: Panel) -> Panel:
    return panel.select(np.arange(panel.n_series), panel.lengths - n_held_out(panel))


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
    early = usable & (place < np.repeat(panel.lengths - n_held_out(panel), panel.lengths))
    early = early if early.any() else usable
    return early, usable & ~early
