"""HierarchicalForecaster."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import MetaEstimatorMixin, RegressorMixin, clone
from sklearn.utils import Tags, check_scalar
from sklearn.utils.validation import check_is_fitted

from skreservoir._base import Estimator, atomic, generator
from skreservoir._compat import HasMethods, StrOptions
from skreservoir._data import limits, queries
from skreservoir._data.history import Changes, History
from skreservoir._data.queries import Query
from skreservoir._forecasting import wrappers
from skreservoir._forecasting.base import (
    DEFAULT_QUANTILES,
    BaseForecaster,
    mean_r2,
    quantile_levels,
)
from skreservoir._hierarchy import requests
from skreservoir._hierarchy.evidence import Backtest
from skreservoir._hierarchy.reconciliation import Reconciler
from skreservoir._hierarchy.requests import Request, TotalRows
from skreservoir._hierarchy.results import CoherentResults
from skreservoir._hierarchy.structure import Hierarchy, read_levels
from skreservoir._hierarchy.totals import totals_history
from skreservoir._time.axis import MISALIGNED
from skreservoir._typing import Floats, Ints


class HierarchicalForecaster(MetaEstimatorMixin, RegressorMixin, Estimator):
    """Forecasts of a panel and of its totals, which add up.

    The series of the panel, called items, and their totals are each forecast from their own
    history. Trace minimisation (MinT) then reconciles the two, with weights from a rolling-origin
    backtest. In results, a key that is summed over reads ``"all"``.

    Points and each path add up exactly. Quantiles are those of the paths, and do not add up.

    Parameters
    ----------
    estimator : forecaster or ForecastPipeline
        It is cloned. Its parameters name the keys, the time, the holidays and the past features.
    levels : list of lists, or "auto", default="auto"
        For each level of totals, the keys or static columns that it keeps: ``[]`` is the grand
        total, and ``["region"]`` a total for each region. Levels may be nested or crossed. "auto"
        is the grand total and, if there are several keys, the totals by each one.

    Attributes
    ----------
    estimator_ : estimator
        The fitted forecaster of the items. Its own forecasts are not reconciled.
    levels_ : list of lists
        The levels of totals.
    weights_ : ndarray of shape (n_levels, n_targets)
        The share of the gap between a total's own forecast and the sum of its items' that each
        level would close alone. With 0 the items are just summed.
    shared_variance_ : ndarray of shape (n_levels, n_targets)
        The share of an item's variance that it has in common with the others of its total.
    keeps_factors_ : bool
        Whether paths also have the factors that those of `estimator_` share. In a large hierarchy
        `shared_variance_` takes their place.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        As in `estimator_`.

    References
    ----------
    .. [1] S. L. Wickramasuriya, G. Athanasopoulos and R. J. Hyndman, "Optimal forecast
       reconciliation for hierarchical and grouped time series through trace minimization",
       Journal of the American Statistical Association 114(526), 804-819, 2019.

    Examples
    --------
    >>> from skreservoir import EchoStateForecaster, HierarchicalForecaster, datasets
    >>> y = datasets.make_daily_demand(100).target
    >>> shops = pd.concat({"north": y, "south": y[::-1].set_axis(y.index)}, names=["shop"])
    >>> model = HierarchicalForecaster(EchoStateForecaster()).fit(shops.index, shops)
    >>> table = model.forecast(7).unstack("shop")
    >>> bool(np.allclose(table["all"], table["north"] + table["south"]))
    True
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "estimator": [HasMethods(["fit", "forecast"])],
        "levels": [StrOptions({"auto"}), list, tuple],
    }

    def __init__(self, estimator: Any, *, levels: Any = "auto") -> None:
        self.estimator = estimator
        self.levels = levels

    @property
    def n_features_in_(self) -> int:
        return int(self.estimator_.n_features_in_)

    @property
    def feature_names_in_(self) -> np.ndarray:
        return self.estimator_.feature_names_in_

    @atomic
    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn from the items. Their totals are worked out from them.

        Parameters
        ----------
        X : pandas Index, dataframe or None
            The keys and times of the rows, and any covariates, as `estimator` takes them.
        y : Series, DataFrame or array of shape (n_samples,) or (n_samples, n_targets)
            With NaN where it is unobserved.

        Returns
        -------
        self
        """
        self._validate_params()
        self.estimator_ = clone(self.estimator)
        if not isinstance(self._items, BaseForecaster):
            raise ValueError(
                "estimator must be one of skreservoir's forecasters, or a ForecastPipeline that "
                f"ends in one, but is {self.estimator!r}."
            )
        self.estimator_.fit(X, y)
        self.levels_ = [list(level) for level in read_levels(self.levels, self._history)]
        self._follow_items(is_retrained=True)
        return self

    def update(self, X: Any, y: Any = None) -> Self:
        """Take in later rows of items, corrections and new items, as `estimator` does.

        The weights stay, unless the rows make `estimator` train again.

        Parameters
        ----------
        X : pandas Index, dataframe or None
        y : Series, DataFrame or array
            As in `fit`. They need not have every item.

        Returns
        -------
        self
        """
        return self._changed_by("update", X, y)

    def drop_series(self, ids: Any) -> Self:
        """Forget some items. The totals, and their history, are then those of the others.

        Parameters
        ----------
        ids : label, list, pandas Index or DataFrame
            One item or several. With several keys, an item is a tuple or a row of keys.

        Returns
        -------
        self
        """
        return self._changed_by("drop_series", ids)

    def future_frame(self, horizon: int, *, series: Any = None) -> pd.DataFrame:
        """The X of the items at the next `horizon` times, to fill in and pass to `forecast`.

        Parameters
        ----------
        horizon : int
            The number of steps after the latest row of any item.
        series : label, list, pandas Index or DataFrame, optional
            Only these items, and those of these totals.

        Returns
        -------
        DataFrame
            With the index and columns that `fit` saw, and no rows of totals.
        """
        check_is_fitted(self)
        history, times = self._history, self._next_times(horizon)
        items = requests.series_under(self.hierarchy_, self._nodes(series, None))
        n_steps = int(times[-1] - np.floor(history.panel.last_time[items].min()))
        assert history.timeline.ids is not None
        frame = self.estimator_.future_frame(n_steps, series=history.timeline.ids[items])
        frame = frame[np.isin(queries.next_steps(history, n_steps, items).panel.time, times)]
        return frame if history.layout.in_index else frame.reset_index(drop=True)

    def predict(self, X: Any) -> Floats:
        """The reconciled forecast for each row of X.

        Parameters
        ----------
        X : pandas Index or dataframe
            Rows of items and of totals, in any order. If the model has regressors, X also has the
            rows of a total's items at its times, and the total's own values are not read.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_targets)
        """
        points = self._at_rows(X).points()
        return self._history.targets.squeeze(points)

    def predict_quantiles(self, X: Any, quantiles: Sequence[float] = DEFAULT_QUANTILES) -> Floats:
        """Quantiles for each row of X.

        Parameters
        ----------
        X : pandas Index or dataframe
            As in `predict`.
        quantiles : sequence of float, default=(0.1, 0.5, 0.9)
            Levels strictly between 0 and 1.

        Returns
        -------
        ndarray of shape (n_samples, n_quantiles) or (n_samples, n_targets, n_quantiles)
        """
        values = self._at_rows(X).quantiles(quantile_levels(quantiles))
        return self._history.targets.squeeze(values)

    def forecast(self, horizon: int, X: Any = None, *, series: Any = None) -> Any:
        """Forecast the next `horizon` times of items and totals.

        Parameters
        ----------
        horizon : int
            The number of steps after the latest row of any item.
        X : dataframe, optional
            The items' regressors at those times, if the model has any.
        series : label, list, pandas Index or DataFrame, optional
            Only these items and totals. By default, the items in X and the totals that need no
            others, or without X all.

        Returns
        -------
        Series or DataFrame
            Indexed by the static columns in `levels`, the keys and the time.
        """
        index, results = self._ahead(horizon, X, series)
        targets, points = self._history.targets, results.points()
        if targets.names is None:
            return (pd.Series if targets.flat else pd.DataFrame)(targets.squeeze(points), index)
        return targets.like_y(index, points)

    def forecast_quantiles(
        self,
        horizon: int,
        X: Any = None,
        quantiles: Sequence[float] = DEFAULT_QUANTILES,
        *,
        series: Any = None,
    ) -> pd.DataFrame:
        """Quantiles of the next `horizon` times. Those of a total are not the sum of its items'.

        Parameters
        ----------
        horizon : int
        X : dataframe, optional
            As in `forecast`.
        quantiles : sequence of float, default=(0.1, 0.5, 0.9)
            Levels strictly between 0 and 1.
        series : label, list, pandas Index or DataFrame, optional
            As in `forecast`.

        Returns
        -------
        DataFrame
            A column per quantile, or per (target, quantile) for joint targets.
        """
        (index, results), levels = self._ahead(horizon, X, series), quantile_levels(quantiles)
        return self._history.targets.frame(
            index, results.quantiles(levels), levels.tolist(), "quantile"
        )

    def sample(
        self,
        horizon: int,
        X: Any = None,
        n_paths: int = 1000,
        random_state: Any = None,
        *,
        series: Any = None,
    ) -> pd.DataFrame:
        """Draw future paths of items and totals. In each path, the items add up to their totals.

        Parameters
        ----------
        horizon : int
        X : dataframe, optional
            As in `forecast`.
        n_paths : int, default=1000
            The number of paths.
        random_state : int or RandomState, optional
            Seeds the draws. By default the `random_state` of `estimator` does.
        series : label, list, pandas Index or DataFrame, optional
            As in `forecast`.

        Returns
        -------
        DataFrame
            A column per path, or per (target, path) for joint targets.
        """
        index, results = self._ahead(horizon, X, series)
        check_scalar(n_paths, "n_paths", Integral, min_val=1)
        rng = generator(self._items.random_state if random_state is None else random_state)
        paths = results.paths(n_paths, int(rng.integers(2**63)))
        return self._history.targets.frame(index, paths, range(n_paths), "path")

    def explain(self, horizon: int, X: Any = None, *, series: Any = None) -> pd.DataFrame:
        """The parts of the forecast, in the units of y. Each row adds up to `forecast`.

        Parameters
        ----------
        horizon : int
        X : dataframe, optional
        series : label, list, pandas Index or DataFrame, optional
            As in `forecast`.

        Returns
        -------
        DataFrame
            The columns of the estimator's ``explain``, which for a total are the sums of its
            items', and ``reconciliation``: what the totals' own forecasts add.
        """
        index, results = self._ahead(horizon, X, series)
        parts = results.parts()
        return self._history.targets.frame(
            index, np.stack(list(parts.values()), -1), list(parts), "part"
        )

    def score(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> float:
        """R² of `predict` over the observed values of y, averaged over targets.

        Parameters
        ----------
        X : pandas Index, dataframe or None
            As in `predict`. If it has no times, those of y are used.
        y : Series, DataFrame or array
            The actual values, with NaN where they are unobserved.
        sample_weight : array-like of shape (n_samples,), optional
            The weight of each row.

        Returns
        -------
        float
        """
        check_is_fitted(self)
        y = self._items._as_target(y, "score")
        index = getattr(y, "index", None)
        if (
            isinstance(X, pd.DataFrame)
            and index is not None
            and X.index.nlevels == index.nlevels
            and not X.index.equals(index)
        ):
            raise ValueError(MISALIGNED)
        forecast = self._at_rows(index if X is None else wrappers.with_times(X, index)).points()
        return mean_r2(self._history.targets.read(y), forecast, sample_weight)

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        # They follow from the items, whose model a later release may train again on opening.
        for name in ("hierarchy_", "totals_"):
            state["attributes"].pop(name, None)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if hasattr(self, "estimator_"):
            self._follow_items(is_retrained=False)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    @property
    def _items(self) -> BaseForecaster:
        return wrappers.last_step(self.estimator_)[0]

    @property
    def _history(self) -> History:
        return self._items.history_

    def _changed_by(self, method: str, *args: Any) -> Self:
        check_is_fitted(self)
        history, trained = self._history, self._items.trained_columns_
        with wrappers.restored_on_error(self):
            getattr(self.estimator_, method)(*args)
            if self._history is not history:
                # Only training rebinds the trained columns.
                self._follow_items(is_retrained=self._items.trained_columns_ is not trained)
        return self

    def _follow_items(self, is_retrained: bool) -> None:
        """The totals are forecast with the weights that the items have taught the model."""
        items, history = self._items, self._history
        if not history.calendar.regular or np.ptp(history.timeline.phases):
            raise ValueError(
                "Totals need the items to share their times, but these are irregular, or fall on "
                "different days in different series. Resample them to a common step."
            )
        self.hierarchy_ = Hierarchy.of(history, [tuple(level) for level in self.levels_])
        summed = totals_history(history, self.hierarchy_, items.holidays)
        n_totals = summed.panel.n_series
        self.totals_: BaseForecaster = object.__new__(type(items))
        self.totals_.__dict__ = items.__dict__.copy()
        self.totals_._move_to(
            summed, Changes(np.full(n_totals, -1), np.full(n_totals, -np.inf), summed.panel)
        )
        if is_retrained:
            backtest = Backtest(items, self.totals_, self.hierarchy_)
            self.weights_, self.shared_variance_ = backtest.weights(), backtest.shares()
            self.keeps_factors_ = backtest.has_all_items

    def _next_times(self, horizon: int) -> Floats:
        horizon = limits.check_horizon(horizon, len(self.hierarchy_.items))
        latest = self._history.panel.last_time.max(keepdims=True)
        return self._history.calendar.steps_after(latest, horizon)[0]

    def _nodes(self, series: Any, given: Query | None) -> Ints:
        history, hierarchy = self._history, self.hierarchy_
        if series is not None:
            return hierarchy.in_order(requests.named_nodes(history, hierarchy, series))
        items = hierarchy.items if given is None else np.flatnonzero(given.panel.lengths)
        nodes = requests.item_nodes(history, hierarchy, items)
        return hierarchy.in_order(requests.with_their_totals(hierarchy, nodes))

    def _read(self, X: Any) -> tuple[TotalRows, Query | None]:
        totals = TotalRows.of(self._history, self.hierarchy_, X)
        if totals.mask.any() and totals.mask.all():
            self._items._require_regressors()
            return totals, None
        return totals, self._items._query(wrappers.last_step(self.estimator_, totals.others(X))[1])

    def _at_rows(self, X: Any) -> CoherentResults:
        check_is_fitted(self)
        return self._results(Request.of_table(self._history, self.hierarchy_, *self._read(X)))

    def _ahead(self, horizon: int, X: Any, series: Any) -> tuple[pd.Index, CoherentResults]:
        check_is_fitted(self)
        history, times = self._history, self._next_times(horizon)
        if X is None and self.estimator_ is self._items:
            self._items._require_regressors()
        elif X is None and history.panel.X.shape[1]:
            # The steps of a pipeline may need no more than the times, keys and static columns.
            X = self.future_frame(horizon, series=series).dropna(axis=1, how="all")
        given = None if X is None else self._read(X)[1]
        nodes = self._nodes(series, given)
        rows = np.repeat(nodes, len(times)), np.tile(times, len(nodes))
        dates = history.timeline.index(np.zeros(len(times), np.int64), times).get_level_values(-1)
        request = Request.of(history, self.hierarchy_, *rows, given)
        return self.hierarchy_.index(nodes, dates), self._results(request)

    def _results(self, request: Request) -> CoherentResults:
        reconciler = Reconciler(self._items, self.totals_, self.hierarchy_, self.weights_)
        return CoherentResults(reconciler, self.shared_variance_, self.keeps_factors_, request)
