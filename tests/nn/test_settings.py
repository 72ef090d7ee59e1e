"""Attributes that change after a graph was built from them, freezing, and one model's mode."""

import copy

import numpy as np
import pytest

import ngraph_ir as ng
from ngraph_ir import nn


@pytest.fixture(autouse=True)
def on_numpy():
    ng.transformers.set_transformer_factory(ng.transformers.make_transformer_factory("numpy"))
    yield
    ng.transformers.set_transformer_factory(None)


def ones(n=2):
    return ng.tensor(1.0, {"F": n})


class Scale(nn.Layer):
    def __init__(self, factor=2.0):
        self.factor, self.calls, self.seen = factor, 0, {}

    def __call__(self, x):
        self.calls += 1
        self.seen.setdefault(x.axes.names, len(self.seen))
        return x * self.factor + getattr(self, "shift", 0)


class Encoder(nn.Layer):
    def encode(self, x):
        return ng.dropout(x)


def test_a_rate_that_changes_in_every_step_is_traced_twice():
    w, sgd = ng.variable(()), nn.GradientDescentMomentum(1.0)
    step = ng.jit(lambda: (sgd(w + 0), w)[1])
    found = []
    for rate in 1.0, 2.0, 4.0, 8.0:
        sgd.learning_rate = rate
        found.append(step().item())
    assert found == [-1, -3, -7, -15]
    assert step.stats.retraced_because == ("GradientDescentMomentum.learning_rate has changed",)
    compiled = step.compile()
    assert compiled.computation._parameters == [] and compiled().item() == -23
    sgd.learning_rate = {"name": "fixed", "base_lr": 1.0}
    assert step().item() == -24
    sgd.learning_rate["base_lr"] = 3.0
    assert step().item() == -27
    with pytest.raises(ValueError, match="learning_rate has changed since the function"):
        compiled()


def test_bad_settings_are_refused_when_they_are_set():
    with pytest.raises(AttributeError, match="keep"):
        nn.Dropout().rate = 0.1
    with pytest.raises(ValueError, match="keep is a fraction"):
        nn.Dropout().keep = 2
    adam = nn.Adam()
    with pytest.raises(AttributeError, match="learning_rate"):
        adam.lr = 0.1
    for name, value in ("learning_rate", -1.0), ("beta_1", 1), ("iteration", 3):
        with pytest.raises(ValueError, match=name.replace("_rate", "")):
            setattr(adam, name, value)
    assert (adam.learning_rate, adam.beta_1) == (1e-3, 0.9)


@pytest.mark.parametrize("run", [ng.jit, lambda model: model], ids=["jit", "tensors"])
def test_each_kind_of_change_to_a_layer_takes_effect(run):
    scale, drop, relu = Scale(), nn.Dropout(keep=0.5).eval(), nn.Rectlinclip()
    model = nn.Sequential([scale, drop, nn.Activation(relu), norm := nn.RMSNorm(eps=0.0)])
    function = run(model)
    assert function(ones(1)).item() == 1
    norm.eps = 3.0
    assert function(ones(1)).item() == pytest.approx(0.5)
    model.layers.pop()
    for owner, name, value, expected in [
        (scale, "factor", 8.0, 4),
        (scale, "shift", 2, 5),
        (drop, "keep", 1.0, 10),
        (relu, "cutoff", 7.0, 7),
    ]:
        setattr(owner, name, value)
        assert function(ones(1)).item() == expected


def test_what_no_trace_reads_or_a_layer_keeps_for_itself_is_no_change():
    layer, x = Scale(), ng.placeholder({"G": 1})
    function, graph = ng.jit(layer), ng.transformers.make_transformer().computation(layer(x), x)
    for epoch in range(3):
        layer.epoch, layer.factor = epoch, 2.0
        function(ones(1)), function(ng.tensor(1.0)), layer(ones(3))
        assert graph([1]) == 2
    assert function.stats.traces == 2


def test_a_computation_refuses_to_run_on_an_outdated_setting(transformer):
    x, scale, sgd = ng.placeholder({"F": 2}), Scale(), nn.GradientDescentMomentum(1.0)
    drop, linear = nn.ElementDropout(keep=1), nn.Linear(1.0, 1)
    _, looped = ng.scan(lambda carry, each: (carry, scale(each)), 0.0, drop(x), "F")
    step = transformer.computation(sgd(ng.sum(linear(looped))), x)
    for owner, name in (scale, "factor"), (sgd, "learning_rate"), (drop, "keep"):
        before = getattr(owner, name)
        setattr(owner, name, 0.5)
        with pytest.raises(ValueError, match=f"{name} has changed since this graph was built"):
            step([1, 1])
        setattr(owner, name, before)
    linear.freeze()
    with pytest.raises(ValueError, match="whether 'Linear/W' is frozen"):
        step([1, 1])
    linear.unfreeze().train()
    assert step([1, 1]) == 4
    linear.keep_axes = ()
    assert transformer.computation(linear(x), x)([1, 1]) == -2


def test_a_frozen_part_neither_trains_nor_decays():
    model = nn.Sequential([nn.Affine(1.0, axes={"F": 2}).freeze(), nn.Linear(1.0, 1)])
    optimiser = nn.AdamW(0.1, wdecay=0.5)
    step = ng.jit(lambda x: optimiser(ng.sum(model(x)) + ng.sum(model.layers[0].bias.W)))

    def moved():
        before = model.state_dict()
        step(ones())
        return [not np.array_equal(x, before[key]) for key, x in model.state_dict().items()]

    model(ones())
    assert moved() == [False, False, True]
    model.unfreeze().layers[1].freeze()
    assert moved() == [True, True, False]
    model.layers[0].freeze()
    for frozen in model, copy.deepcopy(model):
        with pytest.raises(ValueError, match="all are frozen"):
            optimiser(ng.sum(frozen(ng.placeholder({"F": 2}))))


def test_inference_mode_is_for_one_model_and_jit_notices_it():
    own = nn.Sequential([ng.dropout, nn.ElementDropout()])
    other, x = nn.ElementDropout(), ones(64)
    function = ng.jit(lambda x: (own(x), other(x)))

    def drop():
        return [y.numpy().min() == 0 for y in function(x)]

    for _ in range(2):
        own.train()
        assert drop() == [True, True]
        own.eval()
        assert drop() == [False, True]
    assert function.stats.traces == 2
    assert Encoder().eval().encode(x).numpy().min() == 1
    assert own.layers[1](x).numpy().min() == 1 and not nn.Layer.inference_mode
    own.layers[1].train()
    assert set(own(x).numpy()) == {0, 2}
    with nn.Layer.inference_mode_on():
        assert drop() == [False, False]


def test_dropout_in_a_jit_method_follows_the_mode():
    class Model(nn.Layer):
        @ng.jit
        def encode(self, x):
            return ng.dropout(x, 0.5)

    model = Model()
    for mode, values in [(model.train, {0, 2}), (model.eval, {1}), (model.train, {0, 2})]:
        assert set(mode().encode(ones(64)).numpy()) == values
