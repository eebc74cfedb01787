"""A daily shop with a strong week and 5% noise, as the cases of real demand use it."""

from functools import partial

import numpy as np
import pandas as pd
import pytest

from skreservoir import EchoStateForecaster, LatentODEForecaster

WEEK = 100 * np.array([1.1, 1.2, 1.1, 1.2, 1.3, 0.7, 0.4])
KINDS = {"echo": EchoStateForecaster, "latent": partial(LatentODEForecaster, dynamics="linear")}


def variants(name, values, latent=-1):
    """Each value for the echo state forecaster, and one for the latent ODE, which is slower."""
    cases = [("echo", value) for value in values] + [("latent", values[latent])]
    return pytest.mark.parametrize(
        ("kind", name), [pytest.param(KINDS[k], value, id=f"{k}-{value}") for k, value in cases]
    )


def usual(start, end):
    days = pd.date_range(start, end, name="date")
    return pd.Series(WEEK[days.day_of_week], days)


def noisy(signal, seed=0, noise=0.05):
    return signal * np.random.default_rng(seed).normal(1, noise, len(signal))


def fitted(kind, signal, cutoff, X=None, seed=0, **settings):
    y = noisy(signal, seed)[:cutoff]
    return kind(**settings).fit(y.index if X is None else X[:cutoff], y)


def ahead(signal, cutoff):
    return signal[pd.Timestamp(cutoff) + pd.Timedelta(days=1) :]
