"""A forecaster whose right answers are easy to state."""

from types import SimpleNamespace

from scipy.special import ndtr

from skreservoir._forecasting.base import BaseForecaster


class Drift(BaseForecaster):
    """The last value, plus `slope` for each step ahead. Quantile q lies q - 0.5 above that."""

    _continuous = True

    def __init__(
        self,
        *,
        slope=1.0,
        season_length=None,
        time_column=None,
        series_columns=None,
        past_features=None,
        holidays=None,
        bounds="auto",
        random_state=0,
    ):
        self.slope = slope
        self.season_length = season_length
        self.time_column = time_column
        self.series_columns = series_columns
        self.past_features = past_features
        self.holidays = holidays
        self.bounds = bounds
        self.random_state = random_state

    def _fit_model(self, history, context):
        return DriftModel(self.slope)


class DriftModel:
    def __init__(self, slope):
        self.slope = slope

    def updated(self, history, changes):
        return self

    def predict(self, history, query):
        ahead = query.time - history.last_time[query.series]
        return history.y[history.bounds[1:] - 1][query.series] + self.slope * ahead[:, None]

    def predictive(self, history, query):
        return SimpleNamespace(values=lambda z: self.predict(history, query) + ndtr(z) - 0.5)
