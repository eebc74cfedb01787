"""A parameter that is set and cannot act is named in a warning, by the user's own fit alone."""

import pickle

import numpy as np
import pandas as pd
import pytest
import torch

import skreservoir as sr
from skreservoir.exceptions import IdleParameterWarning, RetrainedWarning

X = pd.DataFrame({"rain": np.random.default_rng(0).normal(size=24)})
Y = pd.Series(np.arange(24) % 2)
W, W_IN = 0.5 * np.eye(4), np.ones((4, 1))
LOOP = {"strategy": "recursive", "n_units": 4}
MLP = {"dynamics": "mlp", "max_iter": 1}


class Decay(torch.nn.Module):
    def forward(self, t, z):
        return -z


CASES = [
    (
        sr.EchoStateForecaster,
        {"strategy": "direct"},
        {"solver": "qr", "washout": 2, "scale_inputs": False, "include_inputs": False}
        | {"state_noise": 0.1, "fit_intercept": False},
    ),
    (sr.EchoStateForecaster, {}, {"washout": 2}),
    (sr.EchoStateForecaster, LOOP, {"n_jobs": 2}),
    (sr.EchoStateForecaster, LOOP, {"past_features": ["rain"]}),
    (sr.EchoStateForecaster, {"n_units": 0}, {"leak_rate": 0.5, "n_layers": 2}),
    (sr.EchoStateForecaster, {"reservoir_weights": W}, {"spectral_radius": 0.5}),
    (sr.EchoStateRegressor, {"n_units": 4, "reservoir_weights": W}, {"spectral_radius": 0.5}),
    (sr.EchoStateRegressorCV, {"n_units": 4, "input_weights": W_IN}, {"input_scalings": [1, 2]}),
    (sr.EchoStateClassifier, {"n_units": 4, "input_weights": W_IN}, {"input_scaling": [2.0]}),
    (sr.ReservoirTransformer, {}, {"leak_inside": True}),
    (sr.NVARTransformer, {"n_lags": 1}, {"stride": 2}),
    (sr.ODENetClassifier, {"max_iter": 1}, {"jitter": 0.1}),
    (sr.ODENetClassifier, {"max_iter": 1}, {"rtol": 0.1, "atol": 0.1}),
    (sr.ODENetClassifier, {"max_iter": 1, "method": "bosh3"}, {"step_size": 0.1}),
    (sr.LatentODEForecaster, {}, {"n_members": 1, "batch_size": 4}),
    (sr.LatentODEForecaster, {"max_iter": 1}, {"hidden_units": 5}),
    (sr.LatentODEForecaster, {"dynamics": "linear"}, {"warm_start": True, "rtol": 0.1}),
    (sr.LatentODEForecaster, {"dynamics": "neural", "max_iter": 1}, {"season_length": 5}),
    (sr.LatentODEForecaster, {"dynamics": Decay()}, {"hidden_units": 5, "scaling": "series"}),
    (sr.LatentODEForecaster, MLP, {"past_features": "rain"}),
    (sr.LatentODEForecaster, MLP, {"atol": 0.1}),
]


@pytest.mark.parametrize(
    ("cls", "mode", "idle"), CASES, ids=[f"{c.__name__}-{'-'.join(idle)}" for c, _, idle in CASES]
)
def test_just_the_idle_parameters_are_named_once_at_the_users_line(cls, mode, idle):
    with pytest.warns(IdleParameterWarning) as caught:
        cls(**mode, **idle).fit(X, Y)
    (warning,) = caught
    assert str(warning.message).startswith(f"{', '.join(sorted(idle))} cannot act")
    assert warning.filename == __file__


def test_a_value_that_equals_the_default_is_not_set(recwarn):
    sr.EchoStateForecaster(state_noise=0, fit_intercept=np.True_).fit(X, Y)
    sr.LatentODEForecaster(dynamics="linear", verbose=False).fit(X, Y)
    assert not recwarn


def test_only_the_first_partial_fit_warns():
    model = sr.EchoStateRegressor(leak_rate=1, leak_inside=True)
    with pytest.warns(IdleParameterWarning) as caught:
        model.partial_fit(X[:12], Y[:12]).partial_fit(X[12:], Y[12:])
    assert len(caught) == 1


@pytest.mark.parametrize(
    "model", [sr.EchoStateForecaster(washout=2), sr.LatentODEForecaster(n_members=1)], ids=str
)
def test_training_again_by_itself_does_not_warn(model, monkeypatch):
    with pytest.warns(IdleParameterWarning):
        trained = model.fit(Y.index, Y).model_
    assert model.update(Y.index, Y + 5).model_ is not trained
    saved = pickle.dumps(model)
    monkeypatch.setattr(type(model), "_model_revision", model._model_revision + 1)
    with pytest.warns(RetrainedWarning) as caught:
        pickle.loads(saved)
    assert len(caught) == 1


@pytest.mark.parametrize("dynamics", ["structured", "linear", "neural", "mlp", Decay()], ids=str)
def test_an_unknown_device_is_refused_under_any_dynamics(dynamics):
    with pytest.raises(ValueError, match="device must be"):
        sr.LatentODEForecaster(dynamics=dynamics, device="nonsense").fit(X, Y)
