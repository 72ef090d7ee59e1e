"""The variables of an ensemble: whole, with its axes, and as one of its members sees them."""

from __future__ import annotations

import weakref
from contextvars import ContextVar
from typing import Any

import numpy as np

from ngraph_ir import language as ng
from ngraph_ir.functional.vmap import member
from ngraph_ir.op_graph.dtypes import Array, DType
from ngraph_ir.transformers.restarting import current_values

# Those of the ensembles that are being called, the outermost first.
ensemble_axes: ContextVar[tuple[ng.Axis, ...]] = ContextVar("ngraph_ir.nn.ensembles", default=())
_wholes: weakref.WeakKeyDictionary[ng.Op, ng.Op] = weakref.WeakKeyDictionary()


def own_part(tensor: ng.Op) -> ng.Op:
    """What the layer that is being called sees of a variable."""
    if not ensemble_axes.get() or (part := member(tensor)) is tensor:
        return tensor
    _wholes[part] = tensor
    return part


def whole_of(part: ng.Op) -> ng.Op:
    return _wholes.get(part, part)


def for_each_member(first: Any, dtype: DType) -> Any:
    """The initial value of a whole variable, from that of one member. A function is called anew."""
    extra = ensemble_axes.get()
    is_for_one = isinstance(first, ng.Op) and not first.axes & extra
    if not extra or not (callable(first) or is_for_one):
        return first

    def stacked(axes: ng.Axes) -> Array:
        members, own = axes[: len(extra)], axes[len(extra) :]
        each = [ng.variable(own, dtype, first) for _ in range(members.size)]
        return np.reshape(list(current_values(each).values()), axes._extents)

    return stacked
