"""What the code generators need to know about a processor."""

from __future__ import annotations

import os
from dataclasses import dataclass
from functools import cache

from ngraph_ir.op_graph.errors import did_you_mean


@dataclass(frozen=True)
class Target:
    """An instruction set. `cpu` and `features` are LLVM's names."""

    name: str
    cpu: str
    features: str
    vector_bytes: int
    registers: int
    converts_float16: bool


# Best first: the features that each needs, LLVM's generic model, vector bytes and registers.
_X86 = {
    "avx512": ("avx512f avx512bw avx512dq avx512vl", "x86-64-v4", 64, 32),
    "avx2": ("avx2 fma f16c", "x86-64-v3", 32, 16),
    "baseline": ("", "x86-64", 16, 16),
}
_ARM = {"neon": ("", "generic", 16, 32)}


@cache
def usable_targets() -> dict[str, Target]:
    """The instruction sets that this processor runs, best first."""
    import llvmlite.binding as llvm

    is_x86 = llvm.get_process_triple().startswith("x86_64")
    features = llvm.get_host_cpu_features()
    targets: dict[str, Target] = {}
    for name, (needed, model, width, registers) in (_X86 if is_x86 else _ARM).items():
        if all(features.get(feature) for feature in needed.split()):
            cpu, flags = (model, "") if targets else (llvm.get_host_cpu_name(), features.flatten())
            targets[name] = Target(name, cpu, flags, width, registers, name != "baseline")
    return targets


def choose_target(name: str | None) -> Target:
    targets = usable_targets()
    name = name or os.environ.get("NGRAPH_INSTRUCTION_SET") or next(iter(targets))
    if name not in targets:
        hint = did_you_mean(str(name), targets)
        raise ValueError(f"this processor has no instruction set {name!r}\n  hint: {hint}")
    return targets[name]
