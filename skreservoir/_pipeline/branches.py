"""Which columns go into each branch of a ColumnTransformer, and which come out."""

from collections.abc import Hashable
from contextlib import suppress
from typing import Any, NamedTuple

import pandas as pd
from sklearn.compose import ColumnTransformer

from skreservoir._compat import safe_indexing


class Branch(NamedTuple):
    name: str
    transformer: Any
    columns: list[Hashable]
    is_by_name: bool

    @property
    def acts(self) -> bool:
        return not isinstance(self.transformer, str)

    @property
    def passes(self) -> bool:
        return not self.acts and self.transformer == "passthrough"


def branches(step: ColumnTransformer, X: pd.DataFrame) -> list[Branch]:
    """In the order of the output, with the remainder last."""
    found = []
    for name, transformer, selection in step.transformers:
        selection = selection(X) if callable(selection) else selection
        columns = list(selection) if pd.api.types.is_list_like(selection) else [selection]
        is_by_name = all(isinstance(column, str) for column in columns)
        if not is_by_name:
            columns = list(pd.DataFrame(safe_indexing(X.iloc[:0], selection, axis=1)))
        found.append(Branch(name, transformer, columns, is_by_name))
    taken = {column for branch in found for column in branch.columns}
    return [*found, Branch("remainder", step.remainder, [c for c in X if c not in taken], True)]


def passed_through(step: ColumnTransformer, X: pd.DataFrame) -> dict[int, Hashable]:
    """For each place in a fitted step's output that copies a column of X, that column."""
    return {
        step.output_indices_[branch.name].start + place: column
        for branch in branches(step, X)
        if branch.passes
        for place, column in enumerate(branch.columns)
    }


def output_names(step: ColumnTransformer, X: pd.DataFrame) -> list[str]:
    """For a fitted step with a branch that gives no names, such as a bare function.

    A branch that keeps the number of its columns is taken to keep their meaning.
    """
    names = []
    for branch in branches(step, X):
        places, own = step.output_indices_[branch.name], branch.columns
        with suppress(AttributeError, KeyError, ValueError, TypeError):
            own = list(step.named_transformers_[branch.name].get_feature_names_out(own))
        if len(own) != places.stop - places.start:
            own = [f"x{i}" for i in range(places.stop - places.start)]
        names += [(f"{branch.name}__{name}", str(name)) for name in own]
    prefixed, bare = zip(*names, strict=True)
    return list(prefixed if step.verbose_feature_names_out or len(set(bare)) < len(bare) else bare)
