"""Helpers for testing graphs: executors, derivative checks, comparisons and random data."""

from ngraph_ir.testing.comparison import allclose, assert_allclose
from ngraph_ir.testing.execution import (
    ExecutorFactory,
    check_derivative,
    executor,
    flex_gpu_transformer_name,
    is_flex_factory,
)
from ngraph_ir.testing.finite_differences import numeric_derivative
from ngraph_ir.testing.random_tensors import RandomTensorGenerator

__all__ = [
    "ExecutorFactory",
    "RandomTensorGenerator",
    "allclose",
    "assert_allclose",
    "check_derivative",
    "executor",
    "flex_gpu_transformer_name",
    "is_flex_factory",
    "numeric_derivative",
]
