"""The latent ODE of Chen et al. (2018): a free field, solved from the start of a window."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from skreservoir._data.history import Changes
from skreservoir._data.panel import Panel
from skreservoir._data.selection import observed, rows_up_to, spaced, thinned
from skreservoir._forecasting.paths import Shocks
from skreservoir._latent_ode.batching import distance_to_data
from skreservoir._latent_ode.network import TrainedNetwork, Training, context_of
from skreservoir._latent_ode.profiles import (
    Profiles,
    common_profile,
    new_profiles,
    scaled_targets,
    with_scale,
)
from skreservoir._saving.records import record
from skreservoir._torch.architecture import Segments
from skreservoir._typing import Floats, Ints

_MOST_WINDOWS = 4096
_MOST_HELD_OUT = 256
_ROWS_PER_WINDOW = 128
_HELD_OUT_SHARE = 0.15
_LARGEST = 20.0
"""Standard deviations at which results are cut off, since a free field can grow without bound."""

_REACH = 30.0
"""Windows from an origin after which the state is held still, so that work is bounded."""


@record("ode_textbook")
class Textbook:
    """`commons` holds for each target the profile whose scale all series share, or None."""

    network: TrainedNetwork
    commons: tuple[Profiles | None, ...]
    profiles: list[Profiles]

    @classmethod
    def fit(
        cls,
        known: Panel,
        blank: TrainedNetwork,
        training: Training,
        early_stopping: bool,
        shared: bool,
    ) -> Textbook:
        targets = range(known.y.shape[1])
        commons = tuple(common_profile(observed(known, i)) if shared else None for i in targets)
        model = cls(blank, commons, _profiles(known, commons))

        # A window starts at every row that leaves it a full length, and at each series' first.
        series, place = known.series, known.row_numbers
        starts = np.flatnonzero(
            (known.time + blank.window <= known.last_time[series]) | (place == 0)
        )
        counts = np.bincount(series[starts])[series[starts]]
        is_short = counts * _HELD_OUT_SHARE < 1
        is_later = np.where(
            is_short, series[starts] % 8 == 7, place[starts] >= counts * (1 - _HELD_OUT_SHARE)
        )
        is_later &= early_stopping

        def windows(starts: Ints, most: int, limits: Floats) -> Segments:
            starts = starts[spaced(len(starts), most)]
            owner, origins = series[starts], known.time[starts]
            seen = rows_up_to(known, owner, origins + blank.window)
            stops = rows_up_to(known, owner, np.minimum(origins + 2 * blank.window, limits[owner]))
            rows = thinned(known, starts, np.maximum(stops, seen), _ROWS_PER_WINDOW)
            return model._windows(known, starts, seen, rows)

        # Training stops short of the rows that the held-out windows forecast.
        limits = np.full(known.n_series, np.inf)
        np.minimum.at(limits, series[starts[is_later]], known.time[starts[is_later]] + blank.window)
        earlier = windows(starts[~is_later], _MOST_WINDOWS, limits)
        held_out = (
            windows(starts[is_later], _MOST_HELD_OUT, known.last_time) if is_later.any() else None
        )
        return replace(model, network=training.run(blank, earlier, held_out))

    def updated(self, known: Panel, changes: Changes) -> Textbook:
        profiles = _profiles(known, self.commons)
        for new, old in zip(profiles, self.profiles, strict=True):
            old = old[changes.previous]
            is_kept = (changes.previous >= 0) & (new["n_rows"] < 2 * old["n_rows"])
            is_kept &= changes.since > old["last_time"]
            new[is_kept] = old[is_kept]
        return replace(self, profiles=profiles)

    def rewound(self, known: Panel, series: Ints) -> Textbook:
        return replace(self, profiles=[profiles[series] for profiles in self.profiles])

    relearned = rewound

    def mean(self, known: Panel, query: Panel) -> Floats:
        return np.clip(self.network.mean(self._around(known, query)), -_LARGEST, _LARGEST)

    def sd(self, known: Panel, query: Panel) -> Floats:
        draws = self._draws(known, query, np.random.default_rng(0))
        return np.sqrt(draws.var(axis=0) + self._noise(known, query) ** 2)

    def scores(self, known: Panel, query: Panel, shocks: Shocks) -> Floats:
        draws = self._draws(known, query, shocks.rng)
        draws, noise = draws - draws.mean(axis=0), self._noise(known, query)
        paths = draws[np.arange(shocks.n_paths) % len(draws)]
        paths += noise * shocks.by_row()
        return paths / np.sqrt(draws.var(axis=0) + noise**2)

    def names(self) -> list[str]:
        return [f"h{i}" for i in range(self.network.architecture.latent_dim)]

    def leading_pair(self) -> list[int]:
        return []

    def path(self, known: Panel, query: Panel) -> Floats:
        return self.network.predictor().states(self._around(known, query))[0]

    def velocity(self, states: Floats) -> Floats:
        return self.network.velocity(states)

    def _draws(self, known: Panel, query: Panel, rng: np.random.Generator) -> Floats:
        return np.clip(self.network.draws(self._around(known, query), rng), -_LARGEST, _LARGEST)

    def _noise(self, known: Panel, query: Panel) -> Floats:
        """The learned noise at the middle of a window, which grows away from the data."""
        base, growth = self.network.log_noise.mean(axis=0)
        distance = np.minimum(distance_to_data(known, query) / self.network.window, _REACH)
        return np.exp(base + growth / 2) * np.sqrt(1 + distance)[:, None]

    def _around(self, known: Panel, query: Panel) -> Segments:
        """Each row with the window that holds it, counted back from the end, or the nearest."""
        series, window = query.series, self.network.window
        nearest = np.maximum(rows_up_to(known, series, query.time) - 1, known.bounds[series])
        last = known.last_time[series]
        end = last - np.floor((last - known.time[nearest]) / window) * window
        starts = np.minimum(rows_up_to(known, series, end - window * (1 + 1e-9)), nearest)
        first = np.flatnonzero(np.diff(starts, prepend=-1))
        starts = starts[first]
        stops = rows_up_to(known, series[first], known.time[starts] + window * (1 + 1e-9))
        rows = replace(query, bounds=np.append(first, len(series)))
        return self._windows(known, starts, stops, rows)

    def _windows(self, known: Panel, starts: Ints, stops: Ints, rows: Panel) -> Segments:
        origins, window = known.time[starts], self.network.window
        shape = len(rows.time), known.y.shape[1]
        profiles = [profile[known.series[starts]] for profile in self.profiles]
        y = scaled_targets(profiles, rows) if rows.y.shape[1] else np.full(shape, np.nan)
        return Segments(
            context_of(known, starts, stops, profiles, origins, window),
            rows.bounds,
            np.clip((rows.time - origins[rows.series]) / window, -_REACH, _REACH),
            rows.X,
            y,
        )


def _profiles(known: Panel, commons: tuple[Profiles | None, ...]) -> list[Profiles]:
    return [with_scale(new_profiles(observed(known, i)), c) for i, c in enumerate(commons)]
