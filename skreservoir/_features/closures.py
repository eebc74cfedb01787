"""Zeros that mean closed, which are a state and no small demand."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from skreservoir._data.panel import Panel
from skreservoir._features.bounds import takes_both_signs
from skreservoir._features.spells import lasting_chance, mark_spells, yearly_chance
from skreservoir._features.tuning import ClosureTuning
from skreservoir._jit import kernel
from skreservoir._time.calendar import Calendar
from skreservoir._time.dates import without_leap_days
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
    def of(cls, panel: Panel, keys: Ints, prior: Floats, week: int, calendar: Calendar) -> Closures:
        """`keys` has a column for each way to be closed, with -1 for none.

        The first is the place in the week, and the second the dated event. `prior` is the
        probability of closure under each key, and `week` is in rows.
        """
        n_rows, odds = len(panel.time), np.full((panel.n_series, len(prior)), np.nan)
        result = cls(np.zeros(n_rows, bool), np.zeros(n_rows), odds)
        y, dates, reach = np.ascontiguousarray(panel.y[:, 0]), np.empty(0, np.int64), 0.0
        if calendar.clock.dated and calendar.year and (y == 0).any():
            days = calendar.days(panel.time)
            dates = without_leap_days(np.arange(days.min(), days.max() + 1))[days - days.min()]
            reach = 365 / calendar.year / 2
        rows = y, panel.time, dates, np.array(panel.bounds), keys
        _closures(*rows, np.array(prior), week, reach, ClosureTuning(), *vars(result).values())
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
    dates: Ints,
    bounds: Ints,
    keys: Ints,
    prior: Floats,
    week: int,
    reach: float,
    tuning: ClosureTuning,
    was_closed: Bools,
    chance: Floats,
    odds: Floats,
) -> None:
    is_likely, posterior = prior.max() > 0.5, np.empty(len(prior))
    for series in range(len(bounds) - 1):
        start, stop = bounds[series], bounds[series + 1]
        values = y[start:stop]
        if not (is_likely or (values == 0).any()) or takes_both_signs(values, tuning.returns):
            for key in keys[start:stop].ravel():
                odds[series, key] = 0 if key >= 0 else odds[series, key]
            continue
        # Zeros before the first sale say nothing of the days on which a series will sell.
        sales = np.flatnonzero(np.abs(values) > 0)
        first, end = (sales[0], sales[-1] + 1 - sales[0]) if len(sales) else (0, 0)
        rows = slice(start + first, stop)
        values, own, closed, p = np.abs(y[rows]), keys[rows], was_closed[rows], chance[rows]

        # Zeros that every row of their key has must not raise the rate of zeros by chance.
        n_seen, n_zeros, _ = _counts(values, own, closed, closed, np.zeros(len(prior), np.bool_))
        is_regular = (n_zeros == n_seen) & (n_seen > 2)
        rate = _zero_rate(values, own, is_regular)
        # Among small counts, zeros are slow demand even if they come in runs.
        n_ones, n_sales = (values == 1).sum(), max(len(sales), 1)
        is_sparse = max(rate, n_ones / n_sales * (n_ones < n_sales)) > tuning.intermittent
        if not is_sparse:
            mark_spells(y[start:stop], week, rate, tuning.by_chance, was_closed[start:stop])
        if len(dates):
            _raise_to(
                p[end:], yearly_chance(values, dates[rows], reach, closed, end, tuning.seen_once)
            )

        # A zero on a holiday says nothing of its weekday, nor one on a closed weekday of its date.
        in_run, open_share = closed | (np.arange(len(values)) >= end), 1.0
        for columns in (slice(0, 1), slice(1, own.shape[1])):
            skipped = own[:, 1] >= 0 if columns.start == 0 else p > 0.5
            n_seen, n_zeros, n_running = _counts(
                values, own[:, columns], skipped, in_run, is_regular
            )
            least = max(rate, tuning.one_off * (columns.start == 0))
            least_chance = 1 - tuning.by_chance if is_sparse else tuning.seen_once
            for k in range(len(prior)):
                seen, zeros, running = n_seen[k], n_zeros[k], n_running[k]
                before = max(least, (zeros - running + rate) / (seen - running + 1))
                ratio = (running > 0) * before ** -min(running, 50)
                ratio *= tuning.change if running < seen else 1
                odds[series, k] = ratio if seen else odds[series, k]
                weight = (ratio if seen else 1.0 * (prior[k] > 0.5)) * prior[k]
                posterior[k] = weight / (weight + 1 - prior[k])
                posterior[k] *= posterior[k] > least_chance
            for row in range(len(values)):
                for key in own[row, columns]:
                    p[row] = max(p[row], posterior[key] if key >= 0 else 0.0)
            if columns.start == 0:
                open_share = (p[values >= 0] <= 0.5).mean()

        # Zeros at the end that have a cause end with it. Only the others may be a new closure.
        n_last = ((values[end:] == 0) & (p[end:] <= 0.5)).sum()
        if not is_sparse and rate**n_last < np.sqrt(tuning.by_chance):
            last = np.flatnonzero(values == 0)[-1]
            leads = (time[rows][last + 1 :] - time[rows][last]) * 7 / week
            lasting = lasting_chance(n_last / open_share * 7 / week, np.abs(leads), tuning)
            _raise_to(p[last + 1 :], lasting * (leads >= 0))

        is_apart = not is_sparse and _are_zeros_apart(values, rate, tuning)
        for row in range(start, stop):
            is_sure = was_closed[row] or chance[row] > tuning.certain
            chance[row] = 0.0 if abs(y[row]) > 0 else 1.0 if is_sure else chance[row]
            was_closed[row] |= y[row] == 0 and (is_apart or chance[row] > 0.5)


@kernel()
def _raise_to(chance: Floats, least: Floats) -> None:
    # Assigning an array to a slice would add seconds to the compilation.
    for row in range(len(chance)):
        chance[row] = max(chance[row], least[row])


@kernel()
def _are_zeros_apart(values: Floats, rate: float, tuning: ClosureTuning) -> bool:
    """Whether a zero is too far below the sales to be a slow day, by their tail and as a count."""
    sales = values[values > 0]
    if not len(sales) or (
        (sales == np.rint(sales)).all() and np.exp(-sales.mean()) > tuning.by_chance
    ):
        return False
    return bool((sales < tuning.least_log * np.nanmean(values)).sum() < rate * (values >= 0).sum())


@kernel()
def _counts(
    values: Floats, keys: Ints, skipped: Bools, in_run: Bools, is_regular: Bools
) -> tuple[Floats, Floats, Floats]:
    """For each key: its observations, its zeros, and the zeros since it last had a sale.

    A run of zeros counts only for the keys that never have sales, as only those can be its cause.
    """
    n_keys = len(is_regular)
    n_seen, n_zeros, n_running = np.zeros(n_keys), np.zeros(n_keys), np.zeros(n_keys)
    for row in range(len(values)):
        if not np.isnan(values[row]) and not skipped[row]:
            for key in keys[row]:
                if key >= 0 and (is_regular[key] or not in_run[row]):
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
