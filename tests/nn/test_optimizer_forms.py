"""Given gradients, micro-batches and trees take the steps that a cost takes."""

import dataclasses

import numpy as np
import pytest

import ngraph_ir as ng
from ngraph_ir import nn

from .support import draw, log_softmax
from .test_settings import on_numpy  # noqa: F401

SCHEDULE = {"name": "exp", "base_lr": 0.1, "gamma": 0.5}
OPTIMISERS = {
    "momentum": lambda: nn.GradientDescentMomentum(SCHEDULE, 0.9, 0.1, True, iteration=1),
    "rmsprop": lambda: nn.RMSProp(0.9, 0.1, momentum_coef=0.5, gradient_clip_norm=1),
    "adagrad": lambda: nn.Adagrad(0.1, gradient_clip_value=0.5, weight_clip_value=1),
    "adamw": lambda: nn.AdamW(SCHEDULE, wdecay=0.3, decays=lambda w: bool(w.axes)),
}
each_optimiser = pytest.mark.parametrize("make", OPTIMISERS.values(), ids=OPTIMISERS)


@dataclasses.dataclass
class Model:
    w: ng.Op
    b: ng.Op
    heads: int = 2
    eps: float = ng.setting(0.5)


def samples():
    return ng.tensor(draw(5, 3), ["N", "F"])


def losses(model, x):
    return ng.cast(ng.dot(x, model.w) + model.b - model.eps, np.float32) ** 2


def variables(dtype=None):
    return Model(ng.variable({"F": 3}, dtype, draw(3)), ng.variable((), dtype, 1))


def values(model):
    return np.hstack([np.asarray(x, float) for x in ng.jit(lambda: (model.w, model.b))()])


def expected(make, dtype=None):
    model, optimiser = variables(dtype), make()
    step = ng.jit(lambda x: optimiser(losses(model, x)))
    for _ in range(3):
        step(samples())
    return values(model)


@each_optimiser
@pytest.mark.parametrize("form", ["traced", "tensors", "arrays"])
def test_given_gradients(make, form):
    model, optimiser = variables(), make()
    gradients = ng.jit(lambda x: optimiser.gradients(losses(model, x)))
    traced = ng.jit(lambda x: optimiser.apply_gradients(gradients(x)))
    for _ in range(3):
        if form == "traced":
            traced(samples())
        elif form == "tensors":
            optimiser.apply_gradients(gradients(samples()))
        else:
            given = gradients(samples())
            by_path = {"w": given[model.w].numpy(), "b": given[model.b].item()}
            optimiser.apply_gradients(by_path, {"b": model.b, "w": model.w})
    np.testing.assert_allclose(values(model), expected(make), rtol=1e-5)


@each_optimiser
@pytest.mark.parametrize("is_disabled", [False, True])
def test_unequal_micro_batches_make_the_step_of_their_whole(make, is_disabled):
    model, optimiser = variables(), make()
    accumulate = ng.jit(lambda x: optimiser.accumulate(losses(model, x)))
    with ng.disable_jit(is_disabled):
        for _ in range(3):
            for part in slice(2), slice(2, 2), slice(2, 5):
                accumulate(samples()[part])
            optimiser.apply_accumulated()
            optimiser.apply_accumulated()
    np.testing.assert_allclose(values(model), expected(make), rtol=1e-5)


def test_micro_batches_in_a_graph(transformer):
    model, optimiser = variables(), OPTIMISERS["adamw"]()
    x = ng.placeholder({"N": None, "F": 3})
    mean = ng.mean(losses(model, x), "N")
    accumulate = transformer.computation(optimiser.accumulate(mean, weight=ng.batch_size(x)), x)
    apply = transformer.computation(optimiser.apply_accumulated())
    for _ in range(3):
        accumulate(draw(5, 3)[:1]), accumulate(draw(5, 3)[1:]), apply()
    np.testing.assert_allclose(transformer.get(model.w), expected(OPTIMISERS["adamw"])[:3], 1e-5)


@each_optimiser
@pytest.mark.parametrize(("run", "dtype"), [(ng.jit, None), (None, None), (ng.jit, np.float16)])
def test_trees_of_parameters(make, run, dtype):
    model, optimiser = Model(ng.tensor(draw(3), ["F"], dtype), ng.tensor(1.0, (), dtype)), make()
    state = optimiser.init(model)

    def step(model, state, x):
        gradient = ng.grad(lambda model: ng.mean(losses(model, x), "N"))(model)
        return optimiser.update(model, gradient, state)

    step = run(step) if run else step
    for _ in range(3):
        model, state = step(model, state, samples())
    assert (model.heads, model.eps, state["steps"].item()) == (2, 0.5, 3)
    assert model.w.dtype == (dtype or np.float32)
    np.testing.assert_allclose(values(model), expected(make, dtype), rtol=1e-5)


def test_a_tree_with_a_repeated_leaf_a_number_and_no_gradient():
    sgd, one = nn.GradientDescentMomentum(1.0, 0.5), ng.tensor(1.0)
    tree = [one, one, one, 1.0]
    state = sgd.init(tree)
    for sgd.learning_rate in 1.0, 2.0:
        tree, state = sgd.update(tree, [1.0, ng.tensor(2.0), None, one], state)
    assert [each.item() for each in tree] == [-2.5, -6, 1, -2.5]


def test_gradients_that_do_not_fit_are_named():
    adam, tree = nn.Adam(), {"w": ng.tensor(0.0, {"F": 2})}
    with pytest.raises(ValueError, match=r"gradients\['w'\] has the axes \[G=2\]"):
        adam.update(tree, {"w": ng.tensor(0.0, {"G": 2})}, adam.init(tree))
    with pytest.raises(ValueError, match=r"update\(parameters, gradients, state\)"):
        adam.update(tree, adam.init(tree), tree)
    with pytest.raises(ValueError, match="gradient for 'v', but no such variable"):
        adam.apply_gradients({"v": 1.0}, {"w": ng.variable(())})
    with pytest.raises(ValueError, match="call accumulate"):
        adam.apply_accumulated()


def test_the_mean_over_the_labels_that_count():
    logits, labels = ng.tensor(draw(4, 3), ["N", "Y"]), ng.tensor([2, -1, 0, -1], ["N"])

    def mean(logits, labels):
        return nn.cross_entropy(logits, labels, ignore_index=-1, reduction="mean")

    picked = -log_softmax(draw(4, 3), 1)[[0, 2], [2, 0]]
    assert mean(logits, labels).item() == pytest.approx(picked.mean())
    value, gradient = ng.value_and_grad(mean)(logits, labels * 0 - 1)
    assert np.isnan(value.item()) and not gradient.numpy().any()
