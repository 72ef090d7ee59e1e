"""What the compiler makes of loops: which work stays in them, and how much memory they take."""

import math

import numpy as np
import pytest

import ngraph_ir as ng
from ngraph_ir.transformers.loops.instructions import Product
from ngraph_ir.transformers.loops.plan import Label, Launch, Next
from ngraph_ir.transformers.loops.planner import make_plan
from ngraph_ir.transformers.loops.statements import Kind
from ngraph_ir.transformers.machine import TYPICAL_CPU
from ngraph_ir.transformers.passes.purify import purify
from ngraph_ir.transformers.passes.simplify import simplify
from ngraph_ir.transformers.passes.verify import verified


def plan_of(results):
    parameters = list(dict.fromkeys(x for result in results for x in result.placeholders()))
    key = ng.persistent_tensor((), np.uint64)
    return make_plan(
        verified(simplify(purify(results, parameters, lambda: key).graph), "test"), TYPICAL_CPU
    )


def kernels_in_loops(plan):
    """For each scan, the kernels of one trip."""
    starts = {step: at for at, step in enumerate(plan.steps) if isinstance(step, Label)}
    return [
        [each.kernel for each in plan.steps[starts[step.label] : end] if isinstance(each, Launch)]
        for end, step in enumerate(plan.steps)
        if isinstance(step, Next)
    ]


def products(kernels):
    return [kernel for kernel in kernels if kernel.kind is Kind.CONTRACT]


def total(x):
    return ng.sum(x, out_axes=())


def language_model(trips, batch, wrap=lambda step: step):
    """A training step whose every product, and its look-up, is written inside the loop."""
    tokens = ng.placeholder({"T": trips, **({"N": batch} if batch else {})}, np.int32)
    shapes = {"V": 50, "F": 12}, {"H": 32, "F": 12}, {"H": 32, "G": 32}, {"H": 32, "V": 50}
    weights = table, w, u, out = [ng.variable(shape) for shape in shapes]

    def step(h, token):
        x = ng.take(table, "V", token)
        h = ng.tanh(ng.dot(w * 2, x) + ng.dot(u, ng.rename(h, {"H": "G"})))
        return h, ng.log_softmax(ng.dot(out, h), "V")

    start = ng.constant(0, {"H": 32, **({"N": batch} if batch else {})})
    cost = total(ng.scan(wrap(step), start, tokens, "T")[1])
    return [cost, *ng.deriv(cost, weights)]


def test_only_the_recurrent_product_stays_in_each_loop():
    plan = plan_of(language_model(10, 16))
    forward, backward = kernels_in_loops(plan)
    assert [math.prod(k.extents) for k in products(forward + backward)] == [32 * 32 * 16] * 2
    assert max(math.prod(k.outer) for k in forward + backward) == 32 * 16


def test_products_with_single_vectors_become_matrix_products():
    plan = plan_of(language_model(10, None))
    sizes = [math.prod(k.extents) for k in products(step.kernel for step in plan.launches())]
    assert sorted(sizes) == [10 * 32 * 12] * 3 + [10 * 32 * 32] + [10 * 32 * 50] * 3


def test_the_plan_does_not_grow_with_the_trips():
    short, long = (plan_of(language_model(trips, 4)) for trips in (10, 1000))
    assert kernels_in_loops(short) == kernels_in_loops(long)
    assert len(long.steps) <= len(short.steps) + 3  # Long sums are done in parts.


def test_weights_are_transposed_before_a_loop_with_a_small_batch():
    for (product,) in map(products, kernels_in_loops(plan_of(language_model(10, 3)))):
        loads = product.find(Product)[1].args
        assert product.outer == (3, 32)
        assert (0, 1, 32) in [product.access(load).strides for load in loads]


def test_a_loop_that_saves_memory_keeps_its_product():
    queries, keys = ng.placeholder({"T": 512, "Q": 64, "D": 8}), ng.placeholder({"K": 4096, "D": 8})
    _, best = ng.scan(lambda _, q: (None, ng.max(ng.dot(q, keys), "K")), None, queries, "T")
    one_trip = 64 * 4096 * 4
    assert plan_of([best]).arena_bytes < 3 * one_trip


@pytest.mark.parametrize("is_conditional", [False, True])
def test_put_and_its_gradient_touch_one_row_on_each_trip(is_conditional):
    memory, rows = ng.placeholder({"M": 1000, "H": 8}), ng.placeholder({"T": 20}, np.int32)

    def advance(memory, row):
        return ng.put(memory, "M", row, ng.sin(ng.take(memory, "M", row - 1)))

    def step(memory, row):
        if is_conditional:
            return ng.cond(row > 0, advance, lambda memory, _: memory, memory, row), None
        return advance(memory, row), None

    last, _ = ng.scan(step, memory, rows, "T")
    loops = kernels_in_loops(plan_of([last] if is_conditional else [ng.deriv(last, memory, last)]))
    assert len(loops) == 2 - is_conditional
    assert max(math.prod(kernel.extents) for loop in loops for kernel in loop) == 8


def test_checkpoints_keep_only_the_inputs_of_the_blocks():
    x = ng.placeholder({"N": 512, "H": 16})

    def arena_bytes(wrap):
        weights = [ng.variable({"H": 16, "G": 256}) for _ in range(12)]
        h = x
        for w in weights:
            h = wrap(lambda h, w: h + ng.dot(ng.tanh(ng.dot(h, w)), w))(h, w)
        return plan_of(ng.deriv(total(h * h), weights)).arena_bytes

    hidden_bytes = 512 * 256 * 4
    assert arena_bytes(lambda block: block) > 12 * hidden_bytes
    # One block's backward pass has three hidden values, beside the small inputs of all twelve.
    assert arena_bytes(ng.checkpoint) < 5 * hidden_bytes


def test_a_checkpointed_step_stacks_only_its_carry():
    h0, w = ng.placeholder({"N": 64, "H": 4}), ng.variable({"H": 4, "G": 256})

    def step(h, _):
        return ng.dot(ng.tanh(ng.dot(h, w)), w), None

    last, _ = ng.scan(ng.checkpoint(step), h0, None, ng.make_axis(100))
    assert plan_of([ng.deriv(total(last), w)]).arena_bytes < 8 * 64 * 256 * 4
