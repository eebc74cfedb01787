"""A latent ODE's path through its vector field."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from sklearn.utils.validation import check_is_fitted

from skreservoir._forecasting.wrappers import last_step
from skreservoir._typing import Floats
from skreservoir.plot import _style

_GRID_SIDE = 25


class LatentPathDisplay:
    """Two coordinates of a latent path, over the flow of the learned vector field.

    Make one with :meth:`from_estimator`.

    Parameters
    ----------
    path : ndarray of shape (n_times, 2)
        The latent state, in time order.
    grid, field : ndarray of shape (n_rows, n_columns, 2)
        Evenly spaced states, as from ``numpy.meshgrid``, and dz/dt at each.
    names : pair of str
        The axis labels.

    Attributes
    ----------
    ax_ : matplotlib Axes
    figure_ : matplotlib Figure
    """

    def __init__(self, path: Floats, grid: Floats, field: Floats, names: Sequence[str]) -> None:
        self.path = path
        self.grid = grid
        self.field = field
        self.names = names

    @classmethod
    def from_estimator(
        cls, estimator: Any, X: Any, *, dims: tuple[int, int] = (0, 1), ax: Axes | None = None
    ) -> Self:
        """Draw the path of a fitted ``LatentODEForecaster``.

        The field is a slice through the latent space, on the plane that fits the path best. A
        state of one coordinate is drawn against its rate.

        Parameters
        ----------
        estimator : LatentODEForecaster
            It may be the last step of a Pipeline, or the best estimator of a search.
        X : pandas Index, dataframe or array
            Rising times of one series, as in ``predict``. Times between the steps of the data
            give a smoother path.
        dims : pair of int, default=(0, 1)
            The coordinates to draw: positions in ``latent_names_``.
        ax : matplotlib Axes, optional
            Where to draw. By default, in a new figure.

        Returns
        -------
        LatentPathDisplay
        """
        model, X = last_step(estimator, X)
        check_is_fitted(model)
        if not hasattr(model, "latent_path"):
            raise ValueError(f"{type(model).__name__} has no latent path.")
        path, shown = model.latent_path(X), list(dims)
        if path.shape[1] == 1:
            return cls._phase_line(model, path).plot(ax)
        if len(set(shown)) != 2 or not set(shown) <= set(range(path.shape[1])):
            raise ValueError(f"dims must be two different numbers below {path.shape[1]}.")
        grid = _grid_around(path[:, shown])
        center = path.mean(axis=0)
        tilt = np.linalg.lstsq((path - center)[:, shown], path - center, rcond=1e-3)[0]
        states = center + (grid.reshape(-1, 2) - center[shown]) @ tilt
        states[:, shown] = grid.reshape(-1, 2)
        field = model.vector_field(states)[:, shown].reshape(grid.shape)
        return cls(path[:, shown], grid, field, [model.latent_names_[i] for i in shown]).plot(ax)

    @classmethod
    def _phase_line(cls, model: Any, path: np.ndarray) -> Self:
        """One coordinate has no plane, so its rate is the second axis, and the field is level."""
        path, (name,) = np.hstack([path, model.vector_field(path)]), model.latent_names_
        grid = _grid_around(path)
        rates = model.vector_field(grid[..., :1].reshape(-1, 1)).reshape(*grid.shape[:2], 1)
        return cls(path, grid, np.dstack([rates, 0 * rates]), [name, f"rate of {name}"])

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
        self.ax_ = ax = _style.one_axes(ax, (5.5, 4.5))
        self.figure_ = ax.figure
        (x, y), (dx, dy) = np.moveaxis(self.grid, -1, 0), np.moveaxis(self.field, -1, 0)
        ax.streamplot(x, y, dx, dy, color="0.75", density=0.8, linewidth=0.7, arrowsize=0.9)
        segments = list(np.stack([self.path[:-1], self.path[1:]], axis=1))
        progress = np.linspace(0, 1, len(segments))
        line = LineCollection(segments, array=progress, lw=2, capstyle="round", zorder=3)
        ax.add_collection(line)
        ax.plot(*self.path[0], "o", color=line.cmap(0.0), zorder=4)
        self.figure_.colorbar(line, ax=ax, label="Time").set_ticks([0, 1], labels=["first", "last"])
        ax.set(xlim=(x.min(), x.max()), ylim=(y.min(), y.max()))
        ax.set(xlabel=self.names[0], ylabel=self.names[1])
        return self


def _grid_around(path: np.ndarray) -> np.ndarray:
    low, high = path.min(axis=0), path.max(axis=0)
    margin = 0.15 * np.where(high - low > 1e-6 * np.abs(high), high - low, 1 + np.abs(high))
    return np.stack(np.meshgrid(*np.linspace(low - margin, high + margin, _GRID_SIDE).T), -1)
