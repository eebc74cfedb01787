import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy.integrate import solve_ivp
from scipy.special import softmax
from sklearn.base import clone
from sklearn.datasets import load_digits, load_wine, make_circles
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.utils.estimator_checks import parametrize_with_checks

from skreservoir import ODENetClassifier

X, y = make_circles(120, factor=0.5, noise=0.05, random_state=0)
IMAGES = np.random.default_rng(0).random((120, 36))


def quick(**parameters):
    return ODENetClassifier(**{"max_iter": 2, "batch_size": 60, "latent_dim": 8} | parameters)


@pytest.fixture(scope="module")
def fitted():
    return ODENetClassifier(max_iter=30, batch_size=60).fit(X, y)


@parametrize_with_checks([quick(max_iter=12, batch_size=300, method="euler", learning_rate=0.05)])
def test_sklearn_checks(estimator, check):
    check(estimator)


def test_it_parts_nested_rings(fitted):
    assert fitted.score(*make_circles(200, factor=0.5, noise=0.05, random_state=1)) > 0.98
    assert len(fitted.loss_curve_) == fitted.n_iter_ == 30
    assert fitted.loss_curve_[-1] < fitted.loss_curve_[0] / 2


def test_defaults_work_on_unscaled_columns():
    X_train, X_test, y_train, y_test = train_test_split(*load_wine(return_X_y=True), random_state=0)
    assert ODENetClassifier().fit(X_train, y_train).score(X_test, y_test) > 0.95


def test_probabilities_are_those_of_the_ode_solved_by_scipy():
    model = quick(method="dopri5", rtol=1e-6, atol=1e-6, learning_rate=0.1).fit(X, y)
    w = model.weights_

    def field(time, state):
        hidden = w["field.hidden"] @ state + w["field.hidden_bias"] + time * w["field.time"]
        return w["field.output"] @ hidden.clip(0) + w["field.output_bias"]

    start = w["lift"] @ ((X[0] - X.mean(axis=0)) / X.std(axis=0)) + w["lift_bias"]
    end = solve_ivp(field, (0, 1), start, rtol=1e-8, atol=1e-8).y[:, -1]
    expected = softmax(w["readout"] @ end + w["readout_bias"])
    assert_allclose(model.predict_proba(X[:1]), [expected], atol=1e-4)


def test_it_reads_digits():
    X_train, X_test, y_train, y_test = train_test_split(
        *load_digits(return_X_y=True), train_size=400, test_size=400, random_state=0
    )
    model = ODENetClassifier(image_shape=(8, 8), latent_dim=8, max_iter=6, method="euler")
    assert model.fit(X_train, y_train).score(X_test, y_test) > 0.88


@pytest.mark.parametrize("shape", [(1, 5), (9, 4), (17, 33), (6, 10, 3)])
def test_images_of_any_shape(shape):
    images = np.random.default_rng(0).random((8, np.prod(shape)))
    model = quick(image_shape=shape).fit(images, y[:8])
    assert_allclose(model.predict_proba(images[3:4]), model.predict_proba(images)[3:4], atol=1e-5)


def test_channels_come_last_and_are_scaled_each_on_its_own():
    rescaled = (IMAGES.reshape(-1, 3) * [1, 255, 1e-6]).reshape(IMAGES.shape)
    first, second = (
        quick(image_shape=(3, 4, 3)).fit(images, y).predict_proba(images)
        for images in (IMAGES, rescaled)
    )
    assert_allclose(first, second, atol=1e-4)


@pytest.mark.parametrize("shape", [(5, 5), (36,), (-6, -6), (6.0, 6.0), (1, 6, 6)])
def test_a_wrong_image_shape_is_named(shape):
    with pytest.raises(ValueError, match="image_shape"):
        quick(image_shape=shape).fit(IMAGES, y)


@pytest.mark.parametrize("factor", [1e9, 1e-9])
def test_units_and_constant_columns_do_not_matter(factor):
    padded = np.c_[X, np.full(len(X), 0.1)]
    expected = quick().fit(padded, y).predict_proba(padded)
    scaled = padded * factor
    assert_allclose(quick().fit(scaled, y).predict_proba(scaled), expected, atol=1e-5)


@pytest.mark.parametrize("solver", [{"step_size": 0.1}, {"method": "dopri5"}], ids=str)
def test_the_adjoint_trains_the_same_network(solver):
    direct, adjoint = (quick(**solver, adjoint=adjoint).fit(X, y) for adjoint in (False, True))
    assert_allclose(adjoint.predict_proba(X), direct.predict_proba(X), atol=2e-3)
    assert direct.n_backward_evals_ == 0 < adjoint.n_backward_evals_


