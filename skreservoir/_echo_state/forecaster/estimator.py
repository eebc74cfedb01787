"""The echo state forecaster: its parameters, and the choice between its two strategies."""

from dataclasses import replace
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np

from skreservoir._base import Idle
from skreservoir._compat import Interval, StrOptions
from skreservoir._data.history import Changes, History
from skreservoir._data.panel import Panel
from skreservoir._echo_state.base import (
    NOT_NEGATIVE,
    RESERVOIR_CONSTRAINTS,
    constraints,
    idle_in_reservoir,
    seed_from,
)
from skreservoir._echo_state.forecaster.choice import fit_better
from skreservoir._echo_state.forecaster.closed_loop.model import RecursiveModel, fit_recursive
from skreservoir._echo_state.forecaster.direct.model import DirectModel, fit_direct
from skreservoir._echo_state.forecaster.settings import Settings
from skreservoir._forecasting.base import BaseForecaster
from skreservoir._forecasting.model import Context, Model
from skreservoir._forecasting.results import Results

_AUTO = StrOptions({"auto"})
_RECURSIVE_ONLY = (
    "solver",
    "washout",
    "scale_inputs",
    "include_inputs",
    "state_noise",
    "fit_intercept",
)


class EchoStateForecaster(BaseForecaster):
    """Forecast one series, joint targets or a panel with an echo state network.

    y is the series, and X is what is known ahead: the times alone, or regressors too. Times must
    lie on a calendar, which may have gaps. There are two strategies.

    - ``"direct"`` suits noisy series such as demand. The effects of dated events and covariates,
      learned through a reservoir, are taken out, and a bank of exponential smoothers forecasts
      the rest. A ridge readout, shared by all series and trained on rolling origins, corrects
      that forecast from fading memories of the series and its covariates. A second reservoir,
      driven by the innovations, the calendar and the lead, sets the weight of each memory.
    - ``"recursive"`` suits dynamical systems and cycles that drift in phase. The readout predicts
      one step, and each prediction is fed back as the next input. A whole state that is seen
      through noise passes through a Kalman filter first.

    Where a setting is ``"auto"``, the direct strategy uses the value given below, and the
    recursive one chooses by free runs on the end of the training data. A parameter that is set
    and cannot act in the strategy in use gives an
    :class:`~skreservoir.exceptions.IdleParameterWarning`.

    Parameters
    ----------
    strategy : {"auto", "direct", "recursive"}, default="auto"
        "auto" is recursive where that forecasts better from rolling origins, and neither
        `holidays` nor `past_features` is set.
    season_length : "auto", float, sequence of float or None, default="auto"
        Cycle lengths in steps. "auto" reads them from the calendar and the data.
    n_units : int or "auto", default="auto"
        Units in each layer. Direct: 200, or as many as an array of leak rates or weights has; 0
        turns both reservoirs and the fading memories off.
    leak_rate : float, array-like or "auto", default="auto"
        ``a`` in ``x <- (1 - a) x + a f(W_in u + W x + b)``, in (0, 1]. An array gives one for
        each unit. Direct: a mix of rates from 0.05 to 1.
    alpha : float or "auto", default="auto"
        The readout's ridge penalty, as in :class:`~sklearn.linear_model.Ridge`. Direct: 1; the
        larger it is, the closer each series stays to the forecast of its own smoothers.
    spectral_radius : float or "auto", default="auto"
        The largest absolute eigenvalue of ``W``. Direct: 0.9, and 0.1 for the regressors.
    input_scaling : float or "auto", default="auto"
        The bound on the entries of ``W_in``, times the root of the number of inputs. Direct:
        1, and 1.2 for the regressors.
    bias_scaling : float or "auto", default="auto"
        The bound on the entries of ``b``. Direct: 0.3, and 1 for the regressors.
    n_layers : int, default=1
        Reservoirs in a chain, each driven by the one before. The readout sees them all.
    reservoir_weights : {"orthogonal", "sparse", "dense", "ring"} or array, default="orthogonal"
        The kind of ``W``, or a matrix of shape (n_units, n_units) to use as it is.
    input_weights : {"uniform", "sign"} or array, default="uniform"
        The kind of ``W_in``. The recursive strategy also takes a matrix of shape
        (n_units, n_targets + n_regressors).
    activation : {"tanh", "relu", "identity"}, default="tanh"
        ``f``.
    leak_inside : bool, default=False
        Use the update ``x <- f((1 - a) x + a (W_in u + W x + b))`` instead.
    squared_states : bool, default=False
        Let the readout see the squares of the states too.
    solver : {"auto", "cholesky", "qr"}, default="auto"
        Recursive only: normal equations, or a slower QR that keeps twice the digits. "auto" takes
        the QR when `alpha` would be lost in the rounding of the normal equations.
    washout : int or "auto", default="auto"
        Recursive only: rows at the start of each series that only drive the reservoir.
    scale_inputs : bool, default=True
        Recursive only: standardise the series, together if they are runs of one system.
    include_inputs : bool, default=True
        Recursive only: let the readout see ``u`` beside the states.
    state_noise : float, default=0.0
        Recursive only: the standard deviation of noise that is added to the states in training.
    fit_intercept : bool, default=True
        Recursive only: give the readout an unpenalised intercept.
    time_column : str or int, optional
        The column of X that holds the time, if the index does not.
    series_columns : str or list of str, optional
        The columns of X that identify a series, if the index does not.
    past_features : str or list of str, optional
        Direct only: the columns of X that are known only up to the forecast origin.
    holidays : str, optional
        A code of the ``holidays`` package, such as "US" or "DE-BW", or the name of a static column
        that holds each series' code. Each holiday gets its own effect, with the days around it.
    bounds : "auto" or (low, high), default="auto"
        Limits on every result, with None for an open end. "auto" is a floor at 0 for a series
        that was never negative, rare returns aside, and a ceiling for one that keeps sitting at
        its highest value.
    n_jobs : int, optional
        Direct only: threads for `fit`, and joblib workers over which the forecasts of a large
        panel are spread. Results do not depend on it.
    verbose : int, default=0
        Show progress bars.
    random_state : int, RandomState instance or None, default=0
        Seeds the weights, the state noise and the paths of `sample`.

    Attributes
    ----------
    strategy_ : {"direct", "recursive"}
        The strategy in use.
    alpha_ : float
        The penalty in use.
    season_lengths_ : tuple of float
        The cycle lengths in use, shortest first.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Only when X has column names that are all strings.

    See Also
    --------
    LatentODEForecaster : Also takes irregular times, and forecasts the past.
    EchoStateRegressor : Maps a sequence of inputs to a sequence of outputs.

    References
    ----------
    Jaeger, Lukoševičius, Popovici & Siewert (2007). Optimization and applications of echo state
    networks with leaky-integrator neurons. Neural Networks 20(3).

    Hyndman, Koehler, Ord & Snyder (2008). Forecasting with Exponential Smoothing. Springer.

    MacKay (1992). Bayesian interpolation. Neural Computation 4(3).

    Examples
    --------
    >>> from skreservoir import EchoStateForecaster, datasets
    >>> y = datasets.make_daily_demand().target
    >>> model = EchoStateForecaster().fit(y.index, y)
    >>> model.strategy_, model.forecast(14).shape, model.forecast_quantiles(14).shape
    ('direct', (14,), (14, 3))
    """

    _continuous = False
    _model_revision = 3
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **BaseForecaster._parameter_constraints,
        **RESERVOIR_CONSTRAINTS,
        **constraints("washout", "scale_inputs", "state_noise", "solver"),
        "strategy": [StrOptions({"auto", "direct", "recursive"})],
        "n_units": [Interval(Integral, 0, None, closed="left"), _AUTO],
        "leak_rate": [Interval(Real, 0, 1, closed="right"), "array-like", _AUTO],
        "alpha": [NOT_NEGATIVE, _AUTO],
        "spectral_radius": [NOT_NEGATIVE, _AUTO],
        "input_scaling": [NOT_NEGATIVE, _AUTO],
        "bias_scaling": [NOT_NEGATIVE, _AUTO],
        "fit_intercept": ["boolean"],
        "n_jobs": [Integral, None],
        "verbose": ["verbose"],
    }

    def __init__(
        self,
        *,
        strategy: str = "auto",
        season_length: Any = "auto",
        n_units: int | str = "auto",
        leak_rate: Any = "auto",
        alpha: float | str = "auto",
        spectral_radius: float | str = "auto",
        input_scaling: float | str = "auto",
        bias_scaling: float | str = "auto",
        n_layers: int = 1,
        reservoir_weights: Any = "orthogonal",
        input_weights: Any = "uniform",
        activation: str = "tanh",
        leak_inside: bool = False,
        squared_states: bool = False,
        solver: str = "auto",
        washout: int | str = "auto",
        scale_inputs: bool = True,
        include_inputs: bool = True,
        state_noise: float = 0.0,
        fit_intercept: bool = True,
        time_column: str | int | None = None,
        series_columns: Any = None,
        past_features: Any = None,
        holidays: str | None = None,
        bounds: Any = "auto",
        n_jobs: int | None = None,
        verbose: int = 0,
        random_state: Any = 0,
    ) -> None:
        self.strategy = strategy
        self.season_length = season_length
        self.n_units = n_units
        self.leak_rate = leak_rate
        self.alpha = alpha
        self.spectral_radius = spectral_radius
        self.input_scaling = input_scaling
        self.bias_scaling = bias_scaling
        self.n_layers = n_layers
        self.reservoir_weights = reservoir_weights
        self.input_weights = input_weights
        self.activation = activation
        self.leak_inside = leak_inside
        self.squared_states = squared_states
        self.solver = solver
        self.washout = washout
        self.scale_inputs = scale_inputs
        self.include_inputs = include_inputs
        self.state_noise = state_noise
        self.fit_intercept = fit_intercept
        self.time_column = time_column
        self.series_columns = series_columns
        self.past_features = past_features
        self.holidays = holidays
        self.bounds = bounds
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.random_state = random_state

    def _learn(self, is_repeat: bool) -> None:
        super()._learn(is_repeat)
        self._share_bounds()
        if not is_repeat:
            self._warn_of_idle_parameters()

    def _idle_parameters(self) -> Idle:
        chosen = ", which strategy='auto' chose" if self.strategy == "auto" else ""
        reason = f"in the {self.strategy_} strategy{chosen}"
        if self.strategy_ == "direct":
            yield _RECURSIVE_ONLY, reason
        else:
            yield ["past_features"], f"{reason}, which leaves those columns out"
            # A comparison of the strategies has used the threads.
            if self.n_jobs != 1 and self._allowed_strategy(self.history_.modelled) != "auto":
                yield ["n_jobs"], reason
        if self.n_units == 0:
            yield RESERVOIR_CONSTRAINTS.keys() - {"n_units"}, "with n_units=0"
        yield from idle_in_reservoir(self)

    def _move_to(self, history: History, changes: Changes) -> None:
        super()._move_to(history, changes)
        model = self.model_
        if self.strategy == "auto" and isinstance(model, RecursiveModel) and model.is_outgrown:
            self._learn(is_repeat=True)
        self._share_bounds()

    def _results(self, query: Panel) -> Results:
        results = super()._results(query)
        if isinstance(self.model_, DirectModel):
            # A saved model may forecast on a machine with other cores.
            return replace(results, model=replace(self.model_, n_jobs=self.n_jobs))
        return results

    def _share_bounds(self) -> None:
        """A short run that has not yet gone below zero will do so, if others of its system did."""
        if isinstance(self.model_, RecursiveModel) and self.model_.is_common.any():
            runs = np.flatnonzero(self.history_.is_started)[self.model_.is_common]
            low, high = self.bounds_ = np.array(self.bounds_)
            low[runs], high[runs] = low[runs].min(axis=0), high[runs].max(axis=0)

    def _fit_model(self, history: Panel, context: Context) -> Model:
        strategy = self._allowed_strategy(history)
        calendar = context.calendar
        if calendar.pattern and not context.seasons_given:
            # A business that closes at weekends has a week, even where the data is too short to
            # prove it. Its profile is shrunk by the evidence in any case.
            self.season_lengths_ = tuple(sorted({*context.season_lengths, *calendar.short_cycles}))
            context = replace(context, season_lengths=self.season_lengths_)
        settings = Settings(
            reservoir={name: getattr(self, name) for name in RESERVOIR_CONSTRAINTS},
            seed=seed_from(self.random_state),
            **{name: getattr(self, name) for name in Settings.FROM_PARAMETERS},
        )
        model: DirectModel | RecursiveModel
        if strategy == "recursive":
            model = fit_recursive(settings, history, context)[0]
        else:
            model = (fit_better if strategy == "auto" else fit_direct)(settings, history, context)
        self.strategy_ = "recursive" if isinstance(model, RecursiveModel) else "direct"
        self.alpha_ = model.alpha
        return model

    def _allowed_strategy(self, history: Panel) -> str:
        """The parameter, with "auto" settled where only one strategy can use the others."""
        strategy = self.strategy
        if strategy == "auto":
            if self.n_units == 0 or self.holidays is not None or history.past.shape[1]:
                strategy = "direct"
            elif not isinstance(self.input_weights, str):
                strategy = "recursive"
        if strategy == "recursive" and self.holidays is not None:
            raise ValueError(
                "holidays cannot act in the recursive strategy. Use strategy='direct'."
            )
        if strategy == "recursive" and self.n_units == 0:
            raise ValueError(
                "n_units=0 leaves the recursive strategy no reservoir. Use strategy='direct'."
            )
        if strategy == "direct" and not isinstance(self.input_weights, str):
            raise ValueError(
                "The direct strategy makes its own inputs, so input_weights must be a name. "
                "To give a matrix, use strategy='recursive'."
            )
        return strategy
