"""Reading y as floats, and giving results the container that y came in."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import check_array

from skreservoir._saving.records import record
from skreservoir._time.axis import as_pandas, refuse_sequences
from skreservoir._typing import Floats


def as_target(y: Any) -> Any:
    """pandas data as it is, and anything else as an array."""
    y = as_pandas(y)
    if isinstance(y, np.ma.MaskedArray):
        return np.ma.filled(y.astype(np.float64), np.nan)
    refuse_sequences(y, "y")
    return y if isinstance(y, pd.Series | pd.DataFrame) else np.atleast_1d(np.asarray(y))


def in_order_of(names: tuple[Hashable, ...] | None, y: Any) -> Any:
    """y with its columns matched by name to those of the fit, if both have names."""
    if names is None or not isinstance(y, pd.DataFrame) or tuple(y) == names:
        return y
    if set(y) != set(names) or not y.shape[1] == len(names) == len(set(names)):
        raise ValueError(f"y has the columns {list(y)}, but the model has {list(names)}.")
    return y[list(names)]


@record("targets")
class Targets:
    """`names` is None if y was an array, and `flat` says that it had one dimension."""

    names: tuple[Hashable, ...] | None
    n_targets: int
    flat: bool

    @classmethod
    def of(cls, y: Any) -> Targets:
        if isinstance(y, pd.Series):
            return cls((y.name,), 1, True)
        if isinstance(y, pd.DataFrame):
            return cls(tuple(y.columns), y.shape[1], False)
        return cls(None, 1 if y.ndim == 1 else y.shape[1], y.ndim == 1)

    @property
    def labels(self) -> list[Hashable]:
        """The names, or else the positions."""
        return list(self.names or range(self.n_targets))

    def read(self, y: Any) -> Floats:
        """A copy of y with shape (n_rows, n_targets), NaN where it is unobserved."""
        y = y if self.flat else in_order_of(self.names, y)
        dtypes = y.dtypes if isinstance(y, pd.DataFrame) else [y.dtype]
        if any(dtype.kind in "Mm" for dtype in dtypes):
            raise ValueError("y holds dates or durations. Times go in X or in the index.")
        if isinstance(y, pd.Series | pd.DataFrame) and any(dtype.kind == "O" for dtype in dtypes):
            y = y.to_numpy(dtype=object, na_value=np.nan)
        values = check_array(
            y,
            dtype=np.float64,
            order="C",
            ensure_2d=False,
            ensure_all_finite="allow-nan",
            copy=True,
            input_name="y",
        ).reshape(len(y), -1)
        if values.shape[1] != self.n_targets:
            raise ValueError(
                f"y has {values.shape[1]} targets, but the model has {self.n_targets}."
            )
        return values

    def squeeze(self, values: Floats) -> Floats:
        """Drop the target axis, the second, if y had none."""
        return values[:, 0] if self.flat else values

    def like_y(self, index: pd.Index, values: Floats) -> Any:
        if self.names is None:
            return self.squeeze(values)
        if self.flat:
            return pd.Series(values[:, 0], index, name=self.names[0])
        return pd.DataFrame(values, index, pd.Index(list(self.names)))

    def frame(self, index: pd.Index, values: Floats, labels: Sequence[Any], name: str) -> Any:
        """Values of shape (n_rows, n_targets, n_labels) with a column per target and label."""
        columns = pd.Index(labels, name=name)
        if not self.flat:
            targets = pd.Index(self.labels, tupleize_cols=False)
            columns = pd.MultiIndex.from_product([targets, columns], names=["target", name])
        return pd.DataFrame(values.reshape(len(index), -1), index, columns)
