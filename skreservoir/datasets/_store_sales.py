"""A made-up chain's long table of daily sales."""

from numbers import Integral

import numpy as np
import pandas as pd
from sklearn.utils import check_random_state, check_scalar

from skreservoir.datasets._daily_demand import promotions, usual_rate

_STORES = {"Bonn": 1.0, "Kiel": 0.6, "Mainz": 0.8, "Ulm": 0.4}
_ITEMS = {"bread": 1.0, "cake": 0.25, "rolls": 0.7}
_PRICES, _SHARES_OF_WEEKS = (2.49, 2.29, 1.99), (0.7, 0.15, 0.15)
# By 100 * month + day. Shops are shut on the public holidays among them.
_EVENTS = {101: 0, 501: 0, 1003: 0, 1223: 1.5, 1224: 1.9, 1225: 0, 1226: 0, 1231: 1.4}


def make_store_sales(
    n_days: int = 1078,
    *,
    start: str | pd.Timestamp = "2022-01-03",
    random_state: int | np.random.RandomState | None = 0,
) -> pd.DataFrame:
    """Generate a long table of daily sales of three items in four stores.

    Each series is like that of :func:`make_daily_demand`, with promotions that add 35%. Its price
    changes by the week, with an elasticity of -1.5. The stores are shut on Germany's five public
    holidays of fixed date, and sell more before Christmas and the new year. A longer table with
    the same `start` and seed has the rows of the shorter one.

    Parameters
    ----------
    n_days : int, default=1078
        The length of each series. The default ends on 15 December 2024.
    start : str or Timestamp, default="2022-01-03"
        The first date.
    random_state : int, RandomState instance or None, default=0
        Seeds the prices, the promotions and the noise.

    Returns
    -------
    DataFrame
        With the columns ``date``, ``store``, ``item``, ``price``, ``promotion`` and ``sales``,
        sorted by date.

    Examples
    --------
    >>> make_store_sales(n_days=7).shape
    (84, 6)
    """
    check_scalar(n_days, "n_days", Integral, min_val=1)
    rng = np.random.default_rng(check_random_state(random_state).randint(2**31 - 1))
    dates, tables = pd.date_range(start, periods=n_days, freq="D"), []
    events = np.array([_EVENTS.get(day, 1) for day in 100 * dates.month + dates.day])
    for store, item in pd.MultiIndex.from_product([_STORES, _ITEMS]):
        price_rng, promotion_rng, level_rng, count_rng = rng.spawn(4)
        price = price_rng.choice(_PRICES, n_days // 7 + 1, p=_SHARES_OF_WEEKS).repeat(7)[:n_days]
        promotion = promotions(n_days, promotion_rng)
        rate = usual_rate(dates, level_rng) * _STORES[store] * _ITEMS[item] * events
        sales = count_rng.poisson(rate * (1 + 0.35 * promotion) * (price / _PRICES[0]) ** -1.5)
        columns = {"store": store, "item": item, "price": price, "promotion": 1 * promotion}
        tables.append(pd.DataFrame({"date": dates, **columns, "sales": sales}))
    return pd.concat(tables).sort_values("date", kind="stable", ignore_index=True)
