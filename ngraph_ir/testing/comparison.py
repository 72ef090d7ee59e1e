"""Comparing arrays within a tolerance."""

from __future__ import annotations

from typing import Any

import numpy as np

from ngraph_ir.op_graph.dtypes import Array, is_bfloat16


def assert_allclose(
    actual: Any,
    desired: Any,
    rtol: float = 1e-7,
    atol: float = 0,
    atol_multiplier: float = 1,
    equal_nan: bool = False,
    err_msg: str = "",
    transformer_overwrite: bool = True,
) -> None:
    """NumPy's. `transformer_overwrite` raises rtol to at least 1e-5 and atol to at least 1e-8."""
    if transformer_overwrite:
        rtol, atol = max(rtol, 1e-5), max(atol, 1e-8)
    np.testing.assert_allclose(
        _comparable(actual), _comparable(desired), rtol, atol * atol_multiplier, equal_nan, err_msg
    )


def allclose(
    actual: Any,
    desired: Any,
    rtol: float = 1e-7,
    atol: float = 0,
    atol_multiplier: float = 1,
    equal_nan: bool = False,
    err_msg: str = "",
    transformer_overwrite: bool = True,
) -> bool:
    """Whether `assert_allclose` passes."""
    try:
        assert_allclose(
            actual, desired, rtol, atol, atol_multiplier, equal_nan, err_msg, transformer_overwrite
        )
    except AssertionError:
        return False
    return True


def _comparable(values: Any) -> Array:
    array = np.asarray(values)
    return array.astype(np.float32) if is_bfloat16(array.dtype) else array
