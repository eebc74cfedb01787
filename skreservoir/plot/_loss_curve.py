"""The loss of an ODE model during training."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from matplotlib.axes import Axes
from sklearn.utils.validation import check_is_fitted

from skreservoir._forecasting.wrappers import last_step
from skreservoir.plot import _style


class LossCurveDisplay:
    """The training loss by iteration, with the held-out loss if there is one.

    Make one with :meth:`from_estimator`.

    Parameters
    ----------
    loss : array-like of shape (n_iterations,)
        The training loss.
    held_out_loss : array-like of shape (n_checks,), optional
        The loss on held-out data, at even intervals from the start of training to its end.

    Attributes
    ----------
    ax_ : matplotlib Axes
    figure_ : matplotlib Figure
    """

    def __init__(self, loss: Sequence[float], held_out_loss: Sequence[float] = ()) -> None:
        self.loss = loss
        self.held_out_loss = held_out_loss

    @classmethod
    def from_estimator(cls, estimator: Any, *, ax: Axes | None = None) -> Self:
        """Draw the ``loss_curve_`` of a fitted model.

        Parameters
        ----------
        estimator : estimator
            A ``LatentODEForecaster`` or ``ODENetClassifier``, also inside a Pipeline or search.
        ax : matplotlib Axes, optional
            Where to draw. By default, in a new figure.

        Returns
        -------
        LossCurveDisplay
        """
        model = last_step(estimator)[0]
        check_is_fitted(model)
        if not len(getattr(model, "loss_curve_", ())):
            raise ValueError(f"This {type(model).__name__} took no gradient steps: it has no loss.")
        return cls(model.loss_curve_, getattr(model, "validation_curve_", ())).plot(ax)

    def plot(self, ax: Axes | None = None) -> Self:
        """Draw the display.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            Where to draw. By default, in a new figure.

        Returns
        -------
        self
        """
        self.ax_ = ax = _style.one_axes(ax, (6, 3.5))
        self.figure_ = ax.figure
        n_iterations = len(self.loss)
        iterations = np.arange(1, n_iterations + 1)
        marker = "." if n_iterations < 20 else ""
        ax.plot(iterations, self.loss, color=_style.FORECAST, lw=1, marker=marker, label="Training")
        if len(self.held_out_loss):
            checks = np.linspace(0, n_iterations, len(self.held_out_loss))
            ax.plot(checks, self.held_out_loss, ".-", color=_style.CONTRAST, label="Held out")
        if max(self.loss) > 30 * min([*self.loss, *self.held_out_loss]) > 0:
            ax.set_yscale("log")
        ax.set_ylabel("Loss")
        _style.label_count_axis(ax, "Iteration")
        _style.tidy(ax)
        return self
