"""The parts of a forecast add up to it, and are those that made the series."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal, assert_index_equal

from skreservoir import EchoStateForecaster, LatentODEForecaster
from tests.forecasting.shop import KINDS, WEEK, ahead, fitted, noisy, usual

HORIZON = 50
FIXED_HOLIDAYS = [(1, 1), (5, 1), (10, 3), (12, 25), (12, 26)]


def known_parts(multiplies):
    rng, days = np.random.default_rng(0), pd.date_range("2021-01-01", "2024-05-31", name="date")
    t = np.arange(len(days))
    X = pd.DataFrame(
        {
            "offer": rng.choice(["none", "flyer"], len(days), p=[0.85, 0.15]),
            "price": rng.choice([2, 2.2, 2.4, 2.6, 2.8], len(days)),
            "noise": rng.normal(size=len(days)),
        },
        days,
    )
    parts = {
        "level": 200 + 0.03 * t,
        "season_7": (WEEK - 100)[days.day_of_week],
        "season_365.25": 25 * np.sin(2 * np.pi * t / 365.25),
        "events": -70.0 * pd.MultiIndex.from_arrays([days.month, days.day]).isin(FIXED_HOLIDAYS),
        "offer": 40.0 * (X["offer"] == "flyer"),
        "price": -50 * (X["price"] - 2.4),
        "noise": 0.0,
        "dynamics": 0.0,
    }
    parts = pd.DataFrame(parts, days)
    for i, name in enumerate(parts.columns[1:] if multiplies else ()):
        parts[name] *= parts.iloc[:, : i + 1].sum(axis=1) / 200
    return X, parts, parts.sum(axis=1) + rng.normal(0, 5, len(days))


@pytest.fixture(scope="module", params=[(k, m) for k in KINDS for m in (False, True)], ids=str)
def made_up(request):
    X, parts, y = known_parts(request.param[1])
    model = KINDS[request.param[0]]().fit(X[:-HORIZON], y[:-HORIZON])
    return model, X[-HORIZON:], parts[-HORIZON:]


def test_each_part_is_recovered_within_the_noise(made_up):
    model, X, truth = made_up
    parts = model.explain(HORIZON, X)
    assert list(parts) == list(truth)
    assert ((parts - truth) ** 2).mean().max() < 5**2
    assert_allclose(parts.loc["2024-05-01", "events"], truth.loc["2024-05-01", "events"], rtol=0.25)


def test_the_parts_add_up_whatever_the_horizon(made_up):
    model, X, _ = made_up
    parts, forecast = model.explain(HORIZON, X), model.forecast(HORIZON, X)
    assert_index_equal(parts.index, forecast.index)
    assert_allclose(parts.sum(axis=1), forecast, rtol=1e-9)
    assert_frame_equal(model.explain(3, X), parts[:3], rtol=0, atol=1e-3, check_freq=False)


def test_a_lone_change_is_its_what_if(made_up):
    model, X, _ = made_up
    median = np.quantile(model.history_.panel.X[:, 2], 0.5, method="lower")
    plain = X.assign(offer="none", price=2.4, noise=median)
    offered = plain.assign(offer=X["offer"])
    lift = model.forecast(HORIZON, offered) - model.forecast(HORIZON, plain)
    parts = model.explain(HORIZON, offered)
    assert_allclose(parts["offer"], lift, atol=1e-2)
    assert_array_equal(parts[["price", "noise"]], 0)


def test_a_closed_day_is_put_down_to_its_cause(kind):
    signal = usual("2021-01-01", "2023-12-31")
    is_open = np.random.default_rng(0).random(len(signal)) > 0.03
    is_open[-3] = False
    X = pd.DataFrame({"open": is_open}, signal.index)
    is_christmas = (signal.index.month == 12) & (signal.index.day == 25)
    signal *= is_open & (signal.index.day_of_week < 6) & ~is_christmas
    model = fitted(kind, signal, "2023-12-17", X, holidays="DE")
    parts = model.explain(14, ahead(X, "2023-12-17"))
    for day, cause in {"12-24": "season_7", "12-25": "events", "12-29": "open"}.items():
        row = parts.loc[f"2023-{day}"]
        assert row.sum() == pytest.approx(0, abs=1e-9)
        assert row[cause] == pytest.approx(-row["level"], rel=0.5)
    assert_allclose(parts["level"], WEEK[:6].sum() / 7, rtol=0.05)


def test_a_leading_indicator_has_its_own_part(kind):
    rng, days = np.random.default_rng(0), pd.date_range("2023", periods=403)
    X = pd.DataFrame({"visits": rng.normal(size=403), "rain": rng.normal(size=403)}, days)
    effect = 10 * X["visits"].shift(3, fill_value=0)
    y = 100 + effect + rng.normal(size=403)
    model = kind(past_features=["visits", "rain"]).fit(X[:400], y[:400])
    parts = model.explain(3)
    assert_allclose(parts["visits"], effect[400:], atol=2.5)
    assert_allclose(parts["rain"], 0, atol=1e-9)
    assert_allclose(parts.sum(axis=1), model.forecast(3))


def test_panels_joint_targets_new_series_and_bounds(kind):
    shop = usual("2024-01-01", "2024-05-19")
    units = pd.concat(
        {name: size * noisy(shop, size) for name, size in [("a", 1), ("b", 2), ("c", 3)]}
    )
    units.loc["c"] = np.nan
    y = pd.DataFrame({"units": units, "cash": 3 * noisy(units)})
    X = pd.DataFrame({"level": np.random.default_rng(0).random(len(y))}, y.index)
    model = kind(bounds=(0, 230)).fit(X, y)
    future = model.future_frame(9).assign(level=0.9)
    parts = model.explain(9, future)
    assert "level_regressor" in parts["units"]
    assert_allclose(parts.T.groupby("target", sort=False).sum().T, model.forecast(9, future))
    assert parts.loc["c", ("units", "season_7")].std() > 10
    assert_frame_equal(model.explain(9, future, series="b"), parts.loc[["b"]], atol=1e-3)


def test_hours_and_days_are_told_apart():
    hours = pd.date_range("2024-01-01", periods=24 * 7 * 10, freq="h")
    day, week = 20 * np.sin(hours.hour / 24 * 2 * np.pi), 10 * np.sin(np.arange(1680) / 84 * np.pi)
    y = pd.Series(100 + day + week + np.random.default_rng(0).normal(size=1680), hours)
    parts = EchoStateForecaster(strategy="direct").fit(hours[:-48], y[:-48]).explain(48)
    assert_allclose(parts["season_24"], day[-48:], atol=1.5)
    assert_allclose(parts["season_168"], week[-48:], atol=1.5)


def test_holidays_that_the_calendar_skips_leave_the_level_steady(kind):
    days = pd.date_range("2024", "2024-05-17", freq=pd.offsets.CDay(holidays=["2024-05-27"]))
    week = np.array([50, 0, 0, 0, -50])
    y = noisy(pd.Series(100 + week[days.day_of_week], days), noise=0.01)
    parts = kind().fit(None, y).explain(10)
    assert pd.Timestamp("2024-05-27") not in parts.index
    assert_allclose(parts["level"], 100, atol=1)
    assert_allclose(parts["season_5"], week[parts.index.day_of_week], atol=1)


def test_a_passing_disturbance_is_dynamics():
    rng, errors = np.random.default_rng(0), np.zeros(400)
    for t in range(1, 400):
        errors[t] = 0.7 * errors[t - 1] + (2 if t > 396 else rng.normal())
    y = pd.Series(50 + errors, pd.date_range("2023", periods=400))
    for kind in KINDS.values():
        parts = kind().fit(y.index, y).explain(30)
        assert parts["dynamics"].iloc[0] == pytest.approx(0.7 * errors[-1], rel=0.4)
        assert abs(parts["dynamics"].iloc[-1]) < 0.5


def test_a_closed_loop_moves_from_where_the_series_stands():
    y = np.sin(np.arange(420) / 5.3) * np.cos(np.arange(420) / 17)
    model = EchoStateForecaster(strategy="recursive", season_length=None, n_units=60)
    parts = model.fit(None, y[:400]).explain(20)
    assert_allclose(parts["level"], y[399])
    assert_allclose(parts["dynamics"], y[400:] - y[399], atol=0.01)


def test_irregular_times_have_the_cycles_that_were_found():
    rng = np.random.default_rng(0)
    time, asked = pd.Index(np.sort(rng.uniform(0, 60, 200))), pd.Index([30.3, 61.0, 64.5])
    y = pd.Series(5 + np.sin(time) + rng.normal(0, 0.05, 200), time)
    model = LatentODEForecaster(dynamics="linear").fit(time, y)
    parts = model.explain(3, asked)
    assert_allclose(parts.filter(like="season").sum(axis=1), np.sin(asked), atol=0.1)
    assert_allclose(parts.sum(axis=1), model.predict(asked))
