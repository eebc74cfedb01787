"""The profiles with which series start, before any filter has run on them."""

from dataclasses import replace

import numpy as np
from scipy.stats import trim_mean

from skreservoir._data.panel import Panel
from skreservoir._features.periods.periodogram import own_frequencies
from skreservoir._features.preparation import power_scaling, to_rest
from skreservoir._features.scaling import standardised
from skreservoir._latent_ode.forcing import Forcing
from skreservoir._latent_ode.grid import StepGrid
from skreservoir._latent_ode.linear import LinearPart
from skreservoir._latent_ode.profiles import Profiles, new_profiles, scaled, with_scale
from skreservoir._state_space.structural import System
from skreservoir._typing import Floats

FEW_ROWS = 16
"""Under this, a series' own mean and spread say little of its level and its scale."""


def blank_profiles(rows: Panel, system: System, forcing: Forcing) -> Profiles:
    return new_profiles(
        rows,
        log_variances=len(system.initial),
        state=system.size,
        gains=system.size - system.forcing.start,
        energy=forcing.regressors.n_features,
        traits=len(forcing.trait_groups),
        to_rest=forcing.seasons.longest * forcing.has_rest,
    )


def energy(rows: Panel, forcing: Forcing) -> Floats:
    """How much each series has seen of each regressor, in rows of its usual size."""
    return rows.reduce(np.add, rows.X[:, : forcing.regressors.n_features] ** 2, 0.0)


def described(part: LinearPart, rows: Panel, pooled: bool) -> LinearPart:
    """With profiles for `rows`, which if `pooled` also give the reference."""
    system, forcing, reference = part.system, part.forcing, part.reference.copy()
    profiles = with_scale(blank_profiles(rows, system, forcing), part.common)
    grid = StepGrid.of(rows, forcing.seasons) if forcing.is_dated or forcing.has_rest else None
    if grid and forcing.is_dated and part.common is None:
        scaling = power_scaling(grid.panel, grid.seasons, ~profiles["is_robust"])
        is_free = profiles["is_robust"] & (rows.reduce(np.minimum, rows.y[:, 0]) >= 0)
        if pooled:
            reference["power"] = (
                trim_mean(scaling["power"][is_free], 0.25) if is_free.any() else 1.0
            )
        if forcing.is_panel and (forcing.events or forcing.regressors.n_features):
            # Effects that the series share need a scale that they share.
            scaling["power"][is_free] = reference["power"]
        profiles = with_scale(profiles, standardised(scaling[:, None], rows)[:, 0])
    if pooled:
        reference["scale"] = np.median(rows.by_row(profiles["scale"]))
    borrowed = (rows.lengths < FEW_ROWS) / (1 + (4 * rows.lengths / FEW_ROWS) ** 4)
    profiles["scale"] = np.maximum(profiles["scale"], borrowed * reference["scale"])
    profiles["energy"] = energy(rows, forcing)
    if system.n_own:
        profiles["frequency"] = own_frequencies(rows, list(system.periods))
    if forcing.events:
        profiles["region"] = forcing.events[0].region_codes(rows)
    if forcing.n_varied:
        profiles["traits"] = forcing.regressors.encoding.described(rows)[0][:, 1:]
    part = replace(part, profiles=profiles, reference=reference)
    if grid and forcing.has_rest:
        season = grid.season(grid.spread(scaled(profiles, rows) / part.exposure(rows)[:, 0]))
        rest = to_rest(season, grid.seasons, grid.panel, grid.isolation)
        profiles["to_rest"][grid.panel.series, grid.isolation.places] = rest
    return part
