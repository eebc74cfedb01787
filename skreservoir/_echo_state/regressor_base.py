"""Learning and prediction, shared by the regressor and its cross-validated twin."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import check_array, check_consistent_length, check_scalar

from skreservoir._compat import check_sample_weight
from skreservoir._data.targets import in_order_of
from skreservoir._echo_state.base import seed_from, washout_rows
from skreservoir._echo_state.sequences import FLOAT_TYPES, Batch, SequenceEstimator, with_rows
from skreservoir._limits import MAX_HORIZON
from skreservoir._reservoir import Accumulator, Moments, Readout, accumulate
from skreservoir._typing import Floats, Ints

# A free run is held within this many ranges of the training targets, on either side of them.
_FREE_RUN_MARGIN = 3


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
    """Everything but the choice of settings."""

    washout: int | str
    solver: str
    fit_intercept: bool
    state_noise: float
    forgetting: float
    random_state: Any
    readout_: Readout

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
        if self.n_features_in_ != n_targets or len(batch.ids) > 1:
            raise ValueError(
                "generate feeds outputs back as inputs, so it needs one sequence and as many "
                f"targets as columns; there are {len(batch.ids)} sequence(s), {n_targets} "
                f"target(s) and {self.n_features_in_} column(s). Use EchoStateForecaster instead."
            )
        inputs = np.vstack([batch.inputs, np.full((n_steps - 1, n_targets), np.nan)])
        margin = _FREE_RUN_MARGIN * np.ptp(self.target_range_, axis=0)
        limits = self.target_range_ + np.array([[-1], [1]]) * margin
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

    def _outputs(self, batch: Batch, readout: Readout) -> Floats:
        return self.reservoir_.predict(batch.inputs, readout, batch.bounds, self._starts(batch))[0]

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
        self._begin(batch, **settings)
        self.target_shape_, self.target_dtype_ = examples.y.shape[1:], examples.y.dtype.name
        self.target_range_: Floats = np.full((2, targets.shape[1]), np.nan)
        self.moments_: list[Moments] = []
        self.n_samples_seen_ = 0
        lengths = np.diff(batch.bounds)
        washout = washout_rows(self.washout, self.reservoir_, lengths, strict=False)
        self.washout_left_ = np.maximum(washout - lengths, 0)
        self.states_ = self._learn(examples, None, washout, alpha)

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
        self, examples: Examples, starts: Floats | None, washout: Ints, alpha: float | str
    ) -> Floats:
        """Add `examples` to the moments, and return the end states."""
        batch, targets, weights = examples.batch, examples.targets, examples.weights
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
                batch.inputs,
                targets[:, columns],
                batch.bounds,
                starts,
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
        self.mean_state_ = totals[1 : 1 + self.reservoir_.n_states] / (totals[0] or 1.0)
        return ends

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
        if isinstance(alpha, str):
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
