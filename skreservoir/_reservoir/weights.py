"""Random reservoir matrices, in the banded form that the kernel multiplies by."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, sparse
from scipy.sparse.linalg import eigs

from skreservoir._saving.records import record
from skreservoir._typing import Floats

BANDS_PER_PASS = 4
_BLOCK_SIZE = 4
_SPARSE_ROW_SIZE = 8
_EXACT_RADIUS_UNITS = 500


@record("bands")
class Bands:
    """Square matrices, one a layer, stored so that a product reads contiguous memory.

    With ``g = x[gather[layer]]``, the product is the sum over ``band`` of
    ``values[layer, band] * g[band * stride :][:n_units]``. Block, sparse, ring and dense
    matrices differ only in the gather and the stride.
    """

    gather: NDArray[np.uint32]
    stride: int
    values: Floats

    def dense(self) -> Floats:
        """Shape (n_layers, n_units, n_units)."""
        n_layers, n_bands, n_units = self.values.shape
        layer, band, row = np.ogrid[:n_layers, :n_bands, :n_units]
        matrices = np.zeros((n_layers, n_units, n_units))
        np.add.at(matrices, (layer, row, self.gather[layer, band * self.stride + row]), self.values)
        return matrices


def stacked(layers: list[Bands], n_units: int) -> Bands:
    if not layers:
        return Bands(np.empty((0, 0), np.uint32), 0, np.empty((0, 0, n_units)))
    return Bands(
        np.concatenate([layer.gather for layer in layers]),
        layers[0].stride,
        np.concatenate([layer.values for layer in layers]),
    )


def side_by_side(first: Bands, second: Bands) -> Bands:
    """The block diagonal matrix of two matrices of one layer each."""
    sizes = first.values.shape[2], second.values.shape[2]
    n_bands = max(first.values.shape[1], second.values.shape[1])
    columns, values = np.zeros((2, n_bands, sum(sizes)))
    for part, start, size in zip((first, second), (0, sizes[0]), sizes, strict=True):
        band, row = np.arange(part.values.shape[1]), np.arange(size)
        place = slice(len(band)), slice(start, start + size)
        columns[place] = start + part.gather[0, band[:, None] * part.stride + row]
        values[place] = part.values[0]
    return _one_layer(columns.ravel(), sum(sizes), values)


def orthogonal(n_units: int, radius: float, rng: np.random.Generator) -> Bands:
    """Small orthogonal blocks with shuffled columns: every singular value is `radius`."""
    n_blocks = -(-n_units // _BLOCK_SIZE)
    member = np.arange(_BLOCK_SIZE)
    # Block j holds the units j, j + n_blocks, ...; places past the last unit are kept apart.
    present = np.arange(n_blocks)[:, None] + member * n_blocks < n_units
    draws = rng.standard_normal((n_blocks, _BLOCK_SIZE, _BLOCK_SIZE))
    coupled = present[:, :, None] & present[:, None, :]
    q, r = np.linalg.qr(np.where(coupled, draws, np.eye(_BLOCK_SIZE)))
    blocks = q * np.sign(r[:, member, member])[:, None, :] * coupled
    values = blocks.transpose(1, 2, 0)[member, (member[:, None] + member) % _BLOCK_SIZE]
    columns = np.resize(rng.permutation(n_units), _BLOCK_SIZE * n_blocks)
    return _one_layer(columns, n_blocks, radius * values.reshape(_BLOCK_SIZE, -1)[:, :n_units])


def ring(n_units: int, radius: float, rng: np.random.Generator) -> Bands:
    """Each unit listens to the one before it."""
    return _one_layer(np.roll(np.arange(n_units), 1), 0, np.full((1, n_units), float(radius)))


def sparse_gaussian(n_units: int, radius: float, rng: np.random.Generator) -> Bands:
    rows = np.repeat(np.arange(n_units), _SPARSE_ROW_SIZE)
    entries = rng.standard_normal(len(rows)), (rows, rng.integers(n_units, size=len(rows)))
    matrix = sparse.csr_array(entries, shape=(n_units, n_units))
    return from_matrix(matrix * (radius / _spectral_radius(matrix, rng)))


def dense_gaussian(n_units: int, radius: float, rng: np.random.Generator) -> Bands:
    matrix = rng.standard_normal((n_units, n_units))
    return from_matrix(matrix * (radius / _spectral_radius(matrix, rng)))


MATRICES = {
    "orthogonal": orthogonal,
    "sparse": sparse_gaussian,
    "dense": dense_gaussian,
    "ring": ring,
}


def from_matrix(matrix: Any) -> Bands:
    """Store a dense or SciPy sparse matrix by its non-zeros, or by diagonals if it has many."""
    n_units = matrix.shape[0]
    unit, counts = np.arange(n_units), (matrix != 0).sum(axis=1)
    if counts.max() > n_units // 4:
        diagonals = [np.roll(row, -i) for i, row in enumerate(as_dense(matrix))]
        return _one_layer(unit, 1, np.transpose(diagonals))
    matrix = sparse.csr_array(matrix)
    rows = np.repeat(unit, np.diff(matrix.indptr))
    band = np.arange(len(rows)) - matrix.indptr[rows]
    columns, values = np.zeros((2, band.max(initial=0) + 1, n_units))
    columns[band, rows], values[band, rows] = matrix.indices, matrix.data
    return _one_layer(columns.ravel(), n_units, values)


def as_dense(matrix: Any) -> np.ndarray:
    return matrix.toarray() if sparse.issparse(matrix) else np.asarray(matrix)


def _one_layer(columns: np.ndarray, stride: int, values: Floats) -> Bands:
    """Pad the bands to whole passes, and repeat `columns` as far as the last band reads."""
    n_bands, n_units = values.shape
    padded = np.zeros((1, -(-n_bands // BANDS_PER_PASS) * BANDS_PER_PASS, n_units))
    padded[0, :n_bands] = values
    gather = np.resize(columns.astype(np.uint32), (1, (padded.shape[1] - 1) * stride + n_units))
    return Bands(gather, stride, padded)


def _spectral_radius(matrix: Any, rng: np.random.Generator) -> float:
    n_units = matrix.shape[0]
    if n_units <= _EXACT_RADIUS_UNITS:
        values = linalg.eigvals(as_dense(matrix))
    else:
        # The eigenvalues crowd the rim of a disc, where asking for one alone can miss the largest.
        start = rng.standard_normal(n_units)
        values = eigs(matrix, k=12, ncv=80, v0=start, tol=1e-10, return_eigenvectors=False)
    return float(np.abs(values).max())
