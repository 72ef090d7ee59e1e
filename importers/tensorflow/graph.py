"""A TensorFlow graph as plain records, which the other stages read and rewrite."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias, TypeVar

from ngraph_ir.importers.errors import ModelFileError

# The index of a reference that only orders two nodes, as `^name` does.
CONTROL = -1

_T = TypeVar("_T", bound=Hashable)


class Ref(NamedTuple):
    """One output of a node."""

    node: str
    port: int = 0

    @classmethod
    def parse(cls, name: str) -> Ref:
        if name.startswith("^"):
            return cls(name[1:], CONTROL)
        node, _, port = name.rpartition(":")
        return cls(node, int(port)) if node and port.isdecimal() else cls(name)

    def __str__(self) -> str:
        return f"^{self.node}" if self.port == CONTROL else f"{self.node}:{self.port}"


@dataclass(frozen=True)
class Body:
    """What lies between a `While` or `Case` node's inputs and `results`, in the same graph."""

    results: tuple[Ref, ...]
    # What runs even if no result is used.
    controls: tuple[Ref, ...] = ()


@dataclass(frozen=True, eq=False)
class TFNode:
    """A `Case` takes its selector and then the outer tensors that its `bodies` use.

    A `While` takes the first values of its `parameters` and then such tensors. Its `bodies` are the
    condition and the step.
    """

    name: str
    op: str
    inputs: tuple[Ref, ...] = ()
    controls: tuple[Ref, ...] = ()
    attributes: Mapping[str, Any] = field(default_factory=dict)
    bodies: tuple[Body, ...] = ()
    parameters: tuple[Ref, ...] = ()
    # Whether it is a copy of a function's node.
    is_inlined: bool = False
    # The name of what the model uses in place of the op's own gradient.
    gradient: str = ""

    @property
    def sources(self) -> tuple[Ref, ...]:
        return self.inputs + self.controls


Nodes: TypeAlias = dict[str, TFNode]

# The op of a node that stands for a parameter of a loop.
PARAMETER = "_Arg"
# Ends the name of the node that an inlined function's nodes all follow.
START_SUFFIX = ":start"
# Ops whose output k is their input k.
FORWARDING = frozenset({"Identity", "IdentityN", "RefIdentity", "Snapshot"})
# Ops whose outputs are all their first input.
SWITCHES = frozenset({"Switch", "RefSwitch"})


@contextmanager
def blaming_the_graph() -> Iterator[None]:
    """For stages that rely on nodes having the inputs and attributes that their ops require."""
    try:
        yield
    except (AttributeError, LookupError, TypeError) as error:
        raise ModelFileError(f"the graph has a node that does not fit its op: {error}") from error


def forwarded(node: TFNode, port: int) -> Ref | None:
    """The input that an output merely passes on."""
    if node.gradient:
        return None
    if node.op in SWITCHES and node.inputs and port in (0, 1):
        return node.inputs[0]
    return node.inputs[port] if node.op in FORWARDING and 0 <= port < len(node.inputs) else None


def origin(nodes: Nodes, ref: Ref) -> Ref:
    """Where a value comes from, past the ops that pass it on."""
    seen = set()
    while ref not in seen and ref.node in nodes:
        seen.add(ref)
        ref = forwarded(nodes[ref.node], ref.port) or ref
    return ref


def maker(nodes: Nodes, ref: Ref) -> TFNode:
    """The node that computes a value. One that the graph lacks has no op."""
    name = origin(nodes, ref).node
    return nodes.get(name) or TFNode(name, "")


def consumers(nodes: Nodes) -> dict[Ref, list[TFNode]]:
    """The nodes that use each value, where a body's results count as used by its node."""
    found: dict[Ref, list[TFNode]] = {}
    for node in nodes.values():
        for ref in (*node.sources, *(ref for body in node.bodies for ref in body.results)):
            found.setdefault(ref, []).append(node)
    return found


def ancestry(nodes: Nodes, roots: Iterable[Ref], stops: Iterable[Ref] = ()) -> list[TFNode]:
    """The nodes between `stops` and `roots`, each after its sources."""
    ends = {ref.node for ref in stops}

    def named(refs: Iterable[Ref]) -> list[str]:
        return [ref.node for ref in refs if ref.node in nodes and ref.node not in ends]

    return [nodes[name] for name in in_order(named(roots), lambda n: named(nodes[n].sources))]


def in_order(roots: Iterable[_T], needs: Callable[[_T], Iterable[_T]]) -> Iterator[_T]:
    """Each of `roots` and all that they need, once, after what it needs."""
    done: set[_T] = set()
    for root in roots:
        path: dict[_T, Iterator[_T]] = {} if root in done else {root: iter(needs(root))}
        while path:
            item = next(reversed(path))
            for needed in path[item]:
                if needed in path:
                    cycle = [*list(path)[list(path).index(needed) :], needed]
                    shown = " <- ".join(map(str, cycle[:10])) + " ..." * (len(cycle) > 10)
                    raise ModelFileError(f"the graph has a cycle: {shown}")
                if needed not in done:
                    path[needed] = iter(needs(needed))
                    break
            else:
                path.popitem()
                done.add(item)
                yield item
