import copy
import io
import pickle
import subprocess
import sys
from functools import cache

import joblib
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import skreservoir
from skreservoir._saving import state
from tests.saved import cases

fitted = cache(cases.fitted)


@pytest.mark.parametrize("name", cases.CASES)
@pytest.mark.parametrize("version", [1])
@pytest.mark.filterwarnings("ignore::skreservoir.exceptions.RetrainedWarning")
def test_a_model_saved_by_an_earlier_release_answers_as_it_did(version, name):
    model, expected = pickle.loads((cases.FOLDER / f"format_{version}/{name}.pkl").read_bytes())
    assert vars(model).keys() == vars(fitted(name)).keys()
    for actual, wanted in zip(cases.results(name, model), expected, strict=True):
        # Other processors and libraries round differently, and networks run in float32.
        assert_allclose(actual, wanted, rtol=1e-4, atol=1e-5)


def test_every_estimator_has_a_case():
    assert {type(make()).__name__ for make, _ in cases.CASES.values()} == set(skreservoir.__all__)


@pytest.mark.parametrize("name", cases.CASES)
def test_a_file_holds_only_the_public_name_and_plain_values(name):
    modules = set()

    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            modules.add(module.split(".")[0] if module.startswith("numpy") else module)
            return super().find_class(module, name)

    Recorder(io.BytesIO(pickle.dumps(fitted(name)))).load()
    assert modules - {"builtins", "datetime", "zoneinfo", "pytz"} == {"skreservoir", "numpy"}


def test_a_new_process_continues_exactly_from_read_only_files(tmp_path):
    for name in cases.CASES:
        joblib.dump(fitted(name), tmp_path / name)
    code = """
import joblib, sys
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
