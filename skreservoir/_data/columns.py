"""The covariate columns of X: the role of each, and their values as floats."""

from __future__ import annotations

import re
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype
from sklearn.utils import check_array

from skreservoir._saving.records import record
from skreservoir._time.axis import holds_dates, looks_like_dates
from skreservoir._typing import Bools, Floats

KNOWN, PAST, STATIC = "known", "past", "static"

_NUMBER = re.compile(r"[^\w-]*-?\d[\d\s'.,]*\W*")
_TEXTS_READ = 100


@record("column")
class Column:
    """One covariate.

    Attributes
    ----------
    role : {"known", "past", "static"}
    categories : tuple or None
        What each code stands for. None among them is a blank that means "nothing on".
    dtype : str
    """

    name: Hashable
    role: str
    categories: tuple[Any, ...] | None
    dtype: str

    @classmethod
    def of(cls, name: Hashable, role: str, values: pd.Series) -> Column:
        dtype = values.dtype
        if dtype.kind not in "biufc" and holds_dates(values.dropna()):
            raise ValueError(
                f"Column {name!r} of X holds dates, but regressors are numbers or categories. "
                "Drop it or, if it is the time, name it in time_column."
            )
        if not _is_categorical(values):
            return cls(name, role, None, str(dtype))
        counts = values.value_counts(sort=False)
        categories = sorted(counts.index[counts > 0].tolist(), key=str)
        # In a column of events, blank is the usual day. Elsewhere it is a hole.
        is_blank_usual = len(values) - counts.sum() > counts.to_numpy().max(initial=0)
        return cls(name, role, (*[None] * int(is_blank_usual), *categories), str(dtype))

    def codes(self, values: pd.Series) -> tuple[Column, Floats]:
        """The column with any new categories appended, and the code of each value."""
        known = {category: code for code, category in enumerate(self.categories or ())}
        places, distinct = pd.factorize(values)
        for category in sorted(distinct.tolist(), key=str):
            known.setdefault(category, len(known))
        table = np.array([*map(known.get, distinct.tolist()), known.get(None, np.nan)], float)
        return replace(self, categories=tuple(known)), table[places]

    def decoded(self, values: Floats) -> pd.Series:
        """Undo `codes`, with the dtype of the fit where that can hold the values."""
        if self.categories is not None:
            table = np.array([*self.categories, None], object)
            result = pd.Series(table[np.nan_to_num(values, nan=-1).astype(np.int64)], dtype=object)
        else:
            result = pd.Series(values)
        if self.dtype.startswith("bool") and np.isin(values[values == values], (0, 1)).all():
            result = result.astype("boolean")
        is_whole = self.categories is not None or not (values % 1).any()
        return result.astype(self.dtype) if is_whole and result.notna().all() else result


@record("columns")
class Columns:
    """X's covariates in their order.

    `keys` describe the series too, where there are several: one alone groups no two series.
    """

    all: tuple[Column, ...]
    keys: tuple[Column, ...] = ()

    @classmethod
    def of(cls, X: pd.DataFrame, past: Sequence[Hashable]) -> Columns:
        """Which columns are static is settled later, by `with_static`."""
        if absent := [name for name in past if name not in X.columns]:
            raise ValueError(
                f"past_features names {absent[0]!r}, which is not among X's regressors, {list(X)}."
            )
        return cls(tuple(Column.of(n, PAST if n in past else KNOWN, v) for n, v in X.items()))

    @property
    def static(self) -> list[Column]:
        """The columns of a modelled panel's `static`."""
        return [*self.with_role(STATIC), *self.keys]

    def with_keys(self, ids: pd.Index | None) -> tuple[Columns, Floats]:
        """With a category for each value of the keys, and each series' codes."""
        if ids is None or ids.nlevels == 1:
            return self, np.empty((0, 0))
        keys = self.keys or [Column(name, STATIC, (), "category") for name in ids.names]
        keys, codes = zip(
            *(k.codes(ids.get_level_values(i)) for i, k in enumerate(keys)), strict=True
        )
        return replace(self, keys=keys), np.column_stack(codes)

    def with_role(self, *roles: str) -> list[Column]:
        return [column for column in self.all if column.role in roles]

    def mask(self, role: str) -> Bools:
        return np.array([column.role == role for column in self.all], bool)

    def with_static(self, is_constant: Bools) -> Columns:
        """Known columns are static if they are constant within each series, and the reverse."""
        columns = []
        for column, constant in zip(self.all, is_constant, strict=True):
            if column.role in (KNOWN, STATIC):
                column = replace(column, role=STATIC if constant else KNOWN)
            columns.append(column)
        return replace(self, all=tuple(columns))

    def completed(self, X: pd.DataFrame) -> pd.DataFrame:
        """X with the columns of the fit, if it has the known ones in order and no others."""
        names, known = [c.name for c in self.all], [c.name for c in self.with_role(KNOWN)]
        is_complete = set(X) <= set(names) and [name for name in X if name in known] == known
        return X.reindex(columns=names) if is_complete and list(X) != names else X

    def read(self, X: pd.DataFrame) -> tuple[Columns, Floats]:
        """The columns with any new categories, and their values: (n_rows, n_columns)."""
        values, columns = np.empty(X.shape), list(self.all)
        numeric = [i for i, column in enumerate(self.all) if column.categories is None]
        if numeric:
            values[:, numeric] = _floats(X if len(numeric) == X.shape[1] else X.iloc[:, numeric])
        for i, column in enumerate(self.all):
            if column.categories is not None:
                columns[i], values[:, i] = column.codes(X.iloc[:, i])
        return replace(self, all=tuple(columns)), values

    def refuse_unparsed(self, n_rows: int) -> None:
        """Dates and numbers that were left as text would pass for categories, and teach nothing."""
        for column in self.with_role(KNOWN, PAST):
            texts = [each for each in column.categories or () if isinstance(each, str)]
            if column.dtype == "category" or not texts:
                continue
            some = texts[:: len(texts) // _TEXTS_READ + 1]
            if looks_like_dates(pd.Index(some)) or len(texts) == n_rows > 10:
                cure = "If it is the time, parse it with pd.to_datetime; otherwise drop it"
            elif 2 * sum(bool(_NUMBER.fullmatch(text)) for text in some) > len(some):
                cure = "Parse it with pd.to_numeric, or read_csv's decimal and thousands"
            else:
                continue
            raise ValueError(
                f"Column {column.name!r} of X holds text such as {some[0]!r}, which does not look "
                f'like a category. {cure}. If it is one, use astype("category").'
            )


def _is_categorical(values: pd.Series) -> bool:
    if values.dtype.kind in "biufc":
        return False
    if values.dtype != object:
        return infer_dtype(values) != "decimal"
    kind = infer_dtype(values)
    if kind.startswith("mixed"):
        return any(isinstance(value, str) for value in values)
    return kind in ("string", "empty")


def _floats(X: pd.DataFrame) -> Floats:
    if all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in X.dtypes):
        values = X.to_numpy(np.float64)
        if not np.isinf(values).any():
            return values
    for name, column in X.items():
        if column.notna().any() and infer_dtype(column) == "string":
            raise ValueError(f"Column {name!r} of X holds text, but in fit it held numbers.")
    X = X.apply(lambda c: c if c.dtype.kind in "biufc" else c.astype(object).where(c.notna()))
    return check_array(X, dtype=np.float64, ensure_all_finite="allow-nan", input_name="X")
