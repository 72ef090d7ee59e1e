"""Finds the variants of each kernel that a program's lengths can call for.

It tries lengths at all scales, and then halves the way between any two that differ in their
variants, where one with narrow guards would lie.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ngraph_ir.native_export import sampling
from ngraph_ir.native_export.formulas import Splicer, evaluated
from ngraph_ir.native_export.models import UnexportableError
from ngraph_ir.native_export.programs import Program
from ngraph_ir.op_graph.dtypes import INT64, Array
from ngraph_ir.runtime.formulas import Formula
from ngraph_ir.runtime.tables import VARIANT_REGISTERS, Header, Measure, Site
from ngraph_ir.transformers.cpu.recipes import Recipe, Source

# Lengths that need more memory than this for one tensor, or for the arena, are not looked at.
_MAX_BYTES = 2**44
_MAX_VARIANTS = 1024
_PAIRS, _HALVINGS = 2000, 40


class Variants:
    """Writes each variant once, whichever programs need it."""

    def __init__(self) -> None:
        self._known: dict[Recipe, list[tuple[Source, Formula]]] = {}

    def of_sites(self, program: Program, examples: Sequence[Sequence[int]]) -> list[list[Source]]:
        """Those of each site of its executable."""
        search = _Search(program, self)
        given = np.array(examples, INT64).reshape(len(examples), len(program.example)).T
        search.run(np.hstack([given[:, program.serves(given)], sampling.within(program)]))
        return [
            [self._known[use[0]][number][0] for number in sorted(search.needed[use])]
            for use in search.uses
        ]

    def numbers(self, recipe: Recipe, lengths: Array) -> Array:
        """Which variant serves each column of a kernel's lengths. It is -1 where none could."""
        known = self._known.setdefault(recipe, [])
        numbers, left = np.full(lengths.shape[1], -1), np.arange(lengths.shape[1])
        for number in range(_MAX_VARIANTS):
            if not len(left):
                return numbers
            if number == len(known):
                known.append(_generated(recipe, lengths[:, left]))
            room, fits = evaluated(known[number][1], lengths[:, left])
            is_served = fits & (room >= 0).all(0)
            numbers[left[is_served]] = number
            left = left[fits & ~is_served]
        raise UnexportableError(
            f"a kernel needs more than {_MAX_VARIANTS} variants", "fix some of the free lengths"
        )


def _generated(recipe: Recipe, lengths: Array) -> tuple[Source, Formula]:
    """For the shortest of them, with a formula of its guards alone."""
    source = recipe.generate(lengths[:, np.argmin(np.log2(abs(lengths) + 1.0).sum(0))].tolist())
    assert source.measure.registers <= VARIANT_REGISTERS
    splicer = Splicer(len(lengths))
    return source, splicer.formula(splicer.applied(source.measure, splicer.inputs)[len(Measure) :])


# A recipe, and the numbers that a splicer has for the count of its points and for its lengths.
_Use = tuple[Recipe, tuple[int, ...]]


class _Search:
    def __init__(self, program: Program, variants: Variants) -> None:
        self._program, self._variants = program, variants
        executable, splicer = program.executable, Splicer(len(program.example))
        free = splicer.applied(executable.formula, splicer.inputs)
        patched, table = dict(zip(executable.patched, free, strict=True)), executable.table.tolist()

        def word(at: int) -> int:
            return patched[at] if at in patched else splicer.constant(table[at])

        self.uses: list[_Use] = []
        for site in program.encoded.sites:
            fields = Site.POINTS, *range(Site.LENGTHS, table[site.word + Site.BYTES] // 8)
            self.uses.append((site.kernel.recipe, tuple([word(site.word + n) for n in fields])))
        self.needed: dict[_Use, set[int]] = {use: set() for use in self.uses}
        numbers = list(dict.fromkeys(number for _, words in self.uses for number in words))
        self._rows = {number: row for row, number in enumerate(numbers)}
        self._words = splicer.formula(numbers)
        sizes = splicer.applied(program.sizes, splicer.inputs)
        self._sizes = splicer.formula(dict.fromkeys([word(Header.ARENA_BYTES), *sizes]))

    def run(self, points: Array) -> None:
        points = points[:, self._can_run(points)]
        choices = self._choices(points)
        if not points.size:
            return
        rng = np.random.default_rng(0)
        # Each set of choices is as likely as another to be an end, however rare its lengths are.
        _, kinds, counts = np.unique(choices, return_inverse=True, return_counts=True)
        ends = rng.choice(len(choices), (2, _PAIRS), p=1 / counts[kinds] / len(counts))
        # Half of the pairs differ in just some of the lengths.
        is_shared = (rng.random((len(points), _PAIRS)) < 0.5) & (rng.random(_PAIRS) < 0.5)
        low = points[:, ends[0]]
        high = sampling.settled(self._program, np.where(is_shared, low, points[:, ends[1]]))
        can_run = self._can_run(high)
        self._halve(low[:, can_run], high[:, can_run], choices[ends[0]][can_run], rng)

    def _halve(self, low: Array, high: Array, at_low: Array, rng: np.random.Generator) -> None:
        at_high = self._choices(high)
        for _ in range(_HALVINGS):
            middle = np.sqrt((low + 1.0) * (high + 1.0)).round().astype(INT64) - 1
            middle = sampling.settled(self._program, middle)
            goes_on = (middle != low).any(0) & (middle != high).any(0) & (at_low != at_high)
            if not (goes_on := goes_on & self._can_run(middle)).any():
                return
            low, middle, high = (each[:, goes_on] for each in (low, middle, high))
            at_low, at_middle, at_high = at_low[goes_on], self._choices(middle), at_high[goes_on]
            rises = (at_middle == at_low) | (at_middle != at_high) & (rng.random(len(at_low)) < 0.5)
            low, at_low = np.where(rises, middle, low), np.where(rises, at_middle, at_low)
            high, at_high = np.where(rises, high, middle), np.where(rises, at_high, at_middle)

    def _can_run(self, points: Array) -> Array:
        sizes, fits = evaluated(self._sizes, points)
        is_modest = fits & (sizes <= _MAX_BYTES).all(0) & evaluated(self._words, points)[1]
        return np.asarray(is_modest & (points >= 0).all(0) & self._program.serves(points))

    def _choices(self, points: Array) -> Array:
        """Notes the variants that they need. Gives a hash of those for each."""
        words, hashes = evaluated(self._words, points)[0], np.zeros(points.shape[1], INT64)
        for (recipe, numbers), needed in self.needed.items():
            rows = words[[self._rows[number] for number in numbers]]
            chosen, runs = np.full(len(hashes), -1), rows[0] > 0
            chosen[runs] = self._variants.numbers(recipe, rows[1:, runs])
            needed.update(np.flatnonzero(np.bincount(chosen + 1)[1:]).tolist())
            hashes = hashes * 1_000_003 + chosen
        return hashes
