"""Ops that raise as a graph runs, or as it is differentiated."""

import numpy as np
import pytest

import ngraph_ir as ng
from ngraph_ir.op_graph.errors import CheckError
from ngraph_ir.op_graph.ops.checks import NoDerivative, assertion, required


@pytest.fixture(params=["numpy", "cpu"])
def transformer(request):
    return ng.transformers.make_transformer_factory(request.param)()


def positive(x):
    return required(x, x > 0, "it is not positive")


def test_a_failed_requirement_raises_and_writes_nothing(transformer):
    x, total = ng.placeholder({"N": None}), ng.variable((), initial_value=0)
    add = transformer.computation(ng.assign(total, total + ng.sum(positive(x), out_axes=())), x)
    add([1, 2])
    add(np.zeros(0))
    with pytest.raises(CheckError, match="it is not positive"):
        add([1, -2])
    assert transformer.get(total) == 3


def test_a_gradient_is_checked_too(transformer):
    x = ng.placeholder({"F": 2})
    slope = transformer.computation(ng.deriv(ng.sum(3 * positive(x), out_axes=()), x), x)
    assert slope([1, 2]).tolist() == [3, 3]
    with pytest.raises(CheckError):
        slope([1, 0])


def test_only_the_branch_that_is_taken_checks(transformer):
    x = ng.placeholder(())
    never = ng.constant(np.array(False), dtype=bool)
    run = transformer.computation(ng.cond(x, lambda: x, lambda: required(x, never, "zero")), x)
    assert run(2) == 2
    with pytest.raises(CheckError, match="zero"):
        run(0)


def test_each_trip_of_a_loop_checks(transformer):
    x = ng.placeholder({"T": 3})
    last, _ = ng.scan(lambda s, item: (s + positive(item), s), ng.constant(0.0), x, "T")
    run = transformer.computation(last, x)
    assert run([1, 2, 3]) == 6
    with pytest.raises(CheckError):
        run([1, -2, 3])


def test_an_assertion_runs_wherever_it_is_listed(transformer, tmp_path):
    x, limit = ng.placeholder({"T": 3}), ng.placeholder(())

    def step(total, item):
        return ng.sequential([assertion(item < limit, "too large"), total + item]), None

    total = ng.scan(step, 0.0, x, "T")[0]
    unused = ng.sequential([total, limit + 1])
    ng.save(tmp_path / "graph", ng.computation(unused, x, limit))
    both = [ng.substitute(unused, {x: x * scale}) for scale in (1, 0)]
    for run in (
        transformer.computation(unused, x, limit),
        lambda *values: transformer.computation(both, x, limit)(*values)[0],
        ng.load(tmp_path / "graph"),
    ):
        assert run([1, 2, 3], 4) == 5
        with pytest.raises(CheckError, match="too large"):
            run([1, 4, 3], 4)


def test_a_derivative_is_refused_only_where_it_passes_through(transformer):
    x, w = ng.placeholder(()), ng.placeholder(())
    y = w * ng.Op(NoDerivative("not this way"), x, ng.constant(3.0))
    assert transformer.computation(ng.deriv(y, w), x, w)(1, 2) == 3
    with pytest.raises(ng.GraphError, match="not this way"):
        ng.deriv(y, x)
