"""The order in which to multiply several tensors and sum over their axes, two tensors at a time."""

from __future__ import annotations

import functools
import heapq
import itertools
import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from ngraph_ir.op_graph.axes import Axes, Axis
from ngraph_ir.op_graph.symbolic import hint

# Up to so many operands every order is tried. More are first paired off greedily.
_MOST_SEARCHED = 8
# Time that is measured in the multiply-adds of a matrix product, which has at least so many rows,
# columns and terms. Any other loop takes longer for each point, and so does each element stored.
_MATRIX_SIDE, _PLAIN_POINT, _STORED_ELEMENT = 4, 8, 8


class Step(NamedTuple):
    """Operands are numbered from 0, and the result of each step gets the next number."""

    left: int
    right: int
    over: Axes


class Order(NamedTuple):
    steps: list[Step]
    cost: int


def plain_cost(axes: Axes) -> int:
    """Of one loop nest over all of `axes`, in the units of `Order.cost`."""
    return _PLAIN_POINT * math.prod(hint(axis._length) for axis in axes)


def cheapest_order(operands: Sequence[Axes], over: Axes) -> Order:
    """Each axis in `over` is in two operands or more. Free lengths count as typical ones."""
    return _Search(operands, over).order()


class _Search:
    """A group is some of the operands, and a span is some of the axes. Both are bit masks."""

    def __init__(self, operands: Sequence[Axes], over: Axes) -> None:
        bits: dict[Hashable, int] = {}
        self._axes: list[Axis] = []
        self._owners: list[int] = []
        self._spans: dict[int, int] = {}
        for number, axes in enumerate(operands):
            self._spans[1 << number] = 0
            for axis in axes:
                if (bit := bits.setdefault(axis._key, len(bits))) == len(self._axes):
                    self._axes.append(axis)
                    self._owners.append(0)
                self._axes[bit] = axis if axis._is_set else self._axes[bit]
                self._owners[bit] |= 1 << number
                self._spans[1 << number] |= 1 << bit
        lengths = [hint(axis._length) for axis in self._axes]
        self._size = functools.cache(lambda span: math.prod(lengths[bit] for bit in _bits(span)))
        self._over = sum(1 << bits[key] for key in over._keys)
        self._count = len(operands)
        # For each group that is known, the least cost of its product and the two parts of that.
        self._costs = dict.fromkeys(self._spans, 0)
        self._parts: dict[int, tuple[int, int]] = {}

    def order(self) -> Order:
        self._try_all(self._paired_off([1 << number for number in range(self._count)]))
        whole = (1 << self._count) - 1
        made = [whole] if whole in self._parts else []
        for group in made:
            made += [part for part in self._parts[group] if part in self._parts]
        numbers = {1 << number: number for number in range(self._count)}
        steps = []
        for group in reversed(made):
            left, right = self._parts[group]
            over = Axes._distinct(self._axes[bit] for bit in _bits(self._summed(left, right)))
            steps.append(Step(numbers[left], numbers[right], over))
            numbers[group] = len(numbers)
        return Order(steps, self._costs[whole])

    def _summed(self, left: int, right: int) -> int:
        """The axes of both that nothing else needs."""
        shared, others = self._spans[left] & self._spans[right] & self._over, ~(left | right)
        return sum(1 << bit for bit in _bits(shared) if not self._owners[bit] & others)

    def _product(self, left: int, right: int) -> tuple[int, int]:
        """The cost of this step alone, and the axes of its result."""
        a, b, summed = self._spans[left], self._spans[right], self._summed(left, right)
        is_matrix = min(map(self._size, (a & ~b, b & ~a, summed))) >= _MATRIX_SIDE
        points, span = self._size(a | b), (a | b) & ~summed
        return points * (1 if is_matrix else _PLAIN_POINT) + _STORED_ELEMENT * self._size(
            span
        ), span

    def _offer(self, left: int, right: int) -> None:
        cost, span = self._product(left, right)
        cost += self._costs[left] + self._costs[right]
        if cost < self._costs.get(group := left | right, math.inf):
            self._costs[group], self._spans[group], self._parts[group] = cost, span, (left, right)

    def _paired_off(self, groups: list[int]) -> list[int]:
        """Joins the two whose product is cheapest, again and again. Outer products come last."""

        def ranked(left: int, right: int) -> tuple[bool, int, int, int]:
            a, b = self._spans[left], self._spans[right]
            return bool(a and b and not a & b), self._product(left, right)[0], left, right

        if len(groups) <= _MOST_SEARCHED:
            return groups
        pairs = list(itertools.starmap(ranked, itertools.combinations(groups, 2)))
        heapq.heapify(pairs)
        remaining = dict.fromkeys(groups)
        while len(remaining) > _MOST_SEARCHED:
            *_, left, right = heapq.heappop(pairs)
            if left in remaining and right in remaining:
                self._offer(left, right)
                del remaining[left], remaining[right]
                for other in remaining:
                    heapq.heappush(pairs, ranked(other, left | right))
                remaining[left | right] = None
        return list(remaining)

    def _try_all(self, groups: list[int]) -> None:
        """Each choice of groups, after all smaller ones. Of equal orders, left to right wins."""
        joined = [0]
        for group in groups:
            joined += [earlier | group for earlier in joined]
        for choice in range(1, len(joined)):
            rest = choice & (choice - 1)
            # The first group stays on the left, and the right is tried from the last group down.
            rights = [part for part in range(1, rest + 1) if not part & ~rest]
            for right in sorted(rights, key=lambda part: (part.bit_count(), -part)):
                self._offer(joined[choice ^ right], joined[right])


def _bits(mask: int) -> list[int]:
    found = []
    while mask:
        found.append((mask & -mask).bit_length() - 1)
        mask &= mask - 1
    return found
