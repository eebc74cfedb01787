"""A caller's settings of torch neither reach a fit or a prediction, nor are changed by one."""

import copy
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_array_equal

from skreservoir import LatentODEForecaster, ODENetClassifier
from tests.latent_ode.systems import Network, Spring

X = np.random.default_rng(0).normal(size=(40, 16))
SERIES = pd.Series(np.sin(np.arange(40) / 2) + 0.1 * X[:, 0])

classifier = partial(ODENetClassifier, latent_dim=4, max_iter=1, batch_size=20)
forecaster = partial(LatentODEForecaster, latent_dim=3, hidden_units=4, max_iter=2)
MODELS = {
    "rows": partial(classifier, method="dopri5", adjoint=True),
    "images": partial(classifier, image_shape=(4, 4)),
    "neural": partial(forecaster, dynamics="neural"),
    "module": partial(LatentODEForecaster, dynamics=Spring(), latent_dim=2, max_iter=2),
    "large module": partial(LatentODEForecaster, dynamics=Network(), latent_dim=2, max_iter=1),
    "mlp": partial(forecaster, dynamics="mlp", adjoint=True),
}


def fitted(name):
    model = MODELS[name]()
    if isinstance(model, ODENetClassifier):
        return model.fit(X, X[:, 0] > 0)
    return model.fit(SERIES.index, SERIES)


def answers(model):
    if isinstance(model, ODENetClassifier):
        return model.predict_proba(X)
    velocity = model.vector_field(np.ones((1, len(model.latent_names_))))
    return np.append(model.forecast_quantiles(3), velocity)


@cache
def usual_answers(name):
    return answers(fitted(name))


@contextmanager
def default_dtype(dtype):
    before = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(before)


def global_state():
    return (
        torch.get_rng_state().tolist(),
        torch.get_default_dtype(),
        torch.get_default_device(),
        torch.get_num_threads(),
        torch.is_autocast_enabled("cpu"),
        torch.is_grad_enabled(),
        torch.is_inference_mode_enabled(),
    )


SETTINGS = {
    "meta": partial(torch.device, "meta"),
    "autocast": partial(torch.autocast, "cpu"),
    "float64": partial(default_dtype, torch.float64),
    "bfloat16": partial(default_dtype, torch.bfloat16),
    "no_grad": torch.no_grad,
    "inference_mode": torch.inference_mode,
}


@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("name", MODELS)
def test_a_setting_changes_no_result_and_is_left_as_it_was(name, setting):
    with SETTINGS[setting]():
        before = global_state()
        model = fitted(name)
        inside = answers(model)
        assert global_state() == before
    assert_array_equal(inside, usual_answers(name))
    assert_array_equal(answers(model), usual_answers(name))


def test_the_first_use_in_a_process_may_be_under_another_default_device():
    script = """
import numpy as np, torch
from skreservoir import ODENetClassifier
torch.set_default_device("meta")
model = ODENetClassifier(method="dopri5", max_iter=1).fit(np.eye(4), [0, 0, 1, 1])
assert np.isfinite(model.predict_proba(np.eye(4))).all()
assert torch.get_default_device().type == "meta"
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("name", MODELS)
def test_threads_share_a_model_from_its_first_prediction(name):
    opened = copy.deepcopy(fitted(name))
    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(list(pool.map(answers, [opened] * 8)), [usual_answers(name)] * 8)


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux forks by default")
def test_a_child_forked_after_torch_used_two_threads_fits_and_keeps_its_count():
    script = """
import multiprocessing, torch, skreservoir
torch.set_num_threads(2)
torch.ones(10**6).exp()

def child():
    from tests.torch_backend.test_global_state import MODELS, answers, fitted
    for name in MODELS:
        answers(fitted(name))
    assert torch.get_num_threads() == 2

process = multiprocessing.get_context("fork").Process(target=child)
process.start()
process.join(120)
process.kill()
assert process.exitcode == 0
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=Path(__file__).parents[2])
