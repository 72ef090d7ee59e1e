"""Reverse-mode differentiation of a graph, shared by `deriv` and the rules of loops."""

from __future__ import annotations

from collections.abc import Collection, Container, Iterator, Mapping, Sequence

from ngraph_ir.op_graph import dtypes
from ngraph_ir.op_graph.control.body import Body, Cotangents, Output, Parameter, Region
from ngraph_ir.op_graph.gradient_masks import GradientMasks
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.arithmetic import ADD
from ngraph_ir.op_graph.ops.identity import as_seen_by
from ngraph_ir.op_graph.ops.leaves import filled
from ngraph_ir.op_graph.ops.operands import converted
from ngraph_ir.op_graph.ops.reductions import total
from ngraph_ir.op_graph.ops.stretching import on_lengths_of
from ngraph_ir.op_graph.ops.views import broadcast_to
from ngraph_ir.op_graph.origin import Origin
from ngraph_ir.op_graph.primitive import IDENTITY
from ngraph_ir.op_graph.walk import post_order

# How far a sum is taken apart to find one of its terms.
_MOST_TERMS = 32


class Gradients:
    """What flows back from pairs of (op, its gradient). Each is built once, when it is needed."""

    def __init__(self, seeds: Sequence[tuple[Op, Op]], never_bypass: Container[Op] = ()) -> None:
        self._seeds = seeds
        self._never_bypass = never_bypass
        self._stable_forms: dict[Op, Op] = {}
        self._given: dict[Op, list[Op]] = {}
        for op, seed in seeds:
            self._given.setdefault(op, []).append(seed)
        self._users: dict[Op, list[tuple[Op, int]]] = {}
        for op in reversed(post_order(self._given, self._inputs)):
            for position, arg in enumerate(self._inputs(op)):
                self._users.setdefault(arg, []).append((op, position))
        self._bypassed = {op.args[0] for op in self._stable_forms}
        self._gradients: dict[Op, Op | None] = {}
        self._masks = GradientMasks()
        self._rules: dict[Op, tuple[list[Op], list[Op | None] | None]] = {}

    @property
    def reached(self) -> Collection[Op]:
        """The ops that the seeds' ops are computed from."""
        return self._users.keys()

    def of(self, independent: Op) -> Op | None:
        """The gradient, or None if nothing flows to `independent`."""
        if independent in self._bypassed:
            return Gradients(self._seeds, {independent}).of(independent)
        for op in post_order([independent], self._unfinished_users):
            if op not in self._gradients:
                self._gradients[op] = self._accumulate(op)
        return self._gradients[independent]

    def _inputs(self, op: Op) -> tuple[Op, ...]:
        """Where the gradient of `op` flows to."""
        if op.args and op not in self._stable_forms and op.args[0] not in self._never_bypass:
            with op._origin():
                if (stable := op._primitive.stable_form(op)) is not None:
                    self._stable_forms[op] = stable
        return (self._stable_forms[op],) if op in self._stable_forms else op.args

    def _unfinished_users(self, op: Op) -> Iterator[Op]:
        return (user for user, _ in self._users.get(op, ()) if user not in self._gradients)

    def _accumulate(self, op: Op) -> Op | None:
        if isinstance(op._primitive, Region):
            return self._bundle(op)
        terms = list(self._given.get(op, ()))
        for user, position in self._users.get(op, ()):
            if (dy := self._gradients[user]) is not None:
                with _deriving(user):
                    if (term := self._term(user, dy, position)) is not None:
                        terms.append(as_gradient_of(op, term))
        return _added(op, terms) if terms else None

    def _bundle(self, region: Op) -> Op | None:
        """The gradients of a region's outputs, which its rule needs all at once."""
        terms: dict[int, list[Op]] = {}
        for output, _ in self._users[region]:
            assert isinstance(output._primitive, Output)
            if (dy := self._gradients[output]) is not None and output.dtype != dtypes.BOOL:
                terms.setdefault(output._primitive.position, []).append(dy)
        if not terms:
            return None
        with region._origin():
            return Op(Cotangents(tuple(terms)), *(_added(region, each) for each in terms.values()))

    def _term(self, user: Op, dy: Op, position: int) -> Op | None:
        if user in self._stable_forms:
            return dy
        if user not in self._rules:
            args = [as_seen_by(user, arg) for arg in user.args]
            self._rules[user] = args, user._primitive.vjps(user, args, dy)
        args, all_terms = self._rules[user]
        if all_terms is not None:
            return all_terms[position]
        term = user._primitive.vjp(user, args, dy, position)
        return None if term is None else self._masks.guarded(user, args, position, dy, term)


def _deriving(op: Op) -> Origin:
    label = op._line.derivative_of or op._primitive.label
    return Origin(op._line._replace(derivative_of=label), op.metadata)


def _added(op: Op, terms: Sequence[Op]) -> Op:
    if len(terms) == 1:
        return terms[0]
    with _deriving(op):
        wide = [converted(term, dtypes.widened(term.dtype)) for term in terms]
        return converted(sum(wide[1:], wide[0]), terms[0].dtype)


def as_gradient_of(op: Op, term: Op) -> Op:
    """`term` with the axes of `op`, in its floating-point type."""
    dtype = dtypes.as_float(op.dtype)
    if term.axes is not op.axes and (extra := term.axes - op.axes):
        term = total(converted(term, dtypes.widened(dtypes.promote(term.dtype, dtype))), extra)
    gradient = broadcast_to(converted(term, dtype), op.axes)
    return gradient if gradient.axes is op.axes else on_lengths_of(gradient, op.axes)


def zero_gradient(op: Op) -> Op:
    return filled(0, dtypes.as_float(op.dtype), op.axes)


def gradient_parameter(op: Op) -> Op:
    """A stand-in for the gradient of `op`."""
    return Op(Parameter(op.axes, dtypes.as_float(op.dtype)))


def pullback(body: Body, dys: Mapping[int, Op]) -> tuple[tuple[Op, ...], list[Op | None]]:
    """The parameters of `body` and one for each gradient in `dys`, which go by the positions of
    results; and in terms of those, the gradient of each parameter of `body`."""
    seeds = [
        (body.results[i], gradient_parameter(dy if dy.axes._counts else body.results[i]))
        for i, dy in dys.items()
    ]
    gradients = Gradients(seeds)
    parameters = (*body.parameters, *(seed for _, seed in seeds))
    return parameters, [gradients.of(parameter) for parameter in body.parameters]


def other_terms(total: Op, term: Op) -> list[Op]:
    """What is added to `term` to give `total`, if that is how `total` comes about."""
    terms = [total]
    for _ in range(_MOST_TERMS):
        sums = [op for op in terms if op._primitive in (ADD, IDENTITY)]
        if term in terms or not sums:
            break
        terms.remove(sums[0])
        terms += sums[0].args
    return [op for op in terms if op is not term] if terms.count(term) == 1 else []
