"""Next-generation reservoir computing: polynomials of delayed inputs in place of a network."""

import math
from collections import Counter
from dataclasses import replace
from itertools import combinations_with_replacement
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
from scipy import sparse

from skreservoir._base import Idle
from skreservoir._compat import Interval
from skreservoir._echo_state.sequences import START, Batch
from skreservoir._echo_state.transformer import SequenceTransformer
from skreservoir._limits import MAX_UNITS
from skreservoir._reservoir import Reservoir, make_reservoir
from skreservoir._reservoir.weights import from_matrix
from skreservoir._time.rows import start_times
from skreservoir._typing import Floats


class NVARTransformer(SequenceTransformer):
    """Nonlinear vector autoregression: the latest rows, and the products of their values.

    These are the features of Gauthier et al. (2021), less the constant, which is the readout's
    intercept. Inputs are not scaled.

    Rows are consecutive time steps, and `transform` continues from the rows of training. Before
    a sequence's first row, that row is taken to have repeated.

    Parameters
    ----------
    n_lags : int, default=2
        The rows that are used, counting the current one.
    stride : int, default=1
        Steps from one of those rows to the next.
    degree : int, default=2
        Products of up to this many values are formed. 1 gives the lags alone.
    start : {"continue", "fresh"}, default="continue"
        Whether `transform` continues the rows seen so far, or starts an unrelated sequence.

    Attributes
    ----------
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Only when X has column names that are all strings.

    References
    ----------
    Gauthier, Bollt, Griffith & Barbosa (2021). Next generation reservoir computing. Nature
    Communications 12.

    Examples
    --------
    >>> from skreservoir import NVARTransformer
    >>> nvar = NVARTransformer().fit([[1.0], [2.0]])
    >>> nvar.get_feature_names_out().tolist()
    ['x0', 'x0_lag1', 'x0^2', 'x0 x0_lag1', 'x0_lag1^2']
    >>> nvar.transform([[3.0]])
    array([[3., 2., 9., 6., 4.]])
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "n_lags": [Interval(Integral, 1, None, closed="left")],
        "stride": [Interval(Integral, 1, None, closed="left")],
        "degree": [Interval(Integral, 1, 20, closed="both")],
        "start": START,
    }

    def __init__(
        self, *, n_lags: int = 2, stride: int = 1, degree: int = 2, start: str = "continue"
    ) -> None:
        self.n_lags = n_lags
        self.stride = stride
        self.degree = degree
        self.start = start

    def _idle_parameters(self) -> Idle:
        if self.n_lags == 1:
            yield ["stride"], "with n_lags=1"

    def _run_first(self, batch: Batch) -> None:
        n_inputs, depth = batch.inputs.shape[1], (self.n_lags - 1) * self.stride + 1
        n_features = math.comb(n_inputs * self.n_lags + self.degree, self.degree) - 1
        if max(n_features, n_inputs * depth) > MAX_UNITS:
            raise ValueError(
                f"These settings give {n_features:,} features from {n_inputs * depth:,} delayed "
                f"values, but the limit on each is {MAX_UNITS:,}. Lower n_lags, stride or degree."
            )
        self.reservoir_ = _delay_line(n_inputs, depth)
        taps = np.arange(n_inputs * depth).reshape(depth, -1)[:: self.stride].ravel().tolist()
        self.terms_ = [
            np.array(list(combinations_with_replacement(taps, degree)))
            for degree in range(1, self.degree + 1)
        ]
        self.sequence_ids_, self.times_ = batch.ids, start_times(batch.rows)
        self.states_ = self.reservoir_.advance(
            batch.inputs, batch.bounds, self._first_states(batch)
        )

    def _first_states(self, batch: Batch) -> Floats:
        depth = self.reservoir_.n_states // self.reservoir_.n_inputs
        return np.tile(batch.inputs[batch.bounds[:-1]], depth).astype(np.float64)

    _fresh_states = _first_states

    def _expand(self, features: Floats) -> Floats:
        columns = np.ascontiguousarray(features.T)
        products = [math.prod(columns[factor] for factor in terms.T) for terms in self.terms_]
        return np.concatenate(products).T

    def _names(self, inputs: list[str]) -> list[str]:
        def name(tap: int, power: int) -> str:
            lag, column = divmod(tap, len(inputs))
            return inputs[column] + f"_lag{lag}" * (lag > 0) + f"^{power}" * (power > 1)

        terms = (Counter(term) for terms in self.terms_ for term in terms.tolist())
        return [" ".join(name(*factor) for factor in term.items()) for term in terms]


def _delay_line(n_inputs: int, depth: int) -> Reservoir:
    """The linear reservoir whose state is its last `depth` inputs, the newest first."""
    n_units = n_inputs * depth
    reservoir = make_reservoir(
        n_inputs, n_units=n_units, input_weights=np.eye(n_units, n_inputs), activation="identity"
    )
    return replace(
        reservoir, recurrent=from_matrix(sparse.eye_array(n_units, k=-n_inputs)), radius=0.0
    )
