"""Code for contractions: by cuBLAS if they are plain, in tiles if not, and as sums if thin.

Where a method cannot apply the epilogue, its sums go to scratch memory, and a second kernel does.
"""

from __future__ import annotations

from dataclasses import replace

from ngraph_ir.op_graph.dtypes import FLOAT32, is_float, is_half
from ngraph_ir.transformers.gpu.code import scalars
from ngraph_ir.transformers.gpu.code.blas import as_gemm
from ngraph_ir.transformers.gpu.code.routines import (
    Call,
    Gemm,
    Routine,
    Setting,
    ceil_div,
    exact,
    points,
)
from ngraph_ir.transformers.gpu.code.scope import CudaScope
from ngraph_ir.transformers.gpu.code.sweeps import sweep_call
from ngraph_ir.transformers.loops.expressions import row_major
from ngraph_ir.transformers.loops.instructions import (
    Apply,
    Cast,
    Const,
    Instruction,
    Load,
    Product,
    Reduce,
    Store,
    Strided,
)
from ngraph_ir.transformers.loops.kernels import Kernel
from ngraph_ir.transformers.loops.statements import Kind

# A product with fewer rows, columns or terms than this reuses too little to be worth tiles.
_MIN_SIDE = 8
# Below so many multiplications, a second launch costs more than cuBLAS saves.
_MIN_BLAS_WORK = 2**21
# Sums are split until there are about so many blocks, but never into fewer terms than these.
_ENOUGH_BLOCKS, _MIN_TILE_DEPTH, _MIN_THIN_DEPTH = 256, 256, 8192
# The widest tiles repeat their epilogue 64 times.
_MAX_REPEATED_OPERATIONS = 8


def generate_contraction(kernel: Kernel, setting: Setting) -> Routine:
    contraction = _Contraction(kernel, setting)
    if contraction.is_thin():
        return contraction.as_sums()
    return contraction.by_blas() or contraction.in_tiles()


