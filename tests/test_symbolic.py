"""Symbolic lengths against plain integers, on seeded random expressions."""

import itertools
import math
import operator
import random

import numpy as np
import pytest

from ngraph_ir.importers.lengths import axis_of
from ngraph_ir.op_graph.axes import Axis
from ngraph_ir.op_graph.lengths import Span
from ngraph_ir.op_graph.ops.windows import Slide
from ngraph_ir.op_graph.symbolic import (
    Assumptions,
    Symbolic,
    UndecidedError,
    are_equal,
    ceil_div,
    coincide,
    differ,
    exceeds,
    greatest,
    is_at_most,
    least,
    scaled,
    simplest,
    symbol,
)

SEEDS = range(4)
CALLS = list(itertools.product([0, 1, 2, 3, 5, 8, 13], repeat=2))
SYMBOLIC = {"least": least, "greatest": greatest, "ceil_div": ceil_div, "scaled": scaled}
PLAIN = {
    "least": min,
    "greatest": max,
    "ceil_div": lambda x, y: -(-x // y),
    "scaled": lambda x, factor, narrow: math.floor(
        np.float32(x) * np.float32(factor) if narrow else x * factor
    ),
}


def expression(rng, depth=3):
    """Python text in `a` and `b`."""
    if not depth or rng.random() < 0.15:
        return rng.choice(["a", "b", "a", "b", str(rng.randint(-4, 9))])
    x, y, n = expression(rng, depth - 1), expression(rng, depth - 1), rng.choice([2, 3, 4, 8, -2])
    return rng.choice(
        [
            f"({x} + {y})",
            f"({x} - {y})",
            f"({x} * {y})",
            f"({x} * {n})",
            f"({x} // {n})",
            f"({x} % {n})",
            f"ceil_div({x}, {abs(n)})",
            f"({x} // greatest({y}, 1))",
            f"({x} * (b + 1) // ({n} * b + {n}))",
            f"least({x}, {y})",
            f"greatest({x}, {y})",
            f"scaled(greatest({x}, 0), {rng.choice([0.7, 1.5, 2.0])}, {rng.random() < 0.5})",
        ]
    )


def evaluated(text, functions, a, b):
    return eval(text, {**functions, "a": a, "b": b})


def symbols(call):
    assumptions = Assumptions()
    return assumptions, [assumptions.symbol(name, n) for name, n in zip("ab", call, strict=True)]


def served(assumptions, first):
    assert assumptions.hold(first)
    return [call for call in CALLS if assumptions.hold(call)]


@pytest.mark.parametrize("seed", SEEDS)
def test_arithmetic_is_that_of_integers_in_every_call_that_passes_the_guards(seed):
    rng = random.Random(seed)
    for _ in range(150):
        text, first = expression(rng), rng.choice(CALLS)
        assumptions, free = symbols(first)
        formula = assumptions.formula([evaluated(text, SYMBOLIC, *free)])
        for call in served(assumptions, first):
            assert formula(call) == [evaluated(text, PLAIN, *call)], (text, first, call)


@pytest.mark.parametrize("seed", SEEDS)
def test_answers_and_proofs_hold_for_every_call_that_passes_the_guards(seed):
    rng = random.Random(seed)
    questions = [(are_equal, operator.eq), (operator.lt, operator.lt), (operator.ge, operator.ge)]
    for _ in range(80):
        first, checks = rng.choice(CALLS), []
        assumptions, free = symbols(first)
        for _ in range(4):
            texts = expression(rng, 2), expression(rng, 2)
            x, y = (evaluated(text, SYMBOLIC, *free) for text in texts)
            if is_at_most(x, y):
                checks.append((texts, operator.le, True, x))
            ask, plain = rng.choice(questions)
            checks.append((texts, plain, ask(x, y), x))
        formula = assumptions.formula([simplest(x) for *_, x in checks])
        for call in served(assumptions, first):
            for (texts, plain, answer, _), value in zip(checks, formula(call), strict=True):
                x, y = (evaluated(text, PLAIN, *call) for text in texts)
                assert (plain(x, y), x) == (answer, value), (texts, first, call)


@pytest.mark.parametrize("seed", SEEDS)
def test_unset_lengths_are_reasoned_about_and_made_into_axes_for_all_lengths_from_1(seed):
    rng, proofs = random.Random(seed), 0
    for _ in range(60):
        axes, texts = [Axis(name="a"), Axis(name="b")], [expression(rng), expression(rng, 1)]
        try:
            x, y = (evaluated(text, SYMBOLIC, *(axis._length for axis in axes)) for text in texts)
        except UndecidedError:
            continue
        is_proved, derived = is_at_most(y, x), axis_of(greatest(x, 0), "x")
        proofs += is_proved
        for call in rng.sample([call for call in CALLS if all(call)], 8):
            axes[0].length, axes[1].length = call
            x, y = (evaluated(text, PLAIN, *call) for text in texts)
            assert derived.length == max(x, 0), (texts, call)
            assert y <= x or not is_proved, (texts, call)
    assert proofs


def test_what_every_call_has_in_common_needs_no_guard():
    assumptions, (a, b) = symbols((1, 1))
    assert a * b * 12 // (a * 4) == b * 3
    assert a * b // (a * 4) == b // 4
    assert a // 2 // 4 == a // 8
    assert -(-a // 4) == ceil_div(a, 4)
    assert least(a, a + b) == a
    assert 0 <= a % 8 < 8
    assert a // 2 >= a // 4 * 2
    assert least(a, 512) <= 512
    assert not are_equal(a, -1)
    assert assumptions.guards() == []


def test_lengths_that_are_found_equal_get_one_spelling_and_a_guard_in_words():
    assumptions = Assumptions()
    total, new, past = map(assumptions.symbol, ["total", "new", "past"], [1, 1, 0])
    assert are_equal(total, new + past)
    assert simplest(total * 4 - past * 4) == new * 4
    assert assumptions.hold([9, 2, 7])
    assert not assumptions.hold([9, 2, 6])
    assert "but total=9, new=2, past=6" in assumptions.objection([9, 2, 6])


def test_a_question_with_no_call_at_hand_is_left_open():
    n = symbol("n")
    assert n >= 1
    assert not (differ(n, 2) or coincide(n, 2) or exceeds(n, 2))
    for ask in int, lambda n: n > 2, lambda n: are_equal(n, 2):
        with pytest.raises(UndecidedError):
            ask(n)


@pytest.mark.parametrize("step", [None, 2, -1, -3])
def test_a_span_selects_what_a_slice_does(step):
    bounds = [None, "0", "2", "-1", "-4", "2**62", "-2**62", "b", "b - 3"]
    for start, stop, length in itertools.product(bounds, bounds, ["a", "5"]):

        def parts(*call, texts=(start, stop, length)):
            return [text and evaluated(text, {}, *call) for text in texts]

        for first in (1, 1), (8, 5):
            assumptions, free = symbols(first)
            *ends, whole = parts(*free)
            run = Span(*ends, step).positions(whole)
            formula = assumptions.formula([run.start, run.length])
            for call in served(assumptions, first):
                (at, count), (*ends, whole) = formula(call), parts(*call)
                expected = range(whole)[slice(*ends, step)]
                assert range(at, at + count * run.step, run.step) == expected, (ends, call)
            assert isinstance(simplest(free[0]), Symbolic)


@pytest.mark.parametrize("padding", [(0, 0), (1, 2), "same", "same_lower", "causal", "full"])
def test_a_slide_counts_the_windows_that_fit(padding):
    for stride, gap, taps, rounds_up in itertools.product([1, 2, 3], [1, 2], [1, 3], [False, True]):
        slide, span = Slide(stride, gap, padding, rounds_up), gap * (taps - 1) + 1
        assumptions = Assumptions()
        free = assumptions.symbol("n", 7)
        formula = assumptions.formula([slide(free, taps), *slide.pads(free, taps)])
        assert assumptions.guards() == []
        for length in range(1, 20):
            count, before, after = formula([length])
            assert (count, before, after) == (slide(length, taps), *slide.pads(length, taps))
            if not rounds_up:
                assert count == len(range(0, before + length + after - span + 1, stride))
