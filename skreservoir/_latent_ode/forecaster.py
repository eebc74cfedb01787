"""The latent ODE forecaster."""

from dataclasses import fields, replace
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted

from skreservoir._compat import Interval, StrOptions
from skreservoir._data.panel import Panel
from skreservoir._data.selection import kept
from skreservoir._forecasting.base import BaseForecaster
from skreservoir._forecasting.cold_start import observed_only
from skreservoir._forecasting.model import Context
from skreservoir._latent_ode.fitting import Settings, fit_latent_ode
from skreservoir._latent_ode.model import LatentModel
from skreservoir._ode_parameters import CONSTRAINTS, POSITIVE
from skreservoir._typing import Floats

_COUNT = Interval(Integral, 1, None, closed="left")
_SIZE = Interval(Integral, 1, 4096, closed="both")


class LatentODEForecaster(BaseForecaster):
    """Forecast in continuous time: ahead, between observations, and before the first.

    By default the latent state has two parts. The linear one holds a level, a trend, damped
    transients, cycles and the effects of regressors, and its posterior is exact for any times
    and gaps. The nonlinear one follows ``dh/dt = A h + g(h)`` with a bounded network ``g``. It is
    trained on the evidence lower bound of short windows, and weighted by its gain on
    later windows that are held out.

    Parameters
    ----------
    latent_dim : int, default=8
        The size of the nonlinear state.
    hidden_units : int, default=32
        The width of the field's network, and with ``dynamics="mlp"`` of the decoder too.
    encoder : {"auto", "rnn", "mlp"}, default="auto"
        What reads a window of rows: a recurrent network, or a faster feed-forward one. "auto"
        is "rnn" for ``dynamics="mlp"``. Otherwise it reads the posterior of the linear part, and
        the rows too if the network has to take over an oscillation.
    encoder_units : int, default=32
        The width of the encoder.
    dynamics : {"structured", "linear", "mlp", "sine"}, default="structured"
        "linear" leaves the nonlinear state out, and needs no gradient steps. "mlp" is the model
        of Chen et al. (2018), with a free field and decoder and no linear part. "sine" is for many
        runs of one physical system: a matrix plus sine units as the field, a linear decoder, and
        a state that is fitted to each window's rows, starting from the encoder's.
    n_members : int, default=3
        The networks that are trained side by side, and averaged.
    window : float, default=None
        The steps that a training window spans. By default it follows from the cycles.
    scaling : {"series", "shared"}, default="series"
        Scale each series of a panel on its own, or all alike. "shared" suits runs of one
        physical system, in which size changes the motion.
    max_iter : int, default=300
        The most gradient steps.
    batch_size : int, default=64
        The windows in each step.
    learning_rate : float, default=0.03
        Adam's peak rate.
    early_stopping : bool, default=True
        Hold out the latest windows, and keep the weights that do best on them.
    method : str, default="rk4"
        The torchdiffeq solver, such as "euler", "midpoint", "rk4", "bosh3" or "dopri5".
    step_size : float, default=None
        The spacing, in steps of the data, of the grid on which the path is solved. A fixed-step
        method takes one step from each point to the next.
    rtol, atol : float, default=1e-3 and 1e-4
        The tolerances of an adaptive method.
    adjoint : bool, default=False
        Find gradients with the adjoint equation, which takes less memory and more time.
    warm_start : bool, default=False
        Start from the network of the last fit, and keep its window.
    device : str, default="cpu"
        Where to train: "cpu" or "cuda". Prediction always runs on the CPU.
    verbose : int, default=0
        Show a progress bar.
    season_length : "auto", float, list of float or None, default="auto"
        Cycle lengths in steps. A step of irregular data is its median gap.
    time_column : str or int, default=None
        The column of X that holds the times.
    series_columns : str or list of str, optional
        The columns of X that identify a series, if the index does not.
    past_features : str or list of str, optional
        The columns of X that are known only up to the forecast origin.
    holidays : str, optional
        A code of the ``holidays`` package, such as "US" or "DE-BW", or the name of a static column
        that holds each series' code. Each holiday gets its own effect, with the days around it.
    bounds : "auto" or (low, high), default="auto"
        Limits on every result, with None for an open end. "auto" is a floor at 0 for a series
        that was never negative, rare returns aside, and a ceiling for one that keeps sitting at
        its highest value.
    random_state : int, RandomState or None, default=0
        Seeds the first weights and the minibatches.

    Attributes
    ----------
    periods_ : tuple of float
        The cycles in steps, both given and found.
    latent_names_ : tuple of str
        The coordinates of `latent_path`.
    window_, step_size_ : float
        The values that were used.
    loss_curve_ : list of float
        The negative evidence lower bound for each value, at each gradient step.
    validation_curve_ : list of float
        The held-out loss after every tenth step.
    n_iter_ : int
        The gradient steps taken.
    n_forward_evals_, n_backward_evals_ : int
        Evaluations of the field in training: to solve it, and to solve its adjoint equation.
    n_features_in_ : int
        The number of regressors.

    Examples
    --------
    >>> import numpy as np
    >>> import pandas as pd
    >>> from skreservoir import LatentODEForecaster
    >>> time = pd.Index(np.sort(np.random.default_rng(0).uniform(0, 60, 200)))
    >>> model = LatentODEForecaster().fit(time, pd.Series(np.sin(time), time))
    >>> model.predict(pd.Index([-np.pi / 2, 20.5 * np.pi])).round(2)
    array([-1.,  1.])
    """

    _continuous = True
    _model_revision = 3
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **BaseForecaster._parameter_constraints,
        **CONSTRAINTS,
        "latent_dim": [_SIZE],
        "hidden_units": [_SIZE],
        "encoder": [StrOptions({"auto", "rnn", "mlp"})],
        "encoder_units": [_SIZE],
        "dynamics": [StrOptions({"structured", "linear", "mlp", "sine"})],
        "n_members": [_SIZE],
        "window": [POSITIVE, None],
        "scaling": [StrOptions({"series", "shared"})],
        "batch_size": [_COUNT],
        "early_stopping": ["boolean"],
        "step_size": [POSITIVE, None],
    }

    model_: LatentModel

    def __init__(
        self,
        *,
        latent_dim: int = 8,
        hidden_units: int = 32,
        encoder: str = "auto",
        encoder_units: int = 32,
        dynamics: str = "structured",
        n_members: int = 3,
        window: float | None = None,
        scaling: str = "series",
        max_iter: int = 300,
        batch_size: int = 64,
        learning_rate: float = 0.03,
        early_stopping: bool = True,
        method: str = "rk4",
        step_size: float | None = None,
        rtol: float = 1e-3,
        atol: float = 1e-4,
        adjoint: bool = False,
        warm_start: bool = False,
        device: str = "cpu",
        verbose: int = 0,
        season_length: Any = "auto",
        time_column: Any = None,
        series_columns: Any = None,
        past_features: Any = None,
        holidays: str | None = None,
        bounds: Any = "auto",
        random_state: Any = 0,
    ) -> None:
        self.latent_dim = latent_dim
        self.hidden_units = hidden_units
        self.encoder = encoder
        self.encoder_units = encoder_units
        self.dynamics = dynamics
        self.n_members = n_members
        self.window = window
        self.scaling = scaling
        self.max_iter = max_iter
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.early_stopping = early_stopping
        self.method = method
        self.step_size = step_size
        self.rtol = rtol
        self.atol = atol
        self.adjoint = adjoint
        self.warm_start = warm_start
        self.device = device
        self.verbose = verbose
        self.season_length = season_length
        self.time_column = time_column
        self.series_columns = series_columns
        self.past_features = past_features
        self.holidays = holidays
        self.bounds = bounds
        self.random_state = random_state

    def impute(self) -> Any:
        """The y of `fit` and `update`, with each missing value replaced by its fitted one.

        Returns
        -------
        Series, DataFrame or ndarray
            Like the y of `fit`, in time order. Regressors that were NaN count as their mean.
        """
        check_is_fitted(self)
        panel, values = self.history_.panel, self.history_.panel.y.copy()
        has_gap = np.isnan(values.sum(axis=1))
        if has_gap.any():
            gaps = kept(replace(self.history_.modelled, y=values[:, :0]), has_gap)
            values[has_gap] = np.where(
                np.isnan(panel.y[has_gap]), self._points(gaps), panel.y[has_gap]
            )
        return self.history_.targets.like_y(self.history_.index(), values)

    def latent_path(self, X: Any) -> Floats:
        """The mean latent state at the times of X, given all observations.

        Parameters
        ----------
        X : pandas Index, dataframe or array
            As in `predict`.

        Returns
        -------
        ndarray of shape (n_samples, n_latent)
            The columns are `latent_names_`, with the pair that moves most first. The nonlinear
            coordinates are those of the first member.
        """
        query = self._query(X)
        if not self.history_.is_started[query.panel.series].all():
            raise ValueError("A series with no observation has no latent path. Leave it out of X.")
        return self.model_.path(*observed_only(self.history_, query.panel))[query.rows]

    def vector_field(self, Z: ArrayLike) -> Floats:
        """The rate of change of latent states, for each step of the data.

        Parameters
        ----------
        Z : array-like of shape (n_states, n_latent)
            In the coordinates of `latent_path`.

        Returns
        -------
        ndarray of shape (n_states, n_latent)
        """
        check_is_fitted(self)
        states = check_array(Z, dtype=np.float64, input_name="Z")
        if states.shape[1] != len(self.latent_names_):
            raise ValueError(
                f"Z has {states.shape[1]} columns, but the latent state has "
                f"{len(self.latent_names_)}: one for each of latent_names_."
            )
        return self.model_.velocity(states)

    def _fit_model(self, history: Panel, context: Context) -> LatentModel:
        is_warm = self.warm_start and hasattr(self, "model_") and not context.is_repeat
        earlier = getattr(self.model_.dynamics, "network", None) if is_warm else None
        settings = Settings(**{field.name: getattr(self, field.name) for field in fields(Settings)})
        # A saved model must open on a machine without the GPU that trained it.
        settings = replace(settings, device="cpu") if context.is_repeat else settings
        fit = fit_latent_ode(settings, history, context, earlier)
        self.periods_ = tuple(sorted(fit.cycles.seasons + fit.cycles.found))
        self.latent_names_ = fit.model.names()
        self.window_ = fit.blank.window
        self.step_size_ = fit.blank.window * fit.blank.architecture.step
        self.loss_curve_ = fit.training.loss_curve
        self.validation_curve_ = fit.training.held_out_curve
        self.n_iter_ = len(self.loss_curve_)
        self.n_forward_evals_ = fit.training.evaluations.forward
        self.n_backward_evals_ = fit.training.evaluations.backward
        return fit.model
