import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from skreservoir import EchoStateRegressor, ReservoirTransformer
from skreservoir.diagnostics import echo_state_property, memory_capacity
from skreservoir.exceptions import EchoStateWarning

X = np.random.default_rng(0).normal(size=(300, 1))


def test_a_shift_register_recalls_exactly_its_length():
    register = ReservoirTransformer(
        n_units=6,
        reservoir_weights=np.eye(6, k=-1),
        input_weights=np.eye(6, 1),
        activation="identity",
    )
    assert_allclose(memory_capacity(register, by_delay=True), [1] * 5 + [0] * 7, atol=0.01)
    assert memory_capacity(register, max_delay=3) == pytest.approx(3)


def test_one_linear_unit_has_the_closed_form_memory():
    unit = ReservoirTransformer(n_units=1, spectral_radius=0.8, activation="identity")
    measured = memory_capacity(unit, max_delay=5, n_test=50_000, by_delay=True)
    assert_allclose(measured, (1 - 0.8**2) * 0.8 ** (2 * np.arange(1, 6)), atol=0.01)


def test_nonlinearity_costs_memory():
    weak, strong, none = (
        memory_capacity(EchoStateRegressor(n_units=30, input_scaling=scaling))
        for scaling in (1e-4, 3, 0)
    )
    assert none < 0.2 < strong < 15 < 25 < weak < 30


def test_a_linear_orthogonal_reservoir_forgets_at_its_radius():
    result = echo_state_property(ReservoirTransformer(activation="identity"), X, n_steps=100)
    assert result.holds
    assert_allclose(result.distances, 0.9 ** np.arange(100))
    assert result.washout == np.ceil(np.log(1e-3) / np.log(0.9))


def test_strong_input_tames_a_large_radius():
    model = ReservoirTransformer(spectral_radius=2, bias_scaling=0, input_scaling=0.01)
    chaotic = echo_state_property(model, X)
    assert not chaotic.holds
    assert chaotic.washout is None
    with pytest.warns(EchoStateWarning):
        model.fit(X)
    assert echo_state_property(model.set_params(input_scaling=10).fit(X), X).holds


def test_a_fitted_estimator_gives_the_same_answer_and_is_left_alone():
    model = EchoStateRegressor(n_units=20, leak_rate=1.0)
    unfitted = echo_state_property(model, X, n_steps=50)
    before = joblib.hash(model.fit(X, X[:, 0]))
    assert_array_equal(echo_state_property(model, X, n_steps=50).distances, unfitted.distances)
    memory_capacity(model)
    assert joblib.hash(model) == before


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="estimator"):
        memory_capacity("reservoir")
    with pytest.raises(ValueError, match="leak_rate"):
        memory_capacity(ReservoirTransformer(leak_rate=2))
    with pytest.raises(ValueError, match="overflowed"):
        memory_capacity(ReservoirTransformer(spectral_radius=2, activation="identity"))
    with pytest.raises(ValueError, match="NaN"):
        echo_state_property(ReservoirTransformer(), [[np.nan]])
