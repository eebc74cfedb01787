"""The echo state network as a scikit-learn regressor."""

from dataclasses import replace
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np

from skreservoir._base import atomic
from skreservoir._compat import Interval, StrOptions
from skreservoir._echo_state.base import (
    NOT_NEGATIVE,
    RESERVOIR_CONSTRAINTS,
    constraints,
)
from skreservoir._echo_state.regressor_base import BaseEchoStateRegressor, Examples
from skreservoir._echo_state.sequences import START, Batch
from skreservoir._typing import Floats, Ints

# Fewer rows than this say too little about the scale of a stream.
_OPENING_ROWS = 30


class EchoStateRegressor(BaseEchoStateRegressor):
    """An echo state network for rows that are consecutive time steps.

    A fixed random network turns the inputs ``u`` into states ``x`` that remember their past::

        x <- (1 - a) x + a f(W_in u + W x + b)

    and a ridge regression reads the targets out of the states. `predict` continues from the
    state in which training ended. A two-level (sequence, time) index on X marks several
    sequences, each with its own state and washout.

    Parameters
    ----------
    n_units : int, default=200
        Units in each layer.
    leak_rate : float or array-like, default=1.0
        ``a``, in (0, 1]. Smaller values suit inputs that change little from row to row. An array
        gives one for each unit, and broadcasts to the shape (n_layers, n_units).
    spectral_radius : float, default=0.9
        The largest absolute eigenvalue of ``W``. Nearer 1, the memory is longer.
    input_scaling : float or array-like of shape (n_features,), default=0.2
        The bound on the entries of ``W_in``, times ``sqrt(n_features)``. Larger values make the
        states less linear in the inputs.
    bias_scaling : float, default=0.7
        The bound on the uniform entries of ``b``. Larger values trade memory for non-linearity.
    alpha : float or "auto", default="auto"
        The ridge penalty, as in :class:`~sklearn.linear_model.Ridge`. "auto" takes the power of
        ten with the highest marginal likelihood.
    washout : int or "auto", default="auto"
        Rows at the start of each sequence that only drive the reservoir. "auto" waits for the
        start to fade, but for no more than a tenth of the sequence.
    n_layers : int, default=1
        Reservoirs in a chain, each driven by the one before. The readout sees them all.
    reservoir_weights : {"orthogonal", "sparse", "dense", "ring"} or array, default="orthogonal"
        The kind of ``W``. An array or sparse matrix of shape (n_units, n_units) is used as it
        is, without regard to `spectral_radius`.
    input_weights : {"uniform", "sign"} or array, default="uniform"
        The entries of ``W_in``: uniform, or of one size with random signs. An array of shape
        (n_units, n_features) is used as it is, without regard to `input_scaling`.
    activation : {"tanh", "relu", "identity"}, default="tanh"
        ``f``.
    leak_inside : bool, default=False
        Use the update ``x <- f((1 - a) x + a (W_in u + W x + b))`` instead.
    scale_inputs : bool, default=True
        Standardise each column of X by its mean and deviation in training. A column that was
        constant there is ignored until `partial_fit` sees it change.
    include_inputs : bool, default=True
        Let the readout see ``u`` beside the states.
    squared_states : bool, default=False
        Let the readout see the squares of the states too.
    state_noise : float, default=0.0
        The standard deviation of noise that is added to the states in training, which steadies
        a closed loop.
    fit_intercept : bool, default=True
        Give the readout an unpenalised intercept.
    forgetting : float, default=1.0
        The factor, in (0, 1], by which each step multiplies the weights of the rows before it.
    solver : {"auto", "cholesky", "qr"}, default="auto"
        Normal equations, or a slower QR that keeps twice the digits. "auto" takes the QR when
        `alpha` would be lost in the rounding of the normal equations.
    start : {"continue", "fresh"}, default="continue"
        Where `predict` and `generate` start: from the last state, or, for a sequence that is
        unrelated to those seen, from the mean training state.
    random_state : int, RandomState instance or None, default=0
        Seeds the weights and the state noise.

    Attributes
    ----------
    coef_ : ndarray of shape (n_readout_features,) or (n_targets, n_readout_features)
        Weights on the states, then on their squares, then on the scaled inputs.
    intercept_ : float or ndarray of shape (n_targets,)
    alpha_ : float or ndarray of shape (n_targets,)
        The penalty in use. Targets that are missing in different rows each choose their own.
    reservoir_weights_, input_weights_, bias_ : ndarray
        ``W``, ``W_in`` and ``b``.
    states_ : ndarray of shape (n_sequences, n_layers * n_units)
        The last state of each sequence.
    sequence_ids_ : list
        Their ids; ``[None]`` for a single sequence.
    n_samples_seen_ : int
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Only when X has column names that are all strings.

    See Also
    --------
    EchoStateRegressorCV : Chooses the main settings by cross-validation.
    EchoStateForecaster : Forecasts a series from its own past.

    Examples
    --------
    >>> import numpy as np
    >>> from skreservoir import EchoStateRegressor
    >>> X = np.random.default_rng(0).uniform(size=(1200, 1))
    >>> y = X[:, 0] * np.roll(X[:, 0], 2)
    >>> EchoStateRegressor().fit(X[:1000], y[:1000]).score(X[1000:], y[1000:]) > 0.9
    True
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **RESERVOIR_CONSTRAINTS,
        **constraints("washout", "scale_inputs", "state_noise", "solver", "random_state"),
        "alpha": [NOT_NEGATIVE, StrOptions({"auto"})],
        "fit_intercept": ["boolean"],
        "forgetting": [Interval(Real, 0, 1, closed="right")],
        "start": START,
    }

    def __init__(
        self,
        *,
        n_units: int = 200,
        leak_rate: Any = 1.0,
        spectral_radius: float = 0.9,
        input_scaling: Any = 0.2,
        bias_scaling: float = 0.7,
        alpha: float | str = "auto",
        washout: int | str = "auto",
        n_layers: int = 1,
        reservoir_weights: Any = "orthogonal",
        input_weights: Any = "uniform",
        activation: str = "tanh",
        leak_inside: bool = False,
        scale_inputs: bool = True,
        include_inputs: bool = True,
        squared_states: bool = False,
        state_noise: float = 0.0,
        fit_intercept: bool = True,
        forgetting: float = 1.0,
        solver: str = "auto",
        start: str = "continue",
        random_state: Any = 0,
    ) -> None:
        self.n_units = n_units
        self.leak_rate = leak_rate
        self.spectral_radius = spectral_radius
        self.input_scaling = input_scaling
        self.bias_scaling = bias_scaling
        self.alpha = alpha
        self.washout = washout
        self.n_layers = n_layers
        self.reservoir_weights = reservoir_weights
        self.input_weights = input_weights
        self.activation = activation
        self.leak_inside = leak_inside
        self.scale_inputs = scale_inputs
        self.include_inputs = include_inputs
        self.squared_states = squared_states
        self.state_noise = state_noise
        self.fit_intercept = fit_intercept
        self.forgetting = forgetting
        self.solver = solver
        self.start = start
        self.random_state = random_state

    @atomic
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Draw the reservoir, run it through X from a state of zeros, and fit the readout.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Consecutive time steps. Dates, in the index or one column, are checked for order.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            NaN where unobserved.
        sample_weight : array-like of shape (n_samples,), default=None
            Weights in the readout. A row of weight 0 still drives the reservoir.

        Returns
        -------
        self
        """
        self._validate_params()
        self._fit_moments(self._examples(X, y, sample_weight, reset=True), self.alpha)
        self._require_observations()
        self._solve(self.alpha)
        self.opening_: list[Floats] | None = None
        return self

    @atomic
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn from the rows that follow those seen so far, in constant memory.

        The result is that of one `fit` on all rows, given the same scaling and washout. Those
        are settled by `fit`, or else once the calls have brought 30 rows.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
        sample_weight : array-like of shape (n_samples,), default=None

        Returns
        -------
        self
        """
        self._validate_params()
        first = not self.__sklearn_is_fitted__()
        examples = self._examples(X, y, sample_weight, reset=first)
        if first:
            self._open(examples)
        else:
            opening, batch = self.opening_, examples.batch
            known = self._positions(batch)
            self._scale_changed_columns(batch.inputs)
            starts, washout = self._states_at(known, 0.0), self._washout(batch, known)
            self._move_on(batch, known, self._learn(examples, starts, washout, self.alpha))
            if opening is not None and len(self.sequence_ids_) == 1:
                self._reopen(opening, examples)
        self._solve(self.alpha)
        return self

    def _scale_changed_columns(self, inputs: Floats) -> None:
        """Take up columns that were constant so far, and so were zero under any scale."""
        center, scale = self.reservoir_.center, self.reservoir_.scale
        if np.isinf(scale).any():
            change = np.abs(inputs - center).max(axis=0)
            size = np.where(change > 0, np.maximum(change, np.abs(center)), np.inf)
            self.reservoir_ = replace(self.reservoir_, scale=np.where(np.isinf(scale), size, scale))

    def _open(self, examples: Examples) -> None:
        """Start a stream, and keep its rows while they are too few to settle its scaling."""
        self._fit_moments(examples, self.alpha)
        short = len(examples.y) < _OPENING_ROWS
        self.opening_ = [part.copy() for part in _parts(examples)] if short else None

    def _reopen(self, opening: list[Floats], examples: Examples) -> None:
        inputs, targets, weights = map(np.concatenate, zip(opening, _parts(examples), strict=True))
        batch = Batch(inputs, np.array([0, len(inputs)]), examples.batch.rows)
        times = self.times_
        self._open(Examples(batch, targets.reshape(-1, *self.target_shape_), weights))
        self.times_ = times or self.times_

    def _move_on(self, batch: Batch, known: Ints, ends: Floats) -> None:
        super()._move_on(batch, known, ends)
        self.opening_ = None


def _parts(examples: Examples) -> list[Floats]:
    weights = np.ones(len(examples.y)) if examples.weights is None else examples.weights
    return [examples.batch.inputs, examples.targets, weights]
