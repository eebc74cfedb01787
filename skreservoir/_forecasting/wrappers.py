"""Updates and quantiles through scikit-learn's wrappers, which pass on neither."""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import FeatureUnion, Pipeline

from skreservoir._compat import safe_indexing
from skreservoir._forecasting.base import BaseForecaster
from skreservoir._time.axis import as_pandas, is_time_index
from skreservoir._typing import Floats, Ints


def last_step(estimator: Any, X: Any = None, until: str | None = None) -> tuple[Any, Any]:
    """The estimator inside any searches and Pipelines, and X as it arrives there.

    A Pipeline that has the method `until` is not entered.
    """
    if isinstance(estimator, FrozenEstimator):
        return last_step(estimator.estimator, X, until)
    if _is_search(estimator):
        return last_step(estimator.best_estimator_, X, until)
    if isinstance(estimator, Pipeline) and not (until and hasattr(estimator, until)):
        if X is not None and hasattr(estimator, "_final_rows"):  # A ForecastPipeline.
            return last_step(estimator[-1], estimator._final_rows(X), until)
        for step in () if X is None else _transformers(estimator):
            X = step.transform(X)
        return last_step(estimator[-1], X, until)
    return estimator, X


def inner_forecaster(estimator: Any, X: Any = None) -> tuple[Any, Any]:
    """As `last_step`, but also inside a forecaster that wraps another, such as a hierarchy."""
    estimator, X = last_step(estimator, X)
    is_wrapper = hasattr(estimator, "forecast") and hasattr(estimator, "estimator_")
    return inner_forecaster(estimator.estimator_, X) if is_wrapper else (estimator, X)


def forecast(
    estimator: Any,
    X: Any,
    levels: Sequence[float],
    times: pd.Index | None = None,
    steps: Ints | None = None,
    with_points: bool = True,
) -> Floats:
    """The forecast, if `with_points`, and then its quantiles: (n_rows, n_targets, n_values).

    A forecaster takes undated rows for the very next steps, which they are not after a gap. So
    it is given `times`, the index of y, as in training; failing that, `steps` from its last row.
    """
    estimator, X = last_step(estimator, X)
    if isinstance(estimator, TransformedTargetRegressor):
        inner = forecast(estimator.regressor_, X, levels, None, steps, with_points)
        inner = np.moveaxis(inner, -1, 0)
        values = np.stack([estimator.transformer_.inverse_transform(each) for each in inner], -1)
        # A transform that falls, such as 1 / y, would turn the quantiles round.
        if (np.diff(values[..., int(with_points) :]) * np.diff(levels) < 0).any():
            raise ValueError("Quantiles need a target transform that rises with y.")
        return values

    if isinstance(inner_forecaster(estimator)[0], BaseForecaster):
        X = with_times(X, times)
    if isinstance(estimator, BaseForecaster):
        history = estimator.history_
        if steps is not None and estimator._locate(X).axis is None:
            later = history.panel.last_time[0] + steps
            X = with_times(X, history.timeline.index(np.zeros_like(steps), later).rename("time"))
    if len(levels) and not hasattr(estimator, "predict_quantiles"):
        raise ValueError(
            f"{type(estimator).__name__} has no predict_quantiles. Leave out `quantiles` and the "
            "scorers of quantiles, or use a forecaster."
        )
    parts = [(estimator.predict(X), 1)] if with_points else []
    if len(levels):
        parts.append((estimator.predict_quantiles(X, quantiles=levels), len(levels)))
    arrays = [np.asarray(part, np.float64).reshape(len(part), -1, n) for part, n in parts]
    return np.concatenate(arrays, axis=-1)


def with_times(X: Any, times: pd.Index | None) -> Any:
    if times is None or isinstance(X, pd.Index) or not is_time_index(times):
        return X
    return pd.DataFrame(as_pandas(X)).set_axis(times)


def update(estimator: Any, X: Any, y: Any) -> None:
    """Show later rows to every part of `estimator` that keeps a state, or else to none."""
    with restored_on_error(estimator):
        _update(estimator, X, y)


