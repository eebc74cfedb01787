"""A small model of each kind, and what a user would go on to do with it.

``python -m tests.saved.cases`` writes the files that the current format lacks. A file that is
there stays as it is, since it stands for the models that users have saved.
"""

import pickle
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import skreservoir as sr
from skreservoir._saving.state import FORMAT_VERSION
from skreservoir.exceptions import IdleParameterWarning

FOLDER = Path(__file__).parent


def noise(*shape):
    return np.random.RandomState(0).normal(size=shape)


def rows():
    index = pd.date_range("2024-03-01", periods=90, tz="Europe/Berlin")
    X = pd.DataFrame(noise(90, 2), index, ["wind", "load"])
    return X, X["wind"].rolling(3, min_periods=1).mean()


def shops():
    days = pd.bdate_range("2024-01-01", periods=60, name="date")
    index = pd.MultiIndex.from_product([["north", "south"], days], names=["shop", "date"])
    X = pd.DataFrame({"promotion": noise(120, 2)[:, 0] > 1}, index)
    y = 50 + 5 * np.tile(days.day_of_week, 2) + 10 * X["promotion"] + noise(120, 2)[:, 1]
    return X, y.rename("orders")


def long_table():
    X, y = shops()
    X = X.assign(item="bread", area=np.repeat([80, 120], 60), rain=noise(120))
    X["promotion"] = np.where(X["promotion"], "flyer", "none")
    return X.reset_index(), y.reset_index(drop=True)


def wave():
    index = pd.period_range("2000-01", periods=120, freq="M")
    return pd.DataFrame(index=index), pd.Series(np.sin(np.arange(120) / 3), index)


def predators():
    time = np.arange(240) / 4
    prey = pd.Series(np.sin(time + np.sin(time)) ** 3, time)
    return pd.DataFrame(index=time), prey + 0.02 * noise(240)


def labelled():
    X = noise(48, 16)
    return X, np.where(X[:, -1] > 0, "up", "down")


ODE = {"max_iter": 4, "n_members": 2, "hidden_units": 4, "early_stopping": False}
ODE |= {"latent_dim": 8, "scaling": "series"}
CASES = {
    "regressor": (lambda: sr.EchoStateRegressor(n_units=8, n_layers=2), rows),
    "two_stage_regressor": (lambda: sr.EchoStateRegressor(n_units=32), rows),
    "feedback_regressor": (lambda: sr.EchoStateRegressor(n_units=8, feedback=True), rows),
    "regressor_cv": (lambda: sr.EchoStateRegressorCV(n_units=8, cv=2), rows),
    "reservoir_transformer": (lambda: sr.ReservoirTransformer(n_units=8), rows),
    "nvar_transformer": (sr.NVARTransformer, rows),
    "classifier": (lambda: sr.EchoStateClassifier(n_units=8), labelled),
    "direct_forecaster": (lambda: sr.EchoStateForecaster(n_units=8, strategy="direct"), shops),
    "long_table": (
        lambda: sr.EchoStateForecaster(
            n_units=8, series_columns=["shop", "item"], past_features=["rain"], bounds=(0, 90)
        ),
        long_table,
    ),
    "recursive_forecaster": (
        lambda: sr.EchoStateForecaster(n_units=8, strategy="recursive", alpha=1e-4),
        wave,
    ),
    "latent_ode": (lambda: sr.LatentODEForecaster(**ODE), shops),
    "nonlinear_latent_ode": (lambda: sr.LatentODEForecaster(**ODE), predators),
    "textbook_latent_ode": (
        lambda: sr.LatentODEForecaster(dynamics="mlp", encoder_units=4, **ODE),
        wave,
    ),
    "seasonal_naive": (lambda: sr.SeasonalNaiveForecaster(series_columns="shop"), long_table),
    # Its steps are our own, since a file of scikit-learn's holds for one release of that alone.
    "hierarchy": (
        lambda: sr.HierarchicalForecaster(
            sr.EchoStateForecaster(n_units=8, series_columns="shop"), levels=[[], ["item"]]
        ),
        long_table,
    ),
    "forecast_pipeline": (
        lambda: sr.make_forecast_pipeline(sr.NVARTransformer(), sr.SeasonalNaiveForecaster()),
        shops,
    ),
    "ode_net": (lambda: sr.ODENetClassifier(latent_dim=4, max_iter=2), labelled),
    "image_ode_net": (
        lambda: sr.ODENetClassifier(latent_dim=4, max_iter=2, image_shape=(4, 4)),
        labelled,
    ),
}


def split(name):
    """The rows to fit on, to update with, and to ask about."""
    X, y = CASES[name][1]()
    series = X.index.get_level_values(0) if is_panel(X) else np.zeros(len(y))
    series = X["shop"].to_numpy() if "shop" in getattr(X, "columns", ()) else series
    left = pd.Series(series).groupby(series).cumcount(ascending=False).to_numpy()
    parts = left >= 10, (left < 10) & (left >= 5), left < 5
    return [(X[part], y[part]) for part in parts]


def is_panel(X):
    return isinstance(X, pd.DataFrame) and X.index.nlevels == 2


def fitted(name):
    with warnings.catch_warnings():
        # The cases keep the settings of the oldest files, though some have since fallen idle.
        warnings.simplefilter("ignore", IdleParameterWarning)
        return CASES[name][0]().fit(*split(name)[0])


def results(name, model):
    """What the model answers, before and after it takes in more rows."""
    _, (X, y), (X_next, _) = split(name)
    asking = ("predict_proba", "transform", "predict")
    ask = getattr(model, next(method for method in asking if hasattr(model, method)))
    answers = [ask(X)]
    if hasattr(model, "forecast"):
        model.update(X, y)
        answers += [model.forecast_quantiles(5, X_next), model.sample(5, X_next, n_paths=2)]
    elif hasattr(model, "partial_fit"):
        model.partial_fit(X, y)
    elif hasattr(model, "update"):
        model.update(X)
    return [np.asarray(answer) for answer in (*answers, ask(X_next))]


if __name__ == "__main__":
    for name in CASES:
        path = FOLDER / f"format_{FORMAT_VERSION}" / f"{name}.pkl"
        if not path.exists():
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(pickle.dumps((fitted(name), results(name, fitted(name)))))
