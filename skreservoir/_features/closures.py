"""Zeros that mean closed, which are a state and no small demand."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from skreservoir._data.panel import Panel
from skreservoir._features.tuning import ClosureTuning
from skreservoir._jit import kernel
from skreservoir._typing import Bools, Floats, Ints


@dataclass(frozen=True)
class Closures:
    """For the rows of one target.

    Attributes
    ----------
    was_closed : ndarray of shape (n_rows,)
        The observed zeros that say nothing about demand.
    chance : ndarray of shape (n_rows,)
        The probability that a row is closed: by the calendar, by a flag, or as those before it.
    odds : ndarray of shape (n_series, n_keys)
        The likelihood ratio that a series is closed under each key, or NaN if it never met it.
    """

    was_closed: Bools
    chance: Floats
    odds: Floats

    @classmethod
    def of(cls, panel: Panel, keys: Ints, prior: Floats, week: int, year: float | None) -> Closures:
        """`keys` has a column for each way to be closed, with -1 for none.

        The first is the place in the week, and the second the dated event. `prior` is the
        probability of closure under each key, and `week` is in rows.
        """
        n_rows, odds = len(panel.time), np.full((panel.n_series, len(prior)), np.nan)
        result = cls(np.zeros(n_rows, bool), np.zeros(n_rows), odds)
        rows = np.ascontiguousarray(panel.y[:, 0]), panel.time, np.array(panel.bounds), keys
        _closures(
            *rows, np.array(prior), week, year or 0.0, ClosureTuning(), *vars(result).values()
        )
        return result

    def pooled(self, prior: Floats) -> Floats:
        """`prior` moved to the share of the series that are closed under each key."""
        odds = self.odds * prior / (1 - prior)
        n_met = np.sum(~np.isnan(odds), axis=0)
        pooled = (prior + np.nansum(odds / (1 + odds), axis=0)) / (1 + n_met)
        return np.where(n_met > 1, pooled, prior)


def zero_if_closed(chance: Floats, points: Floats) -> Floats:
    return np.where(chance > 0.5, 0, points)


def scores_if_open(chance: Floats, scores: Floats) -> tuple[Floats, Bools]:
    """Normal `scores` as those of an open time, and which fall among its `chance` of closure."""
    if not chance.any():
        return scores, np.zeros(scores.shape, bool)
    levels = (ndtr(scores) - chance) / np.maximum(1 - chance, 1e-300)
    scores = np.where(chance > 0, ndtri(np.clip(levels, 1e-9, 1 - 1e-9)), scores)
    return scores, (chance > 0) & (levels <= 0)


@kernel()
def _closures(
    y: Floats,
    time: Floats,
    bounds: Ints,
    keys: Ints,
    prior: Floats,
    week: int,
    year: float,
    tuning: ClosureTuning,
    was_closed: Bools,
    chance: Floats,
    odds: Floats,
) -> None:
    is_likely = prior.max() > 0.5
    for series in range(len(bounds) - 1):
        rows = slice(bounds[series], bounds[series + 1])
        values, own, closed, p = y[rows], keys[rows], was_closed[rows], chance[rows]
        if (values < 0).any() or not (is_likely or (values == 0).any()):
            for key in own.ravel():
                odds[series, key] = 0 if key >= 0 else odds[series, key]
            continue
        # Zeros that every row of their key has must not raise the rate of zeros by chance.
        n_seen, n_zeros, _ = _counts(values, own, len(prior), closed)
        rate = _zero_rate(values, own, (n_zeros == n_seen) & (n_seen > 2))
        # Among small counts, zeros are slow demand even if they come in runs.
        n_ones, n_sales = (values == 1).sum(), (values > 0).sum()
        is_sparse = max(rate, n_ones / n_sales * (n_ones < n_sales)) >= tuning.intermittent
        n_last = 0 if is_sparse else _spells(values, week, rate, tuning.by_chance, closed)
        _recurring_spells(values, time[rows], closed, year, tuning.seen_once, p)

        # A zero on a holiday says nothing of its weekday, nor one on a closed weekday of its date.
        for columns in (slice(0, 1), slice(1, own.shape[1])):
            skipped = closed | (own[:, 1] >= 0 if columns.start == 0 else p > 0.5)
            n_seen, n_zeros, n_running = _counts(values, own[:, columns], len(prior), skipped)
            before = np.maximum(rate, (n_zeros - n_running + rate) / (n_seen - n_running + 1))
            ratio = (n_running > 0) * before ** -np.minimum(n_running, 50)
            ratio *= np.where(n_running < n_seen, tuning.change, 1)
            odds[series] = np.where(n_seen > 0, ratio, odds[series])
            weight = np.where(n_seen > 0, ratio, 1.0 * (prior > 0.5)) * prior
            posterior = weight / (weight + 1 - prior)
            posterior *= posterior > (1 - tuning.by_chance if is_sparse else tuning.seen_once)
            for row in range(len(values)):
                for key in own[row, columns]:
                    p[row] = max(p[row], posterior[key] if key >= 0 else 0.0)

        days = n_last * 7 / week * (rate**n_last < np.sqrt(tuning.by_chance))
        n_small = ((values > 0) & (values < tuning.least_log * np.nanmean(values))).sum()
        is_apart, is_ahead = not is_sparse and n_small < rate * len(values), True
        for row in range(len(values) - 1, -1, -1):
            is_ahead &= np.isnan(values[row])
            if is_ahead:
                p[row] = max(p[row], days**2 / (days**2 + tuning.even_days**2))
            p[row] = 1.0 if closed[row] or p[row] > tuning.certain else p[row]
            closed[row] |= values[row] == 0 and (is_apart or p[row] > 0.5)
            p[row] *= not values[row] > 0


@kernel()
def _counts(
    values: Floats, keys: Ints, n_keys: int, skipped: Bools
) -> tuple[Floats, Floats, Floats]:
    """For each key: its observations, its zeros, and the zeros since it last had a sale."""
    n_seen, n_zeros, n_running = np.zeros(n_keys), np.zeros(n_keys), np.zeros(n_keys)
    for row in range(len(values)):
        if not np.isnan(values[row]) and not skipped[row]:
            for key in keys[row]:
                if key >= 0:
                    is_zero = values[row] == 0
                    n_seen[key] += 1
                    n_zeros[key] += is_zero
                    n_running[key] = (n_running[key] + 1) * is_zero
    return n_seen, n_zeros, n_running


@kernel()
def _zero_rate(values: Floats, keys: Ints, is_regular: Bools) -> float:
    """The chance of a zero after a sale, which long spells of zeros do not raise."""
    n_sales, n_zeros, before = 0.0, 0.0, 0.0
    for row in range(len(values)):
        is_skipped = np.isnan(values[row])
        for key in keys[row]:
            is_skipped |= key >= 0 and is_regular[key]
        if not is_skipped:
            n_sales += before > 0
            n_zeros += before > 0 and values[row] == 0
            before = values[row]
    return (n_zeros + 1) / (n_sales + 2)


@kernel()
def _spells(values: Floats, shortest: int, rate: float, by_chance: float, closed: Bools) -> int:
    """Mark the long runs of zeros, and return the length of the run at the end."""
    start, length = 0, 0
    for row in range(len(values) + 1):
        if row < len(values) and not values[row] > 0:
            length += values[row] == 0
            continue
        if length >= shortest and rate**length < by_chance:
            closed[start:row] = values[start:row] == 0
        if row < len(values):
            start, length = row + 1, 0
    return length


@kernel()
def _recurring_spells(
    values: Floats, time: Floats, closed: Bools, year: float, seen_once: float, chance: Floats
) -> None:
    """A spell in every earlier year will return. One in the only earlier year may."""
    if not year or not closed.any():
        return
    seen = np.flatnonzero(~np.isnan(values))
    times, first_sale = time[seen], time[np.argmax(values > 0)]
    for row in range(seen[-1] + 1, len(values)):
        n_years, n_closed = 0, 0
        for back in range(1, int((time[row] - first_sale) / year) + 1):
            place = np.searchsorted(times, time[row] - back * year - 0.5)
            if place < len(times) and times[place] < time[row] - back * year + 1:
                n_years, n_closed = n_years + 1, n_closed + closed[seen[place]]
        if n_closed and n_closed == n_years:
            chance[row] = seen_once if n_years == 1 else 1 - seen_once
