"""From a group of statements to a kernel and the operands that it is launched with."""

from __future__ import annotations

from collections.abc import Container, Sequence
from typing import Any

from ngraph_ir.op_graph.dtypes import INT64, DType, widened
from ngraph_ir.op_graph.ops.recurrence import running_dtype
from ngraph_ir.transformers.loops.expressions import Buffer, Expr, Index, Var, nodes
from ngraph_ir.transformers.loops.kernels import Access, Instruction, Kernel
from ngraph_ir.transformers.loops.statements import Group, Kind, Statement


def assemble(
    group: Group, kept: Container[Buffer], in_place: Container[Buffer]
) -> tuple[Kernel, list[tuple[Buffer, int]]]:
    """Only the buffers in `kept` are stored. An operand is a buffer and an element offset."""
    assembler = _Assembler(group)
    last = []
    for statement in group.statements:
        assembler.compute(statement)
        if statement.buffer in in_place:
            last.append(statement)
        elif statement.buffer in kept:
            assembler.store(statement, assembler.sweep_of[statement])
    # Overwriting comes after every read of the old values.
    final = max([len(assembler.sweeps) - 1, *(assembler.sweep_of[each] for each in last)])
    for statement in last:
        assembler.store(statement, final)
    return _merge_loops(assembler.kernel()), list(assembler.operands)


