import numpy as np
import pandas as pd
import pytest

from skreservoir._data.panel import Panel
from skreservoir._features.outliers import without_outliers
from skreservoir._features.periods.spectrum import choose_seasons
from skreservoir._time.axis import Axis
from skreservoir._time.timeline import Timeline


def panel_of(y, X=None):
    X = np.empty((len(y), 0)) if X is None else X
    return Panel(np.array([0, len(y)]), np.arange(float(len(y))), y[:, None].astype(float), X)


def seasons_of(y, freq=None, season_length="auto"):
    index = (
        pd.date_range("2020-01-06", periods=len(y), freq=freq) if freq else pd.RangeIndex(len(y))
    )
    return choose_seasons(season_length, panel_of(y), Timeline.infer(Axis.of(index)).calendar)


def noise(n, seed=0):
    return np.random.default_rng(seed).normal(size=n)


@pytest.mark.parametrize("period", [2, 3, 4, 5, 7, 12, 13, 30])
def test_a_repeated_pattern_is_found_without_dates(period):
    found = [
        seasons_of(np.tile(noise(period, seed), 12) + 0.05 * noise(12 * period, 99))
        for seed in range(10)
    ]
    assert found.count((period,)) >= 9


def test_a_cycle_between_whole_steps_is_found():
    (period,) = seasons_of(np.sin(2 * np.pi * np.arange(400) / 12.3) + 0.3 * noise(400))
    assert period == pytest.approx(12.3, abs=0.02)


@pytest.mark.parametrize("n", [15, 60, 500])
def test_noise_and_random_walks_seldom_show_a_cycle(n):
    series = [noise(n, seed) for seed in range(50)]
    assert sum(bool(seasons_of(y)) + bool(seasons_of(y.cumsum())) for y in series) <= 2


def test_day_and_week_are_found_with_and_without_dates():
    hour = np.arange(24 * 35)
    y = np.sin(2 * np.pi * hour / 24) - 0.5 * (hour // 24 % 7 >= 5) + 0.2 * noise(len(hour))
    assert seasons_of(y, "h") == seasons_of(y) == (24, 168)


@pytest.mark.parametrize(("freq", "expected"), [("MS", 12), ("QS", 4), ("W", 365.25 / 7)])
def test_the_year_is_taken_from_the_calendar(freq, expected):
    assert seasons_of(noise(120), freq) == (expected,)


def test_a_working_week_has_five_steps():
    assert seasons_of(np.tile([3.0, 0, 0, 0, 1], 12) + noise(60), "B") == (5,)


def test_a_long_gap_does_not_hide_the_week():
    y = np.tile([3.0, 0, 0, 0, 1, 5, 5], 1000) + noise(7000)
    y[140:-30] = np.nan
    assert 7 in seasons_of(y, "D")


def test_given_lengths_override():
    assert seasons_of(noise(50), "MS", [30, 7]) == (7, 30)
    assert seasons_of(noise(50), "MS", 1) == seasons_of(noise(50), "MS", None) == ()


def outlier_rows(y, X=None, seasons=(7.0,)):
    return np.flatnonzero(np.isnan(without_outliers(panel_of(y, X), seasons).y)).tolist()


def test_typing_errors_and_closed_days_are_outliers():
    y = 100 + 10 * noise(300)
    assert outlier_rows(y) == []
    y[40], y[150] = 1000 * y[40], 0
    assert outlier_rows(y) == [40, 150]
    y[41] = y[40]
    assert outlier_rows(y) == [40, 41, 150]


def test_promotions_yearly_peaks_and_intermittent_demand_are_not_outliers():
    y, promotion = 100 + noise(730), np.zeros((730, 1))
    y[[100, 464, 300]] += 40
    promotion[300] = 27
    assert outlier_rows(y, promotion, (7.0, 365.25)) == []
    assert outlier_rows(np.array([0, 1, 0, 0, 2, 0, 0, 20, 0, 1, 0, 0])) == []
    assert outlier_rows(np.r_[np.zeros(30), 1, 158]) == []
