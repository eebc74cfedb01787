"""Judging a reservoir and its penalty by the errors on held-out blocks of time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from skreservoir._reservoir.readout import GRAM_FLOOR, Readout
from skreservoir._reservoir.reservoir import Reservoir
from skreservoir._typing import Floats, Ints

N_FOLDS = 4
STANDARD_ERRORS = 1.0
"""A smaller penalty must gain this many standard errors of the loss over a larger one."""
STRESS = 1.5
"""Inputs of this many times the training size try a readout, and a closed loop's stability."""
FRAGILITY_COST = 0.5
"""The loss for each factor of e in the trial's mean square, once that is over `TRIAL_SQUARE`."""
TRIAL_SQUARE = 10.0
SHARES = 10.0 ** np.arange(1, -14, -1.5)
"""Penalties over the states' sum of squares, from switching them off to the limit of rounding."""

_TRIAL_ROWS = 64
_MOST_TOLERANCE = 0.3
# Added to the loss of an unstable loop, which then loses to every stable one.
_INSTABILITY = 100.0


class Run(NamedTuple):
    """A reservoir, the state in which its sequences start, and its inputs."""

    reservoir: Reservoir
    start: Floats
    inputs: Floats


class Verdict(NamedTuple):
    """The outcome of a validation, at the penalty `alpha` that it chose.

    Attributes
    ----------
    tolerance : float
        The difference in `loss` that chance would explain.
    share : float
        `alpha` over the states' sum of squares, which carries over to a larger reservoir.
    errors : ndarray of shape (n_scored, n_targets)
    coefs : ndarray of shape (n_folds, n_targets, 1 + n_features)
        The intercept and weights that were fitted without each fold.
    """

    loss: float
    tolerance: float
    alpha: float
    share: float
    errors: Floats
    coefs: Floats

    @property
    def readouts(self) -> list[Readout]:
        return [_readout(coef) for coef in self.coefs]


