"""The regressor's state: streaming, sequences and dates."""

from itertools import pairwise

import joblib
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from skreservoir import EchoStateRegressor
from skreservoir.exceptions import SkippedRowsWarning

X = np.random.default_rng(0).normal(size=(300, 2))
y = np.roll(X[:, 0], 2) + 0.3 * X[:, 0] * X[:, 1]
DATED = pd.DataFrame(X, pd.date_range("2024", periods=300), ["a", "b"])
PANEL = pd.concat({"north": DATED[:150], "south": DATED[150:].set_axis(DATED.index[:150])})


def small(**parameters):
    return EchoStateRegressor(**{"n_units": 20} | parameters)


def plain(**parameters):
    """One that searches nothing."""
    return small(**{"leak_rate": 1.0, "alpha": "evidence"} | parameters)


@given(
    cuts=st.sets(st.integers(1, 299), max_size=5),
    alpha=st.sampled_from(["evidence", 0.1, 0]),
    forgetting=st.sampled_from([1.0, 0.98]),
)
def test_partial_fit_in_pieces_equals_one_fit(cuts, alpha, forgetting):
    Y, weights = np.c_[y, X[:, 1] ** 2], 1 + np.arange(300) % 3
    Y[200::7, 1] = np.nan
    model = plain(scale_inputs=False, washout=40, alpha=alpha, forgetting=forgetting)
    whole = clone(model).fit(X, Y, weights)
    for start, stop in pairwise([0, *sorted(cuts), 300]):
        model.partial_fit(X[start:stop], Y[start:stop], weights[start:stop])
    assert_allclose(model.predict(X), whole.predict(X), atol=1e-7)


def test_a_stream_of_single_rows_settles_its_scaling_on_the_first_thirty():
    stream, inputs = plain(), np.r_[[[1e-6, 0]], 1000 * X[1:]]
    row = np.empty((1, 2))
    for i in range(60):
        row[:] = inputs[i]
        stream.partial_fit(row, y[i : i + 1])
    pieces = plain().fit(inputs[:30], y[:30]).partial_fit(inputs[30:60], y[30:60])
    assert_allclose(stream.predict(inputs[60:]), pieces.predict(inputs[60:]), atol=1e-8)


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_a_stream_learns_from_a_column_that_starts_late(unit):
    spend = np.r_[np.zeros(100), np.random.default_rng(1).random(200)]
    inputs, target = np.c_[X[:, 0], unit * spend], np.roll(X[:, 0], 1) + 3 * spend
    model = small().fit(inputs[:50], target[:50])
    for rows in np.arange(50, 250).reshape(-1, 20):
        model.partial_fit(inputs[rows], target[rows])
    assert model.score(inputs[250:], target[250:]) > 0.99


def test_the_model_does_not_grow_with_the_stream(tmp_path):
    model, sizes = small().fit(np.tile(X, (4, 1)), np.tile(y, 4)), set()
    for _ in range(3):
        joblib.dump(model.partial_fit(X, y), tmp_path / "model")
        sizes.add((tmp_path / "model").stat().st_size)
    assert len(sizes) == 1


def test_a_memory_mapped_model_goes_on_learning(tmp_path):
    model = small().fit(X[:200], y[:200])
    joblib.dump(model, tmp_path / "model")
    mapped = joblib.load(tmp_path / "model", mmap_mode="r")
    for each in (model, mapped):
        each.partial_fit(X[200:], y[200:]).update(X[:1])
    assert_array_equal(mapped.predict(X), model.predict(X))


def test_forgetting_follows_a_drift():
    flipped = np.r_[-X[:150, 0], X[150:, 0]]
    steady, quick = (small(forgetting=f).fit(X[:260], flipped[:260]) for f in (1.0, 0.95))
    assert steady.score(X[260:], flipped[260:]) < 0
    assert quick.score(X[260:], flipped[260:]) > 0.95


def test_update_then_predict_equals_one_predict():
    model = small().fit(X[:200], y[:200])
    for row, expected in zip(X[200:, None], model.predict(X[200:]), strict=True):
        assert model.predict(row) == expected
        model.update(row)
    with pytest.raises(NotFittedError):
        small().update(X)


def test_state_noise_shakes_the_readout_but_not_the_last_state():
    noisy, clean = plain(state_noise=0.1, alpha=1e-6).fit(X, y), plain(alpha=1e-6).fit(X, y)
    assert_array_equal(noisy.states_, clean.states_)
    assert np.linalg.norm(noisy.coef_) < np.linalg.norm(clean.coef_) / 2


def test_a_fresh_start_is_the_mean_training_state():
    model = plain(start="fresh", washout=0).fit(X, y)
    expected = model.predict(X[:5])
    assert_array_equal(model.update(9 * X).predict(X[:5]), expected)
    model.states_ = model.reservoir_.features(X)[0][:, :20].mean(axis=0, keepdims=True)
    assert_allclose(model.set_params(start="continue").predict(X[:5]), expected)


