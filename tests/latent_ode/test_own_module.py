"""A user's own module as the field."""

import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy.integrate import solve_ivp
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from torch import nn

from skreservoir import LatentODEForecaster
from tests.latent_ode.systems import SIR, Network, epidemic, noisy, pendulum, rmse, runs

CLEAN = runs(epidemic, [0.7, 0.01], [1, 0.1], n_runs=10)
Y = noisy(CLEAN)


def rates(model):
    return [parameter.item() for parameter in model.dynamics_.parameters()]


@pytest.mark.parametrize("first", [(0.4, 0.1), (0.0, 0.0), (3.0, 1.0)])
def test_rates_are_recovered_and_the_given_module_is_left_alone(first):
    module = SIR(*first)
    model = LatentODEForecaster(dynamics=module).fit(Y.index, Y)
    assert_allclose(rates(model), [1, 0.3], rtol=0.05)
    assert_allclose([module.contact.item(), module.recovery.item()], first, rtol=1e-6)
    assert module.contact.dtype == torch.float32
    states = CLEAN.to_numpy()[:5]
    own = model.dynamics_(0, torch.tensor(states)).detach()
    assert_allclose(model.vector_field(states) / model.calendar_.step, own, atol=1e-9)


def test_a_frozen_parameter_stays_and_the_model_is_cloned_and_saved():
    module = SIR(0.4, 0.3)
    module.recovery.requires_grad = False
    model = clone(LatentODEForecaster(dynamics=module)).fit(Y.index, Y)
    assert_allclose(rates(model), [1, 0.3], rtol=0.05)
    assert model.dynamics_.recovery.item() == module.recovery.item()
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(Y.index), model.predict(Y.index))


class Outbreak(SIR):
    """The infected first, in a town of 1,000."""

    def forward(self, t, z):
        return 1000 * super().forward(t, z.flip(1) / 1000).flip(1)


def test_rates_and_a_hidden_coordinate_are_found_from_daily_cases():
    days = np.arange(60.0)
    town = 1000 * solve_ivp(epidemic, (0, 30), [0.995, 0.005], t_eval=days / 2, rtol=1e-8).y
    y = pd.Series(
        town[1] + np.random.default_rng(0).normal(0, 3, 60), pd.date_range("2020", periods=60)
    )
    model = LatentODEForecaster(dynamics=Outbreak(0.3, 0.2), latent_dim=2).fit(y.index, y)
    assert_allclose(rates(model), [0.5, 0.15], rtol=0.05)
    assert_allclose(model.latent_path(y.index)[:, 1], town[0], atol=50)


class Driven(nn.Module):
    def __init__(self):
        super().__init__()
        self.weights = nn.Parameter(torch.ones(2))

    def forward(self, t, z):
        return self.weights[1] * torch.sin(t) - self.weights[0] * z


def test_the_module_sees_the_data_s_own_time():
    def exact(time):
        return 0.8 * np.sin(time) - 1.6 * np.cos(time)

    time = pd.Index(np.sort(np.random.default_rng(0).uniform(100, 130, 100)))
    model = LatentODEForecaster(dynamics=Driven()).fit(time, noisy(pd.Series(exact(time), time)))
    assert_allclose(model.dynamics_.weights.detach(), [0.5, 2], rtol=0.05)
    asked = np.array([99.0, 140.0])
    assert_allclose(model.predict(pd.Index(asked)), exact(asked), atol=0.1)


class Gompertz(nn.Module):
    def __init__(self):
        super().__init__()
        self.rate, self.size = nn.Parameter(torch.tensor(0.1)), nn.Parameter(torch.tensor(700.0))
        self.mixing = torch.eye(1)

    def forward(self, t, z):
        return self.rate * z * torch.log(self.size / z) @ self.mixing


def test_a_module_may_hold_plain_tensors_and_be_undefined_below_zero():
    rng, time = np.random.default_rng(0), np.arange(0, 30.0, 2)
    runs = {i: 1000 * rng.uniform(0.03, 0.1) ** np.exp(-0.15 * time) for i in range(6)}
    y = pd.DataFrame(runs, time).unstack() + rng.normal(0, 5, 90)
    model = LatentODEForecaster(dynamics=Gompertz()).fit(y.index, y)
    assert_allclose(rates(model), [0.15, 1000], rtol=0.05)


def test_a_network_is_trained_by_adam():
    clean = runs(pendulum, [-1, -0.5], [1, 0.5], n_runs=8)
    is_later = clean.index.get_level_values("time") > 11
    model = LatentODEForecaster(dynamics=Network(), max_iter=90)
    model.fit(clean.index[~is_later], noisy(clean)[~is_later])
    assert rmse(model.predict(clean.index[is_later]), clean[is_later]) < 0.3


def test_parameters_that_no_step_improves_warn():
    with pytest.warns(ConvergenceWarning, match="first parameters"):
        LatentODEForecaster(dynamics=SIR(30.0, 0.01), max_iter=2, step_size=1).fit(Y.index, Y)


@pytest.mark.parametrize(("y", "latent_dim"), [(Y["x"], "auto"), (Y, 3), (Y, 1)])
def test_a_state_of_the_wrong_size_names_latent_dim(y, latent_dim):
    with pytest.raises(ValueError, match="latent_dim"):
        LatentODEForecaster(dynamics=SIR(), latent_dim=latent_dim).fit(y.index, y)
