"""`load_model`. It imports the importers only if the disk cache does not know the file."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from ngraph_ir.collector import collector_paused
from ngraph_ir.forking import no_fork
from ngraph_ir.importers.model import Model
from ngraph_ir.importers.stored_calls import Record

if TYPE_CHECKING:
    from ngraph_ir.importers.opened import OpenedModel
    from ngraph_ir.importers.weights import Trainable
    from ngraph_ir.transformers.base import Transformer


def load_model(
    source: Any,
    *,
    init: Any = None,
    signature: str | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    inputs: Mapping[str, Any] | None = None,
    outputs: Iterable[str] | None = None,
    axes: Mapping[str, Sequence[str | None]] | None = None,
    constants: Mapping[str, Any] | None = None,
    trainable: Trainable | None = None,
    transformer: Transformer | None = None,
) -> Model:
    """Open an ONNX, TensorFlow or Caffe2 model from a file, a folder, a message or its bytes.

    `init` is a Caffe2 init net, which by default is looked for beside the predict net. `inputs`
    gives tensors a shape or an example array, `outputs` chooses the tensors to compute, and `axes`
    names their dimensions. `constants` pins inputs, such as a sample rate, to values. `trainable`
    names all the stored tensors to train, or is a dict of bools that decides for some.
    `transformer`, by default a new one, holds the weights. For TensorFlow, `signature` picks one of
    a SavedModel's, and `checkpoint` gives the variables their values.
    """
    options: dict[str, Any]
    options = {"init": init, "signature": signature, "checkpoint": checkpoint, "inputs": inputs}
    options |= {"outputs": outputs, "axes": axes, "constants": constants, "trainable": trainable}
    record = Record.of(source, options)
    return Model(partial(_opened, source, options, record), transformer, record)


@collector_paused()
def _opened(
    source: Any, options: dict[str, Any], record: Record | None, transformer: Transformer | None
) -> OpenedModel:
    with no_fork:
        from ngraph_ir.importers.formats import open_model

    files, options = (record.files, record.options) if record else (None, options)
    model = open_model(source, files, transformer=transformer, **options)
    model.require_supported()
    if files:
        files.release_copies()
    return model
