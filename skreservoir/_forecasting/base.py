"""The public methods that every forecaster has."""

import warnings
from abc import ABCMeta, abstractmethod
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import Tags, check_scalar
from sklearn.utils.validation import check_is_fitted

from skreservoir._base import atomic, generator
from skreservoir._compat import Interval, StrOptions, check_sample_weight
from skreservoir._data import queries
from skreservoir._data.columns import KNOWN, Column
from skreservoir._data.history import Changes, History
from skreservoir._data.panel import Panel
from skreservoir._data.reader import PanelReader
from skreservoir._features.bounds import find_bounds, given_bounds
from skreservoir._features.periods.spectrum import choose_seasons
from skreservoir._features.seasons import Seasons
from skreservoir._forecasting.cold_start import changes_to_observed, observed_only
from skreservoir._forecasting.model import Context, Model, is_population
from skreservoir._forecasting.results import Results
from skreservoir._progress import shows_progress
from skreservoir._typing import Floats
from skreservoir.exceptions import RetrainedWarning

DEFAULT_QUANTILES = (0.1, 0.5, 0.9)

# Corrections to a smaller share of the rows move the weights too little to be worth a new fit.
_MOST_REVISED = 0.005


class BaseForecaster(RegressorMixin, PanelReader, metaclass=ABCMeta):
    """A forecaster of y, given what is known ahead in X. Subclasses supply the model."""

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "season_length": [
            StrOptions({"auto"}),
            Interval(Real, 1, None, closed="left"),
            "array-like",
            None,
        ],
        "time_column": [str, Integral, None],
        "series_columns": [str, Integral, "array-like", None],
        "past_features": [str, Integral, "array-like", None],
        "holidays": [str, None],
        "bounds": [StrOptions({"auto"}), tuple, list, None],
        "random_state": ["random_state"],
    }

    _derived = ("model_", "bounds_", "trained_columns_", "trained_until_")

    model_: Model
    season_length: Any
    bounds: Any
    holidays: str | None
    random_state: Any

    @abstractmethod
    def _fit_model(self, history: Panel, context: Context) -> Model:
        """Learn from `history`, and set the attributes that report on the fit."""

    @atomic
    @shows_progress
    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn from one series, several joint targets, or a panel.

        Parameters
        ----------
        X : pandas Index, dataframe, array of shape (n_samples, n_regressors) or None
            The times and series of the rows, covariates, or both. Text and ``category`` columns
            are categories, and NaN is unknown.
        y : Series, DataFrame or array of shape (n_samples,) or (n_samples, n_targets)
            The series, with NaN where it is unobserved. An index with keys makes a panel.

        Returns
        -------
        self
        """
        self._validate_params()
        if not isinstance(self.bounds, str):
            given_bounds(self.bounds)
        self.history_ = self._read_history(X, y)
        self._learn(is_repeat=False)
        return self

    @atomic
    @shows_progress
    def update(self, X: Any, y: Any = None) -> Self:
        """Take in later rows, corrections and new series, without training again.

        A row for a known series and time replaces it, so a rerun changes nothing. The model is
        trained again only if the new rows outgrow it: over 0.5% of its rows are revised where it
        was trained on them, y or a column varies for the first time, a closed day becomes a working
        day, a series has a new region of holidays, a closed loop that "auto" chose goes wrong, or
        values lie far outside the range of a neural field.

        Parameters
        ----------
        X : pandas Index, dataframe, array or None
            As in `fit`. Rows without times are the next steps.
        y : Series, DataFrame or array
            As in `fit`.

        Returns
        -------
        self
        """
        if result := self._read_update(X, y):
            self._move_to(*result)
        return self

    @atomic
    def drop_series(self, ids: Any) -> Self:
        """Forget some series of a panel, and their rows. What they taught the model stays.

        Parameters
        ----------
        ids : label, list, pandas Index or DataFrame
            One series or several. With several keys, a series is a tuple or a row of keys.

        Returns
        -------
        self
        """
        check_is_fitted(self)
        everyone = np.arange(self.history_.panel.n_series)
        kept = np.setdiff1d(everyone, self.history_.timeline.positions(ids))
        if not len(kept):
            raise ValueError("That would drop every series. Call fit to start again.")
        self._move_to(*self.history_.only(kept))
        return self

    def future_frame(self, horizon: int, *, series: Any = None) -> pd.DataFrame:
        """The X of the next `horizon` times, to fill in and pass to `forecast`.

        Parameters
        ----------
        horizon : int
            The number of steps.
        series : label, list, pandas Index or DataFrame, optional
            Only these series.

        Returns
        -------
        DataFrame
            With the index and columns that `fit` saw. Keys, times and static columns are filled
            in, and the other columns are missing values.
        """
        check_is_fitted(self)
        return queries.as_frame(queries.next_steps(self.history_, horizon, self._positions(series)))

    @shows_progress
    def predict(self, X: Any) -> Floats:
        """Forecast y at the times of X. Times inside the training span give fitted values.

        Parameters
        ----------
        X : pandas Index, dataframe or array of shape (n_samples, n_regressors)
            Times in any order, with the regressors of `fit`. Rows without times are the next
            steps.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_targets)
        """
        query = self._query(X)
        return self.history_.targets.squeeze(self._points(query.panel)[query.rows])

    @shows_progress
    def forecast(self, horizon: int, X: Any = None, *, series: Any = None) -> Any:
        """Forecast the next `horizon` times of every series.

        Parameters
        ----------
        horizon : int
            The number of steps.
        X : dataframe or array, optional
            The regressors at those times, if the model has any.
        series : label, list, pandas Index or DataFrame, optional
            Only these series. By default, those in X, or without X all of them.

        Returns
        -------
        Series, DataFrame or ndarray
            Like the y of `fit`.
        """
        query = self._future(horizon, X, series)
        return self.history_.targets.like_y(query.index(), self._points(query.panel))

    @shows_progress
    def predict_quantiles(self, X: Any, quantiles: Sequence[float] = DEFAULT_QUANTILES) -> Floats:
        """Quantiles of y at the times of X.

        Parameters
        ----------
        X : pandas Index, dataframe or array
            As in `predict`.
        quantiles : sequence of float, default=(0.1, 0.5, 0.9)
            Levels strictly between 0 and 1.

        Returns
        -------
        ndarray of shape (n_samples, n_quantiles) or (n_samples, n_targets, n_quantiles)
        """
        query = self._query(X)
        values = self._results(query.panel).quantiles(quantile_levels(quantiles))
        return self.history_.targets.squeeze(values[query.rows])

    @shows_progress
    def forecast_quantiles(
        self,
        horizon: int,
        X: Any = None,
        quantiles: Sequence[float] = DEFAULT_QUANTILES,
        *,
        series: Any = None,
    ) -> pd.DataFrame:
        """Quantiles of the next `horizon` times of every series.

        Parameters
        ----------
        horizon : int
            The number of steps.
        X : dataframe or array, optional
            The regressors at those times, if the model has any.
        quantiles : sequence of float, default=(0.1, 0.5, 0.9)
            Levels strictly between 0 and 1.
        series : label, list, pandas Index or DataFrame, optional
            Only these series. By default, those in X, or without X all of them.

        Returns
        -------
        DataFrame
            A column per quantile, or per (target, quantile) for joint targets.
        """
        query, levels = self._future(horizon, X, series), quantile_levels(quantiles)
        values = self._results(query.panel).quantiles(levels)
        return self.history_.targets.frame(query.index(), values, levels.tolist(), "quantile")

    @shows_progress
    def sample(
        self,
        horizon: int,
        X: Any = None,
        n_paths: int = 1000,
        random_state: Any = None,
        *,
        series: Any = None,
    ) -> pd.DataFrame:
        """Draw future paths, whose errors are correlated across steps, targets and series.

        Parameters
        ----------
        horizon : int
            The number of steps.
        X : dataframe or array, optional
            The regressors at those times, if the model has any.
        n_paths : int, default=1000
            The number of paths.
        random_state : int or RandomState, optional
            Seeds the draws. By default the estimator's own `random_state` does.
        series : label, list, pandas Index or DataFrame, optional
            Only these series. By default, those in X, or without X all of them.

        Returns
        -------
        DataFrame
            A column per path, or per (target, path) for joint targets.
        """
        query = self._future(horizon, X, series)
        check_scalar(n_paths, "n_paths", Integral, min_val=1)
        rng = generator(self.random_state if random_state is None else random_state)
        paths = self._results(query.panel).paths(n_paths, rng)
        return self.history_.targets.frame(query.index(), paths, range(n_paths), "path")

    @shows_progress
    def explain(self, horizon: int, X: Any = None, *, series: Any = None) -> pd.DataFrame:
        """The parts of the forecast, in the units of y. Each row adds up to `forecast`.

        Parameters
        ----------
        horizon : int
            The number of steps.
        X : dataframe or array, optional
            The regressors at those times, if the model has any.
        series : label, list, pandas Index or DataFrame, optional
            Only these series. By default, those in X, or without X all of them.

        Returns
        -------
        DataFrame
            A column per part, or per (target, part) for joint targets:

            - ``level``: an average step, with its trend, at the usual regressors.
            - ``season_7`` and so on: what each season adds, named by its length in steps.
            - ``events``: what holidays and other dated events add.
            - One for each regressor: what it adds over its usual value in the series' history.
              That is 0 if a quarter of its values are, or else its median or commonest category.
            - ``dynamics``: what the reservoir or the ODE adds, from the recent past.
        """
        query = self._future(horizon, X, series)
        parts = self._parts(query.panel)
        values = np.stack(list(parts.values()), axis=-1)
        return self.history_.targets.frame(query.index(), values, list(parts), "part")

    def score(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> float:
        """R² of the forecast over the observed values of y, averaged over targets.

        A series that the model has not seen is forecast from those like it, with a warning.

        Parameters
        ----------
        X : pandas Index, dataframe, array or None
            As in `predict`. If it has no times, those of y are used.
        y : Series, DataFrame or array
            The actual values, with NaN where they are unobserved.
        sample_weight : array-like of shape (n_samples,), optional
            The weight of each row.

        Returns
        -------
        float
        """
        y = self._as_target(y, "score")
        query = self._scored_query(X, y)
        history, bounds = query.history, self.bounds_
        if history is not self.history_:
            bounds = self._bounds(history)
        forecast = Results(self.model_, history, bounds, query.panel).points()[query.rows]
        return mean_r2(history.targets.read(y), forecast, sample_weight)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        tags.input_tags.sparse = True
        return tags

    def _learn(self, is_repeat: bool) -> None:
        history, (panel,) = self.history_, observed_only(self.history_)
        self.season_lengths_ = self._choose_seasons(panel)
        given = not isinstance(self.season_length, str)
        context = Context(
            history.calendar,
            history.columns,
            self.season_lengths_,
            given,
            is_repeat,
            *holiday_regions(self.holidays, history),
        )
        self.model_ = self._fit_model(panel, context)
        self.trained_columns_ = history.columns.with_role(KNOWN)
        self.trained_until_ = history.panel.last_time
        self.bounds_ = self._bounds(history)

    def _choose_seasons(self, history: Panel) -> tuple[float, ...]:
        return choose_seasons(self.season_length, history, self.calendar_)

    def _move_to(self, history: History, changes: Changes) -> None:
        before, self.history_ = self.history_, history
        self.trained_until_ = np.append(self.trained_until_, -np.inf)[changes.previous]
        (panel,) = observed_only(history)
        changed = changes.rows
        n_revised = np.sum(changed.time <= changed.by_row(self.trained_until_))
        if len(changed.time) and (
            n_revised > _MOST_REVISED * len(before.panel.time)
            or history.calendar is not before.calendar
            or panel.X.shape[1] != before.panel.X.shape[1]
            or (_is_constant(before.panel) and not _is_constant(history.panel))
            or holiday_regions(self.holidays, history) != holiday_regions(self.holidays, before)
            or self._is_outgrown(panel)
        ):
            self._learn(is_repeat=True)
        else:
            self.model_ = self.model_.updated(panel, changes_to_observed(before, history, changes))
            self.bounds_ = self._bounds(history)

    def _bounds(self, history: History) -> Floats:
        panel = history.modelled
        if not is_population(self.model_):
            return find_bounds(self.bounds, panel)
        return find_bounds(self.bounds, panel.pooled()).repeat(panel.n_series, axis=1)

    def _derive_again(self) -> None:
        self._learn(is_repeat=True)
        warnings.warn(
            f"This {type(self).__name__} was saved with another revision of its model, and has "
            "been trained again from its stored rows. Save it anew to skip this step.",
            RetrainedWarning,
            stacklevel=3,
        )

    def _is_outgrown(self, history: Panel) -> bool:
        """Whether the history now needs another kind of model than the fitted one."""
        return False

    def _trained_columns(self) -> list[Column]:
        return self.trained_columns_

    def _results(self, query: Panel) -> Results:
        return Results(self.model_, self.history_, self.bounds_, query)

    def _points(self, query: Panel) -> Floats:
        return self._results(query).points()

    def _parts(self, query: Panel) -> dict[str, Floats]:
        return self._results(query).parts(self._short_seasons())

    def _short_seasons(self) -> tuple[float, ...]:
        """Those on a regular calendar, other than a year of many steps."""
        seasons = Seasons.of(self.season_lengths_, self.calendar_, are_given=True)
        return seasons.lengths if self.calendar_.regular else ()


def holiday_regions(holidays: str | None, history: History) -> tuple[tuple[str, ...], int | None]:
    """The codes that the parameter `holidays` stands for, and any static column that holds them."""
    for i, column in enumerate(history.columns.static):
        if holidays is not None and column.name == holidays:
            return tuple(map(str, column.categories or [holidays])), i
    return () if holidays is None else (holidays,), None


def _is_constant(history: Panel) -> bool:
    lowest, highest = (f.reduceat(history.y, history.bounds[:-1]) for f in (np.fmin, np.fmax))
    return not (lowest < highest).any()


def quantile_levels(quantiles: ArrayLike) -> Floats:
    levels = np.atleast_1d(np.asarray(quantiles, dtype=np.float64))
    if levels.ndim != 1 or not len(levels) or not ((levels > 0) & (levels < 1)).all():
        raise ValueError(f"quantiles must lie strictly between 0 and 1, but are {quantiles!r}.")
    return levels


def mean_r2(actual: Floats, forecast: Floats, sample_weight: ArrayLike | None) -> float:
    """Over the observed values, averaged over targets."""
    weights = check_sample_weight(sample_weight, actual)
    scores = [
        r2_score(actual[seen, i], forecast[seen, i], sample_weight=weights[seen])
        for i, seen in enumerate(~np.isnan(actual.T))
        if seen.any()
    ]
    if not scores:
        raise ValueError("y has no observation to score against: it is all NaN.")
    return float(np.mean(scores))
