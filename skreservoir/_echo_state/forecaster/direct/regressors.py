"""The effect of known-ahead regressors: one shared response, which each window then adjusts."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy import linalg, sparse

from skreservoir._echo_state.forecaster.direct.seasonality import Cycle
from skreservoir._echo_state.forecaster.direct.windows import TINY, Queries, Scale, Windows
from skreservoir._reservoir import Readout, Reservoir
from skreservoir._saving.records import record
from skreservoir._typing import Floats

N_CLOCK_INPUTS = 6


_LINEAR_PENALTIES = (1e-5, 1e-3, 1e-2, 1e-1, 1.0, 100.0)
_STATE_PENALTIES = (1e-6, 1e-5, 3e-5, 1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 10.0)
_LEVEL_ROWS = 14
_DOUBT = 5.0
_MAX_MEMORY = 0.3
_SHARE_OF_WHOLE = 0.05
_FEW_ROWS = 15


@record("response")
class Response:
    """A reservoir driven by the regressors and the clock, and a readout for each scale of y.

    The reservoir lets an effect bend, last for some steps, and vary over the day or the week.
    """

    reservoir: Reservoir | None
    linear: Floats
    nonlinear: Floats

    @classmethod
    def fit(cls, reservoir: Reservoir | None, windows: Windows, cycles: list[Cycle]) -> Response:
        X, bounds = windows.panel.X, windows.panel.bounds
        states = reservoir.features(_inputs(X, cycles), bounds)[0] if reservoir else X[:, :0]
        columns = np.hstack([X, states])
        features, n_free = _isolated(windows, columns, cycles)
        scaled = [Scale(windows, logged).values for logged in (False, True)]
        targets, _ = _isolated(windows, np.column_stack(scaled), cycles)
        noise = windows.mean(targets[:, 0] ** 2) + TINY**2
        weights = np.median(noise) / (noise + np.median(noise))
        power = weights @ _power(windows, columns, features)
        roots = windows.by_row(np.sqrt(weights))[:, None]
        features, targets = features * roots, targets * roots
        ridge = _Ridge(features, features.T @ features, power, X.shape[1], n_free.sum())
        coef = np.array([ridge.likeliest(target) for target in targets.T])
        return cls(reservoir, coef[:, : X.shape[1]], coef[:, X.shape[1] :])

    def effects(
        self, windows: Windows, queries: Queries, cycles: list[Cycle], scales: list[Scale]
    ) -> list[tuple[Floats, Floats]]:
        """For each scale, the effect on every row of the windows, and on each row asked for."""
        X = asked_X = windows.panel.X
        shared = asked = self.shared(windows, X, cycles)
        if (X[queries.target] != queries.X).any():
            asked_X = X.copy()
            asked_X[queries.target] = queries.X
            asked = self.shared(windows, asked_X, cycles)
        effects = []
        for i, scale in enumerate(scales):
            columns = np.column_stack([X, shared[:, i]])
            own = _own_coefficients(windows, columns, scale.values - shared[:, i], cycles)
            own[:, -1] += 1
            at_targets = np.column_stack([queries.X, asked[queries.target, i]])
            effects.append(
                (
                    np.einsum("ij,ij->i", columns, windows.by_row(own)),
                    np.einsum("ij,ij->i", at_targets, own[windows.owner[queries.target]]),
                )
            )
        return effects

    def shared(self, windows: Windows, X: Floats, cycles: list[Cycle]) -> Floats:
        """The effect that all series share, with a column for the plain and the log scale."""
        effect = X @ self.linear.T
        if self.reservoir:
            readout = Readout(self.nonlinear, np.zeros(len(self.nonlinear)))
            effect += self.reservoir.predict(_inputs(X, cycles), readout, windows.panel.bounds)[0]
        return effect


def _inputs(X: Floats, cycles: list[Cycle]) -> Floats:
    """The regressors, two harmonics of the shortest cycle, and one of the next."""
    clock = np.zeros((len(X), N_CLOCK_INPUTS // 2), np.complex128)
    evolving = [cycle for cycle in cycles if cycle.evolving]
    for column, (rank, harmonic) in enumerate([(0, 1), (0, 2), (1, 1)]):
        if rank < len(evolving):
            cycle = evolving[rank]
            hand = np.exp(2j * np.pi * harmonic * np.arange(cycle.n_bins) / cycle.n_bins)
            clock[:, column] = hand[cycle.bins]
    return np.hstack([X, clock.view(np.float64)])


def _isolated(windows: Windows, columns: Floats, cycles: list[Cycle]) -> tuple[Floats, Floats]:
    """What is left of each column beside the level and the seasons, which are modelled apart.

    Also returned are the degrees of freedom that each window keeps.
    """
    evolving = [cycle for cycle in cycles if cycle.evolving]
    longest = round(evolving[-1].length) if evolving else 1
    width = longest * -(-_LEVEL_ROWS // longest)
    rest, n_free = windows.detrended(columns, width), windows.count * (1 - 1 / width) - 1
    for cycle in evolving:
        # A cycle with few repeats would explain everything.
        repeated = windows.n_known >= 2 * cycle.length
        rows = np.flatnonzero(windows.known & windows.by_row(repeated))
        cells = (windows.owner * cycle.n_bins + cycle.bins)[rows]
        shape = len(windows.n_known) * cycle.n_bins, len(rest)
        members = sparse.csr_array((np.ones(len(rows)), (cells, rows)), shape)
        rest -= members.T @ (members @ rest / np.maximum(members.sum(axis=1), 1)[:, None])
        n_free -= repeated * cycle.n_bins
    return rest, np.maximum(n_free, 1)


def _power(windows: Windows, columns: Floats, isolated: Floats) -> Floats:
    """The sum of squares of each column in each window, which is the unit of its penalty.

    Some of what the level and the seasons took away counts, or else a column that they nearly
    explain, such as the weekday, would get a huge coefficient.
    """
    known, count = columns * windows.known[:, None], windows.count[:, None]
    whole = np.maximum(windows.total(known**2) - windows.total(known) ** 2 / count, 0)
    return windows.total(isolated**2) + _SHARE_OF_WHOLE * whole + TINY * count


@dataclass(frozen=True)
class _Ridge:
    """Ridge regression with one penalty on the first `n_linear` features and one on the rest."""

    features: Floats
    gram: Floats
    power: Floats
    n_linear: int
    n_free: float

    def likeliest(self, target: Floats) -> Floats:
        """The coefficients under the penalties of greatest marginal likelihood."""
        squares, moment = target @ target + TINY**2, target @ self.features
        # Errors that persist from row to row carry less evidence than their number suggests.
        rest = target - self.features @ self._solve(moment, 0.01, 0.01)[0]
        memory = np.clip(rest[1:] @ rest[:-1] / (rest @ rest + TINY**2), 0, _MAX_MEMORY)
        n_independent = self.n_free * (1 - memory) / (1 + memory)

        def cost(fit: tuple[Floats, float]) -> float:
            coef, complexity = fit
            misfit = n_independent * np.log(max(squares - moment @ coef, TINY * squares))
            return misfit + complexity * (1 + _FEW_ROWS / self.n_free)

        bends = _STATE_PENALTIES if self.n_linear < len(self.gram) else (1.0,)
        fits = (self._solve(moment, *penalties) for penalties in product(_LINEAR_PENALTIES, bends))
        return min(fits, key=cost)[0]

    def _solve(self, moment: Floats, linear: float, bend: float) -> tuple[Floats, float]:
        """The coefficients, and the log determinant that the evidence charges for them."""
        penalties = linear * self.power
        penalties[self.n_linear :] = bend * self.power[self.n_linear :].sum()
        factor = linalg.cho_factor(self.gram + np.diag(penalties), check_finite=False)
        complexity = 2 * np.log(factor[0].diagonal()).sum() - np.log(penalties).sum()
        return linalg.cho_solve(factor, moment, check_finite=False), complexity


def _own_coefficients(
    windows: Windows, columns: Floats, values: Floats, cycles: list[Cycle]
) -> Floats:
    """Each window's regression of `values` on `columns`, kept only as far as it is significant."""
    rest, n_free = _isolated(windows, np.column_stack([columns, values]), cycles)
    products = np.stack([windows.total(rest * column[:, None]) for column in rest.T], axis=1)
    gram, moment, squares = products[:, :-1, :-1], products[:, :-1, -1], products[:, -1, -1]
    identity = np.eye(columns.shape[1])
    power = _power(windows, columns, rest[:, :-1])
    marginal = moment / power
    inverse = np.linalg.inv(gram + 0.01 * power[:, None] * identity)
    joint = np.einsum("wij,wj->wi", inverse, moment)
    freedom = np.maximum(n_free - columns.shape[1], 1)
    noise = ((squares - np.einsum("wi,wi->w", joint, moment)) / freedom)[:, None] + TINY**2
    doubt = _DOUBT * (1 + _FEW_ROWS / freedom[:, None])
    signal = np.maximum(np.minimum(joint**2, 4 * marginal**2) - doubt * noise / power, 0)
    penalties = np.maximum(noise / (signal + TINY * noise / power), TINY * power)
    return np.linalg.solve(gram + penalties[:, None] * identity, moment[:, :, None])[:, :, 0]
