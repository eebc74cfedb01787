"""What a pipeline remembers of its X, to complete a later one and to lay out the next rows."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from skreservoir._data.table import labels, read_times, time_column_of
from skreservoir._forecasting.wrappers import parameters_named
from skreservoir._saving.records import record
from skreservoir._time.axis import holds_dates
from skreservoir._time.timeline import ids_of, keys_of

_ROWS_TRIED_FIRST = 200
_UNKNOWN = np.array([None])


@record("pipeline_roles")
class Roles:
    """The columns that a forecaster names. `static` are those of regions and of totals."""

    time: Hashable | None
    keys: tuple[Hashable, ...]
    past: tuple[Hashable, ...]
    static: tuple[Hashable, ...]

    @classmethod
    def of(cls, estimator: Any) -> Roles | None:
        """None if there is no forecaster in `estimator`."""
        names = "time_column", "series_columns", "past_features", "holidays", "levels"
        found = parameters_named(estimator, *names)
        if not found[0]:
            return None
        time, keys, past, regions, levels = (
            next((value for value in values if value is not None), None) for values in found
        )
        levels = levels if isinstance(levels, list | tuple) else ()
        static = [name for level in (regions, *levels) for name in labels(level)]
        static = [name for name in dict.fromkeys(static) if name not in labels(keys)]
        return cls(time, labels(keys), labels(past), tuple(static))


@record("pipeline_inputs")
class PipelineInputs:
    """The X of a pipeline's fit, and how the steps' output reaches the forecaster.

    Attributes
    ----------
    dtypes : dict or None
        Of each column, in order. None if X was no frame.
    carried : dict
        From each column that the forecaster needs as it is, to its name there: the keys, the time,
        and the static columns that it names.
    time : label or None
        The one of those that is the time.
    stand_ins : dict
        For each column that is unknown ahead, two values that the steps are known to take.
    id_names, ids, static
        The keys of each series, and its value of each column that is constant within all series.
    copies : tuple
        Output columns that only repeat a key or the time.
    """

    roles: Roles | None
    dtypes: dict[Hashable, str] | None
    carried: dict[Hashable, Hashable]
    time: Hashable | None
    stand_ins: dict[Hashable, np.ndarray]
    id_names: tuple[Hashable, ...] = ()
    ids: tuple[np.ndarray, ...] = ()
    static: dict[Hashable, np.ndarray] | None = None
    copies: tuple[Hashable, ...] = ()

    @classmethod
    def of(cls, X: Any, roles: Roles | None) -> PipelineInputs:
        if not isinstance(X, pd.DataFrame):
            return cls(roles, None, {}, None, {})
        dtypes = {name: str(dtype) for name, dtype in X.dtypes.items()}
        if roles is None:
            return cls(roles, dtypes, {}, None, {})
        named = (*roles.keys, *roles.static)
        carried = {s: name for name in named if (s := _source(name, X.columns)) is not None}
        if roles.time is None:
            time = time_column_of(X, None, list(carried))
        else:
            time = _source(roles.time, X.columns)
        if time is not None:
            carried[time] = time if roles.time is None else roles.time
        past = {_source(name, X.columns) for name in roles.past} - {None}
        # "price footfall" is past because of footfall, if that is named too.
        derived = [n for n in roles.past if not any(str(c) in str(n) for c in past)]
        past |= {_source(name, X.columns, derived=True) for name in derived}
        stand_ins = {c: _two_values(X[c]) for c in X.columns if c in past and c not in carried}
        return cls(roles, dtypes, carried, time, stand_ins)

    @property
    def described(self) -> list[Hashable]:
        """The carried columns that are neither a key nor the time."""
        return [c for c, name in self.carried.items() if self.roles and name in self.roles.static]

    def with_static(self, X: Any, y: Any) -> PipelineInputs:
        """With the series of X, and without the static columns that it shows to vary."""
        if self.roles is None or self.dtypes is None or not isinstance(X, pd.DataFrame):
            return self
        free = [c for c in self.dtypes if c not in self.carried and c not in self.stand_ins]
        free += self.described
        names = free if self.static is None else list(self.static)
        if not names or (found := self._series_of(X, y)) is None:
            return replace(self, static=self.static or {})
        series, ids = found
        table = pd.DataFrame(index=ids)
        for name in names:
            values = _constant(X[name], series, len(ids)) if name in X else [None] * len(ids)
            if values is not None:
                table[name] = pd.Series(values, ids, dtype=object)
        if self.static is not None:
            before = pd.DataFrame(self.static, self._ids())[list(table)]
            both = pd.concat([before, table])
            codes, ids = both.index.factorize()
            merged = {name: _constant(both[name], codes, len(ids)) for name in table}
            ids = ids.set_names(before.index.names)
            table = pd.DataFrame({n: v for n, v in merged.items() if v is not None}, ids)
        return replace(
            self,
            id_names=tuple(ids.names),
            ids=keys_of(ids),
            static={name: table[name].to_numpy(object) for name in table},
        )

    def only_series_of(self, X: pd.DataFrame) -> PipelineInputs:
        """Without the series that are not in the forecaster's `X`."""
        if not self.static:
            return self
        rows = np.unique(self._positions(self.labels_in(X)))
        rows = rows[rows >= 0]
        static = {name: values[rows] for name, values in self.static.items()}
        return replace(self, ids=tuple(key[rows] for key in self.ids), static=static)

    def with_copies(self, output: pd.DataFrame, keys: pd.DataFrame) -> PipelineInputs:
        copies = [
            name
            for name, column in output.items()
            if name not in self.carried.values()
            and any(_same(column, key) for _, key in keys.items())
        ]
        return replace(self, copies=tuple(copies))

    def completed(self, X: pd.DataFrame) -> pd.DataFrame:
        """X with the keys that its index holds as columns, and its static columns filled in."""
        filled: dict[Hashable, Any] = {
            name: X.index.get_level_values(name)
            for name in self.carried
            if name not in X and name in X.index.names
        }
        X = self.assigned(X, filled)
        static = self.static or {}
        if unknown := [name for name in static if name not in X or X[name].hasnans]:
            rows, filled = self._positions(X), {}
            for name in unknown:
                values = np.append(static[name], _UNKNOWN)[rows]
                if name in X:
                    values = np.where(X[name].isna(), values, X[name].to_numpy(object))
                filled[name] = self.typed(name, values)
            X = self.assigned(X, filled)
        return X

    def with_stand_ins(self, X: pd.DataFrame, names: list[Hashable], which: int) -> pd.DataFrame:
        rows = np.full(len(X), which)
        return self.assigned(X, {n: self.typed(n, self.stand_ins[n]).take(rows) for n in names})

    def without_guesses(self, output: pd.DataFrame, probe: pd.DataFrame) -> pd.DataFrame:
        """What changes with the stand-ins is unknown too. Only past features may be left out."""
        past = [name for name in output.columns if self.roles and name in self.roles.past]
        moved = [name for name in output.columns if not output[name].equals(probe[name])]
        output = self.assigned(output, dict.fromkeys(moved, np.full(len(output), np.nan)))
        return output.drop(columns=[name for name in moved if name in past])

    def assigned(self, X: pd.DataFrame, columns: dict[Hashable, Any]) -> pd.DataFrame:
        """X with these columns, each where the fit had it."""
        if not columns:
            return X
        X, order = X.copy(deep=False), list(self.dtypes or ())
        for name, values in columns.items():
            if name in X:
                X.isetitem(X.columns.get_loc(name), values)
            else:
                X.insert(sum(other in X for other in order[: order.index(name)]), name, values)
        return X

    def typed(self, name: Hashable, values: np.ndarray) -> Any:
        """Objects in the column's dtype, where that can hold them."""
        dtype, result = (self.dtypes or {})[name], pd.Series(values, dtype=object)
        if result.hasnans and dtype.lower().startswith(("int", "uint", "bool")):
            dtype = "boolean" if dtype.startswith("bool") else "float64"
        # A blank column of text must take any value that is put in it.
        if not dtype.startswith(("str", "category")) or result.notna().any():
            with suppress(TypeError, ValueError):
                result = result.astype(dtype)
        return result.array if not isinstance(result.dtype, np.dtype) else result.to_numpy()

    def future_frame(self, seen: pd.DataFrame) -> pd.DataFrame:
        """The pipeline's X for the rows of the forecaster's own future frame."""
        X = self.completed(self.labels_in(seen))
        rows = np.zeros(len(X), np.int64)
        absent = [name for name in self.dtypes or () if name not in X]
        return self.assigned(X, {n: self.typed(n, _UNKNOWN).take(rows) for n in absent})

    def for_forecaster(self, output: pd.DataFrame, keys: pd.DataFrame) -> pd.DataFrame:
        """The steps' output, with the keys and the time as given, and the names that it knows."""
        if self.roles is None:
            return output
        if self.time in keys and self.time in output and not holds_dates(keys[self.time]):
            parsed = output[self.time]
            keys = self.assigned(keys, {self.time: parsed.array}) if holds_dates(parsed) else keys
        unwanted = {*self.copies, *self.carried, *self.carried.values()}
        if dropped := [name for name in output.columns if name in unwanted]:
            output = output.drop(columns=dropped)
        for name in self.roles.past:
            prefixed = [c for c in output.columns if str(c).endswith(f"__{name}")]
            if name not in output and len(prefixed) == 1:
                output = output.rename(columns={prefixed[0]: name})
        return output.assign(**{str(self.carried[name]): keys[name].array for name in keys})

    def require_past_features(self, output: pd.DataFrame) -> None:
        past = self.roles.past if self.roles else ()
        if absent := [name for name in past if name not in output]:
            raise ValueError(
                f"past_features names {absent[0]!r}, but the steps give {list(output)}. Name the "
                "columns that they derive from it instead or, if they drop it, leave it out."
            )

    def labels_in(self, seen: pd.DataFrame) -> pd.DataFrame:
        sources = {name: source for source, name in self.carried.items() if name in seen}
        X = pd.DataFrame(index=seen.index)
        return self.assigned(X, {source: seen[name].array for name, source in sources.items()})

    def _series_of(self, X: pd.DataFrame, y: Any) -> tuple[np.ndarray, pd.Index] | None:
        """The series of each row, and their ids. None if only the steps make the rows readable."""
        assert self.roles is not None
        sources = {name: source for source, name in self.carried.items()}
        time, *keys = (sources.get(name, name) for name in (self.roles.time, *self.roles.keys))
        known = [sources.get(name, name) for name in self.id_names]
        if known and all(name is not None and name in X for name in known):
            # The keys are known by now, and reading the times would take most of a small call.
            parts = [np.asarray(X[name]) for name in known]
            rows = pd.MultiIndex.from_arrays(parts) if len(parts) > 1 else pd.Index(parts[0])
            series, ids = rows.factorize(use_na_sentinel=False)
            return series, ids.set_names(self.id_names)
        try:
            axis = read_times(X, y, time, keys).axis
        except ValueError:
            return None
        if axis is None or axis.ids is None:
            return np.zeros(len(X), np.int64), pd.Index([0])
        if self.ids and set(self.id_names) == set(axis.ids.names) and None not in self.id_names:
            is_several = axis.ids.nlevels > 1
            return axis.series, axis.ids.reorder_levels(self.id_names) if is_several else axis.ids
        return axis.series, axis.ids

    def _ids(self) -> pd.Index:
        return ids_of(self.ids, self.id_names)

    def _positions(self, X: pd.DataFrame) -> np.ndarray:
        """Each row's place among the known series, or -1."""
        found = self._series_of(X, None)
        if found is None or found[1].nlevels != len(self.ids):
            return np.full(len(X), -1)
        return self._ids().get_indexer(found[1])[found[0]]


