"""Plans and kernels as text, for people to read."""

from __future__ import annotations

from collections.abc import Iterator
from typing import assert_never

from ngraph_ir.op_graph.dtypes import short_name
from ngraph_ir.op_graph.symbolic import Length
from ngraph_ir.transformers.loops.attribution import sources
from ngraph_ir.transformers.loops.instructions import (
    AddTo,
    Apply,
    Cast,
    Const,
    Hold,
    IndexValue,
    Instruction,
    Load,
    Nibble,
    Order,
    Product,
    Recur,
    Reduce,
    SparseProduct,
    Store,
    Strided,
)
from ngraph_ir.transformers.loops.kernels import Kernel, Tiles
from ngraph_ir.transformers.loops.plan import (
    Check,
    Count,
    Host,
    Jump,
    Label,
    Launch,
    Next,
    Plan,
    Point,
)


def plan_text(plan: Plan) -> str:
    return "\n".join([f"arena: {plan.arena_bytes} bytes", *_step_texts(plan)])


def _step_texts(plan: Plan) -> Iterator[str]:
    labels = [step for step in plan.steps if isinstance(step, Label)]
    names = {label: f"label{number}" for number, label in enumerate(labels)}
    computed = iter(sources(plan))
    for step in plan.steps:
        lines = ""
        if isinstance(step, Launch | Host):
            lines = ", ".join(dict.fromkeys(map(str, next(computed))))
        match step:
            case Launch(kernel, places):
                operands = ", ".join(f"p{n}={place}" for n, place in enumerate(places))
                yield f"\n{kernel.kind.value}({operands})  # {lines}\n{kernel_text(kernel)}"
            case Check(op, flag, _):
                yield f"\ncheck {flag}  # {op._line}"
            case Host((result, *values), (op,)):
                operands = ", ".join(map(str, values))
                yield f"\n{result} = host {op._primitive.label}({operands})  # {lines}"
            case Label():
                yield f"\n{names[step]}:"
            case Jump(label, unless):
                yield f"go to {names[label]}" + (f" unless {unless}" if unless else "")
            case Count(counter, start):
                yield f"[{counter}] = {start}"
            case Next(counter, by, stop, label):
                yield f"[{counter}] += {by}; go to {names[label]} unless it is {stop}"
            case Point(number, target, counter, stride):
                moved = f" + {stride}*[{counter}]" if counter else ""
                yield f"pointer{number} = {target}{moved}"


def kernel_text(kernel: Kernel) -> str:
    loops = [f"i{loop}<{extent}" for loop, extent in enumerate(kernel.extents)]
    outer, inner = (", ".join(x) for x in (loops[: len(kernel.outer)], loops[len(kernel.outer) :]))
    lines = [f"parallel {outer}:" if outer else "once:"]
    if kernel.tiles:
        return "\n".join(_tile_lines(kernel, kernel.tiles))
    shown: set[int] = set()
    for sweep in kernel.sweeps:
        parts = " (part i0)" if kernel.in_parts else ""
        lines.append(f"  sweep {inner}{parts}:" if inner else "  do:")
        pending = [arg for n in kernel.needed_by(sweep) for arg in _factors_and_self(kernel, n)]
        lines += [f"    {_line(n, kernel.instructions[n])}" for n in pending if n not in shown]
        shown.update(pending)
    return "\n".join(lines)


def _tile_lines(kernel: Kernel, tiles: Tiles) -> Iterator[str]:
    loops = [f"t{loop}<{extent}" for loop, extent in enumerate(kernel.extents)]
    marks = ["", *(" in turn" * is_serial for is_serial in tiles.serial), ""]
    parts, *batch, rows, keys = (loop + mark for loop, mark in zip(loops, marks, strict=True))
    yield f"parts {parts}; batch {', '.join(batch) or 'none'}; rows {rows}; keys {keys}:"
    if kernel.instructions:
        first, end = (f"p{x.operand}[{_position(x, 't')}]" for x in map(kernel.access, range(2)))
        yield f"  if {tiles.gate} > 0, keys from {first} to {end}"
    yield f"  local from p{tiles.operands}"
    for member, roles in tiles.members:
        shared = [f"i{loop}=t{role}" for loop, role in enumerate(roles) if role is not None]
        yield f"  {member.kind.value}({', '.join(shared)})"
        yield from (f"    {line}" for line in kernel_text(member).splitlines())


def _factors_and_self(kernel: Kernel, number: int) -> tuple[int, ...]:
    instruction = kernel.instructions[number]
    factors = kernel.needed_by(instruction.args) if isinstance(instruction, Product) else ()
    return (*factors, number)


def _line(number: int, instruction: Instruction) -> str:
    args = ", ".join(f"v{arg}" for arg in instruction.args)
    match instruction:
        case Store() | AddTo():
            function = "" if isinstance(instruction, Store) else instruction.function
            sign = "+=" if function == "add" else f"{function}="
            return f"p{instruction.operand}[{_position(instruction)}] {sign} v{instruction.args[0]}"
        case Load(operand=operand):
            value = f"p{operand}[{_position(instruction)}]"
        case IndexValue(offset=offset, divisor=divisor):
            value = f"{_position(instruction)} + {offset}"
            value = value if divisor == 1 else f"({value}) // {divisor}"
        case Nibble(offset=offset):
            value = f"nibble(v{instruction.args[0]}, {_position(instruction)} + {offset})"
        case Const(text=text):
            value = text
        case Apply(function=function):
            value = f"{function}({args})"
        case Reduce(function=function):
            value = f"reduce({args}, {function})"
        case Order(descending=descending):
            value = f"order({args}, {descending})"
        case SparseProduct(shape=shape):
            value = f"sparse_product({args}, {shape})"
        case Cast() | Hold() | Recur() | Product():
            value = f"{type(instruction).__name__.lower()}({args})"
        case _:
            assert_never(instruction)
    return f"v{number}: {short_name(instruction.dtype)} = {value}"


def _factor(length: Length) -> str:
    text = str(length)
    return f"({text})" if "+" in text or "-" in text[1:] else text


def _position(instruction: Strided, letter: str = "i") -> str:
    terms = [(f"{letter}{loop}", stride) for loop, stride in enumerate(instruction.strides)]
    terms += zip([f"v{arg}" for arg in instruction.computed], instruction.scales, strict=True)
    return " + ".join(x if k == 1 else f"{_factor(k)}*{x}" for x, k in terms if k) or "0"
