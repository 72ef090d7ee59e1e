"""From LLVM IR to machine code in an object file."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import llvmlite.binding as llvm
from llvmlite.binding import ffi

from ngraph_ir.caching import files
from ngraph_ir.forking import await_before_forks
from ngraph_ir.transformers.cpu.targets import Target

_idle_machines: dict[Target, list[Any]] = {}

await_before_forks(ffi.lib._lock._lock)


def stored_object_code(source: str, target: Target) -> bytes:
    """For the runtime and other code that has no recipe."""
    key = f"{llvm.llvm_version_info} {target}\n{source}"
    if (code := files.load(key)) is None:
        files.save(key, code := object_code(source, target))
    return code


def object_code(source: str, target: Target) -> bytes:
    return _emit(source, target, is_object=True)


def assembly(source: str, target: Target) -> str:
    return _emit(source, target, is_object=False).decode()


def _emit(source: str, target: Target, is_object: bool) -> bytes:
    # A context keeps every constant that it has seen, so each module has its own.
    with (
        llvm.create_context() as context,
        llvm.parse_assembly(source, context) as module,
        _machine(target) as machine,
        ffi.OutputString() as error,
    ):
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        # llvmlite would hold one lock for all threads, but this call shares nothing with another.
        emit = ffi.lib.LLVMPY_TargetMachineEmitToMemory._cfn
        if not (code := emit(machine, module, int(is_object), error)):
            raise RuntimeError(str(error))
    try:
        start, size = ffi.lib.LLVMPY_GetBufferStart(code), ffi.lib.LLVMPY_GetBufferSize(code)
        return ctypes.string_at(start, size)
    finally:
        ffi.lib.LLVMPY_DisposeMemoryBuffer(code)


@contextmanager
def _machine(target: Target) -> Iterator[Any]:
    """One that no other thread is using. A new one costs as much as a small kernel does."""
    idle = _idle_machines.setdefault(target, [])
    try:
        machine = idle.pop()
    except IndexError:
        machine = _new_machine(target)
    yield machine
    idle.append(machine)


def _new_machine(target: Target) -> Any:
    _initialise()
    if target.triple != llvm.get_process_triple():
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(target.triple).create_target_machine(
        target.cpu, target.features, opt=2, reloc="pic", codemodel="small"
    )


@cache
def _initialise() -> None:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
