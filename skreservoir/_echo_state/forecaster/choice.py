"""What strategy="auto" does: fit the strategy whose forecasts from rolling origins are better.

The search for a closed loop costs many direct fits. So a cheap stand-in for it has to beat moving
averages first, and then the direct strategy, unless the series oscillates at a pace of its own.
"""

from dataclasses import replace

import numpy as np

from skreservoir._data.panel import Panel
from skreservoir._data.selection import spaced
from skreservoir._echo_state.forecaster.closed_loop.free_runs import by_lead, forgiven
from skreservoir._echo_state.forecaster.closed_loop.model import RecursiveModel, fit_recursive
from skreservoir._echo_state.forecaster.direct.model import DirectModel, fit_direct
from skreservoir._echo_state.forecaster.screen import LEADS, Screen, is_estimated, is_free
from skreservoir._echo_state.forecaster.settings import Settings
from skreservoir._features.periods.spectrum import choose_seasons
from skreservoir._forecasting.backtest import Folds, independent_forecasts
from skreservoir._forecasting.model import Context
from skreservoir._typing import Floats, Ints

# Gains are logarithms of ratios of errors. The loop needs this one, on average over the leads. Its
# stand-in also needs what chance gives a single forecast, over the root of their number.
_LEAST_GAIN, _CHANCE_GAIN = 0.05, 0.5
# The stand-in is small and sees regressors only one step ahead, so this gain at that lead will do.
_DECISIVE_GAIN = 0.5
# An oscillation that gains this over averages of the level leaves a seventh of their squared error.
# Rough cycles, which the direct strategy suits, leave more.
_OSCILLATION_GAIN = 1.0
# A series that is forecast to this share of its deviation has no noise, and the loop wins a tie.
_EXACT = 1e-3
# These bound the work of the direct forecasts.
_MOST_FOLDS, _MOST_ROWS_BEFORE = 32, 4096


def fit_better(
    settings: Settings, history: Panel, context: Context
) -> DirectModel | RecursiveModel:
    direct, screen = fit_direct(settings, history, context), Screen.of(history, context)
    if screen is None:
        return direct
    folds, leads = screen.folds, screen.leads
    n_horizons = np.ptp(folds.cuts[folds.series == folds.series[0]]) / leads.mean()
    chance = _CHANCE_GAIN / np.sqrt(independent_forecasts(n_horizons, len(set(folds.series))))

    def is_promising(gains: Floats, least: float) -> bool:
        return bool(gains.mean() > least or gains[0] > _DECISIVE_GAIN + least)

    def over_direct(folds: Folds, leads: Ints, errors: Floats) -> Floats:
        model = _without_hindsight(direct, settings, history, context, folds)
        return _gains(history, folds, _direct_errors(model, history, folds, leads), errors)

    if not _oscillates(history, context, screen, chance):
        gains = _gains(history, folds, screen.averages, screen.regressions)
        if not is_promising(gains, max(_LEAST_GAIN, chance)):
            return direct
        some = spaced(len(folds.cuts), _MOST_FOLDS)
        folds = folds.take(some)
        gains = over_direct(folds, leads, screen.regressions[:, some])
        if not is_promising(gains, _LEAST_GAIN + chance):
            return direct
    recursive, folds, errors = fit_recursive(settings, history, context)
    leads = LEADS[errors.shape[1] >= LEADS]
    gains = over_direct(folds, leads, errors[None, :, leads - 1])
    return recursive if gains.mean() > _LEAST_GAIN else direct


def _oscillates(history: Panel, context: Context, screen: Screen, chance: float) -> bool:
    """Whether there is a clear cycle that no calendar explains, as in a system with its own pace.

    Its turns average out noise better than the small stand-in can, but often not as well as the
    loop, which also follows the phase. So the stand-in has only to beat averages of the level.
    """
    lengths = context.season_lengths
    if not lengths or not all(is_free(length, context) for length in lengths):
        return False
    gains = _gains(history, screen.folds, screen.levels, screen.regressions)
    return bool(gains.mean() > _OSCILLATION_GAIN + chance)


def _gains(history: Panel, folds: Folds, rivals: Floats, errors: Floats) -> Floats:
    """At each lead, of the best forecaster in `errors` over the best of the `rivals`.

    Both are shaped (n_forecasters, n_folds, n_leads, n_targets). Squares are summed over series
    and targets, so that an exact one does not hide a noisy one.
    """
    series, firsts, owner = np.unique(folds.series, return_index=True, return_inverse=True)
    panel = history.stretches(folds.cuts[firsts], history.bounds[series + 1] - folds.cuts[firsts])
    variances = panel.mean((panel.y - panel.by_row(panel.mean(panel.y))) ** 2)[owner, None]
    varies = (panel.reduce(np.fmax, panel.y) > panel.reduce(np.fmin, panel.y))[owner, None]
    weights = np.isfinite(rivals[0] + errors[0]) / np.where(varies, variances, np.inf)
    counts = np.maximum(np.count_nonzero(weights, axis=(0, 2)), 1)
    theirs, ours = (
        np.sum(np.nan_to_num(each) ** 2 * weights, axis=(1, 3)).min(axis=0) / counts
        for each in (rivals, errors)
    )
    # Forecasts of a series that mostly stands still are exact by luck, and win no tie.
    moves = np.mean(np.diff(panel.y, axis=0) != 0) > 0.5
    ours = np.maximum(forgiven(ours), _EXACT**4 if moves else _EXACT**2)
    gains = np.log(np.maximum(theirs, _EXACT**2) / ours) / 2
    return np.where(weights.any(axis=(0, 2)), gains, 0)


def _without_hindsight(
    model: DirectModel, settings: Settings, history: Panel, context: Context, folds: Folds
) -> DirectModel:
    """Fitted again if it has seasons whose lengths were estimated with the folds' outcomes.

    A quasi-cycle then shows that it does not keep its length, and a true season does keep it.
    """
    kept = {length for length in context.season_lengths if not is_estimated(length, context)}
    series, firsts = np.unique(folds.series, return_index=True)
    earlier = history.select(series, folds.cuts[firsts] - history.bounds[series])
    if (
        len(kept) == len(context.season_lengths)
        or np.isnan(earlier.reduce(np.fmax, earlier.y)).any()
    ):
        return model
    found = choose_seasons("auto", earlier, context.calendar)
    lengths = kept | {length for length in found if is_estimated(length, context)}
    return fit_direct(settings, earlier, replace(context, season_lengths=tuple(sorted(lengths))))


def _direct_errors(model: DirectModel, history: Panel, folds: Folds, leads: Ints) -> Floats:
    """Its shared weights have seen the outcomes, which favours it a little."""
    starts = np.maximum(folds.cuts - _MOST_ROWS_BEFORE, history.bounds[folds.series])
    folds = replace(folds, starts=starts, stops=np.minimum(folds.stops, folds.cuts + leads[-1]))
    before, after = folds.before(history), history.stretches(folds.cuts, folds.stops - folds.cuts)
    errors = np.full(after.y.shape, np.nan)
    is_started = np.isfinite(before.reduce(np.fmax, before.y)).sum(axis=1) > 0
    if len(started := np.flatnonzero(is_started)):
        asked = after.select(started)
        query = Panel(asked.bounds, asked.time, asked.y[:, :0], asked.X, static=asked.static)
        errors[after.by_row(is_started)] = asked.y - model.predict(before.select(started), query)
    return by_lead(errors, folds, leads[-1])[None, :, leads - 1]
