"""What a drawing says of each kernel: what it computes, its code, and its figures in a profile."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterable

from ngraph_ir.op_graph.errors import GraphError
from ngraph_ir.op_graph.source import SourceLine
from ngraph_ir.transformers.loops.attribution import sources
from ngraph_ir.transformers.loops.plan import Host, Launch, Plan
from ngraph_ir.transformers.loops.text import kernel_text
from ngraph_ir.transformers.profiling import KernelProfile, Profile
from ngraph_ir.viewing.diagram import KernelInfo
from ngraph_ir.viewing.type_names import TypeNames


class Launches:
    """The kernels of `plans`. A program in parts may have run others too, or only some."""

    def __init__(
        self, plans: Iterable[Plan], profile: Profile | None, types: TypeNames, is_in_parts: bool
    ) -> None:
        timed = defaultdict[tuple[str, ...], deque[KernelProfile]](deque)
        for kernel in profile.kernels if profile else ():
            timed[kernel.lines].append(kernel)
        self.all: list[KernelInfo] = []
        # By the identity of a launch's list of ops, which its copies in outer plans share.
        self._found: dict[int, tuple[SourceLine, KernelInfo]] = {}
        for plan in plans:
            for launch, lines in zip(plan.work(), sources(plan), strict=True):
                titles = tuple(line.title for line in lines)
                figures = timed[titles].popleft() if timed[titles] else None
                self.all.append(_info(titles, types.in_code(_code(launch)), figures))
                self._found[id(launch.ops)] = lines[0], self.all[-1]
        others = [_info(each.lines, "", each) for rest in timed.values() for each in rest]
        if profile and not is_in_parts and (others or len(profile.kernels) != len(self.all)):
            raise GraphError("this profile is not that of the computation's latest call")
        self.all += others

    def of(self, launch: Launch | Host) -> tuple[SourceLine, KernelInfo]:
        """With its costliest line."""
        return self._found[id(launch.ops)]


def _code(launch: Launch | Host) -> str:
    if isinstance(launch, Host):
        return "host: Python computes it, between kernels"
    return f"{launch.kernel.kind.value}:\n{kernel_text(launch.kernel)}"


def _info(titles: tuple[str, ...], code: str, timed: KernelProfile | None) -> KernelInfo:
    if timed is None:
        return KernelInfo(titles, code)
    if not timed.launches:
        return KernelInfo(titles, code, f"{timed.description}: not run in this call", 0.0)
    speed = f"{timed.gflops:.1f} GFLOP/s, {timed.gigabytes_per_second:.1f} GB/s"
    runs = f", {timed.launches} runs" if timed.launches != 1 else ""
    return KernelInfo(titles, code, f"{timed.description}: {speed}{runs}", timed.seconds)
