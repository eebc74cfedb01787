"""From a panel to the knots of a field: standardised values, held inputs, doses and origins."""

from __future__ import annotations

from dataclasses import replace
from typing import Literal

import numpy as np

from skreservoir._data.columns import PAST, Columns
from skreservoir._data.panel import Panel
from skreservoir._features.covariates import Encoding
from skreservoir._features.scaling import Scaling, deviation, fit_scaling, to_scaled
from skreservoir._latent_ode.field.layout import Feature
from skreservoir._latent_ode.field.nodes import Knots
from skreservoir._saving.records import record
from skreservoir._typing import Bools, Floats, Ints

FEWEST_RUNS = 5
"""Fewer series than this say too little about where a run starts, or how runs differ."""

_MOST_STATIC = 12
_BULK: tuple[tuple[float, Literal["higher", "lower"]], ...] = ((0.01, "higher"), (0.99, "lower"))
_MARGIN, _DOSE_MARGIN = 0.25, 3.0
"""Ranges beyond those seen for which an input still acts, if that is under a deviation. A dose on
rows of its own always does."""

_SLIP = 5.0
"""Ranges from the middle of the bulk, past which a lone value is taken for a typing error."""

_FEWEST_FAR = 3
_RARELY = 0.1
"""A dose has rows of its own if those with an observation are under this share of the others."""


@record("ode_field_inputs")
class FieldInputs:
    """How the columns of a panel enter a field.

    Attributes
    ----------
    past : ndarray of shape (n_past,)
        The past columns that hold numbers. The state explains them as further targets.
    scaling : Scaling of shape (1, n_targets) or None
        None if each series has units of its own.
    doses, dose_sizes : ndarray of shape (n_doses,)
        The features that are mostly 0 where y is observed, and their usual size otherwise.
    held : ndarray of shape (n_held,)
        The features that hold from row to row: all but those doses that have rows of their own.
    limits : ndarray of shape (2, n_features)
        Near the range seen. A column that has hardly varied says nothing of a large move.
    sizes : ndarray of shape (2, n_sizes)
        The static columns of positive numbers, and their medians. A dose may act per unit of one,
        as per kilogram.
    extent : ndarray of shape (2, n_targets)
        The lowest and the highest value.
    origin : float
        The time at which the runs of a panel start, or NaN if each starts at its first row.
    span : float
        The usual length of a run.
    has_runs : bool
        Whether there are enough series to learn a prior for their starts.
    """

    encoding: Encoding
    past: Ints
    scaling: Scaling | None
    doses: Ints
    dose_sizes: Floats
    held: Ints
    limits: Floats
    sizes: Floats
    extent: Floats
    origin: float
    span: float
    has_runs: bool

    @classmethod
    def fit(cls, history: Panel, columns: Columns, shares_units: bool) -> FieldInputs:
        encoding = Encoding.fit(history, columns)
        features = encoding.features(history.X)
        doses, dose_sizes, has_own_rows = _doses(np.nan_to_num(features), history.y)
        held = np.setdiff1d(np.arange(features.shape[1]), doses[has_own_rows])

        # Rows without an observation count in full here: they may be the only ones with a dose.
        every_row = Encoding.fit(replace(history, y=np.zeros(history.y.shape)), columns)
        limits = np.stack([f.reduce(features, initial=np.nan) for f in (np.fmin, np.fmax)])
        ranges = np.fmax(np.ptp(limits, axis=0), 1e-300)
        margins = np.minimum(every_row.scale[: len(ranges)] / ranges, _MARGIN)
        margins[doses] = np.where(has_own_rows, np.inf, _DOSE_MARGIN)
        limits = np.nan_to_num(limits) + np.outer([-1, 1], margins * ranges)

        numbers = [(i, history.static[:, i]) for i in encoding.static]
        sizes = [(i, np.median(values)) for i, values in numbers if (values > 0).all()]
        past = np.flatnonzero([column.categories is None for column in columns.with_role(PAST)])

        bulk = np.stack([np.nanquantile(history.y, q, axis=0, method=side) for q, side in _BULK])
        history = _without_slips(history, bulk) if shares_units else history
        scaling = fit_scaling(_with_past(history, past).pooled())
        first, span = history.first_time, float(np.median(history.last_time - history.first_time))
        extent = np.stack([np.nanmin(history.y, axis=0), np.nanmax(history.y, axis=0)])
        has_runs = history.n_series >= FEWEST_RUNS
        is_common = has_runs and np.median(first) - first.min() <= span / 4
        origin = float(first.min()) if is_common else np.nan
        return cls(
            every_row,
            past,
            scaling if shares_units else None,
            doses,
            dose_sizes,
            held,
            limits,
            np.reshape(sizes * has_runs, (-1, 2)).T,
            extent,
            origin,
            span,
            has_runs,
        )

    @property
    def n_regressors(self) -> int:
        return len(self.held)

    def is_outgrown(self, history: Panel) -> bool:
        """Whether several values lie a whole range beyond those that the field has learned."""
        (low, high), width = self.extent, np.ptp(self.extent, axis=0)
        y = _without_slips(history, self.extent).y
        n_far = np.sum((y < low - width) | (y > high + width))
        return bool(self.scaling is not None and n_far >= _FEWEST_FAR)

    def joint(self, history: Panel) -> Panel:
        is_shared = self.scaling is not None
        return _with_past(_without_slips(history, self.extent) if is_shared else history, self.past)

    def static(self, panel: Panel) -> Floats:
        return self.encoding.described(panel)[0][:, 1 : 1 + _MOST_STATIC * self.has_runs]

    def scalings(self, history: Panel) -> Scaling:
        """Of shape (n_series, n_targets), for a `joint` history."""
        if self.scaling is None:
            return fit_scaling(history)
        return np.repeat(self.scaling, history.n_series, axis=0)

    def units(self) -> Floats:
        """The center and the scale of each target, if the series share them."""
        assert self.scaling is not None
        center = self.scaling["unit"] * (1 + self.scaling["center"])
        return np.vstack([center, deviation(self.scaling)])

    def origins(self, history: Panel) -> Floats:
        """A series whose first row comes less than a run after the common start has that start."""
        delay = history.first_time - self.origin
        return np.where((delay >= 0) & (delay < self.span), self.origin, history.first_time)

    def knots(self, rows: Panel, scalings: Scaling, origins: Floats, is_start: Bools) -> Knots:
        """An unknown regressor keeps its last value, and an unknown dose is none."""
        firsts, center, scale = rows.bounds[:-1], self.encoding.center, self.encoding.scale
        X = np.clip(self.encoding.features(rows.X), *self.limits)
        y = np.insert(to_scaled(scalings, rows.series, rows.y), firsts, np.nan, axis=0)
        doses = np.insert(np.nan_to_num(X[:, self.doses]) / self.dose_sizes, firsts, 0, axis=0)
        X = np.insert(X, firsts, X[firsts], axis=0)
        bounds = rows.bounds + np.arange(len(rows.bounds))
        time = np.insert(rows.time, firsts, origins)
        knots = Panel(bounds, time, y, X)
        is_origin = (np.diff(knots.series, prepend=-1) > 0)[:, None]

        X[:, self.doses] = np.nan_to_num(X[:, self.doses])
        latest = np.maximum.accumulate(np.arange(len(X))[:, None] * (is_origin | ~np.isnan(X)))
        held = np.take_along_axis(X, latest, axis=0)[:, self.held]
        held = np.nan_to_num((held - center[self.held]) / scale[self.held])
        steps = np.where(is_origin, held, np.diff(held, axis=0, prepend=held[:1]))

        is_start = is_start & self.has_runs
        static, ones = knots.by_row(self.static(rows)), np.ones((len(time), 1))
        per_size = [
            knots.by_row(_share(median, rows.static[:, int(i)])) for i, median in self.sizes.T
        ]
        gains = np.column_stack([ones, static, *per_size])
        start = np.hstack([ones, static]) * is_origin * knots.by_row(is_start)[:, None]
        kicks = [start, steps, *(dose[:, None] * gains for dose in doses.T)]
        return Knots(replace(knots, X=np.hstack([held, static])), np.hstack(kicks), is_start)

    def kicks(self, n_static: int) -> list[Feature]:
        """What the kicks of `knots` are."""
        kicks = [Feature("start", source) for source in (None, *range(n_static))]
        kicks += [Feature("step", i) for i in range(self.n_regressors)]
        gains = (None, *range(n_static + self.sizes.shape[1]))
        return kicks + [Feature(f"dose {dose}", gain) for dose in self.doses for gain in gains]


