"""The textbook network's solution against SciPy's, and its gradients by the adjoint."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp

from skreservoir._torch.architecture import Architecture, Segments
from skreservoir._torch.latent import LatentODE, Predictor
from skreservoir._torch.settings import Solver
from skreservoir._torch.tensors import load_arrays, state_arrays

TIME = np.array([-0.61, 0.0, 0.013, 0.5, 1.37])


def problem(step=1 / 64, encoder="mlp"):
    rng = np.random.default_rng(0)
    context = rng.uniform(size=(2, 6, 4))
    context[:, :, 0] = 1
    windows = Segments(
        context,
        np.array([0, 5, 10]),
        np.tile(TIME, 2),
        np.empty((10, 0)),
        rng.normal(size=(10, 1)),
    )
    architecture = Architecture(5, 6, encoder, 4, 2, step)
    network = LatentODE(architecture, windows.sizes, Solver(), rng)
    weights = state_arrays(network)
    load_arrays(network, {name: w + 0.1 * rng.normal(size=w.shape) for name, w in weights.items()})
    return network, windows


def predictor_of(network, windows, **solver):
    return Predictor(network.architecture, windows.sizes, Solver(**solver), state_arrays(network))


@pytest.mark.parametrize("method", ["rk4", "dopri5"])
def test_states_follow_the_vector_field_both_ways(method):
    network, windows = problem()
    predictor = predictor_of(network, windows, method=method, rtol=1e-6, atol=1e-7)
    states = predictor.states(windows)[0, :5]
    for end in (0, 4):
        exact = solve_ivp(
            lambda _, h: predictor.velocity(h[None])[0, 0], (0, TIME[end]), states[1], rtol=1e-7
        )
        assert_allclose(states[end], exact.y[:, -1], atol=1e-3)


def test_the_adjoint_gives_the_same_gradients():
    network, windows = problem(step=1 / 16)
    gradients = []
    for adjoint in (False, True):
        network.solver, leaves = Solver(adjoint=adjoint), list(network.parameters())
        loss = network.negative_elbo(windows, np.random.default_rng(0)).sum()
        gradients.append(torch.cat([g.flatten() for g in torch.autograd.grad(loss, leaves)]))
    assert_allclose(*gradients, atol=2e-3 * gradients[0].abs().max().item())


@pytest.mark.parametrize("encoder", ["rnn", "mlp"])
def test_padding_does_not_reach_the_encoder(encoder):
    network, windows = problem(step=0.5, encoder=encoder)
    padded = replace(windows, context=np.pad(windows.context, [(0, 0), (3, 0), (0, 0)]))
    predictor = predictor_of(network, windows)
    assert_allclose(predictor.decoded(padded), predictor.decoded(windows))


@pytest.mark.parametrize("encoder", ["rnn", "mlp"])
def test_every_tensor_follows_the_weights_to_their_device(encoder, monkeypatch):
    """The meta device refuses tensors from the CPU as a GPU does, but holds no values to solve."""

    def one_euler_step(field, start, times, *_):
        return torch.stack([start + field(start.new_zeros(()), start)] * len(times))

    monkeypatch.setattr("skreservoir._torch.latent.solve", one_euler_step)
    network, windows = problem(step=0.5, encoder=encoder)
    network.to("meta", torch.float32)
    assert network.negative_elbo(windows, np.random.default_rng(0)).device.type == "meta"
    assert network.error(windows).shape == (2,)
