"""A search's scores over two of its parameters."""

from collections.abc import Mapping
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle
from sklearn.utils.validation import check_is_fitted

from skreservoir.plot import _reading, _style

_MAX_LABELLED_COLUMNS = 12


class SearchDisplay:
    """A heat map of mean test scores, with the best cell outlined.

    Make one with :meth:`from_estimator` or :meth:`from_cv_results`.

    Parameters
    ----------
    scores : DataFrame
        Scores, greater being better. The index and the columns are named after the parameters.

    Attributes
    ----------
    ax_ : matplotlib Axes
    figure_ : matplotlib Figure
    """

    def __init__(self, scores: pd.DataFrame) -> None:
        self.scores = scores

    @classmethod
    def from_estimator(
        cls,
        search: Any,
        *,
        x: str = "alpha",
        y: str = "leak_rate",
        metric: str | None = None,
        ax: Axes | None = None,
    ) -> Self:
        """Draw a fitted search. Each cell has the best score over any other parameters.

        Parameters
        ----------
        search : estimator
            A fitted ``GridSearchCV`` or ``EchoStateRegressorCV``.
        x, y : str, default="alpha" and "leak_rate"
            The parameters across and up. A Pipeline step's prefix may be left out.
        metric : str, optional
            Which of several scorers to show. By default, the one named in ``refit``.
        ax : matplotlib Axes, optional
            Where to draw. By default, in a new figure.

        Returns
        -------
        SearchDisplay
        """
        check_is_fitted(search, "cv_results_")
        if metric is None:
            metric = search.refit if getattr(search, "multimetric_", False) else "score"
        return cls.from_cv_results(search.cv_results_, x=x, y=y, metric=metric, ax=ax)

    @classmethod
    def from_cv_results(
        cls,
        cv_results: Mapping[str, Any],
        *,
        x: str = "alpha",
        y: str = "leak_rate",
        metric: str = "score",
        ax: Axes | None = None,
    ) -> Self:
        """Draw the ``cv_results_`` of a search.

        Parameters
        ----------
        cv_results : dict or DataFrame
            With ``params`` and ``mean_test_<metric>``.
        x, y : str, default="alpha" and "leak_rate"
            The parameters across and up. A Pipeline step's prefix may be left out.
        metric : str, default="score"
            Which of several scorers to show.
        ax : matplotlib Axes, optional
            Where to draw. By default, in a new figure.

        Returns
        -------
        SearchDisplay
        """
        metrics = [key[len("mean_test_") :] for key in cv_results if key.startswith("mean_test_")]
        metric = _reading.choose(metric, metrics, "metric")
        candidates = pd.DataFrame(list(cv_results["params"]), dtype=object)
        scores = pd.Series(np.asarray(cv_results[f"mean_test_{metric}"]))
        best = scores.groupby(
            [_labels(candidates, y), _labels(candidates, x)], observed=False
        ).max()
        return cls(best.unstack()).plot(ax)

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
        scores = np.ma.masked_invalid(self.scores.to_numpy(dtype=float))
        if not scores.count():
            raise ValueError("No candidate has a finite score. Search with error_score='raise'.")
        self.ax_ = ax = _style.one_axes(ax, (max(5.5, 2 + 0.65 * min(scores.shape[1], 14)), 3.8))
        self.figure_ = ax.figure
        # A few settings that fail badly must not make all the good ones look alike.
        worst, middle, best = np.quantile(scores.compressed(), [0, 0.5, 1])
        floor = max(worst, best - 5 * (best - middle)) if middle < best else worst
        image = ax.imshow(scores, origin="lower", aspect="auto", vmin=floor, vmax=best)
        extend = "min" if floor > worst else "neither"
        self.figure_.colorbar(image, ax=ax, extend=extend, label="Mean test score (high is good)")

        if scores.shape[1] <= _MAX_LABELLED_COLUMNS:
            for (row, column), score in np.ma.ndenumerate(scores):
                color = "black" if score >= floor + 0.55 * (best - floor) else "white"
                text = _style.number(score, digits=4)
                ax.text(column, row, text, color=color, size="small", ha="center", va="center")
        row, column = divmod(int(scores.argmax()), scores.shape[1])
        corner = (column - 0.5, row - 0.5)
        ax.add_patch(Rectangle(corner, 1, 1, fill=False, ec="C3", lw=2.5, clip_on=False, zorder=3))
        ax.set_xticks(range(scores.shape[1]), self.scores.columns)
        ax.set_yticks(range(scores.shape[0]), self.scores.index)
        ax.set(xlabel=self.scores.columns.name, ylabel=self.scores.index.name)
        return self


def _labels(candidates: pd.DataFrame, name: str) -> pd.Series:
    """Each candidate's value of a parameter as text, with numbers first and rising."""
    found = [name] if name in candidates else [c for c in candidates if c.endswith(f"__{name}")]
    if len(found) != 1:
        raise ValueError(
            f"{name!r} must name one of the searched parameters, {list(candidates)}. Set x and y."
        )
    values = candidates[found[0]]
    numbers = sorted({value for value in values if isinstance(value, Real) and value == value})
    labels = pd.Series([_text(value) for value in values], name=name)
    order = dict.fromkeys([*map(_text, numbers), *labels])
    return labels.astype(pd.CategoricalDtype(list(order)))


def _text(value: Any) -> str:
    return f"{float(f'{value:.4g}'):g}" if isinstance(value, float) else str(value)
