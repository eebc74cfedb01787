from functools import partial

import pytest

from skreservoir import EchoStateForecaster, LatentODEForecaster


@pytest.fixture(
    params=[EchoStateForecaster, partial(LatentODEForecaster, dynamics="linear")],
    ids=["echo", "latent"],
)
def kind(request):
    """Each forecaster, with the model that it has for business series."""
    return request.param
