"""From a long table of sales to next week's order, and the run that repeats it each night."""

import pickle
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.model_selection import TimeSeriesSplit

from skreservoir import (
    EchoStateForecaster,
    HierarchicalForecaster,
    SeasonalNaiveForecaster,
    datasets,
    metrics,
    plot,
)
from skreservoir.model_selection import backtest

PICTURE = Path(__file__).parents[1] / "docs" / "images" / "order_plan.png"
KEYS, DAYS, SERVICE_LEVEL = ["store", "item"], 14, 0.95


def planned(model):
    """The next days at the regular price, with three days of promotion on cake."""
    plan = model.future_frame(DAYS).assign(price=2.49)
    is_on = plan["date"].between("2024-12-19", "2024-12-21") & (plan["item"] == "cake")
    return plan.assign(promotion=is_on.astype(int))


def order(model, plan, stock):
    """Daily quantiles do not add up to the quantile of a total, but sampled paths do."""
    demand = model.sample(DAYS, plan).groupby(KEYS).sum().drop("all", level="item")
    return np.ceil(demand.quantile(SERVICE_LEVEL, axis=1) - stock).clip(lower=0).astype(int)


def main(picture=PICTURE):
    table = datasets.make_store_sales(1079)  # date, store, item, price, promotion, sales
    table, next_day = table[table["date"] < "2024-12-16"], table[table["date"] == "2024-12-16"]
    X, y = table.drop(columns="sales"), table["sales"]
    items = EchoStateForecaster(series_columns=KEYS, holidays="DE")
    model = HierarchicalForecaster(items, levels=[[], ["store"]])

    print("1. Does it beat last week's sales?")
    cv = TimeSeriesSplit(4, test_size=DAYS)
    for candidate in (SeasonalNaiveForecaster(series_columns=KEYS), model):
        folds = backtest(candidate, X, y, cv=cv, quantiles=[0.1, 0.9])
        error = metrics.wape(folds["actual"], folds["forecast"])
        inside = metrics.coverage(folds["actual"], folds[0.1], folds[0.9])
        print(f"{type(candidate).__name__}: WAPE {error:.1%}, the 80% band covers {inside:.0%}")

    print("\n2. What does the promotion bring?")
    plan = planned(model.fit(X, y))
    forecast = model.forecast(DAYS, plan)
    lift = forecast - model.forecast(DAYS, plan.assign(promotion=0))
    print(f"{lift.loc['all', 'all'].sum():,.0f} more cakes in the chain")

    print("\n3. Why these numbers? Each store's total, and the chain's, by part:")
    parts = model.explain(DAYS, plan).xs("all", level="item").groupby("store").sum()
    print(parts.assign(total=parts.sum(axis=1)).round().astype(int).to_string())
    display = plot.ComponentsDisplay.from_estimator(model, DAYS, plan, series=("Bonn", "cake"))
    display.figure_.savefig(picture, dpi=100)
    plt.close(display.figure_)

    print(f"\n4. The order that lasts {DAYS} days, {SERVICE_LEVEL:.0%} of the time:")
    stock = pd.Series(100, pd.MultiIndex.from_frame(table[KEYS].drop_duplicates()))
    print(order(model, plan, stock).unstack().to_string())
    saved = pickle.dumps(model)

    print("\n5. The next night, after one more day of sales:")
    model = pickle.loads(saved).update(next_day.drop(columns="sales"), next_day["sales"])
    print(order(model, planned(model), stock).unstack().to_string())


if __name__ == "__main__":
    main()
