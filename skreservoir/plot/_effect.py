"""What holidays and regressors do to a forecast."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from skreservoir._data import queries
from skreservoir._data.columns import KNOWN
from skreservoir._data.queries import Query
from skreservoir._features.events import days_covered
from skreservoir._forecasting import wrappers
from skreservoir._forecasting.base import BaseForecaster, holiday_regions
from skreservoir._forecasting.components import usual_values
from skreservoir._time import dates
from skreservoir.plot import _reading, _style

_N_VALUES, _MOST_TICKS, _MOST_EVENTS = 25, 200, 30
# A day that has no name is shown if its lift is this share of the largest.
_NOTABLE = 0.15


class EffectDisplay:
    """The lift of each holiday, or the response to one regressor, such as demand against price.

    Make one with :meth:`from_estimator`.

    Parameters
    ----------
    effects : Series
        Under an index of numbers it is drawn as a curve, and otherwise as bars. Its name and that
        of its index label the axes.
    usual : label, optional
        The regressor's usual value.
    seen : array-like, optional
        Its values in the history, which are drawn as ticks.

    Attributes
    ----------
    ax_ : matplotlib Axes
    figure_ : matplotlib Figure
    """

    def __init__(self, effects: pd.Series, *, usual: Any = None, seen: Any = None) -> None:
        self.effects = effects
        self.usual = usual
        self.seen = seen

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        feature: Hashable = None,
        *,
        series: Hashable = None,
        target: Hashable = None,
        ax: Axes | None = None,
    ) -> Self:
        """Forecast one series with the other regressors at their usual values, and draw the effect.

        Parameters
        ----------
        estimator : forecaster
            It may be the last step of a Pipeline, or the best estimator of a search. Of a
            hierarchy, the forecaster of its items is drawn.
        feature : label, optional
            A regressor that is known ahead, as the forecaster itself sees it. The display is of
            the mean forecast over the next short season, with each value held throughout. By
            default it is of each holiday and event of the next year, over an ordinary such day.
        series, target : label, optional
            Which series of a panel, and which of joint targets, to draw. By default the first.
        ax : matplotlib Axes, optional
            Where to draw. By default, in a new figure.

        Returns
        -------
        EffectDisplay
        """
        model = _reading.forecaster_in(wrappers.inner_forecaster(estimator)[0])[0]
        history, position = model.history_, 0
        names, ids = history.targets.labels, history.timeline.ids
        target = _reading.choose(target, names, "target")
        if ids is not None:
            series = _reading.choose(series, ids, "series")
            position = int(history.timeline.positions([series])[0])
        if not history.calendar.regular:
            raise ValueError("Irregular times have no next steps. Use predict at your own times.")
        column, title = names.index(target), _reading.title(series, target)
        if feature is None:
            return cls(_lifts(model, position, column, title)).plot(ax)
        effects, usual, seen = _response(model, feature, position, column)
        effects.name = _titled("Forecast", title)
        return cls(effects, usual=usual, seen=seen).plot(ax)

    def plot(self, ax: Axes | None = None) -> Self:
        """Draw the display.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            Where to draw. By default, in a new figure.

        Returns
        -------
        self
        """
        effects, is_curve = self.effects, self.effects.index.dtype.kind in "iuf"
        self.ax_ = ax = _style.one_axes(ax, (7, 3.5 if is_curve else 1.1 + 0.27 * len(effects)))
        self.figure_ = ax.figure
        (self._draw_curve if is_curve else self._draw_bars)(ax)
        return self

    def _draw_curve(self, ax: Axes) -> None:
        effects = self.effects
        ax.plot(effects.index, effects, color=_style.FORECAST, lw=1.8)
        if self.usual is not None:
            height = np.interp(self.usual, effects.index, effects)
            ax.plot(self.usual, height, "o", color=_style.CONTRAST, label="Usual value")
        # Without its floor, an axis would make the slightest slope look steep.
        middle = (effects.min() + effects.max()) / 2
        span = max(np.ptp(effects), 0.2 * abs(effects.mean())) or 1
        low = min(effects.min() - span / 8, middle - span / 2)
        high = max(effects.max() + span / 20, middle + span / 2)
        ax.set_ylim(max(low, 0) if effects.min() > 0 else low, high)
        if self.seen is not None:
            ticks = np.unique(self.seen)
            ticks = ticks[:: len(ticks) // _MOST_TICKS + 1]
            style = {"color": _style.OBSERVED, "alpha": 0.5, "transform": ax.get_xaxis_transform()}
            ax.plot(ticks, np.full(len(ticks), 0.02), "|", label="Values seen", **style)  # type: ignore[arg-type]
        ax.set(xlabel=effects.index.name, ylabel=effects.name)
        _style.tidy(ax, legend=self.usual is not None or self.seen is not None)

    def _draw_bars(self, ax: Axes) -> None:
        effects, places = self.effects, np.arange(len(self.effects))
        bars = ax.barh(
            places, effects, 0.7, color=np.where(effects < 0, _style.CONTRAST, _style.FORECAST)
        )
        labels = [f"{each}{' (usual)' * (each == self.usual)}" for each in effects.index]
        signs = np.where((effects > 0) & (self.usual is None), "+", "")
        digits = 2 if self.usual is None else 3
        values = [s + _style.number(v, digits) for s, v in zip(signs, effects, strict=True)]
        ax.bar_label(bars, values, padding=3, fontsize="small")
        ax.set_yticks(places, labels)
        ax.set(xlabel=effects.name, ylabel=effects.index.name, ylim=(len(places) - 0.4, -0.6))
        ax.axvline(0, color=_style.OBSERVED, lw=0.8)
        ax.use_sticky_edges = bool(self.usual is not None)
        ax.margins(x=0.12)
        ax.spines[["top", "right", "left"]].set_visible(False)
        ax.tick_params(axis="y", length=0)


def _usual_steps(model: BaseForecaster, position: int, horizon: float) -> Query:
    query = queries.next_steps(model.history_, int(np.ceil(horizon)), np.array([position]))
    X = query.panel.by_row(usual_values(model.history_, query.panel))
    return replace(query, panel=replace(query.panel, X=X))


def _response(
    model: BaseForecaster, feature: Hashable, position: int, target: int
) -> tuple[pd.Series, Any, np.ndarray]:
    """The mean forecast by the feature's value, its usual value, and those that were seen."""
    history, known = model.history_, model.history_.columns.with_role(KNOWN)
    names = [column.name for column in known]
    if feature not in names:
        raise ValueError(f"{feature!r} is not among the regressors that are known ahead, {names}.")
    i = names.index(feature)
    panel = _usual_steps(model, position, max(model._short_seasons(), default=1)).panel
    usual, seen = panel.X[0, i], history.panel.shard(position, position + 1).X[:, i]
    # A series that has had one value still shares the effect that the others have shown.
    seen = seen if len(np.unique(seen[~np.isnan(seen)])) > 1 else history.panel.X[:, i]
    seen = seen[~np.isnan(seen)]
    values = np.unique(np.append(seen, usual))
    is_number = known[i].categories is None and not np.isin(values, (0, 1)).all()
    if is_number:
        values = np.union1d(np.linspace(values[0], values[-1], _N_VALUES), usual)
    elif len(values) > _MOST_EVENTS:
        values = np.sort(pd.Series(seen).value_counts().index[:_MOST_EVENTS])
    scenarios = (replace(panel, X=np.where(np.arange(len(names)) == i, v, panel.X)) for v in values)
    means = [model._points(each)[:, target].mean() for each in scenarios]
    if is_number:
        return pd.Series(means, pd.Index(values, name=feature)), usual, seen
    decoded = known[i].decoded(np.append(values, usual))
    *labels, usual = ("blank" if pd.isna(each) else str(each) for each in decoded)
    return pd.Series(means, pd.Index(labels, name=feature)), usual, seen


