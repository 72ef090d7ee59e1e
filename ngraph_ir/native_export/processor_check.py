"""Asks the processor for each feature that the kernels were compiled with, in LLVM IR."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

import numpy as np

from ngraph_ir.native_export.c_calls import c_int, call, fail_if, succeed
from ngraph_ir.native_export.processors import (
    ARM_FEATURES,
    EAX,
    ECX,
    EXTENDED_LEAVES,
    X86_FEATURES,
    is_arm,
)
from ngraph_ir.native_export.records import Status
from ngraph_ir.op_graph.dtypes import INT32, INT64
from ngraph_ir.transformers.cpu.builder import Function, Module
from ngraph_ir.transformers.cpu.sharing import define
from ngraph_ir.transformers.cpu.values import POINTER, Value

_UINT32 = np.dtype(np.uint32)
_AT_HWCAP = 16
# The bit in leaf 1 that says whether XGETBV may be used.
_OSXSAVE = 27
# The bits of XCR0 for the registers that the system must save, for the code of a feature to run.
_SAVED_REGISTERS = {"avx": 0x06, "avx512f": 0xE6}
_REFUSAL = "this %s lacks %s, which the model needs: it was exported for %s"


def define_processor_check(module: Module, features: Sequence[str], exported_for: str) -> None:
    """Adds `check_processor(error)`."""
    fn = define(module, "check_processor", POINTER)
    (error,) = fn.args

    def require(holds: Value, owner: str, feature: str) -> None:
        fail_if(~holds, error, Status.BAD_PROCESSOR, _REFUSAL, owner, feature, exported_for)

    @cache
    def cpuid(leaf: int, subleaf: int) -> list[Value]:
        """Zeros if the processor has no such leaf, for which it would give another's values."""
        registers = _cpuid(fn, leaf, subleaf)
        if leaf in (0, EXTENDED_LEAVES):
            return registers
        most = cpuid(leaf, 0) if subleaf else cpuid(leaf & EXTENDED_LEAVES, 0)
        return [(most[EAX] >= (subleaf or leaf)).select(each, 0) for each in registers]

    if is_arm(module.target):
        for feature in features:
            present = call(fn, "getauxval", INT64, _AT_HWCAP)
            require(_has_bit(present, ARM_FEATURES[feature]), "processor", feature)
        return succeed(fn)
    # The widest feature that is missing tells the most.
    for feature in sorted(features, key=lambda name: name not in ("avx512f", "avx2")):
        leaf, subleaf, register, bit = X86_FEATURES[feature]
        require(_has_bit(cpuid(leaf, subleaf)[register], bit), "processor", feature)
    for feature in filter(_SAVED_REGISTERS.__contains__, features):
        require(_has_bit(cpuid(1, 0)[ECX], _OSXSAVE), "operating system", feature)
        saved = fn.emit(INT32, 1, 'call i32 asm sideeffect "xgetbv", "={ax},{cx},~{dx}"(i32 0)')
        wanted = _SAVED_REGISTERS[feature]
        require((saved & wanted).equals(wanted), "operating system", feature)
    return succeed(fn)


def _cpuid(fn: Function, leaf: int, subleaf: int) -> list[Value]:
    four, given = "{i32, i32, i32, i32}", f"{c_int(fn, leaf)}, {c_int(fn, subleaf)}"
    code = f'asm sideeffect "cpuid", "={{ax}},={{bx}},={{cx}},={{dx}},{{ax}},{{cx}}"({given})'
    registers = fn.emit(_UINT32, 1, f"call {four} {code}").text
    return [fn.emit(_UINT32, 1, f"extractvalue {four} {registers}, {n}") for n in range(3)]


def _has_bit(word: Value, bit: int) -> Value:
    return (word >> bit & 1).differs(0)
