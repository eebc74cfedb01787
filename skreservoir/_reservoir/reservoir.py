"""A fixed random network, and the ways of driving it with rows of input."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import cycle

import numpy as np

from skreservoir._reservoir.kernel import ACTIVATIONS, compiled_advance
from skreservoir._reservoir.readout import Readout
from skreservoir._reservoir.weights import Bands
from skreservoir._saving.records import record
from skreservoir._typing import Floats, Ints

_NO_ROWS = np.empty((0, 0))
_NO_REACH = np.empty(0)
_NO_LIMITS = np.empty((0, 0, 0))
_NO_READOUT = Readout(_NO_ROWS, np.empty(0))


def chunk_rows(n_columns: int) -> int:
    """Rows in a chunk: few enough to stay in cache, and enough for BLAS to reach its pace."""
    return max(2**17 // n_columns, 1024)


@record("reservoir")
class Reservoir:
    """Weights and settings of the recurrence. States are passed in and out, never kept.

    Every method takes sequences laid end to end: `inputs` of shape (n_rows, n_inputs), `bounds`
    such that sequence ``i`` is ``inputs[bounds[i]:bounds[i + 1]]`` (by default, one sequence),
    and `starts` that broadcast to (n_sequences, n_states) (by default, zeros).

    A row's features are the states of all layers, then their squares if `squared`, then the
    scaled inputs if `with_inputs`.

    Attributes
    ----------
    recurrent : Bands
        Each layer's own matrix.
    links : Bands
        From each layer to the next.
    input_weights : ndarray of shape (n_inputs, n_units)
    bias, leak : ndarray of shape (n_layers, n_units)
    center, scale : ndarray of shape (n_inputs,)
        The network sees ``(inputs - center) / scale``.
    radius : float
        The spectral radius, or NaN for a matrix that the user gave.
    contracts : bool
        Whether the matrices are known to shrink every vector, so that any start is forgotten.
    relay : pair of ndarray, or None
        ``relay[1].T @ relay[0]`` is a further part of the first layer's matrix, of low rank. It
        reads only the leading units, and has the shapes (rank, n_leading) and (rank, n_units).
    reach : ndarray of shape (n_inputs,), or None
        A scaled input of a greater size counts as 0.
    """

    recurrent: Bands
    links: Bands
    input_weights: Floats
    bias: Floats
    leak: Floats
    center: Floats
    scale: Floats
    activation: str
    leak_inside: bool
    squared: bool
    with_inputs: bool
    radius: float
    contracts: bool
    relay: tuple[Floats, Floats] | None = None
    reach: Floats | None = None

    @property
    def n_inputs(self) -> int:
        return len(self.input_weights)

    @property
    def n_states(self) -> int:
        return self.bias.size

    @property
    def n_features(self) -> int:
        return self.n_states * (1 + self.squared) + self.n_inputs * self.with_inputs

    def matrices(self) -> Floats:
        """The recurrent weights, of shape (n_layers, n_units, n_units)."""
        matrices = self.recurrent.dense()
        if self.relay is not None:
            matrices[0, :, : self.relay[0].shape[1]] += self.relay[1].T @ self.relay[0]
        return matrices

    def advance(
        self, inputs: Floats, bounds: Ints | None = None, starts: Floats | None = None
    ) -> Floats:
        """The end states, of shape (n_sequences, n_states)."""
        return self.predict(inputs, _NO_READOUT, bounds, starts)[1]

    def features(
        self, inputs: Floats, bounds: Ints | None = None, starts: Floats | None = None
    ) -> tuple[Floats, Floats]:
        """The features of all rows at once, and the end states."""
        bounds, states = self.begin(inputs, bounds, starts)
        features = np.empty((len(inputs), self.n_features))
        self._run(inputs, bounds, states, features)
        return features, states

    def predict(
        self,
        inputs: Floats,
        readout: Readout,
        bounds: Ints | None = None,
        starts: Floats | None = None,
        *,
        limits: Floats | None = None,
    ) -> tuple[Floats, Floats]:
        """The outputs, of shape (n_rows, n_targets), and the end states.

        NaN closes the loop: in input column ``j < n_targets`` it stands for output ``j`` of the
        row before. Any other NaN, as in a sequence's first row, stands for the column's centre.
        The outputs are clipped to `limits`, which broadcast to (n_sequences, 2, n_targets), before
        they are fed back.
        """
        bounds, states = self.begin(inputs, bounds, starts)
        n_targets = len(readout.coef)
        if n_targets and readout.coef.shape[1] != self.n_features:
            raise ValueError(f"The readout must have {self.n_features} features.")
        outputs = np.empty((len(inputs), n_targets))
        limits = _NO_LIMITS if limits is None else np.full((len(states), 2, n_targets), limits, "d")
        scratch = np.empty((1, self.n_features))
        self._run(inputs, bounds, states, scratch, readout=readout, limits=limits, outputs=outputs)
        return outputs, states

    def chunks(
        self,
        inputs: Floats,
        bounds: Ints,
        states: Floats,
        *,
        margins: tuple[int, int] = (0, 0),
        noise: float = 0.0,
        rng: np.random.Generator | None = None,
        kept: int = 0,
    ) -> Iterator[tuple[slice, Floats]]:
        """Yield slices of rows with their features, and advance `states` in place.

        `bounds` and `states` come from `begin`. Each chunk overwrites all but the last `kept`
        before it, and has `margins` spare columns left and right of the features. `noise` is
        the standard deviation of uniform noise that is added to the states at each step.
        """
        width = self.n_features + sum(margins)
        size = chunk_rows(width)
        buffers = cycle(np.empty((1 + kept, min(size, len(inputs)), width)))
        for start in range(0, len(inputs), size):
            stop = min(start + size, len(inputs))
            first, last = bounds.searchsorted((start, stop - 1), side="right")
            local = np.minimum(np.maximum(bounds[first - 1 : last + 1], start), stop) - start
            block, shake = next(buffers)[: stop - start], _NO_ROWS
            if noise and rng is not None:
                shake = rng.uniform(-noise * 3**0.5, noise * 3**0.5, (len(block), self.n_states))
            self._run(inputs[start:stop], local, states[first - 1 : last], block, margins[0], shake)
            yield slice(start, stop), block

    def begin(
        self, inputs: Floats, bounds: Ints | None = None, starts: Floats | None = None
    ) -> tuple[Ints, Floats]:
        """The bounds and a writable copy of the starts, checked since the kernel checks nothing."""
        bounds = np.array((0, len(inputs)) if bounds is None else bounds, dtype=np.int64)
        if inputs.shape != (bounds[-1], self.n_inputs):
            raise ValueError(f"The inputs must have the shape ({bounds[-1]}, {self.n_inputs}).")
        states = np.empty((len(bounds) - 1, self.n_states))
        states[:] = 0.0 if starts is None else starts
        return bounds, states

    def _run(
        self,
        inputs: Floats,
        bounds: Ints,
        states: Floats,
        features: Floats,
        first_column: int = 0,
        state_noise: Floats = _NO_ROWS,
        readout: Readout = _NO_READOUT,
        limits: Floats = _NO_LIMITS,
        outputs: Floats = _NO_ROWS,
    ) -> None:
        compiled_advance()(
            *(self.recurrent.gather, self.recurrent.stride, self.recurrent.values),
            *(self.links.gather, self.links.stride, self.links.values),
            *(self.relay or (_NO_ROWS, _NO_ROWS)),
            *(self.input_weights, self.bias, self.leak, self.center, self.scale),
            _NO_REACH if self.reach is None else self.reach,
            *(ACTIVATIONS.index(self.activation), self.leak_inside, self.squared, self.with_inputs),
            *(np.ascontiguousarray(inputs, dtype=np.float64), bounds, states),
            *(features, first_column, state_noise),
            *(np.ascontiguousarray(readout.coef), np.ascontiguousarray(readout.intercept)),
            *(limits, outputs),
        )
