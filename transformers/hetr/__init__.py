"""The default transformer: it runs each op where its metadata says, and moves values to match.

A graph with placement goes through `placing`, `partitioning` and `scheduling`; each device's own
transformer then compiles its segments, and a `transport` runs them. Any other graph is simply
handed to the default device's transformer.
"""

from __future__ import annotations

import inspect
import operator
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from ngraph_ir.forking import no_fork
from ngraph_ir.op_graph.axes import Axes
from ngraph_ir.op_graph.control.body import with_nested
from ngraph_ir.op_graph.op import Op
from ngraph_ir.transformers.base import Transformer
from ngraph_ir.transformers.feeding import Parameter
from ngraph_ir.transformers.hetr.devices import Devices, PlacedStore
from ngraph_ir.transformers.hetr.state import Spread
from ngraph_ir.transformers.passes.graph import Graph
from ngraph_ir.transformers.passes.placement import Device, Placement, placement_of
from ngraph_ir.transformers.program import Program
from ngraph_ir.transformers.registry import make_transformer_factory
from ngraph_ir.transformers.state import Held

if TYPE_CHECKING:
    from ngraph_ir.caching.keys import CodeOptions
    from ngraph_ir.runtime.loader import Resources

__all__ = ["HetrTransformer"]


class HetrTransformer(Transformer):
    """Untagged ops run on `device` number 0. It takes every option of `cpu` as well.

    With an mpi4py communicator as `comm`, device id "i" is its rank i; `feed="shards"` then lets
    each rank feed only its own part of a split placeholder. Sums are all-reduced together until
    they fill `bucket_bytes`.
    """

    transformer_name = "hetr"

    def __init__(
        self,
        *,
        device: str = "cpu",
        seed: int | None = None,
        comm: Any = None,
        feed: str = "whole",
        bucket_bytes: int = 2**22,
        **cpu_options: Any,
    ) -> None:
        super().__init__(seed=seed)
        if feed not in ("whole", "shards"):
            raise ValueError(f"feed is 'whole' or 'shards', not {feed!r}")
        if operator.index(bucket_bytes) < 1:
            raise ValueError(f"bucket_bytes must be positive, not {bucket_bytes}")
        self._feeds_shards = feed == "shards" and comm is not None
        self._bucket_bytes = bucket_bytes
        self._devices = Devices(device, {"cpu": cpu_options}, comm)
        self._state = PlacedStore(self._devices)
        self.transformers: set[str] = set()
        self._announce(comm=comm)

    @classmethod
    def _option_names(cls) -> list[str]:
        cpu = make_transformer_factory("cpu")._kind
        assert isinstance(cpu, type) and issubclass(cpu, Transformer)
        own = inspect.getfullargspec(HetrTransformer.__init__).kwonlyargs
        return list(dict.fromkeys([*own, *(cpu._option_names() or ())]))

    @classmethod
    def _announce(cls, **options: Any) -> None:
        if options.get("comm") is not None:
            from ngraph_ir.transformers.hetr.job import job_of

            job_of(options["comm"])

    def register_transformer(self, name: str) -> None:
        """Adds a device, such as "cpu1", to `transformers`. It is an error if it is absent."""
        kind = name.rstrip("0123456789")
        self._devices.require(Placement((Device(kind, int(name[len(kind) :])),)))
        self.transformers.add(name)

    def close(self) -> None:
        self._devices.close()

    def _parameter(self, op: Op, axes: Axes) -> Parameter:
        parameter = super()._parameter(op, axes)
        if not (self._feeds_shards and op.is_placeholder and type(parameter) is Parameter):
            return parameter
        from ngraph_ir.transformers.hetr.job import job_of
        from ngraph_ir.transformers.hetr.shard_feeding import ShardParameter

        placement = placement_of(op, self._devices.default)
        if not placement.splits(axes):
            return parameter
        with op._origin():
            self._devices.require(placement)
        return ShardParameter(op, axes, placement, job_of(self._devices.comm))

    def _placements(self, graph: Graph) -> set[Placement]:
        """Those that its tags ask for, and the default. It is an error if a device is absent."""
        devices = self._devices
        found = {Placement((devices.default,))}
        for op in with_nested(graph.ops()):
            if op.metadata and (placement := placement_of(op, devices.default)) not in found:
                found.add(placement)
                with op._origin():
                    devices.require(placement)
        return found

    def _leaves_lengths_free(self, graph: Graph) -> bool:
        return self._are_free_on(self._placements(graph), graph)

    def _are_free_on(self, placements: Iterable[Placement], graph: Graph) -> bool:
        back_ends = {self._devices.of(placement.devices[0]) for placement in placements}
        return all(back_end._leaves_lengths_free(graph) for back_end in back_ends)

    def _back_end(self, graph: Graph, state: Sequence[Held]) -> Transformer:
        devices = self._devices
        is_at_home = self._placements(graph) == {Placement((devices.default,))}
        if is_at_home and devices.comm is None and not any(isinstance(x, Spread) for x in state):
            return devices.of(devices.default)
        return self

    def _host(self) -> tuple[CodeOptions, Resources] | None:
        devices = self._devices
        return devices.of(devices.default)._host() if devices.comm is None else None

    def _compile(self, graph: Graph, state: Sequence[Held]) -> Program:
        devices = self._devices
        home = Placement((devices.default,))
        with no_fork:
            from ngraph_ir.transformers.hetr.guards import assumptions_of, pinned
            from ngraph_ir.transformers.hetr.placing import place
            from ngraph_ir.transformers.hetr.program import PartitionedProgram

        homes = [
            held.placement(op) if isinstance(held, Spread) else home
            for op, held in zip(graph.state, state, strict=True)
        ]
        assumptions = assumptions_of(graph)
        if assumptions and not self._are_free_on(homes, graph):
            # State stays on its first devices, whatever its tags say now.
            graph, assumptions = pinned(graph), None
        readers = devices.transport.everywhere(devices.default.kind)
        placed = place(graph, homes, readers, devices.default, self)
        return PartitionedProgram(placed, state, devices, self._bucket_bytes, assumptions)
