"""How a series' errors grow with the lead and hang together, as its smoothers imply."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from skreservoir._jit import kernel
from skreservoir._typing import Floats, Ints

_WEIGHT_OF_MEASURED = 0.6


@dataclass(frozen=True)
class ErrorProcess:
    """A shock of unit variance moves the level for good by `gain`; the rest of it fades.

    The rest keeps `persistence` of itself a step. `offset` and `tilt` are the variances of the
    errors in the level and the slope that the forecast starts from.
    """

    gain: Floats
    persistence: Floats
    offset: Floats
    tilt: Floats

    def take(self, rows: np.ndarray) -> ErrorProcess:
        return ErrorProcess(*(values[rows] for values in vars(self).values()))

    def variance(self, lead: Ints | int) -> Floats:
        return self._covariance(lead, lead)

    def correlation(self, lead: Ints, later: Ints) -> Floats:
        return self._covariance(lead, later) / np.sqrt(self.variance(lead) * self.variance(later))

    def _covariance(self, lead: Ints | int, later: Ints | int) -> Floats:
        gain, kept = self.gain, self.persistence
        left, apart = kept**lead, kept ** (later - lead)
        crossed = gain * (1 - gain) * (1 + apart) * (1 - left) / (1 - kept)
        faded = (1 - gain) ** 2 * apart * (1 - left**2) / (1 - kept**2)
        return lead * gain**2 + crossed + faded + self.offset + self.tilt * lead * later

    def growth(self, lead: Ints, measured_lead: int, measured: Floats, weight: Floats) -> Floats:
        """The error at `lead` over that at one step, drawn towards the ratio that was measured."""
        first = self.variance(1)
        misfit = np.log(measured) - np.log(self.variance(measured_lead) / first) / 2
        reach = np.minimum(np.log(lead) / np.log(measured_lead), 1)
        correction = np.exp(_WEIGHT_OF_MEASURED * weight * reach * np.clip(misfit, -2, 2))
        return np.sqrt(self.variance(lead) / first) * correction

    def scores(
        self, lead: Ints, starts: Ints, shocks: Floats, offsets: Floats, tilts: Floats
    ) -> Floats:
        """Standard normal paths over consecutive leads, with a new series at each of `starts`.

        The draws have the shape (n_rows, n_paths), and the last two are constant within a series.
        """
        lengths = np.diff(starts, append=len(lead))
        step = np.arange(1, len(lead) + 1) - np.repeat(starts, lengths)
        # What happened between the last observation and the first lead joins the offset.
        untilted = replace(self, tilt=np.zeros(len(lead)))
        offset = np.repeat(np.maximum(untilted.variance(lead)[starts] - 1, 0), lengths)
        slope = np.sqrt(self.tilt) * lead
        paths = np.ascontiguousarray(offsets * np.sqrt(offset)[:, None])
        paths += tilts * slope[:, None]
        _accumulate(np.ascontiguousarray(shocks), step, self.gain, self.persistence, paths)
        return paths / np.sqrt(replace(untilted, offset=offset).variance(step) + slope**2)[:, None]


@kernel()
def _accumulate(
    shocks: Floats, step: Ints, gain: Floats, persistence: Floats, paths: Floats
) -> None:
    level, fading = np.zeros(shocks.shape[1]), np.zeros(shocks.shape[1])
    for row in range(len(step)):
        carried = 1.0 * (step[row] > 1)
        for path in range(len(level)):
            shock = shocks[row, path]
            level[path] = carried * level[path] + gain[row] * shock
            fading[path] = carried * persistence[row] * fading[path] + (1 - gain[row]) * shock
            paths[row, path] += level[path] + fading[path]
