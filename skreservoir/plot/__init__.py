"""Pictures of forecasts and models, as scikit-learn Display classes. They need matplotlib."""

try:
    import matplotlib  # noqa: F401
except ImportError as error:
    raise ImportError('Plots need matplotlib: pip install "skreservoir[plot]".') from error

from skreservoir.plot._backtest import BacktestDisplay
from skreservoir.plot._components import ComponentsDisplay
from skreservoir.plot._effect import EffectDisplay
from skreservoir.plot._forecast import ForecastDisplay
from skreservoir.plot._latent_path import LatentPathDisplay
from skreservoir.plot._loss_curve import LossCurveDisplay
from skreservoir.plot._reservoir import ReservoirDisplay
from skreservoir.plot._search import SearchDisplay

__all__ = [
    "BacktestDisplay",
    "ComponentsDisplay",
    "EffectDisplay",
    "ForecastDisplay",
    "LatentPathDisplay",
    "LossCurveDisplay",
    "ReservoirDisplay",
    "SearchDisplay",
]
