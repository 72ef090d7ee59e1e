"""Words the error of an index check or an assertion that has failed, in LLVM IR."""

from __future__ import annotations

from collections.abc import Sequence

from ngraph_ir.native_export.c_calls import each_linked, fail, fail_if, pointer_at, succeed
from ngraph_ir.native_export.records import CheckField, ProgramField, Status
from ngraph_ir.op_graph.dtypes import FLOAT64, INT64, DType
from ngraph_ir.runtime.tables import Header
from ngraph_ir.transformers.cpu.builder import Module
from ngraph_ir.transformers.cpu.conversions import convert, from_memory, stored_dtype
from ngraph_ir.transformers.cpu.entry import place
from ngraph_ir.transformers.cpu.sharing import define, section
from ngraph_ir.transformers.cpu.values import POINTER, Value

# The words of a check's step.
_INDICES, _COUNT, _LENGTH = 4, 6, 7


def define_failed_checks(module: Module, index_types: Sequence[DType]) -> None:
    """Adds `explain(program, table, step, error)`."""
    fn = define(module, "explain", POINTER, POINTER, INT64, POINTER)
    program, table, offset, error = fn.args
    checks = each_linked(pointer_at(program, ProgramField.CHECKS))
    with checks as check, fn.when(fn.word(check, CheckField.STEP).equals(offset)):
        for number, dtype in enumerate(index_types):
            with fn.when(fn.word(check, CheckField.INDEX_TYPE).equals(number)):
                _blame_index(check, table, offset, dtype, error)
        texts = pointer_at(check, CheckField.SUBJECT), pointer_at(check, CheckField.SOURCE)
        fail(error, Status.BAD_VALUE, "%s (%s)", *texts)
    fail(error, Status.BAD_VALUE, "a check has failed")
    succeed(fn)


def _blame_index(check: Value, table: Value, offset: Value, dtype: DType, error: Value) -> None:
    fn, step = table.fn, section(table, Header.STEPS).offset(offset)
    indices, length = place(section(table, Header.SLOTS), step, _INDICES), fn.word(step, _LENGTH)
    axis, source = pointer_at(check, CheckField.SUBJECT), pointer_at(check, CheckField.SOURCE)
    lowest = convert(-length * fn.word(check, CheckField.WRAPS), FLOAT64)
    with fn.loop(0, fn.word(step, _COUNT)) as number:
        stored = fn.load(indices.offset(number * dtype.itemsize), stored_dtype(dtype))
        index = convert(from_memory(stored, dtype), FLOAT64)
        form = "index %.17g is not a whole number, for axis '%s' (%s)"
        fail_if(
            index.differs(index.apply("floor")), error, Status.BAD_VALUE, form, index, axis, source
        )
        is_outside = (index < lowest) | (index >= convert(length, FLOAT64))
        form = "index %.17g is out of range for axis '%s' of length %lld (%s)"
        fail_if(is_outside, error, Status.BAD_VALUE, form, index, axis, length, source)
