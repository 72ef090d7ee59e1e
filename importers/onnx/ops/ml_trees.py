"""The tree ensembles of `ai.onnx.ml`: from their lists of attributes to a forest."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ngraph_ir import language as ng
from ngraph_ir.importers.errors import ModelError, UnsupportedError
from ngraph_ir.importers.onnx import forests, scores
from ngraph_ir.importers.onnx.forests import AGGREGATES, TESTS, Branches, Leaves
from ngraph_ir.importers.onnx.registry import onnx_op
from ngraph_ir.importers.onnx.scores import SCORE, ml_op, table
from ngraph_ir.importers.registry import choose
from ngraph_ir.importers.stand_ins import Labels
from ngraph_ir.op_graph.dtypes import FLOAT32, FLOAT64, INT64, Array
from ngraph_ir.op_graph.op import Op

_MEMBER = len(TESTS)
# Hit rates are only a hint at speed.
_NODES = """treeids nodeids featureids modes values values_as_tensor truenodeids falsenodeids
    missing_value_tracks_true hitrates hitrates_as_tensor"""
_WEIGHTS = "treeids nodeids ids weights weights_as_tensor"


def _list_names(prefix: str) -> list[str]:
    return [
        *(f"nodes_{name}" for name in _NODES.split()),
        *(f"{prefix}_{name}" for name in _WEIGHTS.split()),
        *("base_values", "base_values_as_tensor"),
    ]


def _floats(lists: Mapping[str, Any], name: str) -> Array:
    tensor = lists.get(f"{name}_as_tensor")
    return np.array(lists.get(name, ()), FLOAT32) if tensor is None else tensor.ravel()


def _flags(values: Sequence[int], count: int) -> Array:
    return np.array(values, bool) if len(values) else np.zeros(count, bool)


def _read(lists: Mapping[str, Any], prefix: str, count: int) -> tuple[Array, Branches, Leaves]:
    """Nodes are named by a tree and an id, and each tree's first node is its root."""

    def ints(name: str) -> Array:
        return np.array(lists.get(name, ()), INT64)

    trees, ids, modes = ints("nodes_treeids"), ints("nodes_nodeids"), lists.get("nodes_modes", ())
    if not 0 < len(trees) == len(ids) == len(modes):
        raise ModelError("its lists of the nodes are empty, or differ in length")
    numbers = {name: number for number, name in enumerate(TESTS)} | {"LEAF": -1}
    for mode in set(modes):
        choose("nodes_modes", mode, numbers)
    tests = np.array([numbers[mode] for mode in modes])
    is_inner = tests >= 0
    places = np.where(is_inner, np.cumsum(is_inner) - 1, -np.cumsum(~is_inner, dtype=INT64))
    order = np.argsort(trees << 32 | ids)
    keys = (trees << 32 | ids)[order]
    if (keys[1:] == keys[:-1]).any():
        raise ModelError("two of its nodes have the same tree and id")

    def find(own_trees: Array, own_ids: Array) -> Array:
        wanted = order[np.searchsorted(keys, own_trees << 32 | own_ids).clip(max=len(keys) - 1)]
        if (trees[wanted] != own_trees).any() or (ids[wanted] != own_ids).any():
            raise ModelError("it names a node that does not exist")
        return places[wanted]

    branches = Branches(
        ints("nodes_featureids")[is_inner],
        tests[is_inner],
        _floats(lists, "nodes_values")[is_inner],
        _flags(lists.get("nodes_missing_value_tracks_true", ()), len(ids))[is_inner],
        find(trees[is_inner], ints("nodes_truenodeids")[is_inner]),
        find(trees[is_inner], ints("nodes_falsenodeids")[is_inner]),
    )
    # Older exporters gave weights to inner nodes too, where they have no effect.
    owners = find(ints(f"{prefix}_treeids"), ints(f"{prefix}_nodeids"))
    weights = owners, ints(f"{prefix}_ids"), _floats(lists, f"{prefix}_weights")
    owners, targets, values = (each[owners < 0] for each in weights)
    roots = places[np.unique(trees, return_index=True)[1]]
    return roots, branches, Leaves(int((~is_inner).sum()), count, ~owners, targets, values)


def _with_base(values: Op, base: Array) -> Op:
    if len(base) not in (0, values.axes[SCORE]._length):
        raise ModelError(f"it has {len(base)} base values for {values.axes[SCORE]._length} scores")
    return values + table(base, FLOAT64, SCORE) if len(base) else values


@onnx_op("ai.onnx.ml.TreeEnsembleRegressor", attributes=_list_names("target"))
def tree_ensemble_regressor(
    x: Op,
    *,
    aggregate_function: str = "SUM",
    n_targets: int,
    post_transform: str = "NONE",
    **lists: Any,
) -> Op:
    how = choose("aggregate_function", aggregate_function, AGGREGATES)
    values = forests.evaluate(scores.rows_of(x), *_read(lists, "target", n_targets), how)
    return scores.finished(_with_base(values, _floats(lists, "base_values")), post_transform, x)


