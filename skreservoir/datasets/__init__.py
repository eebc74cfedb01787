"""Series to try the estimators on: generated ones, and one real set that is downloaded."""

from skreservoir.datasets._daily_demand import make_daily_demand
from skreservoir.datasets._dynamics import make_lorenz, make_mackey_glass, make_narma
from skreservoir.datasets._orders import fetch_daily_demand_orders
from skreservoir.datasets._spirals import make_spirals
from skreservoir.datasets._store_sales import make_store_sales

__all__ = [
    "fetch_daily_demand_orders",
    "make_daily_demand",
    "make_lorenz",
    "make_mackey_glass",
    "make_narma",
    "make_spirals",
    "make_store_sales",
]
