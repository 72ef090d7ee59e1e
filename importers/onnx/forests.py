"""Decision trees as tables. All rows go down a block of trees together, one level at a time."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ngraph_ir import language as ng
from ngraph_ir.importers import limits
from ngraph_ir.importers import positional as ps
from ngraph_ir.importers.errors import ModelError
from ngraph_ir.importers.onnx.scores import FEATURE, ROW, SCORE, table
from ngraph_ir.importers.tables import take_nearest
from ngraph_ir.op_graph.axes import Axes, Axis
from ngraph_ir.op_graph.dtypes import BOOL, FLOAT64, INT32, INT64, Array
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.checks import required
from ngraph_ir.op_graph.symbolic import ceil_div

# In the order of their numbers in TreeEnsemble.
TESTS: dict[str, Callable[[Op, Op], Op]] = {
    "BRANCH_LEQ": ng.less_equal,
    "BRANCH_LT": ng.less,
    "BRANCH_GTE": ng.greater_equal,
    "BRANCH_GT": ng.greater,
    "BRANCH_EQ": ng.equal,
    "BRANCH_NEQ": ng.not_equal,
}
# Memory grows with the rows times this, and not with the number of trees.
_BLOCK = 16
_NODE, _LEAF, _TREE = "POS_node", "POS_leaf", "POS_tree"


class Aggregate(NamedTuple):
    """How the trees' values become one. A tree without a value for a score gives `neutral`."""

    neutral: float
    of_arrays: np.ufunc
    of_two: Callable[[Op, Op], Op]
    over_axis: Callable[[Op, str], Op]
    is_mean: bool = False


# In the order of their numbers in TreeEnsemble.
AGGREGATES = {
    "AVERAGE": Aggregate(0, np.add, ng.add, ng.sum, is_mean=True),
    "SUM": Aggregate(0, np.add, ng.add, ng.sum),
    "MIN": Aggregate(np.inf, np.minimum, ng.minimum, ng.min),
    "MAX": Aggregate(-np.inf, np.maximum, ng.maximum, ng.max),
}


@dataclass(frozen=True)
class Branches:
    """The inner nodes. A child is the position of another, or `~leaf` for a leaf."""

    features: Array
    tests: Array
    thresholds: Array
    is_nan_true: Array
    if_true: Array
    if_false: Array


@dataclass(frozen=True)
class Leaves:
    """There are `count`. Each of `weights` belongs to one of them, and to one of the `scores`."""

    count: int
    scores: int
    owners: Array
    targets: Array
    weights: Array


def evaluate(rows: Op, roots: Array, branches: Branches, leaves: Leaves, how: Aggregate) -> Op:
    """The scores of each row, in float64, so that equal sums tie whatever their order."""
    _require_sound(roots, branches, leaves)
    needed, given = int(branches.features.max(initial=-1)) + 1, ps.shape(rows)[1]
    problem = f"the trees read {needed} features, and the rows have fewer"
    if not isinstance(given, int):
        rows = required(rows, ps.length_op(given) >= needed, problem)
    elif given < needed:
        raise ModelError(problem)
    descend, values_of = _descent(rows, branches), _leaf_values(leaves, how)
    blocks = ceil_div(len(roots), _BLOCK)
    size = ceil_div(len(roots), blocks)
    # The last block is filled with trees that are one leaf without weights.
    filled = np.append(roots, [~leaves.count] * (int(blocks * size) - len(roots)))

    def add_block(total: Op, own: Op) -> tuple[Op, None]:
        values = ng.cast(values_of(-1 - descend(own)), FLOAT64)
        return how.of_two(total, how.over_axis(values, _TREE)), None

    axes = Axes([rows.axes[ROW], Axis(leaves.scores, SCORE)])
    start = ng.broadcast(ps.constant(how.neutral, FLOAT64), axes)
    by_block = table(filled.reshape(int(blocks), -1), INT32, "POS_block", _TREE)
    total = ng.scan(add_block, start, by_block, "POS_block")[0]
    total = ng.where(ng.equal(total, how.neutral), 0, total) if how.neutral else total
    return total / len(roots) if how.is_mean else total


