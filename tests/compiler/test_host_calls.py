"""Ops that Python computes between kernels, whatever they compute."""

from dataclasses import dataclass

import numpy as np
import pytest

import ngraph_ir as ng
from ngraph_ir.op_graph.axes import NO_AXES
from ngraph_ir.op_graph.host_call import HostCall


@dataclass(frozen=True, eq=False)
class Root(HostCall):
    def acts_along(self, op):
        return NO_AXES

    def compute(self, result, *values):
        assert values[0].flags.c_contiguous
        if (values[0] < 0).any():
            raise ng.GraphError.at_source("no root")
        np.sqrt(values[0], out=result)


def root(x):
    return ng.Op(Root(), x)


@pytest.fixture(params=["numpy", "cpu"])
def host(request):
    return ng.transformers.make_transformer_factory(request.param)()


def test_one_program_serves_all_lengths():
    x = ng.placeholder({"N": None, "F": 3})
    turned = ng.axes_with_order(x * x, ["F", "N"])
    run = ng.transformers.make_transformer().computation([root(turned) + 1, root(x)], x)
    for rows in (4, 0, 1, 5000, 4):
        value = np.random.default_rng(rows).random((rows, 3), np.float32)
        first, second = run(value)
        np.testing.assert_allclose(first, value.T + 1, 1e-6)
        np.testing.assert_allclose(second, np.sqrt(value), 1e-6)
    assert run.stats.compiles == 1
    assert "= host root(argument0)  # test_host_calls.py:" in run.ir("loops")


def test_in_a_scan_within_a_branch(host):
    x, flag = ng.placeholder({"T": None, "F": 2}, np.float64), ng.placeholder((), bool)

    def roots():
        def step(carry, item):
            return root(carry + item), root(item) + carry

        return ng.scan(step, ng.constant(np.zeros(2), {"F": 2}, np.float64), x, "T")[1]

    run = host.computation(ng.cond(flag, roots, lambda: x), x, flag)
    value, carry, expected = np.arange(10.0).reshape(5, 2), np.zeros(2), []
    for item in value:
        expected.append(np.sqrt(item) + carry)
        carry = np.sqrt(carry + item)
    np.testing.assert_allclose(run(value, True), expected)
    np.testing.assert_array_equal(run(-value, False), -value)
    assert run(value[:0], True).shape == (0, 2)


@pytest.mark.parametrize("is_constant", [False, True])
def test_it_stays_in_a_loop_that_makes_no_trip(host, is_constant):
    x, trips = ng.placeholder(()), ng.placeholder(())
    bad = ng.constant(-1.0) if is_constant else x
    total = ng.while_loop(lambda n: n < trips, lambda n: n + root(bad), ng.constant(0.0))
    run = host.computation(total, x, trips)
    assert run(-1, 0) == 0
    with pytest.raises(ng.GraphError, match="no root"):
        run(-1, 1)


@pytest.mark.parametrize("in_loop", [False, True])
def test_its_error_blames_its_line_and_changes_no_state(host, in_loop):
    x = ng.placeholder({"T": 3})
    count, last = ng.persistent_tensor((), initial_value=0), ng.persistent_tensor({"T": 3})

    def step(carry, item):
        return carry, root(item + carry)

    roots = ng.scan(step, ng.constant(0.0), x, "T")[1] if in_loop else root(x)
    run = host.computation([ng.assign(count, count + 1), ng.assign(last, roots)], x)
    run([1, 4, 9])
    with pytest.raises(ng.GraphError, match=r"no root\n  test_host_calls.py:\d+  return ng.Op"):
        run([1, -4, 16])
    assert (host.get(count), host.get(last).tolist()) == (1, [1, 2, 3])


def test_a_profile_and_its_picture_show_it():
    x = ng.placeholder({"T": 3})
    last, _ = ng.scan(lambda total, x: (root(total + x), None), ng.constant(0.0), x, "T")
    run = ng.transformers.make_transformer().computation(last + 1, x)
    profile = run.profile([1, 2, 3], calls=2)
    (timed,) = [each for each in profile.kernels if each.description == "host root"]
    assert (timed.launches, timed.seconds > 0) == (3, True)
    assert sum(profile.kernels[event.kernel] is timed for event in profile._events) == 3
    assert "host root" in ng.visualize(run, profile=profile)._page()
