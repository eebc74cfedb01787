"""The effects of events and covariates that a panel shares, adjusted by its static columns."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from skreservoir._data.panel import bounds_of, ranges
from skreservoir._echo_state.forecaster.direct.drive import (
    MEMORY_STEPS,
    drive,
    drive_after_cuts,
    inputs_at,
)
from skreservoir._features.isolation import dependence, huber_weights, noise_sizes
from skreservoir._features.preparation import Prepared
from skreservoir._features.tuning import TUNING
from skreservoir._forecasting.backtest import Folds
from skreservoir._reservoir import Readout, Reservoir
from skreservoir._reservoir.evidence import SCEPTICISM, Evidence, evidence_ridge, ridge
from skreservoir._saving.records import record
from skreservoir._typing import Floats, Ints

N_BLOCKS = 4
"""Blocks of time, each of which is left out of one fit to give errors out of sample."""

# This bounds the width of the regression.
_MOST_INTERACTIONS = 160


@record("direct_effects")
class Effects:
    """Coefficients have a last axis over fits: one on all rows, or one without each block.

    Attributes
    ----------
    reservoir : Reservoir or None
        Driven by the covariates and the clock, so that an effect can bend, last and vary by hour.
    by_event, by_rest : ndarray of shape (n_events, n_fits)
        What an event adds, and how far it turns its day into a day of rest.
    linear : ndarray of shape (n_terms, 1 + n_static, n_fits)
        For each term of the covariates, alone and times each static feature.
    response : ndarray of shape (n_states, n_fits)
    event_variance : float
        The prior variance of a series' own effect of an event, over that of its noise.
    """

    reservoir: Reservoir | None
    by_event: Floats
    by_rest: Floats
    linear: Floats
    response: Floats
    event_variance: float = 0.0

    @property
    def has_covariates(self) -> bool:
        """Whether any covariate has an effect."""
        return bool(self.reservoir or self.linear[1:].any())

    def parts(self, rows: Prepared, X: Floats | None = None) -> Floats:
        """The effect of events and that of covariates, or of `X` in their place: (n_rows, 2)."""
        parts = self._shared(rows, rows.X, 0)
        own = self._own_events(rows, _unexplained(rows, parts), None) if self.event_variance else 0
        parts = parts if X is None else self._shared(rows, X, 0)
        parts[:, 0] += own
        return parts

    def of_covariates(
        self, rows: Prepared, folds: Folds, variants: list[tuple[Floats, Floats]]
    ) -> Floats:
        """After the cuts, for variants of X and of any holiday; up to a term that they share.

        Only the last rows before the cuts are read, so a variant costs little.
        """
        static = rows.preparation.encoding.described(rows.panel)[0]
        n_ahead = folds.stops - folds.cuts
        ahead = ranges(folds.cuts, n_ahead)
        coef = np.repeat((static @ self.linear[1:, :, 0].T)[folds.series], n_ahead, axis=0)
        terms = (_terms(is_holiday, X, rows.to_rest[ahead])[:, 1:] for X, is_holiday in variants)
        effects = np.array([(each * coef).sum(axis=1) for each in terms])
        if self.reservoir:
            n_before = np.minimum(folds.cuts - folds.starts, MEMORY_STEPS)
            before = ranges(folds.cuts - n_before, n_before)
            inputs = inputs_at(rows, before, rows.X[before], rows.events.is_holiday[before])
            states = self.reservoir.advance(inputs, bounds_of(n_before))
            for effect, variant in zip(effects, variants, strict=True):
                inputs, bounds, places = drive_after_cuts(rows, folds, *variant)
                effect += self._outputs(inputs, bounds, states)[places, 0]
        return effects

    def _shared(self, rows: Prepared, X: Floats, fit: Ints | int) -> Floats:
        panel, events, parts = rows.panel, rows.events, np.zeros((len(X), 2))
        if len(self.by_event):
            parts[:, 0] = (events.table @ self.by_event)[events.rows, fit]
            parts[:, 0] += (events.table @ self.by_rest)[events.rows, fit] * rows.to_rest
        static = rows.preparation.encoding.described(panel)[0]
        terms = _terms(events.is_holiday, X, rows.to_rest)
        terms *= np.einsum("sd,tdf->sft", static, self.linear)[panel.series, fit]
        parts[:, 0] += terms[:, 0]
        parts[:, 1] = terms[:, 1:].sum(axis=1)
        if self.reservoir:
            usual = self._responses(rows, rows.X)
            outputs = usual if X is rows.X else self._responses(rows, X)
            # The regression could not see the season in the states, so that part is arbitrary.
            outputs = outputs - rows.isolation.profiles(usual)[panel.series, rows.isolation.places]
            parts[:, 1] += outputs[np.arange(len(X)), fit]
        return parts

    def _responses(self, rows: Prepared, X: Floats) -> Floats:
        inputs, bounds, places = drive(rows, X)
        return self._outputs(inputs, bounds)[places]

    def _outputs(self, inputs: Floats, bounds: Ints, starts: Floats | None = None) -> Floats:
        assert self.reservoir is not None
        readout = Readout(self.response.T, np.zeros(self.response.shape[1]))
        return self.reservoir.predict(inputs, readout, bounds, starts)[0]

    def _own_events(self, rows: Prepared, errors: Floats, blocks: Ints | None) -> Floats:
        totals, n_days = _on_other_days(rows, errors, blocks)
        return totals / (n_days + 1 / self.event_variance)


def fit_effects(
    rows: Prepared, reservoir: Reservoir | None, alpha: float, blocks: Ints
) -> tuple[Effects, Floats]:
    """The effects, and the `parts` of `rows` by fits that left out each row's block."""
    panel, events, encoding = rows.panel, rows.preparation.events, rows.preparation.encoding
    table = rows.events.table.astype(np.float32)
    terms = _terms(rows.events.is_holiday, rows.X, rows.to_rest).astype(np.float32)
    static, static_groups = encoding.described(panel)
    n_varied = min(1 + rows.X.shape[1], _MOST_INTERACTIONS // max(static.shape[1] - 1, 1))
    varied = terms[:, :n_varied, None] * panel.by_row(static[:, None, 1:].astype(np.float32))
    states: np.ndarray = terms[:, :0]
    if reservoir:
        inputs, bounds, places = drive(rows, rows.X)
        states = reservoir.features(inputs, bounds)[0][places]
    on_day, of_terms = events.on_day, np.r_[0, 1 + 2 * encoding.source, 2 + 2 * encoding.source]
    # The columns of a group share a prior variance. A complex label stands for a pair of labels.
    sets: list[tuple[np.ndarray, np.ndarray]] = [
        (table[rows.events.rows], events.groups),
        (table[:, on_day][rows.events.rows] * rows.to_rest[:, None], events.kinds[on_day]),
        (terms, of_terms),
        (varied.reshape(len(terms), -1), np.add.outer(1j * of_terms[:n_varied], static_groups[1:])),
        (states, np.zeros(states.shape[1])),
    ]
    columns, groups = zip(*sets, strict=True)
    labels = [np.unique(each, return_inverse=True)[1].ravel() for each in groups]
    edges = np.cumsum([len(each) for each in labels])
    slack = np.full(edges[-1], TUNING.slack)
    slack[edges[-2] :] /= max(alpha, 1e-3)
    numbers = np.concatenate(
        [each + edge - len(each) for each, edge in zip(labels, edges, strict=True)]
    )
    design = rows.isolation(np.hstack([*columns, rows.values[:, None]], dtype=np.float32))
    # An event that moves its day away from a day of rest does so on any weekday.
    resting = design[:, edges[0] : edges[1]]
    resting *= design[:, -1] @ resting > 0
    coef = _regression(rows, design, numbers, slack, edges[1], blocks)

    by_event, some_rest, plain, interactions, response = np.split(coef, edges[:-1])
    by_rest, linear = np.zeros_like(by_event), np.zeros((len(plain), static.shape[1], 1 + N_BLOCKS))
    by_rest[on_day], linear[:, 0] = some_rest, plain
    linear[:n_varied, 1:] = interactions.reshape(linear[:n_varied, 1:].shape)
    effects = Effects(reservoir if response.any() else None, by_event, by_rest, linear, response)
    parts = effects._shared(rows, rows.X, 1 + blocks)
    if panel.n_series > 1 and rows.events.n_specific:
        errors = _unexplained(rows, parts)
        effects = replace(effects, event_variance=_event_variance(rows, errors))
        if effects.event_variance:
            parts[:, 0] += effects._own_events(rows, errors, blocks)
    arrays = "by_event", "by_rest", "linear", "response"
    return replace(effects, **{name: getattr(effects, name)[..., :1] for name in arrays}), parts


def with_each_left_out(grams: Floats) -> Floats:
    """The sum of the blocks' Gram matrices, and then that sum without each block."""
    return grams.sum(axis=0) - np.concatenate([np.zeros_like(grams[:1]), grams])


def _terms(is_holiday: Floats, X: Floats, to_rest: Floats) -> Floats:
    """Any holiday, the covariates, and those times the season."""
    return np.column_stack([is_holiday, X, X * to_rest[:, None]])


def _regression(
    rows: Prepared, design: np.ndarray, groups: Ints, slack: Floats, n_events: int, blocks: Ints
) -> Floats:
    """A robust evidence ridge of the last column on the others: (n_columns, 1 + N_BLOCKS).

    The fit on all rows comes first, and then one without each block. `design` is overwritten.
    """
    panel, known, isolation = rows.panel, rows.known, rows.isolation
    size = noise_sizes(panel, design[:, -1], known, rows.is_intermittent)
    design /= panel.by_row(np.hypot(size, np.median(size) / 2)).astype(np.float32)[:, None]
    grams = np.array([_gram(design[blocks == block]) for block in range(N_BLOCKS)])
    free = max(1 - 1 / isolation.width - isolation.n_places * panel.n_series / known.sum(), 0.1)
    steps, unit = (panel.time - panel.time.min()).astype(np.int64), 10 * np.median(size)

    scepticism = np.full(groups.max() + 1, SCEPTICISM)
    if rows.preparation.events.regions:
        scepticism[groups[:n_events]] = TUNING.holiday_scepticism

    def precision(errors: Floats) -> float:
        """Of one row, less for errors that persist, and for those that series share."""
        squares = errors @ errors + 1e-30
        shared = max(np.sum(np.bincount(steps, errors) ** 2) / squares, 1)
        n_independent = free * known.sum() / shared / dependence(panel, errors).mean()
        return TUNING.keenness * n_independent / squares

    def evidence(gram: Floats) -> Evidence:
        return evidence_ridge(
            gram[:-1, :-1] * unit**2, gram[:-1, -1] * unit, groups, 0.1, scepticism
        )

    coef = evidence(grams.sum(axis=0) * precision(design[:, -1].astype(np.float64))).coef
    coef = (unit * coef).astype(np.float32)
    errors = (design[:, -1] - design[:, :-1] @ coef).astype(np.float64)
    size = panel.by_row(noise_sizes(panel, errors, known, rows.is_intermittent))
    weights = huber_weights(errors / size, panel.by_row(rows.is_intermittent))
    errors *= np.sqrt(weights)
    weights /= 1 + (TUNING.variation * (design[:, :n_events] @ coef[:n_events]) / size) ** 2
    for block, gram in enumerate(grams):
        some = np.flatnonzero((weights < 0.95) & (blocks == block))
        gram -= _gram(design[some] * np.sqrt(1 - weights[some, None]))
    grams *= precision(errors)
    variance = unit**2 * slack * evidence(grams.sum(axis=0)).variance
    fits = with_each_left_out(grams)
    return np.column_stack([ridge(gram[:-1, :-1], gram[:-1, -1], variance) for gram in fits])


def _gram(rows: np.ndarray) -> Floats:
    return (rows.T @ rows).astype(np.float64)


def _unexplained(rows: Prepared, parts: Floats) -> Floats:
    return rows.isolation((rows.values - parts.sum(axis=1))[:, None])[:, 0]


def _on_other_days(rows: Prepared, errors: Floats, blocks: Ints | None) -> Floats:
    """The sum and the number of a series' daily `errors` on each row's event, in other blocks."""
    keys = rows.events.keys
    on = np.flatnonzero(keys >= 0)
    cells = np.unique(
        rows.panel.series[on] * rows.events.n_specific + keys[on], return_inverse=True
    )[1]
    counted, sums = rows.known[on] / rows.seasons.day, np.zeros((2, len(keys)))
    for total, values in zip(sums, (errors[on] * counted, counted), strict=True):
        total[on] = np.bincount(cells, values)[cells]
        if blocks is not None:
            own = np.unique(cells + 1j * blocks[on], return_inverse=True)[1]
            total[on] -= np.bincount(own, values)[own]
    return sums


def _event_variance(rows: Prepared, errors: Floats) -> float:
    """From how far a series' errors agree between the days of one event."""
    size = noise_sizes(rows.panel, errors, rows.known, rows.is_intermittent)
    errors = np.clip(errors / rows.panel.by_row(size), -10, 10)
    others, n_days = _on_other_days(rows, errors, rows.seasons.calendar.days(rows.panel.time))
    n_pairs = n_days @ rows.known + 20
    agreement, scatter = others @ errors / n_pairs, n_days @ errors**2 / n_pairs
    return float(max(agreement, 0) / max(scatter - agreement, 0.5))
