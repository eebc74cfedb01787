"""Covariates as a dense matrix of standardised numbers."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from skreservoir._data.columns import KNOWN, STATIC, Columns
from skreservoir._data.panel import Panel
from skreservoir._features.scaling import standardisation
from skreservoir._features.tuning import TUNING
from skreservoir._saving.records import record
from skreservoir._typing import Bools, Floats, Ints

# This bounds the width of the matrix. Rarer categories act as an unknown one.
_MOST_CATEGORIES = 48
# An effect goes on for this share of the range seen beyond it, and slows past so many deviations.
_MARGIN = 0.25
_FAR = 4.0
# Up to this share of values near zero are slips of the records, and do not rule out logs.
_RARE = 0.01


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
    in_logs, is_flag : ndarray of shape (n_features,)
        Whether a feature was seldom near zero, like a price, and whether it had two values.
    extent : ndarray of shape (3, n_features)
        The deviation, the lowest and the highest of each feature relative to its series.
    static_features : ndarray of shape (4, n_static_features)
        The column of each, the code that it flags or NaN, its center and its scale.
    """

    source: Ints
    category: Floats
    n_categories: Floats
    static: Ints
    center: Floats
    scale: Floats
    in_logs: Bools
    is_flag: Bools
    extent: Floats
    static_features: Floats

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
        none = np.zeros(len(source), bool)
        encoding = cls(
            *parts,
            np.empty(0),
            np.empty(0),
            none,
            none,
            np.empty(0),
            _static_features(panel, columns),
        )
        if not len(source) and not static:
            return encoding
        center, scale = standardisation(
            replace(encoding, center=np.zeros(1), scale=np.ones(1)).dense(panel).X[observed]
        )
        X = encoding.features(panel.X)
        is_flag = ((X == 0) | (X == 1) | np.isnan(X)).all(axis=0)
        in_logs = ~is_flag & _stays_off_zero(panel, X)
        encoding = replace(encoding, center=center, scale=scale, in_logs=in_logs, is_flag=is_flag)
        X = encoding._centred(panel.by_row(encoding.means(panel)), panel.X)[observed]
        spread = np.sqrt(np.mean(X**2, axis=0))
        # A flag's effect is that of turning it on, however rare that is.
        spread = np.where(
            is_flag, np.maximum(spread, 0.25), np.where(spread > 1e-12, spread, np.inf)
        )
        low, high = X.min(axis=0), X.max(axis=0)
        margin = np.where(is_flag, 1, _MARGIN * (high - low))
        return replace(encoding, extent=np.array([spread, low - margin, high + margin]))

    def relative(self, panel: Panel, X: Floats | None = None) -> Floats:
        """Standardised features over their mean in each series, and kept near the range seen.

        `X` takes the place of the panel's, which still gives the means. Unknown values are 0.
        """
        if not len(self.source):
            return panel.X[:, :0]
        return self.relative_to(panel.by_row(self.means(panel)), panel.X if X is None else X)

    def means(self, panel: Panel) -> Floats:
        """Of each series' features where y is observed; geometric for those in logs."""
        values = np.where(np.isnan(panel.y[:, :1]), np.nan, self.features(panel.X))
        means = panel.mean(values)
        means[:, self.in_logs] = _geometric_mean(panel, values[:, self.in_logs])
        return means

    def relative_to(self, means: Floats, X: Floats) -> Floats:
        """As `relative`, with the `means` of each row's series."""
        spread, low, high = self.extent.reshape(3, -1)
        values = np.clip(self._centred(means, X), low, high) / spread
        far = np.abs(values) > _FAR
        values[far] = np.sign(values[far]) * _FAR * (1 + np.log(np.abs(values[far]) / _FAR))
        return values

    def flags(self, X: Floats) -> Ints:
        """0 or 1 for each feature that had no other values, and -1 where it is unknown."""
        values = self.features(X)[:, self.is_flag]
        return np.where(values == 1, 1, np.where(values == 0, 0, -1))

    def described(self, panel: Panel) -> tuple[Floats, Ints]:
        """For each series a 1 and the features of its static columns; and the column of each."""
        source, category, center, scale = self.static_features
        columns = source.astype(np.int64)
        values = panel.static[:, columns] if len(columns) else np.empty((panel.n_series, 0))
        values = np.where(
            np.isnan(category), np.clip((values - center) / scale, -3, 3), values == category
        )
        features = np.column_stack([np.ones(len(values)), np.nan_to_num(values)])
        return features, np.append(-1, columns)

    def _centred(self, means: Floats, X: Floats) -> Floats:
        values, logs = self.features(X), self.in_logs
        centred = values - means
        centred[:, logs] = np.log(np.maximum(values[:, logs] / means[:, logs], TUNING.least_log))
        return np.nan_to_num(centred)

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


def _stays_off_zero(panel: Panel, X: Floats) -> Bools:
    """Whether each column does, but for rare slips, such as a missing price that is stored as 0."""
    ratios = np.where(X <= 0, 0, X / panel.by_row(_geometric_mean(panel, X)))
    is_low = ratios <= TUNING.least_log
    is_rare = is_low.sum(axis=0) <= _RARE * np.isfinite(X).sum(axis=0)
    # A slip jumps to zero. A temperature passes through the values just above it, in most series.
    has_tail = panel.reduce(np.maximum, is_low & (ratios > TUNING.least_rare_log), 0)
    return np.asarray(is_rare & (has_tail.mean(axis=0) <= 0.5))


def _geometric_mean(panel: Panel, X: Floats) -> Floats:
    """Of each series' positive values, or NaN. A stray 0 or 9999 hardly moves it."""
    logs = np.log(np.where(X > 0, X, np.nan))
    return np.where(np.isnan(panel.reduce(np.fmax, logs)), np.nan, np.exp(panel.mean(logs)))


def _static_features(panel: Panel, columns: Columns) -> Floats:
    """Only what differs between series, and of categories only those that group several."""
    features = []
    for i, column in enumerate(columns.static):
        values = panel.static[:, i][~np.isnan(panel.static[:, i])]
        if len(np.unique(values)) < 2:
            continue
        if column.categories is None:
            features.append((i, np.nan, values.mean(), values.std()))
        else:
            features += [(i, code, 0, 1) for code in _flagged(values) if np.sum(values == code) > 1]
    return np.reshape(features, (-1, 4)).T


def _flagged(codes: Floats) -> list[float]:
    """The commonest categories. Of two, one flag says all."""
    seen, counts = np.unique(codes[~np.isnan(codes)], return_counts=True)
    ranked = seen[np.argsort(-counts, kind="stable")][:_MOST_CATEGORIES]
    return np.sort(ranked[len(ranked) == 2 :]).tolist()
