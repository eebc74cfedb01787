"""What a reservoir's units do as it reads its input."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from skreservoir._echo_state.sequences import SequenceEstimator
from skreservoir._forecasting.wrappers import last_step
from skreservoir.plot import _style

_TRACED_UNITS = 5


class ReservoirDisplay:
    """A few units as lines, above all units as a heat map.

    Units that stay near -1 or 1 are saturated: lower ``input_scaling``. If all units look alike,
    spread the ``leak_rate`` or raise ``spectral_radius``. Make one with :meth:`from_estimator`.

    Parameters
    ----------
    states : array-like of shape (n_rows, n_units)
        The state after each row.

    Attributes
    ----------
    axes_ : ndarray of shape (2,)
        The matplotlib Axes of the lines and of the heat map.
    figure_ : matplotlib Figure
    """

    def __init__(self, states: ArrayLike) -> None:
        self.states = states

    @classmethod
    def from_estimator(cls, estimator: Any, X: Any, *, ax: Any = None) -> Self:
        """Run a fitted reservoir over X, and draw its states.

        Parameters
        ----------
        estimator : EchoStateRegressor or ReservoirTransformer
            It may be the last step of a Pipeline, or the best estimator of a search.
        X : array-like of shape (n_rows, n_features)
            Rows as in ``predict`` or ``transform``. A few hundred show the most.
        ax : pair of matplotlib Axes, optional
            Where to draw. By default, in a new figure.

        Returns
        -------
        ReservoirDisplay
        """
        model, X = last_step(estimator, X)
        check_is_fitted(model)
        if not isinstance(model, SequenceEstimator):
            raise ValueError(
                f"{type(model).__name__} has no state for each row of X. Pass an "
                "EchoStateRegressor, or a Pipeline that ends with a ReservoirTransformer."
            )
        batch, reservoir = model._read(X), model.reservoir_
        inputs, starts = model._driven(batch)
        features, _ = reservoir.features(inputs, batch.bounds, starts)
        return cls(features[:, : reservoir.n_states]).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw the display.

        Parameters
        ----------
        ax : pair of matplotlib Axes, optional
            Where to draw. By default, in a new figure.

        Returns
        -------
        self
        """
        states = np.asarray(self.states, dtype=float)
        self.axes_ = _style.two_axes(ax, (8, 4.5), nrows=2, sharex=True, height_ratios=(2, 3))
        lines, heat_map = self.axes_
        self.figure_ = lines.figure
        for unit in np.unique(np.linspace(0, states.shape[1] - 1, _TRACED_UNITS).astype(int)):
            lines.plot(states[:, unit], lw=1, label=f"Unit {unit}")
        lines.set_ylabel("State")
        _style.tidy(lines)
        reach = np.abs(states).max() or 1.0
        by_mean = states.T[np.argsort(states.mean(axis=0))]
        image = heat_map.imshow(
            by_mean,
            "RdBu_r",
            aspect="auto",
            origin="lower",
            interpolation="nearest",
            vmin=-reach,
            vmax=reach,
        )
        heat_map.set(xlabel="Row", ylabel="Units, by mean state")
        self.figure_.colorbar(image, ax=heat_map, label="State", pad=0.02)
        return self
