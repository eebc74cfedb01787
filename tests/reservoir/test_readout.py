from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import multivariate_normal
from sklearn.linear_model import Ridge
from threadpoolctl import threadpool_info, threadpool_limits

from skreservoir._reservoir import Accumulator, accumulate, make_reservoir
from skreservoir._reservoir.readout import SOLVERS


def problem(n_rows=60, n_features=8, noise=1.0):
    rng = np.random.default_rng(0)
    X = rng.normal(1, 1, (n_rows, n_features))
    y = X @ rng.normal(size=(n_features, 3)) + noise * rng.normal(size=(n_rows, 3)) + 5
    return X, y, rng.integers(0, 4, n_rows) / 2


def moments_of(X, y, weights=None, **options):
    accumulator = Accumulator(X.shape[1], y.shape[1], **options)
    for rows in np.array_split(np.arange(len(X)), 4):
        accumulator.add(X[rows], y[rows], None if weights is None else weights[rows])
    return accumulator.moments()


def assert_same_fit(readout, ridge):
    assert_allclose(readout.coef, np.atleast_2d(ridge.coef_), atol=1e-8)
    assert_allclose(readout.intercept, ridge.intercept_, atol=1e-8)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("n_rows", [5, 60])
@pytest.mark.parametrize("n_alphas", [2, 17])
def test_every_alpha_of_a_path_equals_ridge(solver, fit_intercept, n_rows, n_alphas):
    X, y, weights = problem(n_rows)
    alphas = np.geomspace(1e-3, 10, n_alphas)
    path = moments_of(X, y, weights, solver=solver, alpha=1e-3).solve_path(alphas, fit_intercept)
    for alpha, readout in zip(alphas[::4], path[::4], strict=True):
        assert_same_fit(readout, Ridge(alpha, fit_intercept=fit_intercept).fit(X, y, weights))


@pytest.mark.parametrize("first", ["cholesky", "qr"])
@pytest.mark.parametrize("second", ["cholesky", "qr"])
def test_shards_merge_and_continue_across_solvers(first, second):
    X, y, _ = problem()
    y[:, 0] *= 1e5
    head = moments_of(X[:5], y[:5], solver=first)
    expected = Ridge(0.5).fit(X, y)
    assert_same_fit(head.merged(moments_of(X[5:], y[5:], solver=second)).solve(0.5), expected)
    assert_same_fit(moments_of(X[5:], y[5:], solver=second, start=head).solve(0.5), expected)


@pytest.mark.parametrize("solver", ["cholesky", "qr"])
def test_one_target_can_be_taken_out(solver):
    X, y, _ = problem()
    alone = moments_of(X, y, solver=solver).of_targets(np.array([1]))
    assert_same_fit(alone.solve(0.5), Ridge(0.5).fit(X, y[:, 1]))


@pytest.mark.parametrize("alpha", [0.0, 1e-22])
def test_auto_keeps_the_digits_that_normal_equations_lose(alpha):
    rng = np.random.default_rng(0)
    left, right = (np.linalg.qr(rng.normal(size=(n, 12)))[0] for n in (400, 12))
    singular = np.geomspace(1, 1e-11, 12)
    X, y = left * singular @ right.T, left.sum(axis=1, keepdims=True)
    exact = right @ (singular / (singular**2 + alpha))

    def error(solver):
        coef = moments_of(X, y, solver=solver, alpha=alpha).solve(alpha, False).coef[0]
        return np.linalg.norm(coef - exact) / np.linalg.norm(exact)

    assert error("auto") < 1e-4
    assert error("cholesky") > 0.9


def test_auto_leaves_the_gram_matrix_only_when_the_rows_outgrow_alpha():
    X, y, _ = problem()
    head = moments_of(X, y, alpha=1e-8)
    whole = moments_of(1000 * X, y, alpha=1e-8, start=head)
    assert not head.is_factor
    assert whole.is_factor
    assert_same_fit(whole.solve(1e-8), Ridge(1e-8).fit(np.r_[X, 1000 * X], np.r_[y, y]))


@pytest.mark.parametrize("solver", SOLVERS)
def test_no_penalty_on_duplicate_and_constant_columns_gives_the_least_norm(solver):
    X, y, _ = problem()
    X = np.c_[X, X[:, 0], np.full(len(X), 3.0)]
    expected = np.linalg.pinv(X - X.mean(axis=0), rcond=1e-10) @ y
    assert_allclose(moments_of(X, y, solver=solver, alpha=0).solve(0).coef, expected.T, atol=1e-9)


@pytest.mark.parametrize("solver", ["cholesky", "qr"])
@pytest.mark.parametrize("noise", [0.003, 0.1, 3.0])
def test_the_likeliest_alpha_maximises_the_gaussian_likelihood(solver, noise):
    X, y, _ = problem(noise=noise)
    y = y - 5

    def likelihood(alpha):
        shape = np.eye(len(X)) + X @ X.T / alpha
        variances = np.mean(y * np.linalg.solve(shape, y), axis=0)
        pairs = zip(y.T, variances, strict=True)
        return sum(multivariate_normal.logpdf(target, cov=v * shape) for target, v in pairs)

    moments = moments_of(X, y * [1, 1e9, 1e-9], solver=solver)
    alpha, readout = moments.solve_likeliest(False)
    assert alpha == pytest.approx(max(10.0 ** np.arange(-6, 4), key=likelihood))
    assert_allclose(readout.coef, moments.solve(alpha, False).coef)


def long_run(solver="auto", targets=None):
    rng = np.random.default_rng(0)
    reservoir, inputs = make_reservoir(1, n_units=130), rng.normal(size=(4500, 1))
    bounds, weights = np.array([0, 10, 3000, 4500]), rng.integers(0, 3, 4500) / 2
    y = np.roll(inputs, 3) if targets is None else targets
    accumulator = Accumulator(130, 1, solver=solver)
    options = {"washout": 20, "weights": weights, "forgetting": 0.999}
    accumulate(reservoir, accumulator, inputs, y, bounds, **options)

    weights = weights * 0.999 ** np.r_[9:-1:-1, 2989:-1:-1, 1499:-1:-1]
    weights[:30] = weights[3000:3020] = 0
    return accumulator.moments(), (reservoir.features(inputs, bounds)[0], y, weights)


@pytest.mark.parametrize("solver", ["cholesky", "qr"])
def test_chunked_training_equals_ridge_to_the_same_bits_on_one_core_or_two(solver):
    with threadpool_limits(1):
        serial, rows = long_run(solver)
    with threadpool_limits(2):
        threaded, _ = long_run(solver)
    assert_array_equal(serial.matrix, threaded.matrix)
    assert_same_fit(serial.solve(0.1), Ridge(0.1).fit(*rows))


def test_thread_counts_survive_concurrent_and_failed_training():
    with threadpool_limits(2):
        before = threadpool_info()
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(long_run, ["auto"] * 3))
        for n_rows in (1500, 2500):
            with pytest.raises(ValueError, match="broadcast"):
                long_run(targets=np.zeros((n_rows, 1)))
        assert threadpool_info() == before
