"""Packs a site's constants once, into the form in which a variant of its kernel reads them."""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Mapping

import numpy as np

from ngraph_ir.op_graph.dtypes import INT64, Array
from ngraph_ir.op_graph.mapped import release
from ngraph_ir.runtime.linking import Library
from ngraph_ir.runtime.memory import address_of, aligned_empty
from ngraph_ir.runtime.tables import Site
from ngraph_ir.transformers.cpu.entry import PREPACK, PREPACK_SCRATCH_BYTES
from ngraph_ir.transformers.cpu.recipes import Source
from ngraph_ir.transformers.cpu.steps import SiteRecord
from ngraph_ir.transformers.cpu.variants import Variant

_PREPACK = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 6)
_SAMPLED_BYTES, _COMPARED_BYTES = 256, 2**20

_blocks: weakref.WeakValueDictionary[tuple[int, bytes], Array] = weakref.WeakValueDictionary()


def packer(code: bytes) -> Library:
    return Library(code, [PREPACK])


def prepacked(
    site: SiteRecord, variant: Variant | Source, library: Library, constants: Mapping[int, Array]
) -> Array:
    block = aligned_empty((variant.prepacked_bytes,), np.dtype(np.uint8))
    block[:] = 0  # A narrow last panel leaves a gap.
    # Only constants are read, but the code looks up every operand and length.
    operands = np.zeros((len(site.kernel.recipe.kernel.instructions), 2), INT64)
    for operand, number, offset in site.constants:
        operands[operand, 1] = constants[number].ctypes.data + offset
    words, slots = np.zeros(Site.LENGTHS + variant.measure.inputs, INT64), np.zeros(1, INT64)
    words[Site.PACKED] = block.ctypes.data
    scratch = aligned_empty((PREPACK_SCRATCH_BYTES,), np.dtype(np.uint8))
    arguments = *map(address_of, (slots, operands, words)), 0, 1, address_of(scratch)
    _PREPACK(library.addresses[0])(*arguments)
    for _, number, _ in site.constants:
        release(constants[number])
    return shared(block)


def shared(block: Array) -> Array:
    """An equal block that is in use, so that other sites and programs hold no further copy."""
    sample = len(block), block[:: len(block) // _SAMPLED_BYTES | 1].tobytes()
    known = _blocks.setdefault(sample, block)
    pieces = (slice(at, at + _COMPARED_BYTES) for at in range(0, len(block), _COMPARED_BYTES))
    is_equal = known is not block and all(np.array_equal(known[p], block[p]) for p in pieces)
    return known if is_equal else block
