"""A Pipeline that keeps the index through every step, and forecasts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import wraps
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from skreservoir._base import Estimator
from skreservoir._forecasting import wrappers
from skreservoir._forecasting.base import DEFAULT_QUANTILES
from skreservoir._pipeline.inputs import PipelineInputs, Roles
from skreservoir._pipeline.steps import Call, IndexedStep
from skreservoir._time.axis import as_pandas
from skreservoir._typing import Floats


def _if_final_has(name: str) -> Any:
    return available_if(lambda self: getattr(self.steps[-1][1], name) is not None)


def _fitting(name: str) -> Any:
    """Pipeline's method of this name, on steps that keep the index."""

    @wraps(getattr(Pipeline, name))
    def method(self: ForecastPipeline, X: Any, y: Any = None, **params: Any) -> Any:
        return self._fit_with(name, X, y, params)

    return method if name == "fit" else _like_pipeline(name)(method)


def _asking(name: str) -> Any:
    @wraps(getattr(Pipeline, name))
    def method(self: ForecastPipeline, X: Any, *args: Any, **params: Any) -> Any:
        return self._ask_with(name, X, *args, **params)

    return _like_pipeline(name)(method)


def _like_pipeline(name: str) -> Any:
    return available_if(lambda self: getattr(super(ForecastPipeline, self), name) is not None)


