"""Classifying whole sequences by the states that they drive a reservoir through."""

from collections.abc import Iterator
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax
from sklearn.base import ClassifierMixin
from sklearn.linear_model import RidgeCV
from sklearn.utils import Tags, check_array, check_consistent_length, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from skreservoir._base import Estimator, Idle, atomic
from skreservoir._compat import Interval, StrOptions
from skreservoir._data.panel import bounds_of, ranges
from skreservoir._echo_state.base import (
    constraints,
    idle_in_reservoir,
    reservoir_of,
    warn_unless_start_is_forgotten,
)
from skreservoir._features.scaling import standardisation
from skreservoir._limits import MAX_UNITS
from skreservoir._reservoir import Accumulator, Readout, Reservoir
from skreservoir._time.axis import MISALIGNED
from skreservoir._typing import Floats, Ints

_ALPHAS = np.logspace(-5, 2, 15)
_BATCH = 2048
_SLOWEST_LEAKS_PER_SEQUENCE = 10


class EchoStateClassifier(ClassifierMixin, Estimator):
    """An echo state network that gives one label to each whole sequence.

    Each sequence drives the reservoir from rest. Each unit is summed up by its mean in each of
    `n_segments` equal parts of the sequence, and by its standard deviation over the whole. A ridge
    readout maps those summaries to a score for each class.

    X is one of:

    - an array of shape (n_sequences, n_steps), with one univariate sequence a row;
    - an array of shape (n_sequences, n_steps, n_channels);
    - a list of sequences of any lengths, each of shape (n_steps,) or (n_steps, n_channels).

    Parameters
    ----------
    n_units : int, default=300
        Units in each layer.
    leak_rate : float, array-like or "auto", default="auto"
        The share of a unit's state that each step replaces, in (0, 1]. An array gives one a unit.
        "auto" spreads the units' time scales from one step to a tenth of a sequence.
    spectral_radius : float, default=0.99
        The largest modulus of an eigenvalue of the reservoir's matrix.
    input_scaling : float or array-like of shape (n_channels,), default=1.0
        The strength of the standardised input.
    bias_scaling : float, default=0.5
        Biases are uniform between minus and plus this.
    alpha : float or "auto", default="auto"
        The penalty, as in :class:`~sklearn.linear_model.Ridge`. The means are scaled to a total
        variance of 1, and the deviations to 1/4. "auto" has the least leave-one-out error.
    n_segments : int, default=3
        The parts of a sequence that are averaged apart. 1 suits classes that differ in texture
        alone, and more suit classes that differ in what happens when.
    n_layers : int, default=1
        Reservoirs in a stack, each driven by the one before. The readout sees them all.
    activation : {"tanh", "relu", "identity"}, default="tanh"
        The units' nonlinearity.
    reservoir_weights : {"orthogonal", "sparse", "dense", "ring"} or array, default="orthogonal"
        The kind of matrix to draw, or one of shape (n_units, n_units) that is used as it is.
    input_weights : {"uniform", "sign"} or array, default="uniform"
        The kind of weights to draw, or an array of shape (n_units, n_channels).
    random_state : int, RandomState instance or None, default=0
        Draws the weights.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels.
    alpha_ : float
        The penalty that was given or chosen.
    n_channels_ : int
        Channels of each sequence.
    n_features_in_ : int
        Steps if X was a 2-D array, and else channels.

    References
    ----------
    Bianchi, Scardapane, Løkse & Jenssen (2020). Reservoir computing approaches for representation
    and classification of multivariate time series. IEEE TNNLS.
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **constraints("n_units", "spectral_radius", "input_scaling", "bias_scaling"),
        **constraints("n_layers", "activation", "reservoir_weights", "input_weights"),
        **constraints("random_state"),
        "leak_rate": [*constraints("leak_rate")["leak_rate"], StrOptions({"auto"})],
        "alpha": [Interval(Real, 0, None, closed="neither"), StrOptions({"auto"})],
        "n_segments": [Interval(Integral, 1, 1000, closed="both")],
    }

    def __init__(
        self,
        *,
        n_units: int = 300,
        leak_rate: ArrayLike | str = "auto",
        spectral_radius: float = 0.99,
        input_scaling: ArrayLike = 1.0,
        bias_scaling: float = 0.5,
        alpha: float | str = "auto",
        n_segments: int = 3,
        n_layers: int = 1,
        activation: str = "tanh",
        reservoir_weights: Any = "orthogonal",
        input_weights: Any = "uniform",
        random_state: Any = 0,
    ) -> None:
        self.n_units = n_units
        self.leak_rate = leak_rate
        self.spectral_radius = spectral_radius
        self.input_scaling = input_scaling
        self.bias_scaling = bias_scaling
        self.alpha = alpha
        self.n_segments = n_segments
        self.n_layers = n_layers
        self.activation = activation
        self.reservoir_weights = reservoir_weights
        self.input_weights = input_weights
        self.random_state = random_state

    @atomic
    def fit(self, X: Any, y: ArrayLike) -> Self:
        """Learn the readout, and calibrate its probabilities on leave-one-out scores.

        The penalty and the calibration rest on at most 2,048 sequences; the readout on all.

        Parameters
        ----------
        X : array or list of sequences
            In one of the three forms above.
        y : array-like of shape (n_sequences,)
            The label of each sequence.

        Returns
        -------
        self
        """
        self._validate_params()
        self._warn_of_idle_parameters()
        indexes = [each.index for each in (X, y) if isinstance(each, pd.Series | pd.DataFrame)]
        if len(indexes) == 2 and not indexes[0].equals(indexes[1]):
            raise ValueError(MISALIGNED)
        self.fitted_on_table_ = not _holds_sequences(X)
        steps, lengths = self._read(X, reset=True)
        labels = self._read_labels(y)
        check_consistent_length(lengths, labels)
        center, scale = standardisation(steps)
        leak_rate = self.leak_rate
        if isinstance(leak_rate, str):
            slowest = min(_SLOWEST_LEAKS_PER_SEQUENCE / np.median(lengths), 0.3)
            leak_rate = np.geomspace(slowest, 1, min(self.n_units, MAX_UNITS))
        self.reservoir_ = reservoir_of(
            self, self.n_channels_, leak_rate=leak_rate, center=center, scale=scale
        )
        warn_unless_start_is_forgotten(self.reservoir_, steps)

        self._fit_readout(steps, lengths, np.eye(len(self.classes_))[labels])
        return self

    def _fit_readout(self, steps: Floats, lengths: Ints, targets: Floats) -> None:
        """Tune on one batch, drawn at random, and learn from all of them."""
        order = np.random.default_rng(0).permutation(len(lengths))
        batches = _batches(self.reservoir_, steps, lengths, self.n_segments, order)
        chosen, summaries = next(batches)
        weights = _balancing_weights(summaries)
        features = summaries.reshape(len(chosen), -1) * weights
        alphas = _ALPHAS if self.alpha == "auto" else np.array([self.alpha], np.float64)
        # Given a scorer, RidgeCV keeps leave-one-out predictions in place of their errors.
        ridge = RidgeCV(alphas, scoring="neg_mean_squared_error", store_cv_results=True)
        ridge.set_params(gcv_mode="svd" if len(features) > len(weights) else "eigen")
        ridge.fit(features, targets[chosen])
        self.alpha_ = float(ridge.alpha_)
        left_out = ridge.cv_results_[:, :, np.argmax(alphas == ridge.alpha_)]
        gain = _calibrating_gain(left_out, targets[chosen])

        accumulator = Accumulator(len(weights), targets.shape[1], solver="auto", alpha=self.alpha_)
        accumulator.add(features, targets[chosen])
        for chosen, summaries in batches:
            accumulator.add(summaries.reshape(len(chosen), -1) * weights, targets[chosen])
        readout = accumulator.moments().solve(self.alpha_)
        self.readout_ = Readout(gain * weights * readout.coef, gain * readout.intercept)

    def predict_proba(self, X: Any) -> Floats:
        """The probability of each class.

        Parameters
        ----------
        X : array or list of sequences
            With the channels of `fit`.

        Returns
        -------
        ndarray of shape (n_sequences, n_classes)
            Columns follow `classes_`.
        """
        check_is_fitted(self)
        n_segments = self.readout_.coef.shape[1] // self.reservoir_.n_states - 1
        steps, lengths = self._read(X, reset=False)
        batches = _batches(self.reservoir_, steps, lengths, n_segments, np.arange(len(lengths)))
        scores = [self.readout_(summaries.reshape(len(rows), -1)) for rows, summaries in batches]
        return softmax(np.vstack(scores), axis=1)

    def predict(self, X: Any) -> np.ndarray:
        """The most probable label of each sequence.

        Parameters
        ----------
        X : array or list of sequences
            With the channels of `fit`.

        Returns
        -------
        ndarray of shape (n_sequences,)
        """
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        return tags

    def _idle_parameters(self) -> Idle:
        return idle_in_reservoir(self)

    def _read(self, X: Any, reset: bool) -> tuple[Floats, Ints]:
        """All steps end to end, of shape (n_rows, n_channels), and each sequence's length."""
        if _holds_sequences(X):
            steps, lengths = _joined(X)
            if not self.fitted_on_table_:
                first = next(iter(X))
                named = first if hasattr(first, "columns") else steps
                validate_data(self, named, reset=reset, skip_check_array=True)
        else:
            if self.fitted_on_table_:
                table = validate_data(self, X, reset=reset, dtype=np.float64)
            else:
                table = check_array(X, dtype=np.float64, input_name="X")
            steps, lengths = table.reshape(-1, 1), np.full(len(table), table.shape[1])
        if reset:
            self.n_channels_ = steps.shape[1]
        elif steps.shape[1] != self.n_channels_:
            raise ValueError(
                f"The sequences of X have {steps.shape[1]} channel(s), but the model has "
                f"{self.n_channels_}. Pass the shape (n_sequences, n_steps, n_channels); a single "
                "sequence goes in a list."
            )
        return steps, lengths

    def _read_labels(self, y: Any) -> Ints:
        if y is None:
            raise ValueError(
                "EchoStateClassifier requires y to be passed, but the target y is None."
            )
        y = check_array(column_or_1d(y, warn=True), ensure_2d=False, dtype=None, input_name="y")
        check_classification_targets(y)
        self.classes_, labels = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("y holds only one class, but a classifier needs at least two.")
        return labels


