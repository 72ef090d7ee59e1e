"""What the workloads of a single operation share."""

from collections.abc import Callable
from typing import Any

import numpy as np

from harness.workload import Results, Step


def named_output(output: Any) -> Results:
    return {"output": np.asarray(output)}


def jax_operation(operation: Callable[..., Any], *arrays: np.ndarray) -> Step:
    """Each output is written over the last one, which spares JAX an allocation."""
    import jax
    import jax.numpy as jnp

    operands = [jnp.array(array) for array in arrays]
    output = jnp.zeros_like(jax.eval_shape(operation, *operands))
    f = jax.jit(lambda spare, *xs: operation(*xs), donate_argnums=0, keep_unused=True)

    def run() -> Any:
        nonlocal output
        output = f(output, *operands)
        return output

    return Step(run, named_output, lambda output: output.block_until_ready())
