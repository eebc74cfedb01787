"""Forecast errors that scikit-learn lacks, and scorers for a y with unobserved values.

Every metric skips the places where ``y_true`` is NaN. With joint targets, or the index of a
panel, it is worked out for each target of each series and then averaged. WAPE and the quantile
loss take the series of a panel together.
"""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.metrics import mean_absolute_error, mean_pinball_loss, root_mean_squared_error
from sklearn.utils import check_scalar

from skreservoir._compat import Scorer, check_sample_weight
from skreservoir._data.panel import Panel
from skreservoir._data.selection import rows_up_to
from skreservoir._data.targets import in_order_of
from skreservoir._forecasting import wrappers
from skreservoir._forecasting.base import DEFAULT_QUANTILES, BaseForecaster, quantile_levels
from skreservoir._time.axis import Axis, time_level_of
from skreservoir._time.timeline import Timeline
from skreservoir._typing import Floats, Ints

__all__ = [
    "coverage",
    "mae_scorer",
    "make_coverage_scorer",
    "make_forecast_scorer",
    "make_mase_scorer",
    "make_quantile_loss_scorer",
    "mase",
    "nrmse",
    "nrmse_scorer",
    "quantile_loss",
    "rmse_scorer",
    "smape",
    "smape_scorer",
    "wape",
    "wape_scorer",
]


def mase(
    y_true: ArrayLike, y_pred: ArrayLike, y_train: ArrayLike, *, season_length: int = 1
) -> float:
    """Mean absolute scaled error.

    The mean absolute error, divided by that of repeating the value of `season_length` steps
    earlier in the training data. A series with no such error to divide by, because it is too
    short or never changes, is left out with a warning.

    Parameters
    ----------
    y_true, y_pred : array-like of shape (n_rows,) or (n_rows, n_targets)
        Actual values and their forecasts.
    y_train : array-like of shape (n_train_rows,) or (n_train_rows, n_targets)
        The training data: a panel if `y_true` is one. Rows with a time index are sorted by it.
    season_length : int, default=1
        The lag of the naive forecast, in steps of the calendar, or in rows if there is none.

    Returns
    -------
    float
        Under 1 is better than the naive forecast was in training.

    Examples
    --------
    >>> mase([8, 10], [7, 10], y_train=[2, 4, 6])
    0.25
    """
    check_scalar(season_length, "season_length", Integral, min_val=1)
    actual, forecast = _aligned(y_true, y_pred=y_pred)
    series, n_series = _series(y_true)
    errors = _means(np.abs(actual - forecast), series, n_series)
    return _mean_ratio(errors, _naive_errors(y_true, y_train, season_length, actual.shape[1]))


def smape(y_true: ArrayLike, y_pred: ArrayLike) -> float:
    """Symmetric mean absolute percentage error: the mean of ``2 |y - f| / (|y| + |f|)``.

    Parameters
    ----------
    y_true, y_pred : array-like of shape (n_rows,) or (n_rows, n_targets)
        Actual values and their forecasts. Where both are 0, the error is 0; where the forecast is
        infinite, it is 2.

    Returns
    -------
    float
        A fraction from 0 to 2, as in scikit-learn's MAPE. Multiply by 100 for a percentage.

    Examples
    --------
    >>> smape([0, 1], [0, 3])
    0.5
    """
    actual, forecast = _aligned(y_true, y_pred=y_pred)
    forecast = np.nan_to_num(forecast)  # inf / inf would be NaN, and pass for unobserved.
    size = np.abs(actual) + np.abs(forecast)
    errors = 2 * (np.abs(actual - forecast) / np.where(size == 0, 1, size))
    return float(np.nanmean(_means(errors, *_series(y_true))))


