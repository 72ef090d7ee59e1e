"""A Caffe2 model for `load_model`."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from ngraph_ir.importers.caffe2 import feeding
from ngraph_ir.importers.caffe2.blobs import net_of
from ngraph_ir.importers.caffe2.files import init_net_beside, recognises
from ngraph_ir.importers.caffe2.nets import NetDef, read_net
from ngraph_ir.importers.errors import ModelError
from ngraph_ir.importers.opened import OpenedModel

__all__ = ["load", "recognises"]


def load(source: object, *, init: object = None, **options: Any) -> OpenedModel:
    """`options` are those of Model."""
    predict = read_net(source)
    if init is None and _is_init_net(predict):
        raise ModelError(
            f"{predict.origin} is an init net: it only fills blobs\n"
            "  hint: open the predict net, which finds its init net or takes it as init="
        )
    if init is None and isinstance(source, str | os.PathLike) and predict.first_reads:
        init = init_net_beside(Path(source), guesses=_reads_weights(predict))
    filling = None if init is None else read_net(init)
    # A pinned blob that nothing fills is an input, whether or not the net lists it.
    unfilled = predict.first_reads.keys() - (filling.last_writers if filling else ())
    pinned = unfilled.intersection(options.get("constants") or ())
    return OpenedModel(
        net_of(predict, filling, {*(options.get("inputs") or ()), *pinned}), **options
    )


def _is_init_net(net: NetDef) -> bool:
    is_called_so = "init" in net.name or "init" in Path(net.origin).stem
    return all(op.is_fill for op in net.operators) and (is_called_so or not net.external_outputs)


def _reads_weights(net: NetDef) -> bool:
    return any(feeding.is_weight(op.type, position) for op, position in net.first_reads.values())
