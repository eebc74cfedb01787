import pickle

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.model_selection import TimeSeriesSplit, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures
from sklearn.utils import estimator_checks
from sklearn.utils.estimator_checks import parametrize_with_checks

from benchmarks.reservoir_tasks import nvar_lorenz
from skreservoir import EchoStateRegressor, NVARTransformer, ReservoirTransformer
from skreservoir.datasets import make_narma
from skreservoir.exceptions import EchoStateWarning, SkippedRowsWarning

X = np.random.default_rng(0).normal(5, 2, size=(60, 2))
FRAME = pd.DataFrame(X, pd.date_range("2024-01-01", periods=60), ["price", "heat"])
ORDER_DEPENDENT = dict.fromkeys(
    ["check_methods_subset_invariance", "check_methods_sample_order_invariance"],
    "rows are time steps",
)


@pytest.fixture(params=["reservoir", "nvar"])
def transformer(request):
    if request.param == "nvar":
        return NVARTransformer(n_lags=3, stride=2)
    return ReservoirTransformer(n_units=10, squared_states=True, include_inputs=True)


@parametrize_with_checks(
    [ReservoirTransformer(n_units=10), NVARTransformer()],
    expected_failed_checks=lambda _: ORDER_DEPENDENT,
)
def test_sklearn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_transformer_get_feature_names_out,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
        estimator_checks.check_dataframe_column_names_consistency,
        estimator_checks.check_set_output_transform,
    ],
)
def test_sklearn_conventions_for_names(transformer, check):
    check(type(transformer).__name__, transformer)


def test_states_agree_with_a_plain_loop():
    model = ReservoirTransformer(n_units=10, leak_rate=0.4)
    states, x = model.fit_transform(X), np.zeros(10)
    for u, state in zip((X - X.mean(axis=0)) / X.std(axis=0), states, strict=True):
        drive = model.input_weights_ @ u + model.reservoir_weights_ @ x + model.bias_
        x = 0.6 * x + 0.4 * np.tanh(drive)
        assert_allclose(state, x, atol=1e-12)


def test_with_ridge_it_is_the_regressor():
    u, y = make_narma(300)
    pipeline = make_pipeline(ReservoirTransformer(include_inputs=True), Ridge(0.1))
    scores = [
        cross_val_score(model, u, y, cv=TimeSeriesSplit(2))
        for model in (pipeline, EchoStateRegressor(leak_rate=1.0, alpha=0.1, washout=0))
    ]
    assert_allclose(*scores)


@pytest.mark.parametrize(("n_lags", "stride", "degree"), [(1, 1, 1), (2, 1, 2), (3, 4, 3)])
def test_nvar_is_the_polynomials_of_shifted_columns(n_lags, stride, degree):
    lags = [
        FRAME.shift(lag).bfill().add_suffix(f"_lag{lag}" if lag else "")
        for lag in range(0, n_lags * stride, stride)
    ]
    polynomials = PolynomialFeatures(degree, include_bias=False).set_output(transform="pandas")
    nvar = NVARTransformer(n_lags=n_lags, stride=stride, degree=degree)
    pd.testing.assert_frame_equal(
        nvar.set_output(transform="pandas").fit_transform(FRAME),
        polynomials.fit_transform(pd.concat(lags, axis=1)),
    )


def test_nvar_forecasts_lorenz_for_a_lyapunov_time():
    assert np.median([nvar_lorenz(NVARTransformer(), stretch) for stretch in range(3)]) < 1e-2


def test_pieces_continue_the_state_of_training(transformer):
    if isinstance(transformer, ReservoirTransformer):
        transformer.set_params(scale_inputs=False)
    whole = clone(transformer).fit_transform(X)
    assert_allclose(transformer.fit_transform(X[:2]), whole[:2])
    assert_allclose(transformer.transform(X[2:40]), whole[2:40])
    assert_allclose(transformer.update(X[2:3]).update(X[3:40]).transform(X[40:41]), whole[40:41])


