"""The steps of a pipeline, made to keep the index, keys and times of the rows that pass through."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, clone
from sklearn.compose import ColumnTransformer
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.metaestimators import available_if

from skreservoir._forecasting import wrappers
from skreservoir._pipeline.branches import branches, output_names, passed_through
from skreservoir._pipeline.inputs import PipelineInputs
from skreservoir._time.axis import MISALIGNED, as_pandas


@dataclass(frozen=True)
class Call:
    """What the steps must know of the rows of one call.

    Attributes
    ----------
    keys : DataFrame
        The columns of keys and time, if any, on the index of X.
    probe : DataFrame or None
        The steps' output for other stand-ins in the columns that are unknown.
    """

    keys: pd.DataFrame
    inputs: PipelineInputs
    is_fit: bool = False
    probe: pd.DataFrame | None = None

    @classmethod
    def of(cls, X: pd.DataFrame, inputs: PipelineInputs, is_fit: bool = False) -> Call:
        return cls(X[[name for name in inputs.carried if name in X]], inputs, is_fit)

    def sequence_index(self) -> pd.Index:
        """The (keys, time) index by which a step with a state tells its sequences apart."""
        frame, index, time = self.keys, self.keys.index, self.inputs.time
        keys = [frame[name] for name in frame if name != time and name not in self.inputs.described]
        levels = [index.get_level_values(i) for i in range(index.nlevels)]
        levels = [level for level in levels if level.name not in frame]
        if time in frame:
            levels = [*(level for level in levels if level.name is not None), frame[time]]
        parts = [*keys, *levels]
        # Unnamed, since pandas refuses to group by a name that is both a level and a column.
        if len(parts) > 1:
            return pd.MultiIndex.from_arrays(parts, names=[None] * len(parts))
        return pd.Index(parts[0]).rename("time")


class IndexedStep(BaseEstimator):
    """Stands in for a transformer during one call, and gives its output the rows' index.

    The last one also puts the keys and the time back.
    """

    def __init__(self, step: Any, call: Call, is_last: bool) -> None:
        self.step = step
        self.call = call
        self.is_last = is_last

    def fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        shown = self._shown(X)
        if not self._is_idle(shown):
            self.step.fit(shown, self._target(shown, y), **params)
        return self

    @available_if(lambda self: hasattr(self.step, "fit_transform"))
    def fit_transform(self, X: Any, y: Any = None, **params: Any) -> Any:
        shown = self._shown(X)
        if self._is_idle(shown):
            return self._finished(X)
        return self._restored(
            self.step.fit_transform(shown, self._target(shown, y), **params), X, shown
        )

    def transform(self, X: Any, **params: Any) -> Any:
        shown = self._shown(X)
        if self._is_idle(shown):
            if getattr(self.step, "n_features_in_", 0):
                raise ValueError(f"X holds only times, but {self.step} was fitted with columns.")
            return self._finished(X)
        return self._restored(self.step.transform(shown, **params), X, shown)

    def update(self, X: Any, y: Any) -> None:
        if wrappers.keeps_state(self.step) and not self._is_idle(shown := self._shown(X)):
            wrappers.update(self.step, shown, self._target(shown, y))

    def get_metadata_routing(self) -> Any:
        return get_routing_for_object(self.step)

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __sklearn_clone__(self) -> IndexedStep:
        return IndexedStep(clone(self.step), self.call, self.is_last)

    def _shown(self, X: Any) -> Any:
        """X without the keys and the time, unless the step may want them."""
        keys, has_state = self.call.keys, wrappers.keeps_state(self.step)
        if has_state and issparse(X):
            X = pd.DataFrame(X.toarray(), keys.index)
        if not isinstance(X, pd.DataFrame) or not keys.shape[1]:
            return X
        hidden, blanked = self._spared(X)
        X = X.drop(columns=hidden) if hidden else X
        X = self.call.inputs.assigned(X, dict.fromkeys(blanked, np.zeros(len(X))))
        return X.set_axis(self.call.sequence_index()) if has_state else X

    def _spared(self, X: pd.DataFrame) -> tuple[list[Hashable], list[Hashable]]:
        """The keys that the step has no use for: those to leave out, and those to fill with 0.

        A ColumnTransformer may need their places, but cannot stack dates or text beside numbers.
        """
        step, keys = self.step, [name for name in self.call.keys if name in X]
        if isinstance(step, FrozenEstimator):
            return [key for key in keys if key not in getattr(step, "feature_names_in_", keys)], []
        if not isinstance(step, ColumnTransformer):
            return keys if _takes_all_columns(step) else [], []
        *named, remainder = branches(step, X)
        is_by_name = all(branch.is_by_name for branch in named)
        hidden = [key for key in keys if is_by_name and key in remainder.columns]
        used = {name for branch in (*named, remainder) if branch.acts for name in branch.columns}
        return hidden, [key for key in keys if key not in used and key not in hidden]

    def _target(self, shown: Any, y: Any) -> Any:
        index = self.call.keys.index
        if not isinstance(y, pd.Series | pd.DataFrame) or not isinstance(shown, pd.DataFrame):
            return y
        if shown.index.equals(index):
            return y
        if len(y) != len(index):
            raise ValueError(MISALIGNED)
        return y.set_axis(shown.index)

    def _is_idle(self, shown: Any) -> bool:
        """A scaler has nothing to do where X holds only times."""
        is_empty = isinstance(shown, pd.DataFrame) and not shown.shape[1]
        return is_empty and _takes_all_columns(self.step)

    def _restored(self, output: Any, X: Any, shown: Any) -> Any:
        index = self.call.keys.index
        output = as_pandas(output)
        if np.shape(output)[:1] != (len(index),):
            raise ValueError(
                f"{type(self.step).__name__} turned {len(index)} rows into the shape "
                f"{np.shape(output)}. A step must return a row for each row, and may leave NaN."
            )
        if issparse(output):
            if not self.is_last or self.call.inputs.roles is None:
                return output
            output = output.toarray()
        if isinstance(output, pd.Series | pd.DataFrame):
            output = _in_order(pd.DataFrame(output), getattr(shown, "index", None)).set_axis(index)
        elif np.ndim(output) <= 2:
            output = pd.DataFrame(output, index, copy=False)
            output = output.set_axis(self._names(shown, output.shape[1]), axis=1)
            output = output.infer_objects() if output.dtypes.eq(object).any() else output
        else:
            return output
        if isinstance(X, pd.DataFrame) and self.call.keys.shape[1]:
            output = self._with_spared(output, X, shown)
        return self._finished(output)

    def _with_spared(self, output: pd.DataFrame, X: pd.DataFrame, shown: Any) -> pd.DataFrame:
        """The keys that went round the step, or through it, are there again for the next."""
        hidden, blanked = self._spared(X)
        passed = [] if getattr(self.step, "remainder", None) == "drop" else hidden
        if blanked:
            copies = {i: c for i, c in passed_through(self.step, shown).items() if c in blanked}
            output = output.iloc[:, [i for i in range(output.shape[1]) if i not in copies]]
            passed = [*passed, *copies.values()]
        return output if self.is_last else output.assign(**{str(k): X[k].array for k in passed})

    def _finished(self, output: Any) -> Any:
        if not self.is_last:
            return output
        call = self.call
        if call.is_fit:
            call = self.call = replace(call, inputs=call.inputs.with_copies(output, call.keys))
        output = call.inputs.for_forecaster(output, call.keys)
        if call.is_fit:
            call.inputs.require_past_features(output)
        return output if call.probe is None else call.inputs.without_guesses(output, call.probe)

    def _names(self, shown: Any, n_columns: int) -> pd.Index:
        """The step's own names. Steps that saw numbered columns give numbered columns."""
        if isinstance(shown, pd.DataFrame) and not any(isinstance(c, str) for c in shown.columns):
            return pd.RangeIndex(n_columns)
        try:
            names = self.step.get_feature_names_out()
        except (AttributeError, ValueError, TypeError):
            is_split = isinstance(self.step, ColumnTransformer) and isinstance(shown, pd.DataFrame)
            names = output_names(self.step, shown) if is_split else []
        return pd.Index(names) if len(names) == n_columns else pd.RangeIndex(n_columns)


def _in_order(output: pd.DataFrame, index: pd.Index | None) -> pd.DataFrame:
    """Undo a step's sorting of the rows. An index that was reset says nothing of that."""
    if index is None or output.index.equals(index) or isinstance(output.index, pd.RangeIndex):
        return output
    if output.index.is_unique and output.index.nlevels == index.nlevels:
        rows = output.index.get_indexer(index)
        return output.iloc[rows] if (rows >= 0).all() else output
    return output


def _takes_all_columns(step: Any) -> bool:
    """Whether it is known to take every column for a feature, as a scaler does."""
    if isinstance(step, Pipeline):
        return all(_takes_all_columns(part) for _, part in step.steps)
    if isinstance(step, FeatureUnion):
        return all(_takes_all_columns(part) for _, part in step.transformer_list)
    if isinstance(step, FunctionTransformer):
        return isinstance(step.func, np.ufunc)
    if isinstance(step, FrozenEstimator):
        return _takes_all_columns(step.estimator)
    if isinstance(step, ColumnTransformer):
        return False
    return type(step).__module__.partition(".")[0] in ("sklearn", "skreservoir")
