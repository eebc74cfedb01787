"""Time in the forms that users bring."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skreservoir import EchoStateForecaster, LatentODEForecaster
from tests.forecasting.series import fit, promoted, weekly, weekly_signal


@pytest.fixture(scope="module")
def reference(make_quick):
    return fit(make_quick(), weekly())


def opening_hours():
    index = pd.date_range("2024-03-04", periods=24 * 35, freq="h", tz="Europe/Berlin")
    return index[(index.day_of_week < 5) & (index.hour >= 9) & (index.hour <= 17)]


@pytest.mark.parametrize(
    "index",
    [
        pd.DatetimeIndex(pd.date_range("2020-01-31", periods=40, freq="ME"), freq=None),
        pd.date_range("2020-01-01", periods=40, freq="MS") + pd.Timedelta(days=14),
        pd.date_range("2020-01-06", periods=40, freq="W-MON", name="week"),
        pd.period_range("2020-01-01", periods=40, freq="15min"),
        pd.period_range("2015Q1", periods=40, freq="Q"),
        pd.RangeIndex(100, 140),
    ],
    ids=lambda index: str(index[0]),
)
def test_the_forecast_continues_the_index(make_quick, index):
    y = pd.Series(weekly(34).to_numpy(), index[:34], name="sales")
    forecast = make_quick().fit(None, y).forecast(6)
    assert (forecast.name, forecast.index.name) == ("sales", index.name)
    assert (forecast.index.dtype, forecast.index.tolist()) == (index.dtype, index[34:].tolist())


@pytest.mark.parametrize(
    ("index", "phase"),
    [
        (pd.bdate_range("2024-01-01", periods=100).delete([7, 8, 43, 61]), "day_of_week"),
        (pd.bdate_range("2024-01-01", periods=100, freq="C", weekmask="1111110"), "day_of_week"),
        (opening_hours(), "hour"),
        (pd.date_range("2024-08-01", periods=94, tz="Europe/Berlin"), "day_of_week"),
        (pd.date_range("2024-03-17 12:00", periods=340, freq="h", tz="Europe/Berlin"), "hour"),
        (pd.date_range("2024-10-13 12:00", periods=340, freq="h", tz="Europe/Berlin"), "hour"),
    ],
    ids=["holidays", "saturdays", "opening hours", "zoned days", "spring", "autumn"],
)
def test_working_patterns_and_clock_changes_stay_in_phase(make, index, phase):
    signal = 50 + 10 * np.sin(getattr(index, phase).to_numpy() * np.pi / 6)
    y = pd.Series(signal + np.random.default_rng(0).normal(0, 0.5, len(index)), index)
    forecast = fit(make(), y[:-14]).forecast(14)
    assert (forecast.index.dtype, forecast.index.tolist()) == (index.dtype, index[-14:].tolist())
    assert np.abs(forecast - signal[-14:]).mean() < 1


def test_absent_dates_are_the_same_as_nan(make_quick):
    X, y = promoted()
    kept = y.index[:140].delete([3, 20, 21, 22, 90, 137])
    absent = make_quick().fit(X.loc[kept], y[kept])
    blank = make_quick().fit(X.loc[kept].reindex(y.index[:140]), y[kept].reindex(y.index[:140]))
    assert_allclose(absent.predict(X[140:]), blank.predict(X[140:]), rtol=1e-7)


def test_newest_first_gives_the_sorted_result(make_quick, reference):
    assert_allclose(fit(make_quick(), weekly()[::-1]).forecast(7), reference.forecast(7))


@given(rows=st.lists(st.integers(0, 199), min_size=1, max_size=8))
def test_a_row_does_not_depend_on_the_other_rows_asked_for(reference, rows):
    dates = weekly(200).index
    assert_allclose(reference.predict(dates[rows]), reference.predict(dates)[rows], rtol=1e-7)
    bands = reference.predict_quantiles(dates)
    assert_allclose(reference.predict_quantiles(dates[rows]), bands[rows], rtol=1e-7)


def days(index):
    return np.asarray((index - index[0]) / pd.Timedelta(days=1))


SPELLINGS = {
    "iso text": lambda index: index.strftime("%Y-%m-%d"),
    "date objects": lambda index: pd.Index(index.date),
    "periods": lambda index: index.to_period("D"),
    "arrow dates": lambda index: pd.Index(index.date, dtype="date32[pyarrow]"),
    "unit s": lambda index: index.as_unit("s"),
    "unit ns": lambda index: index.as_unit("ns"),
    "numpy dates": lambda index: index.to_numpy(),
    "durations": lambda index: index - index[0],
    "days": lambda index: pd.Index(days(index)),
    "years": lambda index: pd.Index(2024 + days(index) / 365.25),
    "epoch seconds": lambda index: pd.Index(index.as_unit("s").asi8),
    "lone column": lambda index: 86400 * days(index)[:, None],
    "date column": lambda index: pd.DataFrame({"date": index}),
    "index and column": lambda index: index.to_frame(),
    "text column": lambda index: pd.DataFrame({"date": index.strftime("%Y-%m-%d")}),
    "polars": lambda index: pl.DataFrame({"date": list(index.date)}),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_the_spelling_and_unit_of_time_do_not_matter(make_quick, reference, spelling):
    X = SPELLINGS[spelling](weekly(100).index)
    model = make_quick().fit(X[:84], weekly().to_numpy())
    assert_allclose(model.predict(X[90:]), reference.forecast(16)[6:], rtol=1e-6)


def test_time_column_names_the_time_among_regressors(make_quick):
    X, y = (each.set_axis(pd.Index(np.arange(154.0))) for each in promoted())
    expected = make_quick().fit(X.iloc[:140], y.iloc[:140]).predict(X.iloc[143:])
    frame = pl.from_pandas(X.assign(day=np.arange(154)).reset_index(drop=True))
    model = make_quick(time_column="day").fit(frame[:140], pl.Series("orders", y.to_numpy()[:140]))
    assert_allclose(model.predict(frame[143:]), expected)


BAD_TIMES = {
    "pd.to_datetime": lambda index: index.strftime("%d/%m/%Y"),
    "form %Y%m%d": lambda index: index.strftime("%Y%m%d").astype(int),
    "repeated.*panel": lambda index: index[:-1].append(index[:1]),
    "NaT": lambda index: index[:-1].append(pd.DatetimeIndex([pd.NaT])),
    "2204.*limit": lambda index: pd.date_range("2024", periods=83, freq="min").append(
        pd.DatetimeIndex(["2204-01-01 01:23"])
    ),
    "longest gap.*limits": lambda index: pd.date_range("2024", periods=42, freq="min").append(
        pd.date_range("2034", periods=42, freq="min")
    ),
    "1970.*alone": lambda index: pd.DatetimeIndex(["1970-01-01"]).append(index[1:]),
    "form %G%V": lambda index: pd.Index(np.r_[202201:202253, 202301:202333], name="week"),
    "each year": lambda index: pd.MultiIndex.from_product(
        [range(2010, 2017), range(1, 13)], names=["year", "month"]
    ),
}


@pytest.mark.parametrize("message", BAD_TIMES)
def test_bad_times_are_refused(make, message):
    y = weekly().set_axis(BAD_TIMES[message](weekly().index))
    for X in (y.index, None):
        with pytest.raises(ValueError, match=message):
            make().fit(X, y)


def test_naive_queries_against_zoned_training_are_refused(make_quick):
    model = fit(make_quick(), weekly().tz_localize("Europe/Berlin"))
    with pytest.raises(ValueError, match="tz_localize"):
        model.predict(weekly(90).index[84:])


def test_a_date_column_is_the_time_beside_row_ids(make_quick, reference):
    table = weekly().reset_index().rename(index="row {}".format)
    model = make_quick().fit(table[["date"]], table["orders"])
    assert_allclose(model.forecast(7), reference.forecast(7))


def test_undated_updates_must_follow_on(make_quick):
    y = weekly().reset_index(drop=True)
    model = make_quick().fit(None, y[:70])
    with pytest.raises(ValueError, match="starts at row 60 and the next row is 70"):
        model.update(None, y[60:])
    assert model.update(None, y[:0]).update(None, y[70:]).forecast(1).index.tolist() == [84]


def irregular():
    time = np.sort(np.random.default_rng(0).uniform(0, 100, 150))
    return pd.Series(np.sin(2 * np.pi * time / 9), time)


def test_irregular_times_point_to_the_latent_ode():
    with pytest.raises(ValueError, match=r"irregular.*LatentODEForecaster"):
        fit(EchoStateForecaster(), irregular())
    with pytest.raises(ValueError, match=r"between the steps.*LatentODEForecaster"):
        fit(EchoStateForecaster(), weekly()).predict(pd.DatetimeIndex(["2024-04-01 12:00"]))


def test_the_latent_ode_uses_irregular_times():
    y = irregular()
    model, later = fit(LatentODEForecaster(), y.iloc[:130]), y.iloc[130:]
    pd.testing.assert_series_equal(model.forecast(20, later.index), later, atol=0.1)
    assert_allclose(model.sample(20, later.index).mean(axis=1), later, atol=0.1)
    with pytest.raises(ValueError, match="no next steps"):
        model.forecast(20)


def test_undated_rows_after_irregular_times_name_set_output():
    y = irregular()
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(150, 2)), y.index)
    pipeline = make_pipeline(StandardScaler(), LatentODEForecaster(max_iter=3)).fit(X, y)
    with pytest.raises(ValueError, match="set_output"):
        pipeline.predict(X)


def with_saturdays(*saturdays):
    days = pd.bdate_range("2024-01-01", periods=100).union(pd.DatetimeIndex(saturdays))
    days = days.as_unit("ns")  # The finest unit shows any rounding of a time between two steps.
    return pd.Series(weekly_signal(days) + np.random.default_rng(0).normal(size=len(days)), days)


@pytest.mark.parametrize("n_trained", [101, 15])
def test_one_stray_saturday_leaves_saturdays_closed(make_quick, n_trained):
    y = with_saturdays("2024-02-10")
    model = fit(make_quick(), y[:n_trained]).update(y.index, y)
    forecast = model.forecast(10)
    assert forecast.index.tolist() == list(pd.bdate_range("2024-05-20", periods=10))
    assert_allclose(forecast, weekly_signal(forecast.index), atol=2)
    assert np.isfinite(model.predict(y.index)).all()


def test_saturdays_that_recur_become_working_days(make_quick):
    y = with_saturdays("2024-05-04", "2024-05-11", "2024-05-18")
    model = fit(make_quick(), y[:85])
    for day in range(85, len(y)):
        model.update(y.index[day : day + 1], y[day : day + 1])
    assert model.forecast(7).index.day_of_week.tolist() == [0, 1, 2, 3, 4, 5, 0]


def test_the_holidays_of_a_custom_business_day_are_skipped_in_phase(make_quick):
    freq = pd.offsets.CDay(weekmask="Mon Tue Wed Thu Sun", holidays=["2024-02-13", "2024-05-21"])
    days = pd.date_range("2024-01-01", periods=108, freq=freq)
    y = pd.Series(weekly_signal(days) + np.random.default_rng(0).normal(size=108), days)
    model = fit(make_quick(), y[:98])
    pd.testing.assert_series_equal(model.forecast(10), y[98:], atol=4, rtol=0)
    assert_allclose(model.sample(10, n_paths=200).mean(axis=1), y[98:], atol=4)
