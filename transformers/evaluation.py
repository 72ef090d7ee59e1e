"""Looking at a value in one line."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ngraph_ir.op_graph.errors import GraphError
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.walk import post_order
from ngraph_ir.transformers.base import Transformer
from ngraph_ir.transformers.changes import changed_tensors
from ngraph_ir.transformers.feeding import by_op
from ngraph_ir.transformers.registry import make_transformer
from ngraph_ir.transformers.signature import Signature


def evaluate(
    results: Any,
    feed_dict: Mapping[Op | str, Any] | None = None,
    transformer: Transformer | None = None,
) -> Any:
    """Compile `results` and compute them once. `feed_dict` maps ops or their names to values.

    Without `transformer`, a new one is made and dropped. That is refused if the results read
    state that another has changed, since they would silently show its initial value.
    """
    signature = Signature(results, ())
    # A derivative may not read its dependent's inputs, but they can be named all the same.
    mentioned = post_order(signature.results, Op._predecessors)
    feedable = [op for op in mentioned if op.is_placeholder or op._is_state]
    fed = by_op({} if feed_dict is None else feed_dict, feedable)
    signature.parameters = Signature(None, fed).parameters
    signature.is_fleeting = True
    if transformer is not None:
        return transformer.add_computation(signature)(*fed.values())
    scratch = make_transformer()
    for tensor in Op.ordered_ops(signature.results):
        if tensor in changed_tensors and tensor not in fed and scratch._start_from is None:
            raise GraphError(
                f"a transformer has changed the {tensor._primitive.label} {tensor._describe()}, "
                "but evaluate would see its initial value\n"
                "  hint: pass transformer=, such as computation.transformer; "
                "for the initial values, pass make_transformer(start_from='initial')"
            )
    with scratch:
        function = scratch.add_computation(signature)
        function._unreported_writes = []
        return function(*fed.values())
