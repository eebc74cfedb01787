"""Choosing a reservoir's time scales, drive and penalty by validation in blocks of time.

The units are split in two stages. The second also hears what the first predicts, so it can bend
a filter that the first has found. Small probes choose the setting of each stage.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from itertools import product, starmap
from typing import NamedTuple

import numpy as np

from skreservoir._reservoir.readout import Readout
from skreservoir._reservoir.reservoir import Reservoir
from skreservoir._reservoir.validation import SHARES, STRESS, Run, Validation, Verdict
from skreservoir._reservoir.weights import side_by_side
from skreservoir._typing import Bools, Floats, Ints


class Drive(NamedTuple):
    """How strongly the inputs, the units, the bias, the first stage and the outputs are heard."""

    input_scaling: float
    spectral_radius: float
    bias_scaling: float
    relay: float = 0.0
    feedback: float = 0.0


# Leak rates are compared under the first drive of a list, and the others then challenge it.
FIRST_DRIVES = (
    Drive(0.3, 0.9, 0.7),
    Drive(0.02, 0.97, 0.0),  # linear, with a long memory
    Drive(0.02, 0.7, 0.0),  # linear and smooth
    Drive(0.02, 0.5, 0.7),  # nearly quadratic
    Drive(1.5, 0.1, 1.0),  # strongly non-linear, with little memory
)
SECOND_DRIVES = (
    Drive(0.03, 0.5, 0.7, relay=0.5),  # mostly a curve through the first stage's prediction
    Drive(0.1, 0.5, 0.7, relay=0.1),
    Drive(0.03, 0.9, 0.7, relay=0.1),
)
LOOP_DRIVES = (Drive(0.3, 0.9, 0.7), Drive(0.3, 0.5, 0.7), Drive(0.03, 0.5, 0.7))
FEEDBACK_GAINS = (0.03, 0.3)
CHALLENGE = 2.0
"""Tolerances by which a drive must beat the first. Small probes flatter the weak drives."""
LEAK_STEP = 3.0
LEAK_SPREAD = 2.0
"""A stage's leak rates run from this factor below its setting to this factor above."""
MEMORY_COST = 2.0
"""Added to the loss for a memory as long as the record, which no fold could check."""
USELESS_GAIN, CHANCE_GAIN = 0.0, 40.0
"""A column's gain, in mean squared errors, up to which it is dropped, and up to which doubted."""
SURE_RISE = np.log(2)
"""The rise in the loss from which a column is followed without limit: its effect equals the error.

A readout leans on noise that stirs its units, so a useless column can gain more than chance. But
what it does to the predictions is a part of their error, and so is the smaller of the two.
"""
PROBE_UNITS = 0.2
"""A probe's share of the units."""
LEAST_SPLIT_UNITS = 32

# These bound the work.
_PROBE_SIZES = 16, 100
_LEAST_PROBE_ROWS = 400
_PROBE_SHARES = 10.0 ** np.arange(0, -13, -2.5)
_NEAR = 10.0 ** np.array([1.5, 0, -1.5])
_LOOP_LEAKS = 5
_MOST_REFITS = 4
_MOST_RELAYED_TARGETS = 8
_STEPS_TO_REST = 100
_LONG_MEMORY = 0.95
_LOCAL_SHARE = 0.8


class Design(NamedTuple):
    """A reservoir, the state in which it starts, and the penalty of each of its features."""

    reservoir: Reservoir
    start: Floats
    penalties: Floats


class _Setting(NamedTuple):
    leak_rate: float
    drive: Drive


class _Fitted(NamedTuple):
    """A design, its last stage's verdict, and the loss of such a verdict on other inputs."""

    design: Design
    verdict: Verdict
    loss_on: Callable[[Floats, Verdict], float]


