"""A made-up shop's daily sales."""

from numbers import Integral

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from sklearn.utils import Bunch, check_random_state, check_scalar

_WEEKDAY_FACTORS = np.array([0.92, 0.85, 0.88, 0.98, 1.22, 1.40, 0.75])
_HOLIDAYS = [101, 501, 815, 1101, 1225, 1226]  # 100 * month + day


def make_daily_demand(
    n_days: int = 730,
    *,
    start: str | pd.Timestamp = "2023-01-01",
    random_state: int | np.random.RandomState | None = 0,
) -> Bunch:
    """Generate daily unit sales, with promotions and holidays that are known ahead.

    Sales are Poisson counts. Their rate has a weekly and a yearly cycle, slow growth and a
    wandering level. A promotion lasts three days and adds 35%; a holiday takes off 45%.
    A longer series with the same `start` and seed begins with the shorter one.

    Parameters
    ----------
    n_days : int, default=730
        The length of the series.
    start : str or Timestamp, default="2023-01-01"
        The first date.
    random_state : int, RandomState instance or None, default=0
        Seeds the promotions and the noise.

    Returns
    -------
    Bunch
        ``target`` is a Series of shape (n_days,) indexed by date. ``data`` is a DataFrame on the
        same index, with the columns ``promotion`` and ``holiday``, each 0 or 1.

    Examples
    --------
    >>> demand = make_daily_demand(n_days=28)
    >>> demand.target.shape, list(demand.data.columns)
    ((28,), ['promotion', 'holiday'])
    """
    check_scalar(n_days, "n_days", Integral, min_val=1)
    seed = check_random_state(random_state).randint(2**31 - 1)
    promotion_rng, level_rng, count_rng = np.random.default_rng(seed).spawn(3)
    dates = pd.date_range(start, periods=n_days, freq="D", name="date")

    promotion = promotions(n_days, promotion_rng)
    holiday = np.isin(100 * dates.month + dates.day, _HOLIDAYS)
    rate = usual_rate(dates, level_rng) * (1 + 0.35 * promotion) * (1 - 0.45 * holiday)
    return Bunch(
        data=pd.DataFrame({"promotion": promotion, "holiday": holiday}, index=dates, dtype=int),
        target=pd.Series(count_rng.poisson(rate), index=dates, name="demand", dtype=float),
    )


def promotions(n_days: int, rng: np.random.Generator) -> np.ndarray:
    return np.asarray(lfilter(np.ones(3), 1, rng.random(n_days) < 1 / 25) > 0)


def usual_rate(dates: pd.DatetimeIndex, rng: np.random.Generator) -> np.ndarray:
    level = lfilter([1], [1, -0.95], rng.normal(0, 0.012, len(dates)))
    year = 1 + 0.15 * np.sin(2 * np.pi * (dates.day_of_year.to_numpy() - 100) / 365.25)
    rate = (200 + 0.05 * np.arange(len(dates))) * np.exp(level) * year
    return np.asarray(rate * _WEEKDAY_FACTORS[dates.day_of_week])
