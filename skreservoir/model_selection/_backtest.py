"""Forecasts from a row of past cutoffs, beside what then happened."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import TimeSeriesSplit, check_cv
from sklearn.utils.parallel import Parallel, delayed
from tqdm import tqdm

from skreservoir._compat import safe_indexing
from skreservoir._data.table import labels, numbered, read_times
from skreservoir._data.targets import Targets
from skreservoir._forecasting import wrappers
from skreservoir._forecasting.base import BaseForecaster
from skreservoir._time.axis import Axis, as_pandas
from skreservoir._time.timeline import Timeline, repeats, time_order
from skreservoir._typing import Floats, Ints
from skreservoir.model_selection._split import (
    Fold,
    PanelTimeSeriesSplit,
    folds_by_time,
)


class _Round(NamedTuple):
    """The rows to learn from and to forecast; for each of the latter, its cutoff's row and step."""

    train: Ints
    test: Ints
    cutoff: Ints
    step: Ints


class _CountedParallel(Parallel):
    """Moves a bar as tasks finish. Not every backend can hand back its results one by one."""

    def __init__(self, progress: tqdm, n_jobs: int | None) -> None:
        super().__init__(n_jobs)
        self.progress = progress

    def print_progress(self) -> None:
        self.progress.update(self.n_completed_tasks - self.progress.n)


def backtest(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    cv: Any = 5,
    refit: bool = True,
    quantiles: Sequence[float] | None = None,
    n_jobs: int | None = None,
    verbose: int = 0,
) -> pd.DataFrame:
    """Forecast each test fold from the data before it, and list the results beside the actuals.

    Parameters
    ----------
    estimator : estimator
        Any regressor, Pipeline or search. It is cloned, and so left as it is. A frozen forecaster
        keeps its weights, and a copy of it is updated with each fold's training rows.
    X : pandas Index, dataframe, array of shape (n_samples, n_features) or None
        The times, the regressors, or both.
    y : Series, DataFrame or array of shape (n_samples,) or (n_samples, n_targets)
        The series.
    cv : int, splitter or iterable of (train, test), default=5
        A number or a ``TimeSeriesSplit`` cuts by time, as :class:`PanelTimeSeriesSplit` does.
        Other folds are used as given, and must test each series after its training rows.
    refit : bool, default=True
        Whether to train anew for each fold. If False, the model is trained on the first fold,
        and later training rows go to its ``update`` method, if it has one.
    quantiles : sequence of float, optional
        Levels to forecast as well. The estimator, or its last step, needs ``predict_quantiles``.
    n_jobs : int, optional
        The number of folds that are trained at once, when `refit` is True.
    verbose : int or bool, default=0
        Whether to show a bar that counts the finished folds, on standard error.

    Returns
    -------
    DataFrame
        A row per forecast, ordered by fold, series and time, with these columns:

        - ``series``: the id in a panel, a tuple for several keys; or else the name of the target.
        - ``target``: the name of the target. Only there if y has two dimensions.
        - ``cutoff``: the last time of the series that the model had seen.
        - ``time``: the time that was forecast.
        - ``step``: calendar steps from the cutoff, or rows if the times are irregular.
        - ``actual`` and ``forecast``.
        - One for each quantile, labelled by its level.

    Examples
    --------
    >>> from sklearn.dummy import DummyRegressor
    >>> y = pd.Series([1.0, 3.0, 5.0, 4.0], pd.date_range("2024", periods=4), name="sales")
    >>> backtest(DummyRegressor(), y.index, y, cv=TimeSeriesSplit(2, test_size=1))
      series     cutoff       time  step  actual  forecast
    0  sales 2024-01-02 2024-01-03     1     5.0       2.0
    1  sales 2024-01-03 2024-01-04     1     4.0       3.0
    """
    if not isinstance(refit, bool | np.bool_):
        raise ValueError(f"refit must be True or False, not {refit!r}.")
    if not isinstance(verbose, Integral | np.bool_) or verbose < 0:
        raise ValueError(f"verbose must be True, False or a whole number from 0, not {verbose!r}.")
    if y is None:
        raise ValueError("y is None. For a series alone, call backtest(estimator, y.index, y).")
    y = as_pandas(y)
    y = y if isinstance(y, pd.Series | pd.DataFrame) else np.asarray(y)
    X = pd.DataFrame(index=getattr(y, "index", range(len(y)))) if X is None else X
    levels = [] if quantiles is None else np.unique(np.asarray(quantiles, dtype=float)).tolist()
    time_column, keys = (
        _named(name, estimator, cv, X, y) for name in ("time_column", "series_columns")
    )
    table = read_times(X, y, time_column, keys)
    axis = table.axis or numbered(table, y)
    is_frozen = bool(wrappers.frozen_states(estimator))
    rounds = list(_rounds(_folds(cv, X, y, axis), axis, refit and not is_frozen))
    if not rounds:
        raise ValueError("cv gave no folds. A generator can be used once only: pass a list.")

    with tqdm(total=len(rounds), desc="Backtest", unit="fold", disable=not verbose) as progress:
        if refit and not is_frozen:
            results = _CountedParallel(progress, n_jobs)(
                delayed(_run)(clone(estimator), X, y, each, levels, True) for each in rounds
            )
        else:
            model = _caught_up(estimator, X, y, axis, rounds[0]) if is_frozen else clone(estimator)
            if is_frozen:
                rounds[0] = rounds[0]._replace(train=rounds[0].train[:0])
            results = []
            for each in rounds:
                results.append(_run(model, X, y, each, levels, not (is_frozen or results)))
                progress.update()
    test = np.concatenate([each.test for each in rounds])
    cutoff = np.concatenate([each.cutoff for each in rounds])
    rows = {
        "series": axis.series[test]
        if axis.ids is None
        else axis.ids.to_flat_index().take(axis.series[test]),
        "cutoff": axis.times.take(axis.codes[cutoff]),
        "time": axis.times.take(axis.codes[test]),
        "step": np.concatenate([each.step for each in rounds]),
    }
    actual = safe_indexing(y, test)
    return _tidy(pd.DataFrame(rows), actual, np.concatenate(results), levels, axis.ids is not None)


