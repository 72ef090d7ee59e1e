"""Joins the kernels and the C functions in one module of LLVM text, and compiles that."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator

import llvmlite.binding as llvm

from ngraph_ir.native_export.processors import baseline_of, features_of
from ngraph_ir.runtime.tables import KERNEL
from ngraph_ir.transformers.cpu.builder import Module
from ngraph_ir.transformers.cpu.entry import PREPACK
from ngraph_ir.transformers.cpu.jit import object_code
from ngraph_ir.transformers.cpu.targets import Target

_FUNCTION = re.compile(r"^define [^@]*@([\w.]+)\(.*?^}\n", re.MULTILINE | re.DOTALL)
_DECLARATION = re.compile(r"^declare .*", re.MULTILINE)
_VISIBLE = re.compile(r"^define (?!internal)(?=[^@]*@([\w.]+)\()", re.MULTILINE)
_GLOBAL, _LOCAL = re.compile(r"@([\w.]+)"), re.compile(r"%\w+")


def functions_in(text: str) -> dict[str, str]:
    return {found[1]: found[0] for found in _FUNCTION.finditer(text)}


def part_of(text: str, root: str) -> tuple[dict[str, str], list[str]]:
    """A function of a module with those that it calls, and the declarations that they need."""
    functions, names = functions_in(text), [root]
    for name in names:
        called = dict.fromkeys(_GLOBAL.findall(functions.get(name, "")))
        names += [each for each in called if each not in names]
    declared = [line for line in _DECLARATION.findall(text) if _GLOBAL.findall(line)[0] in names]
    return {name: functions[name] for name in names if name in functions}, declared


class Kernels:
    """Each under a name of its own, without the code that packs its constants."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self._names: dict[str, str] = {}
        self._functions: list[str] = []
        self._declarations: dict[str, None] = {}

    def symbol(self, text: str) -> str:
        if text not in self._names:
            functions, declarations = part_of(text, KERNEL)
            assert PREPACK not in functions
            names = {name: f"{name}.{len(self._names)}" for name in functions}
            for function in functions.values():
                function = _GLOBAL.sub(lambda each: f"@{names.get(each[1], each[1])}", function)
                self._functions.append(function.replace(" nounwind {", " nounwind #0 {", 1))
            self._declarations |= dict.fromkeys(declarations)
            self._names[text] = names[KERNEL]
        return self._names[text]

    @property
    def features(self) -> list[str]:
        return features_of(self.target, "\n".join(self._declarations))

    def lines(self) -> Iterator[str]:
        yield from self._functions
        yield from self._declarations
        features = ",".join(f"+{feature}" for feature in self.features)
        yield f'attributes #0 = {{ "target-features"="{features}" "tune-cpu"="{self.target.cpu}" }}'


def linked(module: Module, kernels: Kernels, exported: Collection[str]) -> bytes:
    """An object in which only the kernels go beyond the baseline, and only `exported` are seen."""
    own = [*map(str, module.functions.values()), *module.declarations.values()]
    text = "\n".join(dict.fromkeys([*own, *kernels.lines()]))
    text = _VISIBLE.sub(lambda head: head[0] + "internal " * (head[1] not in exported), text)
    # The processor check has inline assembly.
    llvm.initialize_native_target()
    llvm.initialize_native_asmparser()
    return object_code(text, baseline_of(kernels.target))
