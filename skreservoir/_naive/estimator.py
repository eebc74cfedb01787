"""The baseline that any forecaster should beat."""

from dataclasses import replace
from numbers import Real
from typing import Any, ClassVar

import numpy as np
from sklearn.utils import Tags

from skreservoir._compat import Interval, StrOptions
from skreservoir._data.columns import KNOWN, PAST
from skreservoir._data.history import Changes, History
from skreservoir._data.panel import Panel
from skreservoir._data.queries import Query
from skreservoir._forecasting.base import BaseForecaster
from skreservoir._forecasting.model import Context, Model
from skreservoir._limits import MAX_SERIES_STEPS
from skreservoir._naive.seasonal_walk import SeasonalWalk
from skreservoir._typing import Floats


class SeasonalNaiveForecaster(BaseForecaster):
    """Repeat the value of one season earlier.

    Where that is unobserved, it goes back further by whole seasons. The first season, and times
    before it, take the first later value. If no season has a value at that place, as in a series
    that is shorter than one, the last value is repeated.

    Errors are normal and add up once a season: `k` seasons on, their deviation is ``sqrt(k)``
    times the root mean square of the series' changes from one season to the next.

    X is read as by the other forecasters, but its regressors are not used, and a later X may
    leave them out. Static columns only choose the series that stand in for one with no observation.

    Parameters
    ----------
    season_length : int, "auto" or None, default="auto"
        The season in steps. "auto" takes the calendar's shortest, whether the data shows it or
        not: the day for hourly data, the week for daily data, and the year for weekly (52),
        monthly and quarterly data. Without dates it takes the shortest cycle that the data shows.
        None or 1 repeats the last value, as does "auto" where there is no season.
    time_column : str or int, default=None
        The column of X that holds the times, if they are not in the index or its one date column.
    series_columns : str or list of str, default=None
        The columns of X that identify a series.
    bounds : "auto", (low, high) or None, default="auto"
        Limits on all results. "auto" is a floor at 0 for a series that was never negative, and a
        ceiling for one that keeps sitting at it. An end that is None is open.
    random_state : int, RandomState instance or None, default=0
        Seeds the paths of `sample`.

    Attributes
    ----------
    season_lengths_ : tuple of float
        The season in use. It is empty if the last value is repeated.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Only when X has column names that are all strings.

    See Also
    --------
    EchoStateForecaster : Learns from regressors, holidays and the other series.

    References
    ----------
    Hyndman & Athanasopoulos (2021). Forecasting: Principles and Practice, 3rd edition. OTexts.

    Examples
    --------
    >>> from skreservoir import SeasonalNaiveForecaster
    >>> SeasonalNaiveForecaster(season_length=3).fit(None, [1, 2, 3, 4, 5, 6]).forecast(4)
    array([4., 5., 6., 4.])
    """

    _continuous = False
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **{
            name: BaseForecaster._parameter_constraints[name]
            for name in ("time_column", "series_columns", "bounds", "random_state")
        },
        "season_length": [
            StrOptions({"auto"}),
            Interval(Real, 1, MAX_SERIES_STEPS, closed="both"),
            None,
        ],
    }

    # The base class reads these two, which could not act here and so are no parameters.
    past_features = None
    holidays = None

    def __init__(
        self,
        *,
        season_length: int | str | None = "auto",
        time_column: str | int | None = None,
        series_columns: Any = None,
        bounds: Any = "auto",
        random_state: Any = 0,
    ) -> None:
        self.season_length = season_length
        self.time_column = time_column
        self.series_columns = series_columns
        self.bounds = bounds
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.regressor_tags.poor_score = True
        return tags

    def _choose_seasons(self, history: Panel) -> tuple[float, ...]:
        calendar, is_given = self.calendar_, not isinstance(self.season_length, str)
        if is_given or calendar.year is None:
            lengths = super()._choose_seasons(history)
        else:
            whole = [cycle for cycle in calendar.short_cycles if np.isclose(cycle, round(cycle))]
            lengths = (*whole, calendar.year)
        lag = round(lengths[0]) if lengths else 1
        if is_given and lengths and lengths[0] != lag:
            raise ValueError(
                f"season_length must be a whole number of steps, such as {lag}, not {lengths[0]}."
            )
        return (float(lag),) if lag > 1 else ()

    def _fit_model(self, history: Panel, context: Context) -> Model:
        return SeasonalWalk(int(max(context.season_lengths, default=1)))

    def _read_history(self, X: Any, y: Any) -> History:
        return _without_regressors(super()._read_history(X, y))

    def _move_to(self, history: History, changes: Changes) -> None:
        # A static column that has moved would be a regressor from now on.
        super()._move_to(_without_regressors(history), changes)

    def _given_rows(self, X: Any) -> Query:
        return replace(super()._given_rows(X), unseen=())

    def _bounds(self, history: History) -> Floats:
        """The automatic floor would pass over a few returns, but they are to be repeated."""
        bounds, panel = super()._bounds(history), history.modelled
        if isinstance(self.bounds, str):
            bounds[0, np.fmin.reduceat(panel.y, panel.bounds[:-1]) < 0] = -np.inf
        return bounds


def _without_regressors(history: History) -> History:
    """With the known columns as past ones, which no query needs."""
    columns, panel = history.columns, history.panel
    if not columns.with_role(KNOWN):
        return history
    roles = np.array([column.role for column in columns.with_role(KNOWN, PAST)])
    past = np.empty((len(panel.time), len(roles)))
    past[:, roles == KNOWN] = panel.X
    if panel.past.shape[1]:
        past[:, roles == PAST] = panel.past
    every = tuple(replace(c, role=PAST) if c.role == KNOWN else c for c in columns.all)
    panel = replace(panel, X=np.empty((len(past), 0)), past=past)
    return replace(history, columns=replace(columns, all=every), panel=panel)
