"""Runs the operators that make a model's weights."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from ngraph_ir.importers import limits
from ngraph_ir.importers.caffe2.ops import c2_op
from ngraph_ir.importers.errors import ModelError
from ngraph_ir.importers.evaluation import known
from ngraph_ir.importers.net import Net
from ngraph_ir.importers.nodes import NetNode, Weight
from ngraph_ir.importers.translation import Translation
from ngraph_ir.importers.weights import Weights
from ngraph_ir.transformers.evaluation import evaluate
from ngraph_ir.transformers.registry import make_transformer_factory


def filled_weights(nodes: Sequence[NetNode], names: Iterable[str]) -> dict[str, Weight]:
    """The weights of those `names` that can be computed.

    The others keep their nodes, so that what they lack is reported with the predict net's faults.
    """
    makers: dict[str, NetNode] = {}
    for node in nodes:
        if all(name in makers for name in node.inputs) and not c2_op.unsupported([node]):
            makers |= dict.fromkeys(node.outputs, node)
    wanted = [name for name in names if name in makers]
    net = Net(c2_op, list(dict.fromkeys(makers.values())), {}, wanted)
    ops = dict(zip(wanted, Translation(net, Weights(net), {}, {}).values(wanted), strict=True))
    computed = {n: op for n, op in ops.items() if not makers[n].op_type.startswith("GivenTensor")}
    size = sum((op.axes.size or 0) * op.dtype.itemsize for op in computed.values())
    if size > limits.MAX_DECLARED_BYTES:
        raise ModelError(
            f"the weights that the model declares without data would take {size} bytes; "
            f"the limit is {limits.MAX_DECLARED_BYTES}"
        )
    # One evaluation, so that weights that stem from one random fill agree.
    values = evaluate(computed, transformer=make_transformer_factory("numpy")()) if computed else {}
    return {name: Weight(values[name] if name in values else known(op)) for name, op in ops.items()}