def nrmse(y_true: ArrayLike, y_pred: ArrayLike) -> float:
    """Root mean squared error over the standard deviation of `y_true`.

    A series whose actual values are all the same is left out with a warning.

    Parameters
    ----------
    y_true, y_pred : array-like of shape (n_rows,) or (n_rows, n_targets)
        Actual values and their forecasts.

    Returns
    -------
    float
        1 is as good as the mean of `y_true`.

    Examples
    --------
    >>> nrmse([0, 4], [1, 3])
    0.5
    """
    actual, forecast = _aligned(y_true, y_pred=y_pred)
    series, n_series = _series(y_true)
    variance = pd.DataFrame(actual).groupby(series).var(ddof=0).reindex(range(n_series))
    squared_errors = _means((actual - forecast) ** 2, series, n_series)
    return _mean_ratio(np.sqrt(squared_errors), np.sqrt(variance.to_numpy()))


def wape(y_true: ArrayLike, y_pred: ArrayLike, *, sample_weight: ArrayLike | None = None) -> float:
    """Weighted absolute percentage error: the sum of ``|y - f|`` over the sum of ``|y|``.

    The sums run over all series of a panel, so the large ones count most, and one without sales
    still counts. A target whose actual values are all 0 is left out with a warning.

    Parameters
    ----------
    y_true, y_pred : array-like of shape (n_rows,) or (n_rows, n_targets)
        Actual values and their forecasts.
    sample_weight : array-like of shape (n_rows,), optional
        The weight of each row in both sums, such as its price.

    Returns
    -------
    float
        A fraction, as in scikit-learn's MAPE. Forecasting 0 throughout gives 1.

    Examples
    --------
    >>> wape([0, 2, 6], [1, 2, 5])
    0.25
    """
    actual, forecast = _aligned(y_true, y_pred=y_pred)
    weights = check_sample_weight(sample_weight, actual)[:, None]
    together = np.zeros(len(actual), np.int64)
    errors, sizes = (_means(weights * np.abs(v), together, 1) for v in (actual - forecast, actual))
    return _mean_ratio(errors, sizes, "their actual values are all 0")


def quantile_loss(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    quantiles: Sequence[float],
    *,
    sample_weight: ArrayLike | None = None,
) -> float:
    """The pinball loss, averaged over the levels and over the rows of all series.

    At level q, each unit that the forecast falls short costs q, and each unit over costs 1 - q.

    Parameters
    ----------
    y_true : array-like of shape (n_rows,) or (n_rows, n_targets)
        Actual values.
    y_pred : array-like of shape (n_rows, n_quantiles) or (n_rows, n_targets, n_quantiles)
        As from ``predict_quantiles``. From a frame that labels its columns by level, as
        ``forecast_quantiles`` and ``backtest`` do, those of `quantiles` are taken.
    quantiles : sequence of float
        The level of each column of `y_pred`.
    sample_weight : array-like of shape (n_rows,), optional
        The weight of each row.

    Returns
    -------
    float
        In the units of y. For the median alone, it is half the mean absolute error.

    Examples
    --------
    >>> quantile_loss([10], [[6, 18]], quantiles=[0.25, 0.75])
    1.5
    """
    levels = quantile_levels(quantiles)
    losses = [
        _on_observed(y_true, values, mean_pinball_loss, sample_weight, alpha=level)
        for level, values in zip(levels, _by_level(y_true, y_pred, levels), strict=True)
    ]
    return float(np.mean(losses))


def coverage(y_true: ArrayLike, lower: ArrayLike, upper: ArrayLike) -> float:
    """The share of actual values that lie in their interval, ends included.

    Parameters
    ----------
    y_true, lower, upper : array-like of shape (n_rows,) or (n_rows, n_targets)
        Actual values, and the ends of the interval for each. An end may be infinite.

    Returns
    -------
    float
        From 0 to 1.

    Examples
    --------
    >>> coverage([1, 5, float("nan")], lower=[0, 0, 0], upper=[2, 2, 2])
    0.5
    """
    actual, low, high = _aligned(y_true, lower=lower, upper=upper)
    if (low > high).any():
        raise ValueError("lower is above upper in some rows. Pass the lower quantile first.")
    inside = np.where(np.isnan(actual), np.nan, (low <= actual) & (actual <= high))
    return float(np.nanmean(_means(inside, *_series(y_true))))


