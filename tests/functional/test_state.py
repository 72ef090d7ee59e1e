"""Layers, optimisers, draws and writes under `jit`."""

import copy
import dataclasses
import gc
import pickle
import weakref

import numpy as np
import pytest

import ngraph_ir as ng
from ngraph_ir import nn

from .support import array, assert_close, random, total

pytestmark = pytest.mark.usefixtures("transformer_factory")


def linear():
    return nn.Linear(array(2, 3), axes={"Y": 2})


@pytest.mark.parametrize("style", ["returned", "statement"])
def test_an_optimiser_keeps_its_state_across_signatures(style):
    layer, optimiser = linear(), nn.GradientDescentMomentum(0.1, 0.9)

    @ng.jit
    def step(x):
        cost = total(layer(x) ** 2)
        if style == "returned":
            return optimiser(cost)
        optimiser(cost)
        return cost

    predict = ng.jit(layer)
    w, velocity = array(2, 3), 0
    assert_close(predict(random(F=3)), w @ array(3))
    for n in (4, 4, 2, 4):
        y = w @ array(3, n)
        assert_close(step(random(F=3, N=n)), (y**2).sum())
        velocity = 0.9 * velocity - 0.2 * y @ array(3, n).T
        w = w + velocity
    np.testing.assert_allclose(step.transformer.get(layer.W), w, 1e-5, 1e-6)
    assert_close(predict(random(F=3)), w @ array(3))
    assert_close(ng.grad(lambda x: total(layer(x)))(random(F=3)), w.sum(0))


def test_state_from_another_transformer_must_be_asked_for(transformer):
    w = ng.variable((), initial_value=1)
    transformer.set(w, 5)
    with pytest.raises(ValueError, match=r"initial value(.|\n)*transformer="):
        ng.jit(lambda x: x * w)(2.0)
    function = ng.jit(transformer=transformer)(lambda x: x * w)
    assert_close(function(2.0), 10)
    assert function.transformer is transformer


def test_inference_mode_is_part_of_the_signature():
    norm, x = nn.BatchNorm(rho=0.5), random(N=5)
    function = ng.jit(lambda layer, x: layer(x))
    mean, variance = array(5).mean(), array(5).var()
    assert_close(function(norm, x), (array(5) - mean) / np.sqrt(variance + 1e-3))
    with nn.Layer.inference_mode_on():
        expected = (array(5) - mean / 2) / np.sqrt((1 + variance) / 2 + 1e-3)
        assert_close(function(norm, x), expected)


def test_running_statistics_move_once_when_only_a_gradient_is_returned():
    norm = nn.BatchNorm(rho=0.5)
    function = ng.jit(ng.grad(lambda x: total(norm(x) * ng.arange(x.axes))))
    expected = ng.grad(lambda x: total(nn.BatchNorm()(x) * ng.arange(x.axes)))(random(N=5))
    assert_close(function(random(N=5)), expected.numpy())
    assert function.transformer.get(norm.gmean) == pytest.approx(array(5).mean() / 2, 1e-5)


@pytest.mark.parametrize("drop", [ng.dropout, nn.Dropout(keep=0.5)], ids=["op", "layer"])
def test_dropout_draws_in_each_call_and_repeats_for_a_seed(drop):
    def two_calls():
        np.random.seed(0)
        function = ng.jit(ng.value_and_grad(lambda x: (total(y := drop(x)), y), has_aux=True))
        return [function(ng.tensor(1.0, {"F": 64})) for _ in range(2)]

    (((_, first), gradient), ((_, second), _)), (((_, again), _), _) = two_calls(), two_calls()
    assert 16 < np.count_nonzero(first) < 48
    assert first.numpy().tolist() == gradient.numpy().tolist() == again.numpy().tolist()
    assert first.numpy().tolist() != second.numpy().tolist()


def test_writes_that_are_not_returned_happen_in_pythons_order(capsys):
    v = ng.variable((), initial_value=1)

    @ng.jit
    def function(x):
        before = v * 10
        ng.assign(v, v + x)
        between = v * 10
        ng.PrintOp(between, "between")
        ng.assign(v, v * 2)
        return before, between, v * 10, v

    assert [each.item() for each in function(2.0)] == [10, 30, 60, 6]
    assert [each.item() for each in function(1.0)] == [60, 70, 140, 14]
    assert capsys.readouterr().out == "between 30.0\nbetween 70.0\n"


def test_a_write_in_a_branch_happens_only_there():
    v = ng.variable(())

    @ng.jit
    def function(x):
        update = ng.assign(v, v + 1)
        ng.cond(x > 0, lambda: update, lambda: None)
        ng.cond(x > 1, lambda: ng.assign(v, v + 10), lambda: None)
        return v

    assert [function(ng.tensor(x)).item() for x in (0, 1, 2, 0)] == [0, 1, 12, 12]


def test_a_layer_that_is_a_dataclass_keeps_its_variables():
    @dataclasses.dataclass(eq=False)
    class Scale(nn.Layer):
        first: float

        def __call__(self, x):
            return x * self.variable("w", (), self.first)

    layer = Scale(3.0)
    assert_close(ng.jit(lambda layer, x: layer(x))(layer, 2.0), 6)
    assert list(layer.variables) == ["w"]


def test_training_resumes_from_a_file_with_the_same_bits(tmp_path):
    def build():
        layer, optimiser, scale = nn.Linear(nn.GlorotInit(), 2), nn.Adam(0.1), random(F=3)
        step = ng.jit(lambda x: optimiser(total(layer(ng.dropout(x) * scale) ** 2)))
        return step.compile(x)

    x, saver = random(F=3, N=8), nn.Saver()
    first, second = build(), build()
    first(x)
    saver.setup_save(first.transformer, first.computation)
    saver.save(tmp_path / "state")
    ng.save(tmp_path / "graph", first.computation)
    saver.setup_restore(second.transformer, second.computation, tmp_path / "state")
    saver.restore()
    loaded = ng.load(tmp_path / "graph")
    for _ in range(2):
        assert first(x).item() == second(x).item() == loaded(x=x)[0]


def test_state_goes_when_its_layer_and_functions_do():
    layer = linear()
    function = ng.jit(layer)
    function(random(F=3))
    alive = weakref.ref(function.transformer._state.existing(layer.W))
    del layer, function
    gc.collect()
    assert alive() is None


class Trainer:
    def __init__(self):
        self.layer, self.optimiser = nn.Bias(0.0), nn.GradientDescentMomentum(1.0)
        self.step = ng.jit(self._step)

    def _step(self, x):
        return self.optimiser(total(self.layer(x)))


@ng.jit
def doubled(x):
    return 2 * x


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_function_is_copied_with_its_owner(clone):
    first, x = Trainer(), ng.tensor(0.0, {"F": 1})
    first.step(x)
    second = clone(first)
    assert [each.step(x).item() for each in (second, second, first)] == [-1, -2, -1]
    assert clone(doubled) is doubled


def test_what_jit_trains_on_a_given_transformer_is_refused_by_a_new_one(transformer_factory):
    v = ng.variable(())
    ng.jit(lambda: ng.assign(v, 1), transformer=transformer_factory())()
    with pytest.raises(ValueError, match="initial value"):
        transformer_factory().computation(v + 1)
