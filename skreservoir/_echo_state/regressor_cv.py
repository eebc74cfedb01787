"""The regressor with a built-in search, in which all alphas share each pass over the states."""

from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from joblib import effective_n_jobs
from scipy.stats import rankdata
from sklearn import config_context
from sklearn.metrics import check_scoring
from sklearn.model_selection import ParameterGrid, TimeSeriesSplit, check_cv
from sklearn.utils import indexable
from sklearn.utils.parallel import Parallel, delayed

from skreservoir._base import atomic
from skreservoir._compat import StrOptions, accepts_sample_weight, safe_indexing
from skreservoir._echo_state.base import STANDARD, is_auto, seed_from
from skreservoir._echo_state.regressor import EchoStateRegressor
from skreservoir._echo_state.regressor_base import BaseEchoStateRegressor, Examples, observed_r2
from skreservoir._reservoir import Readout
from skreservoir._reservoir.blas import one_blas_thread
from skreservoir._typing import Floats

_SEARCHED = {
    "alphas": "alpha",
    "input_scalings": "input_scaling",
    "leak_rates": "leak_rate",
    "spectral_radii": "spectral_radius",
}
_WIDE_GRID = {
    "leak_rate": (0.01, 0.03, 0.1, 0.3, 1.0),
    "spectral_radius": (0.5, 0.9),
    "input_scaling": (0.02, 0.2, 1.0),
}
_FIXED = {
    name: constraint
    for name, constraint in EchoStateRegressor._parameter_constraints.items()
    if name not in _SEARCHED.values()
}


