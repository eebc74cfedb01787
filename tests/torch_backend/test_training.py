import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from skreservoir._torch.settings import Schedule
from skreservoir._torch.solve import SolverError
from skreservoir._torch.tensors import CPU, find_device, to_tensor
from skreservoir._torch.training import train


def module_of(**arrays):
    return torch.nn.ParameterDict({name: torch.tensor(array) for name, array in arrays.items()})


def distance_to(target):
    return lambda w: ((w - torch.tensor(target)) ** 2).sum(dim=-1)


def from_zero(loss, schedule, held_out_loss=None, shape=(1,)):
    """Train one parameter `w`, with a row a member, on losses that are functions of it."""
    module = module_of(w=np.zeros(shape))
    return train(
        module,
        lambda: loss(module["w"]),
        schedule,
        held_out_loss=held_out_loss and (lambda: held_out_loss(module["w"])),
        n_members=shape[0] if len(shape) == 2 else 1,
    )


def test_it_reaches_the_least_squares_solution():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(30, 3)), rng.normal(size=30)
    module = module_of(w=np.zeros(3), b=np.zeros(()), unused=np.ones((2, 2)), empty=np.ones(0))

    def loss():
        return (torch.tensor(X) @ module["w"] + module["b"] - torch.tensor(y)).square().mean()

    trained = train(module, loss, Schedule(n_steps=300, learning_rate=0.05))
    exact = np.linalg.lstsq(np.c_[X, np.ones(30)], y)[0]
    assert_allclose(np.r_[trained.weights["w"], trained.weights["b"]], exact, atol=1e-4)
    assert_array_equal(trained.weights["unused"], 1)
    assert len(trained.loss_curve) == 300
    assert_array_equal(module["w"].detach(), trained.weights["w"])


def test_a_parameter_may_be_a_transposed_matrix():
    module, target = torch.nn.ParameterDict({"w": torch.zeros(3, 2).T}), np.eye(2, 3)
    schedule = Schedule(n_steps=150, learning_rate=0.1)
    trained = train(module, lambda: distance_to(target)(module["w"]).sum(), schedule)
    assert_allclose(trained.weights["w"], target, atol=0.01)


def test_a_gradient_left_in_the_module_does_not_count():
    module = module_of(w=np.zeros(1))
    (100 * module["w"]).backward()
    trained = train(module, lambda: -module["w"], Schedule(n_steps=1, learning_rate=0.1))
    assert trained.weights["w"] == pytest.approx(0.1)


def test_steps_are_those_of_clipped_adam():
    target = np.array([3.0, -0.2])
    weight, mean, square = np.zeros((3, 2))
    for step in range(1, 21):
        gradient = 2 * (weight - target)
        gradient /= max(np.linalg.norm(gradient), 1)
        mean, square = 0.9 * mean + 0.1 * gradient, 0.99 * square + 0.01 * gradient**2
        weight -= 0.2 * mean / (1 - 0.9**step) / (np.sqrt(square / (1 - 0.99**step)) + 1e-8)
    schedule = Schedule(n_steps=20, learning_rate=0.2, anneal=False)
    assert_allclose(from_zero(distance_to(target), schedule, shape=(2,)).weights["w"], weight)


@pytest.mark.parametrize("failed", [[], [0], [1, 50]])
def test_the_rate_rises_and_falls_along_a_cosine_through_failed_steps_too(failed):
    """On a constant slope each step of Adam is as long as the rate."""
    positions = []

    def loss(w):
        positions.append(w.item())
        return -w.sum() * (torch.nan if len(positions) - 1 in failed else 1)

    from_zero(loss, Schedule(n_steps=100, learning_rate=0.1))
    rates = 0.1 * np.cos(np.linspace(0, np.pi / 2, 100, endpoint=False)) ** 2
    rates[:4] *= [0.2, 0.4, 0.6, 0.8]
    rates[failed] = 0
    assert_allclose(np.diff(positions), rates, rtol=1e-6)


def test_members_train_together_as_they_would_alone():
    def run(targets, held_out):
        schedule = Schedule(n_steps=40, learning_rate=0.1, check_every=2)
        losses = distance_to(targets), distance_to(held_out)
        return from_zero(losses[0], schedule, losses[1], np.shape(targets)).weights["w"]

    targets, held_out = [[50.0, 1.0], [0.3, -0.4]], [[1.0, 1.0], [0.1, -0.1]]
    alone = [run([a], [b])[0] for a, b in zip(targets, held_out, strict=True)]
    assert_allclose(run(targets, held_out), alone, rtol=1e-5)


@pytest.mark.parametrize(("held_out", "kept"), [(0.5, 0.5), (-1.0, 0.0)])
def test_early_stopping_keeps_the_best_weights_even_the_first(held_out, kept):
    schedule = Schedule(n_steps=500, learning_rate=0.01, anneal=False, check_every=1, patience=3)
    trained = from_zero(distance_to(2.0), schedule, held_out_loss=distance_to(held_out))
    assert trained.weights["w"] == pytest.approx(kept, abs=0.006)
    assert len(trained.loss_curve) == np.argmin(trained.held_out_curve) + 3


def fail_with_an_error(value):
    raise SolverError


@pytest.mark.parametrize("has_held_out", [False, True])
@pytest.mark.parametrize("fail", [lambda x: x * torch.nan, lambda x: x + 1e6, fail_with_an_error])
def test_divergence_is_reported_and_keeps_the_best_finite_weights(fail, has_held_out):
    def loss(w):
        value = distance_to(5.0)(w)
        return fail(value) if w > 1.05 else value

    schedule = Schedule(n_steps=100, learning_rate=0.1, anneal=False, check_every=1)
    trained = from_zero(loss, schedule, held_out_loss=loss if has_held_out else None)
    assert trained.diverged
    assert trained.weights["w"] == pytest.approx(1.0, abs=1e-3)
    assert len(trained.loss_curve) < 20
    assert np.isfinite(trained.loss_curve + trained.held_out_curve).all()


def test_a_last_step_that_blows_up_is_not_kept():
    trained = from_zero(distance_to(1.0), Schedule(n_steps=1, learning_rate=100))
    assert trained.diverged
    assert trained.weights["w"] == 0


@pytest.mark.parametrize("bad_step", [0, 20])
def test_one_failed_minibatch_is_skipped(bad_step):
    factors = iter([1.0] * bad_step + [torch.nan] + [1.0] * 200)
    schedule = Schedule(n_steps=150, learning_rate=0.1)
    trained = from_zero(lambda w: distance_to(1.0)(w) * next(factors), schedule)
    assert trained.weights["w"] == pytest.approx(1.0, abs=0.01)
    assert len(trained.loss_curve) == 149


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_it_trains_where_the_caller_has_turned_gradients_off(mode):
    module, schedule = module_of(w=np.zeros(1)), Schedule(n_steps=20, learning_rate=0.1)
    with mode():
        trained = train(module, lambda: distance_to(1.0)(module["w"]), schedule)
    assert trained.weights["w"] > 0.5


@pytest.mark.parametrize("verbose", [False, True])
def test_progress_is_shown_only_when_asked(verbose, capsys):
    from_zero(distance_to(1.0), Schedule(n_steps=10, learning_rate=0.1, verbose=verbose))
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
