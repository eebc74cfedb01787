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
    STANDARD,
    constraints,
    is_auto,
)
from skreservoir._echo_state.regressor_base import BaseEchoStateRegressor, Examples
from skreservoir._echo_state.sequences import START, Batch
from skreservoir._typing import Floats, Ints

# Fewer rows than this say too little about the scale of a stream.
_OPENING_ROWS = 30
# A search on fewer observations than this is made again each time that they grow by a quarter.
_SETTLED_OBSERVATIONS = 1000
_GROWTH = 1.25
_MOST_KEPT_ROWS = 20_000


class EchoStateRegressor(BaseEchoStateRegressor):
    """An echo state network for rows that are consecutive time steps.

    A fixed random network turns the inputs ``u`` into states ``x`` that remember their past::

        x <- (1 - a) x + a f(W_in u + W x + b)

    and a ridge regression reads the targets out of the states. By default, validation in blocks
    of time chooses the time scales, the drive, the penalty and the columns to hear. `predict`
    continues from the state in which training ended. A two-level (sequence, time) index on X
    marks several sequences, each with its own state and washout.

    Parameters
    ----------
    n_units : int, default=200
        Units in each layer.
    leak_rate : float, array-like or "auto", default="auto"
        ``a``, in (0, 1]. Smaller values suit slow plants. An array gives one for each unit, and
        broadcasts to the shape (n_layers, n_units). "auto" searches for the reservoir: half of
        the units then also hear what the other half predicts, and each half has its own settings.
    spectral_radius : float or "auto", default="auto"
        The largest absolute eigenvalue of ``W``. Nearer 1, the memory is longer. "auto" is
        searched with ``leak_rate="auto"``, and is otherwise 0.9.
    input_scaling : float, array-like of shape (n_features,) or "auto", default="auto"
        The bound on the entries of ``W_in``, times ``sqrt(n_features)``. Larger values make the
        states less linear in the inputs. "auto" is searched likewise, or else 0.2.
    bias_scaling : float or "auto", default="auto"
        The bound on the uniform entries of ``b``. Larger values trade memory for non-linearity.
        "auto" is searched likewise, or else 0.7.
    alpha : float, "auto" or "evidence", default="auto"
        The ridge penalty, as in :class:`~sklearn.linear_model.Ridge`. "auto" validates it in
        blocks. "evidence" takes the power of ten with the highest marginal likelihood, which is
        quicker but takes the errors to be independent.
    feedback : bool, default=False
        Give the reservoir the last outputs as further inputs: the observed y in training, and
        its own predictions afterwards. It suits resonant plants with little noise.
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
        unrelated to those seen, from the mean training state or, after a search, from rest.
    random_state : int, RandomState instance or None, default=0
        Seeds the weights and the state noise.

    Attributes
    ----------
    coef_ : ndarray of shape (n_readout_features,) or (n_targets, n_readout_features)
        Weights on the states, then on their squares, then on the scaled last outputs and inputs.
    intercept_ : float or ndarray of shape (n_targets,)
    alpha_ : float or ndarray of shape (n_targets,)
        The penalty in use, or that of the first half of the units. Under "evidence", targets
        that are missing in different rows each choose their own.
    penalties_ : ndarray of shape (n_readout_features,) or None
        The penalty of each weight in `coef_`, if validation chose them.
    leak_rate_ : ndarray of shape (n_layers * n_units,)
    ignored_features_ : ndarray of bool, of shape (n_features,)
        The columns that validation found to be of no use.
    saturation_ : ndarray of bool, of shape (2, n_targets), or None
        The targets that the search found cut off at their least and their greatest value, if
        any. Predictions stay within those.
    reservoir_weights_, input_weights_, feedback_weights_, bias_ : ndarray
        ``W``, ``W_in``, the weights of the last outputs, and ``b``.
    states_ : ndarray of shape (n_sequences, n_layers * n_units)
        The last state of each sequence. With feedback, its last outputs follow.
    sequence_ids_ : list
        Their ids; ``[None]`` for a single sequence.
    n_samples_seen_ : int
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Only when X has column names that are all strings.

    See Also
    --------
    EchoStateRegressorCV : Searches a grid of your own, with any splitter and metric.
    EchoStateForecaster : Forecasts a series from its own past.

    References
    ----------
    Jaeger, Lukoševičius, Popovici & Siewert (2007). Optimization and applications of echo state
    networks with leaky-integrator neurons. Neural Networks 20(3).

    Lukoševičius (2012). A practical guide to applying echo state networks. In Neural Networks:
    Tricks of the Trade. Springer.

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
        **{name: [*RESERVOIR_CONSTRAINTS[name], StrOptions({"auto"})] for name in STANDARD},
        "alpha": [NOT_NEGATIVE, StrOptions({"auto", "evidence"})],
        "feedback": ["boolean"],
        "fit_intercept": ["boolean"],
        "forgetting": [Interval(Real, 0, 1, closed="right")],
        "start": START,
    }

    def __init__(
        self,
        *,
        n_units: int = 200,
        leak_rate: Any = "auto",
        spectral_radius: float | str = "auto",
        input_scaling: Any = "auto",
        bias_scaling: float | str = "auto",
        alpha: float | str = "auto",
        feedback: bool = False,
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
        self.feedback = feedback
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
        """Draw the reservoir, run it through X from rest, and fit the readout.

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
        self._warn_of_idle_parameters()
        self._open(self._examples(X, y, sample_weight, reset=True), is_stream=False)
        self._require_observations()
        self._solve(self.alpha)
        return self

    @atomic
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn from the rows that follow those seen so far, in constant memory.

        The result is that of one `fit` on all rows, given the same scaling, washout and settings.
        The first two are settled by `fit`, or else once the calls have brought 30 rows. What is
        "auto" is chosen anew as the rows grow, up to 1,000 observations, and is then kept.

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
            self._warn_of_idle_parameters()
            self._open(examples)
        else:
            opening, batch, fed = self.opening_, examples.batch, examples.targets[:, : self._n_fed]
            known = self._positions(batch)
            starts = self._states_at(known, self.first_state_)
            if self._n_fed:
                fed = self._simulate(batch, starts, self.readout_, fed)[0]
            self._scale_changed_columns(fed, batch.inputs)
            washout = self._washout(batch, known)
            self._move_on(batch, known, self._learn(examples, fed, starts, washout, self.alpha))
            if opening is not None and len(self.sequence_ids_) == 1:
                self._reopen(opening, examples)
        self._solve(self.alpha)
        return self

    @property
    def _searches(self) -> bool:
        return is_auto(self.leak_rate) or is_auto(self.alpha)

    def _scale_changed_columns(self, fed: Floats, inputs: Floats) -> None:
        """Take up columns that were constant so far, and so were zero under any scale."""
        center, scale = self.reservoir_.center, self.reservoir_.scale
        unscaled = np.isinf(scale)
        unscaled[self._n_fed :] &= ~self.ignored_features_
        if unscaled.any():
            change = np.abs(np.hstack([fed, inputs]) - center).max(axis=0)
            size = np.where(change > 0, np.maximum(change, np.abs(center)), np.inf)
            self.reservoir_ = replace(self.reservoir_, scale=np.where(unscaled, size, scale))

    def _open(self, examples: Examples, is_stream: bool = True) -> None:
        """Start again, and keep the rows while they are too few to settle scaling and search."""
        self._fit_moments(examples, self.alpha)
        self.n_samples_settled_ = n_rows = len(examples.y)
        is_open = len(self.sequence_ids_) == 1 and (
            (is_stream and n_rows < _OPENING_ROWS) or self._may_search_again(examples)
        )
        self.opening_ = [part.copy() for part in _parts(examples)] if is_open else None

    def _may_search_again(self, examples: Examples) -> bool:
        return (
            self._searches
            and len(examples.y) < _MOST_KEPT_ROWS
            and (~np.isnan(examples.targets)).any(axis=1).sum() < _SETTLED_OBSERVATIONS
        )

    def _reopen(self, opening: list[Floats], examples: Examples) -> None:
        parts = list(map(np.concatenate, zip(opening, _parts(examples), strict=True)))
        inputs, targets, weights = parts
        batch = Batch(inputs, np.array([0, len(inputs)]), examples.batch.rows)
        examples = Examples(batch, targets.reshape(-1, *self.target_shape_), weights)
        settled = self.n_samples_settled_
        if _OPENING_ROWS <= settled > len(inputs) / _GROWTH and self._may_search_again(examples):
            self.opening_ = parts
            return
        times, ids = self.times_, self.sequence_ids_
        self._open(examples)
        self.times_, self.sequence_ids_ = times or self.times_, ids

    def _move_on(self, batch: Batch, known: Ints, ends: Floats) -> None:
        super()._move_on(batch, known, ends)
        self.opening_ = None


def _parts(examples: Examples) -> list[Floats]:
    weights = np.ones(len(examples.y)) if examples.weights is None else examples.weights
    return [examples.batch.inputs, examples.targets, weights]
