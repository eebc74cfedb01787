"""The linear part's forecasts from many origins, as windows for the network."""

from dataclasses import dataclass

import numpy as np

from skreservoir._data.panel import Panel, ranges
from skreservoir._data.selection import observed, rows_up_to, spaced, spread_sample, thinned
from skreservoir._latent_ode.batching import recent
from skreservoir._latent_ode.linear import LinearPart
from skreservoir._latent_ode.network import TrainedNetwork, context_of
from skreservoir._latent_ode.profiles import scaled_targets
from skreservoir._torch.architecture import Segments
from skreservoir._typing import Floats, Ints

_PROBES = np.array([0, 1 / 48, 1 / 24, 1 / 12, 1 / 3, 1])
"""The leads, in windows, at which the encoder reads the linear forecast."""

_NEAR_PROBES = 3
_LARGEST_PART = 4.0
_GENTLENESS = 0.3
"""Corrections are small, so they are learned at a lower rate."""

_TRAINING_ROWS = 60_000
_MOST_WINDOWS = 3000
_MOST_HELD_OUT = 256
_ROWS_PER_WINDOW = 20


@dataclass(frozen=True)
class Origins:
    """Where windows start: a series and a time; for each target a state, and the time of that."""

    series: Ints
    time: Floats
    states: list[tuple[Floats, Floats]]


@dataclass(frozen=True)
class NetworkInputs:
    """The network's output, times `unit` and less `replaced`, is added to the linear forecast."""

    windows: Segments
    unit: Floats
    replaced: Floats


def network_inputs(
    parts: tuple[LinearPart, ...],
    known: Panel,
    origins: Origins,
    rows: Panel,
    network: TrainedNetwork,
) -> NetworkInputs:
    """A window for each series of `rows`."""
    parts = tuple(part.only(origins.series) for part in parts)
    targets = list(zip(parts, origins.states, strict=True))
    summary = [_summary(part, origins.time, *state, network) for part, state in targets]
    forced = np.column_stack([part.forced(rows) for part in parts])
    kinds = [_by_kind(part, rows, forced[:, i], *state) for i, (part, state) in enumerate(targets)]
    shares = np.stack(kinds, axis=1)
    unit, replaced, mixed = np.ones(forced.shape), shares.sum(axis=2), np.ones((*forced.shape, 1))
    if network.is_correction:
        unit = np.column_stack([part.rough_sd(rows, since) for part, (_, since) in targets])
        # A part that is far larger than the error is known far better than a gradient step.
        sizes = np.dstack([shares, forced]) / unit[:, :, None]
        mixed = _GENTLENESS * np.dstack([_LARGEST_PART * np.tanh(sizes / _LARGEST_PART), mixed])
        replaced = np.zeros(forced.shape)

    profiles = [part.profiles for part in parts]
    y = scaled_targets(profiles, rows) if rows.y.shape[1] else np.nan
    is_robust = np.column_stack([profile["is_robust"] for profile in profiles])
    windows = Segments(
        np.clip(np.hstack(summary), -5, 5),
        _context(parts, known, origins, network),
        rows.bounds,
        (rows.time - origins.time[rows.series]) / network.window,
        mixed,
        rows.X[:, :0],
        (y - forced - shares.sum(axis=2) + replaced) / unit,
        np.where(is_robust[rows.series], 4.0, 1000.0),
    )
    return NetworkInputs(windows, unit, replaced)


def _by_kind(
    part: LinearPart, rows: Panel, forced: Floats, states: Floats, since: Floats
) -> Floats:
    return part.contributions(rows, forced, states, since) @ part.system.kinds()


def _summary(
    part: LinearPart, origins: Floats, states: Floats, since: Floats, network: TrainedNetwork
) -> Floats:
    """The posterior at each origin, in a few numbers that mean the same for every series."""
    n_windows, n_probes = len(origins), len(_PROBES)
    time = (origins[:, None] + network.window * _PROBES).ravel()
    regressors = np.zeros((len(time), len(part.forcing.low)))
    probes = Panel(n_probes * np.arange(n_windows + 1), time, regressors[:, :0], regressors)
    shares = _by_kind(part, probes, np.zeros(len(time)), states, since).reshape(
        n_windows, n_probes, -1
    )
    forecast, variation = shares.sum(axis=2), np.minimum(part.profiles["scale"], 2)
    if not network.is_correction:
        slopes = 4 * np.diff(forecast[:, :_NEAR_PROBES])
        return np.column_stack([forecast[:, 0], slopes, variation])
    doubt = np.log(part.rough_sd(probes, since)[n_probes - 1 :: n_probes]) / 2
    return np.column_stack([shares[:, 0], forecast, doubt, variation])


def _context(
    parts: tuple[LinearPart, ...], known: Panel, origins: Origins, network: TrainedNetwork
) -> Floats:
    if network.architecture.encoder == "none":
        return np.empty((len(origins.time), 0, 0))
    starts = rows_up_to(known, origins.series, origins.time - network.window)
    stops = rows_up_to(known, origins.series, origins.time)
    profiles = [part.profiles for part in parts]
    return context_of(known, starts, stops, profiles, origins.time, network.window)


def training_windows(
    parts: tuple[LinearPart, ...], known: Panel, network: TrainedNetwork, held_out_share: float
) -> tuple[Segments | None, Segments | None]:
    """Windows from the earlier rows of a sample of series, and from the rows after those."""
    known = recent(known)
    sample = spread_sample(known.lengths, _TRAINING_ROWS)
    known, parts = known.select(sample), tuple(part.only(sample) for part in parts)
    series, place = known.series, ranges(np.zeros_like(sample), known.lengths)
    seen = [observed(known, target) for target in range(len(parts))]
    filtered = [part.filter(rows).states() for part, rows in zip(parts, seen, strict=True)]

    def windows(is_origin: np.ndarray, n_rows: Ints, most: int) -> Segments | None:
        stops = rows_up_to(known, series, known.time + network.window)
        stops = np.minimum(stops, (known.bounds[:-1] + n_rows)[series])
        rows = np.flatnonzero(is_origin & (stops > np.arange(len(stops)) + 1))
        if not len(rows):
            return None
        rows = rows[spaced(len(rows), most)]
        states = [
            _latest(*target, series[rows], known.time[rows])
            for target in zip(seen, filtered, strict=True)
        ]
        origins = Origins(series[rows], known.time[rows], states)
        later = thinned(known, rows + 1, stops[rows], _ROWS_PER_WINDOW)
        return network_inputs(parts, known, origins, later, network).windows

    n_trained = np.ceil(known.lengths * (1 - held_out_share)).astype(np.int64)
    n_unsettled = np.minimum(known.lengths // (6 if network.is_correction else 20), 100)
    return (
        windows(place >= n_unsettled[series], n_trained, _MOST_WINDOWS),
        windows(place >= n_trained[series] - 1, known.lengths, _MOST_HELD_OUT),
    )


def _latest(seen: Panel, states: Floats, series: Ints, time: Floats) -> tuple[Floats, Floats]:
    """The state at the last observation up to each time, or the prior's if there is none."""
    last = rows_up_to(seen, series, time) - 1
    exists = last >= seen.bounds[series]
    return states[last] * exists[:, None], np.where(exists, seen.time[last], time)