class _Contraction:
    """Along its `rows` only `x` moves, along its `columns` only `y`, and along `batch` both."""

    def __init__(self, kernel: Kernel, setting: Setting) -> None:
        self._kernel, self._setting = kernel, setting
        instructions, outer = kernel.instructions, range(len(kernel.outer))
        self._product, product = kernel.find(Product)
        self._dtype, (self._x, self._y) = product.dtype, product.args
        # Neighbouring threads take neighbouring columns, which should be the result's last loop.
        if outer and not self._strides(self._y)[outer[-1]]:
            self._x, self._y = self._y, self._x
        x, y = self._strides(self._x), self._strides(self._y)
        self._rows = [loop for loop in outer if not y[loop]]
        self._columns = [loop for loop in outer if y[loop] and not x[loop]]
        self._batch = [loop for loop in outer if y[loop] and x[loop]]
        self._depth = list(range(len(outer), len(kernel.extents)))
        self._source = instructions[self._x].dtype

    def is_thin(self) -> bool:
        sides = map(self._points, (self._rows, self._columns, self._depth))
        is_mixed = self._source != self._kernel.instructions[self._y].dtype
        return min(sides) < _MIN_SIDE or is_mixed or not is_float(self._source)

    def as_sums(self) -> Routine:
        results, depth = points(self._kernel.outer), self._points(self._depth)
        parts = min(_ENOUGH_BLOCKS // results, depth // _MIN_THIN_DEPTH)
        if parts < 2:
            return Routine([sweep_call(_as_reduction(self._kernel), self._setting)])
        return self._finished(sweep_call(_as_reduction(self._partial(parts)), self._setting), parts)

    def by_blas(self) -> Routine | None:
        kernel, setting = self._kernel, self._setting
        operands = [kernel.access(number).operand for number in (self._x, self._y)]
        if points(kernel.extents) < _MIN_BLAS_WORK or not all(map(setting.is_aligned, operands)):
            return None
        tf32 = setting.tf32 and self._source == FLOAT32
        if self._only_stores() and not setting.must_halt:
            direct = as_gemm(kernel, self._x, self._y, len(kernel.instructions) - 1, tf32)
            if direct:
                return Routine([direct])
        gemm = as_gemm(self._partial(1), self._x, self._y, self._product + 1, tf32)
        return self._finished(gemm, 1) if gemm else None

    def in_tiles(self) -> Routine:
        high, wide = self._tile()
        tiles = self._tiles(high, wide)
        parts = min(_ENOUGH_BLOCKS // tiles, self._points(self._depth) // _MIN_TILE_DEPTH)
        if parts < 2:
            return Routine([self._tile_call(self._kernel, high, wide, 1)])
        return self._finished(self._tile_call(self._partial(parts), high, wide, parts), parts)

    def _strides(self, number: int) -> tuple[int, ...]:
        return exact(self._kernel.access(number).strides)

    def _points(self, loops: list[int]) -> int:
        return points(self._kernel.extents[loop] for loop in loops)

    def _only_stores(self) -> bool:
        """Whether the sums are stored once, as they are or rounded to the factors' type."""
        steps, store = (
            list(self._kernel.instructions[self._product + 1 : -1]),
            self._kernel.access(-1),
        )
        rounding = Cast(self._source, (self._product,))
        is_plain = steps in ([], [rounding]) and store.args == (self._product + len(steps),)
        is_alone = len(self._kernel.sweeps[0]) == 1
        return is_plain and is_alone and self._setting.is_aligned(store.operand)

    def _partial(self, parts: int) -> Kernel:
        """A kernel that leaves the sums in scratch memory. Several parts get a loop, the first."""
        kernel, extra = self._kernel, (parts,) * (parts > 1)
        instructions: list[Instruction] = [
            replace(each, strides=(0,) * len(extra) + each.strides)
            if isinstance(each, Load) and number in (self._x, self._y)
            else each
            if number == self._product
            else Const(self._dtype, "0")
            for number, each in enumerate(kernel.instructions[: self._product + 1])
        ]
        strides = row_major(extra + kernel.outer) + (0,) * len(kernel.inner)
        instructions.append(
            Store(self._dtype, (self._product,), strides, operand=self._setting.scratch)
        )
        sweeps = ((self._product + 1,),)
        return Kernel(
            kernel.kind, extra + kernel.outer, kernel.inner, tuple(instructions), sweeps, parts > 1
        )

    def _finished(self, first: Call | Gemm, parts: int) -> Routine:
        """Follows the call of `_partial` with the epilogue."""
        kernel, inner = self._kernel, (parts,) * (parts > 1)
        results, outer = points(kernel.outer), len(kernel.outer)
        instructions = [
            replace(each, strides=each.strides[:outer] + (0,) * len(inner))
            if isinstance(each, Strided)
            else each
            for each in kernel.instructions
        ]
        strides = row_major(kernel.outer) + (results,) * len(inner)
        sums: list[Instruction] = [Load(self._dtype, (), strides, operand=self._setting.scratch)]
        sums += [Reduce(self._dtype, (self._product,), "add")] * len(inner)
        epilogue = _spliced(kernel._replace(inner=inner, instructions=tuple(instructions)), sums)
        nbytes = parts * results * self._dtype.itemsize
        return Routine([first, sweep_call(epilogue, self._setting)], nbytes)

    def _uses_tensor_cores(self) -> bool:
        return is_half(self._source) or (self._setting.tf32 and self._source == FLOAT32)

    def _tile(self) -> tuple[int, int]:
        if self._uses_tensor_cores():
            return 64, 64
        is_light = self._kernel.operations <= _MAX_REPEATED_OPERATIONS and self._source == FLOAT32
        most = 128 if is_light and self._tiles(128, 128) >= _ENOUGH_BLOCKS else 64
        if self._tiles(64, 64) * self._points(self._depth) < _ENOUGH_BLOCKS * _MIN_TILE_DEPTH // 4:
            most = 32
        high, wide = (
            next(side for side in (16, 32, 64, 128) if side >= min(most, self._points(loops)))
            for loops in (self._rows, self._columns)
        )
        return high, wide

    def _tiles(self, high: int, wide: int) -> int:
        rows, columns, batch = map(self._points, (self._rows, self._columns, self._batch))
        return ceil_div(rows, high) * ceil_div(columns, wide) * batch

    def _tile_call(self, kernel: Kernel, high: int, wide: int, parts: int) -> Call:
        root, shift = CudaScope(kernel), int(parts > 1)
        out, (m, n, k) = root.out, map(self._points, (self._rows, self._columns, self._depth))
        rows, columns, batch, depth = (
            [loop + shift for loop in loops]
            for loops in (self._rows, self._columns, self._batch, self._depth)
        )
        down, across = ceil_div(m, high), ceil_div(n, wide)
        out.line(f"const count layer = blockIdx.x / {down * across};")
        layer = root.at("layer", [0] * shift + batch)
        out.line(f"const index top = blockIdx.x / {across} % {down} * {high};")
        out.line(f"const index left = blockIdx.x % {across} * {wide};")
        ends = [f"(index)(({part}) * {k}ull / {parts})" for part in ("i0", "i0 + 1")]
        terms = ", ".join(ends) if shift else f"0, {k}"
        out.line(f"const Tile<index> tile = {{top, left, {m}, {n}, {terms}}};")
        for name, load, loops in (("x", self._x, rows), ("y", self._y, columns)):
            with out.block(f"const auto {name} = [&](count line, count depth)", ";"):
                out.line(f"return {layer.at('line', loops).at('depth', depth).address(load)};")
        total = f"{scalars.register_type(self._dtype)} sum"
        with out.block(f"const auto finish = [&](count row, count column, {total})", ";"):
            point = layer.at("row", rows).at("column", columns)
            point.values[self._product] = "sum"
            for number in point.missing(kernel.sweeps[0]):
                point.evaluate(number)
        kind = scalars.stored_type(self._source)
        minors = ", ".join(
            str(
                abs(self._strides(load)[self._depth[-1]]) < abs(self._strides(load)[loops[-1]])
            ).lower()
            for load, loops in ((self._x, self._rows), (self._y, self._columns))
        )
        if self._uses_tensor_cores():
            template, threads = f"multiply_tile_on_tensor_cores<{kind}, {minors}>", 128
        else:
            template, threads = f"multiply_tile<{kind}, {high // 16}, {wide // 16}, {minors}>", 256
        out.line(f"{template}(tile, x, y, finish);")
        return root.call("tiles", self._tiles(high, wide) * parts, threads)


def _as_reduction(kernel: Kernel) -> Kernel:
    at, product = kernel.find(Product)
    steps: list[Instruction] = [Cast(product.dtype, (factor,)) for factor in product.args]
    steps.append(Apply(product.dtype, (at, at + 1), "multiply"))
    steps += [Reduce(product.dtype, (at + 2,), "add")] * bool(kernel.inner)
    return _spliced(kernel, steps)


def _spliced(kernel: Kernel, steps: list[Instruction]) -> Kernel:
    """A kernel of sweeps, with `steps` in place of the product. What is then unused is blanked."""
    at, _ = kernel.find(Product)
    last = at + len(steps) - 1

    def moved(numbers: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(number + (last - at) * (number >= at) for number in numbers)

    later = [replace(each, args=moved(each.args)) for each in kernel.instructions[at + 1 :]]
    stores = moved(kernel.sweeps[0])
    spliced = kernel._replace(
        kind=Kind.MAP,
        instructions=(*kernel.instructions[:at], *steps, *later),
        sweeps=((last,), stores) if kernel.inner else (stores,),
    )
    used, blank = CudaScope(spliced).missing(stores), Const(FLOAT32, "0")
    kept = (each if n in used else blank for n, each in enumerate(spliced.instructions))
    return spliced._replace(instructions=tuple(kept))
