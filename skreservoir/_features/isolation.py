"""Freeing columns of their level and their season, which are modelled apart from any effect."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from skreservoir._data.panel import Panel
from skreservoir._features.seasons import Cycle
from skreservoir._features.tuning import TUNING
from skreservoir._jit import kernel
from skreservoir._smoothing.averages import moving_average
from skreservoir._typing import Bools, Floats, Ints


@dataclass(frozen=True)
class Isolation:
    """For the `known` rows of a panel, each at one of the `places` of the longest short season."""

    bounds: Ints
    known: Bools
    places: Ints
    n_places: int

    @classmethod
    def of(cls, panel: Panel, known: Bools, cycles: list[Cycle]) -> Isolation:
        evolving = [(cycle.bins, cycle.n_bins) for cycle in cycles if cycle.evolving]
        return cls(
            panel.bounds,
            known,
            *(evolving[-1] if evolving else (np.zeros(len(known), np.int64), 1)),
        )

    @property
    def width(self) -> int:
        """Whole seasons over which the level is taken to be steady."""
        return self.n_places * -(-TUNING.level_rows // self.n_places)

    def __call__(self, columns: np.ndarray) -> np.ndarray:
        """What is left of `columns`, and 0 on unknown rows."""
        return self._split(columns)[0]

    def profiles(self, columns: np.ndarray) -> np.ndarray:
        """The mean departure from the level at each place: (n_series, n_places, n_columns)."""
        return self._split(columns)[1]

    def _split(self, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rest = moving_average(columns, self.known, self.bounds, self.width)
        np.subtract(columns, rest, out=rest)
        return rest, _remove_seasons(
            rest, self.known, np.array(self.bounds), self.places, self.n_places
        )


def noise_sizes(panel: Panel, errors: Floats, known: Bools, is_intermittent: Bools) -> Floats:
    """Each series' standard deviation, from its absolute errors unless it is intermittent."""
    errors = np.where(known, errors, np.nan)
    squared, absolute = np.sqrt(panel.mean(errors**2)), 1.25 * panel.mean(np.abs(errors))
    return np.where(is_intermittent, squared, absolute) + 1e-7


def huber_weights(scores: Floats, is_intermittent: Bools) -> Floats:
    return np.where(is_intermittent, 1, TUNING.huber / np.maximum(np.abs(scores), TUNING.huber))


def dependence(panel: Panel, errors: Floats) -> Floats:
    """Errors that persist from row to row carry less evidence than their number, by this factor."""
    products = np.append(errors[1:] * errors[:-1], 0)
    products[panel.bounds[1:] - 1] = 0
    memory = np.clip(panel.mean(products) / (panel.mean(errors**2) + 1e-300), 0, TUNING.most_memory)
    return (1 + memory) / (1 - memory)


@kernel(fastmath={"contract"})
def _remove_seasons(
    rest: Floats, known: Bools, bounds: Ints, places: Ints, n_places: int
) -> Floats:
    """Take out and return each series' means by place, where it has two whole seasons."""
    means = np.zeros((len(bounds) - 1, n_places, rest.shape[1]), rest.dtype)
    for series in range(len(bounds) - 1):
        counts, mean = np.zeros(n_places), means[series]
        for row in range(bounds[series], bounds[series + 1]):
            if known[row]:
                counts[places[row]] += 1
                for j in range(rest.shape[1]):
                    mean[places[row], j] += rest[row, j]
        has_seasons = counts.sum() >= 2 * n_places
        for place in range(n_places):
            for j in range(rest.shape[1]):
                mean[place, j] *= has_seasons / max(counts[place], 1)
        for row in range(bounds[series], bounds[series + 1]):
            for j in range(rest.shape[1]):
                rest[row, j] = rest[row, j] - mean[places[row], j] if known[row] else 0
    return means