def _source(name: Hashable, columns: Iterable[Hashable], derived: bool = False) -> Hashable | None:
    """The column of X behind a name such as "remainder__store" or, if `derived`, "cat__sky_dry"."""
    if not isinstance(name, str):
        return None
    end = "($|[_^ ])" if derived else "$"
    found = [
        c for c in columns if isinstance(c, str) and re.search(f"(^|__){re.escape(c)}{end}", name)
    ]
    return max(found, key=len, default=None)


def _two_values(column: pd.Series) -> np.ndarray:
    column = column.dropna()
    if not len(column):
        return np.array([np.nan, np.nan], object)
    if column.dtype.kind in "iuf":
        return np.array(column.iloc[[column.argmin(), column.argmax()]].tolist(), object)
    return column.iloc[[0, int((column != column.iloc[0]).argmax())]].to_numpy(object)


def _constant(column: pd.Series, series: np.ndarray, n_series: int) -> np.ndarray | None:
    """Each series' one value, or None if some series has two."""
    # Most columns vary within their first rows, which saves reading the others.
    is_long = len(column) > _ROWS_TRIED_FIRST
    for stop in [_ROWS_TRIED_FIRST, len(column)] if is_long else [len(column)]:
        try:
            codes, distinct = pd.factorize(column.iloc[:stop])
        except TypeError:
            return None
        owners, codes = series[:stop][codes >= 0], codes[codes >= 0]
        chosen = np.full(n_series, -1)
        chosen[owners] = codes
        if (chosen[owners] != codes).any():
            return None
    return np.append(np.asarray(distinct, object), _UNKNOWN)[chosen]


def _same(column: pd.Series, key: pd.Series) -> bool:
    def agree(rows: slice) -> bool:
        first, second = (pd.Index(each.array[rows]) for each in (column, key))
        return first.equals(second) or first.astype(object).equals(second.astype(object))

    return agree(slice(3)) and agree(slice(None))
