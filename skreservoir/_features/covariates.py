"""Covariates as a dense matrix of standardised numbers."""

from __future__ import annotations

import numpy as np

from skreservoir._data.columns import KNOWN, STATIC, Columns
from skreservoir._data.panel import Panel
from skreservoir._features.scaling import standardisation
from skreservoir._saving.records import record
from skreservoir._typing import Floats, Ints

# This bounds the width of the matrix. Rarer categories act as an unknown one.
_MOST_CATEGORIES = 48


@record("encoding")
class Encoding:
    """Features of the known covariates: a number as it is, and a flag for each category.

    Attributes
    ----------
    source : ndarray of shape (n_features,)
        The known column behind each feature.
    category : ndarray of shape (n_features,)
        The code that it flags, or NaN for a number.
    n_categories : ndarray of shape (n_known,)
        Codes from this one on were not seen in training.
    static : ndarray of shape (n_numbers,)
        The static columns that hold numbers. They follow the features.
    center, scale : ndarray of shape (n_features + n_numbers,)
    """

    source: Ints
    category: Floats
    n_categories: Floats
    static: Ints
    center: Floats
    scale: Floats

    @classmethod
    def fit(cls, panel: Panel, columns: Columns) -> Encoding:
        known, observed = columns.with_role(KNOWN), ~np.isnan(panel.y).all(axis=1)
        features = [
            (i, code)
            for i, column in enumerate(known)
            for code in ([np.nan] if column.categories is None else _flagged(panel.X[observed, i]))
        ]
        source, category = np.reshape(features, (-1, 2)).T
        n_categories = np.array(
            [np.inf if c.categories is None else len(c.categories) for c in known]
        )
        static = [i for i, c in enumerate(columns.with_role(STATIC)) if c.categories is None]
        parts = source.astype(np.int64), category, n_categories, np.array(static, np.int64)
        if not len(source) and not static:
            return cls(*parts, np.empty(0), np.empty(0))
        plain = cls(*parts, np.zeros(1), np.ones(1)).dense(panel).X
        return cls(*parts, *standardisation(plain[observed]))

    def features(self, X: Floats) -> Floats:
        """Not standardised, and NaN where unknown."""
        values = np.where(self.n_categories <= X, np.nan, X)[:, self.source]
        flags = np.where(np.isnan(values), np.nan, values == self.category)
        return np.where(np.isnan(self.category), values, flags)

    def dense(self, panel: Panel) -> Panel:
        """The panel with standardised features as its X, and no other covariates.

        In a history an unknown value is its series' mean, and in a query the panel's.
        """
        if not len(self.center):
            return Panel(panel.bounds, panel.time, panel.y, panel.X[:, :0])
        X = self.features(panel.X)
        if len(self.static):
            X = np.hstack([X, panel.by_row(panel.static[:, self.static])])
        X = (X - self.center) / self.scale
        if (unknown := np.isnan(X)).any():
            X = np.where(unknown, panel.by_row(panel.mean(X)) if panel.y.shape[1] else 0.0, X)
        return Panel(panel.bounds, panel.time, panel.y, np.ascontiguousarray(X))


def _flagged(codes: Floats) -> list[float]:
    """The commonest categories. Of two, one flag says all."""
    seen, counts = np.unique(codes[~np.isnan(codes)], return_counts=True)
    ranked = seen[np.argsort(-counts, kind="stable")][:_MOST_CATEGORIES]
    return np.sort(ranked[len(ranked) == 2 :]).tolist()
