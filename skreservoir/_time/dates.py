"""Rules that give a day in each year or month, and public holidays. Days count from 1970."""

from functools import lru_cache

import numpy as np
from dateutil.easter import easter

from skreservoir._typing import Ints

DATE, EASTER, THANKSGIVING, WEEKDAY, LAST_WEEKDAY, MONTH_DAY, MONTH_END, WORKING_DAY = range(8)
MONTH_WEEKDAY, LAST_MONTH_WEEKDAY = 8, 9
"""The families of rules, which are the rows of `rule_codes`."""

NO_RULE = -1
EASTER_CODE, THANKSGIVING_CODE = 56, 3
"""The codes of the feasts themselves. The days around them count on from these."""

_YEARS = range(1900, 2201)
_AFTER_EASTER, _AFTER_THANKSGIVING = 64, 4


def weekday(days: Ints) -> Ints:
    """From 0 for Monday."""
    return (days + 3) % 7


def date_code(month: int, day: int) -> int:
    return 31 * (month - 1) + day - 1


def rule_codes(days: Ints) -> Ints:
    """Which rule of each family gives each day, or `NO_RULE`: shape (n_families, n_days).

    The families are: a fixed date; a distance from Easter, and from the fourth Thursday of
    November; the n-th and the last such weekday of a given month; a day of every month, from its
    start and from its end; the first (0) or last (1) working day of every month; and the n-th and
    the last such weekday of every month.
    """
    months = days.astype("M8[D]").astype("M8[M]").astype(np.int64)
    first, following = first_day(months), first_day(months + 1)
    year, month = np.divmod(months, 12)
    day, left = days - first, following - 1 - days
    fourth_week = first_day(12 * year + 10) + 21
    easter_day = _easters()[np.clip(year + 1970 - _YEARS[0], 0, len(_YEARS) - 1)]
    thanksgiving = fourth_week + (3 - weekday(fourth_week)) % 7
    first_working = first + np.array([0, 0, 0, 0, 0, 2, 1])[weekday(first)]
    last_working = following - 1 - np.array([0, 0, 0, 0, 0, 1, 2])[weekday(following - 1)]
    return np.stack(
        [
            31 * month + day,
            _feast_codes(days - easter_day, EASTER_CODE, _AFTER_EASTER),
            _feast_codes(days - thanksgiving, THANKSGIVING_CODE, _AFTER_THANKSGIVING),
            np.where(day < 28, 28 * month + day // 7 * 7 + weekday(days), NO_RULE),
            np.where(left < 7, 7 * month + weekday(days), NO_RULE),
            np.where(day < 28, day, NO_RULE),
            np.where(left < 3, left, NO_RULE),
            np.select([days == first_working, days == last_working], [0, 1], NO_RULE),
            np.where(day < 28, day // 7 * 7 + weekday(days), NO_RULE),
            np.where(left < 7, weekday(days), NO_RULE),
        ]
    )


def _feast_codes(distance: Ints, before: int, after: int) -> Ints:
    """From 0 at `before` days before a feast, up to `after` days after it."""
    return np.where((distance >= -before) & (distance <= after), distance + before, NO_RULE)


def first_day(months: Ints) -> Ints:
    """Of months since 1970."""
    return months.astype("M8[M]").astype("M8[D]").astype(np.int64)


def without_leap_days(days: Ints) -> Ints:
    """A count in which a date recurs after 365. February 29 counts as March 1."""
    months = days.astype("M8[D]").astype("M8[M]").astype(np.int64)
    return 365 * (months // 12) + first_day(months % 12) + days - first_day(months)


def public_holidays(code: str, days: Ints) -> list[tuple[int, str]]:
    """The day and the name of each holiday of a region such as "DE-BW", in the years of `days`."""
    years = np.unique(days.astype("M8[D]").astype("M8[Y]").astype(np.int64)) + 1970
    return [pair for year in years.tolist() if year in _YEARS for pair in _holidays(code, year)]


@lru_cache(maxsize=4096)
def _holidays(code: str, year: int) -> list[tuple[int, str]]:
    import holidays

    country, _, region = code.upper().partition("-")
    try:
        # Names are keys here, so they must not follow the user's locale.
        found = holidays.country_holidays(country, region or None, year, language="en_US")
    except NotImplementedError as error:
        raise ValueError(
            f"holidays: {code!r} is neither a static column of X nor a code of the holidays "
            f'package, such as "US" or "DE-BW". {error}.'
        ) from None
    return [
        (int(np.datetime64(day, "D").astype(np.int64)), name)
        for day in sorted(found)
        for name in found.get_list(day)
        if name != "Sunday"
    ]


@lru_cache(maxsize=1)
def _easters() -> Ints:
    return np.array([easter(year) for year in _YEARS], "M8[D]").astype(np.int64)