class ForecastPipeline(Pipeline, Estimator):
    """A ``Pipeline`` that keeps the index through every step, and has the forecaster's methods.

    Whatever a step returns, the next one gets a frame on the index of X, with the step's feature
    names. Only a sparse matrix stays as it is, up to the final step.

    The columns that the forecaster names in `series_columns` and `time_column` reach it as they
    were given, whether the steps drop, rename or change them. They go round scikit-learn's
    transformers, unless a ``ColumnTransformer`` picks them. Steps of your own see them.

    A later X may leave out static columns and `past_features`, as it may for the bare forecaster.

    Parameters
    ----------
    steps : list of (str, estimator)
        Transformers, and then a forecaster or any other estimator.
    transform_input : list of str, default=None
        Metadata to transform before a step gets it, as in ``Pipeline``.
    memory : str or joblib.Memory, default=None
        Where to cache the fitted transformers.
    verbose : bool, default=False
        Whether to print the time that each step took to fit.

    Attributes
    ----------
    named_steps : Bunch
        The steps by name.

    See Also
    --------
    make_forecast_pipeline : Names the steps for you.

    Examples
    --------
    >>> from sklearn.preprocessing import StandardScaler
    >>> from skreservoir import EchoStateForecaster, ForecastPipeline, datasets
    >>> demand = datasets.make_daily_demand()
    >>> X, y = demand.data, demand.target
    >>> pipeline = ForecastPipeline([("scale", StandardScaler()), ("model", EchoStateForecaster())])
    >>> pipeline.fit(X[:-14], y[:-14]).forecast(14, X[-14:]).index.equals(y.index[-14:])
    True
    """

    steps: list[tuple[str, Any]]
    _inputs: PipelineInputs | None = None
    # A slice without the forecaster still serves it.
    _roles: Roles | None = None

    fit = _fitting("fit")
    fit_transform = _fitting("fit_transform")
    fit_predict = _fitting("fit_predict")
    transform = _asking("transform")
    predict = _asking("predict")
    predict_proba = _asking("predict_proba")
    predict_log_proba = _asking("predict_log_proba")
    decision_function = _asking("decision_function")
    score_samples = _asking("score_samples")

    @_like_pipeline("score")
    def score(self, X: Any, y: Any = None, sample_weight: Any = None, **params: Any) -> float:
        """Transform X, and return the final step's ``score``."""
        return self._ask_with("score", _or_index_of(y, X), y, sample_weight, **params)

    @_if_final_has("forecast")
    def forecast(self, horizon: int, X: Any = None, *, series: Any = None) -> Any:
        """Transform X, and forecast the next `horizon` times as the final step does."""
        return self[-1].forecast(horizon, self._ahead(horizon, X, series), series=series)

    @_if_final_has("forecast_quantiles")
    def forecast_quantiles(
        self,
        horizon: int,
        X: Any = None,
        quantiles: Sequence[float] = DEFAULT_QUANTILES,
        *,
        series: Any = None,
    ) -> pd.DataFrame:
        """Transform X, and return the final step's quantiles of the next `horizon` times."""
        rows = self._ahead(horizon, X, series)
        return self[-1].forecast_quantiles(horizon, rows, quantiles, series=series)

    @_if_final_has("sample")
    def sample(
        self,
        horizon: int,
        X: Any = None,
        n_paths: int = 1000,
        random_state: Any = None,
        *,
        series: Any = None,
    ) -> pd.DataFrame:
        """Transform X, and draw the final step's paths of the next `horizon` times."""
        rows = self._ahead(horizon, X, series)
        return self[-1].sample(horizon, rows, n_paths, random_state, series=series)

    @_if_final_has("explain")
    def explain(self, horizon: int, X: Any = None, *, series: Any = None) -> pd.DataFrame:
        """Transform X, and split the forecast into parts. Regressors have the steps' names."""
        return self[-1].explain(horizon, self._ahead(horizon, X, series), series=series)

    @_if_final_has("predict_quantiles")
    def predict_quantiles(self, X: Any, quantiles: Sequence[float] = DEFAULT_QUANTILES) -> Floats:
        """Transform X, and return the final step's quantiles at its times."""
        return self[-1].predict_quantiles(self._final_rows(X), quantiles)

    @_if_final_has("latent_path")
    def latent_path(self, X: Any) -> Floats:
        """Transform X, and return the final step's latent state at its times."""
        return self[-1].latent_path(self._final_rows(X))

    @_if_final_has("vector_field")
    def vector_field(self, Z: ArrayLike) -> Floats:
        """The final step's rate of change of the latent states Z."""
        return self[-1].vector_field(Z)

    @_if_final_has("impute")
    def impute(self) -> Any:
        """The y of `fit` and `update`, with each missing value filled in by the final step."""
        return self[-1].impute()

    @_if_final_has("future_frame")
    def future_frame(self, horizon: int, *, series: Any = None) -> pd.DataFrame:
        """The X of the next `horizon` times, with the columns that the pipeline's `fit` saw.

        Keys, times and static columns are filled in, and the others are missing values.
        """
        seen = self[-1].future_frame(horizon, series=series)
        inputs = self._inputs
        if inputs is None or not self._n_transformers:
            return seen
        if inputs.dtypes is None:
            return pd.DataFrame(np.nan, seen.index, range(getattr(self, "n_features_in_", 0)))
        return inputs.future_frame(seen)

    @available_if(lambda self: any(wrappers.keeps_state(step) for _, step in self.steps))
    def update(self, X: Any, y: Any = None) -> Self:
        """Pass later rows to the final step, and to each transformer that keeps a state.

        The transformers are not fitted again. If any step refuses the rows, none is changed.
        """
        X = _or_index_of(y, X)
        if y is not None and not len(y):
            wrappers.update(self[-1], X, y)
            return self
        plain, X = self._prepared(X, is_query=False)
        inputs = self._inputs and self._inputs.with_static(X, y)
        wrappers.update(plain, X, y)
        self._inputs = inputs
        return self

    @_if_final_has("partial_fit")
    def partial_fit(self, X: Any, y: Any, **params: Any) -> Self:
        """Let the final step of a fitted pipeline learn from more rows, with `params`.

        The transformers are not fitted again, but those that keep a state move on.
        """
        plain, X = self._prepared(X, is_query=False)
        with wrappers.restored_on_error(self):
            self[-1].partial_fit(self._transformed(plain, X), y, **params)
            wrappers.update(Pipeline([*plain.steps[:-1], ("final", "passthrough")]), X, y)
        return self

    @_if_final_has("drop_series")
    def drop_series(self, ids: Any) -> Self:
        """Make the final step forget some series of a panel."""
        self[-1].drop_series(ids)
        if self._inputs is not None and self._inputs.static:
            self._inputs = self._inputs.only_series_of(self[-1].future_frame(1))
        return self

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        """The steps' names for their output. `input_features` may include the keys and the time."""
        if input_features is not None and self._inputs is not None:
            spared = set(self._inputs.carried) - set(getattr(self, "feature_names_in_", ()))
            input_features = [name for name in np.asarray(input_features) if name not in spared]
        return super().get_feature_names_out(input_features)

    def __getitem__(self, ind: Any) -> Any:
        part = super().__getitem__(ind)
        if isinstance(ind, slice) and not ind.indices(len(self))[0]:
            part._roles = self._forecaster_roles()
            if len(part) >= self._n_transformers:
                part._inputs = self._inputs
        return part

    def __sklearn_is_fitted__(self) -> bool:
        # A last transformer that had no columns to work on was never fitted.
        return super().__sklearn_is_fitted__() or (self._inputs is not None and self._transforms)

    @property
    def _transforms(self) -> bool:
        """Whether the last step is a transformer too."""
        last = self.steps[-1][1]
        return wrappers.is_skipped(last) or (
            hasattr(last, "transform") and not hasattr(last, "predict")
        )

    @property
    def _n_transformers(self) -> int:
        """The number of steps up to the last transformer that acts."""
        steps = self.steps if self._transforms else self.steps[:-1]
        return max(
            (i + 1 for i, (_, s) in enumerate(steps) if not wrappers.is_skipped(s)), default=0
        )

    def _plain(self, call: Call | None) -> Pipeline:
        """A Pipeline for one call, so that routing, caching and logging are scikit-learn's own."""
        plain, n = object.__new__(Pipeline), self._n_transformers
        plain.__dict__.update(self.__dict__, steps=list(self.steps))
        for i, (name, step) in enumerate(self.steps[:n]):
            if call is not None and not wrappers.is_skipped(step):
                plain.steps[i] = name, IndexedStep(step, call, is_last=i == n - 1)
        return plain

    def _fit_with(self, method: str, X: Any, y: Any, params: dict[str, Any]) -> Any:
        self._validate_params()
        self._validate_steps()
        if y is None and hasattr(self, "forecast"):
            raise ValueError("y is None. The series is the second argument: call fit(y.index, y).")
        inputs, call = PipelineInputs.of(None, None), None
        if self._n_transformers:
            X = _as_frame(_or_index_of(y, X))
            inputs = PipelineInputs.of(X, self._forecaster_roles()).with_static(X, y)
            call = Call.of(X, inputs, is_fit=True) if isinstance(X, pd.DataFrame) else None
        plain = self._plain(call)
        with wrappers.restored_on_error(self):
            result = getattr(plain, method)(X, y, **params)
        # With a cache, the fitted steps are copies.
        self.steps = [(n, s.step if isinstance(s, IndexedStep) else s) for n, s in plain.steps]
        self._inputs = plain[self._n_transformers - 1].call.inputs if call else inputs
        return self if result is plain else result

    def _forecaster_roles(self) -> Roles | None:
        return self._roles or Roles.of(self.steps[-1][1])

    def _ask_with(self, method: str, X: Any, *args: Any, **params: Any) -> Any:
        plain, X = self._prepared(X, is_query=method != "transform")
        return getattr(plain, method)(X, *args, **params)

    def _final_rows(self, X: Any) -> Any:
        """X as it arrives at the final step."""
        return self._transformed(*self._prepared(X, is_query=True))

    def _transformed(self, plain: Pipeline, X: Any) -> Any:
        for _, step in plain.steps if self._transforms else plain.steps[:-1]:
            X = X if wrappers.is_skipped(step) else step.transform(X)
        return X

    def _ahead(self, horizon: int, X: Any, series: Any) -> Any:
        X = self._next_labels(horizon, series) if X is None else X
        return None if X is None else self._final_rows(X)

    def _next_labels(self, horizon: int, series: Any) -> pd.DataFrame | None:
        """The keys and the times ahead, from which the steps may derive all regressors."""
        if self._inputs is None or self._inputs.dtypes is None:
            return None
        return self._inputs.labels_in(self[-1].future_frame(horizon, series=series))

    def _prepared(self, X: Any, is_query: bool) -> tuple[Pipeline, Any]:
        """The steps for this call, and X with the columns that it may leave out.

        A query never shows its past features to the steps, so that none can leak.
        """
        check_is_fitted(self)
        if not self._n_transformers:
            return self._plain(None), X
        if X is None:
            return self._final_alone(), X
        X = _as_frame(X)
        if not isinstance(X, pd.DataFrame):
            return self._plain(None), X
        inputs = self._inputs or PipelineInputs.of(X, self._forecaster_roles())
        has_only_labels = all(name in inputs.carried for name in X.columns)
        if inputs.dtypes is None:
            return (self._final_alone(), X) if has_only_labels else (self._plain(None), X)
        X = inputs.completed(X)
        call = Call.of(X, inputs)
        unknown = [name for name in inputs.stand_ins if is_query or name not in X]
        X, other = (inputs.with_stand_ins(X, unknown, which) for which in (0, 1))
        absent = [name for name in inputs.dtypes if name not in X]
        if not unknown and not absent:
            return self._plain(call), X
        try:
            probe = self._transformed(self._plain(call), other)
        except (ValueError, LookupError, AttributeError) as error:
            if not absent:
                raise
            if has_only_labels and is_query:
                # The final step knows whether it can do without regressors.
                return self._final_alone(), inputs.for_forecaster(X[[]], call.keys)
            raise ValueError(
                f"X lacks the columns {absent}, which the pipeline was fitted with. Give them or, "
                "if they cannot be known ahead, name them in past_features."
            ) from error
        return self._plain(replace(call, probe=probe) if unknown else call), X

    def _final_alone(self) -> Pipeline:
        return Pipeline(self.steps[-1:])