def make_forecast_scorer(
    metric: Callable[..., float], *, greater_is_better: bool = False, **kwargs: Any
) -> Callable[..., float]:
    """Make a scorer that applies a metric to the observed values of y.

    scikit-learn's own scorers refuse a y that holds NaN.

    Parameters
    ----------
    metric : callable
        ``metric(y_true, y_pred, **kwargs)``. It gets each target's observed values as an array,
        those of all series together, and the results are averaged.
    greater_is_better : bool, default=False
        False for an error, whose sign the scorer then turns.
    **kwargs
        Passed to `metric`.

    Returns
    -------
    callable
        A value for ``scoring`` in ``GridSearchCV`` and ``cross_validate``.
    """
    return _ForecastScorer(
        _on_observed, 1 if greater_is_better else -1, {"metric": metric} | kwargs
    )


def make_mase_scorer(
    y: pd.Series | pd.DataFrame, *, season_length: int = 1
) -> Callable[..., float]:
    """Make a scorer for minus the MASE, which works with any estimator.

    A scorer is shown the test fold alone, so this one keeps `y`, and scales each series by its
    rows from before that fold.

    Parameters
    ----------
    y : Series or DataFrame
        All the data that will be split, indexed by time or by keys and time, or in time order.
        For a long table that has those in X, the forecaster's own training rows give the scale.
    season_length : int, default=1
        The lag of the naive forecast, in steps of the calendar, or in rows if there is none.

    Returns
    -------
    callable
        A value for ``scoring`` in ``GridSearchCV`` and ``cross_validate``.
    """
    if not _is_pandas(y):
        raise ValueError("y needs an index that tells where a fold starts. Pass pd.Series(y).")
    check_scalar(season_length, "season_length", Integral, min_val=1)
    return _ForecastScorer(_mase_of_fold, -1, {"y": y, "season_length": season_length})


def make_quantile_loss_scorer(
    quantiles: Sequence[float] = DEFAULT_QUANTILES,
) -> Callable[..., float]:
    """Make a scorer for minus the :func:`quantile_loss` of the estimator's ``predict_quantiles``.

    Parameters
    ----------
    quantiles : float or sequence of float, default=(0.1, 0.5, 0.9)
        Levels strictly between 0 and 1. To choose a model for ordering, give the service level.

    Returns
    -------
    callable
        A value for ``scoring`` in ``GridSearchCV`` and ``cross_validate``.
    """
    return _ForecastScorer(quantile_loss, -1, {"quantiles": quantile_levels(quantiles).tolist()})


def make_coverage_scorer(level: float = 0.8) -> Callable[..., float]:
    """Make a scorer for minus the distance between an interval's :func:`coverage` and its level.

    It returns ``-abs(coverage - level)``, and not the coverage, by which the widest interval would
    win a search. So 0 is best, and -0.05 means that an 80% interval covered 75% or 85%. It does
    not reward a narrow interval, as :func:`make_quantile_loss_scorer` does.

    Parameters
    ----------
    level : float, default=0.8
        The share that the central interval should cover: 0.8 is from quantile 0.1 to 0.9.

    Returns
    -------
    callable
        A value for ``scoring`` in ``GridSearchCV`` and ``cross_validate``.
    """
    if not isinstance(level, Real) or not 0 < level < 1:
        raise ValueError(f"level must be a share between 0 and 1, such as 0.8, but is {level!r}.")
    quantiles = [round((1 + side * level) / 2, 15) for side in (-1, 1)]
    return _ForecastScorer(_coverage_error, -1, {"quantiles": quantiles})