def _holds_sequences(X: Any) -> bool:
    """Whether X is anything but a table with one sequence a row."""
    if isinstance(X, list | tuple):
        if any(getattr(item, "shape", ()) for item in X):
            return True
        shapes = {np.shape(item) for item in X}
        return len(shapes) > 1 or any(len(shape) > 1 for shape in shapes)
    shape = getattr(X, "shape", ())
    return len(shape) == 3 or (len(shape) == 1 and X.dtype == object)


def _joined(X: Any) -> tuple[Floats, Ints]:
    sequences = [np.asarray(sequence) for sequence in X]
    if not sequences or not all(s.ndim in (1, 2) and len(s) for s in sequences):
        raise ValueError(
            "X must hold sequences of shape (n_steps,) or (n_steps, n_channels), none empty."
        )
    sequences = [sequence.reshape(len(sequence), -1) for sequence in sequences]
    widths = {sequence.shape[1] for sequence in sequences}
    if len(widths) > 1 or len({tuple(s.columns) for s in X if hasattr(s, "columns")}) > 1:
        raise ValueError(
            "The sequences of X differ in their channels. Give each the shape "
            "(n_steps, n_channels), with the same columns in the same order."
        )
    steps = check_array(np.concatenate(sequences), dtype=np.float64, input_name="X")
    return steps, np.array([len(sequence) for sequence in sequences])


