"""The field's smoother against the exact Gaussian posterior, and its derivatives against steps."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp
from scipy.linalg import expm, solve_continuous_lyapunov
from scipy.stats import multivariate_normal

from skreservoir._data.panel import Panel
from skreservoir._latent_ode.field.layout import laid_out
from skreservoir._latent_ode.field.likelihood import Sums
from skreservoir._latent_ode.field.nodes import Knots, Nodes
from skreservoir._latent_ode.field.queries import QueryPosterior
from skreservoir._latent_ode.field.smoothing import FieldSystem, smoothed
from skreservoir._torch.field_spec import FieldSpec, Intervals
from skreservoir._torch.flow import Flow
from skreservoir._torch.settings import Solver

A = np.array([[-0.3, 1.0], [-0.8, -0.4]])
Q = np.array([[0.2, 0.05], [0.05, 0.5]])
C = np.array([[1.0, 0.0], [0.5, 1.0]])
NOISE = np.array([0.1, 0.3])
STATIONARY = solve_continuous_lyapunov(A, -Q)
TIME = np.array([0.7, 1.1, 1.15, 3.9, 4.4, 6.0])
Y = np.random.default_rng(0).normal(0, 0.6, (6, 2))
Y[[1, 3], [0, 1]] = np.nan
SEEN = ~np.isnan(Y.ravel())


def linear_system(matrix=A, process_noise=Q, noise=NOISE, start=STATIONARY):
    blank = FieldSpec(1.0, np.zeros((2, 2)), 0, 0, np.empty((0, 2)), np.empty((0, 2)))
    spec = laid_out(blank, blank, [], 2)
    weights = np.column_stack([np.zeros(2), matrix])[spec.coordinate, spec.feature]
    return FieldSystem(replace(spec, weights=weights), C, process_noise, start, noise, 0.02)


def posterior(system, further=(9.0,)):
    """From the origin 0, with knots that have no values at the times `further`."""
    time = np.r_[0, TIME, further]
    y = np.pad(Y, [(1, len(further)), (0, 0)], constant_values=np.nan)
    rows = Panel(np.array([0, len(time)]), time, y, y[:, :0])
    nodes = Nodes.of(Knots(rows, y[:, :0], np.ones(1, bool)), system.step)
    return smoothed(system, Flow(system.field, Solver()), nodes)


def at_times(state, time):
    return QueryPosterior(
        state, Panel(np.array([0, len(time)]), time, *np.empty((2, len(time), 0)))
    )


def covariance(time):
    """Of y at each of `time`, from the stationary process."""

    def between(later, earlier):
        if later < earlier:
            return between(earlier, later).T
        return C @ expm(A * (later - earlier)) @ STATIONARY @ C.T

    blocks = np.block([[between(s, t) for t in time] for s in time])
    return blocks + np.diag(np.tile(NOISE, len(time)))


def conditional(time):
    joint, n = covariance(np.r_[time, TIME]), 2 * len(time)
    cross, known = joint[:n, n:][:, SEEN], joint[n:, n:][np.ix_(SEEN, SEEN)]
    gain = cross @ np.linalg.inv(known)
    return gain @ Y.ravel()[SEEN], joint[:n, :n] - gain @ cross.T


def test_a_linear_field_gives_the_gaussian_posterior_in_the_past_the_gaps_and_ahead():
    time, system = np.array([0.0, 0.333, 1.12, 2.505, 4.4, 6.71, 8.5]), linear_system()
    found, (mean, spread) = at_times(posterior(system), time), conditional(time)
    assert_allclose((found.states() @ C.T).ravel(), mean, atol=1e-3)
    variances = found.variances(np.zeros((len(system.field.weights), 1)))
    assert_allclose(variances.sum(axis=0).ravel(), spread.diagonal(), rtol=0.01)


def test_far_before_the_origin_a_damped_state_has_its_usual_distribution():
    mean, spread = at_times(posterior(linear_system()), np.array([-60.0])).past
    assert_allclose(mean, 0, atol=0.2)
    assert_allclose(spread[0], np.eye(2), atol=0.1)


def test_simulated_paths_have_the_conditional_correlations():
    time = np.array([6.5, 7.0, 8.5])
    draws = at_times(posterior(linear_system(), (*time, 9.0)), time).simulated(
        np.eye(6).reshape(3, 2, 6)
    )
    spread = conditional(time)[1]
    sd = np.sqrt(spread.diagonal())
    assert_allclose(
        draws.reshape(6, 6) @ draws.reshape(6, 6).T, spread / sd / sd[:, None], atol=1e-3
    )


def test_the_misfit_is_the_gaussian_likelihood():
    exact = multivariate_normal(cov=covariance(TIME)[np.ix_(SEEN, SEEN)]).logpdf(Y.ravel()[SEEN])
    misfit = Sums.of(posterior(linear_system())).misfit
    assert misfit == pytest.approx(-exact - SEEN.sum() / 2 * np.log(2 * np.pi), abs=1e-3)


@pytest.mark.parametrize("name", ["matrix", "process_noise", "noise", "start"])
def test_gradients_are_those_of_the_likelihood(name):
    system, direction = linear_system(), np.array([[1.0, 0.5], [0.5, -0.7]])
    sums, spec = Sums.of(posterior(system)), system.field
    first, direction, slope = {
        "matrix": (A, direction, sums.gradient @ linear_system(direction).field.weights),
        "process_noise": (Q, direction, np.sum(np.subtract(*sums.process) * direction) / 2),
        "noise": (NOISE, direction[0], np.subtract(*sums.noise) @ direction[0] / 2),
        "start": (STATIONARY, direction, np.sum(np.subtract(*sums.start) * direction) / 2),
    }[name]
    lower, upper = (
        Sums.of(posterior(linear_system(**{name: first + step * direction}))).misfit
        for step in (-1e-4, 1e-4)
    )
    assert len(spec.weights) == 6
    assert slope == pytest.approx((lower - upper) / 2e-4, rel=0.01)


@pytest.fixture
def curved():
    """A field with units, a held input, a static one and an own effect, at five states."""
    rng = np.random.default_rng(0)
    units = rng.normal(size=(7, 5)), rng.uniform(0.1, 0.5, (7, 5))
    blank = FieldSpec(0.5, np.zeros((3, 3)), 1, 0, *units, has_own_effect=True)
    spec = laid_out(blank, blank, [], 2)
    spec = replace(spec, weights=rng.normal(0, 0.3, len(spec.weights)))
    intervals = Intervals(
        np.zeros(5), rng.uniform(0.1, 0.3, 5), rng.normal(size=(5, 2)), np.empty((5, 0))
    )
    return spec, intervals, rng.normal(size=(5, 3))


def test_the_field_s_derivatives_match_finite_differences(curved):
    spec, intervals, states = curved
    flow, steps = Flow(spec, Solver()), 1e-6 * np.eye(3)
    changes = flow.changes(intervals, states)
    by_state = np.dstack([flow.changes(intervals, states + step) - changes for step in steps])
    assert_allclose(flow.by_state(intervals, states), by_state / 1e-6, atol=1e-5)
    assert_allclose(flow.features(intervals, states) @ spec.readouts(spec.weights), changes)


@pytest.mark.parametrize("method", ["rk4", "dopri5"])
def test_one_solve_takes_each_interval_to_its_own_end(curved, method):
    spec, intervals, states = curved
    flow = Flow(spec, Solver(method))
    exact = solve_ivp(
        lambda _, z: flow.changes(intervals, z.reshape(5, 3)).ravel(),
        (0, 1),
        states.ravel(),
        rtol=1e-8,
    )
    assert_allclose(flow.ends(intervals, states).ravel(), exact.y[:, -1], atol=1e-3)
