"""The native `bind`, in LLVM IR: it fills in a table for the lengths in its first registers."""

from __future__ import annotations

from ngraph_ir.op_graph.dtypes import BOOL, FLOAT64, INT64
from ngraph_ir.op_graph.lengths import ENDLESS
from ngraph_ir.runtime.formulas import Operation
from ngraph_ir.runtime.tables import (
    TOO_LARGE,
    VARIANT_REGISTERS,
    Choice,
    Header,
    Measure,
    Site,
)
from ngraph_ir.transformers.cpu.builder import Module, operate
from ngraph_ir.transformers.cpu.sharing import define
from ngraph_ir.transformers.cpu.values import POINTER, Position, Value

# Less work than this is not worth handing to another thread.
_CYCLES_PER_THREAD = 6000
# Several chunks for each thread let one that is ahead take over from one that is behind.
_MAX_CHUNKS_PER_THREAD, _CYCLES_PER_CHUNK = 4, 50_000
# A kernel beyond all reason stops at so many pieces.
_MAX_PIECES = 10_000
# A formula begins with its counts of inputs, constants, steps and outputs.
_INPUTS, _CONSTANTS, _STEPS, _OUTPUTS, _COUNTS = range(5)


def define_bind(module: Module) -> None:
    for add in (_evaluate, _choose, _bind):
        add(module)


def _set(table: Value, number: Position, value: Position) -> None:
    table.fn.store(table.offset(number * 8), table.fn.index(value))


def output_count(formula: Value) -> Value:
    return formula.fn.word(formula, _OUTPUTS)


def outputs_of(formula: Value) -> Value:
    """Where a formula lists the register of each output."""
    fn = formula.fn
    return formula.offset(
        (fn.word(formula, _CONSTANTS) + fn.word(formula, _STEPS) * 3 + _COUNTS) * 8
    )


def _float(x: Value) -> Value:
    return x.changed("sitofp", FLOAT64)


def _evaluate(module: Module) -> None:
    """Fills in the registers, and gives whether every value fits."""
    fn = define(module, "evaluate", POINTER, POINTER, POINTER)
    formula, inputs, registers = fn.args
    given, constants, steps = (fn.word(formula, n) for n in (_INPUTS, _CONSTANTS, _STEPS))
    with fn.loop(0, given + constants) as number:
        source = (number < given).select(inputs, formula.offset((_COUNTS - given) * 8))
        _set(registers, number, fn.word(source, number))
    fits = fn.variable(fn.constant(1, BOOL))
    with fn.loop(0, steps) as number:
        step = formula.offset((constants + number * 3 + _COUNTS) * 8)
        code, x, y = fn.word(step, 0), *(fn.word(registers, fn.word(step, n)) for n in (1, 2))
        result = fn.variable(0)
        for operation in list(Operation)[1:]:
            with fn.when(code.equals(operation)):
                result.value = operate(operation, x, y)
        size = code.equals(Operation.MULTIPLY).select(_float(x) * _float(y), _float(result.value))
        fits.value &= abs(size) < 4.0 * ENDLESS
        _set(registers, given + constants + number, result.value)
    fn.result = fits.value


def _choose(module: Module) -> None:
    """Sets a site up for a variant, if its guards let the site's lengths in."""
    fn = define(module, "choose", POINTER, POINTER, POINTER)
    header, site, choice = fn.args
    formula, registers = choice.offset(Choice.FORMULA * 8), fn.stack_slot(VARIANT_REGISTERS * 8)
    serves = fn.variable(
        fn.call("evaluate", BOOL, 1, formula, site.offset(Site.LENGTHS * 8), registers)
    )
    outputs = outputs_of(formula)
    with fn.loop(len(Measure), output_count(formula)) as guard:
        serves.value &= fn.word(registers, fn.word(outputs, guard)) >= 0
    with fn.when(serves.value):
        items, cycles, scratch, grain = (fn.word(registers, fn.word(outputs, n)) for n in Measure)
        _set(site, Site.KERNEL, fn.word(choice, Choice.KERNEL))
        _set(site, Site.PACKED, fn.word(choice, Choice.PACKED))
        _set(header, Header.SCRATCH_BYTES, fn.word(header, Header.SCRATCH_BYTES).at_least(scratch))
        total = _float(fn.word(header, Header.CYCLES)) + _float(cycles) * _float(
            fn.word(site, Site.REPEATS)
        )
        _set(header, Header.CYCLES, total.at_most(float(ENDLESS)).changed("fptosi", INT64))
        _share_out(header, site, items, cycles, grain)


def _share_out(header: Value, site: Value, items: Value, cycles: Value, grain: Value) -> None:
    fn = header.fn
    threads = fn.word(header, Header.THREADS)
    pieces = (
        ((cycles / fn.word(header, Header.PIECE_CYCLES)).at_most(items) / threads)
        .at_most(_MAX_PIECES)
        .at_least(1)
    )
    each, cycles = (items + pieces - 1) / pieces, cycles / pieces
    used = (cycles / _CYCLES_PER_THREAD).at_most(each).at_most(threads).at_least(1)
    most = (each / grain.at_least(1)).at_most(cycles / _CYCLES_PER_CHUNK) / used
    chunks = (used > 1).select(used * most.at_most(_MAX_CHUNKS_PER_THREAD).at_least(1), 1)
    _set(site, Site.ITEMS, items)
    _set(site, Site.PIECE_ITEMS, each)
    _set(site, Site.CHUNKS, chunks)
    _set(site, Site.CYCLES, cycles)
    _set(header, Header.MOST_CHUNKS, fn.word(header, Header.MOST_CHUNKS).at_least(chunks))


def _bind(module: Module) -> None:
    fn = define(module, "bind", POINTER, private=False)
    (header,) = fn.args
    formula = fn.word(header, Header.FORMULA, POINTER)
    registers = header.offset(fn.word(header, Header.REGISTERS))
    fits = fn.call("evaluate", BOOL, 1, formula, registers, registers)
    outputs, count = outputs_of(formula), output_count(formula)
    with fn.loop(0, count) as number:
        _set(header, fn.word(outputs, count + number), fn.word(registers, fn.word(outputs, number)))

    at, end, lacking = fn.variable(len(Header) * 8), fn.word(header, Header.STEPS), fn.variable(0)
    with fn.when(fits & (at.value < end)), fn.repeat() as more_sites:
        site = header.offset(at.value)
        with fn.when(fn.word(site, Site.POINTS) > 0):
            choice = fn.variable(fn.word(site, Site.CHOICES))
            with fn.when(choice.value.differs(0)), fn.repeat() as more_choices:
                address = choice.value.changed("inttoptr", POINTER)
                fn.invoke("choose", header, site, address)
                choice.value = fn.word(address, Choice.NEXT)
                more_choices.append(choice.value.differs(0) & fn.word(site, Site.KERNEL).equals(0))
            lacking.value += fn.word(site, Site.KERNEL).equals(0).changed("zext", INT64)
        at.value += fn.word(site, Site.BYTES)
        more_sites.append(at.value < end)
    fn.result = fits.select(lacking.value, TOO_LARGE)
