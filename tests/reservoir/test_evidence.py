import numpy as np
from numpy.testing import assert_allclose
from scipy.optimize import minimize_scalar
from scipy.stats import multivariate_normal
from sklearn.linear_model import Ridge

from skreservoir._reservoir.evidence import evidence_ridge, ridge


def problem():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(80, 12))
    return X, X[:, :6] @ rng.normal(0, 0.5, 6) + rng.normal(size=80)


def test_given_variances_make_it_a_ridge():
    X, y = problem()
    expected = Ridge(alpha=4, fit_intercept=False).fit(X[:, :6], y).coef_
    coef = ridge(X.T @ X, X.T @ y, np.repeat([0.25, 0], 6))
    assert_allclose(coef, [*expected, *[0] * 6], atol=1e-4)


def test_the_variance_maximises_the_marginal_likelihood_times_a_sceptical_prior():
    X, y = problem()

    def cost(variance):
        evidence = multivariate_normal(cov=variance * X @ X.T + np.eye(80)).logpdf(y)
        return 2 * np.log(variance) - evidence

    best = minimize_scalar(cost, bounds=(0.02, 10))
    found = evidence_ridge(X.T @ X, X.T @ y, np.zeros(12, np.int64))
    assert_allclose(found.variance, best.x, rtol=0.05)


def test_a_useless_group_is_shrunk_away():
    X, y = problem()
    found = evidence_ridge(X.T @ X, X.T @ y, np.repeat([0, 1], 6))
    assert np.abs(found.coef[6:]).max() < 0.2 * np.abs(found.coef[:6]).max()
