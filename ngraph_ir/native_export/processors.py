"""The instruction set that a model is written for, and the features that its code may use."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from ngraph_ir.caching.keys import CodeOptions
from ngraph_ir.op_graph.errors import did_you_mean
from ngraph_ir.transformers.base import Transformer
from ngraph_ir.transformers.cpu.targets import (
    Target,
    generic_targets,
    target_for,
    usable_targets,
)

EAX, EBX, ECX = range(3)
EXTENDED_LEAVES = 0x8000_0000


class CPUIDBit(NamedTuple):
    leaf: int
    subleaf: int
    register: int
    bit: int


def _bits(leaf: int, subleaf: int, register: int, bits: dict[str, int]) -> dict[str, CPUIDBit]:
    return {name: CPUIDBit(leaf, subleaf, register, bit) for name, bit in bits.items()}


# By LLVM's names. A processor's other features are turned off, so that none goes unchecked.
X86_FEATURES = {
    **_bits(1, 0, ECX, {"sse3": 0, "ssse3": 9, "fma": 12, "cx16": 13, "sse4.1": 19, "sse4.2": 20}),
    **_bits(1, 0, ECX, {"movbe": 22, "popcnt": 23, "xsave": 26, "avx": 28, "f16c": 29}),
    **_bits(7, 0, EBX, {"bmi": 3, "avx2": 5, "bmi2": 8, "avx512f": 16, "avx512dq": 17}),
    **_bits(7, 0, EBX, {"avx512cd": 28, "avx512bw": 30, "avx512vl": 31}),
    **_bits(7, 0, ECX, {"avx512vbmi": 1, "avx512vbmi2": 6, "gfni": 8, "avx512vnni": 11}),
    **_bits(7, 1, EAX, {"avxvnni": 4, "avx512bf16": 5}),
    **_bits(EXTENDED_LEAVES + 1, 0, ECX, {"sahf": 0, "lzcnt": 5}),
}
# The bit of each in Linux's AT_HWCAP.
ARM_FEATURES = {"dotprod": 20}
_AVX2 = "sse3 ssse3 sse4.1 sse4.2 cx16 popcnt sahf avx avx2 bmi bmi2 f16c fma lzcnt movbe xsave"
_LEVELS = {"avx2": _AVX2, "avx512": f"{_AVX2} avx512f avx512bw avx512cd avx512dq avx512vl"}
_ARM_TRIPLE = "aarch64-unknown-linux-gnu"
# Unlike the other extensions, this one changes the bits of a result.
_BFLOAT16, _BFLOAT16_INSTRUCTION = "avx512bf16", "@llvm.x86.avx512bf16."


def export_target(name: str | None, transformer: Transformer | None) -> Target:
    """Without a name, the transformer's. With one, for every processor that has that set."""
    host = transformer and transformer._host()
    own = target_for(host[0] if host else CodeOptions.of())
    if name is None:
        return own
    targets = generic_targets(_ARM_TRIPLE) | generic_targets(own.triple)
    if name not in targets:
        hint = did_you_mean(str(name), targets)
        raise ValueError(f"cannot export for {name!r} on this machine\n  hint: {hint}")
    extensions = usable_targets().get(name, targets[name]).extensions & {_BFLOAT16}
    return replace(targets[name], winograd=own.winograd, extensions=extensions)


def is_arm(target: Target) -> bool:
    return target.name == "neon"


def baseline_of(target: Target) -> Target:
    """What every processor of its architecture runs."""
    return list(generic_targets(target.triple).values())[-1]


def features_of(target: Target, code: str) -> list[str]:
    """Those that `code` is compiled with, beyond the baseline."""
    if target.features:
        present = target.features.split(",")
        known = ARM_FEATURES if is_arm(target) else X86_FEATURES
        return [feature for feature in known if f"+{feature}" in present]
    return _LEVELS.get(target.name, "").split() + [_BFLOAT16] * (_BFLOAT16_INSTRUCTION in code)
