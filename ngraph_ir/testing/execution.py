"""Executors, and Jacobians of graphs."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self

import numpy as np

from ngraph_ir.autodiff import deriv
from ngraph_ir.op_graph.axes import Axis
from ngraph_ir.op_graph.control.ragged import named_after
from ngraph_ir.op_graph.dtypes import Array, as_float
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.leaves import placeholder
from ngraph_ir.op_graph.user_data import convert_exactly
from ngraph_ir.testing.comparison import assert_allclose
from ngraph_ir.testing.finite_differences import numeric_derivative
from ngraph_ir.transformers import Computation, Transformer, make_transformer

flex_gpu_transformer_name = "flexgpu"


def is_flex_factory(factory: object) -> bool:
    """Whether a factory's transformers compute in fixed point. None does."""
    return False


class ExecutorFactory:
    """Owns a new transformer, `.transformer`, and closes it at the end of a `with` block."""

    def __init__(self) -> None:
        self.transformer: Transformer = make_transformer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.transformer.close()

    def executor(self, results: Any, *parameters: Op | str) -> Computation:
        return self.transformer.computation(results, *parameters)

    def derivative(self, f: Op, px: Op, *parameters: Op) -> Callable[..., Array]:
        """A function of `(x, *values)` that gives the Jacobian of `f`, by `ng.deriv`."""
        axes = [named_after(Axis(), axis) if axis._counts else axis for axis in f.axes]
        error = placeholder(axes, as_float(f.dtype))
        row = self.executor(deriv(f, px, error), error, px, *parameters)
        value = self.executor(f, px, *parameters) if None in f.axes.lengths else None

        def jacobian(x: Any, *values: Any) -> Array:
            point = _point(px, x)
            with _repeatable(row, value) as reset:
                shape = f.axes._extents if value is None else value(point, *values).shape
                result = np.empty(shape + point.shape, as_float(px.dtype))
                for index in np.ndindex(shape):
                    direction = np.zeros(shape, error.dtype)
                    direction[index] = 1
                    reset()
                    result[index] = row(direction, point, *values)
            return result

        return jacobian

    def numeric_derivative(self, f: Op, px: Op, dx: float, *parameters: Op) -> Callable[..., Array]:
        """A function of `(x, *values)` that gives the Jacobian of `f`, by central differences."""
        value = self.executor(f, px, *parameters)

        def jacobian(x: Any, *values: Any) -> Array:
            with _repeatable(value) as reset:

                def at(point: Array) -> Array:
                    reset()
                    return value(point, *values)

                return numeric_derivative(at, _point(px, x), dx)

        return jacobian


def _point(px: Op, x: Any) -> Array:
    point = convert_exactly(x, px.dtype)
    return point if point.ndim else np.broadcast_to(point, px.axes._extents)


@contextmanager
def _repeatable(*computations: Computation | None) -> Iterator[Callable[[], None]]:
    """Gives a function that resets state and random draws, and calls it once more at the end."""
    saved = []
    for each in filter(None, computations):
        # Every write is undone, so `ng.evaluate` has no changed value to warn of.
        each._unreported_writes = []
        store = each.transformer._state
        saved += [(store, tensor, store.snapshot(tensor)) for tensor in each._pure.tensors]

    def reset() -> None:
        for store, tensor, snapshot in saved:
            store.restore(tensor, snapshot)

    try:
        yield reset
    finally:
        reset()


@contextmanager
def executor(results: Any, *parameters: Op | str) -> Iterator[Computation]:
    """A computation on a transformer of its own, for the length of a `with` block."""
    with ExecutorFactory() as factory:
        yield factory.executor(results, *parameters)


def check_derivative(
    f: Op,
    x: Op,
    delta: float,
    x_value: Any,
    parameters: Sequence[Op] = (),
    parameter_values: Sequence[Any] = (),
    **tolerances: Any,
) -> None:
    """Assert that the true and the numeric Jacobian of `f` agree at `x_value`."""
    with ExecutorFactory() as factory:
        numeric = factory.numeric_derivative(f, x, delta, *parameters)(x_value, *parameter_values)
        symbolic = factory.derivative(f, x, *parameters)(x_value, *parameter_values)
    assert_allclose(symbolic, numeric, **tolerances)