class EchoStateRegressorCV(BaseEchoStateRegressor):
    """An :class:`EchoStateRegressor` that chooses its main settings by cross-validation.

    It gives the scores of a ``GridSearchCV`` over the same grid, but runs the reservoir once
    for each setting and fold, whatever the number of alphas. It then fits the best on all rows.

    Parameters
    ----------
    leak_rates : sequence or "auto", default="auto"
        The candidates for `leak_rate`. "auto" means (0.01, 0.03, 0.1, 0.3, 1.0).
    spectral_radii, input_scalings : sequence or "auto", default="auto"
        The candidates for `spectral_radius` and `input_scaling`. "auto" means (0.5, 0.9) and
        (0.02, 0.2, 1.0) with ``leak_rates="auto"``, and otherwise 0.9 and 0.2 alone.
    alphas : sequence of float, default=(1e-8, 1e-6, 1e-4, 1e-2, 1.0, 100.0)
        The candidates for `alpha`.
    cv : int, splitter or iterable, default=None
        A number means a ``TimeSeriesSplit`` of that many folds, and None one of five, or of as
        many as have two rows to test on. A fold is left out if NaN or weights of zero leave a
        target fewer than two rows on either side.
    scoring : str or callable, default=None
        As in ``GridSearchCV``, for one metric. None means R².
    n_jobs : int, default=None
        Settings and folds to work on at once, under joblib.
    n_units, bias_scaling, feedback, washout, n_layers, reservoir_weights, input_weights, \
activation, leak_inside, scale_inputs, include_inputs, squared_states, state_noise, fit_intercept, \
forgetting, solver, start, random_state
        As in :class:`EchoStateRegressor`.

    Attributes
    ----------
    best_params_ : dict
        The chosen ``alpha``, ``input_scaling``, ``leak_rate`` and ``spectral_radius``.
    best_score_ : float
    best_index_ : int
    best_estimator_ : EchoStateRegressor
        The fitted model as a plain regressor, for ``partial_fit``. Each access makes a new
        copy, so keep it in a variable.
    cv_results_ : dict
        Parameters and test scores, with the keys and the order of ``GridSearchCV``.
    n_splits_ : int
    coef_, intercept_, alpha_, states_, n_features_in_, feature_names_in_
        As in :class:`EchoStateRegressor`.

    References
    ----------
    Lukoševičius (2012). A practical guide to applying echo state networks. In Neural Networks:
    Tricks of the Trade. Springer.

    Examples
    --------
    >>> import numpy as np
    >>> from skreservoir import EchoStateRegressorCV
    >>> X = np.random.default_rng(0).uniform(size=(600, 1))
    >>> EchoStateRegressorCV().fit(X, np.roll(X[:, 0], 8)).best_params_["leak_rate"]
    1.0
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **_FIXED,
        **{name: ["array-like", StrOptions({"auto"})] for name in _SEARCHED},
        "alphas": ["array-like"],
        "cv": ["cv_object"],
        "scoring": [str, callable, None],
        "n_jobs": [Integral, None],
    }

    def __init__(
        self,
        *,
        leak_rates: Any = "auto",
        spectral_radii: Any = "auto",
        input_scalings: Any = "auto",
        alphas: Any = (1e-8, 1e-6, 1e-4, 1e-2, 1.0, 100.0),
        cv: Any = None,
        scoring: Any = None,
        n_jobs: int | None = None,
        n_units: int = 200,
        bias_scaling: float | str = "auto",
        feedback: bool = False,
        washout: int | str = "auto",
        n_layers: int = 1,
        reservoir_weights: Any = "orthogonal",
        input_weights: Any = "uniform",
        activation: str = "tanh",
        leak_inside: bool = False,
        scale_inputs: bool = True,
        include_inputs: bool = True,
        squared_states: bool = False,
        state_noise: float = 0.0,
        fit_intercept: bool = True,
        forgetting: float = 1.0,
        solver: str = "auto",
        start: str = "continue",
        random_state: Any = 0,
    ) -> None:
        self.leak_rates = leak_rates
        self.spectral_radii = spectral_radii
        self.input_scalings = input_scalings
        self.alphas = alphas
        self.cv = cv
        self.scoring = scoring
        self.n_jobs = n_jobs
        self.n_units = n_units
        self.bias_scaling = bias_scaling
        self.feedback = feedback
        self.washout = washout
        self.n_layers = n_layers
        self.reservoir_weights = reservoir_weights
        self.input_weights = input_weights
        self.activation = activation
        self.leak_inside = leak_inside
        self.scale_inputs = scale_inputs
        self.include_inputs = include_inputs
        self.squared_states = squared_states
        self.state_noise = state_noise
        self.fit_intercept = fit_intercept
        self.forgetting = forgetting
        self.solver = solver
        self.start = start
        self.random_state = random_state

    @atomic
    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Score every combination on every fold, then fit the best one on all rows.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
        sample_weight : array-like of shape (n_samples,), default=None
            For the readout, and for the scorer if it takes weights.
        groups : array-like of shape (n_samples,), default=None
            For the splitter.

        Returns
        -------
        self
        """
        self._validate_params()
        grid = self._grid()
        self._warn_of_idle_parameters()
        examples = self._examples(X, y, sample_weight, reset=True)
        y = examples.batch.ungrouped(examples.y) if not hasattr(y, "iloc") else y
        X = X if hasattr(X, "columns") else examples.batch.inputs
        weights = None if examples.weights is None else examples.batch.ungrouped(examples.weights)
        folds = _observed_folds(self._splitter(len(y)).split(*indexable(X, y, groups)), examples)
        scorer = None if self.scoring is None else check_scoring(self, self.scoring)
        # Folds and the final fit share a seed, so that the winner is the model that was scored.
        seed = seed_from(self.random_state)
        fixed = {name: getattr(self, name) for name in _FIXED} | {"random_state": seed}

        alphas = grid["alpha"]
        settings = ParameterGrid({name: grid[name] for name in grid if name != "alpha"})
        with one_blas_thread(effective_n_jobs(self.n_jobs) > 1):
            scores = Parallel(self.n_jobs, prefer="threads")(
                delayed(_score_fold)(fixed | setting, alphas, scorer, (X, y, weights), fold)
                for setting in settings
                for fold in folds
            )
        by_alpha = np.reshape(scores, (len(settings), len(folds), len(alphas))).transpose(2, 0, 1)
        self._rank(list(ParameterGrid(grid)), by_alpha.reshape(-1, len(folds)))

        setting = dict(self.best_params_)
        alpha = setting.pop("alpha")
        self._fit_moments(examples, alpha, seed=seed, **setting)
        self._require_observations()
        self._solve(alpha)
        return self

    @property
    def best_estimator_(self) -> EchoStateRegressor:
        """A copy of the fitted model, as a plain regressor."""
        model = EchoStateRegressor(**self.best_params_, **{n: getattr(self, n) for n in _FIXED})
        search = ("best_", "cv_results_", "n_splits_")
        state = {name: value for name, value in vars(self).items() if name.endswith("_")}
        model.__dict__.update({n: v for n, v in state.items() if not n.startswith(search)})
        model.opening_, model.n_samples_settled_ = None, self.n_samples_seen_
        return model

    def _grid(self) -> dict[str, list[Any]]:
        grid = {}
        for plural, name in _SEARCHED.items():
            values = getattr(self, plural)
            if is_auto(values):
                values = _WIDE_GRID[name] if is_auto(self.leak_rates) else [STANDARD[name]]
            grid[name] = list(values)
            if not grid[name] or any(isinstance(value, str) for value in grid[name]):
                raise ValueError(f"{plural} must hold at least one value, and only numbers.")
            for value in grid[name]:
                try:
                    EchoStateRegressor(**{name: value})._validate_params()
                except ValueError as error:
                    raise ValueError(f"{plural} holds a value out of range. {error}") from None
        return grid

    def _splitter(self, n_samples: int) -> Any:
        if self.cv is None and n_samples < 6:
            raise ValueError(
                f"n_samples={n_samples} is too few to cross-validate. Use EchoStateRegressor."
            )
        cv = min(5, n_samples // 2 - 1) if self.cv is None else self.cv
        return TimeSeriesSplit(cv) if isinstance(cv, Integral) else check_cv(cv)

    def _rank(self, candidates: list[dict[str, Any]], scores: Floats) -> None:
        means = scores.mean(axis=1)
        if np.isnan(means).all():
            raise ValueError(
                "No candidate has a score. Give each fold more rows, or choose another scoring."
            )
        ranks = rankdata(-np.where(np.isnan(means), -np.inf, means), "min").astype(np.int32)
        self.cv_results_ = {
            **{f"param_{name}": _column(candidates, name) for name in _SEARCHED.values()},
            "params": candidates,
            **{f"split{fold}_test_score": column for fold, column in enumerate(scores.T)},
            "mean_test_score": means,
            "std_test_score": scores.std(axis=1),
            "rank_test_score": ranks,
        }
        self.best_index_, self.n_splits_ = int(ranks.argmin()), scores.shape[1]
        self.best_params_ = candidates[self.best_index_]
        self.best_score_ = float(means[self.best_index_])


class _Candidate(EchoStateRegressor):
    """A fitted regressor whose prediction for the fold's test rows has been made already."""

    test_rows: Any = None
    prediction: np.ndarray

    def predict(self, X: Any) -> np.ndarray:
        return self.prediction if X is self.test_rows else super().predict(X)


def _observed_folds(folds: Any, examples: Examples) -> list[Any]:
    """The folds in which each target has observations to learn from and to score on."""
    counted = ~np.isnan(examples.targets)
    if examples.weights is not None:
        counted &= (examples.weights > 0)[:, None]
    counted = examples.batch.ungrouped(counted)
    kept = [
        fold
        for fold in folds
        if all(counted[rows].sum(axis=0).min() >= min(2, len(rows)) for rows in fold)
    ]
    if not kept:
        raise ValueError(
            "No fold has observations of every target to train on and to test on: the rest are "
            "NaN or have a weight of zero. Pass more rows, drop the target or change cv."
        )
    return kept


def _score_fold(
    parameters: dict[str, Any], alphas: list[float], scorer: Any, data: tuple[Any, ...], fold: Any
) -> Floats:
    """The test score of each alpha, from one pass over the training rows and one over the test."""
    train, test = ([None if a is None else safe_indexing(a, rows) for a in data] for rows in fold)
    model = _Candidate(**parameters, alpha=min(alphas))
    model._fit_moments(model._examples(*train, reset=True), min(alphas))
    model._require_observations()
    readouts = model._readouts(alphas)
    examples = model._examples(*test)
    if model.feedback:
        outputs = np.hstack([model._outputs(examples.batch, readout) for readout in readouts])
    else:
        outputs = model._outputs(examples.batch, Readout.joined(readouts))
    outputs = outputs.reshape(len(outputs), len(alphas), -1)
    if scorer is None:
        return observed_r2(examples, outputs)

    X, y, weights = test
    weighting = {"sample_weight": weights} if weights is not None else {}
    weighting = weighting if accepts_sample_weight(scorer) else {}
    scores = []
    for alpha, readout, output in zip(alphas, readouts, outputs.swapaxes(0, 1), strict=True):
        model.alpha = model.alpha_ = alpha
        model.readout_, model.test_rows = readout, X
        model.prediction = model._like_y(output, examples.batch)
        with config_context(skip_parameter_validation=True):
            scores.append(scorer(model, X, y, **weighting))
    return np.array(scores, dtype=np.float64)


def _column(candidates: list[dict[str, Any]], name: str) -> np.ndarray:
    values = [candidate[name] for candidate in candidates]
    return np.fromiter(values, float if all(map(np.isscalar, values)) else object)
