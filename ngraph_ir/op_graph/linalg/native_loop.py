"""Native code that calls a Fortran routine many times, on addresses that advance by strides."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from functools import cache

from ngraph_ir.forking import no_fork

# In place of a stride: the word before it is the parameter's value, and not its address.
BY_VALUE = -1

_Loop = ctypes.CFUNCTYPE(None, ctypes.c_char_p)


def _parameter_source(n: int) -> str:
    return f"""
  %word{n} = getelementptr i64, ptr %table, i64 {2 * n + 2}
  %first{n} = load ptr, ptr %word{n}
  %beside{n} = getelementptr i64, ptr %word{n}, i64 1
  %stride{n} = load i64, ptr %beside{n}
  %offset{n} = mul i64 %stride{n}, %trip
  %moved{n} = getelementptr i8, ptr %first{n}, i64 %offset{n}
  %is_value{n} = icmp eq i64 %stride{n}, {BY_VALUE}
  %address{n} = select i1 %is_value{n}, ptr %word{n}, ptr %moved{n}"""


def _source(arity: int) -> str:
    return f"""
define void @loop(ptr %table) {{
start:
  %routine = load ptr, ptr %table
  %second = getelementptr i64, ptr %table, i64 1
  %count = load i64, ptr %second
  br label %body
body:
  %trip = phi i64 [0, %start], [%next, %body]{"".join(map(_parameter_source, range(arity)))}
  call void %routine({", ".join(f"ptr %address{n}" for n in range(arity))})
  %next = add i64 %trip, 1
  %more = icmp slt i64 %next, %count
  br i1 %more, label %body, label %end
end:
  ret void
}}"""


@cache
def native_loop(arity: int) -> Callable[[bytes], None]:
    """It takes words of 64 bits: the routine's address, a count of at least 1, and then an
    address and a stride for each of `arity` parameters. It runs without the GIL."""
    with no_fork:
        import llvmlite.binding as llvm

        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        machine = llvm.Target.from_default_triple().create_target_machine(opt=0)
        module = llvm.parse_assembly(_source(arity), llvm.create_context())
        engine = llvm.create_mcjit_compiler(module, machine)
        engine.finalize_object()
        loop = _Loop(engine.get_function_address("loop"))
        vars(loop)["engine"] = engine  # It owns the code.
        return loop
