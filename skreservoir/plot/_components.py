"""The parts of a forecast."""

from collections.abc import Hashable
from typing import Any, Self

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from skreservoir._forecasting import wrappers
from skreservoir.plot import _reading, _style

_MOST_PARTS, _MOST_BARS = 7, 60
# A part under this share of the largest would be a flat line.
_VISIBLE = 0.02


class ComponentsDisplay:
    """A forecast over its level, and below them what each other part adds, all on one scale.

    Make one with :meth:`from_estimator` or :meth:`from_predictions`.

    Parameters
    ----------
    parts : DataFrame
        What ``explain`` gives for one series, indexed by time.
    name : str, optional
        What is forecast.

    Attributes
    ----------
    axes_ : ndarray of matplotlib Axes
        The forecast's, and then one for each part that is large enough to see.
    figure_ : matplotlib Figure
    """

    def __init__(self, parts: pd.DataFrame, *, name: str | None = None) -> None:
        self.parts = parts
        self.name = name

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        horizon: int,
        X: Any = None,
        *,
        series: Hashable = None,
        target: Hashable = None,
        ax: Axes | None = None,
    ) -> Self:
        """Explain the forecast of one series, and draw its parts.

        Parameters
        ----------
        estimator : forecaster
            Anything with ``explain``, or a Pipeline or a search that ends in one.
        horizon : int
            The number of steps.
        X : dataframe or array, optional
            The regressors at those times, if the model has any.
        series, target : label, optional
            Which series of a panel, and which of joint targets, to draw. By default the first.
        ax : matplotlib Axes, optional
            Whose place the axes take. By default, they fill a new figure.

        Returns
        -------
        ComponentsDisplay
        """
        model, X = wrappers.last_step(estimator, X, until="explain")
        if not hasattr(model, "explain"):
            raise ValueError(f"{type(model).__name__} has no explain. Pass a forecaster.")
        parts = model.explain(horizon, X, series=None if series is None else [series])
        if parts.columns.nlevels > 1:
            target = _reading.choose(target, parts.columns.get_level_values(0), "target")
            parts = parts[target]
        if parts.index.nlevels > 1:
            keys = parts.index.droplevel(-1)
            series, parts = keys[0], parts[keys.isin(keys[:1])]
            parts = parts.set_axis(parts.index.get_level_values(-1))
        return cls(parts, name=_reading.title(series, target)).plot(ax)

    @classmethod
    def from_predictions(
        cls, parts: pd.DataFrame, *, name: str | None = None, ax: Axes | None = None
    ) -> Self:
        """Draw the result of ``explain`` for one series, or its sum over several.

        Parameters
        ----------
        parts : DataFrame
            Indexed by time, with a column ``level`` and one for each other part.
        name : str, optional
            What is forecast.
        ax : matplotlib Axes, optional
            Whose place the axes take. By default, they fill a new figure.

        Returns
        -------
        ComponentsDisplay
        """
        return cls(parts, name=name).plot(ax)

    def plot(self, ax: Axes | None = None) -> Self:
        """Draw the display. Parts that are too small to see are named at its foot.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            Whose place the axes take. By default, they fill a new figure.

        Returns
        -------
        self
        """
        parts = _reading.by_time(self.parts, "parts", pd.DataFrame)
        if "level" not in parts:
            raise ValueError("parts has no column 'level'. Of joint targets, pass parts[target].")
        shown, hidden = _visible(parts.drop(columns="level"))
        x, forecast = _style.positions(parts.index), parts.sum(axis=1)
        limits = [_limits(shown[name], np.ptp(forecast)) for name in shown]
        span = max([np.ptp([forecast, parts["level"]]), *np.diff(limits).ravel()]) or 1
        self.axes_ = _style.stacked_axes(ax, [1.1, *(np.diff(limits).ravel() / span)])
        top, self.figure_ = self.axes_[0], self.axes_[0].figure

        marker = "o" if len(x) <= _MOST_BARS else ""
        top.plot(x, forecast, color=_style.FORECAST, marker=marker, ms=3, label="Forecast")
        top.plot(x, parts["level"], "--", color=_style.OBSERVED, lw=1.2, label="Level")
        middle = np.mean(top.get_ylim())
        top.set_ylim(middle - 0.55 * span, middle + 0.55 * span)
        top.set_ylabel(self.name or "")
        _style.tidy(top)
        for own, (name, values), ends in zip(self.axes_[1:], shown.items(), limits, strict=True):
            _draw_part(own, x, values.to_numpy())
            own.set_ylim(*ends)
            own.set_ylabel(_label(name, parts.index), rotation=0, ha="right", va="center")
        _style.label_time_axis(self.axes_[-1], parts.index)
        if hidden:
            names = ", ".join(_label(name, parts.index) for name in hidden)
            label = f"{self.axes_[-1].get_xlabel()}\nToo small to see: {names}".strip()
            self.axes_[-1].set_xlabel(label, fontsize="small", wrap=True)
        return self


def _visible(parts: pd.DataFrame) -> tuple[pd.DataFrame, list[Hashable]]:
    """The largest parts in their order, with one sum of the others; and those left out."""
    sizes = parts.abs().max()
    hidden = sizes.index[sizes <= _VISIBLE * sizes.max()]
    sizes = sizes.drop(hidden)
    if len(sizes) <= _MOST_PARTS:
        return parts[sizes.index], hidden.tolist()
    others = sizes.index[sizes.rank(ascending=False, method="first") >= _MOST_PARTS]
    shown = parts[sizes.index.drop(others)].copy()
    shown[f"{len(others)} others"] = parts[others].sum(axis=1)
    return shown, hidden.tolist()


def _limits(values: pd.Series, forecast_range: float) -> tuple[float, float]:
    """Around 0, and far enough apart for two ticks."""
    low, high = min(values.min(), 0), max(values.max(), 0)
    margin = max(0.08 * (high - low), (0.25 * forecast_range - (high - low)) / 2)
    return low - margin, high + margin


def _draw_part(ax: Axes, x: np.ndarray, values: np.ndarray) -> None:
    ax.axhline(0, color=_style.OBSERVED, lw=0.6)
    for side, color in (
        (np.maximum(values, 0), _style.FORECAST),
        (np.minimum(values, 0), _style.CONTRAST),
    ):
        if len(x) <= _MOST_BARS:
            ax.bar(x, side, 0.8 * np.diff(x).min() if len(x) > 1 else 0.8, color=color)
        else:
            ax.fill_between(x, side, step="mid", color=color, lw=0)
    _style.label_changes(ax.yaxis)
    _style.tidy(ax, legend=False)


def _label(name: Hashable, times: pd.Index) -> str:
    """Seasons of dated series get their everyday names."""
    x, length = _style.positions(times), str(name).removeprefix("season_")
    if length == str(name) or not length.replace(".", "", 1).isdigit():
        return str(name)
    if x.dtype.kind == "M" and len(x) > 1:
        days = float(length) * np.mean(np.diff(x) / np.timedelta64(1, "D"))
        for word, usual in {"daily": 1, "weekly": 7, "yearly": 365.25}.items():
            if abs(days / usual - 1) < 0.1:
                return f"{word} season"
    return f"season of {length}"
