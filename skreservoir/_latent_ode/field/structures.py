"""The forms of field among which the evidence chooses, each with its first guess."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import block_diag
from sklearn.cluster import kmeans_plusplus

from skreservoir._data.panel import Panel
from skreservoir._data.selection import observed
from skreservoir._latent_ode.field.encoding import FieldInputs
from skreservoir._latent_ode.field.layout import laid_out
from skreservoir._latent_ode.field.nodes import Knots, Nodes
from skreservoir._latent_ode.field.smoothing import FieldSystem, first_path
from skreservoir._latent_ode.field.training import Candidate
from skreservoir._torch.field_spec import FieldSpec, OwnModule
from skreservoir._typing import Floats

_FIRST_NOISE, _FIRST_PROCESS_NOISE = 0.02, 0.3
"""Standardised, and over the time that the values take to move far: the path follows the data."""

_SLACK = 0.1
"""Of the largest process noise. A path held tight in some direction gives new units no room."""

_WIDTHS = {2.0: 0.2, 1.0: 0.35, 0.5: 0.45}
"""Of the hidden units, in deviations of their inputs, each with its share of them."""

_FAR = 0.7
"""A change, in deviations, that is well above the noise and well short of half a cycle."""

_FEWEST_TO_REDUCE, _MOST_FACTORS, _EXPLAINED = 6, 6, 0.9


@dataclass(frozen=True)
class Builder:
    """`factors` has the shape (n_targets, n_visible), and maps the visible coordinates to y."""

    inputs: FieldInputs
    knots: Knots
    factors: Floats
    pace: float
    step: float

    @property
    def n_visible(self) -> int:
        return self.factors.shape[1]

    @property
    def n_held(self) -> int:
        return self.knots.rows.X.shape[1]

    def linear(
        self, order: int, has_levels: bool = False, own: OwnModule | None = None
    ) -> Candidate:
        """Each block of coordinates is the rate of the one before, or the level it tends to."""
        n = self.n_visible
        d = len(own.scale) if own else order * n
        fixed, is_last = np.eye(d, k=n), np.arange(d) >= d - n
        roughness = np.where(is_last | bool(own), 1.0, 0.1)
        if has_levels:
            fixed[:n, :n], roughness = -np.eye(n), np.where(is_last, 0.03, 1.0)
        no_units = np.empty((0, d + self.n_held))
        n_static, n_kicks = self.n_held - self.inputs.n_regressors, self.knots.kicks.shape[1]
        spec = FieldSpec(self.pace, fixed, n_static, n_kicks, no_units, no_units, own=own)
        system = FieldSystem(
            spec,
            np.pad(self.factors, [(0, 0), (0, d - n)]),
            np.diag(_FIRST_PROCESS_NOISE * self.pace * roughness),
            np.eye(d),
            _FIRST_NOISE + np.maximum(1 - (self.factors**2).sum(axis=1), 0),
            self.step,
        )
        nodes = Nodes.of(self.knots, self.step)
        return self._formed(Candidate.of(system, nodes, first_path(system, nodes)), spec)

    def with_units(self, earlier: Candidate, n_units: int, rng: np.random.Generator) -> Candidate:
        """Units of several widths, centred on states that are spread over the path.

        Half of them read the held inputs too. Units that join others are for finer detail.
        """
        system, spec, nodes = earlier.system, earlier.system.field, earlier.nodes
        points = np.hstack([earlier.path, nodes.intervals.held])[np.unique(nodes.values[0])]
        points = points[rng.permutation(len(points))[: 20 * n_units]]
        scale = np.maximum(points.std(axis=0), 1e-3)
        # An input with a rare value has a tiny deviation, and any move would switch its units off.
        held = nodes.intervals.held
        scale[spec.size :] = np.maximum(scale[spec.size :], np.ptp(held, axis=0) / 3)
        fineness = 1 + n_units / len(spec.centers) if len(spec.centers) else 1.0
        readers = [np.arange(len(scale)) < size for size in sorted({spec.size, len(scale)})]
        centers, sharpness = [spec.centers], [spec.sharpness]
        for reads in readers:
            for width, share in _WIDTHS.items():
                count = int(np.clip(share * n_units / len(readers), 1, len(points)))
                seed = int(rng.integers(2**31))
                chosen = kmeans_plusplus(points * reads / scale, count, random_state=seed)[1]
                centers.append(points[chosen])
                each = reads * fineness / (width * scale) ** 2 / max(reads.sum(), 2)
                sharpness.append(np.tile(each, (count, 1)))
        spec = replace(spec, centers=np.vstack(centers), sharpness=np.vstack(sharpness))
        noise = system.process_noise.diagonal()
        slack = _SLACK * noise.max() * np.diag(noise > 0)
        looser = replace(
            earlier, system=replace(system, process_noise=system.process_noise + slack)
        )
        return self._formed(looser, replace(spec, box=earlier.box))

    def with_own_effect(self, shared: Candidate) -> Candidate:
        """One more coordinate, which is standard normal across series and constant in each."""
        system, old, one_more = shared.system, shared.system.field, [(0, 0), (0, 1)]
        spec = replace(
            old,
            fixed=block_diag(old.fixed, 0),
            centers=np.insert(old.centers, old.size, 0, axis=1),
            sharpness=np.insert(old.sharpness, old.size, 0, axis=1),
            has_own_effect=True,
            box=None if old.box is None else np.column_stack([old.box, [-3, 3]]),
        )
        wider = replace(
            system,
            loadings=np.pad(system.loadings, one_more),
            process_noise=block_diag(system.process_noise, 0),
            start=block_diag(system.start, 1),
        )
        return self._formed(replace(shared, system=wider, path=np.pad(shared.path, one_more)), spec)

    def _formed(self, earlier: Candidate, spec: FieldSpec) -> Candidate:
        spec = laid_out(
            spec, earlier.system.field, self.inputs.kicks(spec.n_static), self.n_visible
        )
        system = replace(earlier.system, field=spec)
        return replace(earlier, system=system, priors=np.ones(len(spec.scepticism)))


def usual_pace(rows: Panel) -> float:
    """The rate at which standardised values change, over the lag at which they have moved far."""
    paces = []
    for target in range(rows.y.shape[1]):
        seen, pace = observed(rows, target), _FAR
        series, y = seen.series, seen.y[:, 0]
        for lag in 2 ** np.arange(int(max(np.median(seen.lengths) / 2, 1)).bit_length()):
            if not (paired := series[lag:] == series[:-lag]).any():
                break
            change = np.sqrt(np.mean((y[lag:] - y[:-lag])[paired] ** 2))
            pace = max(change, 0.01) / np.median((seen.time[lag:] - seen.time[:-lag])[paired])
            if change > _FAR:
                break
        paces.append(pace)
    return min(float(np.median(paces)), _FAR)


def common_factors(y: Floats, most_coordinates: int | None) -> Floats:
    """The loadings of the principal components, if a third of them explain many targets.

    Else the identity. If the state is too small for either, half of it is kept for rates.
    """
    k, seen, values = y.shape[1], (~np.isnan(y)).astype(float), np.nan_to_num(y)
    variances, vectors = np.linalg.eigh(values.T @ values / np.maximum(seen.T @ seen, 1))
    variances, vectors = np.maximum(variances[::-1], 1e-9), vectors[:, ::-1]
    n = int(np.searchsorted(np.cumsum(variances) / variances.sum(), _EXPLAINED)) + 1
    n = k if 3 * n > k or k < _FEWEST_TO_REDUCE else min(n, _MOST_FACTORS)
    if most_coordinates and n > most_coordinates:
        n = max(most_coordinates // 2, 1)
    return np.eye(k) if n == k else vectors[:, :n] * np.sqrt(variances[:n])
