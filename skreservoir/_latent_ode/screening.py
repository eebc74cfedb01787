"""Quick looks at a panel, which spare business series the search for a field."""

import numpy as np

from skreservoir._data.panel import Panel
from skreservoir._data.selection import observed
from skreservoir._forecasting.model import Context
from skreservoir._latent_ode.field.encoding import FEWEST_RUNS
from skreservoir._time.calendar import Calendar
from skreservoir._typing import Floats

_FEWEST_ROWS = 20
_MOST_STEPS_PER_ROW = 20
_ROWS_FOR_UNITS = 200
_STEADY, _OTHER_UNITS = 0.25, np.log(1e5)
"""The variation under which a series keeps to a level, and a log ratio of sizes that no run has."""

_SMOOTH = 0.9
"""The change from row to row in deviations, under which rows trace a path. Noise has 1.41."""

_SEASONAL = 0.9
"""The change over a season, as a share of that over half of one, under which the season shows."""


def may_have_a_field(sample: Panel, context: Context) -> bool:
    """A field knows no calendar. It learns from runs, from inputs between rows, or from a path."""
    calendar, seen = context.calendar, observed(sample)
    n_steps = np.sum(sample.last_time - sample.first_time)
    is_sparse = n_steps > _MOST_STEPS_PER_ROW * len(sample.time)
    if context.regions or is_sparse or len(seen.time) < _FEWEST_ROWS:
        return False
    targets = [observed(sample, i) for i in range(sample.y.shape[1])]
    is_dated = calendar.has_regular_dates
    on_calendar = (*calendar.short_cycles, calendar.year) if is_dated else ()
    for season in context.season_lengths:
        if context.seasons_given or season in on_calendar:
            whole, half = (
                _typical_change(targets, max(round(lag), 1)) for lag in (season, season / 2)
            )
            if whole < _SEASONAL * half:
                return False
    has_runs = sample.n_series >= FEWEST_RUNS and not is_dated
    return has_runs or _has_inputs_between(sample) or _typical_change(targets, 1) < _SMOOTH


def share_units(history: Panel, calendar: Calendar, seasons: tuple[float, ...]) -> bool:
    """Shops differ in size far more than each varies, and their changes are in proportion.

    So may runs with different starts or doses. But those follow no calendar, and move far.
    """
    history = history.recent(_ROWS_FOR_UNITS)
    is_business = (calendar.clock.dated or seasons) and not _has_inputs_between(history)
    for target in range(history.y.shape[1] * calendar.regular):
        rows = observed(history, target)
        sizes, changes = rows.mean(np.abs(rows.y[:, 0])), _changes(rows, 1)
        if (is_moving := changes > 0).sum() > 1:
            within = np.median(_deviations(rows)[is_moving] / sizes[is_moving])
            sizes, changes = np.log(sizes[is_moving]), np.log(changes[is_moving])
            differ = sizes.std() > 1.5 * within and changes.std() > max(sizes.std() / 2, 0.3)
            if differ and (is_business or within < _STEADY or np.ptp(sizes) > _OTHER_UNITS):
                return False
    return True


def _has_inputs_between(rows: Panel) -> bool:
    """Whether some column is set on rows with no observation, and seldom on the others."""
    is_set, is_seen = np.nan_to_num(rows.X) != 0, ~np.isnan(rows.y).all(axis=1)
    return bool((is_set[~is_seen].sum(axis=0) > is_set[is_seen].sum(axis=0)).any())


def _typical_change(targets: list[Panel], lag: int) -> float:
    ratios = np.concatenate(
        [_changes(rows, lag) / (_deviations(rows) + 1e-300) for rows in targets]
    )
    return float(np.median(ratios[ratios > 0])) if ratios.any() else np.inf


def _changes(rows: Panel, lag: int) -> Floats:
    """Each series' RMS change over `lag` rows, or 0."""
    y, is_paired = rows.y[:, 0], rows.row_numbers >= lag
    return np.sqrt(rows.mean(np.where(is_paired, (y - np.roll(y, lag)) ** 2, np.nan)))


def _deviations(rows: Panel) -> Floats:
    y = rows.y[:, 0]
    return np.sqrt(rows.mean((y - rows.by_row(rows.mean(y))) ** 2))