# Saved searches name this class and the three functions below it that score.
class _ForecastScorer(Scorer):
    """Asks a forecaster for the times of y, and scores under the labels that it learned."""

    def _score(
        self, method_caller: Any, estimator: Any, X: Any, y_true: Any, **kwargs: Any
    ) -> float:
        if self._score_func in (quantile_loss, _coverage_error):
            method_caller = self._quantiles
        forecaster = wrappers.inner_forecaster(estimator)[0]
        if not isinstance(forecaster, BaseForecaster) or not _is_pandas(y_true):
            y_true = in_order_of(getattr(forecaster, "target_names_", None), y_true)
            return super()._score(method_caller, estimator, X, y_true, **kwargs)
        history, (model, rows) = forecaster.history_, wrappers.last_step(estimator, X)
        rows = wrappers.with_times(rows, y_true.index)
        y_true = y_true if history.targets.flat else in_order_of(history.targets.names, y_true)
        if not _has_times(y_true):
            # A long table has its keys and times in X, and the metrics read them from y's index.
            inner_rows = wrappers.inner_forecaster(model, rows)[1]
            if forecaster._locate(inner_rows).axis is not None:
                query = forecaster._given_rows(inner_rows)
                y_true = y_true.set_axis(_as_times(query.index()[query.rows]))
                if self._score_func is _mase_of_fold:
                    # The y that the scorer keeps has no keys either, so the history stands in.
                    y = history.targets.like_y(_as_times(history.index()), history.panel.y)
                    return -_mase_of_fold(y_true, model.predict(rows), **self._kwargs | {"y": y})
        # scikit-learn's own caller caches by method, and would answer for the wrapper and its X.
        ask = method_caller if method_caller == self._quantiles else _predict
        return super()._score(ask, model, rows, y_true, **kwargs)

    def _quantiles(self, estimator: Any, _method: Any, X: Any, **_: Any) -> Floats:
        return wrappers.forecast(estimator, X, self._kwargs["quantiles"], with_points=False)


def _as_times(index: pd.Index) -> pd.Index:
    """Unnamed integers would be read as row labels."""
    return index if index.nlevels > 1 else index.rename("time")


def _predict(estimator: Any, _method: Any, X: Any, **_: Any) -> Floats:
    return estimator.predict(X)


def _on_observed(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    metric: Callable[..., float],
    sample_weight: ArrayLike | None = None,
    **kwargs: Any,
) -> float:
    actual, forecast = _aligned(y_true, y_pred=y_pred)
    scores = []
    for target, observed in enumerate(~np.isnan(actual.T)):
        if sample_weight is not None:
            kwargs["sample_weight"] = np.asarray(sample_weight)[observed]
        if observed.any():
            scores.append(metric(actual[observed, target], forecast[observed, target], **kwargs))
    return float(np.mean(scores))


def _coverage_error(y_true: ArrayLike, y_pred: ArrayLike, quantiles: Sequence[float]) -> float:
    lower, upper = _by_level(y_true, y_pred, np.asarray(quantiles))
    return abs(coverage(y_true, lower, upper) - (quantiles[1] - quantiles[0]))


def _mase_of_fold(y_true: Any, y_pred: ArrayLike, y: Any, season_length: int) -> float:
    if not _is_pandas(y_true):
        raise ValueError("Cross-validate the same pandas y that make_mase_scorer was given.")
    if not _has_times(y):
        rows = y.index.get_indexer_for(y_true.index)
        if len(rows) != len(y_true) or rows[0] < 0 or (np.diff(rows) != 1).any():
            raise ValueError("This fold is not a run of rows of y. Give y a time index.")
        return mase(y_true, y_pred, y.iloc[: rows[0]], season_length=season_length)
    series, n_series = _series(y_true)
    starts = pd.Series(_times(y_true)).groupby(series).min()
    start_of_row = starts.reindex(range(-1, n_series)).array[_same_series(y_true, y) + 1]
    y_train = y[_times(y) < start_of_row]
    return mase(y_true, y_pred, y_train, season_length=season_length)


def _is_pandas(y: Any) -> bool:
    return isinstance(y, pd.Series | pd.DataFrame)


