"""Takes a graph's program from the disk cache, or else compiles it and puts it there."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

from ngraph_ir.caching import programs
from ngraph_ir.caching.programs import Keeper, Outline
from ngraph_ir.forking import make_lock
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.origin import current_origin
from ngraph_ir.runtime.guards import Domain
from ngraph_ir.runtime.loader import Loaded, Resources
from ngraph_ir.runtime.running import Run, Unserved
from ngraph_ir.transformers.calls import current_call
from ngraph_ir.transformers.cpu.program import NativeProgram
from ngraph_ir.transformers.passes.binding import Bound
from ngraph_ir.transformers.versions import Order, Version

if TYPE_CHECKING:
    from ngraph_ir.transformers.cpu.building import Build


def stored_or_compiled(
    order: Order, compile: Callable[[], Version], key: str, ops: Sequence[Op], resources: Resources
) -> Version:
    """`key` covers all that decides the program, and `ops` are in the order in which it does."""
    shapes = [feed.shape for feed in order.feeds]
    keeper = Keeper(key, shapes)
    entry = programs.find(key, shapes)
    if entry is None or (body := entry.body(resources.threads)) is None:
        version = compile()
        _keep_from_now(version, keeper, ops, is_new=True)
        return version
    outline = entry.outline
    code = _Stored(outline, body.loaded(order.state, resources), compile, keeper, ops)
    program = NativeProgram(code, outline.domain.lengths(shapes))
    return Version(_at_present_lines(outline, ops), program, order.state, code.bound)


class _Stored:
    """It is compiled after all for lengths that lack a variant, or if people ask about it."""

    def __init__(
        self,
        outline: Outline,
        loaded: Loaded,
        compile: Callable[[], Version],
        keeper: Keeper,
        ops: Sequence[Op],
    ) -> None:
        self.kernels, self.ops_fused = outline.kernels, outline.ops_fused
        self._outline, self._loaded, self._compile = outline, loaded, compile
        self._keeper, self._ops = keeper, ops
        self._compiled: Version | None = None
        self._lock = make_lock()

    @property
    def kernels_compiled(self) -> int:
        return 0 if self._compiled is None else self.whole().kernels_compiled

    def run_at(self, lengths: Sequence[int]) -> Run:
        try:
            return Run(self._loaded, lengths, current_call.get)
        except Unserved:
            pass
        return self.whole().run_at(lengths)

    def whole(self) -> Build:
        return _build_of(self._version())

    def bound(self) -> Bound:
        return self._version().bound()

    def _version(self) -> Version:
        with self._lock:
            if self._compiled is None:
                version = self._compile()
                _build_of(version).succeed(self._loaded, self._outline.lengths)
                is_new = len(_build_of(version).loaded.codes) > len(self._loaded.codes)
                _keep_from_now(version, self._keeper, self._ops, is_new)
                self._compiled = version
            return self._compiled


def _build_of(version: Version) -> Build:
    assert isinstance(version.program, NativeProgram)
    return version.program.code.whole()


def _keep_from_now(version: Version, keeper: Keeper, ops: Sequence[Op], is_new: bool) -> None:
    claims = version.domain.guards.claims
    positions = {op._line: at for at, op in enumerate(ops)} if claims else {}
    places = {line.place: at for line, at in positions.items()}
    claimants = [places.get(claim.place) for claim in claims]
    outline = partial(Outline, version.domain, claimants)

    def keep(build: Build) -> None:
        keeper.keep(outline(build.lengths[:], build.kernels, build.ops_fused), build.body())

    build = _build_of(version)
    build.keep = keep
    if is_new:
        keep(build)


def _at_present_lines(outline: Outline, ops: Sequence[Op]) -> Domain:
    """The same graph may now be made by other lines of code."""
    guards = outline.domain.guards
    claims = [
        claim._replace(place=(current_origin().line if at is None else ops[at]._line).place)
        for claim, at in zip(guards.claims, outline.claimants, strict=True)
    ]
    return outline.domain._replace(guards=guards._replace(claims=tuple(claims)))