def test_evaluations_are_counted():
    model = quick(adjoint=True).fit(X, y)
    # Four steps of two rk4 steps each, and one solve to check the last weights.
    assert (model.n_forward_evals_, model.n_backward_evals_) == (5 * 8, 4 * 8)


@pytest.mark.parametrize("learning_rate", [10, 1e30])
@pytest.mark.parametrize("method", ["rk4", "dopri5"])
def test_divergence_warns_and_leaves_finite_probabilities(method, learning_rate):
    with pytest.warns(ConvergenceWarning):
        model = ODENetClassifier(learning_rate=learning_rate, method=method).fit(X, y)
    assert_allclose(model.predict_proba(X).sum(axis=1), 1)


def test_warm_start_goes_on_even_from_rows_of_one_class(fitted):
    model = pickle.loads(pickle.dumps(fitted))
    model.set_params(warm_start=True, max_iter=1, learning_rate=1e-5).fit(X[y == 1], y[y == 1])
    assert_allclose(model.predict_proba(X), fitted.predict_proba(X), atol=0.01)


@pytest.mark.parametrize(
    ("change", "labels"), [({}, y + 1), ({"latent_dim": 3}, y), ({"image_shape": (1, 2)}, y)]
)
def test_a_warm_start_that_cannot_go_on_changes_nothing(change, labels):
    model = quick(warm_start=True).fit(X, y)
    before = model.predict_proba(X)
    with pytest.raises(ValueError, match="warm_start=False"):
        model.set_params(**change).fit(X, labels)
    assert_array_equal(model.predict_proba(X), before)


@pytest.mark.parametrize(
    ("name", "good", "bad", "base"),
    [
        ("latent_dim", 5, 0, {}),
        ("image_shape", (6, 6), 6, {}),
        ("jitter", 0, 1, {"image_shape": (6, 6)}),
        ("alpha", 100, -1, {}),
        ("learning_rate", 0.02, 0, {}),
        ("max_iter", 3, 0, {}),
        ("batch_size", 40, 0, {}),
        ("method", "euler", "rk5", {}),
        ("step_size", 0.25, 0, {}),
        ("rtol", 0.1, 0, {"method": "bosh3"}),
        ("atol", 0.1, 0, {"method": "bosh3"}),
        ("adjoint", True, "yes", {}),
        ("random_state", 1, "one", {}),
    ],
)
def test_each_parameter_acts_and_is_checked(name, good, bad, base):
    model = quick(**base)
    before = model.fit(IMAGES, y).predict_proba(IMAGES)
    after = model.set_params(**{name: good}).fit(IMAGES, y).predict_proba(IMAGES)
    assert np.abs(after - before).max() > 1e-7
    with pytest.raises(ValueError, match=name):
        model.set_params(**{name: bad}).fit(IMAGES, y)


def test_an_absent_gpu_is_an_error_in_fit_only():
    model = quick().fit(X, y)
    before = model.predict_proba(X)
    with pytest.raises(ValueError, match="CUDA"):
        model.set_params(device="cuda:99").fit(X, y)
    assert_array_equal(model.predict_proba(X), before)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("image_shape", [None, (6, 6)])
def test_a_gpu_trains_the_same_network(image_shape):
    cpu, gpu = (
        quick(image_shape=image_shape, device=device).fit(IMAGES, y) for device in ("cpu", "cuda")
    )
    assert_allclose(gpu.predict_proba(IMAGES), cpu.predict_proba(IMAGES), atol=0.01)


def test_predict_changes_nothing_even_from_threads(fitted):
    before = joblib.hash(fitted)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(fitted.predict_proba, [X] * 8))
    assert_array_equal(results, [fitted.predict_proba(X)] * 8)
    assert joblib.hash(fitted) == before


def test_a_refit_forgets_and_leaves_global_seeds_alone():
    seed = torch.get_rng_state()
    model = quick().fit(IMAGES, 1 - y).fit(X, y)
    assert_array_equal(model.predict_proba(X), clone(model).fit(X, y).predict_proba(X))
    assert torch.equal(torch.get_rng_state(), seed)


def test_a_search_finds_the_rate_that_learns():
    search = GridSearchCV(
        quick(max_iter=20, method="euler"), {"learning_rate": [1e-6, 0.05]}, cv=2, refit=False
    )
    assert search.fit(X, y).best_params_ == {"learning_rate": 0.05}


def test_in_a_new_process_it_opens_without_torch_and_predicts_without_the_compiler(fitted):
    script = """
import pickle, sys
model, X, expected = pickle.load(sys.stdin.buffer)
assert "torch" not in sys.modules
assert (model.predict_proba(X) == expected).all()
assert "torch._dynamo" not in sys.modules
"""
    saved = pickle.dumps((fitted, X, fitted.predict_proba(X)))
    subprocess.run([sys.executable, "-c", script], input=saved, check=True)
