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
from sklearn.utils import Tags, check_random_state, check_scalar

from skreservoir._base import atomic
from skreservoir._compat import Interval, StrOptions, check_sample_weight
from skreservoir._data.assembly import check_size
from skreservoir._data.panel import Panel
from skreservoir._data.reader import PanelReader
from skreservoir._features.spectrum import choose_seasons
from skreservoir._forecasting.model import Model
from skreservoir._time.calendar import Calendar
from skreservoir._typing import Floats
from skreservoir.exceptions import RetrainedWarning

DEFAULT_QUANTILES = (0.1, 0.5, 0.9)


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
        "random_state": ["random_state"],
    }

    _derived = ("model_",)
    _model_revision = 2

    model_: Model
    season_length: Any
    random_state: Any

    @abstractmethod
    def _fit_model(self, history: Panel, calendar: Calendar, seasons: tuple[float, ...]) -> Model:
        """Learn from `history`. `seasons` are cycle lengths in steps, shortest first."""

    @atomic
    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn from one series, several joint targets, or a panel.

        Parameters
        ----------
        X : pandas Index, dataframe, array of shape (n_samples, n_regressors) or None
            The times of the rows, regressors that are known ahead, or both.
        y : Series, DataFrame or array of shape (n_samples,) or (n_samples, n_targets)
            The series, with NaN where it is unobserved. A (series, time) index makes a panel.

        Returns
        -------
        self
        """
        self._validate_params()
        self._keep(self._read_history(X, y))
        self._learn()
        return self

    @atomic
    def update(self, X: Any, y: Any = None) -> Self:
        """Take in later observations, or new series of a panel, without training again.

        There are two exceptions. A model that was fitted on constant data is trained again once y
        varies, and a closed loop that ``strategy="auto"`` chose gives way once y turns out noisy.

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
        history, n_seen = self._read_update(X, y)
        was_constant = _is_constant(self.history_)
        self._keep(history)
        if self._is_outgrown() or (was_constant and not _is_constant(history)):
            self._learn()
        else:
            self.model_ = self.model_.updated(history, n_seen)
        return self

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
        query, rows = self._query(X)
        return self.targets_.squeeze(self._points(query)[rows])

    def forecast(self, horizon: int, X: Any = None) -> Any:
        """Forecast the next `horizon` times of every series.

        Parameters
        ----------
        horizon : int
            The number of steps.
        X : dataframe or array, optional
            The regressors at those times, if the model has any.

        Returns
        -------
        Series, DataFrame or ndarray
            Like the y of `fit`.
        """
        query = self._future(horizon, X)
        return self._like_y(self._index_of(query), self._points(query))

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
        query, rows = self._query(X)
        return self.targets_.squeeze(self._quantiles(query, _levels(quantiles))[rows])

    def forecast_quantiles(
        self, horizon: int, X: Any = None, quantiles: Sequence[float] = DEFAULT_QUANTILES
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

        Returns
        -------
        DataFrame
            A column per quantile, or per (target, quantile) for joint targets.
        """
        query, levels = self._future(horizon, X), _levels(quantiles)
        values = self._quantiles(query, levels)
        return self.targets_.frame(self._index_of(query), values, levels.tolist(), "quantile")

    def sample(
        self, horizon: int, X: Any = None, n_paths: int = 1000, random_state: Any = None
    ) -> pd.DataFrame:
        """Draw future paths, whose errors are correlated from step to step.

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

        Returns
        -------
        DataFrame
            A column per path, or per (target, path) for joint targets.
        """
        query = self._future(horizon, X)
        check_scalar(n_paths, "n_paths", Integral, min_val=1)
        check_size(n_paths * len(query.time) * self.targets_.n_targets, "This sample")
        rng = generator(self.random_state if random_state is None else random_state)
        paths = self._floored(query, self.model_.sample(self.history_, query, n_paths, rng))
        values = np.moveaxis(paths, 0, -1)
        return self.targets_.frame(self._index_of(query), values, range(n_paths), "path")

    def score(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> float:
        """R² of the forecast over the observed values of y, averaged over targets.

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
        query, rows = self._query(X, y)
        actual, forecast = self.targets_.read(y), self._points(query)[rows]
        weights = check_sample_weight(sample_weight, actual)
        scores = [
            r2_score(actual[seen, i], forecast[seen, i], sample_weight=weights[seen])
            for i, seen in enumerate(~np.isnan(actual.T))
            if seen.any()
        ]
        if not scores:
            raise ValueError("y has no observation to score against: it is all NaN.")
        return float(np.mean(scores))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        tags.input_tags.sparse = True
        return tags

    def _learn(self) -> None:
        self.season_lengths_ = choose_seasons(self.season_length, self.history_, self.calendar_)
        self.model_ = self._fit_model(self.history_, self.calendar_, self.season_lengths_)

    def _derive_again(self) -> None:
        self._learn()
        warnings.warn(
            f"This {type(self).__name__} was saved with another revision of its model, and has "
            "been trained again from its stored rows. Save it anew to skip this step.",
            RetrainedWarning,
            stacklevel=3,
        )

    def _is_outgrown(self) -> bool:
        """Whether the history now needs another kind of model than the fitted one."""
        return False

    def _keep(self, history: Panel) -> None:
        self.history_ = history
        self.floor_ = np.where(np.fmin.reduceat(history.y, history.bounds[:-1]) >= 0, 0, -np.inf)

    def _floored(self, query: Panel, values: Floats) -> Floats:
        """A series that was never negative gets no negative result."""
        return np.maximum(values, self.floor_[query.series])

    def _points(self, query: Panel) -> Floats:
        return self._floored(query, self.model_.predict(self.history_, query))

    def _quantiles(self, query: Panel, levels: Floats) -> Floats:
        check_size(len(levels) * len(query.time) * self.targets_.n_targets, "This forecast")
        rising, rank = np.unique(levels, return_inverse=True)
        values = self._floored(query, self.model_.quantiles(self.history_, query, rising))
        return np.moveaxis(values[rank], 0, -1)


def generator(random_state: Any) -> np.random.Generator:
    """A NumPy generator from what scikit-learn accepts as `random_state`."""
    if random_state is None or isinstance(random_state, Integral):
        return np.random.default_rng(random_state)  # type: ignore[arg-type]
    return np.random.default_rng(check_random_state(random_state).randint(2**31))


def _is_constant(history: Panel) -> bool:
    lowest, highest = (f.reduceat(history.y, history.bounds[:-1]) for f in (np.fmin, np.fmax))
    return bool((lowest == highest).all())


def _levels(quantiles: ArrayLike) -> Floats:
    levels = np.atleast_1d(np.asarray(quantiles, dtype=np.float64))
    if levels.ndim != 1 or not len(levels) or not ((levels > 0) & (levels < 1)).all():
        raise ValueError(f"quantiles must lie strictly between 0 and 1, but are {quantiles!r}.")
    return levels
