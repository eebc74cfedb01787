"""Ridge regression from sufficient statistics."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np
from scipy import linalg
from scipy.linalg import blas, lapack

from skreservoir._reservoir.blas import WIDE, add_to_factor, one_blas_thread
from skreservoir._saving.records import record
from skreservoir._typing import Floats, Ints

SOLVERS = ("auto", "cholesky", "qr")

_EPS = float(np.finfo(np.float64).eps)
GRAM_FLOOR = 100 * _EPS
"""The least alpha, over the trace, that stands well clear of a Gram matrix's rounding."""

# An eigendecomposition costs as much as this many Cholesky factorisations.
_CHOLESKY_ALPHAS = 16
# Residuals under this share of the targets' sum of squares cannot be told from rounding.
_ROUNDING_SHARE = 1e-13


@record("readout")
class Readout:
    """``coef`` has the shape (n_targets, n_features), and ``intercept`` (n_targets,)."""

    coef: Floats
    intercept: Floats

    def __call__(self, features: Floats) -> Floats:
        return features @ self.coef.T + self.intercept

    @staticmethod
    def joined(readouts: Sequence[Readout]) -> Readout:
        """One readout for the targets of all."""
        coefs, intercepts = zip(*((part.coef, part.intercept) for part in readouts), strict=True)
        return Readout(np.concatenate(coefs), np.concatenate(intercepts))


