"""Packs a product's constant at export, with the code that its kernel has for that."""

from __future__ import annotations

from collections.abc import Mapping

from ngraph_ir.native_export.linking import part_of
from ngraph_ir.op_graph.dtypes import Array
from ngraph_ir.runtime.linking import Library
from ngraph_ir.transformers.cpu.entry import PREPACK
from ngraph_ir.transformers.cpu.jit import object_code
from ngraph_ir.transformers.cpu.prepacking import packer, prepacked
from ngraph_ir.transformers.cpu.recipes import Source
from ngraph_ir.transformers.cpu.steps import SiteRecord
from ngraph_ir.transformers.cpu.targets import Target, usable_targets


class Packer:
    """Packing needs no instruction of the target's own, so any processor can do it for another."""

    def __init__(self, target: Target) -> None:
        usable = usable_targets()
        self._host = usable.get(target.name) or next(iter(usable.values()))
        self._fuses = target.name != "baseline"
        self._libraries: dict[str, Library] = {}

    def code(self, variant: Source) -> str:
        functions, declarations = part_of(variant.text, PREPACK)
        parts = [*functions.values(), *declarations]
        if self._fuses:  # The target would fuse these, whether or not this processor does.
            parts = [part.replace("@llvm.fmuladd.", "@llvm.fma.") for part in parts]
        return "\n".join(dict.fromkeys(parts))

    def packed(self, site: SiteRecord, variant: Source, constants: Mapping[int, Array]) -> Array:
        if (text := self.code(variant)) not in self._libraries:
            self._libraries[text] = packer(object_code(text, self._host))
        return prepacked(site, variant, self._libraries[text], constants)
