"""Small series with known structure."""

import numpy as np
import pandas as pd

WEEK = np.array([12.0, 4.0, 0.0, -2.0, 6.0, -8.0, -12.0])


def weekly_signal(index):
    return 100 + WEEK[index.day_of_week]


def weekly(n=84, seed=0, noise=1.0, start="2024-01-01"):
    index = pd.date_range(start, periods=n, name="date")
    values = weekly_signal(index) + noise * np.random.default_rng(seed).normal(size=n)
    return pd.Series(values, index, name="orders")


def promoted(n=154, seed=0):
    """A weekly series that rises by 10 on promotion days."""
    y = weekly(n, seed, noise=0.5)
    rng = np.random.default_rng(seed + 1)
    X = pd.DataFrame({"promotion": rng.random(n) < 0.15, "price": rng.normal(5, 1, n)}, y.index)
    return X, y + 10 * X["promotion"].to_numpy()


def panel(**series):
    return pd.concat(series, names=["shop"])


def shops():
    return panel(a=weekly(74), b=3 * weekly(60, 1, start="2024-01-10"), c=weekly(40, 2) / 5)


def fit(model, y):
    return model.fit(y.index, y)


KEYS = ["store", "item"]


def sales_table(n=112):
    """Two stores by two items, with offers that lift sales by 10% and 30%."""
    parts = []
    for i, (store, item) in enumerate([("north", 1), ("north", 2), ("south", 1), ("south", 2)]):
        rng, sales = np.random.default_rng(i), (i + 1) * weekly(n, seed=i)
        offer = rng.choice(["none", "flyer", "display"], n, p=[0.7, 0.15, 0.15])
        sales *= 1 + 0.1 * (offer == "flyer") + 0.3 * (offer == "display")
        region, area = ("hills", 80) if store == "north" else ("coast", 120)
        columns = {"store": store, "item": item, "region": region, "area": area, "offer": offer}
        columns |= {"footfall": rng.normal(500, 20, n), "sales": sales}
        parts.append(pd.DataFrame(columns).reset_index())
    return pd.concat(parts, ignore_index=True)
