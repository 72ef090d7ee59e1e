"""Adds a program on several devices to a diagram, with its sends, receives and all-reduces."""

from __future__ import annotations

from collections.abc import Sequence

from ngraph_ir.transformers.hetr.program import PartitionedProgram
from ngraph_ir.transformers.hetr.steps import Await, Bucket, Buffer, Message, Segment, Start
from ngraph_ir.transformers.passes.graph import Graph
from ngraph_ir.viewing.diagram import Box, Value
from ngraph_ir.viewing.op_boxes import op_box
from ngraph_ir.viewing.walking import Site, Walker


def add_partitions(
    walker: Walker, program: PartitionedProgram, graph: Graph, result_names: Sequence[str]
) -> None:
    diagram, types, schedule = walker.diagram, walker.types, program.schedule
    root = diagram.root
    held: dict[Buffer, Value] = {}
    inputs: dict[int, Box] = {}
    for buffer, position, _ in schedule.feeds:
        op = graph.arguments[position]
        if position not in inputs:
            inputs[position] = diagram.add(root, op_box(op, types, ()))
            inputs[position].devices = ()
        inputs[position].devices = tuple(sorted({*inputs[position].devices, str(buffer.device)}))
        held[buffer] = Value(inputs[position], types.of(op), buffer)
    reductions: dict[Bucket, Box] = {}
    for step in schedule.steps:
        here = (str(step.device),)
        match step:
            case Segment():
                pairs = zip(step.inputs, step.graph.arguments, strict=True)
                given = [held[buffer]._replace(type=types.of(op)) for buffer, op in pairs]
                state = [(step.device, position) for position in step.state]
                plan = program.programs[step].plan if step in program.programs else None
                results = walker.program(step.graph, plan, Site(root, (), here), given, state)
                held.update(zip((buffer for _, buffer in step.outputs), results, strict=True))
            case Start(_, Message(source, target)):
                send = Box("transfer", f"send to {target.device}", devices=here)
                held[target] = held[source]._replace(node=diagram.add(root, send, held[source]))
            case Await(_, Message(source, target)):
                receive = Box("transfer", f"receive from {source.device}", devices=here)
                held[target] = held[target]._replace(node=diagram.add(root, receive, held[target]))
            case Start(device, Bucket() as bucket):
                if bucket not in reductions:
                    box = Box("transfer", "all-reduce", devices=tuple(map(str, bucket.buffers)))
                    reductions[bucket] = diagram.add(root, box)
                for buffer, value in held.items():
                    if buffer.within is bucket.buffers[device]:
                        diagram.connect(reductions[bucket], value)
                        held[buffer] = Value(reductions[bucket], value.type, buffer.offset)
    for buffer, number in schedule.results.items():
        walker.output(result_names[number], held[buffer], (str(buffer.device),))
