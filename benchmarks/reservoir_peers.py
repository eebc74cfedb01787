"""Each reservoir library behind the same few calls, with the same settings.

Whatever the settings leave open is the library's own default.
"""

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin

from skreservoir import EchoStateRegressor

RADIUS = 0.9
# At their default densities, rclib, reservoirpy and PyRCN are far slower for large reservoirs.
ROW_SIZE = 10


class Skreservoir:
    name = "skreservoir"
    search_names = ("leak_rate", "alpha")

    def estimator(self, n_units, leak_rate, alpha):
        return EchoStateRegressor(
            n_units=n_units, leak_rate=leak_rate, spectral_radius=RADIUS, alpha=alpha
        )

    def closed_loop(self, series, n_steps, **settings):
        model = self.estimator(**settings).fit(series[:-1], series[1:])
        return lambda: model.generate(series[-1:], n_steps)


class _Peer:
    def closed_loop(self, series, n_steps, **settings):
        """None for a library that cannot keep its state from one step to the next."""
        return None


class Echoes(_Peer):
    name = "echoes"
    search_names = ("leak_rate", "ridge_alpha")

    def estimator(self, n_units, leak_rate, alpha):
        from echoes import ESNRegressor

        return ESNRegressor(**self._settings(n_units, leak_rate, alpha))

    def closed_loop(self, series, n_steps, **settings):
        from echoes import ESNGenerator

        return ESNGenerator(n_steps=n_steps, **self._settings(**settings)).fit(None, series).predict

    def _settings(self, n_units, leak_rate, alpha):
        return {
            "n_reservoir": n_units,
            "leak_rate": leak_rate,
            "spectral_radius": RADIUS,
            "regression_method": "ridge",
            "ridge_alpha": alpha,
            "random_state": 0,
        }


class PyRCN(_Peer):
    name = "PyRCN"
    search_names = ("leakage", "alpha")

    def estimator(self, n_units, leak_rate, alpha):
        from pyrcn.echo_state_network import ESNRegressor

        return ESNRegressor(
            hidden_layer_size=n_units,
            leakage=leak_rate,
            spectral_radius=RADIUS,
            k_rec=ROW_SIZE,
            alpha=alpha,
            random_state=0,
        )


class ReservoirPy(_Peer):
    search_names = ("leak_rate", "alpha")

    def __init__(self, jax):
        self.jax = jax
        self.name = "reservoirpy JAX" if jax else "reservoirpy"

    def estimator(self, n_units, leak_rate, alpha):
        return _ReservoirPyRegressor(n_units, leak_rate, alpha, self.jax)

    def closed_loop(self, series, n_steps, **settings):
        model = self.estimator(**settings).fit(series[:-1], series[1:])
        reservoir, readout = model.reservoir_, model.readout_

        def run():
            value = series[-1]
            for _ in range(n_steps):
                value = readout.step(reservoir.step(value))
            return np.asarray(value)

        return run


class _ReservoirPyRegressor(RegressorMixin, BaseEstimator):
    def __init__(self, n_units, leak_rate, alpha, jax):
        self.n_units = n_units
        self.leak_rate = leak_rate
        self.alpha = alpha
        self.jax = jax

    def fit(self, X, y):
        if self.jax:
            from reservoirpy.jax.nodes import Reservoir, Ridge
        else:
            from reservoirpy.nodes import Reservoir, Ridge

        self.reservoir_ = Reservoir(
            self.n_units,
            lr=self.leak_rate,
            sr=RADIUS,
            rc_connectivity=ROW_SIZE / self.n_units,
            seed=0,
        )
        self.readout_ = Ridge(ridge=self.alpha).fit(self.reservoir_.run(X), y)
        # JAX returns before it has computed; reading the weights waits for it.
        self.coef_ = np.asarray(self.readout_.Wout)
        return self

    def predict(self, X):
        return np.asarray(self.readout_.run(self.reservoir_.run(X)))


class Rclib(_Peer):
    name = "rclib"
    search_names = ("leak_rate", "alpha")

    def estimator(self, n_units, leak_rate, alpha):
        return _RclibRegressor(n_units, leak_rate, alpha)

    def closed_loop(self, series, n_steps, **settings):
        model = self.estimator(**settings).fit(series[:-1], series[1:]).model_
        return lambda: model.predict_generative(series[-1:], n_steps)


class _RclibRegressor(RegressorMixin, BaseEstimator):
    def __init__(self, n_units, leak_rate, alpha):
        self.n_units = n_units
        self.leak_rate = leak_rate
        self.alpha = alpha

    def fit(self, X, y):
        from rclib import ESN, readouts, reservoirs

        self.model_ = ESN()
        self.model_.add_reservoir(
            reservoirs.RandomSparse(
                self.n_units,
                RADIUS,
                ROW_SIZE / self.n_units,
                self.leak_rate,
                include_bias=True,
                seed=0,
            )
        )
        self.model_.set_readout(readouts.Ridge(self.alpha, include_bias=True))
        self.model_.fit(X, y)
        return self

    def predict(self, X):
        return self.model_.predict(X, reset_state_before_predict=False)


PEERS = (Rclib(), Echoes(), ReservoirPy(jax=False), ReservoirPy(jax=True), PyRCN())
