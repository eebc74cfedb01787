import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose

from skreservoir import LatentODEForecaster
from skreservoir._torch.architecture import Segments
from skreservoir._torch.refinement import refined

TIMES = np.linspace(0, 1, 12)


def windows_of(values, n_padding=0):
    """One window of one target, behind some padding."""
    rows = np.c_[np.ones(len(TIMES)), TIMES, np.nan_to_num(values), ~np.isnan(values)]
    context = np.pad(rows, ((n_padding, 0), (0, 0)))[None]
    nothing = np.empty((0, 1))
    return Segments(np.empty((1, 0)), context, np.zeros(2, int), *[nothing] * 5)


def refine(decode, windows, guess, sd, noise):
    guess = torch.tensor([[guess]], dtype=torch.float64)
    log_sd, log_noise = torch.full_like(guess, np.log(sd)), guess.new_full((1, 1), np.log(noise))
    return refined(decode, windows, guess, log_sd, log_noise)[0, 0].numpy()


@pytest.mark.parametrize("n_padding", [0, 3])
def test_a_linear_path_gets_the_bayesian_regression_of_the_seen_values(n_padding):
    values = 1 + 2 * TIMES + np.random.default_rng(0).normal(0, 0.3, len(TIMES))
    values[[2, 7]] = np.nan

    def line(rows, start):
        return start[..., :1] + start[..., 1:] * torch.tensor(rows.time)[:, None]

    guess, seen = np.array([0.5, 1.0]), ~np.isnan(values)
    design = np.c_[np.ones(len(TIMES)), TIMES][seen] / 0.3
    misses = values[seen] / 0.3 - design @ guess
    exact = guess + np.linalg.solve(design.T @ design + np.eye(2), design.T @ misses)
    assert_allclose(refine(line, windows_of(values, n_padding), list(guess), 0.25, 0.3), exact)


def test_a_step_that_fits_worse_is_not_taken():
    def saturating(rows, start):
        return start.atan().expand(1, len(rows.time), 1)

    assert refine(saturating, windows_of(np.zeros(len(TIMES))), [3.0], 10.0, 0.1) == 3.0


def test_sine_dynamics_extend_new_runs_both_ways():
    rng = np.random.default_rng(0)
    starts = rng.normal(size=60) + 1j * rng.normal(size=60)

    def runs(series, times):
        plane = (starts[series, None] * np.exp((2j - 0.2) * times)).ravel()
        index = pd.MultiIndex.from_product([series, times], names=["series", "time"])
        return pd.DataFrame({"x": plane.real, "y": plane.imag}, index)

    old, new = runs(np.arange(50), TIMES), runs(np.arange(50, 60), TIMES)
    model = LatentODEForecaster(
        dynamics="sine",
        encoder="mlp",
        latent_dim=2,
        hidden_units=8,
        n_members=1,
        scaling="shared",
        step_size=3,
        max_iter=150,
        learning_rate=0.02,
    )
    model.fit(old.index, old + rng.normal(0, 0.05, old.shape)).update(new.index, new)
    asked = runs(np.arange(50, 60), np.array([-0.5, 0.45, 1.5]))
    assert np.abs(model.predict(asked.index) - asked.to_numpy()).mean() < 0.1
