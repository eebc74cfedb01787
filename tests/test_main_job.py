"""What the library is for: tune in a Pipeline, forecast daily demand, and beat the baselines."""

import re
from functools import partial

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GridSearchCV, TimeSeriesSplit

from benchmarks.forecast_data import load
from examples import daily_demand, order_plan
from skreservoir import EchoStateForecaster, LatentODEForecaster, SeasonalNaiveForecaster, datasets
from skreservoir.model_selection import backtest

FORECASTERS = pytest.mark.parametrize("forecaster", [EchoStateForecaster, LatentODEForecaster])
LEAK_MAE_ON_ORDERS = 30_000


@pytest.fixture(params=["embedded", "orders", "bike_days"])
def demand(request):
    if request.param == "embedded":
        data = datasets.make_daily_demand()
        return data.data, data.target
    request.getfixturevalue("data_folder")
    return load(request.param).X, load(request.param).y


def mean_absolute_error(folds):
    return (folds["actual"] - folds["forecast"]).abs().mean()


def test_a_searched_pipeline_forecasts_a_dated_series(demand):
    X, y = demand
    pipeline = daily_demand.in_pipeline(EchoStateForecaster())
    search = GridSearchCV(
        pipeline,
        {"forecast__leak_rate": [0.1, 1.0], "forecast__alpha": [0.1, 10.0]},
        cv=TimeSeriesSplit(2, test_size=5),
        error_score="raise",
    ).fit(X[:-5], y[:-5])
    assert len(set(search.cv_results_["mean_test_score"])) == 4

    forecast = search.best_estimator_.forecast(5, X[-5:])
    assert isinstance(forecast, pd.Series)
    assert (forecast.name, list(forecast.index)) == (y.name, list(y.index[-5:]))
    np.testing.assert_allclose(forecast, search.predict(X[-5:]))


@FORECASTERS
@pytest.mark.parametrize("demand", ["embedded", "bike_days"], indirect=True)
def test_defaults_beat_the_seasonal_naive_forecast(forecaster, demand):
    X, y = demand
    folds, naive = (
        backtest(kind(), X, y, cv=TimeSeriesSplit(13, test_size=14), refit=False)
        for kind in (forecaster, SeasonalNaiveForecaster)
    )
    assert mean_absolute_error(folds) < mean_absolute_error(naive)


@FORECASTERS
@pytest.mark.parametrize("demand", ["orders"], indirect=True)
def test_the_real_orders_are_forecast_without_the_columns_that_add_up_to_them(forecaster, demand):
    folds = backtest(forecaster(), *demand, cv=TimeSeriesSplit(6, test_size=5))
    assert LEAK_MAE_ON_ORDERS < mean_absolute_error(folds) < folds["actual"].mean()


def test_the_demo_prints_its_errors_and_saves_its_picture(tmp_path, monkeypatch, capsys):
    plt.switch_backend("agg")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(daily_demand, "N_FOLDS", 2)
    briefly_trained = partial(LatentODEForecaster, max_iter=3)
    monkeypatch.setattr(daily_demand, "LatentODEForecaster", briefly_trained)
    errors = daily_demand.main()
    assert errors.idxmax() == "Seasonal naive"
    assert f"{errors['Latent ODE']:.1f}" in capsys.readouterr().out
    assert plt.imread("demo.png").std() > 0


def test_the_worked_example_runs_from_a_table_to_an_order(tmp_path, capsys):
    plt.switch_backend("agg")
    order_plan.main(tmp_path / "parts.png")
    naive, ours = map(float, re.findall(r"WAPE ([\d.]+)%", capsys.readouterr().out))
    assert ours < naive / 2
    assert (tmp_path / "parts.png").exists()
