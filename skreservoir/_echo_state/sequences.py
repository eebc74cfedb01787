"""What the row-wise estimators share: reading X as sequences, and the state that each is in."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted, validate_data

from skreservoir._base import Estimator, Idle, atomic
from skreservoir._compat import StrOptions, validate_parameter_constraints
from skreservoir._echo_state.base import (
    idle_in_reservoir,
    reservoir_of,
    warn_unless_start_is_forgotten,
)
from skreservoir._features.scaling import standardisation
from skreservoir._reservoir import Reservoir
from skreservoir._time.axis import holds_dates, refuse_shuffled_labels
from skreservoir._time.rows import RowTimes, SequenceRows, follow_times, read_rows, start_times
from skreservoir._typing import Floats, Ints

START = [StrOptions({"continue", "fresh"})]
FLOAT_TYPES = (np.float64, np.float32)


@dataclass(frozen=True)
class Batch:
    """The validated rows of one call, grouped into sequences."""

    inputs: Floats
    bounds: Ints
    rows: SequenceRows

    @property
    def ids(self) -> list[Any]:
        """A sequence that has no id goes by None."""
        return [None] if self.rows.ids is None else self.rows.ids.tolist()

    def ungrouped(self, values: np.ndarray) -> np.ndarray:
        """Values for the grouped rows, back in the order in which the rows came."""
        if isinstance(self.rows.order, slice):
            return values
        result = np.empty_like(values)
        result[self.rows.order] = values
        return result


class SequenceEstimator(Estimator):
    """An estimator whose rows are time steps, and that remembers where each sequence ended.

    A subclass's ``fit`` calls `_read` and `_begin`, then sets ``states_`` and ``mean_state_``.
    """

    start: str
    scale_inputs: bool
    reservoir_: Reservoir
    sequence_ids_: list[Any]
    states_: Floats
    mean_state_: Floats
    times_: RowTimes | None

    @atomic
    def update(self, X: Any) -> Self:
        """Advance the state through the rows of X, without learning from them.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows that follow those seen so far. A new sequence starts from the mean state.

        Returns
        -------
        self
        """
        batch = self._read(X)
        known = self._positions(batch)
        starts = self._states_at(known, self._fresh_states(batch))
        self._move_on(batch, known, self.reservoir_.advance(batch.inputs, batch.bounds, starts))
        return self

    @property
    def reservoir_weights_(self) -> Floats:
        """W, of shape (n_units, n_units), or (n_layers, n_units, n_units) with several layers."""
        matrices = self.reservoir_.matrices()
        return matrices[0] if len(matrices) == 1 else matrices

    @property
    def input_weights_(self) -> Floats:
        """W_in, of shape (n_units, n_features)."""
        return self.reservoir_.input_weights[-self.n_features_in_ :].T.copy()

    @property
    def bias_(self) -> Floats:
        """b of all layers, of shape (n_layers * n_units,)."""
        return self.reservoir_.bias.flatten()

    def __sklearn_is_fitted__(self) -> bool:
        return "states_" in vars(self)

    def _validate_params(self) -> None:
        """Only those that differ from their defaults: all would take a fifth of a small fit."""
        changed, name = self._changed_parameters(), type(self).__name__
        validate_parameter_constraints(self._parameter_constraints, changed, caller_name=name)

    def _idle_parameters(self) -> Idle:
        return idle_in_reservoir(self)

    def _read(self, X: Any, y: Any = None, *, reset: bool = False) -> Batch:
        """Validate X. `y` only has its index checked; `reset` is for a new fit."""
        if not (reset or self.__sklearn_is_fitted__()):
            check_is_fitted(self)
        if self._is_ready(X, reset):
            # scikit-learn's checks would take ten times as long as a step of the reservoir.
            if reset:
                self.n_features_in_ = X.shape[1]
            rows, inputs = SequenceRows(X, slice(None), None, None, None), X
        else:
            rows = read_rows(X, y)
            inputs = self._validated(rows.features, reset)[rows.order]
        if rows.ids is None and getattr(getattr(y, "index", None), "nlevels", 1) > 1:
            raise ValueError(
                "y has a (sequence, time) index but X has none, so the sequences would run into "
                "each other. Give X that index; in a Pipeline, call set_output(transform='pandas')."
            )
        if rows.axis is None and isinstance(y, pd.Series | pd.DataFrame):
            # Behind a transformer that drops the index, only y can show that rows are out of order.
            refuse_shuffled_labels(y.index)
            if holds_dates(y.index):
                read_rows(pd.DataFrame(y))
        bounds = np.array([0, len(inputs)]) if rows.bounds is None else rows.bounds
        return Batch(inputs, bounds, rows)

    def _is_ready(self, X: Any, reset: bool) -> bool:
        """Whether X is an array that validation would pass through unchanged."""
        return (
            type(X) is np.ndarray
            and X.dtype in FLOAT_TYPES
            and X.ndim == 2
            and X.size > 0
            and (reset or X.shape[1] == self.n_features_in_)
            and "feature_names_in_" not in vars(self)
            and bool(np.isfinite(X).all())
        )

    def _validated(self, features: Any, reset: bool) -> Floats:
        try:
            return validate_data(self, features, reset=reset, dtype=FLOAT_TYPES)
        except (TypeError, ValueError) as error:
            dtypes = features.dtypes.items() if hasattr(features, "columns") else ()
            if names := [name for name, dtype in dtypes if dtype.kind not in "biuf"]:
                raise ValueError(
                    f"The columns {names} of X are not numeric. Encode them (OneHotEncoder), "
                    "parse dates with pd.to_datetime and keep one such column, or drop them."
                ) from error
            raise

    def _scaling(self, inputs: Floats) -> tuple[Floats, Floats]:
        n_inputs = inputs.shape[1]
        return (
            standardisation(inputs)
            if self.scale_inputs
            else (np.zeros(n_inputs), np.ones(n_inputs))
        )

    def _begin(self, batch: Batch, reservoir: Reservoir | None = None) -> None:
        """Take a reservoir, or draw one for the first rows, and forget all earlier sequences."""
        if reservoir is None:
            center, scale = self._scaling(batch.inputs)
            reservoir = reservoir_of(self, len(center), center=center, scale=scale)
        self.reservoir_ = reservoir
        self.sequence_ids_, self.times_ = batch.ids, start_times(batch.rows)
        warn_unless_start_is_forgotten(self.reservoir_, batch.inputs)

    def _driven(self, batch: Batch) -> tuple[Floats, Floats]:
        """All that the reservoir hears in a call that changes nothing, and its starts."""
        return batch.inputs, self._starts(batch)

    def _starts(self, batch: Batch) -> Floats:
        """The states from which a call that changes nothing runs its sequences."""
        if self.start == "fresh":
            return self._fresh_states(batch)
        known = self._positions(batch)
        starts = self._states_at(known, self._fresh_states(batch))
        if batch.rows.axis is not None:
            _, replayed = follow_times(batch.rows, self.times_, known, replay=True)
            starts = np.where(replayed[:, None], self._first_states(batch), starts)
        return starts

    def _fresh_states(self, batch: Batch) -> Floats:
        """Where sequences start that the model has not seen."""
        return self.mean_state_

    def _first_states(self, batch: Batch) -> Floats | float:
        """Where sequences start in training."""
        return 0.0

    def _positions(self, batch: Batch) -> Ints:
        """Where each sequence of `batch` stands in ``sequence_ids_``, or -1 for a new one."""
        if batch.rows.ids is None and len(self.sequence_ids_) == 1:
            return np.zeros(1, np.int64)
        position = {name: i for i, name in enumerate(self.sequence_ids_)}
        if batch.rows.ids is None and None not in position:
            raise ValueError(
                f"The model has seen {len(position)} sequences, and X does not say which one it "
                "continues. Give X a (sequence, time) index, or predict with start='fresh'."
            )
        return np.array([position.get(name, -1) for name in batch.ids])

    def _states_at(self, known: Ints, otherwise: Floats | float) -> Floats:
        return np.where(known[:, None] >= 0, self.states_[known], otherwise)

    def _move_on(self, batch: Batch, known: Ints, ends: Floats) -> None:
        """Record that the sequences of `batch` have reached the states `ends`."""
        dated = batch.rows.axis is not None
        self.times_ = follow_times(batch.rows, self.times_, known)[0] if dated else None
        self.states_ = with_rows(self.states_, known, ends)
        new = [name for name, position in zip(batch.ids, known, strict=True) if position < 0]
        self.sequence_ids_ = self.sequence_ids_ + new


def with_rows(table: np.ndarray, known: Ints, rows: np.ndarray) -> np.ndarray:
    """A copy of `table` with `rows` at the positions `known`, and appended where those are -1."""
    old = known >= 0
    table = np.concatenate([table, rows[~old]])
    table[known[old]] = rows[old]
    return table
