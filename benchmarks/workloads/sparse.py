"""A CSR matrix, or its transpose, times a dense one. Our time includes checking the indices."""

from typing import Any

import numpy as np

from harness.workload import Step

SIZES = {
    "standard": {"shape": (10_000, 10_000), "per_row": 50, "features": 64, "transposed": False},
    "transposed": {"shape": (10_000, 10_000), "per_row": 50, "features": 64, "transposed": True},
    "awkward": {"shape": (777, 4900), "per_row": 49, "features": 10, "transposed": False},
    "vector": {"shape": (10_000, 10_000), "per_row": 50, "features": 1, "transposed": False},
}


def make_data(
    rng: np.random.Generator, shape: tuple[int, int], per_row: int, features: int, transposed: bool
) -> tuple[Any, np.ndarray, bool]:
    import scipy.sparse

    density = per_row / shape[1]
    matrix = scipy.sparse.random_array(shape, density=density, format="csr", dtype="f4", rng=rng)
    return matrix, rng.standard_normal((shape[not transposed], features), np.float32), transposed


def _results(product: np.ndarray) -> dict[str, np.ndarray]:
    return {"product": product}


def with_ngraph_ir(data: tuple[Any, np.ndarray, bool]) -> Step:
    import ngraph_ir as ng

    matrix, dense, transposed = data
    s = ng.sparse_placeholder({"row": matrix.shape[0], "column": matrix.shape[1]})
    x = ng.placeholder([s.axes[0 if transposed else 1], ng.make_axis(dense.shape[1], "feature")])
    f = ng.transformers.make_transformer().computation(ng.dot(s, x), s, x)
    return Step(lambda: f(matrix, dense), _results)


def with_scipy(data: tuple[Any, np.ndarray, bool]) -> Step:
    matrix, dense, transposed = data
    left = matrix.T if transposed else matrix
    return Step(lambda: left @ dense, _results)
