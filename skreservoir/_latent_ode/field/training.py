"""Learning a field by Gauss-Newton steps on the innovations of the linearised smoother."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np
from scipy.linalg import solve_triangular
from tqdm import tqdm

from skreservoir._latent_ode.field.likelihood import Sums
from skreservoir._latent_ode.field.nodes import Nodes
from skreservoir._latent_ode.field.smoothing import FREEDOM, FieldSystem, Linearised, through_gaps
from skreservoir._latent_ode.field.variances import with_variances
from skreservoir._ode_parameters import warn_of_divergence
from skreservoir._reservoir.evidence import evidence_ridge, posterior_factor
from skreservoir._torch.settings import Evaluations, Schedule, Solver
from skreservoir._typing import Floats

if TYPE_CHECKING:
    from skreservoir._torch.flow import Flow

_LEAST_PRIOR = 1e-4
"""Each step starts a group's prior variance from at least this, so that none is lost for good."""

_COVARIANCE_COST = 0.7
"""The log likelihood that each entry of a covariance matrix gains by chance, and a little more."""

_MOST_WORK = 1e12
"""Multiplications for one candidate: about a minute."""

_ROUNDING = 1e-13
_SHOOT_EVERY = 4
_PATIENCE = 3
_TOLERANCE, _LEAST_GAIN, _AMPLE_GAIN = 1e-3, 0.05, 20.0
"""The gain in log evidence that is worth another step: for each value, at least, and at most."""

_SETBACK, _LEAST_SETBACK = 0.01, 2.0
"""The rise of the loss, for each value and at least, past which a step is taken back."""


@dataclass(frozen=True, eq=False)
class Candidate:
    """A system with its path. `priors` are the prior variances of the groups of weights.

    `loss` is the negative log evidence, and `absorbed` the degrees of freedom that the process
    noise takes. `spread` is a square root of the posterior covariance of the weights.
    """

    system: FieldSystem
    nodes: Nodes
    path: Floats
    priors: Floats
    outlier_variance: Floats
    volatility: Floats
    loss: float = np.inf
    absorbed: float = np.inf
    spread: Floats = field(default_factory=lambda: np.empty((0, 0)))

    @classmethod
    def of(cls, system: FieldSystem, nodes: Nodes, path: Floats) -> Candidate:
        priors, volatility = np.ones(len(system.field.scepticism)), np.ones(nodes.grid.n_series)
        return cls(system, nodes, path, priors, np.zeros(len(nodes.values[0])), volatility)

    @property
    def n_values(self) -> int:
        return len(self.outlier_variance)

    @property
    def work(self) -> float:
        """About the multiplications in one step."""
        d, n_weights = self.system.field.size, len(self.system.field.weights)
        return 4 * len(self.path) * d**2 * (n_weights + 10 * d) + self.n_values * n_weights**2 / 4

    @property
    def affordable_steps(self) -> int:
        return max(int(_MOST_WORK / self.work), _PATIENCE)

    @property
    def mean_loss(self) -> float:
        return self.loss / self.n_values

    @property
    def box(self) -> Floats:
        seen = self.path[self.nodes.values[0]]
        return np.stack([seen.min(axis=0), seen.max(axis=0)])


