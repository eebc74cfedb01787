"""A long table as it comes: keys, dates, and known, static and past columns."""

import numpy as np
import pandas as pd


def sales(n_days=70, stores="abc"):
    rng = np.random.default_rng(0)
    days = pd.date_range("2024-01-01", periods=n_days)
    X = pd.MultiIndex.from_product([list(stores), days], names=["store", "date"]).to_frame(False)
    X["price"] = rng.uniform(2, 3, len(X))
    X["offer"] = rng.choice(["none", "flyer"], len(X), p=[0.8, 0.2])
    X["area"] = np.repeat(100 + 40 * np.arange(len(stores)), n_days)
    X["footfall"] = rng.normal(500, 50, len(X))
    week = np.array([1.1, 1.2, 1.1, 1.2, 1.3, 0.7, 0.4])[X["date"].dt.day_of_week]
    y = X["area"] * week * (1 + 0.5 * (X["offer"] == "flyer")) * 2.5 / X["price"]
    return X, (y * rng.normal(1, 0.03, len(X))).rename("sales")