@onnx_op("ai.onnx.ml.TreeEnsembleClassifier", attributes=_list_names("class"))
def tree_ensemble_classifier(
    x: Op,
    *,
    classlabels_int64s: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    post_transform: str = "NONE",
    **lists: Any,
) -> tuple[Op | Labels, Op]:
    """Of two classes, exporters weigh only the first, and mean the second by that.

    If no such weight is negative, their sum is a probability.
    """
    labels = scores.class_labels(classlabels_int64s, classlabels_strings)
    roots, branches, leaves = _read(lists, "class", len(labels))
    base = _floats(lists, "base_values")
    is_single = len(labels) == 2 and len(np.unique(leaves.targets)) == 1
    if is_single and (leaves.targets.any() or len(base) > 1):
        raise UnsupportedError(
            "one score for two classes is ambiguous, unless its class_ids are 0 and it has at "
            "most one of base_values"
        )
    leaves = replace(leaves, scores=1) if is_single else leaves
    values = forests.evaluate(scores.rows_of(x), roots, branches, leaves, AGGREGATES["SUM"])
    values = ng.cast(_with_base(values, base), FLOAT32)
    if is_single:
        values = scores.for_both_classes(values, post_transform, bool((leaves.weights >= 0).all()))
    return scores.best_label(values, labels, x), scores.finished(values, post_transform, x)


def _without_sets(branches: Branches, members: Array | None) -> Branches:
    """A test against a set becomes a chain of tests for equality. Each set ends in a NaN."""
    heads = np.flatnonzero(branches.tests == _MEMBER)
    if not len(heads):
        return branches
    values = np.zeros(0) if members is None else members.ravel()
    is_end = np.isnan(values)
    if is_end.sum() != len(heads) or not is_end[-1]:
        raise ModelError(f"membership_values must have {len(heads)} sets, each ended by NaN")
    # Each value, and each end, gets a new node. A head passes on to its first one.
    owners, first = heads[np.cumsum(is_end) - is_end], len(branches.tests)
    lists = {name: np.append(each, each[owners]) for name, each in vars(branches).items()}
    lists["tests"][heads] = lists["tests"][first:] = list(TESTS).index("BRANCH_EQ")
    lists["thresholds"][heads], lists["thresholds"][first:] = np.nan, values
    lists["if_false"][heads] = first + np.append(0, np.flatnonzero(is_end)[:-1] + 1)
    lists["if_false"][first:][~is_end] = first + np.flatnonzero(~is_end) + 1
    return Branches(**lists)


@ml_op("TreeEnsemble", since=5)
def tree_ensemble(
    x: Op,
    *,
    aggregate_function: int = 1,
    leaf_targetids: Sequence[int],
    leaf_weights: Array,
    membership_values: Array | None = None,
    n_targets: int,
    nodes_falseleafs: Sequence[int],
    nodes_falsenodeids: Sequence[int],
    nodes_featureids: Sequence[int],
    nodes_hitrates: Array | None = None,
    nodes_missing_value_tracks_true: Sequence[int] = (),
    nodes_modes: Array,
    nodes_splits: Array,
    nodes_trueleafs: Sequence[int],
    nodes_truenodeids: Sequence[int],
    post_transform: int = 0,
    tree_roots: Sequence[int],
) -> Op:
    def children(ids: Sequence[int], are_leaves: Sequence[int]) -> Array:
        if min(ids, default=0) < 0 or len(ids) != len(are_leaves):
            raise ModelError("it names a node that does not exist")
        return np.where(are_leaves, ~np.array(ids, INT64), ids)

    branches = Branches(
        np.array(nodes_featureids),
        nodes_modes,
        nodes_splits,
        _flags(nodes_missing_value_tracks_true, len(nodes_modes)),
        children(nodes_truenodeids, nodes_trueleafs),
        children(nodes_falsenodeids, nodes_falseleafs),
    )
    count = len(leaf_weights)
    leaves = Leaves(count, n_targets, np.arange(count), np.array(leaf_targetids), leaf_weights)
    how = choose("aggregate_function", aggregate_function, dict(enumerate(AGGREGATES.values())))
    transform = choose("post_transform", post_transform, dict(enumerate(scores.POST_TRANSFORMS)))
    roots = children(tree_roots, [0] * len(tree_roots))
    branches = _without_sets(branches, membership_values)
    values = forests.evaluate(scores.rows_of(x), roots, branches, leaves, how)
    return scores.finished(values, transform, x, x.dtype)