def _update(estimator: Any, X: Any, y: Any) -> None:
    if isinstance(estimator, FrozenEstimator):
        _update(estimator.estimator, X, y)
    elif _is_search(estimator):
        _update(estimator.best_estimator_, X, y)
    elif hasattr(estimator, "update"):
        takes_y = "y" in inspect.signature(estimator.update).parameters
        estimator.update(*((X, y) if takes_y else (X,)))
    elif not keeps_state(estimator):
        return
    elif isinstance(estimator, Pipeline):
        for step in _transformers(estimator):
            transformed = step.transform(X)  # From the state before these rows.
            _update(step, X, y)
            X = transformed
        _update(estimator[-1], X, y)
    elif isinstance(estimator, ColumnTransformer):
        for _, part, columns in estimator.transformers_:
            if keeps_state(part) and np.size(rows := safe_indexing(X, columns, axis=1)):
                _update(part, rows, y)
    elif isinstance(estimator, FeatureUnion):
        for _, part in estimator.transformer_list:
            _update(part, X, y)
    elif isinstance(estimator, TransformedTargetRegressor):
        values = estimator.transformer_.transform(np.reshape(np.asarray(y), (len(y), -1)))
        _update(estimator.regressor_, X, np.reshape(np.asarray(values), np.shape(y)))
    else:
        raise ValueError(
            f"Cannot update the estimators inside a {type(estimator).__name__}. Fit again or, in "
            "a backtest, use refit=True."
        )


@contextmanager
def restored_on_error(estimator: Any) -> Iterator[None]:
    """Put the attributes of all parts back if the block fails. Parts must rebind them."""
    before = [(part, vars(part).copy()) for part in _parts(estimator)]
    try:
        yield
    except BaseException:
        for part, attributes in before:
            part.__dict__ = attributes
        raise


def parameters_named(estimator: Any, *names: str) -> list[list[Any]]:
    """For each name, the values that it has in `estimator` and its parts, the last step first."""
    parts = [last_step(estimator)[0], *_parts(estimator)]
    return [
        [vars(part)[name] for part in parts if name in getattr(part, "__dict__", ())]
        for name in names
    ]


def frozen_states(estimator: Any) -> list[Any]:
    """The parts of `estimator` that keep a state, but that ``fit`` would leave as they are."""
    frozen = [part.estimator for part in _parts(estimator) if isinstance(part, FrozenEstimator)]
    return [part for part in frozen if keeps_state(part)]


def keeps_state(estimator: Any) -> bool:
    return any(
        hasattr(type(part), "update") and hasattr(part, "update") for part in _parts(estimator)
    )


def is_skipped(step: Any) -> bool:
    return step is None or isinstance(step, str)


def _parts(estimator: Any) -> Iterator[Any]:
    """`estimator`, and all those inside it, fitted or not. ``get_params`` has only the latter."""
    if not hasattr(estimator, "fit") or isinstance(estimator, type):
        return
    yield estimator
    for value in getattr(estimator, "__dict__", {}).values():
        if isinstance(value, BaseEstimator):
            yield from _parts(value)
        elif isinstance(value, list | tuple) and value and _is_named_step(value[0]):
            for named in filter(_is_named_step, value):
                yield from _parts(named[1])


def _is_named_step(value: Any) -> bool:
    return (
        isinstance(value, tuple | list)
        and len(value) > 1
        and (
            hasattr(value[1], "fit")
            or (is_skipped(value[1]) and value[1] in (None, "passthrough", "drop"))
        )
    )


def _is_search(estimator: Any) -> bool:
    """EchoStateRegressorCV does not count: it keeps the state, and only hands out copies."""
    return not hasattr(estimator, "update") and hasattr(estimator, "best_estimator_")


def _transformers(pipeline: Pipeline) -> list[Any]:
    return [step for _, step in pipeline.steps[:-1] if not is_skipped(step)]
