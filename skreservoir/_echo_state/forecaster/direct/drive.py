"""The inputs of the reservoir that responds to covariates, on consecutive steps."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from skreservoir._data.panel import bounds_of, ranges
from skreservoir._features.isolation import Isolation
from skreservoir._features.preparation import Prepared
from skreservoir._features.seasons import N_CLOCK_HANDS, clock
from skreservoir._typing import Floats, Ints

N_OTHER_INPUTS = 1 + N_CLOCK_HANDS

MEMORY_STEPS = 128
"""The slowest unit has forgotten what came before."""


def drive(rows: Prepared, X: Floats) -> tuple[Floats, Ints, Ints | slice]:
    """The inputs, the bounds of their series, and where the rows lie among them.

    A query may skip times, but the readout has only seen states that follow the clock. So skipped
    steps get the covariates' usual season, plus a line between the departures from it on either
    side. A flag gets no such line.
    """
    panel = rows.panel
    gaps = np.diff(panel.time, prepend=0)
    gaps[panel.bounds[:-1]] = 1
    if not (gaps > 1).any():
        inputs = inputs_at(rows, np.arange(len(X)), X, rows.events.is_holiday)
        return inputs, panel.bounds, slice(None)

    counts = np.clip(gaps, 1, MEMORY_STEPS).astype(np.int64)
    later, edges = np.repeat(np.arange(len(X)), counts), bounds_of(counts)
    steps, bounds = ranges(1 - counts, counts), edges[panel.bounds]
    full = panel.take(bounds, later, np.arange(panel.n_series))
    filled = Prepared(rows.preparation, replace(full, time=full.time + steps))
    profiles, share = rows.isolation.profiles(X), -steps / np.maximum(gaps[later], 1)
    rest = X - profiles[panel.series, rows.isolation.places]
    line = rest[later] + share[:, None] * (rest[later - 1] - rest[later])
    line[np.ix_(steps < 0, rows.preparation.encoding.is_flag)] = 0
    places = Isolation.of(full, steps == 0, filled.cycles).places
    X = line + profiles[full.series, places]
    return inputs_at(filled, np.arange(len(X)), X, filled.events.is_holiday), bounds, edges[1:] - 1


def inputs_at(rows: Prepared, some: Ints, X: Floats, is_holiday: Floats) -> Floats:
    return np.column_stack([X, 2 * is_holiday, clock(rows.cycles, some)])
