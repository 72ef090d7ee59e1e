"""The driver that applies rewrite rules bottom-up, and merges equal ops as it goes."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

from ngraph_ir.op_graph.axes import Axis
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.views import broadcast_to
from ngraph_ir.op_graph.primitive import Primitive
from ngraph_ir.op_graph.rebuild import rebuilt
from ngraph_ir.op_graph.walk import post_order
from ngraph_ir.transformers.passes.graph import Graph
from ngraph_ir.transformers.passes.verify import is_verifying, verify_op

Rewrite = Callable[[Op], Op | None]

_PLACEMENT_KEYS = ("device", "device_id", "parallel", "reduce_func", "transformer")


@dataclass(frozen=True)
class Rule:
    """A rewrite, with the kinds of primitive or the elementwise functions that it looks at."""

    patterns: tuple[type[Primitive] | Primitive, ...]
    apply: Rewrite

    def matches(self, primitive: Primitive) -> bool:
        return any(
            isinstance(primitive, pattern) if isinstance(pattern, type) else primitive is pattern
            for pattern in self.patterns
        )


def rule(*patterns: type[Primitive] | Primitive) -> Callable[[Rewrite], Rule]:
    return lambda apply: Rule(patterns, apply)


class Rules(list[Rule]):
    """Rules in the order in which they are tried."""

    def add(self, *patterns: type[Primitive] | Primitive) -> Callable[[Rewrite], Rule]:
        """Like `rule`, and the rule goes at the end of the list."""

        def added(apply: Rewrite) -> Rule:
            self.append(Rule(patterns, apply))
            return self[-1]

        return added


def rewrite(graph: Graph, rules: Sequence[Rule]) -> Graph:
    """Apply the first rule that fires to each op, and again to its replacement.

    A rule sees arguments that are already rewritten. Its replacement may lack axes or order
    them differently; the driver restores them, and carries the source line and metadata over.
    When verifying, it checks each op that it is given, and each that a rule makes.
    """
    return graph.mapped(_Rewriter(rules).rewritten)


class _Rewriter:
    def __init__(self, rules: Sequence[Rule]) -> None:
        self._rules = rules
        self._rules_by_label: dict[str, list[Rewrite]] = {}
        self._is_verifying = is_verifying()
        self._done: dict[Op, Op] = {}
        self._by_content: dict[Hashable, Op] = {}

    def rewritten(self, root: Op, after: str = "the pass before the rewrites") -> Op:
        done = self._done
        for op in post_order([root], lambda op: () if op in done else op.args):
            if op not in done:
                if self._is_verifying:
                    verify_op(op, after)
                done[op] = self._visit(op)
        return done[root]

    def _visit(self, op: Op) -> Op:
        args = tuple([self._done[arg] for arg in op.args])
        content = op._primitive.key(), args, placement_key(op) if op.metadata else ()
        if content not in self._by_content:
            result = self._apply_rules(op if args == op.args else rebuilt(op, args))
            self._by_content[content] = self._done[result] = result
        return self._by_content[content]

    def _apply_rules(self, op: Op) -> Op:
        label = op._primitive.label
        if label not in self._rules_by_label:
            matching = [each.apply for each in self._rules if each.matches(op._primitive)]
            self._rules_by_label[label] = matching
        with op._origin():
            for apply in self._rules_by_label[label]:
                if (replacement := apply(op)) is not None:
                    replacement = broadcast_to(replacement, op.axes)
                    if replacement.dtype != op.dtype or any(
                        map(Axis._differs, replacement.axes, op.axes)
                    ):
                        raise AssertionError(f"{apply.__name__} made {replacement!r} of {op!r}")
                    result = self.rewritten(replacement, apply.__name__)
                    result._asked_name = result._asked_name or op._asked_name
                    return result
        return op


def placement_key(op: Op) -> Hashable:
    """Ops on different devices are never merged."""
    return tuple((key, repr(op.metadata[key])) for key in _PLACEMENT_KEYS if key in op.metadata)
