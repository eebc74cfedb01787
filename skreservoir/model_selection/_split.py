"""Folds that are cut by time, wherever the rows of each time lie."""

from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import TimeSeriesSplit

from skreservoir._data.table import read_times
from skreservoir._time.axis import Axis
from skreservoir._typing import Ints

Fold = tuple[Ints, Ints]


class PanelTimeSeriesSplit(TimeSeriesSplit):
    """``TimeSeriesSplit`` over the distinct times of a panel, in place of its rows.

    All series are cut at the same time, so none trains on anything later than a fold's cutoff.
    Rows may be in any order. A series with no observation up to the cutoff is left out of that
    fold, since there is nothing to forecast it from.

    Parameters
    ----------
    n_splits : int, default=5
        The number of folds.
    max_train_size : int, default=None
        The most times in a training part.
    test_size : int, default=None
        The number of times in a test part. By default the times are shared out evenly.
    gap : int, default=0
        The number of times left out between training and test.
    time_column : str or int, default=None
        The column of X that holds the times. By default they are in the index of X, in its one
        column of dates, or in the index of y.
    series_columns : str or list of str, default=None
        The columns of X that identify a series, if the index does not.

    Examples
    --------
    >>> index = pd.MultiIndex.from_product([["a", "b"], pd.date_range("2024", periods=3)])
    >>> for train, test in PanelTimeSeriesSplit(2).split(index):
    ...     print(train, test)
    [0 3] [1 4]
    [0 1 3 4] [2 5]
    """

    series_columns: Any = None  # For splitters that were saved without it.

    def __init__(
        self,
        n_splits: int = 5,
        *,
        max_train_size: int | None = None,
        test_size: int | None = None,
        gap: int = 0,
        time_column: Hashable | None = None,
        series_columns: Any = None,
    ) -> None:
        super().__init__(n_splits, max_train_size=max_train_size, test_size=test_size, gap=gap)
        self.time_column = time_column
        self.series_columns = series_columns

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[Fold]:
        """Give the row positions of each fold, earliest cutoff first.

        Parameters
        ----------
        X : pandas Index, dataframe or array of shape (n_samples, n_features)
            The times, or regressors that carry them.
        y : Series, DataFrame or array, optional
            The target, with NaN where it is unobserved.
        groups : None
            Not used.

        Yields
        ------
        train, test : ndarray
            Row positions, in rising order.
        """
        axis = read_times(X, y, self.time_column, self.series_columns).axis
        if axis is None:
            raise ValueError(
                "Neither X nor y says when its rows were observed. Give them a (series, time) "
                "index, or split undated rows with TimeSeriesSplit."
            )
        return folds_by_time(self, axis, y)


def folds_by_time(splitter: TimeSeriesSplit, axis: Axis, y: Any) -> Iterator[Fold]:
    try:
        folds = list(TimeSeriesSplit.split(splitter, np.arange(len(axis.times))))
    except ValueError as error:
        raise ValueError(f"{error} The samples here are the distinct times.") from error
    observed = np.ones(len(axis), bool) if y is None else np.asarray(pd.notna(np.asarray(y)))
    for train_times, test_times in folds:
        train = (axis.codes >= train_times[0]) & (axis.codes <= train_times[-1])
        test = (axis.codes >= test_times[0]) & (axis.codes <= test_times[-1])
        if axis.ids is not None:
            usable = np.ones(len(axis.ids), bool)
            for target in observed.reshape(len(axis), -1).T:
                usable &= np.bincount(axis.series[train & target], minlength=len(usable)) > 0
            train &= usable[axis.series]
            test &= usable[axis.series]
            if not test.any():
                raise ValueError(
                    f"No series has both observations up to {axis.times[train_times[-1]]} and "
                    "test rows after it. Use fewer splits, or a smaller test_size."
                )
        yield np.flatnonzero(train), np.flatnonzero(test)