@dataclass(frozen=True)
class Validation:
    """Rows of some sequences, in consecutive folds.

    Attributes
    ----------
    bounds : ndarray of shape (n_sequences + 1,)
        The last sequence is a trial, from `with_trial`, and has no targets.
    rows : ndarray of shape (n_scored,)
        Rising, and none is the first of its sequence.
    targets, weights : ndarray of shape (n_scored, n_targets)
        Of unit size, and both 0 where a target is unobserved.
    limits : ndarray of shape (2, n_targets)
        Predictions are clipped to these.
    alpha : float or None
        The only penalty to try, if there is one.
    noise : float
        The state noise in training.
    """

    bounds: Ints
    rows: Ints
    targets: Floats
    weights: Floats
    limits: Floats
    fit_intercept: bool
    alpha: float | None
    noise: float

    @cached_property
    def folds(self) -> list[slice]:
        ends = np.linspace(0, len(self.rows), N_FOLDS + 1).astype(int).tolist()
        return [slice(*pair) for pair in pairwise(ends)]

    @cached_property
    def _groups(self) -> list[tuple[slice, Floats | None]]:
        """Targets that share their weights and so their Gram matrices, and the weights' roots."""
        roots = np.sqrt(self.weights)
        if (roots == roots[:, :1]).all():
            return [(slice(None), None if (roots == 1).all() else roots[:, :1])]
        return [(slice(j, j + 1), roots[:, [j]]) for j in range(roots.shape[1])]

    @cached_property
    def _portions(self) -> Floats:
        return self.weights / np.maximum(self.weights.sum(axis=0), 1e-300)

    @cached_property
    def _row_weights(self) -> Floats:
        return self.weights.max(axis=1)

    @cached_property
    def featured(self) -> Ints:
        """The scored rows, and then those of the trial."""
        return np.concatenate([self.rows, np.arange(self.bounds[-2] + 1, self.bounds[-1])])

    def penalties(self, penalties: Floats, n_inputs: int) -> Floats:
        """With a cap on those of the last `n_inputs` features, unless alpha is given.

        A large penalty then leaves a linear model of the inputs. The cap suits weights that share
        out a target of unit size, under as much noise.
        """
        if self.alpha is not None or not n_inputs:
            return penalties
        caps = np.full(penalties.shape[-1], np.inf)
        caps[-n_inputs:] = n_inputs * self._row_weights.mean()
        return np.minimum(penalties, caps)

    def thinned(self, n_rows: int) -> Validation:
        """With at most `n_rows` scored rows. At even steps they could all share a cycle's phase."""
        if n_rows >= len(self.rows):
            return self
        kept = np.sort(np.random.default_rng(0).choice(len(self.rows), n_rows, replace=False))
        return replace(
            self, rows=self.rows[kept], targets=self.targets[kept], weights=self.weights[kept]
        )

    def features(self, run: Run, lags: Sequence[int] = (0,)) -> Floats:
        """Of the `featured` rows less each of `lags`: (n_lags, n_featured, n_features)."""
        reservoir, start, inputs = run
        rows = self.featured
        features = np.empty((len(lags), len(rows), reservoir.n_features))
        bounds, states = reservoir.begin(inputs, self.bounds, start)
        rng = np.random.default_rng(0) if self.noise else None
        for chunk, block in reservoir.chunks(inputs, bounds, states, noise=self.noise, rng=rng):
            for kept, lag in zip(features, lags, strict=True):
                first, last = rows.searchsorted((chunk.start + lag, chunk.stop + lag))
                block.take(rows[first:last] - chunk.start - lag, 0, kept[first:last], "clip")
        return features

    def verdict(
        self, run: Run, closed: bool = False, shares: Floats = SHARES, n_inputs: int = 0
    ) -> Verdict:
        """`judge` for a reservoir. If `closed`, its first inputs are its own last outputs."""
        features = self.features(run)[0]
        return self.judge(
            features,
            run.reservoir.n_states,
            shares,
            loop=run if closed else None,
            n_inputs=n_inputs,
        )

    @np.errstate(all="ignore")
    def judge(
        self,
        features: Floats,
        n_states: int,
        shares: Floats = SHARES,
        *,
        loop: Run | None = None,
        factors: Floats | float = 1.0,
        n_inputs: int = 0,
    ) -> Verdict:
        """Of the falling `shares`, the largest penalty whose loss is within chance of the least.

        Each feature's penalty is alpha times its one of `factors`. With a `loop`, each fold is
        simulated on its own outputs, and the stable penalty with the least loss is taken.
        """
        features, trial = features[: len(self.rows)], features[len(self.rows) :]
        weight = self._row_weights.sum()
        means = self._row_weights @ features * (self.fit_intercept / weight)
        design = np.empty((len(features), len(means) + 1))
        design[:, 0] = self.fit_intercept
        np.subtract(features, means, out=design[:, 1:])
        sums = [self._sums(design, *group) for group in self._groups]
        squares = np.max([grams.diagonal(0, 1, 2).sum(axis=0) for grams, _ in sums], axis=0)[1:]
        size = (squares / factors)[:n_states].sum() or 1.0
        # A loop's readout is fitted by QR. Other readouts round with the features' means too.
        floor = GRAM_FLOOR * (
            squares.sum() / 100 if loop else squares.sum() + weight * means @ means
        )
        alphas = size * shares if self.alpha is None else np.array([self.alpha])
        alphas = np.maximum(alphas[: 1 + np.count_nonzero(alphas > floor)], floor)

        penalties = self.penalties(np.outer(alphas, factors * np.ones(len(means))), n_inputs)
        coefs = np.concatenate([_solve(*pair, penalties) for pair in sums], axis=2)
        outputs = np.empty((len(alphas), *self.targets.shape))
        for fold, path in zip(self.folds, coefs, strict=True):
            outputs[:, fold] = design[fold] @ path.swapaxes(1, 2)
        coefs[..., 0] -= coefs[..., 1:] @ means
        if loop:
            for i, of_folds in enumerate(coefs.swapaxes(0, 1)):
                outputs[i] = self._simulate(loop, features, of_folds)
        errors = self._errors(outputs)
        losses = self.loss(errors)
        if loop:
            for i in np.argsort(losses):
                if self._is_stable(loop, features, coefs[:, i]):
                    break
                losses[i] += _INSTABILITY
        else:
            tried = coefs[0, ..., 1:] @ (trial - means).T
            wildness = np.fmin(np.square(tried).sum(axis=(1, 2)) / tried[0].size, np.inf)
            losses += FRAGILITY_COST * np.log1p(wildness / TRIAL_SQUARE)
        least = losses.argmin()
        tolerance = self._tolerance(errors[least])
        best = least if loop else np.argmax(losses <= losses[least] + tolerance)
        alpha = float(alphas[best])
        return Verdict(losses[best], tolerance, alpha, alpha / size, errors[best], coefs[:, best])

    def loss_of(self, run: Run, verdict: Verdict, closed: bool = False) -> float:
        """That of the verdict's readouts on another run of its reservoir."""
        features = self.features(run)[0]
        if closed:
            outputs = self._simulate(run, features, verdict.coefs)
        else:
            pairs = zip(self.folds, verdict.readouts, strict=True)
            outputs = np.concatenate([readout(features[fold]) for fold, readout in pairs])
        return float(self.loss(self._errors(outputs)))

    def loss(self, errors: Floats) -> Floats:
        """Twice the log of the RMSEs' sum over folds and targets; infinite for NaN.

        By their roots, a fold with an event that no other fold can teach does not drown the rest.
        """
        starts = [fold.start for fold in self.folds]
        squares = np.add.reduceat(errors * errors * self._portions, starts, axis=-2)
        return np.fmin(2 * np.log(np.sqrt(squares).sum(axis=(-2, -1)) + 1e-15), np.inf)

    def _errors(self, outputs: Floats) -> Floats:
        if np.isfinite(self.limits).any():
            outputs = outputs.clip(*self.limits)
        return outputs - self.targets

    def _tolerance(self, errors: Floats) -> float:
        """Errors that resemble their neighbours are worth fewer rows."""
        errors = errors * self._portions**0.5
        likeness = np.vdot(errors[1:], errors[:-1]) / (np.vdot(errors, errors) or 1.0)
        squared = min(max(likeness, 0.0), 0.9999) ** 2
        n_independent = len(errors) * (1 - squared) / (1 + squared)
        return float(np.fmin(STANDARD_ERRORS / n_independent**0.5, _MOST_TOLERANCE))

    def _sums(self, design: Floats, columns: slice, roots: Floats | None) -> tuple[Floats, Floats]:
        """``F'F`` and ``F'y`` of each fold."""
        targets, size = self.targets[:, columns], design.shape[1]
        if roots is not None:
            design, targets = design * roots, targets * roots
        grams = np.empty((N_FOLDS, size, size))
        crosses = np.empty((N_FOLDS, size, targets.shape[1]))
        for fold, gram, cross in zip(self.folds, grams, crosses, strict=True):
            np.matmul(design[fold].T, design[fold], out=gram)
            np.matmul(design[fold].T, targets[fold], out=cross)
        return grams, crosses

    def _is_stable(self, run: Run, features: Floats, coefs: Floats) -> bool:
        """Whether stronger inputs leave the loop within three ranges of the targets' middle."""
        outputs = self._simulate(run._replace(inputs=STRESS * run.inputs), features, coefs)
        low, high = self.targets.min(axis=0), self.targets.max(axis=0)
        return bool((np.abs(outputs - (low + high) / 2) <= 3 * (high - low)).all())

    def _simulate(self, run: Run, features: Floats, coefs: Floats) -> Floats:
        """Each fold's outputs in a closed loop, from the observed state at its first row."""
        reservoir, start, inputs = run
        parts = []
        for fold, readout in zip(self.folds, map(_readout, coefs), strict=True):
            rows = self.rows[fold]
            first, stop = rows[0] + 1, rows[-1] + 1
            inner = self.bounds[(self.bounds > first) & (self.bounds < stop)]
            bounds = np.concatenate([[first], inner, [stop]])
            starts = np.tile(start, (len(bounds) - 1, 1))
            if first not in self.bounds:
                starts[0] = features[fold.start, : reservoir.n_states]
            free = inputs[first:stop].copy()
            free[:, : len(readout.coef)] = np.nan
            free[bounds[:-1] - first] = inputs[bounds[:-1]]
            outputs, _ = reservoir.predict(
                free, readout, bounds - first, starts, limits=self.limits
            )
            parts += [readout(features[fold][:1]), outputs[rows[1:] - first]]
        return np.concatenate(parts)


