"""What `acts_along` promises holds for every op of the table's graphs and of their gradients."""

import numpy as np
import pytest

import ngraph_ir as ng
from ngraph_ir.op_graph.batching import batched, can_batch
from ngraph_ir.op_graph.control.body import Body
from ngraph_ir.op_graph.ops.leaves import Constant
from ngraph_ir.op_graph.ops.sparse import SparseDot
from ngraph_ir.transformers.passes.purify import purify

from .harness import SHORT, Case
from .records import RECORDS

BATCH = ng.make_axis(2, "batch")


def constant(value, axes):
    return ng.Op(Constant(np.asarray(value), axes))


def value_of(op):
    return Body((), (op,)).evaluate([])[0]


def ops_with_values(record, sample):
    """Each op that makes the promise, with two different sets of values for its arguments."""
    dtype = np.float32 if np.float32 in record.dtypes else record.dtypes[0]
    case = Case(record, sample, dtype, SHORT)
    floats = [x for x in case.inputs if x.dtype.kind == "f"]
    results = [case.result, *ng.deriv(ng.squared_L2(case.result, out_axes=()), floats)]
    key = ng.persistent_tensor((), np.uint64)
    graph = purify(results, case.inputs, lambda: key).graph
    if any(op._counts for op in graph.ops()):
        return []  # Two sets of values would have different lengths, and so make no batch.
    ops = [op for op in graph.ops() if can_batch(op)]
    body = Body((*graph.arguments, *graph.state), tuple(x for op in ops for x in op.args))
    rng, state = np.random.default_rng(0), [np.ones(x.axes.lengths, x.dtype) for x in graph.state]
    first, second = (iter(body.evaluate([*case.values(rng), *state])) for _ in range(2))
    return [(op, [(next(first), next(second)) for _ in op.args]) for op in ops]


@pytest.mark.parametrize("record", RECORDS, ids=lambda record: record.name)
def test_a_batched_op_equals_a_loop(record):
    for sample in record.samples:
        with np.errstate(all="ignore"):
            for op, pairs in ops_with_values(record, sample):
                for varying in range(len(op.args)):
                    check_batch(op, pairs, varying)


def check_batch(op, pairs, varying):
    if isinstance(op._primitive, SparseDot) and varying == 0:
        return  # A loop cannot change the matrix.
    args = [constant(pair[0], x.axes) for x, pair in zip(op.args, pairs, strict=True)]
    args[varying] = constant(np.stack(pairs[varying]), BATCH + op.args[varying].axes)
    loop = [
        op._primitive.reference(op, *(pair[trip * (i == varying)] for i, pair in enumerate(pairs)))
        for trip in range(2)
    ]
    actual = value_of(batched(op, args, BATCH))
    np.testing.assert_allclose(actual, np.stack(loop), 1e-5, 1e-5, err_msg=repr(op))
