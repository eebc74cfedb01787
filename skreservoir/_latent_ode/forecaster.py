"""The latent ODE forecaster."""

from dataclasses import fields, replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted

from skreservoir._base import Idle
from skreservoir._compat import HasMethods, StrOptions
from skreservoir._data.panel import Panel
from skreservoir._data.selection import kept
from skreservoir._forecasting.base import BaseForecaster
from skreservoir._forecasting.model import Context
from skreservoir._latent_ode.field.model import FieldModel
from skreservoir._latent_ode.fitting import fit_latent_ode
from skreservoir._latent_ode.model import LatentModel
from skreservoir._latent_ode.screening import share_units
from skreservoir._latent_ode.settings import Settings
from skreservoir._ode_parameters import CONSTRAINTS, COUNT, POSITIVE, SIZE, idle_tolerances
from skreservoir._torch.field_spec import needs_adam
from skreservoir._typing import Floats

_OF_MLP = {"encoder", "encoder_units", "n_members", "early_stopping", "adjoint"}
_OF_ADAM = {"batch_size", "learning_rate"}
_OF_FIELD = {"latent_dim", "hidden_units", "method", "step_size", "rtol", "atol"}
_OF_TRAINING = {"max_iter", "warm_start", "device"}


class LatentODEForecaster(BaseForecaster):
    """Forecast in continuous time: ahead, between observations, and before the first.

    The state follows ``dz = f(z, u, s) dt + dW``, with regressors ``u`` and static columns ``s``.
    By default two models compete on held-out origins. One is a neural field that all targets and
    series share, learned through an extended Kalman smoother. The other is the structural model: a
    linear field with a level, a trend, cycles and events, whose posterior is exact.

    Parameters
    ----------
    latent_dim : int or "auto", default="auto"
        The most coordinates of the neural field's state; the evidence chooses how many it uses.
        With a module or "mlp" it is the size of the state, by default the number of targets, or 8.
    hidden_units : int or "auto", default="auto"
        The units of the neural field. "auto" starts from up to 60, and adds more as the data allow.
        With "mlp" it is the width of the field and the decoder, by default 32.
    encoder : {"auto", "rnn", "mlp"}, default="auto"
        What reads a window of rows with ``dynamics="mlp"``: a recurrent network, which "auto" is,
        or a faster feed-forward one.
    encoder_units : int, default=32
        The width of that encoder.
    dynamics : {"structured", "linear", "neural", "mlp"} or torch.nn.Module, default="structured"
        "structured" takes the better of "linear", the structural model, and "neural", the field.
        "mlp" is the model of Chen et al. (2018), with an encoder, a free field and a decoder. A
        module is your own field, whose parameters are fitted: ``forward(t, z)`` gets z of shape
        (batch, latent_dim), with the targets first and in their own units.
    n_members : int, default=3
        The networks that ``dynamics="mlp"`` trains side by side, and averages.
    window : float, default=None
        The steps over which forecasts are validated, and that a training window of "mlp" spans. By
        default it follows from the cycles.
    scaling : {"auto", "series", "shared"}, default="auto"
        Scale each series of a panel on its own, or all alike. "auto" finds out whether they share
        their units, as runs of one system do and shops of different sizes do not.
    max_iter : int, default=300
        The most steps of Adam, or of Gauss-Newton for each form of the neural field.
    batch_size : int, default=64
        The windows in each step of Adam, which trains "mlp" and modules of over 50 parameters.
    learning_rate : float, default=0.03
        Adam's peak rate.
    early_stopping : bool, default=True
        With "mlp", hold out the latest windows, and keep the weights that do best on them.
    method : str, default="rk4"
        The torchdiffeq solver, such as "euler", "midpoint", "rk4", "bosh3" or "dopri5".
    step_size : float, default=None
        The spacing, in steps of the data, of the grid on which the path is solved. A fixed-step
        method takes one step from each point to the next. By default it suits the fitted field.
    rtol, atol : float, default=1e-3 and 1e-4
        The tolerances of an adaptive method.
    adjoint : bool, default=False
        With "mlp", find gradients by the adjoint equation, which takes less memory and more time.
    warm_start : bool, default=False
        Start from the field or the network of the last fit, and keep its form.
    device : str, default="cpu"
        Where the field is solved in training: "cpu" or "cuda". Prediction always runs on the CPU.
    verbose : int, default=0
        Show progress bars.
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
        Seeds the hidden units, the first weights and the minibatches.

    Attributes
    ----------
    periods_ : tuple of float
        The cycles in steps, both given and found.
    latent_names_ : tuple of str
        The coordinates of `latent_path`.
    window_, step_size_ : float
        The values that were used.
    dynamics_ : torch.nn.Module
        Only if `dynamics` is a module: a copy of it with the fitted parameters.
    loss_curve_ : list of float
        The loss for each value at each step: a field's negative log evidence, the structural
        model's negative log likelihood, or with "mlp" the negative evidence lower bound.
    validation_curve_ : list of float
        With "mlp", the held-out loss after every tenth step.
    n_iter_ : int
        The steps taken.
    n_forward_evals_, n_backward_evals_ : int
        Evaluations of the field in training: to solve it, and to solve its adjoint equation.
    n_features_in_ : int
        The number of regressors.

    References
    ----------
    R. T. Q. Chen, Y. Rubanova, J. Bettencourt and D. Duvenaud (2018). Neural ordinary differential
    equations. NeurIPS.

    J. Durbin and S. J. Koopman (2012). Time Series Analysis by State Space Methods. Oxford.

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
    _model_revision = 4
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **BaseForecaster._parameter_constraints,
        **CONSTRAINTS,
        "latent_dim": [SIZE, StrOptions({"auto"})],
        "hidden_units": [SIZE, StrOptions({"auto"})],
        "encoder": [StrOptions({"auto", "rnn", "mlp"})],
        "encoder_units": [SIZE],
        "dynamics": [
            StrOptions({"structured", "linear", "neural", "mlp"}),
            HasMethods(["forward", "parameters"]),
        ],
        "n_members": [SIZE],
        "window": [POSITIVE, None],
        "scaling": [StrOptions({"auto", "series", "shared"})],
        "batch_size": [COUNT],
        "early_stopping": ["boolean"],
        "step_size": [POSITIVE, None],
    }

    model_: LatentModel | FieldModel

    def __init__(
        self,
        *,
        latent_dim: int | str = "auto",
        hidden_units: int | str = "auto",
        encoder: str = "auto",
        encoder_units: int = 32,
        dynamics: Any = "structured",
        n_members: int = 3,
        window: float | None = None,
        scaling: str = "auto",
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
            The columns are `latent_names_`. A field's start with the targets, in their own units;
            the structural model's with the pair that moves most. "mlp" gives its first member's.
        """
        query = self._query(X)
        results = self._results(query.panel)
        if not results.is_shown.all():
            raise ValueError("A series with no observation has no latent path. Leave it out of X.")
        return self.model_.path(*results.panels)[query.rows]

    def vector_field(self, Z: ArrayLike) -> Floats:
        """The rate of change of latent states, for each step of the data.

        Regressors and static columns are at their means, and there is no dose.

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

    def _fit_model(self, history: Panel, context: Context) -> LatentModel | FieldModel:
        is_warm = self.warm_start and hasattr(self, "model_") and not context.is_repeat
        earlier = self.model_ if is_warm else None
        settings = Settings(**{field.name: getattr(self, field.name) for field in fields(Settings)})
        # A saved model must open on a machine without the GPU that trained it.
        settings = replace(settings, device="cpu") if context.is_repeat else settings
        if settings.device != "cpu":
            from skreservoir._torch.tensors import find_device

            find_device(settings.device)
        fit = fit_latent_ode(settings, history, context, earlier)
        self.__dict__.pop("dynamics_", None)
        if isinstance(fit.model, FieldModel) and fit.model.system.field.own:
            self.dynamics_ = fit.model.module()
        self.periods_, self.latent_names_ = fit.periods, fit.model.names()
        self.window_, self.step_size_ = fit.window, fit.step_size
        self.loss_curve_, self.validation_curve_ = fit.loss_curve, fit.held_out_curve
        self.n_iter_ = len(self.loss_curve_)
        self.n_forward_evals_ = fit.evaluations.forward
        self.n_backward_evals_ = fit.evaluations.backward
        return fit.model

    def _learn(self, is_repeat: bool) -> None:
        super()._learn(is_repeat)
        if not is_repeat:
            self._warn_of_idle_parameters()

    def _derive_again(self) -> None:
        # "series" was once the default, and would cost the runs of one system their accuracy.
        scaling = self.scaling
        self.scaling = "auto" if scaling == "series" else scaling
        try:
            super()._derive_again()
        finally:
            self.scaling = scaling

    def _is_outgrown(self, history: Panel) -> bool:
        model = self.model_
        if not isinstance(model, FieldModel):
            return False
        has_found_units = (
            self.scaling == "auto" and model.shares_units and not model.system.field.own
        )
        return model.inputs.is_outgrown(history) or (
            has_found_units
            and not share_units(history, self.history_.calendar, self.season_lengths_)
        )

    def _idle_parameters(self) -> Idle:
        dynamics, is_module = self.dynamics, not isinstance(self.dynamics, str)
        names = set() if dynamics == "mlp" else set(_OF_MLP)
        if dynamics != "mlp" and not (is_module and needs_adam(dynamics)):
            names |= _OF_ADAM
        if dynamics == "linear":
            names |= _OF_FIELD | _OF_TRAINING
        if is_module:
            names |= {"hidden_units"} | ({"scaling"} if self.scaling == "series" else set())
        if is_module or dynamics == "neural":
            names.add("season_length")
        if dynamics == "mlp":
            names.add("past_features")
        yield names, "with this module as dynamics" if is_module else f"with {dynamics=}"
        # What bounds the training of a field has acted, even if the field then lost.
        if dynamics == "structured" and not isinstance(self.model_, FieldModel):
            yield _OF_FIELD, "in the structural model, which dynamics='structured' chose"
        yield from idle_tolerances(self.method)
