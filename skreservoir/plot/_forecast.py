"""A forecast among the data that it came from."""

from collections.abc import Hashable, Sequence
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from skreservoir._data.queries import require_regressors
from skreservoir._forecasting import wrappers
from skreservoir._forecasting.base import BaseForecaster, quantile_levels
from skreservoir._pipeline.estimator import ForecastPipeline
from skreservoir._time.axis import Axis, is_time_index
from skreservoir._time.calendar import GRID_TOLERANCE
from skreservoir.plot import _reading, _style

_HISTORY_PER_FORECAST_ROW = 3
_MIN_HISTORY_ROWS = 60


class ForecastDisplay:
    """A forecast with its history, intervals, backcast and actual values.

    Make one with :meth:`from_estimator` or :meth:`from_predictions`.

    Parameters
    ----------
    forecast : Series
        Predicted values by time. Those before the history are drawn as a backcast.
    history, actual : Series, optional
        The training data, and the true values at the predicted times.
    quantiles : DataFrame, optional
        A column per level, on the index of `forecast`. Bands join them from the outside in.

    Attributes
    ----------
    ax_ : matplotlib Axes
    figure_ : matplotlib Figure
    """

    def __init__(
        self,
        forecast: pd.Series,
        *,
        history: pd.Series | None = None,
        actual: pd.Series | None = None,
        quantiles: pd.DataFrame | None = None,
    ) -> None:
        self.forecast = forecast
        self.history = history
        self.actual = actual
        self.quantiles = quantiles

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        y: Any = None,
        *,
        quantiles: Sequence[float] = (0.025, 0.1, 0.9, 0.975),
        series: Hashable = None,
        target: Hashable = None,
        ax: Axes | None = None,
    ) -> Self:
        """Predict with a fitted forecaster, and draw the result beside its training data.

        Parameters
        ----------
        estimator : forecaster
            It may be the last step of a Pipeline, or the best estimator of a search.
        X : int, pandas Index, dataframe or array
            A horizon, or what ``predict`` takes: times before, within or after the history.
        y : Series, DataFrame or array, optional
            The actual values for the rows of X.
        quantiles : sequence of float, default=(0.025, 0.1, 0.9, 0.975)
            The edges of the bands. Pass ``()`` for none.
        series, target : label, optional
            Which series of a panel, and which of joint targets, to draw. By default the first.
        ax : matplotlib Axes, optional
            Where to draw. By default, in a new figure.

        Returns
        -------
        ForecastDisplay
        """
        is_horizon = isinstance(X, Integral)
        given = _next_labels(estimator, X) if is_horizon else X
        model, rows = _reading.forecaster_in(estimator, given)
        history = model.history_
        ids, names = history.timeline.ids, history.targets.labels
        if is_horizon:
            query = model._future(X, rows, None)
        else:
            query = model._given_rows(wrappers.with_times(rows, _index(X, y)))
            require_regressors(query)
        column = names.index(_reading.choose(target, names, "target"))
        index, owners, number = query.index()[query.rows], query.panel.series[query.rows], 0
        if ids is not None:
            series = _reading.choose(series, ids[owners], "series")
            number = int(history.timeline.positions([series])[0])

        is_drawn = owners == number
        times = index[is_drawn].get_level_values(-1)
        results = model._results(query.panel)
        bands = [results.quantiles(quantile_levels(quantiles))] if len(quantiles) else []
        values = np.dstack([results.points(), *bands])[query.rows][is_drawn, column]
        past = history.modelled.shard(number, number + 1)
        past_times = history.timeline.index(past.series + number, past.time).get_level_values(-1)
        if y is not None:
            y = pd.Series(_actual(model, y, index)[is_drawn, column], times)
        return cls(
            pd.Series(values[:, 0], times, name=_reading.title(series, names[column])),
            history=pd.Series(past.y[:, column], past_times),
            actual=y,
            quantiles=pd.DataFrame(values[:, 1:], times, list(quantiles)),
        ).plot(ax)

    @classmethod
    def from_predictions(
        cls,
        forecast: pd.Series,
        *,
        history: pd.Series | None = None,
        actual: pd.Series | None = None,
        quantiles: pd.DataFrame | None = None,
        ax: Axes | None = None,
    ) -> Self:
        """Draw a forecast of one series, from any model.

        Parameters
        ----------
        forecast : Series
            Predicted values by time.
        history, actual : Series, optional
            The training data, and the true values at the predicted times.
        quantiles : DataFrame, optional
            A column per level, as from ``forecast_quantiles``.
        ax : matplotlib Axes, optional
            Where to draw. By default, in a new figure.

        Returns
        -------
        ForecastDisplay
        """
        return cls(forecast, history=history, actual=actual, quantiles=quantiles).plot(ax)

    def plot(self, ax: Axes | None = None) -> Self:
        """Draw the display. A long history is cut to the part near the predictions.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            Where to draw. By default, in a new figure.

        Returns
        -------
        self
        """
        forecast = _reading.by_time(self.forecast, "forecast")
        quantiles = pd.DataFrame(index=forecast.index)
        if self.quantiles is not None:
            if not self.quantiles.index.equals(self.forecast.index):
                raise ValueError("quantiles must have the same index as forecast.")
            quantiles = _reading.by_time(self.quantiles, "quantiles", pd.DataFrame)
        history = None if self.history is None else _reading.by_time(self.history, "history")
        actual = None if self.actual is None else _reading.by_time(self.actual, "actual")
        self.ax_ = ax = _style.one_axes(ax)
        self.figure_ = ax.figure

        parts = {"Forecast": np.ones(len(forecast), bool)}
        if history is not None and len(history):
            before, after = forecast.index < history.index[0], forecast.index > history.index[-1]
            parts = {"Backcast": before, "Fitted": ~before & ~after, "Forecast": after}
            _draw_history(ax, history, forecast.index)
            for edge, is_crossed in [(history.index[:1], before), (history.index[-1:], after)]:
                if is_crossed.any():
                    ax.axvline(_style.positions(edge)[0], color="0.6", lw=0.8, ls=":")
        parts = {name: rows for name, rows in parts.items() if rows.any()}
        label: str | None = ", ".join(parts).capitalize()
        for rows in parts.values():
            _style.draw_forecast(ax, forecast[rows], quantiles[rows], label)
            label = None
        if actual is not None:
            x, size = _style.positions(actual.index), 4 if len(actual) < 100 else 2
            ax.plot(x, actual, "o", color=_style.CONTRAST, markersize=size, label="Actual")
        ax.set_ylabel("" if forecast.name is None else str(forecast.name))
        _style.label_time_axis(ax, forecast.index)
        _style.tidy(ax)
        return self


