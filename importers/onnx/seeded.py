"""Draws for a node with a seed of its own.

They are those of the standard's reference, NumPy's Mersenne Twister. Its words are state, so each
call draws afresh, and the same calls give the same draws on any transformer.
"""

from __future__ import annotations

import math

import numpy as np

from ngraph_ir import language as ng
from ngraph_ir.importers import positional as ps
from ngraph_ir.importers.errors import ModelError
from ngraph_ir.op_graph.dtypes import FLOAT64, UINT64
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.random import XOR
from ngraph_ir.op_graph.symbolic import ceil_div

_WORDS, _LAG = 624, 397


def uniform(like: Op, seed: float, count: int = 1) -> list[Op]:
    """So many float64 tensors in [0, 1), with the axes of `like`."""
    if not math.isfinite(seed):
        raise ModelError(f"the seed {seed} is not finite")
    first = np.random.RandomState(int(seed) % 2**32).get_state(legacy=False)["state"]["key"]
    state = ng.persistent_tensor({"POS_0": _WORDS}, UINT64, first)
    size = count * ps.product(ps.shape(like))
    rounds = ps.labelled(ps.iota(ceil_div(2 * size, _WORDS)), ["POS_round"])
    last, words = ng.scan(
        lambda old, _: (_twisted(old),) * 2, ng.value_of(state), rounds, "POS_round"
    )
    words = ng.sequential([words, ng.assign(state, last), _tempered(words)])
    pairs = ps.slice_along(ps.reshape(ps.named(words), [-1, 2]), 0, 0, size)
    high, low = ps.unstack(pairs, 1)
    units = ng.cast(high // 2**5 * 2**26 + low // 2**6, FLOAT64) * 2.0**-53
    shaped = ps.reshape(units, [count, *ps.shape(like)])
    return [ps.like(each, like) for each in ps.unstack(shaped, 0)]


def normal(like: Op, seed: float) -> Op:
    """By Box and Muller's method, which NumPy's differs from."""
    radius, angle = uniform(like, seed, count=2)
    return ng.sqrt(-2 * ng.log(1 - radius)) * ng.cos(2 * math.pi * angle)


def _twisted(old: Op) -> Op:
    def renewed(own: Op, following: Op, lagged: Op) -> Op:
        joined = own // 2**31 * 2**31 + following % 2**31
        return XOR(XOR(lagged, joined // 2), joined % 2 * 0x9908B0DF)

    # Each piece needs the one before it.
    step = _WORDS - _LAG
    a = renewed(old[:step], old[1 : step + 1], old[_LAG:])
    b = renewed(old[step : 2 * step], old[step + 1 : 2 * step + 1], a)
    c = renewed(old[2 * step :], ps.concat([old[2 * step + 1 :], a[:1]], 0), b[: _WORDS - 2 * step])
    return ps.concat([a, b, c], 0)


def _tempered(y: Op) -> Op:
    def masked(x: Op, mask: int) -> Op:
        return (x + mask - XOR(x, ps.constant(mask, UINT64))) // 2

    y = XOR(y, y // 2**11)
    y = XOR(y, masked(y * 2**7, 0x9D2C5680))
    y = XOR(y, masked(y * 2**15, 0xEFC60000))
    return XOR(y, y // 2**18)
