from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from skreservoir._reservoir import Readout, forgets_start, make_reservoir
from skreservoir._reservoir.kernel import compiled_advance
from skreservoir._reservoir.weights import MATRICES

FUNCTIONS = {"tanh": np.tanh, "relu": lambda z: np.maximum(z, 0), "identity": lambda z: z}


def plain_features(reservoir, inputs):
    f, matrices, links = (
        FUNCTIONS[reservoir.activation],
        reservoir.recurrent.dense(),
        [reservoir.input_weights.T, *reservoir.links.dense()],
    )
    x, rows = np.zeros(reservoir.bias.shape), []
    for u in (inputs - reservoir.center) / reservoir.scale:
        below = u
        for k, (a, b) in enumerate(zip(reservoir.leak, reservoir.bias, strict=True)):
            drive = links[k] @ below + matrices[k] @ x[k] + b
            inside, outside = f((1 - a) * x[k] + a * drive), (1 - a) * x[k] + a * f(drive)
            below = x[k] = inside if reservoir.leak_inside else outside
        parts = [x.ravel()] + [x.ravel() ** 2] * reservoir.squared + [u] * reservoir.with_inputs
        rows.append(np.concatenate(parts))
    return np.array(rows)


@pytest.mark.parametrize("kind", MATRICES)
@pytest.mark.parametrize("activation", FUNCTIONS)
@pytest.mark.parametrize("leak_inside", [False, True])
@pytest.mark.parametrize(("n_units", "n_layers"), [(1, 1), (6, 3), (45, 1)])
def test_states_equal_a_plain_loop(kind, activation, leak_inside, n_units, n_layers):
    rng = np.random.default_rng(0)
    reservoir = make_reservoir(
        2,
        n_units=n_units,
        n_layers=n_layers,
        reservoir_weights=kind,
        activation=activation,
        leak_inside=leak_inside,
        leak_rate=rng.uniform(0.1, 1, (n_layers, n_units)),
        bias_scaling=0.4,
        squared_states=n_layers > 1,
        include_inputs=n_units > 1,
        center=[1, -2],
        scale=[2, 3],
    )
    inputs = rng.normal(size=(30, 2))
    assert_allclose(reservoir.features(inputs)[0], plain_features(reservoir, inputs), atol=1e-12)


def test_tanh_is_accurate_from_tiny_to_huge_arguments():
    reservoir = make_reservoir(1, n_units=9, spectral_radius=0, input_weights=np.ones((9, 1)))
    z = np.r_[np.linspace(-25, 25, 20_001), 10.0 ** np.arange(-250, 300, 5)][:, None]
    assert_allclose(reservoir.features(z)[0], np.tile(np.tanh(z), 9), rtol=1e-15)


@given(st.lists(st.sampled_from([0, 1, 7, 500, 1024, 1500]), min_size=1, max_size=6))
def test_chunks_of_ragged_sequences_equal_separate_runs(lengths):
    rng = np.random.default_rng(0)
    reservoir, bounds = make_reservoir(1, n_units=128), np.cumsum([0, *lengths])
    inputs, starts = rng.normal(size=(bounds[-1], 1)), rng.normal(size=(len(lengths), 128))
    features = np.empty((len(inputs), 128))
    _, states = reservoir.begin(inputs, bounds, starts)
    for rows, block in reservoir.chunks(inputs, bounds, states):
        features[rows] = block
    for i, (first, last) in enumerate(pairwise(bounds)):
        alone, end = reservoir.features(inputs[first:last], starts=starts[i])
        assert np.array_equal(features[first:last], alone)
        assert np.array_equal(states[i], end[0])


def test_the_closed_loop_equals_feeding_back_by_hand():
    rng = np.random.default_rng(0)
    reservoir = make_reservoir(3, n_units=12, include_inputs=True, center=1.0, scale=2.0)
    readout = Readout(rng.normal(size=(2, 15)) / 3, np.array([0.1, -0.2]))
    inputs = rng.normal(size=(40, 3))
    inputs[:, :2][rng.random((40, 2)) < 0.6] = inputs[[0, 20], :2] = np.nan
    limits = np.array([[[-1, -2], [1, 2]], [[0, -0.5], [3, 0.5]]])
    outputs, _ = reservoir.predict(inputs, readout, [0, 20, 40], limits=limits)

    for row in range(40):
        if row % 20 == 0:
            state, expected = None, reservoir.center[:2]
        u = np.where(np.isnan(inputs[row]), [*expected, 0], inputs[row])
        features, state = reservoir.features(u[None], starts=state)
        expected = np.clip(readout(features)[0], *limits[row // 20])
        assert_allclose(outputs[row], expected, atol=1e-12)


def test_state_noise_has_the_asked_deviation():
    reservoir = make_reservoir(1, n_units=50, spectral_radius=0)
    inputs, rng = np.zeros((1000, 1)), np.random.default_rng(0)
    ((_, block),) = reservoir.chunks(inputs, *reservoir.begin(inputs), noise=0.01, rng=rng)
    assert block.std() == pytest.approx(0.01, rel=0.02)


def test_read_only_arrays_need_no_second_compilation():
    reservoir, inputs = make_reservoir(1, n_units=5), np.ones((3, 1))
    expected = reservoir.advance(inputs)
    for array in (inputs, reservoir.bias, reservoir.recurrent.values):
        array.flags.writeable = False
    assert_array_equal(reservoir.advance(inputs), expected)
    assert len(compiled_advance().signatures) == 1


def test_shapes_are_checked_before_the_kernel_runs():
    reservoir = make_reservoir(2, n_units=5)
    with pytest.raises(ValueError, match="shape"):
        reservoir.advance(np.ones((3, 1)))
    with pytest.raises(ValueError, match="shape"):
        reservoir.advance(np.ones((3, 2)), [0, 4])
    with pytest.raises(ValueError, match="5 features"):
        reservoir.predict(np.ones((3, 2)), Readout(np.ones((1, 9)), np.ones(1)))


@pytest.mark.parametrize(
    ("settings", "forgets"),
    [
        ({"spectral_radius": 0.9, "reservoir_weights": "dense"}, True),
        ({"spectral_radius": 0.999, "activation": "identity"}, True),
        ({"spectral_radius": 0.99, "leak_rate": np.geomspace(0.01, 1, 50)}, True),
        ({"spectral_radius": 1.3, "input_scaling": 2.0}, True),
        ({"spectral_radius": 1.3, "input_scaling": 0.01}, False),
        ({"spectral_radius": 4.0, "reservoir_weights": "dense"}, False),
        ({"spectral_radius": 1.0, "activation": "identity"}, False),
        ({"spectral_radius": 9.0, "activation": "identity"}, False),
    ],
)
def test_forgetting_is_measured_on_the_inputs(settings, forgets):
    reservoir = replace(make_reservoir(1, n_units=50, **settings), contracts=False)
    assert forgets_start(reservoir, np.random.default_rng(0).normal(size=(300, 1))) == forgets
