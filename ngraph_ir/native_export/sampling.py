"""Sets of lengths to try, each a column. They are the same in every export of a model."""

from __future__ import annotations

import numpy as np

from ngraph_ir.native_export.formulas import evaluated
from ngraph_ir.native_export.programs import Program
from ngraph_ir.op_graph.dtypes import INT64, Array

_POINTS = 30_000
# Most guards compare with small numbers. Each row is a share of the draws, and their bits.
_SCALES = {0.25: 2, 0.3: 5, 0.35: 12, 0.1: 34}


def within(program: Program) -> Array:
    """Lengths that it serves, beginning with its example."""
    example = np.array(program.example, INT64)[:, None]
    if not example.size:
        return example
    rng = np.random.default_rng(0)
    drawn = _drawn(rng, (len(example), _POINTS), program)
    # Few draws pass a guard such as `H % 32 == 0`, but multiples of the example do.
    drawn = np.where(rng.random(_POINTS) < 0.1, example * (drawn % 2**10), drawn)
    is_kept = rng.random(drawn.shape) < rng.choice([0, 0, 0.5, 1 - 1 / len(example)], _POINTS)
    points = np.hstack([example, settled(program, np.where(is_kept, example, drawn))])
    return points[:, program.serves(points) & (points >= 0).all(0)]


def around(program: Program) -> Array:
    """Lengths that differ in one place from some that it serves, or in what follows from that."""
    rng, inside = np.random.default_rng(1), within(program)
    count, columns = len(inside), np.arange(_POINTS)
    chosen = rng.integers(inside.shape[1], size=_POINTS) * (rng.random(_POINTS) < 0.7)
    points, places = inside[:, chosen], rng.integers(count, size=_POINTS)
    old = points[places, columns]
    steps = old + rng.choice([-1, 1], _POINTS) * _drawn(rng, (_POINTS,), program)
    new = np.where(rng.random(_POINTS) < 0.3, steps, _drawn(rng, (_POINTS,), program))
    is_changed = np.arange(count)[:, None] == places
    is_changed |= (points == old) & (rng.random(_POINTS) < 0.2)
    points = np.where(is_changed, new, points)
    following = np.where(is_changed, new, settled(program, points))
    points = np.hstack([points, following])
    return points[:, (points >= 0).all(0)]


def settled(program: Program, points: Array) -> Array:
    return evaluated(program.settling, points)[0]


def _drawn(rng: np.random.Generator, shape: tuple[int, ...], program: Program) -> Array:
    """Some lie on either side of the numbers that its guards have."""
    bits = rng.choice(list(_SCALES.values()), shape, p=list(_SCALES))
    scattered = np.exp2(rng.random(shape) * bits).astype(INT64) - 1
    bounds = [abs(n) for n in (1, *program.guards.constants) if abs(n) < 2**32]
    edges = abs(rng.choice(bounds, shape) + rng.integers(-1, 2, shape))
    return np.where(rng.random(shape) < 0.05, edges, scattered)
