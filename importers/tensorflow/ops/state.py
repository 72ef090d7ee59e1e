"""Constants, variables, and the order of reads and writes.

Ops whose names begin with `_` are made by the importer. `node.after` is what a node follows.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ngraph_ir import language as ng
from ngraph_ir.importers import positional as ps
from ngraph_ir.importers.errors import ModelError
from ngraph_ir.importers.tensorflow.ops.indexing import REDUCTIONS, scattered, scattered_nd
from ngraph_ir.importers.tensorflow.ops.lists import with_each_op
from ngraph_ir.importers.tensorflow.ops.shapes import with_stated_lengths
from ngraph_ir.importers.tensorflow.registry import tf_op
from ngraph_ir.importers.tensorflow.tensors import Tensor
from ngraph_ir.importers.translation import Call
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.symbolic import differ


@tf_op("Const")
def constant(*, value: Tensor) -> Op:
    """Only one that is damaged, or far larger than its data, is not already a weight."""
    return ps.constant(value.array())


@tf_op("Identity", "ReadVariableOp", "PlaceholderWithDefault", "DeepCopy")
def identity(x: Any, *, shape: object = None) -> Any:
    return x


@tf_op("EnsureShape")
def ensure_shape(x: Op, *, shape: tuple[int | None, ...] | None) -> Op:
    pairs = zip(shape or (), ps.shape(x), strict=False)
    if shape is not None and (
        len(shape) != ps.rank(x) or any(n is not None and differ(n, own) for n, own in pairs)
    ):
        raise ModelError(f"the shape {ps.shape(x)} is not {shape}")
    return with_stated_lengths(x, shape)


@tf_op("Print")
def unprinted(x: Op, *data: Op, message: str = "", first_n: int = -1, summarize: int = 3) -> Op:
    return x


@tf_op("StopGradient")
def stop_gradient(x: Op) -> Op:
    return ng.stop_gradient(x)


@tf_op("NoOp")
def no_op(*, node: Call) -> Op:
    return ng.doall(node.after)


@tf_op("_Token")
def token(*, node: Call) -> Op:
    return ng.sequential([ng.doall(node.after), ps.constant(0, "int32")])


@tf_op("_After")
def after_writes(x: Any, *, node: Call) -> Any:
    """`x`, whose own reads are not ordered after the writes."""
    return with_each_op(x, lambda op: ng.sequential([ng.doall([op, *node.after]), op]))


@tf_op("_Read")
def read(variable: Op, *, node: Call) -> Op:
    return ng.sequential([ng.doall(node.after), variable])


@tf_op("_Unset")
def unset(*, reason: str) -> Op:
    raise ModelError(f"the variable has no value: {reason}")


@tf_op("IsVariableInitialized", "VarIsInitializedOp")
def is_initialized(variable: Op) -> Op:
    """Initializers ask this to choose between a variable and its first value, which is safe."""
    return ps.constant(False)


def _write(variable: Op, operands: list[Op], value: Op, node: Call) -> Op:
    """`value` reads the variable after what the node follows, and `operands` do not."""
    shapes = ps.shape(value), ps.shape(variable)
    if ps.rank(value) != ps.rank(variable) or any(map(differ, *shapes)):
        raise ModelError(
            f"a variable of shape {ps.shape(variable)} cannot become {ps.shape(value)}"
        )
    if not node.may_write(variable):
        raise ModelError("what it writes is no variable")
    write = ng.assign(variable, ps.like(value, variable))
    steps = [ng.doall([*operands, *node.after]), write]
    # With a value it is a call, and unordered calls on one variable all take effect. That must not
    # hold for a body, which may be translated more than once.
    return ng.sequential(steps if node.depth else [*steps, ps.constant(0, "int32")])


@tf_op("Assign", "AssignVariableOp")
def assign(variable: Op, value: Op, *, validate_shape: bool = True, node: Call) -> Op:
    return _write(variable, [value], value, node)


@tf_op("AssignAdd", "AssignAddVariableOp")
def assign_add(variable: Op, value: Op, *, node: Call) -> Op:
    return _write(variable, [value], ps.elementwise(ng.add, variable, value), node)


@tf_op("AssignSub", "AssignSubVariableOp")
def assign_sub(variable: Op, value: Op, *, node: Call) -> Op:
    return _write(variable, [value], ps.elementwise(ng.subtract, variable, value), node)


def _register_scatter(prefix: str, kind: str, scatter: Callable[..., Op]) -> None:
    @tf_op(f"{prefix}{kind}", f"Resource{prefix}{kind}")
    def entry(variable: Op, indices: Op, updates: Op, *, node: Call) -> Op:
        operands = [indices, updates]
        return _write(variable, operands, scatter(variable, indices, updates, kind), node)


for _kind in REDUCTIONS:
    _register_scatter("Scatter", _kind, scattered)
    _register_scatter("ScatterNd", _kind, scattered_nd)