def with_trial(inputs: Floats, bounds: Ints) -> tuple[Floats, Ints]:
    """Centred `inputs` and one more sequence: some of their rows, shuffled and made stronger.

    A readout that leans on the training rows being smooth or periodic runs wild on these.
    """
    trial = STRESS * inputs[np.random.default_rng(0).integers(len(inputs), size=_TRIAL_ROWS)]
    return np.vstack([inputs, trial]), np.append(bounds, bounds[-1] + _TRIAL_ROWS)


def _solve(grams: Floats, crosses: Floats, penalties: Floats) -> Floats:
    """Without each fold: (n_folds, n_alphas, n_targets, n_columns). NaN if rounding prevails."""
    n_folds, size, n_targets = crosses.shape
    coefs = np.empty((n_folds, len(penalties), n_targets, size))
    all_grams, all_crosses = grams.sum(axis=0), crosses.sum(axis=0)
    # The intercept's slight penalty settles a target that one fold alone observes.
    diagonals = np.full((len(penalties), size), 1e-12 * all_grams[0, 0] or 1.0)
    diagonals[:, 1:] = penalties
    system = np.empty((size, size), order="F")
    diagonal = system.ravel("F")[:: size + 1]
    for path, gram, cross in zip(coefs, grams, all_crosses - crosses, strict=True):
        others = np.subtract(all_grams, gram, out=gram).T
        for coef, penalty in zip(path, diagonals, strict=True):
            system[:] = others
            diagonal += penalty
            _, solution, failed = lapack.dposv(system, cross, lower=True, overwrite_a=True)
            coef[:] = np.nan if failed else solution.T
    return coefs


def _readout(coef: Floats) -> Readout:
    return Readout(coef[:, 1:], coef[:, 0])
