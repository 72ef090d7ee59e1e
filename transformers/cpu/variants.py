"""Variants in the disk cache. They are found by their recipe, so that no source need be written."""

from __future__ import annotations

import itertools
import pickle
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ngraph_ir.caching import files, keys
from ngraph_ir.runtime.formulas import Formula
from ngraph_ir.runtime.tables import VARIANT_REGISTERS, Measure
from ngraph_ir.transformers.cpu.jit import object_code
from ngraph_ir.transformers.cpu.recipes import Recipe


@dataclass(frozen=True, eq=False)
class Variant:
    """Object code for the lengths that pass the guards of `measure`."""

    # Whether the disk cache had it.
    was_stored: bool
    code: bytes
    measure: Formula
    prepacked_bytes: int
    operands: frozenset[int]

    def serves(self, lengths: Sequence[int]) -> bool:
        return min(self.measure(lengths)[len(Measure) :], default=0) >= 0


def stored_or_compiled(recipe: Recipe, lengths: Sequence[int]) -> Variant:
    """A recipe's variants are numbered in the order in which some process first needed them."""
    name = f"{recipe.kernel} {recipe.factors} {recipe.target} {sorted(recipe.constants)}"
    for number in itertools.count():
        if (content := files.load(key := f"{keys.COMPILER} {name} {number}")) is None:
            break
        if (variant := Variant(True, *pickle.loads(content))).serves(lengths):
            return variant
    text, *facts = recipe.generate(lengths)
    fields: list[Any] = [object_code(text, recipe.target), *facts]
    variant = Variant(False, *fields)
    assert variant.measure.registers <= VARIANT_REGISTERS and variant.serves(lengths)
    files.save(key, pickle.dumps(fields))
    return variant
