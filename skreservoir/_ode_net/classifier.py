"""The continuous-depth counterpart of a residual network."""

import math
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax
from sklearn.base import ClassifierMixin
from sklearn.preprocessing import StandardScaler
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from skreservoir._base import Estimator, Idle, atomic
from skreservoir._compat import Interval, StrOptions
from skreservoir._ode_parameters import (
    CONSTRAINTS,
    COUNT,
    POSITIVE,
    SIZE,
    idle_tolerances,
    warn_of_divergence,
)
from skreservoir._torch.settings import ADAPTIVE_METHODS, Evaluations, Schedule, Solver
from skreservoir._typing import Floats

_MOST_CHANNELS = 4


class ODENetClassifier(ClassifierMixin, Estimator):
    """Classifier whose hidden state flows along a learned differential equation.

    A row is standardised and lifted to a state ``h(0)``, which follows ``dh/dt = f(h, t)`` up to
    ``t = 1``, where a linear layer reads the classes from it (Chen et al., 2018). ``f`` has one
    hidden layer. For images all of these layers but the last are convolutions. Training minimises
    the cross-entropy with labels smoothed by 4%, which keeps the probabilities from saturating.

    Parameters
    ----------
    latent_dim : int, default=32
        The size of the state, or for images its number of channels.
    image_shape : tuple of int, default=None
        ``(height, width)`` or ``(height, width, channels)``, if each row is a flattened image.
    jitter : float, default=0.07
        Training images are shifted at random by up to this share of their side, and turned and
        stretched by as much. Use 0 where a pixel's exact place decides the class.
    alpha : float, default=1.0
        The L2 penalty on the weights, against the loss summed over all rows.
    learning_rate : float, default=0.01
        Adam's peak rate. It falls to zero over the `max_iter` passes.
    max_iter : int, default=20
        Passes over the rows.
    batch_size : int or "auto", default="auto"
        The most rows in a step. "auto" takes a 24th of them, from 4 up to 256, or up to
        64 images. Large tables take a hundredth, up to 2,048.
    method : str, default="rk4"
        The torchdiffeq solver: "euler", "midpoint", "heun2", "heun3" or "rk4" with a fixed step,
        or "adaptive_heun", "fehlberg2", "bosh3", "dopri5" or "dopri8". Adaptive steps are shared
        by a batch, so a row's result then depends on the other rows, to about the tolerance.
    step_size : float, default=0.5
        The longest step of a fixed-step method.
    rtol, atol : float, default=1e-3
        The tolerances of an adaptive method.
    adjoint : bool, default=False
        Find gradients by the adjoint method: slower, in memory that does not grow with the steps.
    warm_start : bool, default=False
        Go on from the weights and the scaling of the last fit.
    device : str, default="cpu"
        Where to train: "cpu", "cuda" or "cuda:<number>". Predictions are made on the CPU.
    verbose : bool or int, default=False
        Show a progress bar.
    random_state : int, RandomState or None, default=0
        Seeds the first weights, the order of rows and the jitter.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    weights_ : dict of ndarray
    input_shape_ : tuple of int
        ``(n_features,)`` or ``(height, width, channels)``.
    mean_, scale_ : ndarray of shape (n_features,) or (channels,)
    solver_ : Solver
        The solver settings of the last fit, which predictions use.
    loss_curve_ : list of float
        The mean training loss in each pass of the last fit.
    n_iter_ : int
        Passes made in the last fit.
    n_forward_evals_, n_backward_evals_ : int
        Calls to ``f`` in the last fit: to solve the ODE, and to solve its adjoint equation.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Only if X has names that are all strings.

    References
    ----------
    Chen, Rubanova, Bettencourt & Duvenaud (2018). Neural ordinary differential equations. NeurIPS.

    Examples
    --------
    >>> from sklearn.datasets import make_circles
    >>> from skreservoir import ODENetClassifier
    >>> X, y = make_circles(factor=0.5, noise=0.05, random_state=0)
    >>> ODENetClassifier().fit(X, y).predict([[0, 0.5], [1, 0]])
    array([1, 0])
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **CONSTRAINTS,
        "latent_dim": [SIZE],
        "image_shape": [tuple, list, None],
        "jitter": [Interval(Real, 0, 0.25, closed="both")],
        "alpha": [Interval(Real, 0, None, closed="left")],
        "batch_size": [COUNT, StrOptions({"auto"})],
        "step_size": [POSITIVE],
    }

    def __init__(
        self,
        *,
        latent_dim: int = 32,
        image_shape: tuple[int, ...] | None = None,
        jitter: float = 0.07,
        alpha: float = 1.0,
        learning_rate: float = 0.01,
        max_iter: int = 20,
        batch_size: int | str = "auto",
        method: str = "rk4",
        step_size: float = 0.5,
        rtol: float = 1e-3,
        atol: float = 1e-3,
        adjoint: bool = False,
        warm_start: bool = False,
        device: str = "cpu",
        verbose: bool | int = False,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.latent_dim = latent_dim
        self.image_shape = image_shape
        self.jitter = jitter
        self.alpha = alpha
        self.learning_rate = learning_rate
        self.max_iter = max_iter
        self.batch_size = batch_size
        self.method = method
        self.step_size = step_size
        self.rtol = rtol
        self.atol = atol
        self.adjoint = adjoint
        self.warm_start = warm_start
        self.device = device
        self.verbose = verbose
        self.random_state = random_state

    @atomic
    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Train the network.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)

        Returns
        -------
        self
        """
        from skreservoir._torch import ode_net

        self._validate_params()
        resumes = self.warm_start and hasattr(self, "weights_")
        rows, y = validate_data(self, X, y, dtype=[np.float64, np.float32], reset=not resumes)
        check_classification_targets(y)
        self._warn_of_idle_parameters()
        if resumes:
            self._check_resumable(y)
        else:
            self.classes_ = np.unique(y)
            self.input_shape_ = self._input_shape()
            scaler = StandardScaler().fit(rows.reshape(-1, self.input_shape_[-1]))
            self.mean_, self.scale_ = scaler.mean_, scaler.scale_

        inputs = self._inputs(rows)
        rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31 - 1))
        if not resumes:
            self.weights_ = ode_net.first_weights(
                inputs.shape[1:], self.latent_dim, len(self.classes_), rng
            )
        self.solver_ = Solver(self.method, self.step_size, self.rtol, self.atol, self.adjoint)
        n_batches = math.ceil(len(rows) / self._batch_size(len(rows)))
        evaluations = Evaluations()
        trained = ode_net.fit_network(
            self.weights_,
            inputs,
            np.searchsorted(self.classes_, y),
            n_batches=n_batches,
            alpha=self.alpha,
            jitter=self.jitter,
            solver=self.solver_,
            schedule=Schedule(
                n_steps=self.max_iter * n_batches,
                learning_rate=self.learning_rate,
                verbose=bool(self.verbose),
            ),
            device_name=self.device,
            evaluations=evaluations,
            rng=rng,
        )
        if trained.diverged:
            warn_of_divergence()
        self.weights_ = trained.weights
        self.loss_curve_ = [
            float(np.mean(trained.loss_curve[first : first + n_batches]))
            for first in range(0, len(trained.loss_curve), n_batches)
        ]
        self.n_iter_ = len(self.loss_curve_)
        self.n_forward_evals_ = evaluations.forward
        self.n_backward_evals_ = evaluations.backward
        return self

    def predict_proba(self, X: ArrayLike) -> Floats:
        """The probability of each class.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            Columns are in the order of `classes_`.
        """
        from skreservoir._torch import ode_net

        check_is_fitted(self)
        rows = validate_data(self, X, dtype=[np.float64, np.float32], reset=False)
        logits = ode_net.predict_logits(self.weights_, self._inputs(rows), self.solver_)
        return softmax(logits, axis=1)

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The most probable class.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        most_probable = self.predict_proba(X).argmax(axis=1)
        return self.classes_[most_probable]

    def _idle_parameters(self) -> Idle:
        yield from idle_tolerances(self.method)
        if self.method in ADAPTIVE_METHODS:
            yield ["step_size"], f"with method={self.method!r}, which chooses its own steps"
        if self.image_shape is None and self.jitter:
            yield ["jitter"], "without image_shape"

    def _input_shape(self) -> tuple[int, ...]:
        if self.image_shape is None:
            return (self.n_features_in_,)
        shape = tuple(self.image_shape)
        is_shape = len(shape) in (2, 3) and all(map(COUNT.is_satisfied_by, shape))
        if not is_shape or math.prod(shape) != self.n_features_in_:
            raise ValueError(
                "image_shape must be (height, width) or (height, width, channels), with a product "
                f"equal to the {self.n_features_in_} columns of X, but it is {shape}."
            )
        if len(shape) == 3 and shape[0] <= _MOST_CHANNELS < shape[2]:
            raise ValueError(
                f"image_shape={shape} seems to have its channels first. Put them last, in X too: "
                "np.moveaxis(images, 1, -1).reshape(len(images), -1)."
            )
        return (*shape, 1)[:3]

    def _check_resumable(self, y: ArrayLike) -> None:
        if not np.isin(y, self.classes_).all():
            raise ValueError(
                f"With warm_start=True, y may hold only the classes {self.classes_} of the first "
                "fit. Set warm_start=False to learn new ones."
            )
        latent_dim = len(self.weights_["lift"])
        if self._input_shape() != self.input_shape_ or self.latent_dim != latent_dim:
            raise ValueError("Set warm_start=False to change image_shape or latent_dim.")

    def _inputs(self, rows: np.ndarray) -> np.ndarray:
        """Standardised, with the features or the channels on axis 1."""
        inputs = rows.reshape(-1, *self.input_shape_) - self.mean_
        inputs /= self.scale_
        return np.moveaxis(inputs, -1, 1)

    def _batch_size(self, n_rows: int) -> int:
        if not isinstance(self.batch_size, str):
            return self.batch_size
        most = 64 if self.image_shape else np.clip(n_rows // 100, 256, 2048)
        return int(np.clip(math.ceil(n_rows / 24), 4, most))
