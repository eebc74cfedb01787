"""Filling a target from another one, at times when only the other was observed."""

from dataclasses import replace

import numpy as np

from skreservoir._data.panel import Panel
from skreservoir._data.selection import kept, rows_up_to
from skreservoir._features.scaling import from_scaled
from skreservoir._latent_ode.batching import batches, recent
from skreservoir._latent_ode.linear import LinearPart
from skreservoir._latent_ode.profiles import scaled
from skreservoir._latent_ode.variances import LOG_RANGE, POOLED_SD, step, with_momentum
from skreservoir._state_space.inference import Filter
from skreservoir._typing import Bools, Floats

_ROUNDS = 12
_LEAST_SCORE = 3.0
"""Standard errors from which a correlation is worth a model of its own."""


def from_partners(
    parts: tuple[LinearPart, ...], known: Panel, target: int, query: Panel, moments: Floats
) -> Floats:
    """The target's `moments`, or those given a partner where that leaves less variance."""
    values, moments = _values_at(known, query), moments.copy()
    for partner in range(len(parts)):
        is_asked = np.isnan(values[:, target]) & ~np.isnan(values[:, partner])
        series = np.unique(query.series[is_asked])
        for a, b in batches(known.lengths[series]):
            own = series[a:b]
            some = np.isin(query.series, own) & is_asked
            rows = replace(known, y=known.y[:, [target, partner]]).select(own)
            rows = recent(kept(rows, ~np.isnan(rows.y.sum(axis=1))))
            asked = kept(replace(query, y=values[:, [target, partner]]), some).select(own)
            given = _given(parts[target].only(own), parts[partner].only(own), rows, asked)
            moments[:, some] = np.where(given[1] < moments[1, some], given, moments[:, some])
    return moments


def has_partner(known: Panel, target: int, query: Panel) -> Bools:
    """Whether another target was observed at each row, and this one was not."""
    if known.y.shape[1] == 1:
        return np.zeros(len(query.time), bool)
    is_seen = ~np.isnan(_values_at(known, query))
    return is_seen.any(axis=1) & ~is_seen[:, target]


def _values_at(known: Panel, query: Panel) -> Floats:
    places = np.maximum(rows_up_to(known, query.series, query.time) - 1, known.bounds[query.series])
    return np.where((known.time[places] == query.time)[:, None], known.y[places], np.nan)


def _given(part: LinearPart, other: LinearPart, rows: Panel, asked: Panel) -> Floats:
    """The target less a multiple of its partner gets variances of its own, by turns with that
    multiple. The innovations alone would give too small a one, since noise dominates them."""
    like = other.profiles.copy()
    like["power"] = part.profiles["power"]
    partner, later = (
        scaled(like, replace(p, y=p.y[:, 1:])) - other.forced(p).sum(axis=1) for p in (rows, asked)
    )
    rows, moments = replace(rows, y=rows.y[:, :1]), np.full((2, len(asked.time)), np.inf)
    if not len(rows.time):
        return moments
    design, first = part.design(rows), part.profiles["log_variances"]
    columns = np.column_stack([design.y, partner])
    own, pace = np.zeros((2, *first.shape))
    membership = part.system.membership
    for turn in range(_ROUNDS):
        filtered = Filter(design, np.clip(first + own, *LOG_RANGE))
        y, x = filtered.whitened(columns).T
        product, power = design.total(x * y), design.total(x * x) + 1e-300
        if not turn:
            is_related = product**2 * rows.lengths > _LEAST_SCORE**2 * power * design.total(y * y)
            if not is_related.any():
                return moments
        multiple = product / power
        design.y = columns[:, 0] - rows.by_row(multiple) * partner
        seen, expected = filtered.smoothed().evidence() @ membership
        pace = with_momentum(step(seen, expected, own, POOLED_SD), pace)
        own += pace
    part.profiles["log_variances"] = np.clip(first + own, *LOG_RANGE)
    rest = from_scaled(part.profiles, rows.series, design.y + design.forced.sum(axis=1))
    mean, variance = part.moments(replace(rows, y=rest[:, None]), replace(asked, y=asked.y[:, :0]))
    variance += later**2 / asked.by_row(power)
    return np.array(
        [
            mean + asked.by_row(multiple) * later,
            np.where(asked.by_row(is_related), variance, np.inf),
        ]
    )
