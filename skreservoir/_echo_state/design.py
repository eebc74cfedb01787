"""What the regressor leaves to "auto": the rows that decide it, and the search on them."""

from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from skreservoir._echo_state.base import STANDARD, is_auto, reservoir_of, seed_from
from skreservoir._reservoir import Reservoir
from skreservoir._reservoir.accumulator import readout_columns
from skreservoir._reservoir.blas import WIDE, one_blas_thread
from skreservoir._reservoir.build import count_states
from skreservoir._reservoir.search import Design, Search
from skreservoir._reservoir.validation import Run, Validation, with_trial
from skreservoir._typing import Bools, Floats, Ints

FREE_RUN_MARGIN = 3
"""A free run is held within this many ranges of the training targets, on either side of them."""

_LEAST_ROWS = 20
# These bound the work. Rows are drawn from a long span so that slow dynamics still show.
_SCORED_ROWS = 4000
_SPAN = 100_000
_SIMULATED_SPAN = 12_000
# Fewer rows tie at an extreme by chance.
_ROWS_AT_LIMIT = 5
MOVEMENT = 0.05
"""A plateau is no limit if the inputs vary there by less than this share of their deviation."""


class Choice(NamedTuple):
    """`penalties` is for each feature; `saturation` marks a floor and a ceiling of each target."""

    reservoir: Reservoir
    start: Floats
    penalties: Floats | None
    ignored: Bools
    saturation: Bools | None


def output_limits(extremes: Floats, saturation: Bools | None, closed: bool) -> Floats:
    """From the targets' least and greatest values; all three have the shape (2, n_targets)."""
    margin = FREE_RUN_MARGIN * (extremes[1] - extremes[0]) if closed else np.inf
    if saturation is not None:
        margin = np.where(saturation, 0.0, margin)
    return extremes + np.array([[-1], [1]]) * margin


def choose(
    estimator: Any,
    inputs: Floats,
    bounds: Ints,
    targets: Floats,
    weights: Floats | None,
    scaling: tuple[Floats, Floats],
) -> Choice | None:
    """With feedback, `inputs` start with the last outputs.

    None stands for the standard reservoir and the marginal likelihood.
    """
    n_fed = targets.shape[1] * estimator.feedback
    # A model past the limits is refused before the search, and not after it.
    n_states = count_states(estimator.n_units, estimator.n_layers)
    readout_columns(n_states * (1 + estimator.squared_states) + inputs.shape[1], targets.shape[1])
    found = _scored_rows(estimator, bounds, targets, weights)
    if found is None:
        return None
    span, bounds, rows = found
    if _maps_to_next_row(inputs[span], bounds, targets[span]):
        return None
    searches_reservoir = is_auto(estimator.leak_rate)
    targets = targets[span][rows].astype(np.float64)
    weights = ~np.isnan(targets) * (1.0 if weights is None else weights[span][rows, None])
    extremes = np.array([np.nanmin(targets, axis=0), np.nanmax(targets, axis=0)])
    saturation = _saturation(inputs[span][rows, n_fed:], targets) if searches_reservoir else None
    middle = np.nanmean(targets, axis=0) * estimator.fit_intercept
    size = np.nanstd(targets, axis=0)
    size = np.where(size > 1e-14 * np.abs(extremes).max(axis=0), size, 1.0)
    extremes = (extremes - middle) / size
    alpha = estimator.alpha
    center, scale = (part.copy() for part in scaling)
    center[:n_fed], scale[:n_fed] = middle[:n_fed], size[:n_fed]
    inputs, bounds = with_trial((inputs[span] - center) / scale, bounds)
    validation = Validation(
        bounds,
        rows,
        np.nan_to_num((targets - middle) / size),
        weights,
        output_limits(extremes, saturation, n_fed > 0),
        estimator.fit_intercept,
        None if isinstance(alpha, str) else alpha,
        estimator.state_noise,
    ).thinned(max(_SCORED_ROWS, 4 * estimator.n_units))
    seed = seed_from(estimator.random_state)
    n_columns = inputs.shape[1] - n_fed

    @cache
    def draw(n_units: int, stream: int) -> Reservoir:
        options = {"n_units": n_units, "n_fed": n_fed, "seed": (seed, stream) if stream else seed}
        return reservoir_of(estimator, n_columns, **options)

    with one_blas_thread(estimator.n_units < WIDE):
        if not searches_reservoir:
            reservoir = replace(draw(estimator.n_units, 0), center=scaling[0], scale=scaling[1])
            penalties = _penalties(validation, reservoir, inputs, (center, scale), n_fed)
            return Choice(
                reservoir, np.zeros(reservoir.n_states), penalties, np.zeros(n_columns, bool), None
            )
        given = {
            "spectral_radius": estimator.reservoir_weights,
            "input_scaling": estimator.input_weights,
        }
        drawn = {name for name in STANDARD if isinstance(given.get(name, ""), str)}
        search = Search(
            validation,
            inputs,
            n_fed,
            draw,
            estimator.n_units,
            resizable=drawn == STANDARD.keys(),
            free={name: STANDARD[name] for name in drawn if is_auto(getattr(estimator, name))},
            # Where the process drifts, a column may come to matter.
            may_drop=estimator.forgetting == 1,
        )
        design, heard = search.design()
    return _in_units(design, center, np.where(heard, scale, np.inf), ~heard[n_fed:], saturation)


