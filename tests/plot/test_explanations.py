import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import GridSearchCV, TimeSeriesSplit
from sklearn.preprocessing import FunctionTransformer

from skreservoir import (
    EchoStateForecaster,
    HierarchicalForecaster,
    datasets,
    make_forecast_pipeline,
)
from skreservoir.plot import ComponentsDisplay, EffectDisplay, ForecastDisplay


@pytest.fixture(scope="module")
def model():
    table = datasets.make_store_sales().query("store == 'Bonn'")
    model = EchoStateForecaster(series_columns=["store", "item"], holidays="DE")
    return model.fit(table.drop(columns="sales"), table["sales"])


def test_the_bars_are_the_parts_on_one_scale(model):
    future = model.future_frame(14).assign(price=2.49, promotion=1)
    display = ComponentsDisplay.from_estimator(model, 14, future, series=("Bonn", "cake"))
    parts, (top, *strips) = model.explain(14, future).loc["Bonn", "cake"], display.axes_
    assert_allclose(top.lines[0].get_ydata(), parts.sum(axis=1))
    drawn = {ax.get_ylabel(): [bar.get_height() for bar in ax.patches] for ax in strips}
    assert_allclose(np.reshape(drawn["promotion"], (2, 14)).sum(axis=0), parts["promotion"])
    assert "weekly season" in drawn
    assert "price" in strips[-1].get_xlabel()
    display.figure_.canvas.draw()
    units = [np.ptp(ax.get_ylim()) / ax.bbox.height for ax in display.axes_]
    assert_allclose(units, units[0], rtol=0.02)


@pytest.mark.parametrize("n_rows", [1, 200])
def test_many_parts_are_summed_and_fit_into_given_axes(n_rows):
    parts = pd.DataFrame(
        np.ones((n_rows, 1)) * np.arange(1.0, 12), columns=["level", *"abcdefghij"]
    )
    figure, (left, right) = plt.subplots(1, 2)
    display = ComponentsDisplay.from_predictions(parts, ax=left)
    assert [ax.get_ylabel() for ax in display.axes_[1:]] == [*"efghij", "4 others"]
    assert display.figure_ is figure
    assert right in figure.axes


def test_holidays_have_their_names_and_lifts(model):
    lifts = EffectDisplay.from_estimator(model).effects
    assert lifts["Christmas Day, Wed 25 Dec"] == pytest.approx(-100)
    assert lifts["Tue 24 Dec"] == pytest.approx(90, abs=20)
    assert abs(lifts["Good Friday, Fri 18 Apr"]) < 10


def test_the_response_to_price_has_its_elasticity(model):
    display = EffectDisplay.from_estimator(model, "price")
    prices, demand = display.ax_.lines[0].get_data()
    assert np.polyfit(np.log(prices), np.log(demand), 1)[0] == pytest.approx(-1.5, abs=0.2)
    assert display.usual == 2.49


def test_a_flag_gets_bars(model):
    ax = EffectDisplay.from_estimator(model, "promotion").ax_
    off, on = (bar.get_width() for bar in ax.patches)
    assert on / off == pytest.approx(1.35, abs=0.07)
    assert [label.get_text() for label in ax.get_yticklabels()] == ["0 (usual)", "1"]


def test_what_cannot_be_drawn_is_named(model):
    with pytest.raises(ValueError, match="'rain' is not among the regressors"):
        EffectDisplay.from_estimator(model, "rain")
    y = pd.Series(np.random.default_rng(0).normal(100, 1, 60), pd.date_range("2024", periods=60))
    with pytest.raises(ValueError, match="no event"):
        EffectDisplay.from_estimator(EchoStateForecaster().fit(y.index, y))


def test_a_horizon_alone_passes_through_steps_that_derive_regressors_from_dates():
    y = datasets.make_daily_demand(90).target
    step = FunctionTransformer(lambda X: X.assign(payday=X.index.day < 4))
    pipeline = make_forecast_pipeline(step, EchoStateForecaster(n_units=0))
    search = GridSearchCV(pipeline, {}, cv=TimeSeriesSplit(2, test_size=7)).fit(y.index, y)
    best = search.best_estimator_
    assert_allclose(ComponentsDisplay.from_estimator(search, 5).parts, best.explain(5))
    assert_allclose(ForecastDisplay.from_estimator(search, 5).forecast, best.forecast(5))


def test_the_effects_of_a_hierarchy_are_those_on_its_items():
    table = datasets.make_store_sales(90).query("store == 'Bonn'").drop(columns="store")
    model = HierarchicalForecaster(EchoStateForecaster(n_units=0, series_columns="item"))
    model.fit(table.drop(columns="sales"), table["sales"])
    whole, items = (EffectDisplay.from_estimator(m, "price") for m in (model, model.estimator_))
    assert_allclose(whole.effects, items.effects)