def _doses(X: Floats, y: Floats) -> tuple[Ints, Floats, Bools]:
    """The columns that are mostly 0 where y is seen, their sizes, and which have their own rows."""
    is_seen = ~np.isnan(y).all(axis=1)
    doses = np.flatnonzero(((X[is_seen] == 0).mean(axis=0) >= 0.5) & X.any(axis=0))
    is_given = X[:, doses] != 0
    sizes = np.abs(X[:, doses]).sum(axis=0) / is_given.sum(axis=0)
    return doses, sizes, is_given[is_seen].sum(axis=0) < _RARELY * is_given[~is_seen].sum(axis=0)


def _without_slips(history: Panel, extent: Floats) -> Panel:
    """A lone value several ranges out, such as one typed in other units, would set the scale."""
    y, widths = history.y.copy(), np.ptp(extent, axis=0)
    for values, middle, width in zip(y.T, extent.mean(axis=0), widths, strict=True):
        seen = np.flatnonzero(~np.isnan(values))
        is_far = np.pad(np.abs(values[seen] - middle) > _SLIP * width, 1) & (width > 0)
        values[seen[is_far[1:-1] & ~is_far[2:] & ~is_far[:-2]]] = np.nan
    return replace(history, y=y)


def _with_past(history: Panel, past: Ints) -> Panel:
    return (
        replace(history, y=np.hstack([history.y, history.past[:, past]])) if len(past) else history
    )


def _share(median: float, sizes: Floats) -> Floats:
    return median / np.where(sizes > 0, sizes, median)
