"""Turning a time index into plain numbers, and back into the same kind of index."""

from __future__ import annotations

from contextlib import suppress
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from skreservoir._saving.records import record
from skreservoir._saving.zones import zone_name
from skreservoir._typing import Floats

DAY = 86_400
WEEK = 7 * DAY
YEAR = 365.25 * DAY

_A_MONDAY = 4 * DAY
_WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_FAMILY = {
    "datetime": "dates",
    "period": "dates",
    "timedelta": "durations",
    "integer": "numbers",
    "float": "numbers",
}


@record("clock")
class Clock:
    """Reads dates and durations as seconds since `origin`, and numbers as an offset from it.

    For dates the origin is a Monday midnight, so a reading also tells the time of the week.
    With `wall`, zoned dates are read off the local clock, on which every day has 24 hours.
    A business-day `freq` has its `weekmask`, and its `holidays` in days since 1970.
    """

    kind: str
    origin: int
    unit: str = "us"
    zone: str | None = None
    freq: str | None = None
    wall: bool = False
    weekmask: str | None = None
    holidays: tuple[int, ...] = ()

    @classmethod
    def of(cls, times: pd.Index) -> Clock:
        """The clock for sorted `times`."""
        kind = _kind(times)
        if kind == "integer":
            return cls(kind, int(times[0]))
        if kind == "float":
            return cls(kind, 0)
        freq, weekmask, holidays = times.freqstr, None, ()
        days = getattr(times.freq, "calendar", None)
        if isinstance(times.freq, pd.offsets.BusinessDay):
            weekmask = "1111100" if days is None else "".join("01"[int(d)] for d in days.weekmask)
        if days is not None:
            holidays = tuple(days.holidays.astype(np.int64).tolist())
        times = times.to_timestamp() if kind == "period" else times
        first = int(times.asi8[0]) // _PER_SECOND[times.unit]
        origin = first - (first - _A_MONDAY) % WEEK
        zone = zone_name(getattr(times, "tz", None))
        return cls(kind, origin, times.unit, zone, freq, False, weekmask, holidays)

    @property
    def dated(self) -> bool:
        return _FAMILY[self.kind] == "dates"

    @property
    def in_seconds(self) -> bool:
        return _FAMILY[self.kind] != "numbers"

    def read(self, times: pd.Index) -> Floats:
        kind = _kind(times)
        if _FAMILY[kind] != _FAMILY[self.kind]:
            raise ValueError(
                f"The model was fitted on times that are {_FAMILY[self.kind]}, but these are "
                f"{_FAMILY[kind]}. Pass the same kind of times as in fit."
            )
        if not self.in_seconds:
            return (times.to_numpy() - self.origin).astype(np.float64)
        times = times.to_timestamp() if kind == "period" else times
        if (getattr(times, "tz", None) is None) != (self.zone is None):
            raise ValueError(
                f"The model was fitted on times in the time zone {self.zone}, but these are in "
                f"{times.tz}. Use tz_localize to make them agree."
            )
        if self.zone is not None and self.wall:
            times = _on_wall(times.tz_convert(self.zone))
        seconds, rest = np.divmod(times.asi8, _PER_SECOND[times.unit])
        return (seconds - self.origin) + rest / _PER_SECOND[times.unit]

    def write(self, readings: Floats) -> pd.Index:
        if self.kind == "float":
            return pd.Index(readings)
        if self.kind == "integer":
            return pd.Index(np.rint(readings).astype(np.int64) + self.origin)
        per_second = _PER_SECOND[self.unit]
        if np.abs(readings + self.origin).max(initial=0) * per_second >= 2**63:
            raise ValueError(
                f"These times are past what a pandas index in {self.unit} can hold. "
                "Ask for a shorter horizon, or fit on index.as_unit('s')."
            )
        seconds, rest = np.divmod(readings, 1)
        ticks = (seconds.astype(np.int64) + self.origin) * per_second
        ticks += np.rint(rest * per_second).astype(np.int64)
        stamps = ticks.view(f"{'m' if self.kind == 'timedelta' else 'M'}8[{self.unit}]")
        if self.zone is None or not self.wall:
            return self.from_stamps(stamps)
        summer = np.ones(len(stamps), bool)
        return pd.Index(stamps).tz_localize(
            self.zone, ambiguous=summer, nonexistent="shift_forward"
        )

    def with_freq(self, times: pd.Index) -> pd.Index:
        """`times` with the `freq` of the training index, where they follow it."""
        if self.freq is None or self.kind == "period":
            return times
        freq: Any = self.freq
        if self.weekmask and freq.endswith("C"):
            holidays = list(np.array(self.holidays, "M8[D]"))
            weekmask = " ".join(compress(_WEEKDAYS, map(int, self.weekmask)))
            freq = pd.offsets.CDay(int(freq[:-1] or 1), weekmask=weekmask, holidays=holidays)
        with suppress(ValueError):
            return type(times)(times, freq=freq)
        return times

    def stamps(self, times: pd.Index) -> np.ndarray:
        """`times` as a plain array from which `from_stamps` makes them again, to the last digit."""
        if not self.in_seconds:
            return times.to_numpy(np.float64 if self.kind == "float" else None)
        times = times.to_timestamp() if _kind(times) == "period" else times
        return (times.tz_convert(None) if self.zone else times).to_numpy()

    def from_stamps(self, stamps: np.ndarray) -> pd.Index:
        times = pd.Index(stamps)
        if self.kind == "period":
            return times.to_period(self.freq)
        return times.tz_localize("UTC").tz_convert(self.zone) if self.zone else times


def _kind(times: pd.Index) -> str:
    if isinstance(times, pd.PeriodIndex):
        return "period"
    return {"M": "datetime", "m": "timedelta", "i": "integer", "f": "float"}[times.dtype.kind]


def _on_wall(times: pd.DatetimeIndex) -> pd.DatetimeIndex:
    # Where clocks go forward at midnight, the day's first instant stands for midnight.
    second = np.timedelta64(1, "s")
    just_before = (times - second).tz_localize(None) + second
    return just_before.where(just_before == just_before.normalize(), times.tz_localize(None))
