"""The random draws behind joint paths, which targets and series share as their errors do."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from skreservoir._data.panel import Panel, bounds_of
from skreservoir._data.selection import kept, spaced
from skreservoir._forecasting.model import Model
from skreservoir._typing import Floats, Ints

# These bound the work. The factors come from the same series, whichever are asked for.
_ROWS_COMPARED = 160
_SERIES_COMPARED = 200
_MOST_FACTORS = 8
_WILD_ERROR = 3.0
# The stride of PCG64.jumped, which builds a new generator and is too slow to call for each series.
_JUMP = 0x9E3779B97F4A7C15F39CC0605CEDC835


@dataclass(frozen=True)
class Shocks:
    """A source of standard normal draws of shape (n_paths, n_rows, n_targets) for a query.

    A series' draws for its first rows do not depend on which other rows or series are asked for.

    Attributes
    ----------
    loadings : ndarray of shape (n_series, n_targets, n_factors)
        On factors that all series share, so that memory is linear in their number.
    mixing : ndarray of shape (n_targets, n_targets)
        A square root of the correlation between the targets of one series.
    """

    query: Panel
    loadings: Floats
    mixing: Floats
    n_paths: int
    rng: np.random.Generator

    @classmethod
    def of(
        cls, model: Model, history: Panel, query: Panel, n_paths: int, rng: np.random.Generator
    ) -> Shocks:
        """With the dependence of the model's errors on the last rows of the history."""
        n_targets = history.y.shape[1]
        loadings, mixing = np.zeros((history.n_series, n_targets, 0)), np.eye(n_targets)
        if history.n_series * n_targets > 1:
            compared = spaced(history.n_series, _SERIES_COMPARED)
            series = np.union1d(compared, np.flatnonzero(query.lengths))
            errors = _recent_errors(model, history, series)
            reference = errors[np.searchsorted(series, compared)]
            covariance = np.einsum("sti,stj->ij", reference, reference) + 1e-3 * mixing
            norms = np.sqrt(covariance.diagonal())
            mixing = np.linalg.cholesky(covariance / norms / norms[:, None])
            loadings = np.zeros((history.n_series, n_targets, _MOST_FACTORS))
            for target in range(n_targets):
                loadings[series, target] = errors[..., target] @ _factors(reference[..., target])
            loadings = loadings[..., loadings.any(axis=(0, 1))]
        return cls(query, loadings, mixing, n_paths, rng)

    def by_row(self) -> Floats:
        """A fresh draw for each row."""
        return self._draw(self.query.lengths, self.query.time)

    def by_series(self) -> Floats:
        """One draw for all rows of a series."""
        lengths = self.query.lengths[self.query.lengths > 0]
        draws = self._draw(np.sign(self.query.lengths), np.zeros(len(lengths)))
        return np.moveaxis(np.repeat(np.moveaxis(draws, 0, -1), lengths, axis=0), -1, 0)

    def _draw(self, lengths: Ints, time: Floats) -> Floats:
        """For `lengths` rows of each series. Rows of the same time share their factors."""
        own, shared = self.rng.spawn(2)
        asked, shape = np.flatnonzero(lengths), (len(self.mixing), self.n_paths)
        draws = normal_streams(own, asked, lengths[asked], shape)
        if n_factors := self.loadings.shape[2]:
            loadings = np.repeat(self.loadings, lengths, axis=0)
            draws *= np.sqrt(np.maximum(1 - (loadings**2).sum(axis=2, keepdims=True), 0))
            times, moments = np.unique(time, return_inverse=True)
            factors = normal_streams(
                shared, times.view(np.int64), np.full(len(times), n_factors), shape
            )
            for i in range(n_factors):
                draws += factors[n_factors * moments + i] * loadings[..., i, None]
        return np.moveaxis(self.mixing @ draws if len(self.mixing) > 1 else draws, -1, 0)


def normal_streams(
    rng: np.random.Generator, keys: Ints, lengths: Ints, shape: tuple[int, int]
) -> Floats:
    """The first `lengths` draws from a stream of each key's own, whatever other keys there are."""
    bits = np.random.PCG64(rng.integers(2**63))
    start, normal = bits.state, np.random.Generator(bits).standard_normal
    draws = np.empty((lengths.sum(), *shape))
    for key, (first, stop) in zip(keys.tolist(), pairwise(bounds_of(lengths)), strict=True):
        bits.state = start
        # A prime modulus mixes all bits of a float into the low ones, which PCG64 needs to differ.
        bits.advance(key * _JUMP % (2**127 - 1))
        normal(out=draws[first:stop])
    return draws


def _recent_errors(model: Model, history: Panel, series: Ints) -> Floats:
    """Of shape (n_series, n_times, n_targets): centred, of unit norm, and 0 where unobserved."""
    rows = history.recent(_ROWS_COMPARED)
    times = np.unique(rows.time)[-_ROWS_COMPARED:]
    rows = kept(rows, (rows.time >= times[0]) & np.isin(rows.series, series))
    errors = rows.y
    if len(rows.time):
        errors = errors - model.predict(history, replace(rows, y=rows.y[:, :0]))
    errors = errors - rows.by_row(rows.mean(errors))
    limit = _WILD_ERROR * rows.by_row(rows.mean(np.abs(errors)))
    table = np.zeros((len(series), len(times), rows.y.shape[1]))
    places = np.searchsorted(series, rows.series), np.searchsorted(times, rows.time)
    table[places] = np.nan_to_num(np.clip(errors, -limit, limit))
    return table / np.maximum(np.linalg.norm(table, axis=1, keepdims=True), 1e-300)


def _factors(errors: Floats) -> Floats:
    """Columns over time, whose product with a series' errors gives its loadings.

    They are the principal components above the edge that noise reaches (Marchenko and Pastur),
    less the part of each that the series' own noise explains.
    """
    errors = errors[errors.any(axis=1)]
    n_series, n_times = errors.shape
    factors = np.zeros((n_times, _MOST_FACTORS))
    if n_series > 1:
        _, singular, components = np.linalg.svd(errors, full_matrices=False)
        edge = (1 + np.sqrt(n_series / n_times)) ** 2
        power = singular[:_MOST_FACTORS] ** 2
        power = power[power > edge]
        noise = (n_series - power.sum()) / (n_series - len(power)) * (1 + (n_series - 1) / n_times)
        factors[:, : len(power)] = components[: len(power)].T * np.sqrt(
            1 - np.clip(noise / power, 0, 1)
        )
    return factors
