"""Gathering a readout's moments from chunks of rows, in memory that does not grow with them."""

from __future__ import annotations

import numpy as np

from skreservoir._limits import MAX_READOUT_COLUMNS
from skreservoir._reservoir.blas import WIDE, add_to_factor, add_to_gram, one_blas_thread
from skreservoir._reservoir.readout import GRAM_FLOOR, Moments
from skreservoir._typing import Floats


def readout_columns(n_features: int, n_targets: int) -> int:
    """The width of a readout's moments, which must be within the limit."""
    size = 1 + n_features + n_targets
    if size > MAX_READOUT_COLUMNS:
        raise ValueError(
            f"The readout would have {size:,} columns, over the limit of "
            f"{MAX_READOUT_COLUMNS:,}. Use fewer units or columns, or no squared_states."
        )
    return size


class Accumulator:
    """Gathers `Moments` chunk by chunk, on top of `start` if that is given.

    With ``solver="auto"`` it keeps the Gram matrix, which is several times faster, while its
    rounding is negligible beside `alpha`, the smallest penalty that will be solved for. From
    then on it keeps a QR factor.
    """

    def __init__(
        self,
        n_features: int,
        n_targets: int,
        *,
        solver: str = "auto",
        alpha: float = np.inf,
        start: Moments | None = None,
    ) -> None:
        self._n_features, self._n_targets = n_features, n_targets
        self._solver, self._alpha = solver, alpha
        size = readout_columns(n_features, n_targets)
        self._matrix, self._is_factor, self._squared_weight = np.zeros((size, size)), False, 0.0
        if start is not None:
            self._become(start)

    def add(self, features: Floats, targets: Floats, weights: Floats | None = None) -> None:
        """Take in rows. Those of weight 0 are left out, and may hold NaN."""
        self.add_block(np.column_stack([np.ones(len(features)), features, targets]), weights)

    def add_block(self, block: Floats, weights: Floats | None = None) -> None:
        """`add` for rows laid out as ``[1, features, targets]``, which it may overwrite."""
        if block.shape[1] != len(self._matrix):
            raise ValueError(f"The rows must have {len(self._matrix)} columns.")
        if weights is not None and (weights != 1).any():
            kept = np.flatnonzero(weights)
            if not len(kept):
                return
            rows = slice(kept[0], kept[-1] + 1) if kept[-1] - kept[0] < len(kept) else kept
            block, weights = block[rows], weights[rows]
            if (weights != 1).any():
                block *= np.sqrt(weights)[:, None]
        if not len(block):
            return
        block = np.ascontiguousarray(block, dtype=np.float64)
        self._squared_weight += len(block) if weights is None else float(np.sum(weights**2))
        with one_blas_thread(self._n_features < WIDE):
            if not self._is_factor and self._outgrows_gram(block):
                self._matrix, self._is_factor = self._view().factor(), True
            (add_to_factor if self._is_factor else add_to_gram)(self._matrix, block)

    def decay(self, factor: float) -> None:
        """Multiply the weights of all rows so far by `factor`."""
        self._matrix *= np.sqrt(factor) if self._is_factor else factor
        self._squared_weight *= factor**2

    def twin(self) -> Accumulator:
        """An empty accumulator like this one, for another thread to fill."""
        sizes = self._n_features, self._n_targets
        return Accumulator(*sizes, solver=self._solver, alpha=self._alpha)

    def merge(self, other: Accumulator) -> None:
        if self._is_factor or other._is_factor:
            self._become(self._view().merged(other._view()))
        else:
            self._matrix += other._matrix
            self._squared_weight += other._squared_weight

    def moments(self) -> Moments:
        """A snapshot of the rows so far."""
        matrix = self._matrix.copy("K")
        return Moments(matrix, self._is_factor, self._n_features, self._squared_weight)

    def _view(self) -> Moments:
        return Moments(self._matrix, self._is_factor, self._n_features, self._squared_weight)

    def _become(self, moments: Moments) -> None:
        self._matrix = moments.matrix.copy("F" if moments.is_factor else "C")
        self._is_factor, self._squared_weight = moments.is_factor, moments.squared_weight

    def _outgrows_gram(self, block: Floats) -> bool:
        if self._solver != "auto" or self._alpha == np.inf:
            return self._solver == "qr"
        # Only the order of size matters, and a sample of the rows gives that.
        sample = block[::17, 1 : 1 + self._n_features]
        added = np.einsum("ij,ij", sample, sample) * len(block) / len(sample)
        return bool(GRAM_FLOOR * (self._view().trace + added) >= self._alpha)
