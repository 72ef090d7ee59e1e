"""A compiled program on a card, and how a call's values get there and back."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from ngraph_ir.op_graph.dtypes import INT64, Array
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.indexing import Guard
from ngraph_ir.transformers.calls import current_call
from ngraph_ir.transformers.gpu.arrays import DeviceArray, uploaded_matrix
from ngraph_ir.transformers.gpu.code.checks import STATUS_BYTES
from ngraph_ir.transformers.gpu.code.writer import translation_unit
from ngraph_ir.transformers.gpu.driver import MAIN
from ngraph_ir.transformers.gpu.linking import EVIDENCE, Linked, bytes_of, packed
from ngraph_ir.transformers.gpu.segments import Position, Segments, Staging
from ngraph_ir.transformers.gpu.workspace import Workspace
from ngraph_ir.transformers.loops.plan import Plan
from ngraph_ir.transformers.loops.text import plan_text
from ngraph_ir.transformers.memory import allocate
from ngraph_ir.transformers.program import Program
from ngraph_ir.transformers.sparse_feeding import Addresses


class DeviceProgram(Program):
    """Arguments may be on the card. Results stay there if the workspace `keeps_results`."""

    def __init__(self, linked: Linked, workspace: Workspace) -> None:
        super().__init__()
        self._linked, self._card, self._workspace = linked, linked.card, workspace
        plan = linked.plan
        self._arguments, self._results = plan.graph.arguments, plan.graph.results
        # There is a variant for each choice of what is on the host, since copies are in the graph.
        self._variants: dict[tuple[bool, ...], Segments] = {}
        self._moves = -1
        workspace.reserve(linked.workspace_bytes, self._purpose)

        stats = self.stats
        stats.kernels, stats.arena_bytes = len(linked.calls()), int(plan.arena_bytes)
        stats.ops_fused = sum(max(0, launch.kernel.operations - 1) for launch in plan.launches())
        stats.kernels_compiled = linked.functions_compiled
        stats.cache_hits = stats.kernels - stats.kernels_compiled

    @property
    def plan(self) -> Plan:
        return self._linked.plan

    def stages(self) -> dict[str, Callable[[], str]]:
        linked, plan = self._linked, self._linked.plan
        return {
            "simplified": plan.graph.__str__,
            "loops": lambda: plan_text(plan),
            "cuda": lambda: translation_unit(linked.functions()),
        }

    def run(self, arguments: Sequence[Any]) -> list[Any]:
        make = self._on_card if self._workspace.keeps_results else allocate
        results = [make(op) for op in self._results]
        self.run_into(arguments, results)
        return results

    def run_into(self, arguments: Sequence[Any], results: Sequence[Any]) -> None:
        workspace = self._workspace
        arguments = [
            uploaded_matrix(self._card, x) if type(x) is Addresses else x for x in arguments
        ]
        with self._card.turn() as driver:
            segments = self._segments(
                tuple([type(x) is DeviceArray for x in (*arguments, *results)])
            )
            blocks, staging = segments.blocks, segments.staging
            if workspace.is_busy and (staging.arguments or self._linked.checks):
                driver.synchronize()
            for number, argument in enumerate(arguments):
                if number in staging.arguments:
                    _typed(staging.arguments[number], self._arguments[number])[...] = argument
                    workspace.is_busy = True
                elif argument.nbytes:
                    driver.copy(blocks["argument", number], argument.address, argument.nbytes, MAIN)
            self._follow(segments, must_wait=bool(staging.results))
            for number, result in enumerate(results):
                if number in staging.results:
                    result[...] = _typed(staging.results[number], self._results[number])
                elif result.nbytes:
                    driver.copy(result.address, blocks["result", number], result.nbytes, MAIN)

    def _follow(self, segments: Segments, must_wait: bool) -> None:
        staging, checks, call = segments.staging, self._linked.checks, current_call.get()
        if checks:
            staging.zeros[...] = 0
            self._workspace.is_busy = True
        position: Position | None = Segments.START
        while position is not None:
            segment = segments.at(position)
            if segment.writes_state:
                call.begin_writing()
            segment.run()
            position = segment.onward
            if segment.otherwise or (position is None and (must_wait or checks)):
                self._card.driver.synchronize()
                self._workspace.is_busy = False
                if checks and (failed := int(staging.status.view(INT64)[0])):
                    call.is_writing = False  # After a failed check, kernels do nothing.
                    self._explain(checks[failed - 1].op, segments.blocks[EVIDENCE[:2]])
                if segment.otherwise:
                    position = position if staging.flag[0] else segment.otherwise
            if position is not None:
                call.pause()

    def _segments(self, on_card: tuple[bool, ...]) -> Segments:
        """`on_card` says it of each argument, and then of each result."""
        workspace = self._workspace
        workspace.reserve(self._linked.workspace_bytes, self._purpose)
        if self._moves == workspace.moves and on_card in self._variants:
            return self._variants[on_card]
        flags = iter(on_card)
        fed, fetched = (
            {number: bytes_of(op) for number, op in enumerate(ops) if not next(flags)}
            for ops in (self._arguments, self._results)
        )
        sizes = [STATUS_BYTES, STATUS_BYTES, 1, *fed.values(), *fetched.values()]
        *offsets, total = packed(sizes)
        workspace.reserve_pinned(total)
        if self._moves != workspace.moves:
            self._moves, self._variants = workspace.moves, {}
        parts = [workspace.pinned[at : at + size] for at, size in zip(offsets, sizes, strict=True)]
        arguments, results = (
            {number: part for number, part in zip(numbers, own, strict=False) if len(part)}
            for numbers, own in ((fed, parts[3:]), (fetched, parts[3 + len(fed) :]))
        )
        staging = Staging(arguments, results, *parts[:3])
        self._variants[on_card] = Segments(self._linked, workspace.address, staging)
        return self._variants[on_card]

    def _on_card(self, op: Op) -> DeviceArray:
        return DeviceArray.empty(self._card, op.axes._extents, op.dtype, lambda: described(op))

    def _purpose(self) -> str:
        candidates = [self._linked.plan.largest, *self._arguments, *self._results]
        largest = max((op for op in candidates if op is not None), key=bytes_of, default=None)
        blame = "" if largest is None else f", of which the largest is {described(largest)}"
        return f"the values of a call{blame}"

    def _explain(self, op: Op, evidence: int) -> NoReturn:
        """Raise the error of an index check that failed."""
        guard, given = op._primitive, op.args[2]
        assert isinstance(guard, Guard)
        indices = np.empty(given.axes.size, given.dtype)
        self._card.download(indices, evidence)
        guard.check(op, indices)
        raise AssertionError("an index check on the card failed on valid indices")


def described(op: Op) -> str:
    return f"the {op._primitive.label} {op._describe()}"


def _typed(raw: Array, op: Op) -> Array:
    return raw.view(op.dtype).reshape(op.axes._extents)