def _has_times(y: Any) -> bool:
    """Unnamed integers and text are row labels, which say nothing of order."""
    if not _is_pandas(y):
        return False
    kind = y.index.dtype.kind
    is_named_count = kind in "iu" and y.index.name is not None
    return kind in "Mmf" or is_named_count or isinstance(y.index, pd.MultiIndex | pd.PeriodIndex)


def _is_panel(y: Any) -> bool:
    return _is_pandas(y) and y.index.nlevels > 1


def _columns(values: Any) -> Floats:
    if _is_pandas(values):
        values = values.to_numpy(dtype=float, na_value=np.nan)
    array = np.asarray(values, dtype=float)
    return array[:, None] if array.ndim == 1 else array


def _aligned(y_true: Any, **others: Any) -> list[Floats]:
    """`y_true` and the others as arrays of shape (n_rows, n_targets)."""
    actual = _columns(y_true)
    if actual.ndim != 2 or np.isnan(actual).all() or np.isinf(actual).any():
        raise ValueError("y_true must have 1 or 2 dimensions, an observed value, and no inf.")
    arrays = [actual]
    for name, values in others.items():
        arrays.append(array := _columns(values))
        if array.shape != actual.shape:
            raise ValueError(f"{name} has shape {array.shape}, but y_true has {actual.shape}.")
        if _is_pandas(y_true) and _is_pandas(values):
            if not y_true.index.equals(values.index):
                raise ValueError(
                    f"y_true and {name} have different indexes. Use {name}.reindex(y_true.index) "
                    f"to match rows by label, or {name}.to_numpy() to match them by position."
                )
            _check_same_targets(y_true, values, name)
        if (np.isnan(array) & ~np.isnan(actual)).any():
            raise ValueError(f"{name} is NaN where y_true is observed. Leave those rows out.")
    return arrays


def _by_level(y_true: Any, y_pred: Any, levels: Floats) -> list[Any]:
    """The forecasts at each level, shaped like `y_true` and with any labels that they have."""
    if isinstance(y_pred, pd.DataFrame):
        given = y_pred.columns.get_level_values(-1)
        if any(isinstance(label, float) for label in given):
            if absent := [level for level in levels.tolist() if level not in given]:
                raise ValueError(f"y_pred has no column for the quantiles {absent}. Forecast them.")
            parts = [y_pred.loc[:, given == level] for level in levels]
            return [p.droplevel(-1, axis=1) if p.columns.nlevels > 1 else p for p in parts]
    values, shape = _columns(y_pred), (*_columns(y_true).shape, len(levels))
    if len(values) != shape[0] or values.size != np.prod(shape):
        raise ValueError(
            f"y_pred has shape {values.shape}, but needs a value for each of {shape[0]} rows, "
            f"{shape[1]} target(s) and {len(levels)} quantile(s)."
        )
    parts = list(np.moveaxis(values.reshape(shape), -1, 0))
    if not (_is_pandas(y_pred) and _is_pandas(y_true)):
        return parts
    return [pd.DataFrame(part, y_pred.index, getattr(y_true, "columns", None)) for part in parts]


def _check_same_targets(y_true: Any, other: Any, name: str) -> None:
    joint = all(isinstance(y, pd.DataFrame) and y.shape[1] > 1 for y in (y_true, other))
    if joint and not y_true.columns.equals(other.columns):
        raise ValueError(f"y_true and {name} have different columns. Use {name}[y_true.columns].")


def _times(y: Any) -> pd.Index:
    return y.index.get_level_values(time_level_of(y.index)) if _is_panel(y) else y.index


def _ids(y: Any) -> tuple[Ints, pd.Index]:
    """The number of each row's series in a panel, and the keys that those numbers stand for."""
    time = time_level_of(y.index)
    if any((codes < 0).any() for level, codes in enumerate(y.index.codes) if level != time):
        raise ValueError("Some series ids are missing. Drop those rows, or give them an id.")
    return y.index.droplevel(time).factorize()