def _lifts(model: BaseForecaster, position: int, target: int, title: str) -> pd.Series:
    """By day, or by week for weekly rows; in percent unless an ordinary day may be negative."""
    calendar = model.calendar_
    if not (span := days_covered(calendar)):
        raise ValueError("Events need dates with a step of at most a week. Name a regressor.")
    query = _usual_steps(model, position, calendar.year or 0)
    parts = {name: values[:, target] for name, values in model._parts(query.panel).items()}
    rows = pd.DataFrame({"lift": parts.pop("events"), "ordinary": sum(parts.values())})
    days = rows.groupby(calendar.days(query.panel.time)).mean().query("ordinary != 0")
    in_percent = bool((days["ordinary"] > 0).all())
    lifts = 100 * days["lift"] / days["ordinary"] if in_percent else days["lift"]

    holidays = _holidays(model, position, np.add.outer(lifts.index, np.arange(span)))
    names = pd.Series(holidays, lifts.index, str)
    size = lifts.abs()
    is_shown = (names != "") | (size > max(_NOTABLE * size.max(), 1e-6 * days["ordinary"].std()))
    is_shown &= size.where(is_shown).rank(ascending=False, method="first") <= _MOST_EVENTS
    if not is_shown.any():
        raise ValueError(
            "The model has no event in the next year. Set holidays, or name a regressor."
        )
    period, form = ("day", "%a %d %b") if span == 1 else ("week", "week of %d %b")
    when = pd.to_datetime(lifts.index, unit="D").strftime(form)
    labels = [f"{name}, {day}" if name else day for name, day in zip(names, when, strict=True)]
    label = (
        f"Lift over an ordinary {period}, %" if in_percent else f"Lift over an ordinary {period}"
    )
    effects = pd.Series(lifts.to_numpy(), labels, name=_titled(label, title))
    return effects[is_shown.to_numpy()]


def _titled(label: str, title: str) -> str:
    return f"{label} ({title})" if title else label


def _holidays(model: BaseForecaster, position: int, covered: np.ndarray) -> list[str]:
    """The names of the series' holidays among each row of days."""
    codes, column = holiday_regions(model.holidays, model.history_)
    place = 0 if column is None else model.history_.modelled.static[position, column]
    found = dates.public_holidays(codes[int(place)], covered.ravel()) if place < len(codes) else []
    return [" and ".join(name for day, name in found if day in days) for days in covered.tolist()]
