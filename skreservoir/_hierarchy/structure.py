"""Which items each total sums, and what the totals are called."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array, vstack

from skreservoir._data.columns import STATIC
from skreservoir._data.history import History
from skreservoir._data.selection import spaced
from skreservoir._typing import Floats, Ints

ALL = "all"
"""The label of a key that is summed over."""

Level = tuple[Hashable, ...]

# A feed that is silent for this many weeks, or steps if those are longer, is not merely late.
_PERIODS_UNTIL_ENDED = 2


@dataclass(frozen=True, eq=False)
class Hierarchy:
    """The live series of a history, called items, and the totals over them.

    Attributes
    ----------
    names : tuple
        The static columns that a level names, and then the keys.
    values : tuple of ndarray
        The distinct values of each of `names`.
    codes : ndarray of shape (n_items, n_names)
        The place of each item among those values.
    items : ndarray of shape (n_items,)
        The position of each item in the history.
    levels : tuple of tuple of int
        The names that each level keeps.
    n_static : int
        How many of the names are static columns.
    """

    names: tuple[Hashable, ...]
    values: tuple[np.ndarray, ...]
    codes: Ints
    items: Ints
    levels: tuple[tuple[int, ...], ...]
    n_static: int

    @classmethod
    def of(cls, history: History, levels: Sequence[Level]) -> Hierarchy:
        items, ids = _live(history), history.timeline.ids
        assert ids is not None
        named = dict.fromkeys(name for level in levels for name in level if name not in ids.names)
        columns = [_static_column(history, name) for name in named]
        columns += [ids.get_level_values(i) for i in range(ids.nlevels)]
        names = (*named, *ids.names)
        codes, values = zip(*(pd.factorize(c[items], sort=True) for c in columns), strict=True)
        for name, places, distinct in zip(names, codes, values, strict=True):
            if (places < 0).any():
                raise ValueError(
                    f"Series {ids[items[places < 0]][:5].tolist()} have no {name!r}, so their "
                    "totals are not known. Give it in their rows."
                )
            if ALL in distinct.astype(object) and any(name not in level for level in levels):
                raise ValueError(
                    f"{name!r} has the value {ALL!r}, which labels its totals in the results. "
                    "Rename it or, if those rows are totals already, drop them."
                )
        kept = tuple(tuple(sorted(map(names.index, level))) for level in levels)
        distinct = tuple(each.astype(object).to_numpy() for each in values)
        return cls(names, distinct, np.column_stack(codes), items, kept, len(named))

    @cached_property
    def groups(self) -> list[Ints]:
        """For each level, the total that each item belongs to, counted within the level."""
        return [self.groups_by(level) for level in self.levels]

    def groups_by(self, level: Sequence[int]) -> Ints:
        groups = np.zeros(len(self.items), np.int64)
        for i in level:
            groups = pd.factorize(groups * len(self.values[i]) + self.codes[:, i], sort=True)[0]
        return groups

    @cached_property
    def summing(self) -> csr_array:
        """Of shape (n_totals, n_items), with the totals level by level."""
        return csr_array(vstack([indicator(groups) for groups in self.groups]))

    @cached_property
    def level_of_total(self) -> Ints:
        return np.repeat(np.arange(len(self.levels)), [each.max() + 1 for each in self.groups])

    @property
    def n_totals(self) -> int:
        return len(self.level_of_total)

    @cached_property
    def labels(self) -> pd.MultiIndex:
        """Of the totals and then the items. Together they are the nodes of the hierarchy."""
        parts = []
        for level, groups in zip(self.levels, self.groups, strict=True):
            first = np.unique(groups, return_index=True)[1]
            parts.append(np.where(np.isin(range(len(self.names)), level), self.codes[first], -1))
        levels, codes = zip(
            *map(_with_all, self.values, np.vstack([*parts, self.codes]).T), strict=True
        )
        return pd.MultiIndex(levels, codes, names=self.names)

    def in_order(self, nodes: Ints) -> Ints:
        """Sorted by their labels, so that pandas can slice the results."""
        return nodes[np.lexsort([codes[nodes] for codes in self.labels.codes[::-1]])]

    def index(self, nodes: Ints, times: pd.Index) -> pd.MultiIndex:
        codes = [np.repeat(each[nodes], len(times)) for each in self.labels.codes]
        return pd.MultiIndex(
            [*self.labels.levels, times],
            [*codes, np.tile(np.arange(len(times)), len(nodes))],
            names=[*self.names, times.name],
            verify_integrity=False,
        )

    def only(self, items: Ints) -> Hierarchy:
        """The hierarchy of the items at these places."""
        return replace(self, codes=self.codes[items], items=self.items[items])

    def block(self, n_items: int) -> Hierarchy:
        """About so many items, with few values of each key, so that they still share totals."""
        part, order = self, np.argsort([len(each) for each in self.values], kind="stable").tolist()
        for done, column in enumerate(order if len(self.items) > n_items else [], 1):
            share = n_items ** (done / len(order)) / (part.groups_by(order[:done]).max() + 1)
            present = np.unique(part.codes[:, column])
            chosen = present[spaced(len(present), int(np.ceil(share * len(present))))]
            part = part.only(np.flatnonzero(np.isin(part.codes[:, column], chosen)))
        return part.only(spaced(len(part.items), 2 * n_items))


def indicator(groups: Ints, weights: Floats | None = None) -> csr_array:
    """The matrix that sums rows by group."""
    weights = np.ones(len(groups)) if weights is None else weights
    return csr_array((weights, (groups, np.arange(len(groups)))))


def read_levels(levels: Any, history: History) -> tuple[Level, ...]:
    """The parameter `levels` as distinct tuples of names, without the level of the items."""
    keys = history.timeline.names[:-1]
    if not keys:
        raise ValueError(
            "A hierarchy needs a panel. Name the keys in the estimator's series_columns, or use a "
            "(series, time) index."
        )
    if isinstance(levels, str):
        return ((), *((key,) for key in keys if len(keys) > 1 and key is not None))
    if not all(pd.api.types.is_list_like(level) for level in levels):
        raise ValueError(
            f"levels must be a list of lists of keys, such as [[], ['region']], not {levels!r}."
        )
    distinct = {frozenset(level): tuple(dict.fromkeys(level)) for level in levels}
    above = tuple(level for level in distinct.values() if not set(keys) <= set(level))
    if not above:
        raise ValueError(
            f"levels={levels!r} sums nothing. List the keys that each total keeps, such as [[]] "
            "for the grand total."
        )
    return above


def _static_column(history: History, name: Hashable) -> pd.Index:
    static = history.columns.with_role(STATIC)
    for column, values in zip(static, history.panel.static.T, strict=False):
        if column.name == name:
            return pd.Index(column.decoded(values).to_numpy())
    raise ValueError(
        f"levels names {name!r}, which is neither one of the keys "
        f"{list(history.timeline.names[:-1])} nor a column that is constant within each series, "
        f"{[column.name for column in static]}. If it tells series apart, add it to series_columns."
    )


def _live(history: History) -> Ints:
    """The series that have not ended. One that has returned from as long a silence has not."""
    panel = history.panel
    silence = panel.last_time.max() - panel.last_time
    is_live = silence <= _PERIODS_UNTIL_ENDED * max(history.calendar.short_cycles, default=1)
    silent = panel.select(np.flatnonzero(~is_live))
    gaps = np.diff(silent.time, prepend=0.0)
    gaps[silent.bounds[:-1]] = 0
    is_live[~is_live] = silence[~is_live] < silent.reduce(np.maximum, gaps)
    return np.flatnonzero(is_live)


def _with_all(values: np.ndarray, codes: Ints) -> tuple[pd.Index, Ints]:
    """A level of an index and its codes, where the code -1 stands for `ALL`."""
    if codes.min() >= 0:
        return pd.Index(values.tolist(), tupleize_cols=False), codes
    # pandas sorts text after numbers.
    is_text = all(isinstance(value, str) for value in values)
    place = int(np.sum(values < ALL)) if is_text else len(values)
    level = pd.Index([*values[:place], ALL, *values[place:]], tupleize_cols=False)
    return level, np.where(codes < 0, place, codes + (codes >= place))
