import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from skreservoir import EchoStateForecaster
from skreservoir._data.panel import Panel, bounds_of
from skreservoir._echo_state.forecaster.direct.hourly import hourly_forecasts
from skreservoir._echo_state.forecaster.direct.windows import Queries


@pytest.fixture(scope="module")
def prices():
    """Each morning repeats the evening's last price, and each evening moves against it."""
    rng, n_days = np.random.default_rng(0), 500
    days = rng.normal(0, 1, (n_days, 24))
    days[:, -1] = rng.normal(0, 10, n_days)
    days[1:, :-1] += days[:-1, -1:] * np.where(np.arange(23) < 12, 1, -1)
    return pd.Series(100 + days.ravel(), pd.date_range("2022", periods=days.size, freq="h"))


def forecasts(values, origins, leads):
    panel = Panel(bounds_of([len(values)]), np.arange(len(values)) * 1.0, values, values[:, :0])
    queries = Queries(origins, origins + leads, leads)
    return hourly_forecasts(panel, values, np.empty((len(leads), 1, 0)), queries, 24, 1.0)[:, 0]


def test_each_time_of_day_has_its_own_weights(prices):
    values, leads = prices.to_numpy()[:, None], np.arange(1, 24)
    origins = np.full(23, len(values) - 25)
    expected = 100 + (values[origins, 0] - 100) * np.where(leads <= 12, 1, -1)
    assert_allclose(forecasts(values, origins, leads), expected, atol=1)


def test_a_forecast_sees_neither_later_rows_nor_other_queries(prices):
    values, origins, leads = prices.to_numpy()[:, None], np.array([2000, 9000]), np.array([30, 5])
    alone = forecasts(values[:2001], origins[:1], leads[:1])
    assert_allclose(forecasts(values, origins, leads)[:1], alone)


def test_too_few_days_give_no_forecast(prices):
    assert np.isnan(forecasts(prices.to_numpy()[:, None], np.array([300]), np.array([1]))).all()


def test_the_forecaster_gains_from_them(prices):
    def error(**settings):
        model, errors = EchoStateForecaster(**settings).fit(None, prices[:-240]), []
        for day in (prices[start:][:24] for start in range(-240, 0, 24)):
            errors.append((model.forecast(23) - day).abs().mean())
            model.update(None, day)
        return np.mean(errors)

    assert error() < 0.5 * error(n_units=0)
