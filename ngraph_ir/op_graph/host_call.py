"""Ops that no kernel computes: a back end stops between kernels, and calls Python."""

from __future__ import annotations

from contextvars import ContextVar

import numpy as np

from ngraph_ir.op_graph.dtypes import Array
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.primitive import Primitive

# True within a user's function that a call is waiting for.
is_called_back: ContextVar[bool] = ContextVar("ngraph_ir.called_back", default=False)


class HostCall(Primitive):
    """It has one result. `compute` sees no op, so its attributes hold all that its errors name.

    Back ends know its subclasses by this class alone. A stored program holds it as a pickle.
    """

    # False where it runs a user's function, which only a call may do.
    is_own = True

    @property
    def lack(self) -> str:
        """Why a target without Python refuses it."""
        return "calls SciPy or NumPy from Python" if self.is_own else "calls a Python function"

    def compute(self, result: Array, *values: Array) -> None:
        """Fills `result`. Each array is row-major in the order of its own op's axes.

        The arrays are the back end's memory: `values` must not be written, and none may be kept.
        Lengths are read from them, since the axes among the attributes may have only names. It is
        not called for an empty result. An exception ends the call, which then changes no state;
        `GraphError.at_source` blames the op's line.
        """
        raise NotImplementedError

    def reference(self, op: Op, *values: Array) -> Array:
        result = np.empty(op.axes._extents, op.dtype)
        if result.size:
            with op._origin():
                self.compute(result, *(np.asarray(value, order="C") for value in values))
        return result


def is_users_function(op: Op) -> bool:
    return isinstance(op._primitive, HostCall) and not op._primitive.is_own
