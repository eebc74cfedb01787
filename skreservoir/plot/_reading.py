"""Finding what a display is asked to draw."""

from collections.abc import Hashable
from typing import Any

import pandas as pd
from sklearn.utils.validation import check_is_fitted

from skreservoir._forecasting import wrappers
from skreservoir._forecasting.base import BaseForecaster
from skreservoir._time.axis import as_times


def forecaster_in(estimator: Any, X: Any = None) -> tuple[BaseForecaster, Any]:
    """The fitted forecaster inside any searches and Pipelines, and X as it arrives there."""
    model, X = wrappers.last_step(estimator, X)
    if not isinstance(model, BaseForecaster):
        check_is_fitted(estimator)
        raise ValueError(
            f"{type(model).__name__} keeps no history. Pass a forecaster, or use from_predictions."
        )
    check_is_fitted(model)
    return model, X


def choose(wanted: Any, among: Any, what: str) -> Any:
    """`wanted`, or by default the first."""
    among = among.unique() if isinstance(among, pd.Index) else pd.Index(among).unique()
    if wanted is not None and wanted not in among:
        raise ValueError(f"There is no {what} {wanted!r}. The first are {among[:5].tolist()}.")
    return among[0] if wanted is None else wanted


def title(series: Hashable, target: Hashable) -> str:
    keys = series if isinstance(series, tuple) else (series,)
    names = [target if isinstance(target, str) else None, *keys]
    return ", ".join(str(name) for name in names if name is not None)


def by_time(data: Any, name: str, kind: Any = pd.Series) -> Any:
    if not isinstance(data, kind) or data.index.nlevels > 1:
        raise ValueError(
            f"{name} must be a {kind.__name__} indexed by time. Of a panel, pass .loc[series]."
        )
    return data.astype(float).set_axis(as_times(data.index)).sort_index()
