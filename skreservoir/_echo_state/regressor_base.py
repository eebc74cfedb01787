"""Learning and prediction, shared by the regressor and its cross-validated twin."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import check_array, check_consistent_length, check_scalar

from skreservoir._base import atomic
from skreservoir._compat import check_sample_weight
from skreservoir._data.targets import in_order_of
from skreservoir._echo_state.base import is_auto, reservoir_of, seed_from, washout_rows
from skreservoir._echo_state.design import Choice, choose, output_limits
from skreservoir._echo_state.sequences import FLOAT_TYPES, Batch, SequenceEstimator, with_rows
from skreservoir._limits import MAX_HORIZON
from skreservoir._reservoir import Accumulator, Moments, Readout, accumulate
from skreservoir._typing import Bools, Floats, Ints


@dataclass(frozen=True)
class Examples:
    """A batch with its targets, in the shape that y had, and weights, both in grouped order."""

    batch: Batch
    y: Floats
    weights: Floats | None

    @property
    def targets(self) -> Floats:
        return self.y.reshape(len(self.y), -1)


class BaseEchoStateRegressor(MultiOutputMixin, RegressorMixin, SequenceEstimator):
    """Everything but the choice of settings.

    With feedback, the reservoir's inputs are the last outputs and then X, and each sequence's
    state is the units' states and then its last outputs.
    """

    washout: int | str
    solver: str
    fit_intercept: bool
    state_noise: float
    forgetting: float
    feedback: bool
    random_state: Any
    readout_: Readout
    alpha_: float | Floats
    first_state_: Floats
    saturation_: Bools | None

    def predict(self, X: Any) -> np.ndarray:
        """Predict for the rows that follow those seen so far, leaving the model as it is.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Consecutive time steps.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_targets)
        """
        batch = self._read(X)
        return self._like_y(self._outputs(batch, self.readout_), batch)

    @atomic
    def update(self, X: Any, y: Any = None) -> Self:
        """Advance the state through the rows of X, without learning from them.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows that follow those seen so far. A new sequence starts afresh.
        y : array-like of shape (n_samples,) or (n_samples, n_targets), default=None
            With ``feedback=True``, the outputs to feed back. Where it is NaN or None, the model's
            own predictions are fed back. Without feedback the state does not depend on it.

        Returns
        -------
        self
        """
        if y is None or not (self.__sklearn_is_fitted__() and self._n_fed):
            batch, targets = self._read(X), None
        else:
            examples = self._examples(X, y, None)
            batch, targets = examples.batch, examples.targets
        known = self._positions(batch)
        starts = self._states_at(known, self._fresh_states(batch))
        if self._n_fed:
            ends = self._simulate(batch, starts, self.readout_, targets)[1]
        else:
            ends = self.reservoir_.advance(batch.inputs, batch.bounds, starts)
        self._move_on(batch, known, ends)
        return self

    def generate(self, X: Any, n_steps: int) -> np.ndarray:
        """Run through X, then on without input, each output becoming the next input.

        The model must map each row to the next, as after ``fit(series[:-1], series[1:])``;
        ``generate(series[-1:], n_steps)`` then continues the series. Outputs are held within
        three ranges of the training targets, on either side, and the model is left as it is.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            At least one row of one sequence, following those seen so far.
        n_steps : int
            The number of outputs. The first is the prediction for the last row of X.

        Returns
        -------
        ndarray of shape (n_steps,) or (n_steps, n_targets)
        """
        check_scalar(n_steps, "n_steps", Integral, min_val=1, max_val=MAX_HORIZON)
        batch = self._read(X)
        n_targets = len(self.target_center_)
        if self._n_fed:
            raise ValueError("With feedback=True, predict already runs on the model's own outputs.")
        if self.n_features_in_ != n_targets or len(batch.ids) > 1:
            raise ValueError(
                "generate feeds outputs back as inputs, so it needs one sequence and as many "
                f"targets as columns; there are {len(batch.ids)} sequence(s), {n_targets} "
                f"target(s) and {self.n_features_in_} column(s). Use EchoStateForecaster instead."
            )
        inputs = np.vstack([batch.inputs, np.full((n_steps - 1, n_targets), np.nan)])
        limits = output_limits(self.target_range_, self.saturation_, closed=True)
        outputs, _ = self.reservoir_.predict(
            inputs, self.readout_, starts=self._starts(batch), limits=limits
        )
        return self._like_y(outputs[-n_steps:], batch)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The R² of the predictions over the observed values of y, averaged over the targets.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
        sample_weight : array-like of shape (n_samples,), default=None

        Returns
        -------
        float
        """
        examples = self._examples(X, y, sample_weight)
        return float(
            observed_r2(examples, self._outputs(examples.batch, self.readout_)[:, None])[0]
        )

    @property
    def coef_(self) -> Floats:
        """The readout's weights, of shape (n_readout_features,) or (n_targets, ...)."""
        return self.readout_.coef.reshape(*self.target_shape_, -1)

    @property
    def intercept_(self) -> Floats:
        """A float, or of shape (n_targets,)."""
        return self.readout_.intercept.reshape(self.target_shape_)[()]

    @property
    def feedback_weights_(self) -> Floats:
        """Of shape (n_units, n_targets), with no columns unless there is feedback."""
        return self.reservoir_.input_weights[: self._n_fed].T.copy()

    @property
    def leak_rate_(self) -> Floats:
        """That of each unit, of shape (n_layers * n_units,)."""
        return self.reservoir_.leak.flatten()

    @property
    def _n_fed(self) -> int:
        return len(self.reservoir_.input_weights) - self.n_features_in_

    def _first_states(self, batch: Batch) -> Floats:
        return self.first_state_

    def _fresh_states(self, batch: Batch) -> Floats:
        # A searched readout may be keen enough to see that no input leads to the mean state.
        is_at_rest = self.first_state_[: self.reservoir_.n_states].any()
        return self.first_state_ if is_at_rest else self.mean_state_

    def _driven(self, batch: Batch) -> tuple[Floats, Floats]:
        starts = self._starts(batch)
        if not self._n_fed:
            return batch.inputs, starts
        outputs = self._simulate(batch, starts, self.readout_)[0]
        return _after(outputs, batch, starts), starts[..., : self.reservoir_.n_states]

    def _outputs(self, batch: Batch, readout: Readout) -> Floats:
        starts = self._starts(batch)
        if self._n_fed:
            return self._simulate(batch, starts, readout)[0]
        outputs = self.reservoir_.predict(batch.inputs, readout, batch.bounds, starts)[0]
        if self.saturation_ is not None:
            outputs = outputs.clip(*output_limits(self.target_range_, self.saturation_, False))
        return outputs

    def _simulate(
        self, batch: Batch, starts: Floats, readout: Readout, targets: Floats | None = None
    ) -> tuple[Floats, Floats]:
        """`targets` with the closed loop's outputs in place of each NaN, and the end states."""
        if targets is None:
            targets = np.full((len(batch.inputs), self._n_fed), np.nan)
        outputs, ends = self.reservoir_.predict(
            _after(targets, batch, starts),
            readout,
            batch.bounds,
            starts[..., : self.reservoir_.n_states],
            limits=np.nan_to_num(output_limits(self.target_range_, self.saturation_, closed=True)),
        )
        outputs = np.where(np.isnan(targets), outputs, targets)
        return outputs, np.hstack([ends, outputs[batch.bounds[1:] - 1]])

    def _like_y(self, outputs: Floats, batch: Batch) -> np.ndarray:
        dtype = np.promote_types(batch.inputs.dtype, self.target_dtype_)
        return batch.ungrouped(outputs.reshape(-1, *self.target_shape_).astype(dtype, copy=False))

    def _examples(self, X: Any, y: Any, sample_weight: Any, *, reset: bool = False) -> Examples:
        name = type(self).__name__
        if y is None:
            raise ValueError(f"{name} requires y to be passed, but the target y is None.")
        batch = self._read(X, y, reset=reset)
        if reset:
            self.target_names_ = (
                tuple(y) if isinstance(y, pd.DataFrame) and y.shape[1] > 1 else None
            )
        y = in_order_of(self.target_names_, y)
        ready = type(y) is np.ndarray and y.dtype in FLOAT_TYPES and 0 < y.ndim <= 2 and y.size
        if not ready or np.isinf(y).any():
            options = {"ensure_2d": False, "ensure_all_finite": "allow-nan", "input_name": "y"}
            y = check_array(y, dtype=FLOAT_TYPES, **options)
        if len(y) != len(batch.inputs):
            check_consistent_length(batch.inputs, y)
        if not reset and y.size != len(y) * len(self.target_center_):
            raise ValueError(
                f"y has {y.size // len(y)} target(s), but {name} was fitted with "
                f"{len(self.target_center_)}. Pass the same targets, or call fit to start again."
            )
        weights = None
        if sample_weight is not None:
            weights = check_sample_weight(sample_weight, y, dtype=np.float64)[batch.rows.order]
            if (weights < 0).any():
                raise ValueError("sample_weight holds negative values. Use 0 to leave a row out.")
        return Examples(batch, y[batch.rows.order], weights)

    def _fit_moments(self, examples: Examples, alpha: float | str, **settings: Any) -> None:
        """Start again from `examples`, up to but not including the solve for the readout."""
        batch, targets = examples.batch, examples.targets
        fed = self._completed(examples, alpha, settings) if self.feedback else targets[:, :0]
        if self.feedback:
            batch = replace(batch, inputs=_after(fed, batch, fed.mean(axis=0)))
        scaling = self._scaling(batch.inputs)
        choice = None
        if self._searches:
            choice = choose(self, batch.inputs, batch.bounds, targets, examples.weights, scaling)
        if choice is None:
            settings |= {"center": scaling[0], "scale": scaling[1], "n_fed": fed.shape[1]}
            reservoir = reservoir_of(self, self.n_features_in_, **settings)
            ignored = np.zeros(self.n_features_in_, bool)
            choice = Choice(reservoir, np.zeros(reservoir.n_states), None, ignored, None)
        self._begin(batch, choice.reservoir)
        self.penalties_ = choice.penalties if is_auto(alpha) else None
        self.ignored_features_, self.saturation_ = choice.ignored, choice.saturation
        self.first_state_ = np.concatenate([choice.start, batch.inputs[0, : fed.shape[1]]])

        self.target_shape_, self.target_dtype_ = examples.y.shape[1:], examples.y.dtype.name
        self.target_range_: Floats = np.full((2, targets.shape[1]), np.nan)
        self.moments_: list[Moments] = []
        self.n_samples_seen_ = 0
        lengths = np.diff(batch.bounds)
        washout = washout_rows(self.washout, self.reservoir_, lengths, strict=False)
        self.washout_left_ = np.maximum(washout - lengths, 0)
        self.states_ = self._learn(examples, fed, self.first_state_, washout, alpha)

    @property
    def _searches(self) -> bool:
        """Whether `fit` chooses anything by validation in blocks."""
        return False

    def _completed(self, examples: Examples, alpha: float | str, settings: Any) -> Floats:
        """The targets to feed back in a first fit. A model without feedback fills their gaps."""
        targets = examples.targets.astype(np.float64)
        if not (missing := np.isnan(targets)).any():
            return targets
        plain, batch = copy(self), examples.batch
        plain.feedback = False
        plain._fit_moments(examples, alpha, **settings)
        plain._solve(alpha)
        model = plain.reservoir_.predict
        filling = model(batch.inputs, plain.readout_, batch.bounds, plain.first_state_)[0]
        return np.where(missing, filling, targets)

    def _washout(self, batch: Batch, known: Ints) -> Ints:
        """The rows of washout that each sequence of a later call has still to go through."""
        full = washout_rows(self.washout, self.reservoir_, np.diff(batch.bounds), strict=False)
        return np.where(known >= 0, self.washout_left_[known], full)

    def _move_on(self, batch: Batch, known: Ints, ends: Floats) -> None:
        super()._move_on(batch, known, ends)
        if known.min() < 0 or self.washout_left_.any():
            left = np.maximum(self._washout(batch, known) - np.diff(batch.bounds), 0)
            self.washout_left_ = with_rows(self.washout_left_, known, left)

    def _require_observations(self) -> None:
        if not all(moments.totals[0] for moments in self.moments_):
            raise ValueError(
                f"A target has no observation to learn from: of n_samples={self.n_samples_seen_}, "
                f"each is NaN, has a weight of zero or falls within washout={self.washout!r}. "
                "Pass more rows, drop the target or lower washout."
            )

    def _learn(
        self, examples: Examples, fed: Floats, starts: Floats, washout: Ints, alpha: float | str
    ) -> Floats:
        """Add `examples` to the moments, with `fed` as their outputs. Return the end states."""
        batch, targets, weights = examples.batch, examples.targets, examples.weights
        n_states = self.reservoir_.n_states
        inputs = _after(fed, batch, starts) if self._n_fed else batch.inputs
        missing, n_targets = np.isnan(targets), targets.shape[1]
        counted = ~missing if weights is None else ~missing & (weights > 0)[:, None]
        self._note_range(targets, counted)

        # Targets share their moments until a row has some of them but not all.
        earlier: Sequence[Moments | None] = self.moments_ or [None]
        if len(earlier) < n_targets and (missing != missing[:, :1]).any():
            shared = earlier[0]
            earlier = [shared and shared.of_targets(np.array([j])) for j in range(n_targets)]

        self.moments_, size = [], n_targets // len(earlier)
        least = np.inf if isinstance(alpha, str) else alpha
        if self._n_fed and self.penalties_ is not None:
            least = self.penalties_.min()
        noise = self.state_noise
        seed = seed_from(self.random_state) if noise else 0
        for first, start in zip(range(0, n_targets, size), earlier, strict=True):
            columns, kept = slice(first, first + size), counted[:, first]
            accumulator = Accumulator(
                self.reservoir_.n_features, size, solver=self.solver, alpha=least, start=start
            )
            ends = accumulate(
                self.reservoir_,
                accumulator,
                inputs,
                targets[:, columns],
                batch.bounds,
                starts[..., :n_states],
                washout=washout,
                weights=kept if weights is None else weights * kept,
                target_center=np.nan_to_num(self.target_center_[columns]),
                forgetting=self.forgetting,
                noise=noise,
                rng=np.random.default_rng((seed, self.n_samples_seen_)) if noise else None,
            )
            self.moments_.append(accumulator.moments())
        if not all(np.isfinite(moments.matrix.diagonal()).all() for moments in self.moments_):
            raise ValueError(
                "The states or the targets overflowed. Lower spectral_radius, use "
                "activation='tanh', or rescale the data."
            )
        self.n_samples_seen_ += len(targets)
        totals = self.moments_[0].totals
        means = totals[1 : 1 + n_states] / (totals[0] or 1.0)
        self.mean_state_ = np.concatenate([means, self.first_state_[n_states:]])
        return np.concatenate([ends, fed[batch.bounds[1:] - 1]], axis=1)

    def _note_range(self, targets: Floats, counted: np.ndarray) -> None:
        """Widen the targets' range. They are measured from its first midpoint, to keep digits."""
        low = np.fmin.reduce(targets, where=counted, initial=np.nan)
        high = np.fmax.reduce(targets, where=counted, initial=np.nan)
        known_low, known_high = self.target_range_
        self.target_range_ = np.array([np.fmin(low, known_low), np.fmax(high, known_high)])
        middle = self.target_range_.mean(axis=0) * self.fit_intercept
        if self.moments_:
            middle = np.where(np.isnan(known_low), middle, self.target_center_)
        self.target_center_: Floats = middle

    def _solve(self, alpha: float | str) -> None:
        if is_auto(alpha) and (penalties := self.penalties_) is not None:
            readouts = [each.solve_each(penalties, self.fit_intercept) for each in self.moments_]
            self.alpha_, self.readout_ = float(penalties[0]), self._joined(readouts)
        elif isinstance(alpha, str):
            solved = [moments.solve_likeliest(self.fit_intercept) for moments in self.moments_]
            chosen, parts = zip(*solved, strict=True)
            self.alpha_ = chosen[0] if len(set(chosen)) == 1 else np.array(chosen)
            self.readout_ = self._joined(parts)
        else:
            self.alpha_, self.readout_ = alpha, self._readouts([alpha])[0]

    def _readouts(self, alphas: Sequence[float]) -> list[Readout]:
        paths = [moments.solve_path(alphas, self.fit_intercept) for moments in self.moments_]
        return [self._joined(parts) for parts in zip(*paths, strict=True)]

    def _joined(self, parts: Sequence[Readout]) -> Readout:
        """The readout of all targets in their own units, from one for each item of ``moments_``."""
        readout = Readout.joined(parts)
        return Readout(readout.coef, readout.intercept + np.nan_to_num(self.target_center_))


def _after(outputs: Floats, batch: Batch, starts: Floats) -> Floats:
    """The rows of `batch`, each led by the outputs of the row before, or by those in `starts`."""
    earlier = np.roll(outputs, 1, axis=0)
    earlier[batch.bounds[:-1]] = starts[..., -outputs.shape[1] :]
    return np.hstack([earlier, batch.inputs])


def observed_r2(examples: Examples, outputs: Floats) -> Floats:
    """The mean R² of each model in `outputs`, of shape (n_rows, n_models, n_targets)."""
    scores = []
    for actual, predicted in zip(examples.targets.T, outputs.transpose(2, 0, 1), strict=True):
        seen = ~np.isnan(actual)
        if not seen.any():
            raise ValueError("A target has no observed value to score. Pass more rows.")
        weights = None if examples.weights is None else examples.weights[seen]
        tiled = np.broadcast_to(actual[seen, None], predicted[seen].shape)
        score = r2_score(tiled, predicted[seen], sample_weight=weights, multioutput="raw_values")
        scores.append(np.broadcast_to(score, outputs.shape[1]))
    return np.mean(scores, axis=0)