def test_each_sequence_has_its_own_state_and_washout():
    model = small(washout=10).fit(PANEL, y)
    spoiled = y.copy()
    spoiled[:10] = spoiled[150:160] = 5
    assert_allclose(clone(model).fit(PANEL, spoiled).coef_, model.coef_, atol=1e-8)
    assert model.sequence_ids_ == ["north", "south"]
    assert_array_equal(model.states_[1], model.reservoir_.advance(X[150:])[0])


def test_sequences_may_be_interleaved_and_asked_for_alone():
    past = PANEL.index.get_level_values(1) < DATED.index[100]
    target = pd.Series(y, PANEL.index)
    model = small().fit(PANEL[past], target[past])
    expected = pd.Series(model.predict(PANEL[~past]), PANEL.index[~past])

    train, test = PANEL[past].sort_index(level=1), PANEL[~past].sort_index(level=1)
    other = small().fit(train, target[train.index])
    assert_allclose(other.predict(test), expected[test.index])
    assert_array_equal(model.predict(PANEL[~past].loc[["south"]]), expected["south"])


def test_sequences_can_be_learned_in_pieces_and_one_after_another():
    model = plain(scale_inputs=False, washout=10)
    whole = clone(model).fit(PANEL, y)
    for rows in (np.r_[:100], np.r_[100:155], np.r_[155:300]):
        model.partial_fit(PANEL.iloc[rows], y[rows])
    assert_allclose(model.coef_, whole.coef_, atol=1e-8)
    assert_array_equal(model.states_, whole.states_)


def test_a_new_sequence_starts_fresh_and_update_remembers_it():
    model = small().fit(PANEL, y)
    east = pd.concat({"east": DATED[:20]})
    expected = model.predict(east)
    assert_array_equal(clone(model).set_params(start="fresh").fit(PANEL, y).predict(east), expected)
    assert_array_equal(model.update(east[:5]).predict(east[5:]), expected[5:])


def test_rows_given_to_update_count_towards_a_new_sequence_washout():
    east, model = pd.concat({"east": DATED[:40]}), small(washout=10, alpha=1.0).fit(PANEL, y)
    before = model.coef_
    assert_array_equal(model.update(east[:6]).partial_fit(east[6:10], y[6:10]).coef_, before)
    assert not np.allclose(model.partial_fit(east[10:11], y[10:11]).coef_, before)


def test_forgetting_runs_along_time_and_not_from_one_sequence_to_the_next():
    model, target = plain(scale_inputs=False, washout=5, forgetting=0.97), pd.Series(y, PANEL.index)
    whole = clone(model).fit(PANEL, target)
    past = PANEL.index.get_level_values(1) < DATED.index[100]
    for rows in (past, ~past):
        model.partial_fit(PANEL[rows], target[rows])
    assert_allclose(model.coef_, whole.coef_, atol=1e-8)


def test_rows_without_a_sequence_are_refused_where_there_are_several():
    with pytest.raises(ValueError, match="which one"):
        small().fit(PANEL, y).predict(DATED[150:])
    with pytest.raises(ValueError, match="set_output"):
        small().fit(X, pd.Series(y, PANEL.index))


@pytest.mark.parametrize("form", ["index", "column", "polars"])
def test_dates_are_checked_but_are_no_input(form):
    frame = DATED if form == "index" else DATED.reset_index(names="day")
    if form == "polars":
        frame = pytest.importorskip("polars").from_pandas(frame)
    model = small().fit(frame[:200], y[:200])
    assert list(model.feature_names_in_) == ["a", "b"]
    assert_array_equal(model.predict(frame[200:]), small().fit(X[:200], y[:200]).predict(X[200:]))
    with pytest.raises(ValueError, match="out of order"):
        small().fit(frame[::-1], y)
    with pytest.raises(ValueError, match="out of order"):
        model.predict(frame[100:])
    with pytest.warns(SkippedRowsWarning, match="3 skipped"):
        model.predict(frame[203:])
    assert len(model.update(frame[200:203]).predict(frame[203:])) == 97
    with pytest.raises(ValueError, match="out of order"):
        model.partial_fit(frame[200:], y[200:])


def test_the_dates_of_y_show_disorder_where_x_has_lost_its_index():
    target = pd.Series(y, DATED.index)
    assert_array_equal(small().fit(X, target).coef_, small().fit(X, y).coef_)
    with pytest.raises(ValueError, match="out of order"):
        small().fit(X[::-1], target[::-1])


def test_skipped_training_rows_warn():
    with pytest.warns(SkippedRowsWarning, match="2 skipped"):
        small().fit(DATED.drop(DATED.index[50:52]), y[2:])


def test_the_dated_training_rows_give_fitted_values():
    model = small(washout=0).fit(DATED, y)
    features, _ = model.reservoir_.features(X, starts=model.first_state_)
    assert_allclose(model.predict(DATED), model.readout_(features)[:, 0])


def test_times_alone_point_to_the_forecaster():
    with pytest.raises(ValueError, match="EchoStateForecaster"):
        small().fit(DATED.index, y)
    with pytest.raises(ValueError, match="EchoStateForecaster"):
        small().fit(DATED.index.to_frame(index=False, name="day"), y)
