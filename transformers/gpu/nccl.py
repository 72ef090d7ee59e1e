"""Sums over the cards of one process, by NCCL."""

from __future__ import annotations

from collections.abc import Sequence
from ctypes import POINTER, c_int, c_size_t, c_void_p
from functools import cache

from ngraph_ir.op_graph.dtypes import DType
from ngraph_ir.transformers.gpu.libraries import Library

PROTOTYPES: dict[str, list[type]] = {
    "ncclCommInitAll": [POINTER(c_void_p), c_int, POINTER(c_int)],
    "ncclGroupStart": [],
    "ncclAllReduce": [c_void_p, c_void_p, c_size_t, c_int, c_int, c_void_p, c_void_p],
    "ncclGroupEnd": [],
}
CONSTANTS = {
    "ncclSum": 0,
    "ncclInt8": 0,
    "ncclUint8": 1,
    "ncclInt32": 2,
    "ncclUint32": 3,
    "ncclInt64": 4,
    "ncclUint64": 5,
    "ncclFloat16": 6,
    "ncclFloat32": 7,
    "ncclFloat64": 8,
    "ncclBfloat16": 9,
}


@cache
def library() -> Library:
    return Library("nccl", PROTOTYPES, "ncclGetErrorString")


@cache
def _communicators(cards: tuple[int, ...]) -> list[int]:
    made = (c_void_p * len(cards))()
    library().call("ncclCommInitAll", made, len(cards), (c_int * len(cards))(*cards))
    return list(made)


def all_reduce(
    cards: Sequence[int], streams: Sequence[int], addresses: Sequence[int], count: int, dtype: DType
) -> None:
    call, kind = library().call, CONSTANTS[f"nccl{dtype.name.capitalize()}"]
    members = zip(_communicators(tuple(cards)), streams, addresses, strict=True)
    # One thread serves every rank, so outside a group the first call would wait for the others.
    call("ncclGroupStart")
    try:
        for member, stream, at in members:
            call("ncclAllReduce", at, at, count, kind, CONSTANTS["ncclSum"], member, stream)
    finally:
        call("ncclGroupEnd")
