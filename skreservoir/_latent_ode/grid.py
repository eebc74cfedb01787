"""Observed rows on consecutive steps, which is how the shared features read a series."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from skreservoir._data.panel import Panel, bounds_of, ranges
from skreservoir._features.isolation import Isolation
from skreservoir._features.seasons import Seasons
from skreservoir._typing import Floats, Ints

_MOST_STEPS_PER_ROW = 8
"""This bounds the work on a series with long gaps, whose earliest rows are left off."""


@dataclass(frozen=True)
class StepGrid:
    """`places` is the row of `panel` for each of the given rows, or -1."""

    panel: Panel
    places: Ints
    seasons: Seasons

    @classmethod
    def of(cls, rows: Panel, seasons: Seasons) -> StepGrid:
        """For one target. A series without rows gets one unobserved step."""
        steps = np.rint(rows.time)
        first, last = (rows.reduce(f, steps, 0.0) for f in (np.minimum, np.maximum))
        first = np.maximum(first, last - _MOST_STEPS_PER_ROW * rows.lengths)
        lengths = (last - first + 1).astype(np.int64)
        bounds, since = bounds_of(lengths), (steps - rows.by_row(first)).astype(np.int64)
        places = np.where(since >= 0, since + rows.by_row(bounds[:-1]), -1)
        y = _spread(rows.y, places, bounds[-1])
        return cls(Panel(bounds, ranges(first, lengths), y, y[:, :0]), places, seasons)

    def spread(self, values: Floats) -> Floats:
        """The `values` of the given rows, with NaN on the other steps."""
        return _spread(values, self.places, len(self.panel.time))

    @cached_property
    def isolation(self) -> Isolation:
        known = ~np.isnan(self.panel.y[:, 0])
        return Isolation.of(self.panel, known, self.seasons.at(self.panel.time))

    def season(self, values: Floats) -> Floats:
        """Each series' plain profile of the spread `values`: (n_series, n_places)."""
        return self.isolation.profiles(values[:, None])[..., 0]


def season_places(seasons: Seasons, time: Floats) -> Ints:
    """The place of any time in a `StepGrid.season`."""
    evolving = [cycle.bins for cycle in seasons.at(time) if cycle.evolving]
    return evolving[-1] if evolving else np.zeros(len(time), np.int64)


def _spread(values: Floats, places: Ints, n_steps: int) -> Floats:
    spread = np.full((n_steps + 1, *values.shape[1:]), np.nan)
    spread[places] = values
    return spread[:-1]
