import pytest

from tests.forecasting.shop import KINDS


@pytest.fixture(params=KINDS)
def kind(request):
    """Each forecaster, with the model that it has for business series."""
    return KINDS[request.param]
