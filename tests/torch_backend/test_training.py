import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from skreservoir._torch.settings import Schedule
from skreservoir._torch.solve import SolverError
from skreservoir._torch.tensors import find_device, to_tensor
from skreservoir._torch.training import train

CPU = torch.device("cpu")
ZERO = {"w": np.zeros(1)}


def distance_to(target):
    return lambda weights: ((weights["w"] - torch.tensor(target)) ** 2).sum(dim=-1)


def test_it_reaches_the_least_squares_solution():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(30, 3)), rng.normal(size=30)
    start = {"w": np.zeros(3), "b": np.zeros(()), "unused": np.ones((2, 2)), "empty": np.ones(0)}

    def loss(weights):
        return (torch.tensor(X) @ weights["w"] + weights["b"] - torch.tensor(y)).square().mean()

    schedule = Schedule(n_steps=300, learning_rate=0.05)
    trained = train(start, loss, schedule, CPU, dtype=torch.float64)
    exact = np.linalg.lstsq(np.c_[X, np.ones(30)], y)[0]
    assert_allclose(np.r_[trained.weights["w"], trained.weights["b"]], exact, atol=1e-4)
    assert_array_equal(trained.weights["unused"], start["unused"])
    assert len(trained.loss_curve) == 300
    assert not start["w"].any()


def test_steps_are_those_of_clipped_adam():
    loss = distance_to([3.0, -0.2])
    weight = torch.zeros(2, requires_grad=True)
    optimizer = torch.optim.Adam([weight], lr=0.2, betas=(0.9, 0.99))
    for _ in range(20):
        optimizer.zero_grad()
        loss({"w": weight}).backward()
        torch.nn.utils.clip_grad_norm_([weight], 1.0)
        optimizer.step()
    schedule = Schedule(n_steps=20, learning_rate=0.2, anneal=False)
    trained = train({"w": np.zeros(2)}, loss, schedule, CPU)
    assert_allclose(trained.weights["w"], weight.detach(), rtol=1e-4)


def test_members_train_together_as_they_would_alone():
    def run(targets, held_out):
        return train(
            {"w": np.zeros(np.shape(targets))},
            distance_to(targets),
            Schedule(n_steps=40, learning_rate=0.1, check_every=2),
            CPU,
            held_out_loss=distance_to(held_out),
            n_members=len(targets),
        ).weights["w"]

    targets, held_out = [[50.0, 1.0], [0.3, -0.4]], [[1.0, 1.0], [0.1, -0.1]]
    alone = [run([a], [b])[0] for a, b in zip(targets, held_out, strict=True)]
    assert_allclose(run(targets, held_out), alone, rtol=1e-5)


@pytest.mark.parametrize(("held_out", "kept"), [(0.5, 0.5), (-1.0, 0.0)])
def test_early_stopping_keeps_the_best_weights_even_the_first(held_out, kept):
    schedule = Schedule(n_steps=500, learning_rate=0.01, anneal=False, check_every=1, patience=3)
    trained = train(ZERO, distance_to(2.0), schedule, CPU, held_out_loss=distance_to(held_out))
    assert trained.weights["w"] == pytest.approx(kept, abs=0.006)
    assert len(trained.loss_curve) == np.argmin(trained.held_out_curve) + 3


def fail_with_an_error(value):
    raise SolverError


@pytest.mark.parametrize("has_held_out", [False, True])
@pytest.mark.parametrize("fail", [lambda x: x * torch.nan, lambda x: x + 1e6, fail_with_an_error])
def test_divergence_is_reported_and_keeps_the_best_finite_weights(fail, has_held_out):
    def loss(weights):
        value = distance_to(5.0)(weights)
        return fail(value) if weights["w"] > 1.05 else value

    schedule = Schedule(n_steps=100, learning_rate=0.1, anneal=False, check_every=1)
    trained = train(ZERO, loss, schedule, CPU, held_out_loss=loss if has_held_out else None)
    assert trained.diverged
    assert trained.weights["w"] == pytest.approx(1.0, abs=1e-3)
    assert len(trained.loss_curve) < 20
    assert np.isfinite(trained.loss_curve + trained.held_out_curve).all()


def test_a_last_step_that_blows_up_is_not_kept():
    trained = train(ZERO, distance_to(1.0), Schedule(n_steps=1, learning_rate=100), CPU)
    assert trained.diverged
    assert trained.weights["w"] == 0


@pytest.mark.parametrize("bad_step", [0, 20])
def test_one_failed_minibatch_is_skipped(bad_step):
    factors = iter([1.0] * bad_step + [torch.nan] + [1.0] * 200)
    schedule = Schedule(n_steps=150, learning_rate=0.1)
    trained = train(ZERO, lambda weights: distance_to(1.0)(weights) * next(factors), schedule, CPU)
    assert trained.weights["w"] == pytest.approx(1.0, abs=0.01)
    assert len(trained.loss_curve) == 149


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_it_trains_where_the_caller_has_turned_gradients_off(mode):
    with mode():
        trained = train(ZERO, distance_to(1.0), Schedule(n_steps=20, learning_rate=0.1), CPU)
    assert trained.weights["w"] > 0.5


@pytest.mark.parametrize("verbose", [False, True])
def test_progress_is_shown_only_when_asked(verbose, capsys):
    train(ZERO, distance_to(1.0), Schedule(n_steps=10, learning_rate=0.1, verbose=verbose), CPU)
    shown = capsys.readouterr().err
    assert "10/10" in shown if verbose else not shown


@pytest.mark.parametrize("name", ["gpu", "meta", "", "cuda:99"])
def test_an_absent_device_is_named(name):
    with pytest.raises(ValueError, match=f"device.*{name!r}"):
        find_device(name)


def test_read_only_and_reversed_arrays_become_tensors():
    array = np.arange(3.0)[::-1]
    array.flags.writeable = False
    assert to_tensor(array, CPU).tolist() == [2, 1, 0]
