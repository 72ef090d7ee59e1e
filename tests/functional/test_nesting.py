"""A `jit` function gives the same inside another as alone, or is refused."""

import copy
import pickle

import numpy as np
import pytest

import ngraph_ir as ng
from ngraph_ir import nn

ONE = ng.tensor(1.0)


def test_a_step_on_an_argument_leaves_the_caller_s_tensor_alone():
    sgd = nn.GradientDescentMomentum(0.25)
    step = ng.jit(lambda p: (sgd(p**2, [p]), p)[1])

    def outer(p):
        return step(p), step(p), p + 0

    for function in outer, ng.jit(outer):
        assert [each.item() for each in function(ONE)] == [0.5, 0.5, 1]
    with pytest.raises(ng.GraphError, match="would be lost"):
        ng.jit(lambda p: ng.jit(lambda q: sgd(q**2, [q]))(p))(ONE)
    with pytest.raises(TypeError, match="trains variables and tensors"):
        ng.jit(lambda p: (sgd(p[0] * p[1], p), p))([ONE, 2.0])


def test_steps_on_an_argument_can_be_chained():
    def results(wrap):
        sgd = nn.GradientDescentMomentum(0.25, 0.9)
        step, look = ng.jit(lambda p: (sgd(p**2, [p]), p)[1]), ng.jit(lambda p: 2 * p)
        chained = wrap(lambda p: (look(step(step(p))), p + 0))
        return [each.item() for _ in range(2) for each in chained(ONE)]

    assert results(ng.jit) == pytest.approx(results(lambda function: function))


def test_a_function_with_weights_of_its_own_does_not_take_the_caller_s():
    w, own = ng.variable((), initial_value=1), ng.transformers.make_transformer()
    own.set(w, 3)
    scaled = ng.jit(lambda x: w * x, transformer=own)
    assert ng.jit(lambda x: scaled(x) + 1, transformer=own)(ONE).item() == 4
    for outer in ng.jit, ng.grad:
        with pytest.raises(ng.GraphError, match="a transformer of its own"):
            outer(lambda x: scaled(x) + 1)(ONE)


def test_state_is_not_copied_while_tracing():
    w = ng.variable(())
    with pytest.raises(ng.GraphError, match="copy it outside"):
        ng.jit(lambda: copy.deepcopy(w) + 1)()


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_of_a_random_op_keeps_its_draw(clone):
    noise = ng.normal({"F": 3}, 0, 1)
    drawn = noise * ONE
    np.testing.assert_array_equal(clone(noise) * ONE, drawn)
