"""The look that all displays share. It is set on each axes, never in matplotlib's defaults."""

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.ticker import MaxNLocator

OBSERVED = "0.3"
FORECAST = "C0"
CONTRAST = "C1"

# For ticks that are years, months, days, hours, minutes and seconds apart.
_TICKS = ["%Y", "%b", "%d %b", "%H:%M", "%H:%M", "%M:%S"]
_ROUND_TICKS = ["%Y", "%Y", "%d %b", "%d %b", "%H:%M", "%H:%M"]
_OFFSETS = ["", "%Y", "%Y", "%Y", "%d %b %Y", "%d %b %Y %H:%M"]


def one_axes(ax: Axes | None, size: tuple[float, float] = (8, 3.5)) -> Axes:
    return plt.subplots(figsize=size, layout="constrained")[1] if ax is None else ax


def two_axes(ax: Any, size: tuple[float, float], **layout: Any) -> np.ndarray:
    if ax is None:
        return plt.subplots(figsize=size, layout="constrained", **layout)[1]
    if np.size(ax) != 2:
        raise ValueError(f"This display draws on two axes, but ax has {np.size(ax)}.")
    return np.ravel(ax)


def stacked_axes(ax: Axes | None, heights: Sequence[float]) -> np.ndarray:
    """Over one time axis, in a new figure or in the place of `ax`."""
    if ax is None:
        figure = plt.figure(figsize=(8, min(1 + 1.9 * sum(heights), 11)), layout="constrained")
        grid: Any = figure.add_gridspec(len(heights), height_ratios=heights)
    else:
        grid = ax.get_subplotspec().subgridspec(len(heights), 1, height_ratios=heights)  # type: ignore[union-attr]
        ax.remove()
    return grid.subplots(sharex=True, squeeze=False)[:, 0]


def tidy(ax: Axes, legend: bool = True) -> None:
    """A light frame, and the legend above the axes, where it hides no data."""
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(axis="y", alpha=0.25)
    ax.set_axisbelow(True)
    if legend:
        ax.legend(
            loc="lower left",
            bbox_to_anchor=(0, 1),
            ncols=7,
            frameon=False,
            fontsize="small",
            borderaxespad=0,
            columnspacing=1.2,
            handlelength=1.5,
        )


def positions(times: pd.Index) -> np.ndarray:
    """Times as matplotlib can draw them: dates on the local clock, and durations in days."""
    if isinstance(times, pd.PeriodIndex):
        times = times.to_timestamp()
    if isinstance(times, pd.DatetimeIndex):
        times = times.tz_localize(None)
    if isinstance(times, pd.TimedeltaIndex):
        times = times / pd.Timedelta(days=1)
    return times.to_numpy()


def label_time_axis(ax: Axes, times: pd.Index) -> None:
    ax.margins(x=0.01)
    if isinstance(times, pd.DatetimeIndex | pd.PeriodIndex):
        locator = AutoDateLocator(minticks=3, maxticks=8)
        ax.xaxis.set_major_locator(locator)
        formatter = ConciseDateFormatter(locator, None, _TICKS, _OFFSETS, _ROUND_TICKS)
        ax.xaxis.set_major_formatter(formatter)
    elif isinstance(times, pd.TimedeltaIndex):
        ax.set_xlabel("Days")
    else:
        ax.set_xlabel("Time" if times.name is None else str(times.name))


def label_count_axis(ax: Axes, label: str) -> None:
    ax.set_xlabel(label)
    ax.xaxis.set_major_locator(MaxNLocator(8, steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))


def label_changes(axis: Axis) -> None:
    axis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], min_n_ticks=2))
    axis.set_major_formatter(lambda value, _: f"{value:+,.9g}" if value else "0")


def draw_forecast(
    ax: Axes, forecast: pd.Series, quantiles: pd.DataFrame, label: str | None
) -> None:
    """A line, and a band for each pair of quantile columns from the outside in."""
    x, levels = positions(forecast.index), sorted(quantiles.columns)
    ax.plot(x, forecast, color=FORECAST, lw=1.6, marker="o" if len(x) == 1 else "", label=label)
    n_bands = len(levels) // 2
    for number, (low, high) in enumerate(zip(levels[:n_bands], levels[::-1], strict=False)):
        ax.fill_between(
            x,
            quantiles[low],
            quantiles[high],
            color=FORECAST,
            alpha=0.25 * (number + 1) / n_bands,
            lw=4 if len(x) == 1 else 0,
            label=label and f"{100 * (high - low):.4g}% interval",
        )


def number(value: float, digits: int = 3) -> str:
    """`digits` significant digits, but never an exponent for an everyday large number."""
    is_large = 10**digits - 0.5 <= abs(value) < 1e9
    return f"{value:,.0f}" if is_large else f"{value:#.{digits}g}".rstrip(".")
