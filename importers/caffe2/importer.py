"""`C2Importer`, which gives the ops of a net's blobs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ngraph_ir.importers.caffe2.blobs import net_of
from ngraph_ir.importers.caffe2.nets import read_net
from ngraph_ir.importers.errors import ModelError
from ngraph_ir.importers.opened import OpenedModel
from ngraph_ir.importers.weights import Trainable


class C2Importer:
    """Call `parse_net_def`, and then `get_op_handle`. Ops keep Caffe2's shapes."""

    def __init__(self) -> None:
        self._model: OpenedModel | None = None

    def parse_net_def(
        self,
        net_def: object,
        init_net_def: object = None,
        c2_workspace: Any = None,
        verbose: bool = False,
        *,
        inputs: Mapping[str, Any] | None = None,
        axes: Mapping[str, Sequence[str | None]] | None = None,
        trainable: Trainable | None = None,
    ) -> None:
        """Import a net, which is a NetDef message or the path of one.

        `inputs` makes blobs placeholders, each from a shape or an example array. `c2_workspace`
        is Caffe2's `workspace` or a dict of arrays, whose values replace those of the init net.
        `verbose` prints the operators. `trainable` is that of `load_model`.
        """
        predict = read_net(net_def)
        init = None if init_net_def is None else read_net(init_net_def)
        if verbose:
            for op in (*(init.operators if init else ()), *predict.operators):
                print(f"{', '.join(op.outputs)} = {op.type}({', '.join(op.inputs)})")
        net = net_of(predict, init, [str(blob) for blob in inputs or ()], c2_workspace)
        model = OpenedModel(net, inputs=inputs, axes=axes, trainable=trainable)
        model.require_supported()
        # Translating now reports a fault here, and not at some later look-up.
        _ = model.outputs
        self._model = model

    def get_op_handle(self, x: Any) -> Any:
        """The op for a blob's name, or a list for a list of them.

        It is the placeholder for an input, and otherwise the last value that the net writes.
        """
        if self._model is None:
            raise ModelError("there is no net yet\n  hint: call parse_net_def first")
        if isinstance(x, list | tuple):
            return self._model.tensors(map(str, x))
        return self._model.tensor(str(x))
