"""The compiled filter and smoother against dense Gaussian algebra."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import block_diag, expm
from scipy.stats import multivariate_normal

from skreservoir._data.panel import Panel
from skreservoir._state_space import kalman
from skreservoir._state_space.inference import _LEAP, Design, Filter
from skreservoir._state_space.structural import build_system

SYSTEM = build_system(
    (7.0,), (3.3,), 11.0, own_cycles=True, n_forced=2, n_regressors=1, span=30, n_rows=8, weights={}
)


class Problem:
    """Irregular rows, of which the first two, two in the middle and the last three are asked.

    The level shifts twice.
    """

    def __init__(self, seed):
        rng = np.random.default_rng(seed)
        self.time = np.cumsum(rng.exponential(1.5, 20))
        self.y = rng.normal(size=20)
        self.y[[0, 1, 8, 9, 17, 18, 19]] = np.nan
        self.seen = ~np.isnan(self.y)
        X = rng.normal(size=(20, 1))
        trend, phases = rng.normal(size=(20, 2)), SYSTEM.phases(self.time, self.time)
        waves = np.hstack([np.cos(phases), np.sin(phases)])
        self.basis = SYSTEM.basis(trend, waves, rng.normal(size=(20, 2)), 0.8 * self.time, X)
        self.log_variances = rng.normal(-3, 1, (1, len(SYSTEM.initial)))
        self.rows = Panel(np.array([0, 20]), self.time, self.y[:, None], X)

    def filter(self, y=None):
        design = Design(
            SYSTEM,
            self.rows.bounds,
            self.rows.time,
            self.basis,
            self.y if y is None else y,
            self.time[[2]],
            np.array([[self.time[5] + 1e-3, np.nan, self.time[13]]]),
        )
        return Filter(design, self.log_variances)

    def state_covariance(self, log_variances):
        """Between the state at each time and at each other, of shape (n, n, d, d)."""
        prior, process_noise, _ = (part[0] for part in SYSTEM.variances(log_variances))
        pairs = [[[-a, w], [-w, -b]] for a, b, w in SYSTEM.blocks]
        A = block_diag(*pairs, np.zeros((SYSTEM.size - SYSTEM.level,) * 2))
        worn = np.maximum(self.time - self.time[2], 0)
        covariance = np.empty((20, 20, SYSTEM.size, SYSTEM.size))
        for j in range(20):
            covariance[j, j] = np.diag(prior + process_noise * worn[j])
            covariance[j, j, SYSTEM.level, SYSTEM.level] += _LEAP * ((j > 5) + (j >= 13))
        for i in range(1, 20):
            covariance[i, :i] = expm(A * (self.time[i] - self.time[i - 1])) @ covariance[i - 1, :i]
            covariance[:i, i] = covariance[i, :i].transpose(0, 2, 1)
        return covariance

    def covariance(self, log_variances):
        states = self.state_covariance(log_variances)
        signal = np.einsum("id,ijde,je->ij", self.basis, states, self.basis)
        return signal + SYSTEM.variances(log_variances)[2] * np.eye(20)

    def conditional(self):
        K, seen = self.covariance(self.log_variances), self.seen
        gain = np.linalg.solve(K[seen][:, seen], K[seen]).T
        return gain @ self.y[seen], K - gain @ K[seen]


@pytest.fixture(params=range(2))
def problem(request):
    return Problem(request.param)


def test_the_flow_is_the_matrix_exponential():
    states = np.random.default_rng(0).normal(size=(3, SYSTEM.size))
    leads, m = np.array([0.0, 0.7, 40.0]), SYSTEM.level
    moved = kalman.flow(SYSTEM.blocks, states, leads)
    for state, lead, actual in zip(states, leads, moved, strict=True):
        assert_allclose(actual[:m], expm(SYSTEM.matrix()[:m, :m] * lead) @ state[:m], atol=1e-12)


def test_asked_rows_get_the_gaussian_conditional(problem):
    mean, variance = problem.filter().smoothed().moments()
    expected_mean, covariance = problem.conditional()
    process_noise = SYSTEM.variances(problem.log_variances)[1][0]
    into_the_past = np.maximum(problem.time[2] - problem.time, 0) * (
        problem.basis**2 @ process_noise
    )
    asked = ~problem.seen
    assert_allclose(mean[asked], expected_mean[asked], atol=1e-9)
    assert_allclose(variance[asked], (covariance.diagonal() + into_the_past)[asked], rtol=1e-8)


def test_smoothed_states_are_the_gaussian_conditional(problem):
    seen, states = problem.seen, problem.state_covariance(problem.log_variances)
    K = problem.covariance(problem.log_variances)[seen][:, seen]
    weights = np.linalg.solve(K, problem.y[seen])
    expected = np.einsum("ijde,je,j->id", states[:, seen], problem.basis[seen], weights)
    assert_allclose(problem.filter().smoothed(with_states=True).states(), expected, atol=1e-9)


def test_the_evidence_is_the_gradient_of_the_likelihood(problem):
    def log_likelihood(log_variances):
        K = problem.covariance(log_variances)[problem.seen][:, problem.seen]
        return multivariate_normal(cov=K).logpdf(problem.y[problem.seen])

    seen, expected = problem.filter().smoothed().evidence()[:, 0]
    gradient = np.bincount(SYSTEM.groups, seen - expected) / 2
    shift = 1e-5 * np.random.default_rng(0).normal(size=len(gradient))
    above, below = (log_likelihood(problem.log_variances + s) for s in (shift, -shift))
    assert_allclose(gradient @ shift, (above - below) / 2, rtol=1e-5)


def test_whitening_divides_by_the_cholesky_factor(problem):
    seen, columns = problem.seen, np.random.default_rng(0).normal(size=(20, 3))
    factor = np.linalg.cholesky(problem.covariance(problem.log_variances)[seen][:, seen])
    expected = np.linalg.solve(factor, columns[seen])
    assert_allclose(problem.filter().whitened(columns)[seen], expected, atol=1e-9)


def test_simulated_paths_have_the_conditional_covariance(problem):
    later = np.array([17, 18, 19])
    y = problem.y.copy()
    y[later] = 0
    paths = problem.filter(y).simulated(later, np.random.default_rng(0).normal(size=(3, 40_000)))
    expected = problem.conditional()[1][later][:, later]
    assert_allclose(np.cov(paths), expected, atol=0.03 * expected.max())
