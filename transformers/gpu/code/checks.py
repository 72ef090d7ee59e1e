"""Code for index checks. They run on the card, so that a call need not wait for each."""

from __future__ import annotations

from ngraph_ir.transformers.gpu.code.routines import Call, Use
from ngraph_ir.transformers.gpu.code.writer import WARP, Writer

STATUS_BYTES = 8


def check_call(number: int, nbytes: int) -> Call:
    """If its flag is set, the status becomes `number` and the `nbytes` of indices are kept.

    The operands are the flag, the indices, the place to keep them, and the status.
    """
    out = Writer(0)
    out.line("if (!read(failed)) return;")
    out.line(f"for (i64 n = threadIdx.x; n < bytes; n += {WARP}) write(kept + n, read(given + n));")
    out.line("__syncthreads();")
    out.line("if (threadIdx.x == 0) write(verdict, number);")
    pointers = [
        ("u8* failed", Use(0, range(1), False)),
        ("u8* given", Use(1, range(nbytes), False)),
        ("u8* kept", Use(2, range(nbytes), True)),
        ("i64* verdict", Use(3, range(STATUS_BYTES), True)),
    ]
    return out.call("check", 1, WARP, pointers, number=number, bytes=nbytes)
