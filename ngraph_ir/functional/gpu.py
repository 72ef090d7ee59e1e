"""A card as the home of tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from ngraph_ir import settings
from ngraph_ir.functional.devices import Buffer, Device
from ngraph_ir.op_graph.dtypes import Array
from ngraph_ir.op_graph.errors import DeviceError
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.slicing import Slice
from ngraph_ir.transformers import registry
from ngraph_ir.transformers.base import Transformer
from ngraph_ir.transformers.computation import Computation
from ngraph_ir.transformers.gpu import GPUTransformer
from ngraph_ir.transformers.gpu.arrays import DeviceArray
from ngraph_ir.transformers.gpu.card import Card, card_at
from ngraph_ir.transformers.loops.expressions import row_major


class GPU(Device):
    """Buffers are row-major arrays on the card. A chosen `gpu` factory lends its options."""

    def __init__(self, card: Card) -> None:
        self.name, self._card = card.name, card

    def upload(self, array: Array) -> Buffer:
        return DeviceArray.holding(self._card, array)

    def adopt(self, array: Any, copy: bool) -> Buffer | None:
        shared = DeviceArray.adopting(self._card, array)
        return DeviceArray.holding(self._card, shared) if shared and copy else shared

    def download(self, buffer: Buffer) -> Array:
        return np.asarray(buffer)

    def view(self, op: Op, buffer: Buffer) -> Buffer:
        if not isinstance(op._primitive, Slice):
            return buffer
        start, shape, steps = 0, [], []
        strides = map(int, row_major(buffer.shape))
        dimensions = zip(op._primitive.items, buffer.shape, strides, strict=True)
        for item, length, stride in dimensions:
            if isinstance(item, int):
                start += item % length * stride
            else:
                run = item.positions(length)
                start += int(run.start) * stride
                shape.append(run.length)
                steps.append(run.step * stride)
        return buffer.gathered(tuple(shape), steps, start)

    def compact(self, buffer: Buffer) -> Buffer:
        return buffer

    def make_transformer(self) -> Transformer:
        chosen = settings.factory
        is_gpu = isinstance(chosen, registry.TransformerFactory) and chosen.name == "gpu"
        options = getattr(chosen, "_options", {}) if is_gpu else {}
        return GPUTransformer(**{**options, "device_id": self._card.driver.index})

    def launcher(self, computation: Computation) -> Callable[..., Sequence[Buffer]]:
        transformer = computation.transformer
        if not (isinstance(transformer, GPUTransformer) and transformer._card is self._card):
            raise DeviceError.at_source(
                f"the tensors are on {self.name!r}, but the transformer does not run there",
                hint="move them with ng.to_device, or give a gpu transformer with that device_id",
            )

        def launch(*buffers: Buffer) -> Sequence[Buffer]:
            with transformer._keeping_results():
                return computation(*buffers)

        return launch


def gpu_at(index: int) -> GPU:
    return _gpu_of(card_at(index))


_gpu_of = cache(GPU)