@dataclass
class Trainer:
    """How to train, and afterwards how it went.

    `schedule` is Adam's, and its steps also bound the Gauss-Newton steps of each candidate.
    """

    solver: Solver
    schedule: Schedule
    batch_size: int
    device: str
    progress: tqdm
    evaluations: Evaluations = field(default_factory=Evaluations)
    loss_curve: list[float] = field(default_factory=list)

    def flow(self, system: FieldSystem) -> Flow:
        from skreservoir._torch.flow import Flow
        from skreservoir._torch.tensors import find_device

        return Flow(system.field, self.solver, find_device(self.device), self.evaluations)

    def trained(
        self, candidate: Candidate, n_steps: int, rival: float = np.inf, n_rough: int = 0
    ) -> Candidate:
        """The best of the steps. Training ends early if it has no prospect of beating `rival`.

        The first `n_rough` steps take the smoothed path for the true one.
        """
        from skreservoir._torch.solve import SolverError

        best = trial = replace(candidate, loss=np.inf)
        n_steps = min(n_steps, self.schedule.n_steps, best.affordable_steps)
        least_gain = _LEAST_GAIN + min(_TOLERANCE * best.n_values, _AMPLE_GAIN)
        share, losses = 1.0, [np.inf] * _PATIENCE
        for turn in range(n_steps + 1):
            try:
                with np.errstate(all="ignore"):
                    scored, following = self._step(
                        trial, (turn + 1) % _SHOOT_EVERY == 0, turn >= n_rough
                    )
            except (SolverError, np.linalg.LinAlgError):
                scored = replace(trial, loss=np.nan)
            if scored.loss < best.loss + _LEAST_SETBACK + _SETBACK * best.n_values:
                last, proposal, share = trial, following, min(2 * share, 1.0)
                best = min(best, scored, key=lambda each: each.loss)
            elif best.loss == np.inf:
                break
            else:
                share /= 4
            trial = _between(last, proposal, share)
            losses.append(best.loss)
            self.loss_curve.append(best.mean_loss)
            self.progress.update()
            gain = (losses[-1 - _PATIENCE] - best.loss) / _PATIENCE
            if gain < least_gain or best.loss - 2 * gain * (n_steps - turn) > rival:
                break
        return best

    def descended(self, candidate: Candidate, n_rounds: int, rng: np.random.Generator) -> Candidate:
        """With the user's module trained by Adam, for its share of the steps of `n_rounds`."""
        from skreservoir._torch.shooting import trained_module

        system, nodes = candidate.system, candidate.nodes
        schedule = replace(
            self.schedule, n_steps=-(-self.schedule.n_steps // n_rounds), verbose=False
        )
        own, diverged = trained_module(
            self.flow(system),
            nodes.intervals,
            candidate.path,
            nodes.grid.y,
            nodes.grid.bounds,
            schedule,
            self.batch_size,
            rng,
        )
        if diverged:
            warn_of_divergence()
        return replace(candidate, system=replace(system, field=replace(system.field, own=own)))

    def _step(self, now: Candidate, shoots: bool, is_exact: bool) -> tuple[Candidate, Candidate]:
        """`now` with its loss and its smoothed path, and the next candidate."""
        sums, smoothed = self._smoothed(now, shoots, is_exact)
        system, spec, has_starts = now.system, now.system.field, bool(now.nodes.is_start.any())
        sizes, moments = np.bincount(spec.group), sums.gram @ spec.weights + sums.gradient
        first = np.asarray(np.maximum(now.priors, _LEAST_PRIOR) * sizes, float)
        weights, variances = evidence_ridge(
            sums.gram, moments, spec.group, first, spec.scepticism, 3, _ROUNDING
        )

        sd = np.sqrt(np.maximum(variances, 1e-30))
        factor = posterior_factor(sums.gram, sd, np.arange(len(sd)), _ROUNDING)
        loss = sums.misfit + np.sum((weights / sd) ** 2) / 2 + np.log(factor.diagonal()).sum()
        loss += FREEDOM / 2 * np.sum(np.log(now.volatility) + 1 / now.volatility - 1)
        loss += _COVARIANCE_COST * spec.size * (spec.size + 1) / 2 * (1 + has_starts)
        absorbed = float(np.sum(system.process_noise * sums.process[1]))
        spread = solve_triangular(factor, np.diag(sd), lower=True, check_finite=False).T
        scored = replace(
            now, path=smoothed.path, loss=float(loss), absorbed=absorbed, spread=spread
        )

        system = with_variances(system, sums, has_starts, absorbed / now.n_values)
        system = replace(system, field=replace(spec, weights=weights))
        return scored, replace(
            smoothed, system=system, priors=np.bincount(spec.group, variances) / sizes
        )

    def _smoothed(self, now: Candidate, shoots: bool, is_exact: bool) -> tuple[Sums, Candidate]:
        """One pass of the smoother, some series at a time."""
        spec, nodes, flow, sums, found = now.system.field, now.nodes, self.flow(now.system), [], []
        firsts = np.searchsorted(nodes.values[0], nodes.grid.bounds)
        for some in nodes.batches(spec.size**2, np.diff(firsts) * len(spec.weights) // 2):
            outliers = now.outlier_variance[firsts[some.start] : firsts[some.stop]]
            known = now.path[nodes.span(some)], outliers, now.volatility[some]
            state = Linearised(now.system, flow, nodes.shard(some), *known)
            if shoots and not spec.is_linear:
                state = replace(state, path=through_gaps(state))
                state = replace(state, path=state.smoothed)
            sums.append(Sums.of(state, is_exact))
            found.append((state.smoothed, state.outliers(), state.volatilities()))
        path, outliers, volatility = map(np.concatenate, zip(*found, strict=True))
        return Sums.total(sums), replace(
            now, path=path, outlier_variance=outliers, volatility=volatility
        )


def _between(last: Candidate, proposal: Candidate, share: float) -> Candidate:
    old, new = last.system, proposal.system
    mixed = {
        name: (1 - share) * getattr(old, name) + share * getattr(new, name)
        for name in ("process_noise", "start", "noise")
    }
    weights = (1 - share) * old.field.weights + share * new.field.weights
    path = (1 - share) * last.path + share * proposal.path
    return replace(
        proposal, path=path, system=replace(new, field=replace(new.field, weights=weights), **mixed)
    )
