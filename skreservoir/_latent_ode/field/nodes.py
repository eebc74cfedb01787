"""The grid on which a path is solved: the rows, the steps between them, and the jumps."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from skreservoir._data.panel import Panel, batches, bounds_of, ranges
from skreservoir._data.selection import kept
from skreservoir._torch.field_spec import Intervals
from skreservoir._typing import Bools, Floats, Ints

BATCH_NUMBERS = 2_000_000
_MOST_NODES = 1_000_000
MOST_STEPS = 10_000
"""In one gap. The state rests for the remainder of a longer one, so that work is bounded."""

# What is left of a gap joins the last step, if it is under this share of one.
_SLACK = 0.25


@dataclass(frozen=True)
class Knots:
    """Each series' origin, and then its rows.

    `rows.y` is standardised, and `rows.X` holds from each knot to the next. `kicks` are the
    features of the jump at each knot. `is_start` says of each series whether its origin is the
    start of a run, and not just some moment in it.
    """

    rows: Panel
    kicks: Floats
    is_start: Bools


@dataclass(frozen=True)
class Nodes:
    """`grid` has the time and the values of each node, and `intervals` what leads up to it."""

    grid: Panel
    intervals: Intervals
    is_start: Bools

    @classmethod
    def of(cls, knots: Knots, step: float) -> Nodes:
        rows, firsts = knots.rows, knots.rows.bounds[:-1]
        gaps = np.diff(rows.time, prepend=0.0)
        gaps[firsts] = 0
        n_steps = np.clip(np.ceil(gaps / step - _SLACK), gaps > 0, MOST_STEPS).astype(np.int64)
        n_steps[firsts] = 1
        counts = n_steps + knots.kicks.any(axis=1)
        if counts.sum() > _MOST_NODES:
            raise ValueError(
                f"The field would be solved at {counts.sum():,} times at once, and the limit is "
                f'{_MOST_NODES:,}. Raise step_size, or use dynamics="linear", which needs no steps.'
            )
        knot, place = np.repeat(np.arange(len(counts)), counts), ranges(0 * counts, counts)
        is_jump, ends = place == n_steps[knot], bounds_of(counts)
        is_last, rest = place >= n_steps[knot] - 1, gaps[knot] - place * step
        length = np.where(is_last, np.minimum(rest, (1 + _SLACK) * step), step) * ~is_jump
        time = rows.time[knot] - np.where(is_last, 0, rest - step)
        y = np.full((len(knot), rows.y.shape[1]), np.nan)
        is_row = ~np.isnan(rows.y).all(axis=1)
        y[ends[1:][is_row] - 1] = rows.y[is_row]
        held, kicks = rows.X[knot - (length > 0)], knots.kicks[knot] * is_jump[:, None]
        grid = Panel(ends[rows.bounds], time, y, y[:, :0])
        return cls(grid, Intervals(time - length, length, held, kicks), knots.is_start)

    def shard(self, series: slice) -> Nodes:
        intervals = self.intervals.take(self.span(series))
        return Nodes(self.grid.shard(series.start, series.stop), intervals, self.is_start[series])

    def batches(self, cost: int, further: Ints | int = 0) -> Iterator[slice]:
        """Runs of series that fit in memory, at `cost` numbers for each node and some `further`."""
        return batches(cost * self.grid.lengths + further, BATCH_NUMBERS)

    def only(self, keep: Bools) -> Nodes:
        return Nodes(kept(self.grid, keep), self.intervals.take(keep), self.is_start)

    def span(self, series: slice) -> slice:
        return slice(*self.grid.bounds[[series.start, series.stop]])

    @cached_property
    def values(self) -> tuple[Ints, Ints]:
        """The node and the target of each observed value."""
        node, target = np.nonzero(~np.isnan(self.grid.y))
        return node.copy(), target.copy()

    @cached_property
    def neighbours(self) -> tuple[Ints, Ints]:
        """For each node, the nearest observed one of its series up to it and from it on, or -1."""
        places, series = np.arange(len(self.grid.time)), self.grid.series
        seen = np.concatenate([[-1], np.unique(self.values[0]), [-1]])
        sides = (
            seen[np.searchsorted(seen[1:-1], places, side) + (side == "left")]
            for side in ("right", "left")
        )
        before, after = (
            np.where((side >= 0) & (series[side] == series), side, -1) for side in sides
        )
        return before, after

    def previous(self, path: Floats) -> Floats:
        """The state from which each node is reached. Before a series that is the prior's mean."""
        states = np.roll(path, 1, axis=0)
        states[self.grid.bounds[:-1]] = 0
        return states
