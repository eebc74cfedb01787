"""Filling hidden parts of two real series, beside the usual model for each."""

import warnings

import numpy as np
import pandas as pd
from scipy.signal import lombscargle
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ExpSineSquared, RationalQuadratic, WhiteKernel

from benchmarks.ode_run import Run, cached, one_thread, rmse
from benchmarks.report import data_path

TWO_YEARS, HALF_YEAR = 104, 26
STAR_FREQUENCIES = np.arange(1, 24, 5e-5)
"""Cycles a day: ten to the width of a peak, for five years of observations."""


def co2(run: Run) -> tuple[pd.DataFrame, str]:
    weeks = pd.read_csv(data_path("co2_weekly.csv"), index_col="date", parse_dates=True)["co2"]
    train, hidden = _hide_weeks(weeks, first_block=TWO_YEARS + 100)
    if run.validation:
        train, hidden = _hide_weeks(train, first_block=TWO_YEARS + 60)
    queries = pd.concat(hidden)
    dates = queries.index.get_level_values("date")

    run.forecaster().fit(train.index[:60], train[:60])
    with one_thread() as clock:
        ours = run.forecaster().fit(train.index, train).predict(dates)
    peer, peer_seconds = np.full(len(dates), np.nan), np.nan
    if run.peers:
        seen = train.dropna()
        peer, peer_seconds = _gaussian_process(_years(seen.index), seen.to_numpy(), _years(dates))

    rows = []
    for part in hidden:
        in_part = queries.index.get_level_values(0) == part
        errors = [rmse(queries[in_part], forecast[in_part]) for forecast in (ours, peer)]
        rows.append([f"RMSE in ppm, {part}", *errors])
    rows.append(["Seconds", clock.seconds, peer_seconds])
    table = pd.DataFrame(rows, columns=["", "Latent ODE", "Gaussian process"])
    return table, "Defaults. Processor seconds on one thread, to fit and predict."


def _hide_weeks(weeks: pd.Series, first_block: int) -> tuple[pd.Series, dict[str, pd.Series]]:
    starts = np.linspace(first_block, len(weeks) - TWO_YEARS - 140, 10).astype(int)
    blocks = (starts[:, None] + np.arange(HALF_YEAR)).ravel()
    hidden = {
        "last two years": weeks.iloc[-TWO_YEARS:].dropna(),
        "first two years": weeks.iloc[:TWO_YEARS].dropna(),
        "ten half-year blocks": weeks.iloc[blocks].dropna(),
    }
    train = weeks.copy()
    train.iloc[blocks] = np.nan
    return train.iloc[TWO_YEARS:-TWO_YEARS], hidden


def _years(dates: pd.DatetimeIndex) -> np.ndarray:
    return ((dates - pd.Timestamp("1958")) / pd.Timedelta(days=365.25)).to_numpy()[:, None]


@cached
def _gaussian_process(years, values, asked_years) -> tuple[np.ndarray, float]:
    """With the kernel and starting values of scikit-learn's Mauna Loa example."""
    kernel = (
        50**2 * RBF(50)
        + 2**2 * RBF(100) * ExpSineSquared(1, 1, periodicity_bounds="fixed")
        + 0.5**2 * RationalQuadratic(1, 1)
        + 0.1**2 * RBF(0.1)
        + WhiteKernel(0.1**2, (1e-5, 1e5))
    )
    with one_thread() as clock, warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        model = GaussianProcessRegressor(kernel).fit(years, values - values.mean())
        forecast = model.predict(asked_years) + values.mean()
    return forecast, clock.seconds


def star(run: Run) -> tuple[pd.DataFrame, str]:
    light = pd.read_csv(data_path("LINEAR_11375941.csv"), index_col="t")["mag"].sort_index()
    errors = []
    for seed in range(run.n_seeds):
        train, hidden = _hide_a_quarter(light, seed)
        if run.validation:
            train, hidden = _hide_a_quarter(train, seed)
        ours = run.forecaster().fit(train.index, train).predict(hidden.index)
        peer = _harmonics(train.index.to_numpy(), train.to_numpy(), hidden.index.to_numpy())
        errors.append([rmse(hidden, ours), rmse(hidden, peer), rmse(hidden, train.mean())])
    ours, peer, flat = np.mean(errors, axis=0)
    table = pd.DataFrame(
        [["RMSE in magnitudes", ours, peer, flat]],
        columns=["", "Latent ODE", "Lomb-Scargle, 3 harmonics", "The mean"],
    )
    return table, f"Defaults. Mean over {run.n_seeds} random quarters."


def _hide_a_quarter(series: pd.Series, seed: int) -> tuple[pd.Series, pd.Series]:
    is_hidden = np.random.default_rng(seed).permutation(len(series)) < len(series) // 4
    return series[~is_hidden], series[is_hidden]


@cached
def _harmonics(days, values, asked_days) -> np.ndarray:
    """Least squares on three harmonics, at the best frequency near the periodogram's peak."""

    def waves(frequency, times):
        phases = 2 * np.pi * frequency * np.outer(times - days[0], [1, 2, 3])
        return np.c_[np.ones(len(times)), np.cos(phases), np.sin(phases)]

    power = np.concatenate(
        [
            lombscargle(days - days[0], values - values.mean(), 2 * np.pi * band)
            for band in np.array_split(STAR_FREQUENCIES, 500)
        ]
    )
    nearby = STAR_FREQUENCIES[power.argmax()] + np.linspace(-1e-4, 1e-4, 201)
    best = min(nearby, key=lambda frequency: np.linalg.lstsq(waves(frequency, days), values)[1][0])
    return waves(best, asked_days) @ np.linalg.lstsq(waves(best, days), values)[0]
