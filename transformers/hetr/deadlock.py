"""The proof that no devices wait for each other in a circle."""

from __future__ import annotations

from collections.abc import Hashable

import networkx as nx

from ngraph_ir.transformers.hetr.steps import Await, Commit, Message, Schedule, Start
from ngraph_ir.transformers.passes.placement import Device
from ngraph_ir.transformers.passes.verify import MalformedIRError


def require_progress(schedule: Schedule) -> None:
    """Every wait ends if all that is awaited is started, and "comes before" has no cycle."""
    before: nx.DiGraph[Hashable] = nx.DiGraph()
    previous: dict[Device, Hashable] = {}
    for number, step in enumerate(schedule.steps):
        before.add_edge(previous.get(step.device, "call"), number)
        previous[step.device] = number
        if isinstance(step, Start):
            before.add_edge(number, step.transfer)
        elif isinstance(step, Await):
            before.add_edge(step.transfer, number)
        elif isinstance(step, Commit):
            previous[step.device] = "commit"
            before.add_edge(number, "commit")
    for step in schedule.steps:
        if isinstance(step, Await):
            starters = 1 if isinstance(step.transfer, Message) else len(step.transfer.buffers)
            if before.in_degree(step.transfer) != starters:
                raise MalformedIRError(f"{step.device} awaits a transfer that is never started")
    if not nx.is_directed_acyclic_graph(before):
        steps = [schedule.steps[n] for n, _ in nx.find_cycle(before) if isinstance(n, int)]
        devices = ", ".join(sorted({str(step.device) for step in steps}))
        raise MalformedIRError(f"the schedule would deadlock on {devices}")
