"""Which stored tensors are trained, and the op that stands for each."""

from __future__ import annotations

from ngraph_ir.importers.net import Net, Weight, nested_nodes
from ngraph_ir.importers.positional import constant, stored
from ngraph_ir.op_graph.dtypes import is_float
from ngraph_ir.op_graph.op import Op


class Weights:
    """One op for each weight, shared by every translation of a net."""

    def __init__(self, net: Net) -> None:
        self._net = net
        self._ops: dict[Weight, Op] = {}
        self._uses: dict[str, str] = {}
        nodes = list(nested_nodes(net.nodes))
        # Exporters store equal tensors once, and pass them on through Identity.
        copies = [node for node in nodes if node.op_type == "Identity" and len(node.inputs) == 1]
        originals = {name: node.inputs[0] for node in copies for name in node.outputs[:1]}
        for node in nodes:
            entry = net.operators.find(node)
            if entry is None or node.op_type == "Identity":
                continue
            for position, name in enumerate(node.inputs):
                name = originals.get(name, name)
                if position in entry.statistics:
                    self._uses.setdefault(name, "statistic")
                elif entry.reads_value(position):
                    self._uses.setdefault(name, "constant")
                else:
                    self._uses[name] = "variable"

    def role(self, name: str, weight: Weight) -> str:
        use = self._uses.get(name, "variable")
        if weight.role is None:
            return use if is_float(weight.value.dtype) and weight.value.ndim else "constant"
        if weight.role == "variable" and not is_float(weight.value.dtype):
            return "statistic"
        return "statistic" if weight.role == "variable" and use == "statistic" else weight.role

    def op(self, name: str, weight: Weight) -> Op:
        if weight not in self._ops:
            role = self.role(name, weight)
            value = weight.value
            op = constant(value) if role == "constant" else stored(value, role == "variable")
            self._ops[weight] = op.named(self._net.label(name))
        return self._ops[weight]