@dataclass(frozen=True)
class Search:
    """One search. `design` runs it.

    Attributes
    ----------
    inputs : ndarray of shape (n_rows, n_fed + n_columns)
        Centred and scaled. The first `n_fed` columns hold the targets of the row before.
    draw : callable
        A reservoir for these inputs, from a number of units and a number for the stream of draws.
    resizable : bool
        Whether `draw` takes fewer than `n_units`.
    free : dict
        The fields of `Drive` that are to be chosen, with the values that `draw` gives them.
    """

    validation: Validation
    inputs: Floats
    n_fed: int
    draw: Callable[[int, int], Reservoir]
    n_units: int
    resizable: bool
    free: Mapping[str, float]
    may_drop: bool
    _chosen: dict[tuple[Drive, ...], tuple[_Setting, float]] = field(default_factory=dict)

    def design(self) -> tuple[Design, Bools]:
        """The best design, and the columns that it should hear."""
        fit = self._two_stages if self._splits else self._one_stage
        fitted = fit(self.inputs)
        if self.n_fed and self._splits:
            # Where the loop carries the plant's own dynamics, it does better with all the units.
            whole = self._one_stage(self.inputs)
            if whole.verdict.loss < fitted.verdict.loss + CHALLENGE * fitted.verdict.tolerance:
                fit, fitted = self._one_stage, whole
        gains = self._gains(fitted)
        heard = (gains > USELESS_GAIN) | (gains[self.n_fed :] <= USELESS_GAIN).all()
        if not heard.all():
            fitted = fit(self.inputs * heard)
        for column in self._suspects(gains):
            # Only a fit without the column tells a use from a readout that leans on its noise.
            fewer = heard & (np.arange(len(heard)) != column)
            rival = fit(self.inputs * fewer)
            # A true gain survives the refit, and a false one mostly goes.
            margin = min(gains[column] / len(self.validation.rows) / 2, fitted.verdict.tolerance)
            if rival.verdict.loss > fitted.verdict.loss + margin:
                break
            fitted, heard = rival, fewer
        design = fitted.design
        if np.isfinite(reach := np.where(heard, self._reach(gains), np.inf)).any():
            design = design._replace(reservoir=replace(design.reservoir, reach=reach))
        return design, heard

    def _suspects(self, gains: Floats) -> Ints:
        """The columns that gain more than chance but far less than the best, the weakest first."""
        best = gains[np.isfinite(gains)].max(initial=0.0)
        # A refit could not tell a gain within chance from none, and would drop weak, true effects.
        columns = np.flatnonzero(~self._is_local & (gains > CHANCE_GAIN) & (gains < best / 2))
        return columns[np.argsort(gains[columns])][:_MOST_REFITS]

    def _reach(self, gains: Floats) -> Floats:
        """How far each column is followed. What may be chance must not be extrapolated far."""
        is_sure = gains >= max(CHANCE_GAIN, SURE_RISE * len(self.validation.rows))
        # A gain is like the square of an effect over its standard error.
        leeway = np.sqrt(np.where(is_sure, 1.0, np.maximum(gains / CHANCE_GAIN, 1.0)))
        seen = np.abs(self.inputs[: self.validation.bounds[-2]]).max(axis=0)
        return np.where(is_sure, np.inf, STRESS * seen * leeway)

    @cached_property
    def _probe(self) -> Reservoir:
        size = min(int(np.clip(PROBE_UNITS * self.n_units, *_PROBE_SIZES)), self.n_units)
        return self.draw(size, 2) if self.resizable else self.draw(self.n_units, 0)

    @cached_property
    def _sample(self) -> Validation:
        return self.validation.thinned(max(len(self.validation.rows) // 2, _LEAST_PROBE_ROWS))

    @cached_property
    def _is_local(self) -> Bools:
        """Whether each column moves mostly within one fold."""
        scored = self.inputs[self.validation.rows]
        moves = (scored - np.median(scored, axis=0)) ** 2
        squares = np.array([moves[fold].sum(axis=0) for fold in self.validation.folds])
        return squares.max(axis=0) > _LOCAL_SHARE * squares.sum(axis=0)

    @property
    def _splits(self) -> bool:
        return (
            self.resizable
            and self.n_units >= LEAST_SPLIT_UNITS
            and len(self._probe.leak) == 1
            and self.validation.targets.shape[1] <= _MOST_RELAYED_TARGETS
        )

    def _stage(
        self, base: Reservoir, inputs: Floats, drives: tuple[Drive, ...], closed: bool
    ) -> tuple[Run, Floats]:
        """`base` in the best setting, and the penalties to try. Each list is searched once."""
        if drives not in self._chosen:
            self._chosen[drives] = self._choose(inputs, drives, closed)
        setting, share = self._chosen[drives]
        return self._run(base, setting, inputs), SHARES if closed else share * _NEAR

    def _choose(
        self, inputs: Floats, drives: Sequence[Drive], closed: bool
    ) -> tuple[_Setting, float]:
        """The setting with which the probe does best, and its penalty's share."""
        lengths = np.diff(self.validation.bounds[:-1])
        n_leaks = 1 + int(max(np.log(lengths.max() / 10), 0) / np.log(LEAK_STEP))
        leaks = [LEAK_STEP**-i for i in range(n_leaks)]

        @cache
        def verdict(setting: _Setting) -> Verdict:
            run = self._run(self._probe, setting, inputs)
            return self._sample.verdict(
                run, closed, SHARES if closed else _PROBE_SHARES, self._n_direct(run)
            )

        def cost(setting: _Setting) -> float:
            drive, found = setting.drive, verdict(setting)
            # A bias flattens the units, and so shortens their memory.
            retained = drive.spectral_radius * (1 - drive.bias_scaling / 4)
            memory = 1 / (setting.leak_rate * (1 - retained)) / lengths.sum()
            challenges = drive._replace(feedback=0.0) != drives[0]
            return found.loss + MEMORY_COST * memory + CHALLENGE * found.tolerance * challenges

        if closed:
            # A loop's loss is too rugged to improve one setting at a time.
            grid = [drive._replace(feedback=gain) for drive in drives for gain in FEEDBACK_GAINS]
            best = min(starmap(_Setting, product(leaks[:_LOOP_LEAKS], grid)), key=cost)
            return best, verdict(best).share

        best = _Setting(1.0, drives[0])
        for leak in leaks[1:]:
            if cost(slower := _Setting(leak, drives[0])) >= cost(best):
                break
            best = slower
        best = min((best._replace(drive=drive) for drive in drives), key=cost)
        i = leaks.index(best.leak_rate)
        best = min((_Setting(leak, best.drive) for leak in leaks[max(i - 1, 0) : i + 2]), key=cost)
        share = verdict(best).share
        if best.drive.spectral_radius > _LONG_MEMORY:
            # A probe that runs out of memory slows down. More units reach as far in finer steps.
            best = best._replace(leak_rate=min(2 * best.leak_rate, 1.0))
        return best, share

    def _n_direct(self, run: Run) -> int:
        """How many features are inputs other than the fed-back outputs. They come last."""
        return (run.reservoir.n_inputs - self.n_fed) * run.reservoir.with_inputs

    def _run(self, base: Reservoir, setting: _Setting, inputs: Floats) -> Run:
        """Columns of `inputs` beyond those of `base` are the first stage's relay and prediction."""
        drive, fed, n_units = setting.drive, self.n_fed, base.bias.shape[1]
        strength, radius, bias = (
            getattr(drive, name) / self.free[name] if name in self.free else 1.0
            for name in ("input_scaling", "spectral_radius", "bias_scaling")
        )
        weights, scale = np.zeros((inputs.shape[1], n_units)), np.ones(inputs.shape[1])
        weights[fed : base.n_inputs] = strength * base.input_weights[fed:]
        if fed:
            drawn = base.input_weights[:fed]
            weights[:fed] = drawn / (np.abs(drawn).max() or 1.0)
            # As a scale, the gain also sets how freely the readout can use the fed-back output.
            scale[:fed] = 1 / drive.feedback if drive.feedback else np.inf
        if n_relayed := (inputs.shape[1] - base.n_inputs) // 2:
            weights[base.n_inputs :][:n_relayed] = drive.relay * _relay_weights(n_relayed, n_units)
        spread = LEAK_SPREAD ** np.arange(1 / n_units - 1, 1, 2 / n_units)
        reservoir = replace(
            base,
            recurrent=replace(base.recurrent, values=radius * base.recurrent.values),
            input_weights=weights,
            bias=bias * base.bias,
            leak=np.minimum(setting.leak_rate * spread, 1.0) * base.leak,
            center=np.zeros(len(scale)),
            scale=scale,
            with_inputs=base.with_inputs or n_relayed > 0,
            radius=radius * base.radius,
        )
        return Run(reservoir, _rest(reservoir), inputs)

    def _one_stage(self, inputs: Floats) -> _Fitted:
        validation, closed = self.validation, self.n_fed > 0
        drives = LOOP_DRIVES if closed else FIRST_DRIVES
        run, shares = self._stage(self.draw(self.n_units, 0), inputs, drives, closed)
        verdict = validation.verdict(run, closed, shares, self._n_direct(run))
        penalties = np.full(run.reservoir.n_features, verdict.alpha)
        return _Fitted(
            Design(run.reservoir, run.start, validation.penalties(penalties, self._n_direct(run))),
            verdict,
            lambda other, verdict: validation.loss_of(run._replace(inputs=other), verdict, closed),
        )

    def _two_stages(self, inputs: Floats) -> _Fitted:
        """Only the second stage hears the fed-back outputs."""
        validation, closed, n_first = self.validation, self.n_fed > 0, self.n_units // 2
        first, shares = self._stage(self.draw(n_first, 0), inputs, FIRST_DRIVES, False)
        features, earlier = validation.features(first, lags=(0, 1))
        verdict = validation.judge(features, n_first, shares, n_inputs=self._n_direct(first))
        if verdict.loss == np.inf:
            return self._one_stage(inputs)
        # The relay reads the states of the row before, so that it is a part of the matrix.
        heard = np.hstack([earlier[:, :n_first], inputs[validation.featured, self.n_fed :]])
        relay = validation.judge(
            heard, n_first, np.array([verdict.share]), n_inputs=self._n_direct(first)
        )
        if verdict.share >= 1:
            # The first stage found nothing, and its noise would only betray the held-out folds.
            relay, verdict = (each._replace(coefs=0 * each.coefs) for each in (relay, verdict))

        def with_first(inputs: Floats) -> Floats:
            run = first._replace(inputs=inputs)
            return np.hstack([inputs, self._held_out(run, relay.readouts, verdict.readouts)])

        base = self.draw(self.n_units - n_first, 1)
        second, shares = self._stage(base, with_first(inputs), SECOND_DRIVES, closed)
        later = validation.verdict(second, closed, shares, self._n_direct(second))

        run = _joined(first, second, relay.coefs.mean(axis=0)[:, 1:], self.n_fed)
        ratio = later.alpha / verdict.alpha if validation.alpha is None else 1.0
        of_states = np.repeat([1.0, ratio], [n_first, self.n_units - n_first])
        # Both stages were judged with the inputs beside them, so those take the lesser penalty.
        of_inputs = np.where(np.arange(inputs.shape[1]) < self.n_fed, ratio, min(ratio, 1.0))
        parts = [of_states] * (1 + base.squared) + [of_inputs] * base.with_inputs
        factors, alpha = np.concatenate(parts), verdict.alpha
        if closed:
            # The joint readout makes another loop than the second stage's alone.
            alpha = validation.judge(
                validation.features(run)[0],
                n_first,
                loop=run,
                factors=factors,
                n_inputs=self._n_direct(run),
            ).alpha
        return _Fitted(
            Design(
                run.reservoir, run.start, validation.penalties(alpha * factors, self._n_direct(run))
            ),
            later,
            lambda other, later: validation.loss_of(
                second._replace(inputs=with_first(other)), later, closed
            ),
        )

    def _held_out(self, run: Run, relays: Sequence[Readout], readouts: Sequence[Readout]) -> Floats:
        """The first stage's relay and prediction for each row, as fitted without its fold."""
        reservoir, start, inputs = run
        validation, n_states = self.validation, reservoir.n_states
        n_targets = validation.targets.shape[1]
        of_states = np.zeros((len(relays), n_targets, reservoir.n_features))
        of_states[..., :n_states] = [relay.coef[:, :n_states] for relay in relays]
        parts = [Readout(coef, -coef[:, :n_states] @ start) for coef in of_states]
        outputs, _ = reservoir.predict(
            inputs, Readout.joined([*parts, *readouts]), validation.bounds, start
        )
        outputs = outputs.reshape(len(inputs), 2, len(relays), n_targets)
        # A fold's own offset would give away that fold's mean target.
        offsets = outputs[: validation.bounds[-2]].mean(axis=0)
        outputs -= offsets - offsets.mean(axis=1, keepdims=True)
        outputs[1:, 0] = outputs[:-1, 0]
        outputs[validation.bounds[:-1], 0] = 0.0
        held_out = np.empty((len(inputs), 2, n_targets))
        ends = [0, *(validation.rows[fold.start] for fold in validation.folds[1:]), len(inputs)]
        for i, relay in enumerate(relays):
            rows = slice(ends[i], ends[i + 1])
            held_out[rows] = outputs[rows, :, i]
            held_out[rows, 0] += inputs[rows, self.n_fed :] @ relay.coef[:, n_states:].T
        return held_out.reshape(len(inputs), -1)

    def _gains(self, fitted: _Fitted) -> Floats:
        """The rise in the loss, times the rows, when each column is held at its median."""
        n_columns, validation = self.inputs.shape[1], self.validation
        gains = np.full(n_columns, np.inf)
        if not self.may_drop:
            return gains
        _, verdict, loss_on = fitted
        scored = self.inputs[validation.rows]
        medians = np.median(scored, axis=0)
        # A constant column is left to `partial_fit`, which takes it up when it changes.
        for column in self.n_fed + np.flatnonzero(self.inputs[:, self.n_fed :].any(axis=0)):
            judge, loss = verdict, float(validation.loss(verdict.errors))
            if self._is_local[column]:
                # What moves in one fold alone can only be judged by readouts that have seen it.
                judge = verdict._replace(coefs=np.roll(verdict.coefs, 1, axis=0))
                loss = loss_on(self.inputs, judge) + CHANCE_GAIN / len(scored)
            without = np.where(np.arange(n_columns) == column, medians, self.inputs)
            gains[column] = (loss_on(without, judge) - loss) * len(scored)
        return gains


def _joined(first: Run, second: Run, relay: Floats, n_fed: int) -> Run:
    """One reservoir that does what the two stages do. `relay` weighs states, then columns."""
    one, two = first.reservoir, second.reservoir
    listening = two.input_weights[one.n_inputs :][: len(relay)]
    of_states, of_inputs = relay[:, : one.n_states], relay[:, one.n_states :]
    to_units = np.hstack([np.zeros(of_states.shape), listening])
    weights = np.hstack([one.input_weights, two.input_weights[: one.n_inputs]])
    weights[:n_fed, : one.n_states] = 0.0
    weights[n_fed:, one.n_states :] += of_inputs.T @ listening
    reservoir = replace(
        one,
        recurrent=side_by_side(one.recurrent, two.recurrent),
        relay=(of_states.copy(), to_units) if of_states.any() else None,
        input_weights=weights,
        bias=np.hstack([one.bias, two.bias - of_states @ first.start @ listening]),
        leak=np.hstack([one.leak, two.leak]),
        scale=two.scale[: one.n_inputs],
        radius=max(one.radius, two.radius),
    )
    return Run(reservoir, np.concatenate([first.start, second.start]), first.inputs)


def _rest(reservoir: Reservoir) -> Floats:
    """Where inputs at their centre leave the states. Slow units would take long to get there."""
    if not reservoir.bias.any():
        return np.zeros(reservoir.n_states)
    quick = reservoir
    if not reservoir.leak_inside:
        quick = replace(reservoir, leak=np.ones(reservoir.leak.shape))
    return quick.advance(np.zeros((_STEPS_TO_REST, reservoir.n_inputs)))[0]


@cache
def _relay_weights(n_targets: int, n_units: int) -> Floats:
    return np.random.default_rng(0).uniform(-1, 1, (n_targets, n_units)) / np.sqrt(n_targets)