def _maps_to_next_row(inputs: Floats, bounds: Ints, targets: Floats) -> bool:
    """Such a model needs no slow units and has nearly independent errors, and may be run free.

    The setting that is best one step ahead is often unstable in that loop.
    """
    if inputs.shape != targets.shape:
        return False
    is_next = (inputs[1:] == targets[:-1]).all(axis=1)
    return bool(np.delete(is_next, bounds[1:-1] - 1).all())


def _saturation(inputs: Floats, targets: Floats) -> Bools | None:
    """Whether each target is cut off at its least and at its greatest value."""
    found = np.array([[_is_cut_off(inputs, sign * y) for y in targets.T] for sign in (-1, 1)])
    return found if found.any() else None


def _is_cut_off(inputs: Floats, values: Floats) -> bool:
    """Values pile up at their top, where a tail would thin out, while the inputs move on."""
    is_top = values == np.nanmax(values)
    if is_top.sum() < _ROWS_AT_LIMIT:
        return False
    second = np.fmax.reduce(values[~is_top], initial=-np.inf)
    moves = inputs[is_top].std(axis=0) > MOVEMENT * inputs.std(axis=0)
    return bool(is_top.sum() > 2 * (values == second).sum() > 0 and moves.any())


def _in_units(
    design: Design, center: Floats, scale: Floats, ignored: Bools, saturation: Bools | None
) -> Choice:
    reservoir = replace(design.reservoir, center=center, scale=scale * design.reservoir.scale)
    return Choice(reservoir, design.start, design.penalties, ignored, saturation)


def _penalties(
    validation: Validation,
    reservoir: Reservoir,
    inputs: Floats,
    scaling: tuple[Floats, Floats],
    n_fed: int,
) -> Floats:
    """For a given reservoir, and `inputs` that `scaling` has been applied to."""
    center, scale = np.zeros(len(scaling[0])), np.ones(len(scaling[0]))
    center[:n_fed] = ((reservoir.center - scaling[0]) / scaling[1])[:n_fed]
    scale[:n_fed] = reservoir.scale[:n_fed] / scaling[1][:n_fed]
    run = Run(replace(reservoir, center=center, scale=scale), np.zeros(reservoir.n_states), inputs)
    return np.full(reservoir.n_features, validation.verdict(run, n_fed > 0).alpha)


def _scored_rows(
    estimator: Any, bounds: Ints, targets: Floats, weights: Floats | None
) -> tuple[slice, Ints, Ints] | None:
    """The latest span of rows, and within it the sequences' bounds and the rows to score."""
    counted = ~np.isnan(targets)
    if weights is not None:
        counted &= (weights > 0)[:, None]
    stop = len(counted) - int(np.argmax(counted[::-1].any(axis=1)))
    start = max(stop - (_SIMULATED_SPAN if estimator.feedback else _SPAN), 0)
    bounds = np.unique(np.clip(bounds, start, stop)) - start
    counted, lengths = counted[start:stop], np.diff(bounds)
    washout = lengths // 10 if is_auto(estimator.washout) else estimator.washout
    age = np.repeat(bounds[1:], lengths) - np.arange(stop - start)
    oldest = lengths - np.maximum(washout, 1)
    if estimator.forgetting < 1:
        oldest = np.minimum(oldest, 1 / (1 - estimator.forgetting))
    rows = np.flatnonzero(counted.any(axis=1) & (age <= np.repeat(oldest, lengths)))
    if np.min(counted[rows].sum(axis=0)) < _LEAST_ROWS:
        return None
    return slice(start, stop), bounds, rows
