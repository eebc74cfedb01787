import os
from functools import partial
from pathlib import Path

import pytest
from hypothesis import settings

import skreservoir

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data_folder():
    if "SKRESERVOIR_DATA" not in os.environ:
        pytest.skip("SKRESERVOIR_DATA does not name the folder of public data sets")
    return Path(os.environ["SKRESERVOIR_DATA"])


@pytest.fixture(scope="session", params=["EchoStateForecaster", "LatentODEForecaster"])
def make(request):
    """Each forecaster's class, with its defaults."""
    return getattr(skreservoir, request.param)


@pytest.fixture(scope="session")
def make_quick(make):
    """For laws that hold however well the model is trained."""
    return partial(make, max_iter=3) if "max_iter" in make().get_params() else make
