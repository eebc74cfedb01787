import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.linalg import expm

from skreservoir._torch.settings import ADAPTIVE_METHODS, FIXED_METHODS, Evaluations, Solver
from skreservoir._torch.solve import SolverError, solve

SPIRAL = np.array([[-0.1, 2.0], [-2.0, -0.1]])
STARTS = np.array([[1.0, 0.0], [0.5, -2.0], [0.0, 0.0]])


class Field(torch.nn.Module):
    def __init__(self, function, *weights):
        super().__init__()
        self.function, self.weights = function, torch.nn.ParameterList(weights)

    def forward(self, t, z):
        return self.function(t, z, *self.weights)


spiral = Field(lambda t, y: y @ torch.tensor(SPIRAL))
decay = Field(lambda t, y: -y)


def logistic_error(method, step_size):
    """The logistic equation at the rate cos t has the solution expit(sin t)."""
    start = torch.tensor([0.5], dtype=torch.float64)
    solver = Solver(method, step_size)
    path = solve(Field(lambda t, y: t.cos() * y * (1 - y)), start, [0, 2], solver)
    return abs(path[-1].item() - 1 / (1 + np.exp(-np.sin(2))))


@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize("method", sorted(FIXED_METHODS | ADAPTIVE_METHODS))
def test_linear_equation_follows_the_matrix_exponential(method, direction):
    times = direction * np.array([0, 0.013, 0.2, 0.5])
    solver = Solver(method, step_size=0.005, rtol=1e-4, atol=1e-6)
    path = solve(spiral, torch.tensor(STARTS), times, solver)
    exact = [STARTS @ expm(SPIRAL * time) for time in times]
    assert_allclose(path, exact, atol=0.02 if method == "euler" else 3e-3)


@pytest.mark.parametrize("tolerance", [1e-3, 1e-5])
@pytest.mark.parametrize("method", sorted(ADAPTIVE_METHODS))
def test_an_adaptive_method_errs_by_a_few_tolerances(method, tolerance):
    times = [0, 0.2, 1]
    path = solve(spiral, torch.tensor(STARTS), times, Solver(method, None, tolerance, tolerance))
    exact = [STARTS @ expm(SPIRAL * time) for time in times]
    assert_allclose(path, exact, rtol=8 * tolerance, atol=8 * tolerance)


@pytest.mark.parametrize(
    ("method", "order"), [("euler", 1), ("midpoint", 2), ("heun2", 2), ("heun3", 3), ("rk4", 4)]
)
def test_order_of_convergence(method, order):
    ratio = logistic_error(method, 0.04) / logistic_error(method, 0.02)
    assert np.log2(ratio) == pytest.approx(order, abs=0.2)


def test_times_between_steps_are_as_exact_as_the_method():
    times = [0, 0.03, 0.17, 0.45]
    path = solve(spiral, torch.tensor(STARTS), times, Solver("rk4", 0.1))
    assert_allclose(path, [STARTS @ expm(SPIRAL * time) for time in times], atol=1e-4)


@pytest.mark.parametrize("method", ["rk4", "dopri5", "bosh3"])
def test_one_time_gives_the_start(method):
    assert_allclose(solve(spiral, torch.tensor(STARTS), [3.0], Solver(method, 0.1)), [STARTS])


@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize("adjoint", [False, True])
@pytest.mark.parametrize("method", ["rk4", "dopri5", "dopri8"])
def test_gradients_match_the_closed_form(method, adjoint, direction):
    leaf = torch.nn.Parameter(torch.tensor([0.4, -0.3], dtype=torch.float64))
    start = torch.tensor([1.0, 2.0], dtype=torch.float64, requires_grad=True)
    times = direction * np.array([0, 0.4, 1.0])
    solver = Solver(method, 0.05, 1e-8, 1e-10, adjoint)
    solve(Field(lambda t, y, w: 2 * w * y, leaf), start, times, solver).sum().backward()
    growth = np.exp(np.outer(times, [0.8, -0.6]))
    assert_allclose(start.grad, growth.sum(axis=0), rtol=1e-6)
    assert_allclose(leaf.grad, 2 * np.array([1.0, 2.0]) * (times @ growth), rtol=1e-6)


@pytest.mark.parametrize(("adjoint", "backward"), [(False, 0), (True, 40)])
def test_evaluations_are_counted(adjoint, backward):
    counts = Evaluations()
    start = torch.ones(2, requires_grad=True)
    solver = Solver("rk4", 0.1, adjoint=adjoint)
    solve(decay, start, [0, 0.3, 1], solver, evaluations=counts).sum().backward()
    assert counts == Evaluations(forward=40, backward=backward)


@pytest.mark.parametrize("method", ["rk4", "dopri5"])
@pytest.mark.parametrize("field", [lambda t, y: y**2, lambda t, y: y * torch.nan])
def test_an_explosion_is_an_error_of_ours(method, field):
    with pytest.raises(SolverError):
        solve(Field(field), torch.ones(1), [0, 5], Solver(method, 0.1))


@pytest.mark.parametrize("direction", [1, -1])
def test_an_explosion_in_the_adjoint_is_an_error_of_ours(direction):
    start = torch.ones(1, requires_grad=True)
    path = solve(decay, start, [0, direction], Solver("dopri5", adjoint=True))
    with pytest.raises(SolverError):
        (path * torch.inf).sum().backward()


def test_a_stiff_equation_costs_bounded_work():
    counts, stiff = Evaluations(), Field(lambda t, y: -1e6 * y)
    with pytest.raises(SolverError, match="rtol"):
        solve(stiff, torch.ones(1), [0, 1], Solver("dopri5"), evaluations=counts)
    assert counts.forward < 5000


def test_too_many_steps_are_refused_at_once():
    with pytest.raises(ValueError, match="step_size"):
        solve(spiral, torch.tensor(STARTS), [0, 1], Solver("rk4", 1e-12))
