"""The half of a forecaster that turns the user's X and y into panels."""

from numbers import Real
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted, validate_data

from skreservoir._base import Estimator
from skreservoir._data import assembly
from skreservoir._data.panel import Panel
from skreservoir._data.table import Table, first_label, numbered, read_table
from skreservoir._data.targets import Targets
from skreservoir._limits import MAX_HORIZON
from skreservoir._time.axis import Axis, as_pandas
from skreservoir._time.calendar import Calendar
from skreservoir._time.timeline import Timeline, off_grid, sort_rows, time_order
from skreservoir._typing import Floats, Ints

_USE_LATENT_ODE = "LatentODEForecaster works in continuous time."


class PanelReader(Estimator):
    """Learns the layout of the training data, and reads later data by it."""

    _needs_grid: ClassVar[bool]
    """Whether the model needs a row at every step, and can answer only at whole steps."""

    time_column: Any
    history_: Panel

    @property
    def calendar_(self) -> Calendar:
        return self.timeline_.calendar

    def _read_history(self, X: Any, y: Any) -> Panel:
        y = self._as_target(y, "fit")
        table = read_table(X, y, self.time_column, fitting=True)
        self.time_column_ = table.time_column
        self.targets_ = Targets.of(y)
        values = self.targets_.read(y)
        regressors = self._regressors(table, reset=True, needed=~np.isnan(values).all(axis=1))
        self.first_label_ = None if table.axis else first_label(y)
        axis, order = sort_rows(table.axis or numbered(table, y))
        self.timeline_: Timeline = Timeline.infer(axis)
        if self._needs_grid and not self.calendar_.regular:
            row = int(off_grid(self.timeline_.steps(axis, axis.series)).argmax())
            raise ValueError(
                f"The times are irregular, first at {axis.describe(row)}, but "
                f"{type(self).__name__} needs a common step. "
                f"Resample them, or note that {_USE_LATENT_ODE}"
            )
        values, regressors = values[order], regressors[order]
        self.regressor_scaling_ = _scaling(regressors, values)
        time = self._steps(axis, axis.series, whole=self.calendar_.regular)
        n_series = len(self.timeline_.phases)
        panel = assembly.panel_of(axis.series, n_series, time, values, self._scaled(regressors))
        return self._completed(panel)

    def _read_update(self, X: Any, y: Any) -> tuple[Panel, Ints]:
        """The longer history, and how many rows each series had before."""
        check_is_fitted(self)
        y = self._as_target(y, "update")
        if not len(y) and (X is None or not np.shape(X)[0]):
            return self.history_, self.history_.lengths
        table = read_table(X, y, self.time_column_)
        values = self.targets_.read(y)
        regressors = self._scaled(self._regressors(table, needed=~np.isnan(values).all(axis=1)))
        if table.axis is not None:
            self.timeline_ = self.timeline_.with_series_of(sort_rows(table.axis)[0])
        elif self.first_label_ is not None:
            expected = self.first_label_ + int(self.history_.last_time[0]) + 1
            if first_label(y) not in (None, 0, expected):
                raise ValueError(
                    f"Undated rows are the next steps, but y starts at row {first_label(y)} and "
                    f"the next row is {expected}. Pass the rows that follow, or give them times."
                )
        series, time = self._place(table)
        order = time_order(series, time)
        rows = time[order], values[order], regressors[order]
        later = assembly.panel_of(series[order], len(self.timeline_.phases), *rows)
        history, n_seen = assembly.extended(self.history_, later, self.timeline_)
        return self._completed(history), n_seen

    def _query(self, X: Any, y: Any = None) -> tuple[Panel, np.ndarray]:
        """The rows of X as a query, and where each lies in it. y may supply the dates."""
        check_is_fitted(self)
        if X is None and y is None:
            raise ValueError("X must say which times to predict. For the next ones, use forecast.")
        table = read_table(X, y, self.time_column_)
        regressors = self._scaled(self._regressors(table))
        series, time = self._place(table)
        self._check_reach(series, time)
        return assembly.query_of(series, self.history_.n_series, time, regressors)

    def _future(self, horizon: int, X: Any) -> Panel:
        """The query for the next `horizon` times of every series."""
        check_is_fitted(self)
        if not isinstance(horizon, Real) or horizon < 1 or horizon % 1:
            raise ValueError(
                f"horizon must be a positive number of steps, not {horizon!r}. "
                "For given times, use predict."
            )
        series, time = assembly.next_steps(self.history_, int(horizon))
        if not self.calendar_.regular:
            query = None if X is None else self._query(X)[0]
            if query is None or (query.lengths != horizon).any():
                raise ValueError(
                    "The training times are irregular, so there are no next steps. Pass "
                    f"{horizon} times for each series as X, or any times to predict."
                )
            return query
        if X is None:
            regressors = self._regressors(Table(None, None, len(time)))
        else:
            regressors = self._rows_at(self._query(X)[0], series, time)
        no_targets = np.empty((len(time), 0))
        return assembly.panel_of(series, self.history_.n_series, time, no_targets, regressors)

    def _index_of(self, panel: Panel) -> pd.Index:
        return self.timeline_.index(panel.series, panel.time)

    def _like_y(self, index: pd.Index, values: Floats) -> Any:
        return self.targets_.like_y(index, values)

    def _as_target(self, y: Any, method: str) -> Any:
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None. "
                f"The series is the second argument: call {method}(y.index, y)."
            )
        y = as_pandas(y)
        if isinstance(y, np.ma.MaskedArray):
            return np.ma.filled(y.astype(np.float64), np.nan)
        return y if isinstance(y, pd.Series | pd.DataFrame) else np.atleast_1d(np.asarray(y))

    def _regressors(self, table: Table, reset: bool = False, needed: Any = slice(None)) -> Floats:
        """The regressors as floats. They may be NaN outside the `needed` rows."""
        if table.regressors is None:
            if reset:
                self.n_features_in_ = 0
                self.__dict__.pop("feature_names_in_", None)
            elif self.n_features_in_:
                names = getattr(self, "feature_names_in_", range(self.n_features_in_))
                raise ValueError(
                    f"The model was fitted with the regressors {list(names)}, so X must give "
                    "their values at the times asked for."
                )
            return np.empty((table.n_rows, 0))
        if not reset and not self.n_features_in_:
            raise ValueError("The model was fitted without regressors, so X must hold only times.")
        values = validate_data(
            self, table.regressors, reset=reset, dtype=np.float64, ensure_all_finite="allow-nan"
        )
        missing = np.isnan(values[needed]).any(axis=0)
        if missing.any():
            names = getattr(self, "feature_names_in_", np.arange(len(missing)))
            raise ValueError(
                f"X contains NaN in the regressors {names[missing].tolist()}. They must be known "
                "wherever y is observed or asked for: fill them in, or drop those rows."
            )
        return values

    def _scaled(self, regressors: Floats) -> Floats:
        mean, scale = self.regressor_scaling_
        return np.nan_to_num(np.ascontiguousarray((regressors - mean) / scale), copy=False)

    def _place(self, table: Table) -> tuple[np.ndarray, Floats]:
        """The series and the time, in steps, of each row."""
        if table.axis is not None:
            series = self.timeline_.series_of(table.axis)
            return series, self._steps(table.axis, series, whole=self._needs_grid)
        if self.timeline_.ids is not None or not self.calendar_.regular:
            raise ValueError(
                "These rows carry no times, and a panel or an irregular series has no single run "
                "of next steps. Keep the index on X; in a Pipeline, call "
                'set_output(transform="pandas").'
            )
        return assembly.next_steps(self.history_, table.n_rows)

    def _steps(self, axis: Axis, series: np.ndarray, whole: bool) -> Floats:
        time = self.timeline_.steps(axis, series)
        if not whole:
            return time
        between = off_grid(time)
        if between.any():
            raise ValueError(
                f"{axis.describe(int(between.argmax()))} lies between the steps of the training "
                "data, or on a day or at an hour that it never has. Drop such rows, fit on data "
                f"that has such times, or note that {_USE_LATENT_ODE}"
            )
        return np.rint(time, out=time)

    def _completed(self, history: Panel) -> Panel:
        unobserved = np.logical_and.reduceat(np.isnan(history.y), history.bounds[:-1])
        if unobserved.any():
            series, target = np.argwhere(unobserved)[0]
            ids, names = self.timeline_.ids, self.targets_.names
            where = "" if ids is None else f" in series '{ids[series]}'"
            name = "y" if self.targets_.flat else f"Target {names[target] if names else target!r}"
            raise ValueError(f"{name} has no observation{where}: it is all NaN. Drop it.")
        if self.calendar_.regular and (self._needs_grid or self.calendar_.clock.dated):
            assembly.check_spans(history, self.timeline_)
        return assembly.on_grid(history) if self._needs_grid else history

    def _check_reach(self, series: np.ndarray, time: Floats) -> None:
        first, last = self.history_.first_time[series], self.history_.last_time[series]
        if self._needs_grid and (time < first).any():
            row = int(np.argmax(time < first))
            raise ValueError(
                f"{self.timeline_.describe(series[row], time[row])} is before the first training "
                "row. Split with TimeSeriesSplit; LatentODEForecaster can reach into the past."
            )
        # The step of irregular data is its median gap, which bursts make tiny.
        limit = MAX_HORIZON if self.calendar_.regular else np.maximum(MAX_HORIZON, last - first)
        distance = np.maximum(time - last, first - time)
        if (distance > limit).any():
            raise ValueError(
                f"X asks for a time {distance.max():,.0f} steps from the data, past the limit of "
                f"{MAX_HORIZON:,}. Check the times and their unit."
            )

    def _rows_at(self, given: Panel, series: Ints, time: Floats) -> Floats:
        """The regressors in `given` at the next steps, all of which it must have."""
        horizon = len(time) // given.n_series
        lead = given.time - self.history_.last_time[given.series]
        wanted = ~off_grid(lead) & (lead > 0.5) & (lead < horizon + 0.5)
        rows = np.full(len(time), -1)
        places = given.series * horizon + np.rint(lead).astype(np.int64) - 1
        rows[places[wanted]] = np.flatnonzero(wanted)
        if (rows < 0).any():
            row = int(np.argmax(rows < 0))
            raise ValueError(
                f"X has no row for {self.timeline_.describe(series[row], time[row])}, one of the "
                f"next {horizon} times. Add it, or use predict for the times that X has."
            )
        return given.X[rows]


def _scaling(regressors: Floats, y: Floats) -> tuple[Floats, Floats]:
    """Mean and scale over the observed rows. A constant column is scaled to zero."""
    if not regressors.shape[1] or np.isnan(y).all():
        return np.zeros(regressors.shape[1]), np.ones(regressors.shape[1])
    observed = regressors[~np.isnan(y).all(axis=1)]
    mean, scale = observed.mean(axis=0), observed.std(axis=0)
    return mean, np.where(scale > 1e-12 * np.abs(mean), scale, np.inf)
