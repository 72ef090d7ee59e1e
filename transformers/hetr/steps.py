"""What the devices do in a call: compute segments, and start and await communication."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from ngraph_ir.op_graph.dtypes import DType
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.symbolic import Length, product
from ngraph_ir.transformers.passes.graph import Graph
from ngraph_ir.transformers.passes.placement import Device


@dataclass(eq=False)
class Buffer:
    """A row-major array on a device. One that is `within` another begins `offset` bytes into it."""

    device: Device
    shape: tuple[Length, ...]
    dtype: DType
    within: Buffer | None = None
    offset: Length = 0

    @property
    def nbytes(self) -> Length:
        return product(self.shape) * self.dtype.itemsize


@dataclass(eq=False)
class Segment:
    """A stretch of a device's ops that needs no communication, and is compiled as one graph.

    `state` has the position of each of the graph's state in the whole computation.
    """

    device: Device
    outputs: list[tuple[Op, Buffer]] = field(default_factory=list)
    inputs: list[Buffer] = field(default_factory=list)
    state: list[int] = field(default_factory=list)
    graph: Graph = Graph((), (), (), {})  # noqa: RUF009


@dataclass(eq=False)
class Message:
    source: Buffer
    target: Buffer


@dataclass(eq=False)
class Bucket:
    """Partial sums that lie side by side on each device, and are all-reduced at once, in place."""

    number: int
    buffers: dict[Device, Buffer]
    sums: int

    @property
    def nbytes(self) -> Length:
        return next(iter(self.buffers.values())).nbytes


class Start(NamedTuple):
    """Sends a message, or joins an all-reduce. It never blocks."""

    device: Device
    transfer: Message | Bucket


class Await(NamedTuple):
    device: Device
    transfer: Message | Bucket


class Commit(NamedTuple):
    """No device changes its state until all have come this far, so an error changes none."""

    device: Device


Step = Segment | Start | Await | Commit


class Feed(NamedTuple):
    """A buffer that is a part of one of the call's arguments. It begins at `corner` of that."""

    buffer: Buffer
    position: int
    corner: tuple[Length, ...]


@dataclass
class Schedule:
    """Each device takes its own steps in this order, in which nothing is awaited too early."""

    steps: list[Step] = field(default_factory=list)
    feeds: list[Feed] = field(default_factory=list)
    results: dict[Buffer, int] = field(default_factory=dict)
    messages: list[Message] = field(default_factory=list)
    buckets: list[Bucket] = field(default_factory=list)

    @property
    def devices(self) -> list[Device]:
        return sorted({step.device for step in self.steps})

    @property
    def bytes_moved(self) -> Length:
        """An all-reduce on n devices counts as 2 (n - 1) times its size, as in a ring."""
        summed = sum(2 * (len(each.buffers) - 1) * each.nbytes for each in self.buckets)
        return summed + sum(message.source.nbytes for message in self.messages)

    def __str__(self) -> str:
        names: dict[Buffer, str] = {buffer: f"result{n}" for buffer, n in self.results.items()}
        names |= {feed.buffer: f"argument{feed.position}" for feed in self.feeds}

        def name(buffer: Buffer) -> str:
            return names.setdefault(buffer, f"b{len(names)}")

        def lines(step: Step) -> Iterator[str]:
            match step:
                case Segment():
                    outputs = ", ".join(name(buffer) for _, buffer in step.outputs)
                    yield f"compute ({', '.join(map(name, step.inputs))}) -> ({outputs}):"
                    yield from (f"  {line}" for line in str(step.graph).splitlines())
                case Start(_, Message(source, target)):
                    yield f"send {name(source)} to {target.device}: {source.nbytes} bytes"
                case Await(_, Message(source, target)):
                    yield f"receive {name(target)} from {source.device}"
                case Start(_, Bucket() as bucket):
                    group = ", ".join(map(str, bucket.buffers))
                    size = f"{bucket.sums} sums, {bucket.nbytes} bytes"
                    yield f"start all-reduce {bucket.number} on {group}: {size}"
                case Await(_, Bucket() as bucket):
                    yield f"await all-reduce {bucket.number}"
                case Commit():
                    yield "commit"

        texts: dict[Device, list[str]] = {device: [f"{device}:"] for device in self.devices}
        for step in self.steps:
            texts[step.device] += [f"  {line}" for line in lines(step)]
        return "\n".join(line for text in texts.values() for line in text)
