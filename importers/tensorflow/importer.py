"""TFImporter: the tensors of a graph as ops, for the caller's own computations."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

from ngraph_ir.importers.errors import ModelError
from ngraph_ir.importers.opened import OpenedModel
from ngraph_ir.importers.tensorflow import files
from ngraph_ir.importers.tensorflow.loading import Imported
from ngraph_ir.importers.weights import Trainable


class TFImporter:
    """Only what `get_op_handle` is asked for is translated."""

    def __init__(self) -> None:
        self._model: OpenedModel | None = None

    def import_graph_def(
        self,
        graph_def: object,
        verbose: bool = False,
        *,
        inputs: Mapping[Any, Any] | None = None,
        axes: Mapping[Any, Sequence[str | None]] | None = None,
        trainable: Trainable | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
    ) -> None:
        """Reads a GraphDef, a MetaGraphDef or a SavedModel, from a message or a path.

        `inputs` makes tensors placeholders, each with a shape or an example's shape and dtype.
        `axes` names the dimensions of tensors. `verbose` prints the nodes. `trainable` is that of
        `load_model`.
        """
        contents = files.read(graph_def, checkpoint=checkpoint)
        if verbose:
            for node in contents.nodes.values():
                print(f"{node.name} = {node.op}({', '.join(map(str, node.sources))})")
        self._model = OpenedModel(
            Imported(contents, runs_initializers=True).net,
            inputs={_name(tensor): each for tensor, each in (inputs or {}).items()},
            outputs=[],
            axes={_name(tensor): names for tensor, names in (axes or {}).items()},
            trainable=trainable,
        )

    def get_op_handle(self, x: Any) -> Any:
        """The op of a name, or of TensorFlow's tensor, variable or operation; a list for a list."""
        if self._model is None:
            raise ModelError("there is no graph yet\n  hint: call import_graph_def first")
        if isinstance(x, list | tuple):
            return self._model.tensors(map(_name, x))
        return self._model.tensor(_name(x))


def _name(tensor: Any) -> str:
    name = getattr(tensor, "name", tensor)
    if not isinstance(name, str):
        raise TypeError(f"expected a name, or a tensor or operation of TensorFlow, not {tensor!r}")
    return name