def _next_labels(estimator: Any, horizon: int) -> pd.DataFrame | None:
    """The X that the steps of a ForecastPipeline get if its ``forecast`` is given none."""
    outer = wrappers.last_step(estimator, until="forecast")[0]
    return outer._next_labels(horizon, None) if isinstance(outer, ForecastPipeline) else None


def _index(*data: Any) -> pd.Index | None:
    """The first time index among `data`."""
    indexes = [each.index for each in data if isinstance(each, pd.Series | pd.DataFrame)]
    return next(filter(is_time_index, indexes), None)


def _actual(model: BaseForecaster, y: Any, index: pd.Index) -> np.ndarray:
    def places(times: pd.Index) -> tuple[np.ndarray, np.ndarray]:
        axis = Axis.of(times)
        series = model.history_.timeline.series_of(axis)
        return series, model.history_.timeline.steps(axis, series)

    values, own = model.history_.targets.read(model._as_target(y, "score")), _index(y)
    if len(values) != len(index) or not (
        own is None or np.allclose(places(own), places(index), rtol=0, atol=GRID_TOLERANCE)
    ):
        raise ValueError("y must have the rows of the forecast, in the same order.")
    return values


def _draw_history(ax: Axes, history: pd.Series, predicted: pd.Index) -> None:
    margin = max(_HISTORY_PER_FORECAST_ROW * len(predicted), _MIN_HISTORY_ROWS)
    first, last = history.index.searchsorted([predicted[0], predicted[-1]])
    history = history.iloc[max(first - margin, 0) : last + margin]
    x, seen = _style.positions(history.index), np.pad(history.notna(), 1)
    ax.plot(x, history, color=_style.OBSERVED, lw=1, label="History")
    alone = seen[1:-1] & ~seen[:-2] & ~seen[2:]  # A line needs two points to show.
    ax.plot(x[alone], history[alone], ".", color=_style.OBSERVED, markersize=3)
