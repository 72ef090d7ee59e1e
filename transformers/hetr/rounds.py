"""When each transfer starts: as few rounds as its dependencies allow, with sums in buckets."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence

from ngraph_ir.op_graph.comm_nodes import AllReduceOp, RecvOp, SendOp
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.symbolic import hint
from ngraph_ir.transformers.passes.placement import Device


class Rounds:
    """An op's round counts the transfers that it waits for, one after another.

    A transfer is urgent if another one depends on it. Sums that are not, such as gradients, are
    awaited only after the last round, so they can fill buckets and overlap all the other work.
    """

    def __init__(
        self, ops: Sequence[Op], sites: dict[Op, tuple[Device, ...]], bucket_bytes: int
    ) -> None:
        transfers = [op for op in ops if isinstance(op, SendOp | AllReduceOp)]
        self._urgent: set[Op] = set()
        for op in reversed(ops):
            if op in self._urgent or isinstance(op, SendOp | AllReduceOp):
                self._urgent.update(op.args)
        self.of: dict[Op, float] = {}
        depths: dict[Op, int] = {}
        for op in ops:
            depths[op] = 1 + max((depths[arg] for arg in op.args), default=0)
            self.of[op] = max((self.of[arg] for arg in op.args), default=0)
            if isinstance(op, RecvOp):
                self.of[op] += math.inf if self._can_wait(op.send_node()) else 1
        # By depth, the gradients come in the order of the backward pass.
        transfers.sort(key=lambda op: (self.of[op], self._can_wait(op), depths[op]))
        self.buckets: dict[Op, list[Op]] = {}
        self._fill_buckets(transfers, sites, bucket_bytes)
        self.batches: dict[float, list[list[Op]]] = {}
        self._cut_batches(transfers, bucket_bytes)

    def _can_wait(self, transfer: Op) -> bool:
        return isinstance(transfer, AllReduceOp) and transfer not in self._urgent

    def _fill_buckets(
        self, transfers: Sequence[Op], sites: dict[Op, tuple[Device, ...]], bucket_bytes: int
    ) -> None:
        filling: dict[Hashable, tuple[list[Op], int]] = {}
        for op in transfers:
            if isinstance(op, AllReduceOp):
                key = sites[op], op.dtype, None if self._can_wait(op) else self.of[op]
                members, size = filling.pop(key, ([], 0))
                members.append(op)
                self.buckets[op] = members
                if (size := size + _nbytes(op)) < bucket_bytes:
                    filling[key] = members, size

    def _cut_batches(self, transfers: Sequence[Op], bucket_bytes: int) -> None:
        """A batch's values are computed together. A full bucket ends one, so that it can leave."""
        previous: Hashable = None
        for op in transfers:
            kind = self.of[op], self._can_wait(op)
            batches = self.batches.setdefault(self.of[op], [])
            if kind != previous:
                batches.append([])
            batches[-1].append(op)
            members = self.buckets.get(op, [])
            is_last = bool(members) and members[-1] is op
            previous = None if is_last and sum(map(_nbytes, members)) >= bucket_bytes else kind


def _nbytes(op: Op) -> int:
    return hint(op.axes._size) * op.dtype.itemsize
