import copy
import inspect
import io
import pickle
import subprocess
import sys
import warnings
from functools import cache

import joblib
import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.utils.fixes import parse_version

import skreservoir
from skreservoir._saving import state
from skreservoir.exceptions import RetrainedWarning
from tests.saved import cases

fitted = cache(cases.fitted)


def load(version, name):
    """The content of a file, and the warnings that opening it gave."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        content = pickle.loads((cases.FOLDER / f"format_{version}/{name}.pkl").read_bytes())
    return content, [each.category for each in caught]


def settings(model):
    """The parameters, with those of any inner estimators in place of the estimators."""
    params = model.get_params()
    return {k: v for k, v in params.items() if k != "steps" and not hasattr(v, "fit")}


CLASSES = [name for name in skreservoir.__all__ if name[0].isupper()]
DEFAULTS_OF_FORMAT_1 = {
    "regressor": {
        "leak_rate": 1,
        "spectral_radius": 0.9,
        "input_scaling": 0.2,
        "bias_scaling": 0.7,
    },
    "regressor_cv": {
        "leak_rates": (0.1, 0.3, 1.0),
        "spectral_radii": (0.9,),
        "input_scalings": (0.2,),
        "bias_scaling": 0.7,
    },
}
FILES = [
    (version, name)
    for version in range(1, state.FORMAT_VERSION + 1)
    for name in cases.CASES
    if (cases.FOLDER / f"format_{version}/{name}.pkl").exists()
]


@pytest.mark.parametrize(("version", "name"), FILES)
def test_a_model_saved_by_an_earlier_release_opens_whole(version, name):
    (model, expected), warned = load(version, name)
    assert vars(model).keys() == vars(fitted(name)).keys()
    defaults = DEFAULTS_OF_FORMAT_1.get(name, {}) if version == 1 else {}
    assert settings(model) == settings(fitted(name)) | defaults
    if warned:
        assert (warned, hasattr(model, "forecast")) == ([RetrainedWarning], True)
        _, (X, y), _ = cases.split(name)
        errors = [np.abs(forecast - y).mean() for forecast in (model.predict(X), expected[0])]
        assert errors[0] < 1.1 * errors[1] + 1e-3 * y.std()
        expected = cases.results(name, copy.deepcopy(fitted(name)))
    for actual, wanted in zip(cases.results(name, model), expected, strict=True):
        # Other processors and libraries round differently, and networks run in float32.
        assert_allclose(actual, wanted, rtol=1e-4, atol=1e-5)


def test_the_current_format_has_a_file_for_each_case():
    assert [name for version, name in FILES if version == state.FORMAT_VERSION] == list(cases.CASES)


@pytest.mark.parametrize("which", [0, 1], ids=["echo state", "latent ODE saved with a GPU"])
def test_a_forecaster_of_format_1_keeps_its_rows_ids_and_names(which):
    models, warned = load(1, "updated_panel")
    assert warned == [RetrainedWarning] * 2
    X, y = cases.shops()
    X = X.assign(
        price=np.round(2 + cases.noise(120) / 10, 2), size=np.repeat([80, 120], 60), outage=0
    )
    y = y.mask(np.arange(120) % 17 == 3)
    X.loc[y.isna(), "price"] = np.nan
    rows = X.assign(orders=y)[np.arange(120) % 23 != 5].astype(float)
    rows = pd.concat([rows, rows.loc[["south"]].rename({"south": "east"})])

    history = models[which].history_
    values = np.hstack([history.panel.X, history.panel.y])
    kept = pd.DataFrame(values, history.index(), [*models[which].feature_names_in_, "orders"])
    pd.testing.assert_frame_equal(
        kept.dropna(how="all").drop(columns="outage"),
        rows.drop(columns="outage"),
        check_index_type=False,
        check_column_type=False,
    )
    future = models[which].future_frame(2).assign(promotion=0, price=2, size=80, outage=0)
    forecast = pickle.loads(pickle.dumps(models[which])).forecast(2, future)
    assert (forecast.name, forecast.index.names) == ("orders", ["shop", "date"])
    assert_allclose(forecast, [50, 55] * 3, atol=2)


def test_a_leak_rate_for_each_of_an_earlier_number_of_units_still_fits():
    model, warned = load(1, "leak_rate_array")
    assert (warned, model.n_units, len(model.leak_rate)) == ([RetrainedWarning], "auto", 100)
    assert_allclose(model.forecast(7), 50 + 5 * (np.arange(60, 67) % 7), atol=2)


def test_a_pytz_zone_becomes_a_name():
    pairs, _ = load(1, "pytz_zone")
    X, y = cases.rows()
    assert_allclose(pairs[0][0].predict(X[80:]), pairs[0][1], rtol=1e-6)
    assert pairs[1][0].forecast(10, X[80:]).index.equals(y.index[80:])
    assert b"pytz" not in pickle.dumps(pairs)


@pytest.mark.skipif(
    parse_version(sklearn.__version__) < parse_version("1.8"),
    reason="The file holds scikit-learn's own objects, which an older release cannot use.",
)
def test_a_saved_search_keeps_its_scorers_and_its_splitter():
    search, _ = load(1, "search")
    X, y = cases.shops()
    assert -2 < search.score(X, y) < 0
    assert clone(search).fit(X, y).best_params_.keys() == search.best_params_.keys()


def test_parameters_that_a_file_lacks_take_their_defaults():
    (echo, latent), warned = load(1, "unfitted")
    assert not warned
    assert echo.get_params() == skreservoir.EchoStateForecaster(alpha=3.0).get_params()
    stored = {"max_iter": 2, "latent_dim": 8, "hidden_units": 32, "scaling": "series"}
    assert latent.get_params() == skreservoir.LatentODEForecaster(**stored).get_params()


def test_another_model_revision_is_trained_again_without_reading_its_model():
    model = fitted("long_table")
    saved = model.__getstate__() | {
        "model_revision": 0,
        "derived": {"model_": {"__record__": "gone"}},
    }
    opened = object.__new__(type(model))
    with pytest.warns(RetrainedWarning, match="Save it anew"):
        opened.__setstate__(saved)
    X = cases.split("long_table")[1][0]
    assert_array_equal(opened.predict(X), model.predict(X))


class Subclass(skreservoir.EchoStateRegressor):
    pass


def test_a_subclass_is_saved_as_itself():
    assert type(pickle.loads(pickle.dumps(Subclass()))) is Subclass


@pytest.mark.parametrize("name", CLASSES)
def test_the_source_of_a_public_class_can_be_read(name):
    assert inspect.getsource(getattr(skreservoir, name)).startswith(f"class {name}(")


def test_every_estimator_has_a_case():
    assert {type(make()).__name__ for make, _ in cases.CASES.values()} == set(CLASSES)


@pytest.mark.parametrize("name", cases.CASES)
def test_a_file_holds_only_the_public_name_and_plain_values(name):
    modules = set()

    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            modules.add(module.split(".")[0] if module.startswith("numpy") else module)
            return super().find_class(module, name)

    Recorder(io.BytesIO(pickle.dumps(fitted(name)))).load()
    assert modules - {"builtins"} == {"skreservoir", "numpy"}


def test_a_new_process_continues_exactly_from_read_only_files(tmp_path):
    for name in cases.CASES:
        joblib.dump(fitted(name), tmp_path / name)
    code = """
import joblib, sys
from skreservoir.exceptions import RetrainedWarning
from tests.saved.cases import CASES, results
models = {name: joblib.load(f"{sys.argv[1]}/{name}", mmap_mode="r") for name in CASES}
assert "torch" not in sys.modules
joblib.dump({name: results(name, models[name]) for name in CASES}, f"{sys.argv[1]}/results")
"""
    subprocess.run([sys.executable, "-c", code, tmp_path], check=True, cwd=cases.FOLDER.parents[1])
    for name, answers in joblib.load(tmp_path / "results").items():
        expected = cases.results(name, copy.deepcopy(fitted(name)))
        for actual, wanted in zip(answers, expected, strict=True):
            assert_array_equal(actual, wanted, err_msg=name)


def test_a_newer_format_is_refused(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(state, "FORMAT_VERSION", state.FORMAT_VERSION + 1)
        saved = pickle.dumps(fitted("regressor"))
    with pytest.raises(ValueError, match=r"saved in format \d+.*Upgrade skreservoir"):
        pickle.loads(saved)
