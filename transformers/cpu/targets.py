"""What the code generators need to know about a processor."""

from __future__ import annotations

from dataclasses import astuple, dataclass, replace
from functools import cache

from ngraph_ir.caching.keys import CodeOptions
from ngraph_ir.forking import no_fork
from ngraph_ir.op_graph.errors import did_you_mean
from ngraph_ir.transformers.machine import Bytes


@dataclass(frozen=True)
class Target:
    """An instruction set. `triple`, `cpu` and `features` are LLVM's names."""

    name: str
    triple: str
    cpu: str
    features: str
    vector_bytes: int
    registers: int
    converts_float16: bool
    # Whether large 3x3 convolutions may round more, to be faster.
    winograd: bool = True
    # Those of `_EXTENSIONS` that it has, by LLVM's names.
    extensions: frozenset[str] = frozenset()

    @property
    def byte_operands(self) -> Bytes:
        if self.name == "neon":
            return Bytes.ALIKE
        return Bytes.MIXED if self.extensions & {"avx512vnni", "avxvnni"} else Bytes.WIDENED

    def __str__(self) -> str:
        """The same in every process, as a set's own text is not."""
        return repr(astuple(replace(self, extensions=frozenset()))) + repr(sorted(self.extensions))


# Best first: the features that each needs, LLVM's generic model, vector bytes and registers.
_X86 = {
    "avx512": ("avx512f avx512bw avx512dq avx512vl", "x86-64-v4", 64, 32),
    "avx2": ("avx2 fma f16c", "x86-64-v3", 32, 16),
    "baseline": ("", "x86-64", 16, 16),
}
_ARM = {"neon": ("", "generic", 16, 32)}
# Instructions for narrow products, which a processor's best instruction set may add.
_EXTENSIONS = {"avx512": ("avx512vnni", "avx512bf16"), "avx2": ("avxvnni",), "neon": ("dotprod",)}


def generic_targets(triple: str) -> dict[str, Target]:
    """The instruction sets of an architecture, which need not be this processor's, best first."""
    return {
        name: Target(name, triple, model, "", width, registers, name != "baseline")
        for name, (_, model, width, registers) in _table(triple).items()
    }


def _table(triple: str) -> dict[str, tuple[str, str, int, int]]:
    return _X86 if triple.startswith("x86_64") else _ARM


@cache
def usable_targets() -> dict[str, Target]:
    """The instruction sets that this processor runs, best first."""
    with no_fork:
        import llvmlite.binding as llvm

        triple, features = llvm.get_process_triple(), llvm.get_host_cpu_features()
        cpu = llvm.get_host_cpu_name()
    targets: dict[str, Target] = {}
    for name, target in generic_targets(triple).items():
        if all(features.get(feature) for feature in _table(triple)[name][0].split()):
            extensions = frozenset(filter(features.get, _EXTENSIONS.get(name, ())))
            host = replace(target, cpu=cpu, features=features.flatten(), extensions=extensions)
            targets[name] = target if targets else host
    return targets


def choose_target(name: str | None) -> Target:
    targets = usable_targets()
    name = name or CodeOptions.of().instruction_set or next(iter(targets))
    if name not in targets:
        hint = did_you_mean(str(name), targets)
        raise ValueError(f"this processor has no instruction set {name!r}\n  hint: {hint}")
    return targets[name]


def target_for(options: CodeOptions) -> Target:
    name = options.instruction_set or next(iter(usable_targets()))
    return replace(choose_target(name), winograd=options.winograd)
