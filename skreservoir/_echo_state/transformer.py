"""A reservoir's states as features, so that any scikit-learn model can be the readout."""

import hashlib
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from skreservoir._base import atomic
from skreservoir._compat import check_feature_names_in
from skreservoir._echo_state.base import RESERVOIR_CONSTRAINTS, constraints, refuse_overflow
from skreservoir._echo_state.sequences import START, Batch, SequenceEstimator
from skreservoir._typing import Floats, Ints


class SequenceTransformer(TransformerMixin, SequenceEstimator):
    """A transformer whose features for a row also depend on the rows before it."""

    @atomic
    def fit(self, X: Any, y: Any = None) -> Self:
        """Run through X, and keep the state in which it ends.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Consecutive time steps. A (sequence, time) index marks several sequences.
        y : array-like, default=None
            Only its index is compared with that of X.

        Returns
        -------
        self
        """
        self._fit(X, y)
        return self

    @atomic
    def fit_transform(self, X: Any, y: Any = None) -> np.ndarray:
        """Fit, and return the features of the same rows.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            As in `fit`.
        y : array-like, default=None
            As in `fit`.

        Returns
        -------
        ndarray of shape (n_samples, n_features_out)
        """
        batch = self._fit(X, y)
        return self._features(batch, self._first_states(batch))

    def transform(self, X: Any) -> np.ndarray:
        """The features of the rows that follow those seen so far. The state stays as it is.

        The training rows themselves, known by their dates or else by their values, give the
        features that they had in training.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Consecutive time steps.

        Returns
        -------
        ndarray of shape (n_samples, n_features_out)
        """
        batch = self._read(X)
        n_rows, digest = self.training_rows_
        if batch.rows.axis is None and len(batch.inputs) == n_rows and _digest(batch) == digest:
            return self._features(batch, self._first_states(batch))
        return self._features(batch, self._starts(batch))

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        """The name of each output column.

        Parameters
        ----------
        input_features : array-like of str, default=None
            Names for the input columns, if `fit` saw none.

        Returns
        -------
        ndarray of shape (n_features_out,)
        """
        check_is_fitted(self)
        if input_features is not None and self.times_ is not None:
            # A ColumnTransformer also names the column of dates, which is no feature.
            names = np.asarray(input_features, object)
            if len(names) == self.n_features_in_ + 1:
                input_features = names[np.isin(names, getattr(self, "feature_names_in_", []))]
        return np.array(self._names(list(check_feature_names_in(self, input_features))), object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _fit(self, X: Any, y: Any) -> Batch:
        self._validate_params()
        self._warn_of_idle_parameters()
        batch = self._read(X, y, reset=True)
        self._run_first(batch)
        self.training_rows_ = len(batch.inputs), _digest(batch)
        return batch

    def _move_on(self, batch: Batch, known: Ints, ends: Floats) -> None:
        super()._move_on(batch, known, ends)
        # In a stream, rows that equal the training rows are a repeating signal.
        self.training_rows_ = 0, ""

    def _features(self, batch: Batch, starts: Floats | float) -> np.ndarray:
        states = self.reservoir_.features(batch.inputs, batch.bounds, np.asarray(starts))[0]
        features = self._expand(states)
        return batch.ungrouped(features.astype(batch.inputs.dtype, copy=False))

    def _expand(self, features: Floats) -> Floats:
        return features

    def _run_first(self, batch: Batch) -> None:
        """Set up the reservoir, and take it through the training rows."""
        raise NotImplementedError

    def _names(self, inputs: list[str]) -> list[str]:
        raise NotImplementedError


class ReservoirTransformer(SequenceTransformer):
    """Turn rows that are consecutive time steps into the states of an echo state network.

    Each row ``u`` updates the states ``x``::

        x <- (1 - a) x + a f(W_in u + W x + b)

    Training starts from zeros, and `transform` continues from the state in which it ended. The
    states are those of an :class:`EchoStateRegressor` with the same numbers as settings. Every row
    is returned, so give the first few a weight of zero in the readout if they should wash out.

    Parameters
    ----------
    n_units : int, default=200
        Units in each layer.
    leak_rate : float or array-like, default=1.0
        ``a``, in (0, 1]. An array broadcasts to the shape (n_layers, n_units).
    spectral_radius : float, default=0.9
        The largest absolute eigenvalue of ``W``.
    input_scaling : float or array-like of shape (n_features,), default=0.2
        The bound on the entries of ``W_in``, times ``sqrt(n_features)``.
    bias_scaling : float, default=0.7
        The bound on the uniform entries of ``b``.
    n_layers : int, default=1
        Reservoirs in a chain, each driven by the one before. The states of all are returned.
    reservoir_weights : {"orthogonal", "sparse", "dense", "ring"} or array, default="orthogonal"
        The kind of ``W``, or a matrix of shape (n_units, n_units) that is used as it is.
    input_weights : {"uniform", "sign"} or array, default="uniform"
        The kind of ``W_in``, or an array of shape (n_units, n_features) that is used as it is.
    activation : {"tanh", "relu", "identity"}, default="tanh"
        ``f``.
    leak_inside : bool, default=False
        Use the update ``x <- f((1 - a) x + a (W_in u + W x + b))`` instead.
    scale_inputs : bool, default=True
        Standardise each column of X by its mean and deviation in training.
    include_inputs : bool, default=False
        Return ``u`` too, as the last columns.
    squared_states : bool, default=False
        Return the squares of the states too, after the states.
    start : {"continue", "fresh"}, default="continue"
        Where `transform` starts: from the last state, or, for a sequence that is unrelated to
        those seen, from the mean training state.
    random_state : int, RandomState instance or None, default=0
        Seeds the weights.

    Attributes
    ----------
    reservoir_weights_, input_weights_, bias_ : ndarray
        ``W``, ``W_in`` and ``b``.
    states_ : ndarray of shape (n_sequences, n_layers * n_units)
        The last state of each sequence.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Only when X has column names that are all strings.

    References
    ----------
    Jaeger, Lukoševičius, Popovici & Siewert (2007). Optimization and applications of echo state
    networks with leaky-integrator neurons. Neural Networks 20(3).
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **RESERVOIR_CONSTRAINTS,
        **constraints("scale_inputs", "random_state"),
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
        n_layers: int = 1,
        reservoir_weights: Any = "orthogonal",
        input_weights: Any = "uniform",
        activation: str = "tanh",
        leak_inside: bool = False,
        scale_inputs: bool = True,
        include_inputs: bool = False,
        squared_states: bool = False,
        start: str = "continue",
        random_state: Any = 0,
    ) -> None:
        self.n_units = n_units
        self.leak_rate = leak_rate
        self.spectral_radius = spectral_radius
        self.input_scaling = input_scaling
        self.bias_scaling = bias_scaling
        self.n_layers = n_layers
        self.reservoir_weights = reservoir_weights
        self.input_weights = input_weights
        self.activation = activation
        self.leak_inside = leak_inside
        self.scale_inputs = scale_inputs
        self.include_inputs = include_inputs
        self.squared_states = squared_states
        self.start = start
        self.random_state = random_state

    def _run_first(self, batch: Batch) -> None:
        self._begin(batch)
        bounds, self.states_ = self.reservoir_.begin(batch.inputs, batch.bounds)
        chunks = self.reservoir_.chunks(batch.inputs, bounds, self.states_)
        totals = np.sum([block.sum(axis=0) for _, block in chunks], axis=0)
        refuse_overflow(totals)
        self.mean_state_ = totals[: self.reservoir_.n_states] / len(batch.inputs)

    def _names(self, inputs: list[str]) -> list[str]:
        states = [f"state{unit}" for unit in range(self.reservoir_.n_states)]
        squares = [f"{state}^2" for state in states if self.reservoir_.squared]
        return states + squares + (inputs if self.reservoir_.with_inputs else [])


def _digest(batch: Batch) -> str:
    return hashlib.sha256(np.ascontiguousarray(batch.inputs, np.float64).data).hexdigest()