def _or_index_of(y: Any, X: Any) -> Any:
    if X is not None or y is None:
        return X
    return pd.DataFrame(index=y.index if isinstance(y, pd.Series | pd.DataFrame) else range(len(y)))


def _as_frame(X: Any) -> Any:
    """A bare index is a frame without columns."""
    X = as_pandas(X)
    if isinstance(X, pd.Index):
        # Unnamed integers are times as X itself, but row labels as its index.
        is_count = X.dtype.kind in "iu" and X.name is None
        return pd.DataFrame(index=X.rename("time") if is_count else X)
    return X


def make_forecast_pipeline(
    *steps: Any, memory: Any = None, transform_input: list[str] | None = None, verbose: bool = False
) -> ForecastPipeline:
    """Make a :class:`ForecastPipeline` whose steps are named after their classes, in lower case.

    Parameters
    ----------
    *steps : estimators
        Transformers, and then a forecaster or any other estimator.
    memory, transform_input, verbose
        As in :class:`ForecastPipeline`.

    Returns
    -------
    ForecastPipeline

    Examples
    --------
    >>> from sklearn.preprocessing import StandardScaler
    >>> from skreservoir import EchoStateForecaster, make_forecast_pipeline
    >>> list(make_forecast_pipeline(StandardScaler(), EchoStateForecaster()).named_steps)
    ['standardscaler', 'echostateforecaster']
    """
    named = make_pipeline(*steps).steps
    return ForecastPipeline(named, memory=memory, transform_input=transform_input, verbose=verbose)