def _series(y: Any) -> tuple[Ints, int]:
    """The number of each row's series, and how many there are."""
    if not _is_panel(y):
        return np.zeros(len(y), dtype=np.int64), 1
    series, ids = _ids(y)
    return series, len(ids)


def _same_series(y_true: Any, other: Any) -> Ints:
    """The series of each row of `other`, as `y_true` numbers them; -1 where it has no such."""
    if _is_panel(y_true) != _is_panel(other):
        raise ValueError("Give y_true and y_train the same kind of index: both panels, or neither.")
    if not _is_panel(other):
        return _series(other)[0]
    series, ids = _ids(other)
    return _ids(y_true)[1].get_indexer(ids)[series]


def _naive_errors(y_true: Any, y_train: Any, lag: int, n_targets: int) -> Floats:
    """The mean absolute change over `lag` steps of `y_train`, for each series of `y_true`."""
    _check_same_targets(y_true, y_train, "y_train")
    values, series = _columns(y_train), _same_series(y_true, y_train)
    if values.shape[1:] != (n_targets,) or np.isinf(values).any():
        raise ValueError(f"y_train must have the {n_targets} target(s) of y_true, and no inf.")
    order, owner, steps = _in_steps(y_train)
    panel = Panel.of_rows(owner, int(owner.max(initial=0)) + 1, steps, values[order], values[:, :0])
    earlier = rows_up_to(panel, owner, steps - lag) - 1
    paired = (
        (earlier >= panel.bounds[owner]) & (steps[earlier] == steps - lag) & (series[order] >= 0)
    )
    changes = np.abs(panel.y[paired] - panel.y[earlier[paired]])
    return _means(changes, series[order][paired], _series(y_true)[1])


def _in_steps(y: Any) -> tuple[Ints, Ints, Floats]:
    """The order of the rows by series and time, and then each one's series and step."""
    owner, n_series = _series(y)
    order = (
        np.lexsort((_times(y).factorize(sort=True)[0], owner))
        if _has_times(y)
        else np.arange(len(y))
    )
    if _has_times(y) and len(y) > n_series and y.index.is_unique:
        axis = Axis.of(_times(y))
        axis = replace(axis, codes=axis.codes[order], series=owner[order])
        timeline = Timeline.infer(axis)
        if timeline.calendar.regular:
            return order, owner[order], timeline.steps(axis, axis.series).round(1)
    return order, owner[order], np.arange(len(y), dtype=np.float64)


def _means(values: Floats, series: Ints, n_series: int) -> Floats:
    """Means that skip NaN, of shape (n_series, n_targets)."""
    means = np.full((n_series, values.shape[1]), np.nan)
    for mean, column in zip(means.T, values.T, strict=True):
        known = ~np.isnan(column)
        counts = np.bincount(series[known], minlength=n_series)
        sums = np.bincount(series[known], column[known], minlength=n_series)
        np.divide(sums, counts, out=mean, where=counts > 0)
    return means


def _mean_ratio(
    errors: Floats, scales: Floats, cause: str = "they are constant or too short"
) -> float:
    observed = ~np.isnan(errors)
    defined = observed & (scales > 0)
    if n_undefined := observed.sum() - defined.sum():
        warnings.warn(
            f"{n_undefined} of {observed.sum()} series are left out: {cause}, so there is "
            "nothing to scale their errors by.",
            UndefinedMetricWarning,
            stacklevel=3,
        )
    return float(np.mean(errors[defined] / scales[defined])) if defined.any() else float("nan")


mae_scorer = make_forecast_scorer(mean_absolute_error)
"""Minus the mean absolute error of the observed values."""

rmse_scorer = make_forecast_scorer(root_mean_squared_error)
"""Minus the root mean squared error of the observed values."""

smape_scorer = _ForecastScorer(smape, -1, {})
"""Minus :func:`smape`."""

wape_scorer = _ForecastScorer(wape, -1, {})
"""Minus :func:`wape`."""

nrmse_scorer = _ForecastScorer(nrmse, -1, {})
"""Minus :func:`nrmse`."""
