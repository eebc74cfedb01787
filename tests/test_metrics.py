import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyRegressor
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.metrics import mean_pinball_loss, r2_score
from sklearn.model_selection import TimeSeriesSplit, cross_val_score

from skreservoir import metrics
from skreservoir.metrics import coverage, mase, nrmse, smape


@pytest.fixture
def panel():
    """Shuffled training rows, test rows and forecasts of three series and two targets."""
    rng = np.random.default_rng(0)
    index = pd.MultiIndex.from_product([list("cab"), pd.date_range("2024-01-01", periods=30)])
    y = pd.DataFrame(rng.normal(5, 1, (90, 2)) * np.repeat([1, 1e3, 1e6], 30)[:, None], index)
    y = y.mask(rng.random(y.shape) < 0.1).sample(frac=0.95, random_state=0)
    is_test = y.index.get_level_values(1).day > 20
    return y[~is_test], y[is_test], y[is_test].fillna(1) * rng.normal(1, 0.1, y[is_test].shape)


def test_each_metric_is_the_mean_of_its_formula_over_series_and_targets(panel):
    train, test, forecast = panel
    expected = []
    for series in "abc":
        for target in (0, 1):
            y = test.loc[series, target].dropna()
            f = forecast.loc[series, target][y.index]
            naive = train.loc[series, target].sort_index().asfreq("D").diff(7).abs().mean()
            expected.append(
                [
                    (y - f).abs().mean() / naive,
                    (2 * (y - f).abs() / (y.abs() + f.abs())).mean(),
                    np.sqrt(1 - r2_score(y, f)),
                    y.between(0.9 * f, 1.1 * f).mean(),
                ]
            )
    found = [
        mase(test, forecast.to_numpy(), train, season_length=7),
        smape(test, forecast),
        nrmse(test.convert_dtypes(), forecast),
        coverage(test, 0.9 * forecast, 1.1 * forecast),
    ]
    assert found == pytest.approx(np.mean(expected, axis=0))


def test_mase_matches_series_by_id_and_ignores_those_not_tested(panel):
    train, test, forecast = (frame[0] for frame in panel)
    only_b = pd.concat({"b": test["b"]})
    assert mase(only_b, forecast["b"].to_numpy(), train) == mase(
        test["b"], forecast["b"], train["b"]
    )


def test_small_cases():
    assert mase([8, 10], [7, 10], [2, 4, 6]) == 0.25
    assert smape([0, 1], [0, 3]) == 0.5
    assert nrmse([0, 4], [[1], [3]]) == 0.5
    assert coverage([1, 2, 3, np.nan], [1, -np.inf, 0, 0], [1, 2, 2, 0]) == pytest.approx(2 / 3)


def test_a_series_with_no_scale_is_left_out_with_a_warning():
    train = pd.concat({"flat": pd.Series([3, 3, 3]), "rising": pd.Series([2, 4, 6])})
    test = pd.concat({name: pd.Series([8], [3]) for name in ("flat", "new", "rising")})
    with pytest.warns(UndefinedMetricWarning, match="2 of 3 series"):
        assert mase(test, [0, 0, 7], train) == 0.5
    with pytest.warns(UndefinedMetricWarning):
        assert np.isnan(nrmse([0.1] * 3, [0, 0, 0]))


def test_an_infinite_forecast_has_the_worst_smape():
    assert smape([1, 2, 3, np.nan], [1, np.inf, -np.inf, np.inf]) == pytest.approx(4 / 3)


JOINT = pd.DataFrame({"a": [1.0, 2], "b": [3.0, 5]})


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: smape([1, 2], [1]), "shape"),
        (lambda: smape([], []), "observed value"),
        (lambda: smape([np.nan], [1]), "observed value"),
        (lambda: smape([np.inf], [1]), "no inf"),
        (lambda: smape([1, 2], [1, np.nan]), "y_pred is NaN"),
        (lambda: smape(JOINT, JOINT[::-1]), "different indexes"),
        (lambda: smape(JOINT, JOINT[["b", "a"]]), "different columns"),
        (lambda: mase(JOINT, JOINT, JOINT[["b", "a"]]), "different columns"),
        (lambda: mase(JOINT, JOINT, [1, 2]), "2 target"),
        (lambda: mase(JOINT.unstack(), [1, 2, 3, 4], [1, 2]), "both panels"),
        (lambda: mase([1], [1], [1, 2], season_length=0), "season_length"),
        (lambda: coverage([1], [2], [0]), "lower is above"),
        (lambda: metrics.make_mase_scorer([1, 2]), "index"),
    ],
)
def test_doubtful_input_is_refused(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()


def test_scorers_skip_unobserved_values_and_can_be_pickled():
    X, y = np.zeros((3, 1)), np.array([0, np.nan, 4])
    model = DummyRegressor(strategy="constant", constant=1).fit(X, np.ones(3))
    for scorer, expected in [
        (metrics.mae_scorer, -2),
        (metrics.rmse_scorer, -np.sqrt(5)),
        (metrics.smape_scorer, -1.6),
        (metrics.nrmse_scorer, -np.sqrt(5) / 2),
        (metrics.make_forecast_scorer(mean_pinball_loss, alpha=0.9), -1.4),
        (metrics.make_forecast_scorer(r2_score, greater_is_better=True), -0.25),
    ]:
        assert pickle.loads(pickle.dumps(scorer))(model, X, y) == pytest.approx(expected)
    assert metrics.mae_scorer(model, X, y, sample_weight=[3, 9, 1]) == -1.5


def test_the_mase_scorer_scales_by_the_rows_before_each_fold(panel):
    y = pd.Series(np.arange(12.0) ** 2, index=np.random.default_rng(0).permutation(12))
    cv = TimeSeriesSplit(2, test_size=3)
    scoring = metrics.make_mase_scorer(y, season_length=2)
    scores = cross_val_score(DummyRegressor(), y.to_frame(), y, cv=cv, scoring=scoring)
    folds = [(y.to_numpy()[train], y.to_numpy()[test]) for train, test in cv.split(y)]
    expected = [-mase(test, [train.mean()] * 3, train, season_length=2) for train, test in folds]
    assert scores == pytest.approx(expected)

    train, test, _ = panel
    model = DummyRegressor().fit(train, train.fillna(0))
    score = metrics.make_mase_scorer(pd.concat([test, train]))(model, test, test)
    assert score == pytest.approx(-mase(test, model.predict(test), train))