def _named(parameter: str, estimator: Any, cv: Any, X: Any, y: Any) -> Any:
    """The columns or levels that the splitter, or else a forecaster, names in `parameter`."""
    if getattr(cv, parameter, None) is not None:
        return getattr(cv, parameter)
    present = list(getattr(X, "columns", range(np.shape(X)[1]) if np.ndim(X) == 2 else ()))
    for index in (X, getattr(X, "index", None), getattr(y, "index", None)):
        present += index.names if isinstance(index, pd.Index) else []
    named = [v for v in wrappers.parameters_named(estimator, parameter)[0] if v is not None]
    return next((value for value in named if set(labels(value)) <= set(present)), None)


def _caught_up(estimator: Any, X: Any, y: Any, axis: Axis, first: _Round) -> Any:
    """A copy of an estimator with a frozen forecaster, at the cutoff of the first fold."""
    model = wrappers.last_step(estimator)[0]
    if not isinstance(model, BaseForecaster) or not isinstance(estimator, FrozenEstimator):
        raise ValueError(
            "Only a frozen forecaster, or a Pipeline around one that is frozen as a whole, can be "
            "moved to a cutoff. Pass the estimator without FrozenEstimator, with refit=False."
        )
    estimator, history = copy.deepcopy(estimator), model.history_
    ends = Axis.of(
        history.timeline.index(np.arange(history.panel.n_series), history.panel.last_time), -1
    )
    if ends.times[-1] > axis.times[axis.codes[first.cutoff].max()]:
        raise ValueError(
            f"The frozen model has seen rows up to {ends.times[-1]}, after the first cutoff. "
            "Fit it on earlier rows, or pass it without FrozenEstimator, with refit=False."
        )
    rows = first.train
    if not history.layout.in_index and not history.layout.in_columns:
        rows = rows[axis.times[axis.codes[rows]] > ends.times[-1]]  # Undated rows must be new.
    wrappers.update(estimator, safe_indexing(X, rows), safe_indexing(y, rows))
    return estimator


