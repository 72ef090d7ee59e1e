"""From nets that overwrite blobs, to nodes that compute each version of a blob once."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Mapping
from functools import partial
from typing import Any

import numpy as np

from ngraph_ir.importers.caffe2 import feeding
from ngraph_ir.importers.caffe2.filling import filled_weights
from ngraph_ir.importers.caffe2.nets import NetDef, Operator
from ngraph_ir.importers.caffe2.ops import c2_op
from ngraph_ir.importers.caffe2.ops.windows import with_lists
from ngraph_ir.importers.errors import ModelError
from ngraph_ir.importers.net import Input, Net
from ngraph_ir.importers.nodes import NetNode, Weight
from ngraph_ir.op_graph.dtypes import FLOAT32, as_array

# In place, these leave a weight's values as they are, or update it themselves.
_NEED_NO_WRITE_BACK = {
    *("Reshape", "ResizeLike", "Flatten", "Squeeze", "ExpandDims", "MergeDim", "PrependDim"),
    *("Alias", "Copy", "EnsureCPUOutput", "StopGradient", "SpatialBN"),
}


def net_of(
    predict: NetDef, init: NetDef | None, fed: Collection[str], workspace: Any = None
) -> Net:
    """`fed` names the blobs that a user has made inputs."""
    if init is not None and _are_swapped(predict, init):
        raise ModelError(
            f"the nets are swapped: {predict.origin} is an init net, "
            f"and {init.origin} is the predict net"
        )
    return _Versions(predict, init, fed, workspace).net()


def _are_swapped(predict: NetDef, init: NetDef) -> bool:
    made = {blob for op in predict.operators for blob in op.outputs}
    return not predict.first_reads and not made.isdisjoint(init.first_reads)


def _version(versions: dict[str, str], blob: str) -> str:
    return versions.get(str(blob), blob)


def _blob(version: str) -> str:
    return version.rpartition("\0")[0] or version


class _Versions:
    def __init__(
        self, predict: NetDef, init: NetDef | None, fed: Collection[str], workspace: Any
    ) -> None:
        self._predict, self._init, self._fed, self._workspace = predict, init, fed, workspace
        self._serials = itertools.count()
        self._latest: dict[str, str] = {}
        self._nodes: list[NetNode] = []
        self._inputs: dict[str, Input | None] = {}
        self._weights: dict[str, Weight] = {}
        # The versions that fills make, and that become weights.
        self._filled: list[str] = []

    def net(self) -> Net:
        for op in self._init.operators if self._init else ():
            self._add(op)
        self._supply_first_reads()
        self._add_predict_net()
        outputs = [self._version(blob) for blob in self._predict.results]
        weights = filled_weights(self._nodes, self._filled) | self._weights
        nodes = [node for node in self._nodes if weights.keys().isdisjoint(node.outputs)]
        for node in nodes:
            if node.op_type == "WriteBack" and node.inputs[0] in weights:
                weights[node.inputs[0]].declared = "statistic"
        uses = {
            name: (node, position)
            for node in reversed(nodes)
            for position, name in reversed(list(enumerate(node.inputs)))
        }
        inputs = {
            name: known or feeding.guessed_input(name, uses, weights)
            for name, known in self._inputs.items()
        }
        # An input's name stands for what is fed, and any other for what was written last.
        versions = self._latest | {_blob(name): name for name in inputs}
        return Net(
            c2_op,
            nodes,
            inputs,
            outputs,
            weights,
            resolve=partial(_version, versions),
            label=_blob,
            hint_for_missing=self._hint_for_missing(),
        )

    def _hint_for_missing(self) -> str:
        if self._init is None:
            return "there is no init net; give one, or name the blob in inputs= if it is fed"
        return f"{self._init.origin} does not fill it; name the blob in inputs= if it is fed"

    def _new(self, blob: str) -> str:
        self._latest[blob] = f"{blob}\0{next(self._serials)}"
        return self._latest[blob]

    def _version(self, blob: str) -> str:
        return self._latest.get(blob) or self._new(blob)

    def _add(self, op: Operator) -> None:
        inputs = [self._version(blob) for blob in op.inputs]
        outputs = [self._new(blob) for blob in op.outputs]
        self._nodes.append(
            NetNode(op.type, op.name, inputs, outputs, with_lists(op.type, op.arguments))
        )

    def _supply_first_reads(self) -> None:
        """Each blob that the predict net expects to find is an input, a weight or missing."""
        reads = self._predict.first_reads
        fills = self._init.last_writers if self._init else {}
        for blob in dict.fromkeys([*self._predict.external_inputs, *reads]):
            if blob in self._fed:
                self._inputs[self._new(blob)] = None
            elif blob not in reads or self._take_from_workspace(blob):
                continue
            elif blob not in fills:
                if self._may_be_fed(blob):
                    self._inputs[self._new(blob)] = None
            elif feeding.is_stub(fills[blob], *reads[blob]):
                self._inputs[self._new(blob)] = None
            else:
                self._filled.append(self._latest[blob])
        if not self._inputs and not self._fed and reads:
            self._take_zeros_as_input(next(iter(reads)), fills)

    def _take_zeros_as_input(self, blob: str, fills: Mapping[str, Operator]) -> None:
        """Some exporters fill the first input with a whole batch of zeros."""
        reader, position = self._predict.first_reads[blob]
        shape = feeding.stub_shape(fills[blob]) if blob in fills else None
        is_data = not feeding.is_weight(reader.type, position)
        if shape and len(shape) > 1 and is_data and self._latest[blob] in self._filled:
            self._filled.remove(self._latest[blob])
            self._inputs[self._new(blob)] = Input(FLOAT32, (None, *shape[1:]), is_guess=True)

    def _may_be_fed(self, blob: str) -> bool:
        predict = self._predict
        reader, position = predict.first_reads[blob]
        is_listed = blob in predict.external_inputs
        writer = predict.last_writers.get(blob)
        if writer and not is_listed and (predict.external_inputs or blob not in reader.outputs):
            raise ModelError(
                f"{predict.origin} has a cycle, or is out of order: {reader} reads {blob!r}, "
                f"which is no external input, before {writer} writes it"
            )
        is_data = not feeding.is_weight(reader.type, position)
        return is_data and (is_listed or not predict.external_inputs)

    def _take_from_workspace(self, blob: str) -> bool:
        workspace = self._workspace
        is_mapping = isinstance(workspace, Mapping)
        if workspace is None or not (blob in workspace if is_mapping else workspace.HasBlob(blob)):
            return False
        value = workspace[blob] if is_mapping else workspace.FetchBlob(blob)
        self._weights[self._new(blob)] = Weight(np.array(as_array(value)))
        return True

    def _add_predict_net(self) -> None:
        operators, writers = self._predict.operators, self._predict.last_writers
        stored = {_blob(name): name for name in [*self._filled, *self._weights]}
        changing = (op for op in operators if op.type not in _NEED_NO_WRITE_BACK)
        changed = {blob for op in changing for blob in op.outputs if blob in stored}
        fed = set(self._fed).difference(map(_blob, self._inputs))
        for op in operators:
            if op.is_fill and len(op.outputs) == 1:
                self._add_fill(op, op.outputs[0] in fed)
            else:
                self._add(op)
            fed.difference_update(op.outputs)
            for blob in op.outputs:
                if blob in changed and writers[blob] is op:
                    inputs = [stored[blob], self._latest[blob]]
                    self._nodes.append(NetNode("WriteBack", op.name, inputs, [self._new(blob)]))

    def _add_fill(self, op: Operator, is_fed: bool) -> None:
        """A net without an init net holds its own weights, which are filled once."""
        blob = op.outputs[0]
        holds_weight = self._init is None or op.type.startswith("GivenTensor")
        is_last = self._predict.last_writers[blob] is op
        if is_fed:
            self._inputs[self._new(blob)] = None
        elif not (holds_weight and is_last and self._take_from_workspace(blob)):
            self._add(op)
            self._filled += [self._latest[blob]] if holds_weight else []
