"""A backtest's forecasts, and how their error grows with the horizon."""

from collections.abc import Hashable
from numbers import Real
from typing import Any, Self

import pandas as pd
from matplotlib.axes import Axes

from skreservoir.model_selection import backtest
from skreservoir.plot import _reading, _style


class BacktestDisplay:
    """Each fold's forecast over the actual values, and the mean absolute error by step.

    Make one with :meth:`from_estimator` or :meth:`from_predictions`.

    Parameters
    ----------
    results : DataFrame
        The result of :func:`~skreservoir.model_selection.backtest`.
    series, target : label, optional
        Which series and target to draw. By default the first, with the errors of all series.

    Attributes
    ----------
    axes_ : ndarray of shape (2,)
        The matplotlib Axes of the forecasts and of the errors.
    figure_ : matplotlib Figure
    """

    def __init__(
        self, results: pd.DataFrame, *, series: Hashable = None, target: Hashable = None
    ) -> None:
        self.results = results
        self.series = series
        self.target = target

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        y: Any,
        *,
        series: Hashable = None,
        target: Hashable = None,
        ax: Any = None,
        **settings: Any,
    ) -> Self:
        """Run a backtest and draw it.

        Parameters
        ----------
        estimator, X, y
            As in :func:`~skreservoir.model_selection.backtest`.
        series, target : label, optional
            Which series and target to draw. By default the first, with the errors of all series.
        ax : pair of matplotlib Axes, optional
            Where to draw. By default, in a new figure.
        **settings
            ``cv``, ``refit``, ``quantiles`` and ``n_jobs`` for the backtest.

        Returns
        -------
        BacktestDisplay
        """
        return cls(backtest(estimator, X, y, **settings), series=series, target=target).plot(ax)

    @classmethod
    def from_predictions(
        cls,
        results: pd.DataFrame,
        *,
        series: Hashable = None,
        target: Hashable = None,
        ax: Any = None,
    ) -> Self:
        """Draw a backtest that has been run.

        Parameters
        ----------
        results : DataFrame
            The result of :func:`~skreservoir.model_selection.backtest`.
        series, target : label, optional
            Which series and target to draw. By default the first, with the errors of all series.
        ax : pair of matplotlib Axes, optional
            Where to draw. By default, in a new figure.

        Returns
        -------
        BacktestDisplay
        """
        return cls(results, series=series, target=target).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw the display.

        Parameters
        ----------
        ax : pair of matplotlib Axes, optional
            Where to draw. By default, in a new figure.

        Returns
        -------
        self
        """
        rows = self.results
        if "target" in rows and (self.target is not None or not _is_one_joint_series(rows)):
            rows = rows[rows["target"] == _reading.choose(self.target, rows["target"], "target")]
        series = _reading.choose(self.series, rows["series"], "series")
        drawn = rows[rows["series"] == series]
        pooled = rows if self.series is None and not _is_one_joint_series(rows) else drawn

        self.axes_ = _style.two_axes(ax, (10, 3.5), ncols=2, width_ratios=(5, 2))
        self.figure_ = self.axes_[0].figure
        _draw_folds(self.axes_[0], drawn)
        self.axes_[0].set_ylabel("" if series == 0 and len(drawn) == len(rows) else str(series))
        _draw_errors(self.axes_[1], pooled)
        return self


def _is_one_joint_series(rows: pd.DataFrame) -> bool:
    """Without a panel, the series are the targets, whose errors have different units."""
    return "target" in rows and rows["series"].equals(rows["target"])


def _draw_folds(ax: Axes, rows: pd.DataFrame) -> None:
    rows = rows.set_index("time")
    actual = rows["actual"].groupby(level=0).first()
    ax.plot(_style.positions(actual.index), actual, color=_style.OBSERVED, lw=1, label="Actual")
    levels = [column for column in rows if isinstance(column, Real)]
    label: str | None = "Forecast"
    for _, fold in rows.groupby("cutoff"):
        _style.draw_forecast(ax, fold["forecast"], fold[levels], label)
        label = None
    cutoffs = _style.positions(pd.Index(rows["cutoff"].unique()))
    upright = ax.get_xaxis_transform()
    ax.vlines(cutoffs, 0, 1, "0.6", ":", label="Cutoff", transform=upright, lw=0.8)
    _style.label_time_axis(ax, actual.index)
    _style.tidy(ax)


def _draw_errors(ax: Axes, rows: pd.DataFrame) -> None:
    errors = (rows["actual"] - rows["forecast"]).abs()
    by_step = errors.groupby(rows["step"]).mean()
    ax.bar(
        by_step.index, by_step, 0.8 if len(by_step) < 40 else 1, color=_style.FORECAST, alpha=0.7
    )
    n_series = rows["series"].nunique()
    label = f"All steps: {_style.number(errors.mean())}"
    ax.axhline(errors.mean(), color=_style.CONTRAST, label=label)
    ax.set_ylabel("Mean absolute error" + (f", {n_series:,} series" if n_series > 1 else ""))
    ax.margins(x=0.02)
    _style.label_count_axis(ax, "Steps ahead")
    _style.tidy(ax)