@record("moments")
class Moments:
    """All that ridge regression needs from the weighted rows ``Z = [1, features, targets]``.

    Attributes
    ----------
    matrix : ndarray of shape (n_columns, n_columns)
        Upper triangular: that half of ``Z'Z`` or, if `is_factor`, an ``R`` with ``R'R = Z'Z``.
    squared_weight : float
        The sum of the squared weights, which tells how many rows they are worth.
    """

    matrix: Floats
    is_factor: bool
    n_features: int
    squared_weight: float

    @property
    def totals(self) -> Floats:
        """The weighted sum of each column of ``Z``; the first is the total weight."""
        return self.matrix[0] * self.matrix[0, 0] if self.is_factor else self.matrix[0]

    @property
    def trace(self) -> float:
        """The weighted sum of squares of the features."""
        columns = self.matrix[:, 1 : 1 + self.n_features]
        return float(np.einsum("ij,ij", columns, columns) if self.is_factor else columns.trace(-1))

    def factor(self) -> Floats:
        """A new ``R``, in Fortran order."""
        if self.is_factor:
            return self.matrix.copy("F")
        # Columns are brought to one size, so that large targets do not drown the features.
        norms = np.sqrt(self.matrix.diagonal())
        if not norms[0]:
            return np.zeros(self.matrix.shape, order="F")
        norms[norms == 0] = 1.0
        root, pivots, rank, _ = lapack.dpstrf(self.matrix / norms / norms[:, None], tol=_EPS)
        return _triangular(np.triu(root[:rank])[:, np.argsort(pivots)] * norms)

    def merged(self, other: Moments) -> Moments:
        """The moments of both sets of rows."""
        is_factor = self.is_factor or other.is_factor
        if is_factor:
            with one_blas_thread(self.n_features < WIDE):
                matrix = self.factor()
                add_to_factor(matrix, other.factor())
        else:
            matrix = self.matrix + other.matrix
        squared_weight = self.squared_weight + other.squared_weight
        return Moments(matrix, is_factor, self.n_features, squared_weight)

    def of_targets(self, targets: Ints) -> Moments:
        """The moments that would have come of these targets alone, given in rising order."""
        kept = np.r_[: 1 + self.n_features, 1 + self.n_features + targets]
        columns = self.matrix[:, kept]
        return replace(self, matrix=_triangular(columns) if self.is_factor else columns[kept])

    def solve(self, alpha: float, fit_intercept: bool = True) -> Readout:
        """The readout that scikit-learn's ``Ridge`` would fit."""
        return self.solve_path([alpha], fit_intercept)[0]

    def solve_each(self, penalties: Floats, fit_intercept: bool = True) -> Readout:
        """With a penalty for each feature. A Gram matrix takes none below its rounding."""
        if not self.is_factor:
            penalties = np.maximum(penalties, GRAM_FLOOR * self.trace)
        scales = np.ones(len(self.matrix))
        scales[1 : 1 + self.n_features] = penalties**-0.5
        matrix = self.matrix * scales
        if not self.is_factor:
            matrix *= scales[:, None]
        readout = replace(self, matrix=matrix).solve(1.0, fit_intercept)
        return Readout(readout.coef * penalties**-0.5, readout.intercept)

    def solve_path(
        self, alphas: Sequence[float] | Floats, fit_intercept: bool = True
    ) -> list[Readout]:
        """A readout for each alpha, at no more than the cost of one decomposition."""
        if not self.totals[0]:
            n_targets = len(self.matrix) - 1 - self.n_features
            nothing = Readout(np.zeros((n_targets, self.n_features)), np.zeros(n_targets))
            return [nothing] * len(alphas)
        with one_blas_thread(self.n_features < WIDE):
            coefs = None
            if not self.is_factor and len(alphas) <= _CHOLESKY_ALPHAS and min(alphas) > 0:
                coefs = self._solve_by_cholesky(alphas, fit_intercept)
            if coefs is None:
                spectrum, directions, projections = self._decompose(fit_intercept)
                shrunk = (projections / (spectrum + alpha)[:, None] for alpha in alphas)
                coefs = [blas.dgemm(1.0, directions, part) for part in shrunk]
        return [self._readout(coef, fit_intercept) for coef in coefs]

    def solve_likeliest(self, fit_intercept: bool = True) -> tuple[float, Readout]:
        """The power of ten with the highest marginal likelihood as alpha, and its readout.

        Each target has a noise variance of its own, so their scales do not matter.
        """
        if not self.squared_weight:
            return 1.0, self.solve(1.0, fit_intercept)
        n_rows = self.totals[0] ** 2 / self.squared_weight - fit_intercept
        coefs: dict[int, Floats] = {}

        @cache
        def deviance(power: int) -> float:
            factor = _cholesky(gram, 10.0**power)
            if factor is None:
                return np.inf
            coefs[power] = lapack.dpotrs(factor, cross, lower=True)[0]
            varied = squares > 0
            explained = np.sum(cross * coefs[power], axis=0)[varied] / squares[varied]
            misfit = n_rows * np.log(np.maximum(1 - explained, _ROUNDING_SHARE)).sum()
            complexity = 2 * np.log(factor.diagonal() / 10.0 ** (power / 2)).sum()
            return float(misfit + varied.sum() * complexity)

        with one_blas_thread(self.n_features < WIDE):
            gram, cross, squares = self._products(fit_intercept)
            # A Fibonacci search finds the best of 20 powers in six factorisations.
            below = int(np.floor(np.log10(GRAM_FLOOR * (self.trace or 1.0))))
            near, far = 8, 13
            while near < far:
                if deviance(below + near) >= deviance(below + far):
                    below += near
                near, far = far - near, near
        alpha = 10.0 ** (below + 1)
        if self.is_factor or below + 1 not in coefs:
            return alpha, self.solve(alpha, fit_intercept)
        return alpha, self._readout(coefs[below + 1], fit_intercept)

    def _readout(self, coef: Floats, fit_intercept: bool) -> Readout:
        means, p = self.totals[1:] / self.totals[0] * fit_intercept, self.n_features
        return Readout(coef.T.copy(), means[p:] - np.einsum("i,ij", means[:p], coef))

    def _solve_by_cholesky(
        self, alphas: Sequence[float] | Floats, fit_intercept: bool
    ) -> list[Floats] | None:
        gram, cross, _ = self._products(fit_intercept)
        coefs = []
        for alpha in alphas:
            factor = _cholesky(gram, alpha)
            if factor is None:
                return None
            coefs.append(lapack.dpotrs(factor, cross, lower=True)[0])
        return coefs

    def _decompose(self, fit_intercept: bool) -> tuple[Floats, Floats, Floats]:
        """Eigenvalues and eigenvectors of ``F'F``, and ``F'y`` along them.

        Directions that are lost in rounding get an infinite eigenvalue, and so no weight.
        """
        if self.is_factor:
            p = self.n_features
            rows = self.matrix[int(fit_intercept) : 1 + p, 1:]
            left, singular, right = _svd(rows[:, :p])
            projections = singular[:, None] * blas.dgemm(1.0, left, rows[:, p:], trans_a=True)
            spectrum, directions, floor = singular**2, right.T, _EPS**2 * self.trace
        else:
            gram, cross, _ = self._products(fit_intercept)
            spectrum, directions = linalg.eigh(gram, driver="evd", check_finite=False)
            projections = blas.dgemm(1.0, directions, cross, trans_a=True)
            floor = _EPS * self.trace
        return np.where(spectrum > floor, spectrum, np.inf), directions, projections

    def _products(self, centred: bool) -> tuple[Floats, Floats, Floats]:
        """``F'F`` (its lower half, in Fortran order), ``F'y`` and each target's ``y'y``."""
        matrix, p = self.matrix, self.n_features
        if self.is_factor:
            matrix = blas.dsyrk(1.0, matrix, trans=True)
        sums = self.totals[1:] * centred / np.sqrt(self.totals[0])
        gram = matrix[1 : 1 + p, 1 : 1 + p].T.copy("F")
        gram = blas.dsyr(-1.0, sums[:p], a=gram, lower=True, overwrite_a=True)
        cross = matrix[1 : 1 + p, 1 + p :] - sums[:p, None] * sums[p:]
        return gram, cross, matrix.diagonal()[1 + p :] - sums[p:] ** 2


def _cholesky(gram: Floats, alpha: float) -> Floats | None:
    """The lower factor of ``gram + alpha I``, or None where rounding has left it indefinite."""
    penalised = gram.copy("F")
    np.fill_diagonal(penalised, gram.diagonal() + alpha)
    factor, failed = lapack.dpotrf(penalised, lower=True, clean=False, overwrite_a=True)
    return None if failed else factor


def _triangular(rows: Floats) -> Floats:
    factor = np.zeros((rows.shape[1], rows.shape[1]), order="F")
    add_to_factor(factor, rows)
    return factor


def _svd(matrix: Floats) -> tuple[Floats, Floats, Floats]:
    try:
        return linalg.svd(matrix, full_matrices=False, check_finite=False)
    except linalg.LinAlgError:
        # The fast driver fails on about one in 200 factors that have fewer rows than features.
        return linalg.svd(matrix, full_matrices=False, check_finite=False, lapack_driver="gesvd")
