"""Variants in the disk cache. They are found by their recipe, so that no source need be written."""

from __future__ import annotations

import hashlib
import itertools
import json
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from pathlib import Path

import llvmlite.binding as llvm

from ngraph_ir import op_graph
from ngraph_ir.op_graph.symbolic import Formula
from ngraph_ir.op_graph.symbolic.atoms import Operation
from ngraph_ir.transformers import object_cache
from ngraph_ir.transformers.cpu.jit import object_code
from ngraph_ir.transformers.cpu.recipes import Recipe
from ngraph_ir.transformers.cpu.tables import VARIANT_REGISTERS, Measure
from ngraph_ir.version import __version__


def _compiler_digest() -> str:
    """Of all the source that a kernel's code can depend on, as it is while it is imported."""
    digest = hashlib.sha256(f"{__version__} {llvm.llvm_version_info}".encode())
    for package in (Path(op_graph.__file__).parent, Path(object_cache.__file__).parent):
        for path in sorted(package.rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.hexdigest()


_COMPILER = _compiler_digest()


@dataclass(frozen=True, eq=False)
class Variant:
    """Object code for the lengths that pass the guards of `measure`."""

    code: bytes
    measure: Formula
    prepacked_bytes: int
    # Whether the disk cache had it.
    was_stored: bool

    def serves(self, lengths: Sequence[int]) -> bool:
        return min(self.measure(lengths)[len(Measure) :], default=0) >= 0


def stored_or_compiled(recipe: Recipe, lengths: Sequence[int]) -> Variant:
    """A recipe's variants are numbered in the order in which some process first needed them."""
    name = (
        f"{_COMPILER} {recipe.kernel} {recipe.factors} {recipe.target} {sorted(recipe.constants)}"
    )
    for number in itertools.count():
        if (content := object_cache.load(key := f"{name} {number}")) is None:
            break
        if (variant := _decoded(content)).serves(lengths):
            return variant
    text, measure, prepacked_bytes = recipe.generate(lengths)
    variant = Variant(object_code(text, recipe.target), measure, prepacked_bytes, was_stored=False)
    assert measure.registers <= VARIANT_REGISTERS and variant.serves(lengths)
    head = json.dumps([*astuple(measure), prepacked_bytes]).encode()
    object_cache.save(key, head + b"\n" + variant.code)
    return variant


def _decoded(content: bytes) -> Variant:
    head, code = content.split(b"\n", 1)
    inputs, constants, steps, outputs, prepacked_bytes = json.loads(head)
    steps = tuple([(Operation(operation), x, y) for operation, x, y in steps])
    return Variant(
        code,
        Formula(inputs, tuple(constants), steps, tuple(outputs)),
        prepacked_bytes,
        was_stored=True,
    )