def _batches(
    reservoir: Reservoir, steps: Floats, lengths: Ints, n_segments: int, order: Ints
) -> Iterator[tuple[Ints, Floats]]:
    """The sequences in `order` and their summaries, few enough at a time to bound the memory."""
    starts = bounds_of(lengths)
    for first in range(0, len(order), _BATCH):
        chosen = order[first : first + _BATCH]
        own_steps = steps[ranges(starts[chosen], lengths[chosen])]
        yield chosen, _summaries(reservoir, own_steps, lengths[chosen], n_segments)


def _summaries(reservoir: Reservoir, steps: Floats, lengths: Ints, n_segments: int) -> Floats:
    """Each unit's mean in each segment, then its standard deviation over the whole sequence.

    The shape is (n_sequences, n_segments + 1, n_states). Only a chunk of states exists at a time.
    """
    sequence = np.repeat(np.arange(len(lengths)), lengths)
    place = ranges(np.zeros_like(lengths), lengths)
    segment = sequence * n_segments + place * n_segments // lengths[sequence]
    sums = np.zeros((len(lengths) * n_segments, reservoir.n_states))
    squares = np.zeros((len(lengths), reservoir.n_states))
    for rows, states in reservoir.chunks(steps, *reservoir.begin(steps, bounds_of(lengths))):
        _add_by_group(sums, segment[rows], states)
        _add_by_group(squares, sequence[rows], states**2)

    mean = sums.reshape(len(lengths), n_segments, -1).sum(axis=1) / lengths[:, None]
    deviation = np.sqrt(np.maximum(squares / lengths[:, None] - mean**2, 0))
    # A sequence with fewer steps than segments repeats a step.
    sizes = np.bincount(segment, minlength=len(sums))
    source = np.maximum.accumulate(np.arange(len(sums)) * (sizes > 0))
    means = (sums[source] / sizes[source, None]).reshape(len(lengths), n_segments, -1)
    return np.concatenate([means, deviation[:, None]], axis=1)


def _add_by_group(totals: Floats, groups: Ints, rows: Floats) -> None:
    """Add each row to the total of its group. `groups` is sorted."""
    members = np.ones(len(rows)), (groups - groups[0], np.arange(len(rows)))
    totals[groups[0] : groups[-1] + 1] += sparse.csr_array(members) @ rows


def _balancing_weights(summaries: Floats) -> Floats:
    """Factors that give the means a total variance of 1, and the noisier deviations 1/4."""
    variances = summaries.var(axis=0).sum(axis=1)
    variances[:-1] = variances[:-1].sum()
    variances[-1] *= 4
    return np.repeat(
        np.maximum(variances, 1e-6 * variances.max() + 1e-20) ** -0.5, summaries.shape[2]
    )


def _calibrating_gain(scores: Floats, targets: Floats) -> float:
    """The factor on `scores` whose softmax is likeliest. Softened targets keep it finite."""
    n_sequences, n_classes = targets.shape
    softened = (n_sequences * targets + 1 / n_classes) / (n_sequences + 1)

    def loss(log_gain: float) -> float:
        return -float((softened * log_softmax(np.exp(log_gain) * scores, axis=1)).sum())

    return float(np.exp(minimize_scalar(loss, bounds=(-3, 5), method="bounded").x))
