"""Lets each MPI rank feed only its own part of a placeholder that a group splits."""

from __future__ import annotations

from typing import Any

from ngraph_ir.op_graph.axes import Axes, Axis
from ngraph_ir.op_graph.dtypes import Array
from ngraph_ir.op_graph.errors import IncompatibleAxesError
from ngraph_ir.op_graph.op import Op
from ngraph_ir.transformers.feeding import Parameter
from ngraph_ir.transformers.hetr.job import Job
from ngraph_ir.transformers.hetr.layouts import even_cut
from ngraph_ir.transformers.passes.placement import Placement


class ShardParameter(Parameter):
    """If the split axis has no length, it gets the sum of those that the ranks feed."""

    takes_shard = True

    def __init__(self, op: Op, axes: Axes, placement: Placement, job: Job) -> None:
        super().__init__(op, axes)
        self._placement, self._job = placement, job
        self._dimension = position = axes._keys.index(placement.parallel)
        self._axis = axis = axes[position]
        own = None if axis.length is None else self._shares(axis.length)[job.rank]
        shard = Axes(Axis(own, axis.name) if each is axis else each for each in axes)
        self._shard = Parameter(op, shard)

    def _shares(self, length: int) -> list[int]:
        """The length of each rank's shard."""
        whole = Axis(length, "whole")
        cut = even_cut(Axes(whole), self._placement._replace(parallel=whole._key))
        assert cut is not None
        shares = [0] * self._job.size
        for member, device in enumerate(self._placement.devices):
            shares[device.number] = int(cut[member].length)
        return shares

    def accept(self, value: Any) -> Array:
        try:
            return self._shard.accept(value)
        except IncompatibleAxesError as error:
            shard = f"with feed='shards', rank {self._job.rank} feeds {self._shard.axes}"
            raise IncompatibleAxesError(f"{error}\n  hint: {shard}") from None

    def shape_of(self, accepted: Array) -> tuple[int, ...]:
        shape = list(accepted.shape)
        if shape:
            known = self._axis.length
            shape[self._dimension] = self._total(shape[self._dimension]) if known is None else known
        return tuple(shape)

    def _total(self, own: int) -> int:
        with self._job.together("measuring the shards of an argument", own) as lengths:
            expected = self._shares(sum(lengths))
        if lengths != expected:
            raise IncompatibleAxesError(
                f"cannot feed {self.label}: along {self._axis.name!r} the ranks feed shards of "
                f"the lengths {lengths}, but must feed {expected}\n"
                "  hint: cut the whole array as np.array_split does"
            )
        return sum(lengths)
