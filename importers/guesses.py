"""Ranks that the data decides. A translation takes one answer, and its program checks it.

If the check fails, a plain call runs the translation for the other answer.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeAlias

from ngraph_ir import language as ng
from ngraph_ir.importers.nodes import NetNode
from ngraph_ir.op_graph.control.body import Parameter
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.checks import assertion
from ngraph_ir.op_graph.origin import current_origin


class Question(NamedTuple):
    node: str
    text: str

    @property
    def problem(self) -> str:
        """The error of a run that answers otherwise than was guessed."""
        return f"node {self.node!r}: {self.text}, and so a rank, differs from what was assumed"


Answers: TypeAlias = Mapping[Question, bool]


class Guess(NamedTuple):
    answer: bool
    is_right: Op
    problem: str


_guessing: ContextVar[tuple[Answers, dict[Question, Guess]] | None] = ContextVar(
    "ngraph_ir.guesses", default=None
)


@contextmanager
def guessing(answers: Answers) -> Iterator[dict[Question, Guess]]:
    """Gives the guesses that are made within it. They are False, unless `answers` has them."""
    token = _guessing.set((answers, made := dict[Question, Guess]()))
    try:
        yield made
    finally:
        _guessing.reset(token)


def guess(text: str, condition: Op) -> Guess | None:
    """At a scalar bool, which the caller must check. None if nothing could try the other answer."""
    if (current := _guessing.get()) is None:
        return None
    answers, made = current
    question = Question(current_origin().line.scope, text)
    answer = answers.get(question, False)
    made[question] = Guess(
        answer, condition if answer else ng.logical_not(condition), question.problem
    )
    return made[question]


def checked(
    results: list[Any], guesses: Mapping[Question, Guess], outermost: Sequence[NetNode]
) -> list[Any]:
    """With the checks of the nodes that always run, since a result may depend on a rank alone."""
    first = next((at for at, x in enumerate(results) if isinstance(x, Op)), None)
    if not guesses or first is None:
        return results
    always = {node.name for node in outermost}
    checks = [
        assertion(each.is_right, each.problem)
        for question, each in guesses.items()
        if question.node in always
        if not any(isinstance(op._primitive, Parameter) for op in Op.ordered_ops(each.is_right))
    ]
    return [ng.sequential([*checks, x]) if at == first else x for at, x in enumerate(results)]
