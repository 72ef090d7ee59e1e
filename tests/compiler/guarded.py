"""What the tests of free lengths share."""

from dataclasses import replace

import numpy as np
import pytest
from fuzz.guards import Guards

import ngraph_ir as ng
from ngraph_ir.transformers.cpu import dot_instructions
from ngraph_ir.transformers.cpu.targets import generic_targets, usable_targets
from ngraph_ir.transformers.cpu.tiling import TILE_LIMITS

# The vectors and tiles of the sets that this processor lacks, which LLVM maps onto its own.
_IMITATED = {
    f"like {name}": target
    for triple in ("x86_64", "aarch64")
    for name, target in generic_targets(triple).items()
    if name not in usable_targets()
}
TILE_LIMITS.update({name: TILE_LIMITS[target.name] for name, target in _IMITATED.items()})
BEST = next(iter(usable_targets()))
INSTRUCTION_SETS = [
    name if name == BEST else pytest.param(name, marks=pytest.mark.slow)
    for name in (*usable_targets(), *_IMITATED)
]


def _in_halves(instruction):
    """LLVM splits arithmetic that is too wide for the processor, but aborts on an intrinsic."""

    def apply(dtype, x, y, total):
        lanes, is_imitated = total.lanes, total.fn.target.name in _IMITATED
        if not is_imitated or lanes * total.dtype.itemsize <= usable_targets()[BEST].vector_bytes:
            return instruction(dtype, x, y, total)
        halves = range(lanes // 2), range(lanes // 2, lanes)
        low, high = (apply(dtype, *(v.shuffle(half) for v in (x, y, total))) for half in halves)
        return low.shuffle(range(lanes), high)

    return apply


dot_instructions._short_pairs = _in_halves(dot_instructions._short_pairs)
dot_instructions._vnni_bytes = _in_halves(dot_instructions._vnni_bytes)


def cpu(instruction_set=None, **options):
    model = _IMITATED.get(instruction_set)
    options["instruction_set"] = None if model else instruction_set
    transformer = ng.transformers.make_transformer_factory("cpu", **options)()
    if model:
        shape = {"vector_bytes": model.vector_bytes, "registers": model.registers}
        transformer._target = replace(transformer._target, name=instruction_set, **shape)
    return transformer


def whole_numbers(shape, dtype=np.float32, seed=0):
    """Sums of their products are exact in any order."""
    return np.random.default_rng(seed).integers(-2, 3, shape).astype(dtype)


def guarded_call(computation, *arguments):
    """With guard pages after the arrays, and then before them, which must give the same bits."""
    outcomes = []
    for guards in Guards(at_end=True), Guards(at_end=False):
        with guards.installed():
            copies = (guards.copy(x) if isinstance(x, np.ndarray) else x for x in arguments)
            outcomes.append(computation(*copies))
    np.testing.assert_equal(*outcomes)
    return outcomes[0]
