"""The inputs of the reservoir that responds to covariates, on consecutive steps."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from skreservoir._data.panel import bounds_of, ranges
from skreservoir._features.isolation import Isolation
from skreservoir._features.preparation import Prepared
from skreservoir._features.seasons import N_CLOCK_HANDS, clock
from skreservoir._forecasting.backtest import Folds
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


def drive_after_cuts(
    rows: Prepared, folds: Folds, X: Floats, is_holiday: Floats
) -> tuple[Floats, Ints, Ints | slice]:
    """As `drive`, from the cut of each series on, for consecutive rows with other covariates."""
    n_ahead, time = folds.stops - folds.cuts, rows.panel.time
    ahead = ranges(folds.cuts, n_ahead)
    given = inputs_at(rows, ahead, X, is_holiday)
    if (time[folds.cuts] - time[folds.cuts - 1] <= 1).all():
        return given, bounds_of(n_ahead), slice(None)

    # The steps that are skipped after a cut lead up to these covariates too.
    changed = rows.X.copy()
    changed[ahead] = X
    inputs, bounds, places = drive(rows, changed)
    steps = np.arange(len(inputs))[places]
    inputs[steps[ahead]] = given
    firsts = steps[folds.cuts - 1] + 1
    lengths = bounds[1:] - firsts
    bounds = bounds_of(lengths)
    return inputs[ranges(firsts, lengths)], bounds, ranges(bounds[1:] - n_ahead, n_ahead)


def inputs_at(rows: Prepared, some: Ints, X: Floats, is_holiday: Floats) -> Floats:
    return np.column_stack([X, 2 * is_holiday, clock(rows.cycles, some)])
