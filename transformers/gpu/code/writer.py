"""The text of CUDA functions, and of the translation units that hold them."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from importlib import resources

from ngraph_ir.transformers.gpu.code.routines import (
    Call,
    Function,
    Use,
    ceil_div,
    power_of_two_from,
)

WARP, USUAL_THREADS = 32, 256
# A translation unit has a header beyond the first two only if it uses this word.
_OPTIONAL_HEADERS = {"tiles.cuh": "Tile<", "sorting.cuh": "Record"}


class Writer:
    """In the function, `index` is a signed type that holds any position, and `count` unsigned."""

    def __init__(self, largest: int) -> None:
        # Loops may run a block or a tile past their end.
        bits = 32 if largest < 2**31 - 2**16 else 64
        self._lines = [f"  typedef i{bits} index;", f"  typedef u{bits} count;"]
        self._depth = 1

    def line(self, text: str) -> None:
        self._lines.append("  " * self._depth + text)

    @contextmanager
    def block(self, head: str, tail: str = "") -> Iterator[None]:
        self.line(f"{head} {{".lstrip())
        self._depth += 1
        yield
        self._depth -= 1
        self.line("}" + tail)

    def one_thread_each(self, items: int) -> tuple[int, int]:
        """Defines `item`, and gives the blocks and their threads."""
        threads = threads_for(items)
        self.line(f"const count item = (count)blockIdx.x * {threads} + threadIdx.x;")
        self.line(f"if (item >= {items}) return;")
        return ceil_div(items, threads), threads

    def call(
        self,
        label: str,
        blocks: int,
        threads: int,
        pointers: Sequence[tuple[str, Use]],
        **numbers: int,
    ) -> Call:
        """Each pointer comes with its declaration. Equal functions get equal names."""
        declared = [text if use.is_written else f"const {text}" for text, use in pointers]
        parameters = ", ".join(["const i64* status", *declared, *(f"i64 {n}" for n in numbers)])
        body = "\n".join(["  if (status && read(status)) return;", *self._lines])
        head = f'extern "C" __global__ void __launch_bounds__({threads})'
        rest = f"({parameters}) {{\n{body}\n}}\n"
        name = f"{label}_{hashlib.sha256((head + rest).encode()).hexdigest()[:24]}"
        function = Function(name, f"{head}\n{name}{rest}", threads, len(pointers), len(numbers))
        return Call(function, blocks, tuple(use for _, use in pointers), tuple(numbers.values()))


def threads_for(items: int, most: int = USUAL_THREADS) -> int:
    return max(WARP, min(most, power_of_two_from(items)))


@cache
def header(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text(encoding="utf-8")


def translation_unit(functions: Iterable[Function]) -> str:
    sources = [function.source for function in functions]
    names = ["intrinsics.cuh", "scalars.cuh"]
    names += [name for name, word in _OPTIONAL_HEADERS.items() if any(word in s for s in sources)]
    return "\n".join([*map(header, names), *sources])