class _Assembler:
    def __init__(self, group: Group) -> None:
        self._group = group
        self._outer = [group.part] if group.part else []
        self._outer += [var for var in group.order if var in group.outer]
        self._loops = self._outer + [var for var in group.order if var in group.inner]
        self._numbers: dict[Instruction, int] = {}
        self._instructions: list[Instruction] = []
        self._results: dict[Statement, int] = {}
        # The first sweep in which a statement's value can be used.
        self.sweep_of: dict[Statement, int] = {}
        self.sweeps: list[list[int]] = []
        self.operands: dict[tuple[Buffer, int], int] = {}

    def kernel(self) -> Kernel:
        extents = tuple(var.extent for var in self._loops)
        return Kernel(
            self._group.kind,
            extents[: len(self._outer)],
            extents[len(self._outer) :],
            tuple(self._instructions),
            tuple(tuple(sorted(set(sweep))) for sweep in self.sweeps),
            self._group.part is not None,
        )

    def compute(self, statement: Statement) -> None:
        assert statement.buffer is not None
        makers = [b.producer for b in statement.buffers_read() if b.producer in self._results]
        sweep = max((self.sweep_of[maker] for maker in makers if maker), default=0)
        values = self._values(statement.values, sweep)
        dtype = statement.buffer.dtype
        if statement.kind is Kind.REDUCE:
            result = self._add("reduce", widened(dtype), values, statement.detail)
            self._effect(result, sweep)
            sweep += 1
        elif statement.kind is Kind.CONTRACT:
            result = self._add("product", widened(dtype), values)
        elif statement.kind is Kind.RECUR:
            wide = running_dtype(dtype)
            result = self._add("recur", wide, [self._cast(value, wide) for value in values])
        elif statement.kind is Kind.SPARSE:
            result = self._add("sparse_product", dtype, values, statement.detail)
        elif statement.kind is Kind.SORT:
            result = self._add("order", INT64, values, statement.detail)
        else:
            result = values[0]
        self._results[statement] = self._cast(result, dtype)
        self.sweep_of[statement] = sweep

    def store(self, statement: Statement, sweep: int) -> None:
        assert statement.buffer is not None
        access, computed = self._access(statement.buffer, statement.index, sweep)
        name = "add_to" if statement.kind is Kind.ADD_TO else "store"
        args = [self._result(statement, sweep), *computed]
        self._effect(self._add(name, statement.buffer.dtype, args, access), sweep)

    def _result(self, statement: Statement, sweep: int) -> int:
        """A statement's value in a sweep. Later sweeps reload what is costly to compute again."""
        result, own = self._results[statement], self.sweep_of[statement]
        varies = not self._group.inner.isdisjoint(statement.loops)
        if own == sweep or not varies or self._is_trivial(result):
            return result
        held = self._add("hold", self._instructions[result].dtype, [result])
        self._effect(held, own)
        return held

    def _is_trivial(self, number: int) -> bool:
        name, _, args, _ = self._instructions[number]
        simple = ("load", "const", "reduce")
        return name in ("add", "subtract", "multiply") and all(
            self._instructions[arg].name in simple for arg in args
        )

    def _values(self, roots: Sequence[Expr], sweep: int) -> list[int]:
        numbers: dict[Expr, int] = {}
        for node in nodes(roots):
            maker = node.buffer.producer if node.buffer else None
            if maker in self._results:
                assert maker is not None
                numbers[node] = self._result(maker, sweep)
            elif node.buffer is not None:
                access, computed = self._access(node.buffer, node.index, sweep)
                numbers[node] = self._add("load", node.dtype, computed, access)
            elif node.kind == "index":
                strides, scales, computed = self._terms(node.index[0], sweep)
                access = Access(node.index[0].offset, strides, scales)
                numbers[node] = self._add("index", INT64, computed, access)
            elif node.kind == "const":
                numbers[node] = self._add("const", node.dtype, (), repr(node.value))
            else:
                numbers[node] = self._add(node.kind, node.dtype, [numbers[x] for x in node.args])
        return [numbers[root] for root in roots]

    def _access(
        self, buffer: Buffer, index: Sequence[Index], sweep: int
    ) -> tuple[Access, list[int]]:
        address = buffer.address(index)
        operand = self.operands.setdefault((buffer, address.offset), len(self.operands))
        strides, scales, computed = self._terms(address, sweep)
        return Access(operand, strides, scales), computed

    def _terms(
        self, index: Index, sweep: int
    ) -> tuple[tuple[int, ...], tuple[int, ...], list[int]]:
        steps = {term: step for term, step in index.terms if isinstance(term, Var)}
        computed = {term: step for term, step in index.terms if isinstance(term, Expr)}
        strides = tuple([steps.pop(var, 0) for var in self._loops])
        assert not steps, f"{steps} are not loops of the kernel"
        return strides, tuple(computed.values()), self._values(list(computed), sweep)

    def _cast(self, number: int, dtype: DType) -> int:
        is_same = self._instructions[number].dtype == dtype
        return number if is_same else self._add("cast", dtype, [number])

    def _add(self, name: str, dtype: DType, args: Sequence[int], detail: Any = None) -> int:
        instruction = Instruction(name, dtype, tuple(args), detail)
        if instruction not in self._numbers:
            self._numbers[instruction] = len(self._instructions)
            self._instructions.append(instruction)
        return self._numbers[instruction]

    def _effect(self, number: int, sweep: int) -> None:
        self.sweeps += [[] for _ in range(sweep + 1 - len(self.sweeps))]
        self.sweeps[sweep].append(number)


def _merge_loops(kernel: Kernel) -> Kernel:
    """Makes one loop of neighbours that every access steps through as a single run."""
    strides = {i.detail.strides for i in kernel.instructions if isinstance(i.detail, Access)}
    extents, kept = list(kernel.extents), []
    for loop in range(len(extents)):
        is_boundary = loop + 1 in (len(kernel.outer), len(extents)) or (
            kernel.in_parts and not loop
        )
        if is_boundary or any(s[loop] != s[loop + 1] * kernel.extents[loop + 1] for s in strides):
            kept.append(loop)
        else:
            extents[loop + 1] *= extents[loop]
    if len(kept) == len(extents):
        return kernel

    def merged(instruction: Instruction) -> Instruction:
        access = instruction.detail
        if not isinstance(access, Access):
            return instruction
        access = access._replace(strides=tuple(access.strides[loop] for loop in kept))
        return instruction._replace(detail=access)

    return kernel._replace(
        outer=tuple(extents[loop] for loop in kept if loop < len(kernel.outer)),
        inner=tuple(extents[loop] for loop in kept if loop >= len(kernel.outer)),
        instructions=tuple(map(merged, kernel.instructions)),
    )