def _folds(cv: Any, X: Any, y: Any, axis: Axis) -> Iterable[Fold]:
    if cv is None or isinstance(cv, Integral):
        cv = TimeSeriesSplit(5 if cv is None else cv)
    if type(cv) in (TimeSeriesSplit, PanelTimeSeriesSplit):
        return folds_by_time(cv, axis, y)
    return check_cv(cv).split(X, y)


def _rounds(folds: Iterable[Fold], axis: Axis, refit: bool) -> Iterator[_Round]:
    """Each fold in time order. Without `refit`, only training rows that are new are kept."""
    order = np.arange(len(axis))[time_order(axis.series, axis.codes)]
    steps, seen = _steps(axis, order), np.zeros(len(axis), bool)
    for train_rows, test_rows in folds:
        in_train, in_test = np.zeros((2, len(axis)), bool)
        in_train[train_rows] = in_test[test_rows] = True
        if not in_train.any() or not in_test.any():
            raise ValueError("Every fold of cv needs training rows and test rows.")
        train, test = order[(in_train & (refit | ~seen))[order]], order[in_test[order]]
        seen = in_train if refit else seen | in_train

        known = order[seen[order]]
        latest = known[np.append(np.diff(axis.series[known]) != 0, True)]
        last_row = np.full(int(axis.series.max()) + 1, -1)
        last_row[axis.series[latest]] = latest
        cutoff = last_row[axis.series[test]]
        too_early = (cutoff < 0) | (axis.codes[test] <= axis.codes[cutoff])
        if too_early.any():
            raise ValueError(
                f"A fold tests {axis.describe(test[too_early.argmax()])}, which does not follow "
                "the training rows of its series. Use TimeSeriesSplit or PanelTimeSeriesSplit."
            )
        yield _Round(train, test, cutoff, steps[test] - steps[cutoff])


def _run(estimator: Any, X: Any, y: Any, fold: _Round, levels: list[float], fit: bool) -> Floats:
    train, test, _, steps = fold
    if fit:
        estimator.fit(safe_indexing(X, train), safe_indexing(y, train))
    elif len(train):
        wrappers.update(estimator, safe_indexing(X, train), safe_indexing(y, train))
    times = None if isinstance(y, np.ndarray) else y.index[test]
    return wrappers.forecast(estimator, safe_indexing(X, test), levels, times, steps)


def _steps(axis: Axis, order: Ints) -> Ints:
    """The place of each row on the calendar or, without a regular one, in its series."""
    in_order = axis.take(order)
    is_new_time = ~repeats(in_order.series, in_order.codes)
    timeline = Timeline.infer(in_order.take(is_new_time))
    if timeline.calendar.regular:
        return np.rint(timeline.steps(axis, axis.series)).astype(np.int64)
    steps = np.empty(len(axis), np.int64)
    steps[order] = np.cumsum(is_new_time)
    return steps


def _tidy(
    rows: pd.DataFrame, actual: Any, values: Floats, levels: list[float], is_panel: bool
) -> pd.DataFrame:
    """Repeat `rows` for each target, and add the actuals and the forecast `values`."""
    targets = Targets.of(actual)
    names = pd.Series([0 if label is None else label for label in targets.labels])
    row, target = np.divmod(np.arange(len(rows) * len(names)), len(names))
    frame = rows.take(row).reset_index(drop=True)
    if not is_panel:
        frame["series"] = names.array.take(target)
    if not targets.flat:
        frame.insert(1, "target", names.array.take(target))
    frame["actual"] = targets.read(actual).ravel()
    for label, column in zip(["forecast", *levels], values.reshape(len(frame), -1).T, strict=True):
        frame[label] = column
    return frame
