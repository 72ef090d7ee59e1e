"""What every public op constructor shares: `name=`, `metadata=` and the user's source line."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Iterable
from typing import Any, ParamSpec

from ngraph_ir.op_graph.errors import did_you_mean
from ngraph_ir.op_graph.interception import intercepted
from ngraph_ir.op_graph.matching import refuse_accidental_outer
from ngraph_ir.op_graph.op import Op, serials
from ngraph_ir.op_graph.origin import Origin, active_origin, current_origin
from ngraph_ir.op_graph.origin import Tags as Tags
from ngraph_ir.op_graph.primitive import IDENTITY

P = ParamSpec("P")


def require_keywords(function: str, given: Iterable[str], known: Collection[str]) -> None:
    for keyword in given:
        if keyword not in known:
            raise TypeError(
                f"{function}() got an unexpected keyword argument {keyword!r}; "
                + did_you_mean(keyword, known)
            )


def constructor(build: Callable[P, Op]) -> Callable[P, Op]:
    """Names the op that `build` returns, and tags every op that it makes on the way."""
    return _constructor(build, broadcasts=False)


def broadcasting_constructor(build: Callable[P, Op]) -> Callable[P, Op]:
    """A `constructor` whose operands broadcast together. It refuses accidental outer products.

    What the library composes within another op, a derivative or a pass is meant, and not checked.
    """
    return _constructor(build, broadcasts=True)


def _constructor(build: Callable[P, Op], broadcasts: bool) -> Callable[P, Op]:
    code, public_name = build.__code__, build.__name__.lstrip("_")
    keywords = (*code.co_varnames[: code.co_argcount + code.co_kwonlyargcount], "name", "metadata")

    @functools.wraps(build)
    def construct(*args: Any, **kwargs: Any) -> Op:
        if kwargs:
            require_keywords(public_name, kwargs, keywords)
        name, metadata = kwargs.pop("name", None), kwargs.pop("metadata", None)
        if name is None and metadata is None and active_origin.get() is not None:
            return build(*args, **kwargs)
        if broadcasts and active_origin.get() is None:
            operands = [x for x in (*args, *kwargs.values()) if isinstance(x, Op) and x.axes]
            if len(operands) > 1:
                refuse_accidental_outer(public_name, operands)
        outer, first_serial = current_origin(), next(serials)
        with Origin(outer.line, {**outer.metadata, **(metadata or {})}):
            op = build(*args, **kwargs)
            # The caller gets an op of its own to name, even when there was nothing to do.
            if op._serial < first_serial:
                op = Op(IDENTITY, op)
        return op if name is None else op.named(name)

    return intercepted(construct)