def test_undated_training_rows_are_recognised_until_a_stream_begins(transformer):
    features = transformer.fit_transform(X)
    assert_array_equal(transformer.transform(X.tolist()), features)
    following = transformer.update(X).transform(X[:-1])
    assert not np.allclose(following, features[:-1])
    assert_array_equal(transformer.transform(X)[:-1], following)


def test_transform_is_causal_and_changes_nothing(transformer):
    before = joblib.hash(transformer.fit(X[:30]))
    features = transformer.transform(X[30:])
    assert_array_equal(transformer.transform(np.vstack([X[30:40], -X[40:]]))[:10], features[:10])
    assert joblib.hash(transformer) == before
    assert_array_equal(pickle.loads(pickle.dumps(transformer)).transform(X[30:]), features)


def test_a_fresh_start_ignores_where_training_ended(transformer):
    transformer.set_params(start="fresh").fit(X[:30])
    features = transformer.transform(X[40:])
    assert_array_equal(transformer.update(X[30:40]).transform(X[40:]), features)
    assert not np.allclose(transformer.set_params(start="continue").transform(X[40:]), features)


def test_dates_replay_training_and_expose_skips_and_disorder(transformer):
    features = transformer.set_output(transform="pandas").fit_transform(FRAME[:40])
    assert features.index.equals(FRAME.index[:40])
    assert features.columns.is_unique
    pd.testing.assert_frame_equal(transformer.transform(FRAME[:40]), features)
    with pytest.warns(SkippedRowsWarning):
        transformer.transform(FRAME[43:])
    with pytest.raises(ValueError, match="out of order"):
        transformer.transform(FRAME[:39:-1])
    with pytest.raises(ValueError, match="feature names"):
        transformer.transform(FRAME[40:].iloc[:, ::-1])


def test_interleaved_sequences_keep_their_own_states(transformer):
    if isinstance(transformer, ReservoirTransformer):
        transformer.set_params(scale_inputs=False)
    panel = pd.concat({"b": FRAME, "a": -FRAME}).sort_index(level=1, sort_remaining=False)
    features = np.vstack([transformer.fit_transform(panel[:80]), transformer.transform(panel[80:])])
    assert_allclose(features[::2], clone(transformer).fit_transform(FRAME))
    assert_allclose(features[1::2], clone(transformer).fit_transform(-FRAME))


@pytest.mark.parametrize(
    ("kind", "name", "good", "bad"),
    [
        (ReservoirTransformer, "n_units", 5, 0),
        (ReservoirTransformer, "leak_rate", 0.3, 2),
        (ReservoirTransformer, "spectral_radius", 0.3, -1),
        (ReservoirTransformer, "input_scaling", 0.3, -1),
        (ReservoirTransformer, "bias_scaling", 0.3, -1),
        (ReservoirTransformer, "n_layers", 2, 10**6),
        (ReservoirTransformer, "reservoir_weights", "ring", "square"),
        (ReservoirTransformer, "input_weights", "sign", "normal"),
        (ReservoirTransformer, "activation", "relu", "sine"),
        (ReservoirTransformer, "scale_inputs", False, "no"),
        (ReservoirTransformer, "random_state", 1, "seed"),
        (NVARTransformer, "n_lags", 3, 10**6),
        (NVARTransformer, "stride", 2, 10**9),
        (NVARTransformer, "degree", 3, 0),
    ],
)
def test_each_parameter_acts_and_is_checked(kind, name, good, bad):
    assert not np.array_equal(kind(**{name: good}).fit_transform(X), kind().fit_transform(X))
    with pytest.raises(ValueError, match=name):
        kind(**{name: bad}).fit(X)


def test_a_reservoir_that_never_forgets_says_so():
    with pytest.warns(EchoStateWarning) as caught:
        ReservoirTransformer(spectral_radius=3).fit(X)
    assert caught[0].filename == __file__


def test_a_column_transformer_can_pass_on_the_dates():
    X = pd.DataFrame({"date": pd.date_range("2024", periods=5), "a": np.arange(5.0)})
    columns = make_column_transformer((NVARTransformer(degree=1), ["date", "a"]))
    columns.set_params(verbose_feature_names_out=False).fit(X)
    assert list(columns.get_feature_names_out()) == ["a", "a_lag1"]
