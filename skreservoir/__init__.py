"""Echo state networks and latent ODEs as scikit-learn estimators."""

from skreservoir._base import _new_estimator as _new_estimator
from skreservoir._echo_state.classifier import EchoStateClassifier
from skreservoir._echo_state.forecaster.estimator import EchoStateForecaster
from skreservoir._echo_state.nvar import NVARTransformer
from skreservoir._echo_state.regressor import EchoStateRegressor
from skreservoir._echo_state.regressor_cv import EchoStateRegressorCV
from skreservoir._echo_state.transformer import ReservoirTransformer
from skreservoir._hierarchy.estimator import HierarchicalForecaster
from skreservoir._latent_ode.forecaster import LatentODEForecaster
from skreservoir._naive.estimator import SeasonalNaiveForecaster
from skreservoir._ode_net.classifier import ODENetClassifier
from skreservoir._pipeline.estimator import ForecastPipeline, make_forecast_pipeline

__all__ = [
    "EchoStateClassifier",
    "EchoStateForecaster",
    "EchoStateRegressor",
    "EchoStateRegressorCV",
    "ForecastPipeline",
    "HierarchicalForecaster",
    "LatentODEForecaster",
    "NVARTransformer",
    "ODENetClassifier",
    "ReservoirTransformer",
    "SeasonalNaiveForecaster",
    "make_forecast_pipeline",
]

__version__ = "0.1.0"