def _descent(rows: Op, branches: Branches) -> Callable[[Op], Op]:
    """From roots to `~leaf` for each of them and each row."""
    if not len(branches.tests):
        return lambda roots: ng.broadcast(roots, roots.axes + rows.axes[ROW])
    # What one step reads lies together.
    fields = [branches.features, branches.if_true, branches.if_false]
    links = table(np.stack(fields, 1), INT32, _NODE, "POS_field")
    thresholds = table(branches.thresholds, branches.thresholds.dtype, _NODE)
    used = np.unique(branches.tests)

    def step(node: Op) -> Op:
        def own(values: Op) -> Op:
            return take_nearest(values, values.axes[_NODE], node)

        value, threshold = take_nearest(rows, rows.axes[FEATURE], own(links[:, 0])), own(thresholds)
        outcomes = [list(TESTS.values())[test](value, threshold) for test in used]
        if len(used) > 1:
            test = own(table(branches.tests, np.uint8, _NODE))
            outcomes = [
                each & ng.equal(test, int(n)) for each, n in zip(outcomes, used, strict=True)
            ]
        if branches.is_nan_true.any():
            outcomes.append(ng.isnan(value) & own(table(branches.is_nan_true, BOOL, _NODE)))
        holds = functools.reduce(ng.logical_or, outcomes)
        return ng.where(node < 0, node, ng.where(holds, own(links[:, 1]), own(links[:, 2])))

    def descend(roots: Op) -> Op:
        start = ng.broadcast(roots, roots.axes + rows.axes[ROW])
        return ng.while_loop(lambda node: ng.sum(node >= 0, out_axes=()) > 0, step, start)

    return descend


def _leaf_values(leaves: Leaves, how: Aggregate) -> Callable[[Op], Op]:
    """From leaves to what they give to each score."""
    dtype, axis = leaves.weights.dtype, Axis(leaves.count + 1, _LEAF)
    if leaves.scores == 1 or np.bincount(leaves.owners).max(initial=0) > 1:
        limits.require_size([leaves.count, leaves.scores], dtype, "its table of leaves")
        dense = np.full((leaves.count + 1, leaves.scores), how.neutral, dtype)
        how.of_arrays.at(dense, (leaves.owners, leaves.targets), leaves.weights)
        return functools.partial(take_nearest, table(dense, dtype, _LEAF, SCORE), axis)
    # In boosting each leaf serves one class, so a dense table would be all but empty.
    targets, weights = np.full(leaves.count + 1, -1), np.zeros(leaves.count + 1, dtype)
    targets[leaves.owners], weights[leaves.owners] = leaves.targets, leaves.weights

    def spread(leaf: Op) -> Op:
        target = take_nearest(table(targets, INT32, _LEAF), axis, leaf)
        weight = take_nearest(table(weights, dtype, _LEAF), axis, leaf)
        return ng.where(
            ng.equal(target, ng.arange(Axis(leaves.scores, SCORE))), weight, how.neutral
        )

    return spread


def _require_sound(roots: Array, branches: Branches, leaves: Leaves) -> None:
    count = len(branches.tests)
    if not len(roots) or leaves.scores < 1:
        raise ModelError("it has no trees, or no targets")
    limits.require_size([leaves.scores], FLOAT64, "a row of scores")
    if {each.shape for each in vars(branches).values()} != {(count,)}:
        raise ModelError("its lists of the nodes differ in length")
    if not leaves.owners.shape == leaves.targets.shape == leaves.weights.shape:
        raise ModelError("its lists of the weights differ in length")
    children = np.stack([branches.if_true, branches.if_false], 1)
    for what, values, low, high in [
        ("node", np.append(roots, children), -leaves.count, count),
        ("mode", branches.tests, 0, len(TESTS)),
        ("feature", branches.features, 0, 2**31),
        ("target", leaves.targets, 0, leaves.scores),
    ]:
        if ((values < low) | (values >= high)).any():
            raise ModelError(f"it names a {what} that does not exist")
    # Nodes that nothing leads to are taken away, until only cycles are left.
    parents = np.bincount(children[children >= 0], minlength=count).astype(INT64)
    free = np.flatnonzero(parents == 0)
    while len(free):
        below = children[free][children[free] >= 0]
        np.subtract.at(parents, below, 1)
        free = np.unique(below[parents[below] == 0])
    if parents.any():
        raise ModelError("its trees have a cycle")
