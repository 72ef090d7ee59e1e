"""Packs a product's constant at export, with the code that its kernel has for that."""

from __future__ import annotations

import ctypes
from collections.abc import Mapping

import numpy as np

from ngraph_ir.native_export.linking import part_of
from ngraph_ir.op_graph.dtypes import INT64, Array
from ngraph_ir.transformers.cpu.entry import PREPACK, PREPACK_SCRATCH_BYTES
from ngraph_ir.transformers.cpu.jit import Library, object_code
from ngraph_ir.transformers.cpu.recipes import Recipe, Source
from ngraph_ir.transformers.cpu.tables import Site
from ngraph_ir.transformers.cpu.targets import Target, usable_targets
from ngraph_ir.transformers.memory import aligned_empty

_BYTE = np.dtype(np.uint8)
_SIGNATURE = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 6)


class Packer:
    """Packing needs no instruction of the target's own, so any processor can do it for another."""

    def __init__(self, target: Target) -> None:
        usable = usable_targets()
        self._host = usable.get(target.name) or next(iter(usable.values()))
        self._fuses = target.name != "baseline"
        self._libraries: dict[str, Library] = {}
        self._scratch = aligned_empty((PREPACK_SCRATCH_BYTES,), _BYTE)

    def code(self, variant: Source) -> str:
        functions, declarations = part_of(variant.text, PREPACK)
        parts = [*functions.values(), *declarations]
        if self._fuses:  # The target would fuse these, whether or not this processor does.
            parts = [part.replace("@llvm.fmuladd.", "@llvm.fma.") for part in parts]
        return "\n".join(dict.fromkeys(parts))

    def packed(self, recipe: Recipe, variant: Source, addresses: Mapping[int, int]) -> Array:
        """`addresses` has that of each operand that is a constant."""
        if (text := self.code(variant)) not in self._libraries:
            self._libraries[text] = Library(object_code(text, self._host), [PREPACK])
        block = aligned_empty((variant.prepacked_bytes,), _BYTE)
        block.fill(0)
        # With a slot that holds 0, an operand's offset is its address.
        slots, places = np.zeros(1, INT64), np.zeros((len(recipe.kernel.instructions), 2), INT64)
        places[list(addresses), 1] = list(addresses.values())
        site = np.zeros(Site.LENGTHS + variant.measure.inputs, INT64)
        site[Site.PACKED] = block.ctypes.data
        tables = [each.ctypes.data for each in (slots, places, site)]
        _SIGNATURE(self._libraries[text].addresses[0])(*tables, 0, 1, self._scratch.ctypes.data)
        return block
