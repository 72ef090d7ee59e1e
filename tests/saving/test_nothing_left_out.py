"""Saving or restoring nothing is an error, and so is a restore that would leave a layer behind."""

import numpy as np
import pytest

import ngraph_ir as ng
from ngraph_ir import nn

from .test_saver import restore, save

X = np.array([[1, 2, 6]], np.float32)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "weights.npz"


def data():
    return ng.constant(X, {"F": 1, "N": 3})


class Agent(nn.Layer):
    def __init__(self, start):
        self.body = nn.Affine(start, axes={"H": 1}, batch_norm=True)
        self.heads = {"value": nn.Linear(start, axes=())}

    def __call__(self, x, with_head=True):
        return self.heads["value"](self.body(x)) if with_head else self.body(x)

    def value(self, x):
        return self.heads["value"](self(x, with_head=False))


@pytest.mark.parametrize(
    "nothing",
    [dict, list, lambda: None, lambda: nn.Linear(1, 2).variables, lambda: ng.tanh(data())],
)
def test_a_saver_needs_state(nothing, path, reference):
    save(path, ng.variable(()), reference())
    before = path.read_bytes()
    for action in save, restore:
        with pytest.raises(ng.GraphError, match=r"(?s)no variable.*until it has been called"):
            action(path, nothing(), reference())
    assert path.read_bytes() == before


@pytest.mark.parametrize("nothing", [{}, None, 3, {"model": {}, "epoch": 3}])
def test_a_graph_needs_an_op(nothing, tmp_path):
    with pytest.raises(ng.GraphError, match="no op or tensor to save"):
        ng.save(tmp_path / "graph", nothing)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("value", [lambda: 3, lambda: np.ones(2), lambda: ng.tensor(1.0)])
def test_a_saver_refuses_values_that_are_not_state(value, path, reference):
    with pytest.raises(ng.GraphError, match=r"(?s)would leave out.*ng\.save"):
        save(path, {"w": ng.variable(()), "other": value()}, reference())
    save(path, {"w": ng.variable(()), "rate": ng.constant(1)}, reference())


@pytest.mark.parametrize("forward", [Agent.__call__, Agent.value])
@pytest.mark.parametrize("given", [dict, lambda variables: list(variables.values())])
def test_variables_stand_for_the_whole_layer(given, forward, path, reference):
    def inference(agent):
        with nn.Layer.inference_mode_on():
            return forward(agent, data())

    trained, first = Agent(2), reference()
    first.computation(forward(trained, data()))()
    save(path, given(trained.variables), first)
    fresh = Agent(0)
    y = inference(fresh)
    second = restore(path, given(fresh.variables), reference())
    assert second.get(fresh.body.batch_norm.gmean) != 0
    np.testing.assert_array_equal(second.computation(y)(), first.computation(inference(trained))())


def test_a_layer_that_is_first_called_after_setup_is_saved(path, reference):
    agent, saver = Agent(2), nn.Saver()
    agent(data(), with_head=False)
    saver.setup_save(reference(), agent.variables)
    agent(data())
    saver.save(path)
    with np.load(path) as file:
        assert file["Agent/heads/value/W"] == 2


@pytest.mark.parametrize("forward", [Agent.__call__, Agent.value])
def test_a_layer_that_has_not_been_called_is_not_left_behind(forward, path, reference):
    save(path, forward(Agent(2), data()), reference())
    fresh, transformer = Agent(0), reference()
    part = fresh(data(), with_head=False)
    with pytest.raises(ng.GraphError, match=r"holds '.*/W', but a layer here has not been called"):
        restore(path, fresh.variables, transformer)
    assert transformer.get(fresh.body.linear.W) == 0
    assert restore(path, part, transformer).get(fresh.body.linear.W) == 2


def test_nor_is_one_whose_empty_variables_are_given(path, reference):
    def layers():
        return [nn.Linear(1, axes=(), name="a"), nn.Activation(None), nn.Bias(1, name="b")]

    save(
        path, nn.Adam()(ng.sum(sum(layer(data()) for layer in layers()), out_axes=())), reference()
    )
    fresh = layers()
    fresh[0](data())
    with pytest.raises(ng.GraphError, match="holds 'b/W'"):
        restore(path, [layer.variables for layer in fresh], reference())
    fresh[2](data())
    restore(path, [layer.variables for layer in fresh], reference())


def test_state_of_a_batch_is_not_part_of_a_layer(path, reference):
    rnn = nn.Recurrent(2, 1.0, reset_cells=False)
    rnn(ng.placeholder({"F": 1, "REC": 2, "N": 3}))
    save(path, rnn.variables, reference())
    with np.load(path) as file:
        assert len(file) == len(rnn.variables)
