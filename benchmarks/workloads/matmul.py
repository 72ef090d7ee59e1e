"""Products of row-major matrices. Both are inputs, so no engine can pack one beforehand.

`torch.compile` would call the kernel that PyTorch calls, so it is left out.
"""

import math
from typing import Any

import numpy as np

from harness.operations import jax_operation, named_output
from harness.workload import Step

SIZES = {
    "large": {"rows": 2048, "terms": 2048, "columns": 2048},
    "large_awkward": {"rows": 1777, "terms": 2049, "columns": 1910},
    "square": {"rows": 512, "terms": 512, "columns": 512},
    "square_awkward": {"rows": 490, "terms": 490, "columns": 490},
    "few_rows": {"rows": 8, "terms": 1024, "columns": 1024},
    "few_rows_awkward": {"rows": 10, "terms": 777, "columns": 1000},
    "few_columns": {"rows": 4096, "terms": 512, "columns": 16},
    "few_columns_awkward": {"rows": 4900, "terms": 777, "columns": 10},
    "vector": {"rows": 2048, "terms": 2048},
    "vector_awkward": {"rows": 1000, "terms": 777},
    "long_sum": {"rows": 32, "terms": 65536, "columns": 32},
    "long_sum_awkward": {"rows": 10, "terms": 77_777, "columns": 49},
    "batched": {"batch": 64, "rows": 128, "terms": 64, "columns": 128},
    "batched_awkward": {"batch": 100, "rows": 77, "terms": 49, "columns": 77},
}
LEFT, RIGHT = ["batch", "rows", "terms"], ["batch", "terms", "columns"]

# Each matrix, and the lengths of its axes.
Data = list[tuple[np.ndarray, dict[str, int]]]


def float_operations(**lengths: int) -> int:
    return 2 * math.prod(lengths.values())


def make_data(rng: np.random.Generator, **lengths: int) -> Data:
    sides = [{name: lengths[name] for name in side if name in lengths} for side in (LEFT, RIGHT)]
    return [(rng.standard_normal(tuple(axes.values()), np.float32), axes) for axes in sides]


def with_ngraph_ir(data: Data) -> Step:
    import ngraph_ir as ng

    (a, b), sides = zip(*data, strict=True)
    left, right = map(ng.placeholder, sides)
    f = ng.transformers.make_transformer().computation(ng.dot(left, right, "terms"), left, right)
    return Step(lambda: f(a, b), named_output)


def with_torch(data: Data) -> Step:
    import torch

    a, b = (torch.tensor(matrix) for matrix, _ in data)
    return Step(lambda: a @ b, lambda product: named_output(product.numpy()))


def with_jax(data: Data) -> Step:
    def product(a: Any, b: Any) -> Any:
        return a @ b

    return jax_operation(product, *(matrix for matrix, _ in data))


def with_numpy(data: Data) -> Step:
    (a, _), (b, _) = data
    return Step(lambda: a @ b, named_output)
