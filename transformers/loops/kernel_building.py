"""From a group of statements to a kernel and the operands that it is launched with."""

from __future__ import annotations

from collections.abc import Container, Sequence
from functools import partial

from ngraph_ir.op_graph.dtypes import INT64, DType, widened
from ngraph_ir.op_graph.ops.recurrence import running_dtype
from ngraph_ir.op_graph.symbolic import (
    Length,
)
from ngraph_ir.transformers.loops.expressions import (
    ApplyExpr,
    Buffer,
    ConstExpr,
    Expr,
    Index,
    IndexExpr,
    LoadExpr,
    NibbleExpr,
    Var,
    nodes,
)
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
)
from ngraph_ir.transformers.loops.kernels import Kernel
from ngraph_ir.transformers.loops.reshaping import merge_loops
from ngraph_ir.transformers.loops.statements import Group, Kind, Statement


def build_kernel(
    group: Group, kept: Container[Buffer], in_place: Container[Buffer]
) -> tuple[Kernel, list[tuple[Buffer, Length]]]:
    """Only the buffers in `kept` are stored. An operand is a buffer and an element offset."""
    kernel, operands = unmerged_kernel(group, kept, in_place)
    return merge_loops(kernel), operands


def unmerged_kernel(
    group: Group, kept: Container[Buffer], in_place: Container[Buffer]
) -> tuple[Kernel, list[tuple[Buffer, Length]]]:
    """It has one loop for each of the group's."""
    builder = _KernelBuilder(group)
    last = []
    for statement in group.statements:
        builder.compute(statement)
        if statement.buffer in in_place:
            last.append(statement)
        elif statement.buffer in kept:
            builder.store(statement, builder.sweep_of[statement])
    # Overwriting comes after every read of the old values.
    final = max([len(builder.sweeps) - 1, *(builder.sweep_of[each] for each in last)])
    # A sweep that only stores the results of reductions makes no pass over the inner loops.
    passes = [
        builder.sweep_of[each] - (each.kind is Kind.REDUCE)
        for each in group.statements
        if not group.inner.isdisjoint(each.loops + each.serial)
    ]
    for statement in last:
        builder.store(statement, final if group.inner.isdisjoint(statement.loops) else max(passes))
    return builder.kernel(), list(builder.operands)


class _KernelBuilder:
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
        self.operands: dict[tuple[Buffer, Length], int] = {}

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
            result = self._add(Reduce(widened(dtype), values, statement.combiner))
            self._effect(result, sweep)
            sweep += 1
        elif statement.kind is Kind.CONTRACT:
            result = self._add(Product(widened(dtype), values))
        elif statement.kind is Kind.RECUR:
            wide = running_dtype(dtype)
            result = self._add(Recur(wide, tuple([self._cast(value, wide) for value in values])))
        elif statement.sparse is not None:
            result = self._add(SparseProduct(dtype, values, statement.sparse))
        elif statement.kind is Kind.SORT:
            result = self._add(Order(INT64, values, statement.descending))
        else:
            result = values[0]
        self._results[statement] = self._cast(result, dtype)
        self.sweep_of[statement] = sweep

    def store(self, statement: Statement, sweep: int) -> None:
        assert statement.buffer is not None
        operand, address = self._locate(statement.buffer, statement.index)
        strides, scales, computed = self._terms(address, sweep)
        is_combined = statement.kind is Kind.ADD_TO
        kind = partial(AddTo, function=statement.combiner) if is_combined else Store
        args = (self._result(statement, sweep), *computed)
        write = kind(statement.buffer.dtype, args, strides, scales=scales, operand=operand)
        self._effect(self._add(write), sweep)

    def _result(self, statement: Statement, sweep: int) -> int:
        """A statement's value in a sweep. Later sweeps reload what is costly to compute again."""
        result, own = self._results[statement], self.sweep_of[statement]
        varies = not self._group.inner.isdisjoint(statement.loops)
        if own == sweep or not varies or self._is_trivial(result):
            return result
        held = self._add(Hold(self._instructions[result].dtype, (result,)))
        self._effect(held, own)
        return held

    def _is_trivial(self, number: int) -> bool:
        each = self._instructions[number]
        return (
            isinstance(each, Apply)
            and each.function in ("add", "subtract", "multiply")
            and all(isinstance(self._instructions[n], Load | Const | Reduce) for n in each.args)
        )

    def _values(self, roots: Sequence[Expr], sweep: int) -> tuple[int, ...]:
        numbers: dict[Expr, int] = {}
        for node in nodes(roots):
            maker = node.buffer.producer if node.buffer else None
            if maker in self._results:
                assert maker is not None
                numbers[node] = self._result(maker, sweep)
            else:
                args = tuple([numbers[arg] for arg in node.args])
                numbers[node] = self._add(self._instruction(node, args, sweep))
        return tuple([numbers[root] for root in roots])

    def _instruction(self, node: Expr, args: tuple[int, ...], sweep: int) -> Instruction:
        if isinstance(node, ApplyExpr):
            is_cast = node.function == "cast"
            return Cast(node.dtype, args) if is_cast else Apply(node.dtype, args, node.function)
        if isinstance(node, ConstExpr):
            return Const(node.dtype, repr(node.value))
        if isinstance(node, LoadExpr):
            operand, address = self._locate(node.buffer, node.index)
            strides, scales, computed = self._terms(address, sweep)
            return Load(node.dtype, computed, strides, scales=scales, operand=operand)
        (index,) = node.index
        strides, scales, computed = self._terms(index, sweep)
        if isinstance(node, NibbleExpr):
            return Nibble(node.dtype, args + computed, strides, scales=scales, offset=index.offset)
        assert isinstance(node, IndexExpr)
        return IndexValue(
            INT64, computed, strides, scales=scales, offset=index.offset, divisor=node.divisor
        )

    def _locate(self, buffer: Buffer, index: Sequence[Index]) -> tuple[int, Index]:
        """The operand that begins at the element's constant offset, and the element's address."""
        address = buffer.address(index)
        return self.operands.setdefault((buffer, address.offset), len(self.operands)), address

    def _terms(
        self, index: Index, sweep: int
    ) -> tuple[tuple[Length, ...], tuple[Length, ...], tuple[int, ...]]:
        steps = {term: step for term, step in index.terms if isinstance(term, Var)}
        computed = {term: step for term, step in index.terms if isinstance(term, Expr)}
        strides = tuple([steps.pop(var, 0) for var in self._loops])
        assert not steps, f"{steps} are not loops of the kernel"
        return (
            strides,
            tuple(computed.values()),
            self._values(list(computed), sweep) if computed else (),
        )

    def _cast(self, number: int, dtype: DType) -> int:
        is_same = self._instructions[number].dtype == dtype
        return number if is_same else self._add(Cast(dtype, (number,)))

    def _add(self, instruction: Instruction) -> int:
        number = self._numbers.setdefault(instruction, len(self._instructions))
        if number == len(self._instructions):
            self._instructions.append(instruction)
        return number

    def _effect(self, number: int, sweep: int) -> None:
        self.sweeps += [[] for _ in range(sweep + 1 - len(self.sweeps))]
        self.sweeps[sweep].append(number)
