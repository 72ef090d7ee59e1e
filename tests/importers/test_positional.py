"""The positional layer against NumPy, with lengths fixed and with lengths free."""

import numpy as np
import pytest

import ngraph_ir as ng
from ngraph_ir.importers import positional as ps
from ngraph_ir.importers.evaluation import known_lengths
from ngraph_ir.op_graph.origin import current_origin
from ngraph_ir.transformers import make_transformer_factory

X = np.random.default_rng(0).normal(size=(4, 5, 6)).astype(np.float32)
ROWS = np.array([[3], [0], [3]])


def scattered(x, combine):
    result = x.copy()
    for (row,), update in zip(ROWS, x[:3], strict=True):
        result[row] = combine(result[row], update)
    return result


def scatter(reduction):
    return lambda x, n, t: ps.scatter_nd(x, ps.constant(ROWS), ps.index(x, [slice(3)]), reduction)


CASES = {
    "merge": (lambda x, n, t: ps.reshape(x, [-1, 6]), X.reshape(-1, 6)),
    "split": (lambda x, n, t: ps.reshape(x, [n, 1, t, -1, 2]), X.reshape(4, 1, 5, 3, 2)),
    "regroup": (lambda x, n, t: ps.reshape(x, [t, 3, -1]), X.reshape(5, 3, 8)),
    "index": (lambda x, n, t: ps.index(x, [n - 1, None, ..., slice(1, t)]), X[3, None, ..., 1:5]),
    "backwards": (lambda x, n, t: ps.slice_along(x, 2, n, None, -2), X[:, :, 4::-2]),
    "suffix": (lambda x, n, t: ps.slice_along(x, 2, -n, 2**63 - 1), X[:, :, -4:]),
    "tile": (lambda x, n, t: ps.tile(x, [1, 2, n]), np.tile(X, [1, 2, 4])),
    "expand": (
        lambda x, n, t: ps.expand(ps.reduce(ng.sum, x, 1, True), [2, 1, n, 1]),
        np.broadcast_to(X.sum(1, keepdims=True), (2, 4, 4, 6)),
    ),
    "attend": (lambda x, n, t: ps.matmul(x, x, transpose_b=True), X @ X.swapaxes(1, 2)),
    "vector": (lambda x, n, t: ps.matmul(x, ps.index(x, [0, 0])), X @ X[0, 0]),
    "einsum": (lambda x, n, t: ps.einsum("...td,...sd", [x, x]), np.einsum("...td,...sd", X, X)),
    "outer": (
        lambda x, n, t: ps.elementwise(ng.add, ps.unsqueeze(x, 1), ps.unsqueeze(x, 2)),
        X[:, None] + X[:, :, None],
    ),
    "wrap": (
        lambda x, n, t: ps.pad(x, [(0, 0), (2, 1), (-1, 0)], "wrap"),
        np.pad(X[..., 1:], [(0, 0), (2, 1), (0, 0)], "wrap"),
    ),
    "free pad": (
        lambda x, n, t: ps.pad(x, [(0, 0), (0, n), (1, 0)]),
        np.pad(X, [(0, 0), (0, 4), (1, 0)]),
    ),
    "stack": (
        lambda x, n, t: ps.stack(ps.split(x, 1, [t - 4, 3, 1])[::2], -1),
        np.stack([X[:, :1], X[:, 4:]], -1),
    ),
    "cumsum": (
        lambda x, n, t: ps.cumsum(x, 1, exclusive=True, reverse=True),
        X[:, ::-1].cumsum(1)[:, ::-1] - X,
    ),
    "top": (lambda x, n, t: ps.top_k(x, 2, 1, largest=False)[0], np.sort(X, 1)[:, :2]),
    "gather": (lambda x, n, t: ps.gather_nd(x, ps.constant([[1, -1], [0, 2]])), X[[1, 0], [-1, 2]]),
    "overwrite": (scatter("none"), scattered(X, lambda old, new: new)),
    "greatest": (scatter("max"), scattered(X, np.maximum)),
    "add": (scatter("add"), scattered(X, np.add)),
}


@pytest.mark.parametrize("is_free", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_agrees_with_numpy(case, is_free):
    build, expected = CASES[case]
    x = ng.placeholder({"N": None if is_free else 4, "T": None if is_free else 5, "POS_0": 6})
    with current_origin():  # As a node is translated.
        result = build(x, *ps.shape(x)[:2])
    actual = make_transformer_factory("numpy")().computation(result, x)(X)
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5, strict=True)


def test_shape_arithmetic_gives_back_the_free_axes():
    x = ng.placeholder({"N": None, "T": None, "POS_0": 6})
    lengths = ps.shape_op(x)
    rows = ps.reshape(x, [-1, 6])
    batch = ps.elementwise(ps.truncated_divide, ps.shape_op(rows)[:1], lengths[1:2])
    target = ps.concat([batch, ps.constant([-1, 2, 3])], 0)
    heads = ps.reshape(rows, known_lengths(target))
    assert heads.axes.names == ("N", "T", "POS_1", "POS_0")
    assert ps.shape(heads) == (*ps.shape(x)[:2], 2, 3)
