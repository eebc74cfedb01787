"""The half of a forecaster that turns the user's X and y into a history and queries."""

import warnings
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted, validate_data

from skreservoir._base import Estimator
from skreservoir._data import queries
from skreservoir._data.columns import KNOWN, Column
from skreservoir._data.history import Changes, History, frame_of
from skreservoir._data.queries import Query
from skreservoir._data.table import Table, labels, read_table
from skreservoir._data.targets import as_target
from skreservoir._time.calendar import Calendar
from skreservoir._typing import Bools, Ints
from skreservoir.exceptions import UnseenValueWarning


class PanelReader(Estimator):
    """Learns the layout of the training data, and reads later data by it."""

    _continuous: ClassVar[bool]
    """Whether the model takes any times, or needs a row at every step."""

    time_column: Any
    series_columns: Any
    past_features: Any
    history_: History

    @property
    def calendar_(self) -> Calendar:
        return self.history_.calendar

    def _trained_columns(self) -> list[Column]:
        """The known columns, with the categories that the model was trained on."""
        raise NotImplementedError

    def _read_history(self, X: Any, y: Any) -> History:
        y = self._as_target(y, "fit")
        table = read_table(X, y, self.time_column, labels(self.series_columns), fitting=True)
        if isinstance(table.covariates, np.ndarray) and isinstance(y, np.ndarray):
            _check_plain_array(table.covariates, y)
        self.n_features_in_ = 0
        self.__dict__.pop("feature_names_in_", None)
        if table.covariates is not None:
            validate_data(self, table.covariates, skip_check_array=True)
        return History.of(table, y, labels(self.past_features), self._continuous)

    def _read_update(self, X: Any, y: Any) -> tuple[History, Changes] | None:
        """None if there are no rows."""
        check_is_fitted(self)
        y = self._as_target(y, "update")
        if not len(y) and (X is None or not np.shape(X)[0]):
            return None
        table, given = self._read_table(X, y)
        return self.history_.updated(table, y, given)

    def _query(self, X: Any) -> Query:
        return _accepted(self._given_rows(X))

    def _scored_query(self, X: Any, y: Any) -> Query:
        """y may supply the times. Unknown series count as new, since KFold holds out whole ones."""
        check_is_fitted(self)
        table, given = self._read_table(X, y)
        history = self.history_.with_unseen_series(table, given)
        if history is not self.history_:
            warnings.warn(
                f"{history.panel.n_series - self.history_.panel.n_series} series of X were not in "
                "training, and are scored as new series with no history. To score forecasts from "
                f"a series' own past, split by date with {history.timeline.split_advice()}.",
                UnseenValueWarning,
                stacklevel=3,
            )
        return _accepted(queries.given_rows(history, table, given, self._trained_columns()))

    def _future(self, horizon: int, X: Any, series: Any) -> Query:
        """The next `horizon` times of `series`, or else of those in X, or else of all."""
        check_is_fitted(self)
        if X is None:
            query = queries.next_steps(self.history_, horizon, self._positions(series))
            self._require_regressors()
            return query
        given = self._given_rows(X)
        chosen = np.flatnonzero(given.panel.lengths) if series is None else self._positions(series)
        return _accepted(queries.next_steps_in(given, horizon, chosen))

    def _positions(self, series: Any) -> Ints:
        """Of the given series in the model's order, or of all."""
        if series is None:
            return np.arange(self.history_.panel.n_series)
        positions = np.unique(self.history_.timeline.positions(series))
        if not len(positions):
            raise ValueError("series is empty. Name at least one, or pass None for all.")
        return positions

    def _as_target(self, y: Any, method: str) -> Any:
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None. "
                f"The series is the second argument: call {method}(y.index, y)."
            )
        return as_target(y)

    def _given_rows(self, X: Any) -> Query:
        check_is_fitted(self)
        if X is None:
            raise ValueError("X must say which times to predict. For the next ones, use forecast.")
        table, given = self._read_table(X, None)
        return queries.given_rows(self.history_, table, given, self._trained_columns())

    def _locate(self, X: Any, y: Any = None) -> Table:
        """X split as in the fit."""
        layout, (*keys, time) = self.history_.layout, self.history_.timeline.names
        columns = [name for name in layout.in_columns if name != layout.time_column]
        keys = keys if None not in keys else columns
        return read_table(X, y, time if layout.time_column is None else layout.time_column, keys)

    def _read_table(self, X: Any, y: Any) -> tuple[Table, Bools]:
        """The table with all the covariates of the fit, and which of those X has."""
        table, columns = self._locate(X, y), self.history_.columns
        names, covariates = [column.name for column in columns.all], table.covariates
        if covariates is None:
            self._require_regressors()
            covariates = frame_of(table).reindex(columns=names)
            return replace(table, covariates=covariates), np.zeros(len(names), bool)
        if not names:
            raise ValueError("The model was fitted without regressors, so X must hold only times.")
        given = np.ones(len(names), bool)
        if isinstance(covariates, pd.DataFrame):
            completed = columns.completed(covariates)
            if completed is not covariates:
                covariates, given = completed, pd.Index(names).isin(covariates.columns)
        validate_data(self, covariates, reset=False, skip_check_array=True)
        return replace(table, covariates=covariates), given

    def _require_regressors(self) -> None:
        if known := self.history_.columns.with_role(KNOWN):
            raise ValueError(
                f"The model was fitted with the regressors {[column.name for column in known]}, so "
                "X must give their values at the times asked for."
            )


def _accepted(query: Query) -> Query:
    queries.require_regressors(query)
    for message in query.unseen:
        warnings.warn(message, UnseenValueWarning, stacklevel=4)
    return query


def _check_plain_array(X: np.ndarray, y: np.ndarray) -> None:
    """Bare arrays keep scikit-learn's contract, which has no NaN in `fit` unless `predict` has."""
    if X.dtype.kind in "biufc":
        X = check_array(X, ensure_all_finite="allow-nan", input_name="X")
        if np.isnan(X[~pd.isna(y).reshape(len(y), -1).all(axis=1)]).any():
            raise ValueError(
                "X contains NaN where y is observed. For regressors that are unknown in some "
                "rows, pass pd.DataFrame(X)."
            )
