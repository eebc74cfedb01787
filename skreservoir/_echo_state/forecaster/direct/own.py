"""How each window departs from the shared effects: over its length, and of late."""

from __future__ import annotations

import numpy as np

from skreservoir._echo_state.forecaster.direct.local import LocalForecast
from skreservoir._echo_state.forecaster.direct.windows import TINY, Queries, Windows
from skreservoir._features.isolation import Isolation, dependence, huber_weights, noise_sizes
from skreservoir._features.tuning import TUNING
from skreservoir._jit import kernel
from skreservoir._typing import Floats, Ints

# The first columns are the shared effects of events and of covariates.
_N_MULTIPLES = 2
# A squared t statistic past which a departure is kept, whatever the prior.
_BEYOND_DOUBT = 9.0


def own_coefficients(
    windows: Windows, isolation: Isolation, columns: Floats, variance: Floats
) -> Floats:
    """Each window's regression on `columns` before its cut, with the given prior variances.

    A departure that is beyond doubt is kept, so an effect can be learned from later rows alone.
    """
    gram, moment, noise = _moments(windows, isolation, columns)
    power, identity = np.einsum("wii->wi", gram) + TINY**2, np.eye(gram.shape[1])
    joint = np.linalg.solve(gram + 0.05 * power[..., None] * identity, moment[..., None])[..., 0]
    signal = np.minimum(joint**2, 4 * (moment / power) ** 2) - _BEYOND_DOUBT * noise / power
    # An effect that hardly varies in a window must not get a huge coefficient there.
    penalties = noise / (variance + np.clip(signal, 0, 1) + TINY**3) + TINY * power
    return np.linalg.solve(gram + penalties[..., None] * identity, moment[..., None])[..., 0]


def own_variances(windows: Windows, isolation: Isolation, columns: Floats) -> Floats:
    """By the method of moments: how far the windows' estimates scatter beyond twice their noise."""
    gram, moment, noise = _moments(windows, isolation, columns)
    power = np.einsum("wii->wi", gram) + TINY**2
    estimates, noise = moment / power, noise / power
    weights = (np.median(noise, axis=0) / (noise + np.median(noise, axis=0))) ** 2
    variance = np.maximum(np.average(estimates**2 - 2 * noise, 0, weights), 0) / 2
    variance[:_N_MULTIPLES] = TUNING.own_multiple**2
    return variance


def recent_slopes(
    windows: Windows,
    queries: Queries,
    local: LocalForecast,
    past: Floats,
    ahead: Floats,
    day: int,
    rates: Floats,
) -> list[Floats]:
    """Departures by how the series has lately moved with each column, from one day to the next.

    Each is such a slope times the distance of the value `ahead` from its recent ones.
    """
    rows = np.arange(len(past))
    earlier = np.maximum(rows - day, windows.panel.by_row(windows.panel.bounds[:-1]))
    hour, rise = windows.panel.time.astype(np.int64) % day, local.adjusted - local.adjusted[earlier]
    departures = []
    for values, value in zip(past.T, ahead.T, strict=True):
        step = values - values[earlier]
        product, square = (
            windows.fading_means(each * step, rates / day, queries) for each in (rise, step)
        )
        distance = value[:, None] - windows.fading_means(values, np.array([0.4]), queries, hour)
        slow = square[:, :1] + TINY
        departures.append(product / (square + 0.3 * slow) * distance)
        departures.append(
            0.5 * local.spread[:, None] * distance / np.sqrt(slow + 0.1 * distance**2)
        )
    return departures


def _moments(
    windows: Windows, isolation: Isolation, columns: Floats
) -> tuple[Floats, Floats, Floats]:
    panel, isolated = windows.panel, isolation(np.column_stack([columns, windows.y]))
    size = noise_sizes(panel, isolated[:, -1], windows.known, windows.intermittent)
    weights = huber_weights(
        isolated[:, -1] / panel.by_row(size), panel.by_row(windows.intermittent)
    )
    noise = size**2 * dependence(panel, isolated[:, -1] * weights) * (1 + 15 / windows.count)
    weights *= np.exp(-np.abs(windows.age) / TUNING.own_rows)
    grams = _grams(isolated * np.sqrt(weights)[:, None], np.array(panel.bounds))
    return grams[:, :-1, :-1], grams[:, :-1, -1], noise[:, None]


@kernel(fastmath={"contract"})
def _grams(columns: Floats, bounds: Ints) -> Floats:
    grams = np.zeros((len(bounds) - 1, columns.shape[1], columns.shape[1]))
    for window in range(len(grams)):
        for row in range(bounds[window], bounds[window + 1]):
            for i in range(columns.shape[1]):
                for j in range(columns.shape[1]):
                    grams[window, i, j] += columns[row, i] * columns[row, j]
    return grams
